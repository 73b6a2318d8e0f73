"""Which tags each topic feeds, and what to subscribe to for them."""

import math
import re
from array import array
from collections.abc import Collection, Iterable
from functools import cache

from msgspec import Struct
from paho.mqtt.matcher import MQTTMatcher

from outfall.errors import OutfallError, suggest
from outfall.payloads.frames import WHOLE, Flag, Wanted, quote
from outfall.site import SPARKPLUG, Tag
from outfall.values import BELOW, check_result, parse_number

# NAMUR NE 43: a current loop signals a failure with 3.6 mA or less, or with 21 mA or more.
_LIVE_LOOP = {(4.0, 20.0): (3.6, 21.0), (4000.0, 20000.0): (3600.0, 21000.0)}
_HUGE = 1e300  # JSON has integers of any size, which would overflow a float

SIEMENS_METADATA = "ie/m/j/simatic/v1/"
_SIEMENS_DATA = re.compile(r"ie/d/j/simatic/v1/([^/#]+)/.*")  # with the connector's name

_SPARKPLUG_LEVELS = {"+": (4, 5), "NBIRTH": (4,), "NDATA": (4,), "DBIRTH": (5,), "DDATA": (5,)}
_MOST_LEVELS = 200  # Mosquitto refuses more
_LONGEST_FILTER = 65_535  # bytes, by the MQTT specification


class Binding:
    """One tag, and how a raw value becomes its value."""

    __slots__ = ("above", "below", "missing", "name", "tag", "unit")

    def __init__(self, name: str, tag: Tag) -> None:
        self.name = name
        self.tag = tag
        self.unit = tag.unit if tag.scale is None else "mA" if tag.scale.raw == (4, 20) else "raw counts"  # as sent
        self.missing = {*tag.missing, *array("f", tag.missing)}  # a controller may send them in 32 bits
        # A number between `above` and `below` needs no conversion, which spares most readings a call.
        self.above = math.inf if tag.scale else max((code for code in self.missing if code <= 0), default=-_HUGE)
        self.below = min((code for code in self.missing if 0 < code < _HUGE), default=_HUGE)

    def convert(self, raw: object, flag: Flag | None = None) -> tuple[float, int]:
        """The value, and how it is censored. NaN if the source has none; ValueError if this is no reading."""
        if flag and flag.fault:
            raise ValueError(flag.fault)
        censored = flag.censored if flag else 0
        if isinstance(raw, str):
            number = parse_number(raw)
            self.unit = self.unit or number.unit  # a tag with no unit keeps to the first that it is sent
            check_result(number, self.unit)
            value, censored = number.value, number.censored or censored
        elif isinstance(raw, int | float):
            value = float(raw) if abs(raw) < _HUGE else math.nan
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


BindingIndex = dict[str | None, dict[str, list[Binding]]]


def index_by_prefix(bindings: Iterable[Binding]) -> BindingIndex:
    """By a frame's prefix, then by key. Names may hold dots, so a field is listed under every way to split it."""
    index: BindingIndex = {}
    for binding in bindings:
        field = binding.tag.field or WHOLE
        for cut in (0, *(match.end() for match in re.finditer("[.:]", field))):
            index.setdefault(field[:cut], {}).setdefault(field[cut:], []).append(binding)
    return index


class Route(Struct):
    """The tags on a topic that share a `format`."""

    form: str | None
    index: BindingIndex
    wanted: Wanted
    unheard: dict[str, Binding]  # by tag: those that no message has given a reading yet
    is_for_labs: bool  # alone
    misses: int = 0  # messages that have left some so


def _route(form: str | None, bindings: list[Binding]) -> Route:
    fields = [(binding.tag.field or WHOLE, binding.tag.is_lab) for binding in bindings]
    endings = frozenset(field.rpartition(".")[2] for field, _ in fields if "." in field)
    labs = frozenset(name for field, is_lab in fields if is_lab for name in (field, field.partition(":")[2]))
    unheard = {binding.name: binding for binding in bindings}
    return Route(form, index_by_prefix(bindings), Wanted(endings, labs), unheard, all(is_lab for _, is_lab in fields))


class Routes:
    def __init__(self, tags: dict[str, Tag], formats: Collection[str]) -> None:
        self.rebirth_nodes: set[tuple[str, str]] = set()
        self._by_filter: dict[str, list[Binding]] = {}
        subscriptions = []
        for name, tag in tags.items():
            if tag.topic is not None:
                _check_format(name, tag, formats)
                try:
                    subscriptions.append(self._add(tag.topic, Binding(name, tag)))
                except ValueError as error:
                    raise OutfallError(f"tags.{name}.topic: {error}") from None
        connectors = filter(None, map(_SIEMENS_DATA.fullmatch, subscriptions))
        self.siemens_metadata = [f"{SIEMENS_METADATA}{connector[1]}/dp" for connector in connectors]
        self.filters = without_overlaps(self.siemens_metadata + subscriptions)
        self._matcher = MQTTMatcher()  # type: ignore[no-untyped-call]
        for topic in self._by_filter:
            self._matcher[topic] = topic
        self._indexes = cache(self._index)  # by filters, not topics: wildcards may match topics without end

    def by_format(self, topic: str) -> list[Route]:
        return self._indexes(self._matching(topic))

    def tags_on(self, topic: str) -> list[str]:
        return [binding.name for found in self._matching(topic) for binding in self._by_filter[found]]

    def _matching(self, topic: str) -> tuple[str, ...]:
        """A plain `#` does not reach into Sparkplug."""
        filters = self._matcher.iter_match(topic)  # type: ignore[no-untyped-call]
        return tuple(dict.fromkeys(f for f in filters if f.startswith(SPARKPLUG) == topic.startswith(SPARKPLUG)))

    def _index(self, filters: tuple[str, ...]) -> list[Route]:
        groups: dict[str | None, list[Binding]] = {}
        for found in filters:
            for binding in self._by_filter[found]:
                groups.setdefault(binding.tag.format, []).append(binding)
        return [_route(form, bindings) for form, bindings in groups.items()]

    def _add(self, topic: str, binding: Binding) -> str:
        """Returns the filter to subscribe to."""
        check_filter(topic)
        subscription = topic
        if binding.tag.is_sparkplug:
            topic, (group, node) = sparkplug_source(topic)
            subscription = f"{SPARKPLUG}{group}/+/{node}/#"  # a node numbers its devices' messages in one sequence
            if binding.tag.rebirth:
                self.rebirth_nodes.add((group, node))
        self._by_filter.setdefault(topic, []).append(binding)
        return subscription


def _check_format(name: str, tag: Tag, formats: Collection[str]) -> None:
    if tag.is_sparkplug and not tag.field:
        raise OutfallError(f"tags.{name}: a Sparkplug tag needs its metric's name; set field")
    if tag.format is None or (tag.format == "sparkplug" and tag.is_sparkplug):
        return
    if tag.is_sparkplug or tag.format == "sparkplug":
        raise OutfallError(f'tags.{name}.format: a topic that starts with {SPARKPLUG} goes with "sparkplug" alone')
    if tag.format not in formats:
        raise OutfallError(f"tags.{name}.format: there is no format {tag.format!r}; {suggest(tag.format, formats)}")


def check_filter(text: str) -> None:
    levels = text.split("/")
    if not text or not text.isprintable() or len(text.encode()) > _LONGEST_FILTER or len(levels) > _MOST_LEVELS:
        raise ValueError(f"it must be printable text, with at most {_MOST_LEVELS} levels")
    if "#" in levels[:-1] or any(len(level) > 1 and ("+" in level or "#" in level) for level in levels):
        raise ValueError("+ must stand for one whole level, and # for the last")
    if levels[0] == "$share":
        raise ValueError("a shared subscription would give Outfall only some of the readings; name the topic itself")


def sparkplug_source(text: str) -> tuple[str, tuple[str, str]]:
    """A filter for every type of message from a tag's source, and its group and node (`+` for any)."""
    levels = text.split("/")
    if levels[-1] == "#" and len(levels) <= 5:
        levels[-1:] = ["+"] * (5 - len(levels)) + ["#"]
    if len(levels) < 4 or len(levels) not in _SPARKPLUG_LEVELS.get(levels[2], ()):
        raise ValueError(f"write {SPARKPLUG}GROUP/DDATA/NODE/DEVICE, or {SPARKPLUG}GROUP/NDATA/NODE")
    levels[2] = "+"
    return "/".join(levels), (levels[1], levels[3])


def without_overlaps(filters: Iterable[str]) -> list[str]:
    """Filters that match all that these do, and no topic twice. Where two overlap, a wider one stands for both."""
    unique = dict.fromkeys(filters)
    wide: list[str] = []
    for new in filter(has_wildcard, unique):
        while overlapping := [old for old in wide if _union(old, new)]:
            wide.remove(overlapping[0])
            new = _union(overlapping[0], new) or new
        wide.append(new)
    return wide + [topic for topic in unique if not has_wildcard(topic) and not any(_union(topic, w) for w in wide)]


def has_wildcard(text: str) -> bool:
    return "+" in text or "#" in text


def _union(first: str, second: str) -> str | None:
    """The narrowest filter that covers both, or None if no topic matches both."""
    if first.startswith("$") != second.startswith("$"):  # wildcards do not match the broker's own topics
        return None
    ours, theirs = first.split("/"), second.split("/")
    merged: list[str] = []
    for one, other in zip(ours, theirs, strict=False):
        if "#" in (one, other):
            return "/".join([*merged, "#"])
        if one != other and "+" not in (one, other):
            return None
        merged.append(one if one == other else "+")
    rest = ours[len(merged) :] + theirs[len(merged) :]
    return "/".join(merged + rest) if rest in ([], ["#"]) else None
