"""What every decoder makes of a message, and the limits and parsing of times that they share."""

import re
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, tzinfo
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from outfall.times import SECOND, from_datetime

# Far above what any gateway sends, and low enough that the worst message costs a Pi only a moment and a few megabytes.
MAX_MESSAGE_BYTES = 1 << 20
MAX_NESTING = 32
MAX_RECORDS = 25_000  # in one message: JSON objects and list items, one object's keys, Influx values or metrics
MAX_NAME = 1000  # characters in a field's name

TOO_DEEP = f"it is nested more than {MAX_NESTING} deep"

WHOLE = ""  # the field of a message that is one value

JsonObject = dict[str, Any]
TimeSource = Callable[[], float]  # seconds since the Unix epoch

# Controllers that have lost the time start again from a date such as 1970, 2000 or 2012.
_EARLIEST = from_datetime(datetime(2013, 1, 1, tzinfo=UTC))
_LATEST = from_datetime(datetime(9000, 1, 1, tzinfo=UTC))  # later ones would overflow a date
# A Unix time as text, also in .NET's form. Eight digits are left to be read as a date.
_UNIX_TIME = re.compile(r"\d{9,20}(\.\d{1,9})?|\d{1,7}|/Date\((\d{1,15})(?:[+-]\d{4})?\)/", re.ASCII)

K = TypeVar("K")
V = TypeVar("V")

_MEMO_SIZE = 300_000  # characters of keys: thousands of topics, in well under a megabyte


class UndecodableError(ValueError):
    """Says why a whole message is of no use."""


class Flag(Struct, frozen=True, gc=False):
    """What a quality mark says of values that are not plainly good: either of these."""

    fault: str | None = None  # why they cannot be trusted
    censored: int = 0


def worse(first: Flag | None, second: Flag | None) -> Flag | None:
    return first if second is None or (first and first.fault) else second


class Metadata(Struct, frozen=True, gc=False):
    """What a message says about some of its values."""

    time: int | None = None
    time_fault: str | None = None  # why the time that was sent cannot be used
    flag: Flag | None = None
    historical: bool = False

    def flagged(self, flag: Flag | None) -> "Metadata":
        return replace(self, flag=worse(self.flag, flag))


class Frame(Struct, gc=False):
    """Raw values under one stamp. A value's field is `prefix + key`, and it also answers to `alias + key`."""

    values: dict[str, object]
    meta: Metadata = Metadata()
    prefix: str | None = ""
    alias: str | None = None


class Wanted(Struct, frozen=True):
    """What the tags on a topic ask for, so that a decoder can spare itself the names that none uses."""

    endings: frozenset[str]  # the last part of each field that has several
    labs: frozenset[str]  # the fields of lab results, without a writer's id


def check_size(records: int = 0, depth: int = 0, length: int = 0) -> None:
    if length > MAX_MESSAGE_BYTES:
        raise UndecodableError(f"it is over {MAX_MESSAGE_BYTES} bytes")
    if records > MAX_RECORDS:
        raise UndecodableError(f"it holds more than {MAX_RECORDS} records")
    if depth > MAX_NESTING:
        raise UndecodableError(TOO_DEEP)


def series_prefix(name: str, labels: Iterable[tuple[str, object]]) -> str:
    """How Telegraf's fields are named, in JSON and in line protocol alike: `aeration,basin=1:`."""
    return ",".join([name, *(f"{key}={value}" for key, value in sorted(labels))]) + ":"


def quote(raw: object) -> str:
    """A sender's value, short and safe to print."""
    if isinstance(raw, dict | list):
        return "an object" if isinstance(raw, dict) else "a list"
    return repr(raw[:40] if isinstance(raw, str | bytes) else raw)[:60]


class TimeParser:
    """Reads gateways' times, in whichever unit or zone they come."""

    def __init__(self, zone: tzinfo, clock: TimeSource = time.time, replay: bool = False) -> None:
        self._zone = zone
        self._clock = clock
        self._last: tuple[object, Metadata] = object(), Metadata()
        self._earliest = -_LATEST if replay else _EARLIEST

    def parse(self, raw: object, flag: Flag | None = None) -> Metadata:
        last_raw, meta = self._last
        if raw != last_raw or flag != meta.flag:  # the records of one message mostly share a time
            meta = self._parse(raw, flag)
            self._last = raw, meta
        return meta

    def _parse(self, raw: object, flag: Flag | None) -> Metadata:
        try:
            moment = self._from_text(raw.strip()) if isinstance(raw, str) else _from_unix_time(raw)
        except (ValueError, OverflowError):
            moment = _LATEST
        if moment >= _LATEST:
            return Metadata(None, f"{quote(raw)} is not an ISO 8601 or Unix time", flag)
        if moment < self._earliest:
            return Metadata(None, f"the time {quote(raw)} is from a clock that was never set", flag)
        return Metadata(moment, None, flag)

    def _from_text(self, text: str) -> int:
        if count := _UNIX_TIME.fullmatch(text):
            return _from_unix_time(float(text) if count[1] else int(count[2] or text))
        moment = datetime.fromisoformat(text.upper().replace(" UTC", "Z"))
        if moment.tzinfo:
            return from_datetime(moment)
        # An hour comes twice when the clocks go back; a live message means the nearer one.
        first, second = (from_datetime(moment.replace(tzinfo=self._zone, fold=fold)) for fold in (0, 1))
        return second if first < second and self._clock() * SECOND > (first + second) / 2 else first


def _from_unix_time(count: object) -> int:
    """Seconds, ms, µs or ns since 1970: for any date after 1973, the size tells which."""
    if isinstance(count, bool) or not isinstance(count, int | float):
        raise ValueError
    if count < 1e11:
        return round(count * SECOND)
    return int(count // (1 if count < 1e14 else 1000 if count < 1e17 else 1_000_000))


class Memo(dict[K, V]):
    """`memo[key]` is `compute(key)`, at the speed of a dict. When it is full, it starts again."""

    def __init__(self, compute: Callable[[K], V]) -> None:
        self._compute = compute
        self._used = 0

    def __missing__(self, key: K) -> V:
        size = len(str(key)) + 100  # an entry takes memory however short its key
        if self._used + size > _MEMO_SIZE:
            self.clear()
            self._used = 0
        self._used += size
        self[key] = value = self._compute(key)
        return value
