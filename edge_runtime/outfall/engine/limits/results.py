"""A limit's lab results, with what was measured beside them, and what they add up to."""

import math
from bisect import bisect_left, insort
from collections.abc import Iterable
from datetime import datetime, time
from itertools import pairwise

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from outfall.engine.blocks import Floats, Level, Signals, step_of
from outfall.engine.limits.permit import Period, Permit, just_past
from outfall.engine.limits.statistics import Tally
from outfall.engine.limits.wording import Evidence
from outfall.protocol.messages import PermitFigure
from outfall.readings import LabResult
from outfall.times import DAY, HOUR, MINUTE, SECOND, from_datetime, to_datetime

_KEPT = 400 * DAY  # beyond a window, so that the year's spreadsheet, entered again, raises nothing again
_MOST_KEPT = 20_000  # of one tag: an hourly sample for two years
_SPACINGS = 15  # recent samples that show how often they are taken
_PAUSE = 7  # a gap of more times the usual one is a pause in sampling, and no weekend
_QUARTER_HOUR = 15 * MINUTE  # every time zone's midnight ends one


class LabSeries(Struct):
    """One tag's results."""

    times: list[int] = []  # of sampling, in order
    values: dict[int, float] = {}
    at_least: set[int] = set()  # the times of those that were given as `>x`
    detection_limits: dict[int, float] = {}  # of those that were given as `<x`

    def remove(self, sampled: int) -> None:
        if self.values.pop(sampled, None) is not None:
            del self.times[bisect_left(self.times, sampled)]
            self.at_least.discard(sampled)
            self.detection_limits.pop(sampled, None)


class ResultsState(Struct):
    series: dict[str, LabSeries] = {}
    meter_days: dict[str, dict[int, tuple[float, int]]] = {}  # by sensor and sampling day: a sum and a count


class Results:
    """A composite belongs to the window that its middle is in, and its sampling day ends when it does."""

    def __init__(self, permit: Permit, state: ResultsState) -> None:
        self._permit, self.state, self.tally = permit, state, Tally(permit)
        self._tag, site = permit.site.tags[permit.tag], permit.site
        self.own = state.series.setdefault(permit.tag, LabSeries())
        self.meters = {tag: site.columns([tag])[0] for tag in permit.tags if not site.is_lab(tag)}
        self._half_sample = self._day_ends = 0
        if self._tag.composite:
            ends = to_datetime(site.sampling_time(permit.tag, 0), site.zone)
            self._day_ends = ends.hour * HOUR + ends.minute * MINUTE
            self._half_sample = round(self._tag.composite.hours * HOUR / 2)
        # Each mean is of its tag's own samples, such as both ends of a removal. Anything else pairs samples by day.
        limits = [one.limit for one in (permit.quantity, permit.other) if one]
        averaged = {tag or "" for one in limits for tag in (one.of, one.removal_from)} - {permit.tag}
        self._unpaired = set(filter(site.is_lab, averaged if permit.window and not permit.is_counted else ()))
        self._flows = {one.flow for one in limits}
        self._lab_days: dict[str, dict[int, tuple[float, int]]] = {}

    def period(self, sampled: int) -> Period:
        """A sample with only a date stands at that day's first moment, so that is part of the day."""
        return self._permit.period(sampled - self._half_sample)

    def closes(self, period: Period) -> int:
        """When a window's last result should be in."""
        return period.end + self._half_sample + (self._tag.lab_delay or 0)

    def known_through(self, now: int) -> int:
        """The moment of a window up to which results should be in."""
        newest = self.newest(now) or 0
        return max(now - (self._tag.lab_delay or 0), newest + 1) - self._half_sample

    def last_seen(self, now: int) -> int:
        """The end of a rolling window, but not one so late that it is empty: no results is no proof of a pass."""
        return min(self.known_through(now), (self.newest(now) or now) - self._half_sample + self._permit.window)

    def newest(self, now: int) -> int | None:
        """A date that was mistyped into the future must not outrank the real ones."""
        return self.own.times[index - 1] if (index := bisect_left(self.own.times, now + DAY + 1)) else None

    def enter(self, result: LabResult) -> list[int]:
        """A result of any of the limit's tags. Returns the sampling times that it changes."""
        series, sampled = self.state.series.setdefault(result.tag, LabSeries()), result.sampled
        value = just_past(result.value, 1) if result.censored > 0 else result.value
        is_forgotten = series.times and sampled < min(series.times[-1], result.known) - self._permit.window - _KEPT
        share = self._permit.site.tags[result.tag].below_limit
        detection_limit = value / share if result.censored < 0 and share else None
        stored = series.values.get(sampled), series.detection_limits.get(sampled)
        if stored == ((None, None) if result.withdrawn else (value, detection_limit)) or is_forgotten:
            return []
        series.remove(sampled)
        if not result.withdrawn:
            insort(series.times, sampled)
            series.values[sampled] = value
            series.at_least.update([sampled] * (result.censored > 0))
            series.detection_limits.update({} if detection_limit is None else {sampled: detection_limit})
        if result.tag == self._permit.tag:
            return [sampled]
        self._lab_days.pop(result.tag, None)
        day = self._day_of(self._permit.site.sampling_time(self._permit.tag, sampled))
        near = self.own.times[
            bisect_left(self.own.times, sampled - 2 * DAY) : bisect_left(self.own.times, sampled + 2 * DAY)
        ]
        return [one for one in near if self._day_of(one) == day] + [sampled] * (result.tag in self._unpaired)

    def read_meters(self, signals: Signals, rows: slice) -> None:
        quarters = step_of(signals.times[rows] - self._day_ends, _QUARTER_HOUR)
        start = 0
        while self.meters and start < len(quarters):
            day = self._local_day(int(quarters[start]) * _QUARTER_HOUR - 1)
            stop = int(quarters.searchsorted(self._local_day(day + DAY + 2 * HOUR) // _QUARTER_HOUR, "right"))
            for tag, column in self.meters.items():
                values, days = signals.values[rows][start:stop, column], self.state.meter_days.setdefault(tag, {})
                if len(known := values[~np.isnan(values)]):
                    total, count = days.get(day, (0.0, 0))
                    known = known.clip(0) if tag in self._flows else known
                    days[day] = total + float(known.sum()), count + len(known)
                if len(days) > (self._permit.window + _KEPT) // DAY:
                    del days[next(iter(days))]
            start = max(stop, start + 1)

    def forget(self, newest: int) -> None:
        """By the newest sample's time and not the clock's, so that a jump of the clock loses nothing."""
        for series in self.state.series.values():
            old = max(bisect_left(series.times, newest - self._permit.window - _KEPT), len(series.times) - _MOST_KEPT)
            for sampled in series.times[:old]:
                series.remove(sampled)

    def excess(self, sampled: int) -> float:
        return float(self._permit.excess(self._table([sampled]), self.period(sampled))[0])

    def judge_sample(self, sampled: int) -> tuple[int, Evidence]:
        permit, period, table = self._permit, self.period(sampled), self._table([sampled])
        value, excess = float(permit.quantity.values(table)[0]), float(permit.excess(table, period)[0])
        side = int(sampled in self.own.at_least) * (-1 if permit.limit.removal_from else 1)
        return Level.ALARM * (excess > 0), Evidence("lab", period, value, excess, sampled=sampled, side=side)

    def judge_window(self, period: Period, end: int, standing: int = 0) -> tuple[int, Evidence]:
        """As of `end`. From the period's own end, it expects no more results. `standing` is its level until now."""
        permit, times = self._permit, self._within(self.own, period, end)
        sampled = times[-1] if times else None
        if end >= period.end and not permit.limit.rolling:
            totals, table = self._totals(period, end)
            evidence = replace(Evidence.final_of("lab", self.tally, period, totals, lambda: [table]), sampled=sampled)
            return Level.ALARM * bool(self.figure(period, end).breached), evidence
        before = permit.period(period.start - 1)
        previous = self.tally.final(self._totals(before, before.end)[0], before).figure
        (totals, table), share = self._totals(period, end), self._share(period, end)
        found = self.tally.assess(totals[:, None], np.array([share]), float(previous[0]), period)
        evidence = Evidence.of_window("lab", self.tally, period, totals, share, found, 0, end, lambda: [table])
        level = int(found.level[0])
        if self.tally.is_ranked and found.is_telling[0] and period.bounds.excess(evidence.so_far) > 0:
            level = max(level, Level.ALARM if permit.limit.rolling else Level.WARNING)  # a median between two samples
        is_past = period.bounds.excess(evidence.so_far) > 0 and not np.any(found.is_excused)
        if is_past and not found.is_telling[0]:  # too little to raise an alert is also too little to end one
            level = min(standing, Level.ALARM if period.bounds.excess(evidence.value) > 0 else Level.WARNING)
        return level, replace(evidence, sampled=sampled)

    def figure(self, period: Period, end: int) -> PermitFigure:
        totals, table = self._totals(period, end)
        value = self.tally.value(totals, period, lambda: [table])
        return self.tally.figure(totals, self._share(period, end), period, min(end, period.end), value)

    def _within(self, series: LabSeries, period: Period, end: int) -> list[int]:
        rolling = self._permit.limit.rolling
        edges = (end - rolling, end) if rolling else (period.start, period.end)
        return series.times[slice(*(bisect_left(series.times, edge + self._half_sample) for edge in edges))]

    def _totals(self, period: Period, end: int) -> tuple[Floats, Floats]:
        tables, tags = [], self._permit.tags
        for tag in self._permit.tag, *sorted(self._unpaired & self.state.series.keys()):
            series = self.state.series[tag]
            tables.append(table := self._table(times := self._within(series, period, end)))
            table[:, [0, *map(tags.index, self._unpaired)]] = np.nan
            table[:, tags.index(tag)] = self._values(series, times)
        table = np.vstack(tables)
        return self.tally.terms(table, np.ones(len(table)), period).sum(axis=1), table

    def _share(self, period: Period, end: int) -> float:
        """Of the results that are expected at their usual spacing. While that is unknown, no more can be counted on."""
        times = self._within(self.own, period, end)
        spacing = self._tag.lab_every or _spacing(self.own.times[-_SPACINGS:], is_rapid=len(times) > _SPACINGS)
        if not times:
            return 0
        if rolling := self._permit.limit.rolling:
            return min((end - self.own.times[0] + (spacing if spacing < math.inf else 0)) / rolling, 1)
        return len(times) / (len(times) + int((period.end + self._half_sample - 1 - times[-1]) / spacing))

    def _values(self, series: LabSeries, times: list[int]) -> list[float]:
        """In a geometric mean `<x` counts as x: halving the low results would lower it as much as halving the high."""
        bounds = series.detection_limits if self._permit.limit.statistic == "geomean" else {}
        return [bounds.get(sampled, series.values.get(sampled, math.nan)) for sampled in times]

    def _table(self, times: list[int]) -> Floats:
        """A missing flow is that of the nearest day that has one."""
        table = np.empty((len(times), len(self._permit.tags)))
        table[:, 0] = self._values(self.own, times)
        for column, tag in enumerate(self._permit.tags[1:], 1):
            known = self.state.meter_days.get(tag, {}) if tag in self.meters else self._days_of(tag)
            for row, day in enumerate(map(self._day_of, times)):
                if day not in known and tag in self._flows:
                    day = _nearest(known, day)
                total, count = known.get(day, (math.nan, 1))
                table[row, column] = total / count
        return table

    def _days_of(self, tag: str) -> dict[int, tuple[float, int]]:
        if tag not in self._lab_days:
            days = self._lab_days[tag] = {}
            for sampled, value in self.state.series.get(tag, LabSeries()).values.items():
                day = self._day_of(self._permit.site.sampling_time(self._permit.tag, sampled))
                total, count = days.get(day, (0.0, 0))
                days[day] = total + value, count + 1
        return self._lab_days[tag]

    def _day_of(self, sampled: int) -> int:
        return self._local_day(sampled - self._day_ends - (DAY // 2 if self._tag.composite else 0))

    def _local_day(self, moment: int) -> int:
        zone = self._permit.site.zone
        return from_datetime(datetime.combine(to_datetime(moment, zone).date(), time(), zone))


def _spacing(times: list[int], *, is_rapid: bool) -> float:
    """The mean, so that weekends and replicates count. Replicates alone show nothing."""
    gaps = sorted(b - a for a, b in pairwise(times))
    if not (apart := [gap for gap in gaps if gap >= SECOND] or gaps * is_rapid):
        return math.inf
    usual = [gap for gap in gaps if gap <= _PAUSE * apart[(len(apart) - 1) // 2]]
    return sum(usual) / len(usual)


def _nearest(days: Iterable[int], day: int) -> int:
    return min(days, key=lambda other: abs(other - day), default=day)
