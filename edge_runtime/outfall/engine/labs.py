"""Checks on lab results: those that are overdue, and those too extreme to take on trust."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from outfall.engine.blocks import Condition, Level, Signals
from outfall.engine.profile import TagProfile
from outfall.readings import LabResult
from outfall.site import Site
from outfall.times import DAY, HOUR, format_time, roughly, to_datetime

_REMEMBERED = 40  # results of each tag
_ENOUGH = 8  # results that show what is usual, when no model does
_SLIP = 3.0  # a slipped decimal point is a factor of 10, so about half-way there on a log scale
_LONG_WEEKEND = 3 * DAY
_ROUND_THE_CLOCK = 6 * HOUR  # samples this frequent do not stop for nights or weekends
_NEW_NORMAL = 3  # open queries that bear each other out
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
    queries: tuple[Query, ...] = ()
    newest: int | None = None
    waiting_since: int = 0  # when the newest result was due; with none, when the watch began


class LabState(Struct):
    books: dict[str, Book]
    next_step: int | None = None


class LabChecks:
    def __init__(self, site: Site, profiles: Mapping[str, TagProfile]) -> None:
        self._site, self._profiles = site, profiles
        self.state = LabState({name: Book() for name, tag in site.tags.items() if tag.is_lab})
        self._patience = {name: self._patience_for(name) for name in self.state.books}

    def advance(self, signals: Signals) -> list[Condition]:
        if signals.first != self.state.next_step:
            self._start_at(signals.first * self._site.step)
        self.state.next_step = signals.first + len(signals)
        conditions: list[Condition] = []
        end, arrived = (self.state.next_step - 1) * self._site.step, {lab.result.tag for lab in signals.labs}
        for name, book in self.state.books.items():
            if name in arrived or book.queries or end > book.waiting_since + self._patience[name]:
                conditions += self._check(name, book, signals)
        return conditions

    def _start_at(self, now: int) -> None:
        """At the start, and when the clock jumps: a wait that began on a wrong clock proves nothing."""
        for name, book in self.state.books.items():
            latest = now + (self._site.tags[name].lab_delay or 0)
            book.waiting_since = latest if book.newest is None else min(book.waiting_since, latest)

    def _interval(self, name: str) -> int:
        profile = self._profiles.get(name)
        return self._site.tags[name].lab_every or (profile.interval if profile else 0)

    def _patience_for(self, name: str) -> float:
        """How long after one result was due the next is overdue. Most labs shut for weekends and holidays."""
        interval = self._interval(name) or math.inf
        return 3 * interval if interval <= _ROUND_THE_CLOCK else 1.5 * interval + _LONG_WEEKEND

    def _check(self, name: str, book: Book, signals: Signals) -> Iterator[Condition]:
        books, entries, news = [replace(book)], np.zeros(len(signals), int), np.zeros(len(signals), bool)
        for lab in signals.labs:
            if lab.result.tag == name:
                news[lab.row] |= self._enter(book, lab.result, int(signals.times[lab.row]))
                entries[lab.row] += 1
                books.append(replace(book))
        turn = entries.cumsum()  # which of the books holds in each row

        def overdue(row: int) -> tuple[str, dict[str, Any]]:
            return self._describe_overdue(name, books[turn[row]].newest)

        def queries(row: int) -> tuple[str, dict[str, Any]]:
            return self._describe_queries(name, books[turn[row]].queries)

        late = signals.times > np.array([one.waiting_since for one in books])[turn] + self._patience[name]
        if late.any():
            yield Condition("sensor", f"{name}.overdue", late * Level.WARNING, late * Level.WARNING, overdue)
        levels = np.array([Level.WARNING if one.queries else Level.CLEAR for one in books])[turn]
        if levels.any():
            yield Condition("sensor", f"{name}.query", levels, levels, queries, news=news)

    def _enter(self, book: Book, result: LabResult, now: int) -> bool:
        """Returns whether the result opens a query. The same value, entered again, confirms it."""
        if len(book.results) >= _REMEMBERED and result.sampled < min(book.results):
            return False  # too old to tell from a repeat
        earlier = book.results.pop(result.sampled, None)
        book.queries = tuple(query for query in book.queries if query.sampled != result.sampled)
        query = None if earlier == result.value else self._doubt(book, result, now)
        if query:
            book.queries = (*book.queries, query)[-_REMEMBERED:]
        elif earlier is None:
            self._outlive(book, now)
        book.results[result.sampled] = result.value
        if len(book.results) > _REMEMBERED:
            del book.results[min(book.results)]
        due = min(now, result.sampled + (self._site.tags[result.tag].lab_delay or 0))
        if book.newest is None or due >= book.waiting_since:
            book.newest, book.waiting_since = result.sampled, due
        return query is not None

    def _outlive(self, book: Book, now: int) -> None:
        """An unanswered query ends in time, but its value never comes to count as usual."""
        aged = [replace(query, later=query.later + (query.raised < now)) for query in book.queries]
        book.queries = tuple(query for query in aged if query.later < _OUTLIVED)
        for query in aged:
            if query.later >= _OUTLIVED:
                book.results.pop(query.sampled, None)

    def _doubt(self, book: Book, result: LabResult, now: int) -> Query | None:
        lowest, highest = self._site.tags[result.tag].bounds
        if not lowest <= result.value <= highest:
            return Query(result.sampled, result.value, None, now)
        doubted = {query.sampled for query in book.queries} if len(book.queries) < _NEW_NORMAL else ()
        trusted = [value for sampled, value in book.results.items() if sampled not in doubted]
        if profile := self._profiles.get(result.tag):
            trusted += profile.low, profile.high
        elif len(trusted) < _ENOUGH:
            return None
        low, high = min(trusted), max(trusted)
        # A third of the level at least, so that results which barely vary are not queried for a wobble.
        margin = max(1.5 * (high - low), abs(low + high) / 6)
        slipped = result.value > _SLIP * high > 0 or 0 < _SLIP * result.value < low
        if slipped or not low - margin <= result.value <= high + margin:
            return Query(result.sampled, result.value, (low, high), now)
        return None

    def _describe_overdue(self, name: str, newest: int | None) -> tuple[str, dict[str, Any]]:
        interval = self._interval(name)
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
