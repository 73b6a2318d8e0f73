"""What a broker's messages hold, before any tag is set up: for `init --listen`, and for the doctor's hints."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, tzinfo
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct

from outfall.payloads.decoder import Decoder
from outfall.payloads.documents import TIME_KEYS
from outfall.payloads.frames import MAX_NAME, Frame, TimeParser, UndecodableError
from outfall.payloads.routes import Binding
from outfall.site import SPARKPLUG, Tag

if TYPE_CHECKING:
    from outfall.payloads.sparkplug.nodes import SparkplugDecoder

MAX_FIELDS = 20_000  # so that listening to a busy broker cannot fill the memory
_LONGEST_ENDING = 12  # words; no column's name has more

_NOT_PLANT_DATA = ("outfall/", "outfall-replay/", "$")
_ANY_TAG = Tag()
_UNIT = re.compile(r"\[[^\[]*\]|\([^(]*\)")
_WORD = re.compile(r"[^\W_]+")


class Field(Struct):
    topic: str
    field: str | None
    format: str
    value: float  # the last one; NaN if it was bad
    count: int


class Survey:
    def __init__(self, zone: tzinfo = UTC) -> None:
        self._time_parser = TimeParser(zone)
        self._decoder = Decoder({}, self._time_parser)
        self._fields: dict[tuple[str, str], Field] = {}

    def hear(self, topic: str, payload: bytes) -> None:
        if not payload or topic.startswith(_NOT_PLANT_DATA):
            return
        with suppress(UndecodableError, RecursionError):
            if not topic.startswith(SPARKPLUG):
                self._note(topic, *self._decoder.decode(payload))
            elif len(self._fields) < MAX_FIELDS:
                for origin, frames in self._nodes.decode(topic, payload).frames.items():
                    self._note(origin, "sparkplug", frames)

    def fields(self) -> list[Field]:
        """Every field that held a number, or said that it had none."""
        return [self._fields[key] for key in sorted(self._fields)]

    @cached_property
    def _nodes(self) -> "SparkplugDecoder":
        from outfall.payloads.sparkplug.nodes import SparkplugDecoder

        return SparkplugDecoder(self._time_parser)

    def _note(self, topic: str, form: str, frames: list[Frame]) -> None:
        for frame in frames:
            is_bad = frame.meta.flag and frame.meta.flag.fault
            for key, raw in frame.values.items() if frame.prefix is not None else ():
                if not _is_bookkeeping(key) and (key or raw is not None):
                    with suppress(ValueError):
                        value, _ = Binding("", _ANY_TAG).convert(raw)
                        self._count(topic, f"{frame.prefix}{key}", form, math.nan if is_bad else value)

    def _count(self, topic: str, name: str, form: str, value: float) -> None:
        if known := self._fields.get((topic, name)):
            known.value, known.count = value, known.count + 1
        elif len(self._fields) < MAX_FIELDS and len(topic + name) <= MAX_NAME and (topic + name).isprintable():
            self._fields[topic, name] = Field(topic, name or None, form, value, 1)


def match_columns(columns: Iterable[str], fields: Iterable[Field]) -> dict[str, Field]:
    """A column goes with the one field whose topic and name end in it: `EFF_PH` with `plant/eff/ph`.

    Letter case, punctuation and a unit in brackets do not count. Where there is a choice, none is made.
    """
    by_ending: dict[str, list[Field]] = {}
    for field in fields:
        words = _words(f"{field.topic}/{field.field or ''}")
        for start in range(max(len(words) - _LONGEST_ENDING, 0), len(words)):
            by_ending.setdefault("".join(words[start:]), []).append(field)
    candidates = {column: by_ending.get("".join(_words(column)), []) for column in columns}
    matches = {column: found[0] for column, found in candidates.items() if len(found) == 1}
    uses = Counter(map(id, matches.values()))
    return {column: field for column, field in matches.items() if uses[id(field)] == 1}


def _is_bookkeeping(key: str) -> bool:
    return key.lower() in (*TIME_KEYS, "bdseq") or key.startswith(("Node Control/", "Device Control/"))


def _words(name: str) -> list[str]:
    words = _WORD.findall(_UNIT.sub("", name).casefold())
    return words[:-1] if words[1:] and words[-1] in ("value", "pv") else words
