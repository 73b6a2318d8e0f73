"""Which tags a topic feeds, and how a raw value becomes a tag's value."""

import math
import re
from array import array
from collections.abc import Iterable

from outfall.payloads.frames import WHOLE, Flag, quote
from outfall.site import Tag
from outfall.values import BELOW, parse_number, parse_result

# NAMUR NE 43: a current loop signals a failure with 3.6 mA or less, or with 21 mA or more.
_LIVE_LOOP = {(4.0, 20.0): (3.6, 21.0), (4000.0, 20000.0): (3600.0, 21000.0)}


class Binding:
    __slots__ = ("above", "below", "missing", "name", "tag", "unit")

    def __init__(self, name: str, tag: Tag) -> None:
        self.name = name
        self.tag = tag
        self.unit = tag.unit if tag.scale is None else "mA" if tag.scale.raw == (4, 20) else "raw counts"  # as sent
        self.missing = {*tag.missing, *array("f", tag.missing)}  # a controller may send them in 32 bits
        # Numbers between `above` and `below` need no conversion, which spares most readings a call.
        self.above = math.inf if tag.scale else max((code for code in self.missing if code <= 0), default=-1e300)
        self.below = min((code for code in self.missing if 0 < code < 1e300), default=1e300)

    def convert(self, raw: object, flag: Flag | None = None) -> tuple[float, int]:
        """The value, and how it is censored. NaN if the source has none; ValueError if this is no reading."""
        if flag and flag.fault:
            raise ValueError(flag.fault)
        censored = flag.censored if flag else 0
        if isinstance(raw, str):
            self.unit = self.unit or parse_number(raw).unit  # a tag with no unit keeps to the first that it is sent
            number = parse_result(raw, self.unit)
            value, censored = number.value, number.censored or censored
        elif isinstance(raw, int | float):
            value = float(raw) if abs(raw) < 1e300 else math.nan
        elif raw is None:
            value = math.nan
        else:
            raise ValueError(f"{quote(raw)} is not a number")
        if math.isnan(value) or value in self.missing:
            return math.nan, 0
        if censored == BELOW:
            value *= self.tag.below_limit
        if self.tag.scale is None:
            return value, censored
        (raw_low, raw_high), (low, high) = self.tag.scale.raw, self.tag.scale.scaled
        dead, shorted = _LIVE_LOOP.get(self.tag.scale.raw, (-math.inf, math.inf))
        if value <= dead or value >= shorted:
            raise ValueError(f"{value:g} is the failure signal of a 4-20 mA loop")
        is_rising = (high > low) == (raw_high > raw_low)
        return low + (value - raw_low) * (high - low) / (raw_high - raw_low), censored if is_rising else -censored


Index = dict[str | None, dict[str, list[Binding]]]


def index_by_prefix(bindings: Iterable[Binding]) -> Index:
    """By a frame's prefix, then by key. Names may hold dots, so a field is listed under every way to split it."""
    index: Index = {}
    for binding in bindings:
        field = binding.tag.field or WHOLE
        for cut in (0, *(match.end() for match in re.finditer("[.:]", field))):
            index.setdefault(field[:cut], {}).setdefault(field[cut:], []).append(binding)
    return index
