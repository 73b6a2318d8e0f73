"""Checks on lab results: those that are overdue, and those too extreme to take on trust."""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from outfall.engine.blocks import Condition, Level, Signals
from outfall.engine.model import Model
from outfall.engine.stage import Outputs, Pace, Stage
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


def lab_stages(site: Site, model: Model) -> Iterator[Stage]:
    if any(tag.is_lab for tag in site.tags.values()):
        yield LabChecks(site, model)


class Query(Struct, frozen=True):
    sampled: int
    value: float
    usual: tuple[float, float] | None  # None: it is outside the sensor_range
    raised: int
    later: int = 0  # ordinary results that have come since
    unchecked: str = ""  # a limit that the result cannot be held against, being only a bound


class TagResults(Struct):
    """What is known of one lab tag."""

    results: dict[int, float] = {}  # by sampling time
    queries: tuple[Query, ...] = ()
    newest: int | None = None
    waiting_since: int = 0  # when the newest result was due; with none, when the watch began
    spacing: int = 0  # the usual time between its samples, once there are enough to tell


class LabState(Struct):
    by_tag: dict[str, TagResults]
    end: int | None = None  # of the last scan


class LabChecks:
    name, memory = "labs", 0
    pace: Pace = "scan"

    def __init__(self, site: Site, model: Model) -> None:
        self._site, self._profiles = site, model.profiles
        self.fingerprint: object = [(name, tag.unit_key) for name, tag in site.tags.items() if tag.is_lab]
        self.state = LabState({name: TagResults() for name, tag in site.tags.items() if tag.is_lab and not tag.formula})

    def advance(self, outputs: Outputs) -> list[Condition]:
        signals, block = outputs.signals, outputs.scans.block
        if block.start != self.state.end or block.breaks:
            self._start_at(max([block.first, *block.breaks]) * block.scan)
        self.state.end = end = block.end
        conditions: list[Condition] = []
        arrived = {lab.result.tag for lab in signals.labs}
        for name, known in self.state.by_tag.items():
            if name in arrived or known.queries or end > self._overdue_at(name, known):
                conditions += self._check(name, known, signals)
        return conditions

    def _start_at(self, now: int) -> None:
        """At the start, and after a break: a wait that began on a wrong clock proves nothing."""
        for name, known in self.state.by_tag.items():
            latest = now + (self._site.tags[name].lab_delay or 0)
            known.waiting_since = latest if known.newest is None else min(known.waiting_since, latest)

    def _interval(self, name: str, known: TagResults) -> int:
        profile = self._profiles.get(name)
        return self._site.tags[name].lab_every or (profile.interval if profile else known.spacing)

    def _overdue_at(self, name: str, known: TagResults) -> float:
        """With no known interval, never. Most labs shut for weekends and holidays."""
        interval = self._interval(name, known) or math.inf
        return known.waiting_since + (3 * interval if interval <= _ROUND_THE_CLOCK else 1.5 * interval + _LONG_WEEKEND)

    def _check(self, name: str, known: TagResults, signals: Signals) -> Iterator[Condition]:
        states, entries, news = [replace(known)], np.zeros(len(signals), int), np.zeros(len(signals), bool)
        for lab in signals.labs:
            if lab.result.tag == name:
                news[lab.row] |= self._enter(known, lab.result, int(signals.times[lab.row]))
                entries[lab.row] += 1
                states.append(replace(known))
        turn = entries.cumsum()  # which of the states holds in each row

        def overdue(row: int) -> tuple[str, dict[str, Any]]:
            return self._describe_overdue(name, states[turn[row]])

        def queries(row: int) -> tuple[str, dict[str, Any]]:
            return self._describe_queries(name, states[turn[row]].queries)

        late = signals.times > np.array([self._overdue_at(name, one) for one in states])[turn]
        if late.any():
            yield Condition("sensor", f"{name}.overdue", late * Level.WARNING, late * Level.WARNING, overdue)
        levels = np.array([Level.WARNING if one.queries else Level.CLEAR for one in states])[turn]
        if levels.any():
            yield Condition("sensor", f"{name}.query", levels, levels, queries, news=news)

    def _enter(self, known: TagResults, result: LabResult, now: int) -> bool:
        """Returns whether the result opens a query. The same value, entered again, confirms it."""
        if len(known.results) >= _REMEMBERED and result.sampled < min(known.results):
            return False  # too old to tell from a repeat
        earlier = known.results.pop(result.sampled, None)
        known.queries = tuple(query for query in known.queries if query.sampled != result.sampled)
        if result.withdrawn:
            known.spacing = _spacing(known.results)
            self._forget_newest(known, result)
            return False
        query = None if earlier == result.value else self._doubt(known, result, now)
        if query:
            known.queries = (*known.queries, query)[-_REMEMBERED:]
        elif earlier is None:
            self._outlive(known, now)
        known.results[result.sampled] = result.value
        if len(known.results) > _REMEMBERED:
            del known.results[min(known.results)]
        known.spacing = _spacing(known.results)
        due = min(now, result.sampled + (self._site.tags[result.tag].lab_delay or 0))
        if known.newest is None or due >= known.waiting_since:
            known.newest, known.waiting_since = result.sampled, due
        return query is not None

    def _forget_newest(self, known: TagResults, withdrawn: LabResult) -> None:
        """The wait for the next result goes back to the one before."""
        if known.newest == withdrawn.sampled:
            known.newest = max(known.results, default=None)
            if known.newest is not None:
                known.waiting_since = known.newest + (self._site.tags[withdrawn.tag].lab_delay or 0)

    def _outlive(self, known: TagResults, now: int) -> None:
        """An unanswered query ends in time, but its value never comes to count as usual."""
        aged = [replace(query, later=query.later + (query.raised < now)) for query in known.queries]
        known.queries = tuple(query for query in aged if query.later < _OUTLIVED)
        for query in aged:
            if query.later >= _OUTLIVED:
                known.results.pop(query.sampled, None)

    def _doubt(self, known: TagResults, result: LabResult, now: int) -> Query | None:
        lowest, highest = self._site.tags[result.tag].bounds
        if not lowest <= result.value <= highest:
            return Query(result.sampled, result.value, None, now)
        if result.censored and (limit := self._unchecked_limit(result)):
            return Query(result.sampled, result.value, None, now, unchecked=limit)
        doubted = {query.sampled for query in known.queries} if len(known.queries) < _NEW_NORMAL else ()
        trusted = [value for sampled, value in known.results.items() if sampled not in doubted]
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

    def _unchecked_limit(self, result: LabResult) -> str | None:
        """One that may or may not be met: `>200` against a maximum of 400, or `<50` against 25."""
        site, day = self._site, to_datetime(result.sampled, self._site.zone).date()
        ceiling = math.inf if result.censored > 0 else result.value / (site.tags[result.tag].below_limit or math.nan)
        plain = ((name, one) for name, one in site.limits.items() if not (one.load or one.removal_from))
        bounds = ((name, one.bounds(day)[1]) for name, one in plain if site.tags_of(one)[0] == result.tag)
        return next(
            (name for name, most in bounds if result.value + (result.censored > 0) * 1e-9 <= most < ceiling), None
        )

    def _describe_overdue(self, name: str, known: TagResults) -> tuple[str, dict[str, Any]]:
        newest, interval, title = known.newest, self._interval(name, known), self._site.title(name)
        last = "none has come yet" if newest is None else f"the newest was sampled on {self._site.local(newest)}"
        message = f"Lab results for {title} are overdue: {last}, and they usually come every {roughly(interval)}."
        sampled = None if newest is None else format_time(newest)
        return message, {"tag": name, "newest_sampled": sampled, "expected_every_s": interval / 1000}

    def _describe_queries(self, name: str, queries: tuple[Query, ...]) -> tuple[str, dict[str, Any]]:
        if not queries:
            return f"No lab result for {name} is in question.", {"tag": name, "results": []}
        query, tag = queries[-1], self._site.tags[name]
        low, high = query.usual or tag.bounds
        why = f"{'far from the usual' if query.usual else 'outside its sensor_range of'} {low:.4g} to {high:.4g}"
        if query.unchecked:
            why = f"only a bound, so the limit {query.unchecked} cannot be checked"
        others = f" {len(queries) - 1} more are in question." if queries[1:] else ""
        message = (
            f"Check the lab result {self._site.title(name)} = {f'{query.value:g} {tag.unit}'.strip()}, sampled on "
            f"{self._site.local(query.sampled)}: it is {why}. Correct it, or enter it again to confirm it.{others}"
        )
        results = [{"sampled": format_time(query.sampled), "value": query.value} for query in queries]
        return message, {"tag": name, "results": results, "expected": [low, high]}


def _spacing(times: Iterable[int]) -> int:
    """The median gap, or 0 if there are too few. Samples of one hour, such as duplicates, count once."""
    hours = sorted({time // HOUR for time in times})
    gaps = sorted(later - earlier for earlier, later in pairwise(hours))
    return gaps[len(gaps) // 2] * HOUR if len(hours) >= _ENOUGH else 0
