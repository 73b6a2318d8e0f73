"""Which tags a topic feeds, and how a raw value becomes a tag's value."""

import math
import re
from array import array
from collections.abc import Iterable

from outfall.payloads.frames import WHOLE, quote
from outfall.site import Tag
from outfall.values import parse_value

# NAMUR NE 43: a current loop signals a failure with 3.6 mA or less, or with 21 mA or more.
_LIVE_LOOP = {(4.0, 20.0): (3.6, 21.0), (4000.0, 20000.0): (3600.0, 21000.0)}


class Binding:
    __slots__ = ("above", "below", "missing", "name", "tag")

    def __init__(self, name: str, tag: Tag) -> None:
        self.name = name
        self.tag = tag
        self.missing = {*tag.missing, *array("f", tag.missing)}  # a controller may send them in 32 bits
        # Numbers between `above` and `below` need no conversion, which spares most readings a call.
        self.above = math.inf if tag.scale else max((code for code in self.missing if code <= 0), default=-1e300)
        self.below = min((code for code in self.missing if 0 < code < 1e300), default=1e300)

    def convert(self, raw: object) -> float:
        """NaN if the source says that it has no value; ValueError if it sent something else than a reading."""
        if isinstance(raw, str):
            value = parse_value(raw, self.tag.below_limit)
        elif isinstance(raw, int | float):
            value = float(raw) if abs(raw) < 1e300 else math.nan
        elif raw is None:
            return math.nan
        else:
            raise ValueError(f"{quote(raw)} is not a number")
        if value in self.missing:
            return math.nan
        if self.tag.scale is None:
            return value
        (raw_low, raw_high), (low, high) = self.tag.scale.raw, self.tag.scale.scaled
        dead, shorted = _LIVE_LOOP.get(self.tag.scale.raw, (-math.inf, math.inf))
        if value <= dead or value >= shorted:
            raise ValueError(f"{value:g} is the failure signal of a 4-20 mA loop")
        return low + (value - raw_low) * (high - low) / (raw_high - raw_low)


Index = dict[str | None, dict[str, list[Binding]]]


def index_by_prefix(bindings: Iterable[Binding]) -> Index:
    """By a frame's prefix, then by key. Names may hold dots, so a field is listed under every way to split it."""
    index: Index = {}
    for binding in bindings:
        field = binding.tag.field or WHOLE
        for cut in (0, *(match.end() for match in re.finditer("[.:]", field))):
            index.setdefault(field[:cut], {}).setdefault(field[cut:], []).append(binding)
    return index
