"""Checks on lab results: those that are overdue, and those too extreme to take on trust."""

import math
import statistics
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from outfall.engine.blocks import Condition, Level, Signals
from outfall.engine.profile import TagProfile
from outfall.readings import LabResult
from outfall.site import Site
from outfall.times import DAY, format_time, roughly, to_datetime

_REMEMBERED = 40  # results of each tag
_ENOUGH = 8  # results that show what is usual, when no model does
_SLIP = 3.0  # a slipped decimal point is a factor of 10, so about half-way there on a log scale
_LONG_WEEKEND = 3 * DAY
_OUTLIVED = 3  # later ordinary results that end a query


class Query(Struct, frozen=True):
    sampled: int
    value: float
    usual: tuple[float, float] | None  # None: it is outside the sensor_range
    raised: int
    later: int = 0  # ordinary results that have come since


class Book(Struct):
    """What is known of one lab tag."""

    results: dict[int, float] = {}  # by sampling time
    queries: list[Query] = []
    expected_from: int | None = None  # when the newest result was due; with none, when the watch began


class LabState(Struct):
    books: dict[str, Book]


class LabChecks:
    def __init__(self, site: Site, profiles: Mapping[str, TagProfile]) -> None:
        self._site, self._profiles = site, profiles
        self.state = LabState({name: Book() for name, tag in site.tags.items() if tag.is_lab})
        self._patience = {name: self._patience_for(name) for name in self.state.books}

    def advance(self, signals: Signals) -> list[Condition]:
        conditions: list[Condition] = []
        start, end = signals.first * self._site.step, (signals.first + len(signals) - 1) * self._site.step
        for name, book in self.state.books.items():
            if book.expected_from is None:
                book.expected_from = start
            if signals.labs or book.queries or end > book.expected_from + self._patience[name]:
                conditions += self._check(name, book, signals)
        return conditions

    def _interval(self, name: str) -> int | None:
        profile = self._profiles.get(name)
        return self._site.tags[name].lab_every or (profile.interval if profile else None)

    def _patience_for(self, name: str) -> float:
        """How long after one result was due the next is overdue. A lab that samples daily or less may be shut."""
        interval, delay = self._interval(name), self._site.tags[name].lab_delay or 0
        if not interval:
            return math.inf
        if self._site.tags[name].lab_every and interval + delay < DAY / 2:
            return 3 * interval + delay
        return 1.5 * interval + _LONG_WEEKEND

    def _check(self, name: str, book: Book, signals: Signals) -> Iterator[Condition]:
        queries = [tuple(book.queries)]
        expected, newest = [book.expected_from], [max(book.results, default=None)]
        entries, news = np.zeros(len(signals), int), np.zeros(len(signals), bool)
        for lab in signals.labs:
            if lab.result.tag == name:
                news[lab.row] |= self._enter(book, lab.result, int(signals.times[lab.row]))
                entries[lab.row] += 1
                queries.append(tuple(book.queries))
                expected.append(book.expected_from)
                newest.append(max(book.results))
        version = entries.cumsum()  # which of those holds in each row

        overdue = signals.times > np.array(expected)[version] + self._patience[name]
        if overdue.any():
            levels = overdue * Level.WARNING
            describe = partial(self._describe_overdue, name)
            yield Condition("sensor", f"{name} overdue", levels, levels, lambda row: describe(newest[version[row]]))
        if any(queries):
            levels = np.array([Level.WARNING if open_ else Level.CLEAR for open_ in queries])[version]
            ask = partial(self._describe_queries, name)
            yield Condition(
                "sensor", f"{name} query", levels, levels, lambda row: ask(queries[version[row]]), news=news
            )

    def _enter(self, book: Book, result: LabResult, now: int) -> bool:
        """Returns whether the result opens a query. The same value, entered again, confirms it."""
        repeated, corrected = book.results.get(result.sampled) == result.value, result.sampled in book.results
        book.results.pop(result.sampled, None)
        book.queries = [query for query in book.queries if query.sampled != result.sampled]
        query = None if repeated else self._doubt(book, result, now)
        if query:
            book.queries = [*book.queries, query][-_REMEMBERED:]
        elif not corrected:
            aged = (replace(old, later=old.later + (old.raised < now)) for old in book.queries)
            book.queries = [old for old in aged if old.later < _OUTLIVED]
        if result.sampled >= max(book.results, default=result.sampled):
            book.expected_from = min(now, result.sampled + (self._site.tags[result.tag].lab_delay or 0))
        book.results = dict([*sorted(book.results.items())[-_REMEMBERED:], (result.sampled, result.value)])
        return query is not None

    def _doubt(self, book: Book, result: LabResult, now: int) -> Query | None:
        lowest, highest = self._site.tags[result.tag].bounds
        if not lowest <= result.value <= highest:
            return Query(result.sampled, result.value, None, now)
        queried = {query.sampled for query in book.queries}
        trusted = [value for sampled, value in book.results.items() if sampled not in queried]
        if profile := self._profiles.get(result.tag):
            trusted += profile.low, profile.high
        elif len(trusted) < _ENOUGH:
            return None
        low, high = min(trusted), max(trusted)
        median = profile.median if profile else statistics.median(trusted)
        # Far outside the usual spread, and far in proportion: results that barely vary are not queried for a wobble.
        above = result.value > high + max(1.5 * (high - low), abs(median) / 2) or result.value > _SLIP * high > 0
        below = result.value < low - max(1.5 * (high - low), abs(median) / 3) or 0 < _SLIP * result.value < low
        return Query(result.sampled, result.value, (low, high), now) if (above or below) and (low or high) else None

    def _describe_overdue(self, name: str, newest: int | None) -> tuple[str, dict[str, Any]]:
        interval = self._interval(name) or 0
        last = "none has come yet" if newest is None else f"the newest was sampled on {self._local(newest)}"
        message = f"Lab results for {name} are overdue: {last}, and they usually come every {roughly(interval)}."
        sampled = None if newest is None else format_time(newest)
        return message, {"tag": name, "newest_sampled": sampled, "expected_every_s": interval / 1000}

    def _describe_queries(self, name: str, queries: tuple[Query, ...]) -> tuple[str, dict[str, Any]]:
        if not queries:
            return f"No lab result for {name} is in question.", {"tag": name, "results": []}
        query, tag = queries[-1], self._site.tags[name]
        low, high = query.usual or tag.bounds
        why = f"{'far from the usual' if query.usual else 'outside its sensor_range of'} {low:.4g} to {high:.4g}"
        others = f" {len(queries) - 1} more are in question." if queries[1:] else ""
        message = (
            f"Check the lab result {name} = {f'{query.value:g} {tag.unit}'.strip()}, sampled on "
            f"{self._local(query.sampled)}: it is {why}. Correct it, or enter it again to confirm it.{others}"
        )
        results = [{"sampled": format_time(query.sampled), "value": query.value} for query in queries]
        return message, {"tag": name, "results": results, "expected": [low, high]}

    def _local(self, moment: int) -> str:
        return f"{to_datetime(moment, self._site.zone):%Y-%m-%d %H:%M}"
