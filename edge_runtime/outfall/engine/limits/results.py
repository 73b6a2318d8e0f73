"""Holding lab results against a limit. They come late, in any order, and may be corrected.

A breach stands while its sample or window is the newest one. An older one still alarms, for the off-delay.
"""

import math
import statistics
from bisect import bisect_right
from itertools import groupby, pairwise

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from outfall.engine.blocks import Level, Signals
from outfall.engine.limits.findings import Finding, Verdict
from outfall.engine.limits.flows import Flows
from outfall.engine.limits.means import TELLING_SHARE, UNKNOWN_FLOW, project
from outfall.engine.limits.permit import Period, Permit
from outfall.readings import LabResult
from outfall.times import DAY, HOUR, to_datetime

_KEPT = 100 * DAY  # how late a correction may come, and still find the rest of its month
_MOST_KEPT = 5000


class Breach(Struct, frozen=True):
    level: int
    until: int  # it stands at least until then
    finding: Finding


class ResultsState(Struct):
    values: dict[int, float] = {}  # by sampling time
    breaches: dict[int, Breach] = {}  # those that stand, by the start of their window or else their sampling time
    due: int | None = None  # when they must be looked at again, with no new result
    day_flows: dict[int, tuple[float, int]] = {}  # a sum and a count, by the start of a sampling day


class Results:
    def __init__(self, permit: Permit) -> None:
        self._permit, tag = permit, permit.site.tags[permit.tag]
        self._delay = tag.lab_delay or 0
        self._half_sample = round(tag.composite.hours * HOUR / 2) if tag.composite else 0
        self._days = Permit(permit.site, replace(permit.limit, over="day"))
        ends = to_datetime(permit.site.sampling_time(permit.tag, 0), permit.site.zone)
        self._day_ends = (ends.hour * 60 + ends.minute) * 60_000 if tag.composite else 0

    def advance(self, state: ResultsState, signals: Signals, flows: Flows | None) -> Verdict | None:
        if not (signals.labs or state.breaches or flows):
            return None
        rows, worst, news = [0], [self._worst(state)], np.zeros(len(signals), bool)
        tags = self._permit.tag, self._permit.limit.flow
        relevant = (lab for lab in signals.labs if lab.result.tag in tags)
        arrivals = {row: [lab.result for lab in labs] for row, labs in groupby(relevant, lambda lab: lab.row)}
        start = 0
        for arrival in (*arrivals, len(signals)):
            while start <= arrival and (row := min(arrival, self._due_row(state, signals, start))) < len(signals):
                self._add_flows(state, signals, flows, slice(start, row + 1))
                news[row] = self._review(state, arrivals.get(row, []), int(signals.times[row]))
                rows.append(row)
                worst.append(self._worst(state))
                start = row + 1
        self._add_flows(state, signals, flows, slice(start, len(signals)))
        if not any(worst):
            return None
        levels = np.repeat([breach.level if breach else 0 for breach in worst], np.diff([*rows, len(signals)]))
        findings = [breach.finding if breach else None for breach in worst]
        return Verdict(levels, news, lambda row: findings[bisect_right(rows, row) - 1])

    def window(self, sampled: int) -> tuple[int, Period]:
        """The key of a sample's window, and its period. A composite belongs where its middle is."""
        period = self._permit.period(sampled - self._half_sample)
        return period.start if self._permit.limit.over else sampled, period

    def _due_row(self, state: ResultsState, signals: Signals, start: int) -> int:
        if state.due is None:
            return len(signals)
        return max(start, self._permit.site.steps_in(state.due) - signals.first)

    def _worst(self, state: ResultsState) -> Breach | None:
        return max(state.breaches.values(), key=lambda breach: (breach.level, breach.until), default=None)

    def _review(self, state: ResultsState, arrived: list[LabResult], now: int) -> bool:
        """Returns whether there is a new breach."""
        before = self._newest(state, now)
        changed = self._enter(state, arrived)
        newest = self._newest(state, now)
        samples = {key: breach.finding.sampled or 0 for key, breach in state.breaches.items()}
        samples |= {self.window(sampled)[0]: sampled for sampled in (*before, *changed)}
        standing = {self.window(sampled)[0] for sampled in newest}
        worsened = {
            key
            for key, period, sampled in ((*self.window(s), s) for s in changed)
            if self._passes(state, sampled, period)
        }
        news, due = False, []
        for key, sampled in samples.items():
            level, finding = self.judge(state, sampled, now, closed=key not in standing)
            old = state.breaches.pop(key, None)
            is_new = level > (old.level if old else 0) or key in worsened
            until = old.until if old and not is_new else now + self._permit.off_steps * self._permit.site.step
            if level and (key in standing or now < until):
                state.breaches[key] = Breach(level, until, finding)
                news |= is_new and level == Level.ALARM
            if level and key not in standing and now < until:
                due.append(until)
            if key in standing and not finding.final and finding.period.is_passed_by(finding.so_far):
                due.append(finding.period.end + self._half_sample + self._delay)
        state.due = min(due, default=None)
        self._forget(state, now)
        return news

    def _newest(self, state: ResultsState, now: int) -> list[int]:
        """The newest sampling time, if any. One mistyped into the future must not outrank real ones for ever."""
        return sorted(sampled for sampled in state.values if sampled <= now + DAY)[-1:]

    def _enter(self, state: ResultsState, arrived: list[LabResult]) -> list[int]:
        """Returns the sampling times of the results that are new or corrected."""
        changed = []
        for result in arrived:
            if result.tag != self._permit.tag:
                day = self._day(self._permit.site.sampling_time(self._permit.tag, result.sampled))
                state.day_flows[day] = max(result.value, 0), 1
                changed += [sampled for sampled in state.values if self._day(sampled) == day]
            elif state.values.get(result.sampled) != result.value:
                state.values[result.sampled] = result.value
                changed.append(result.sampled)
        return changed

    def judge(self, state: ResultsState, sampled: int, now: int, closed: bool) -> tuple[Level, Finding]:
        """The sample, or its window. A closed window expects no more results."""
        _, period = self.window(sampled)
        if not self._permit.limit.over:
            value = self._mean(state, [sampled] if sampled in state.values else [])
            level = Level.ALARM if period.is_passed_by(value) else Level.CLEAR
            return level, Finding("lab", period, value, final=True, sampled=sampled)
        samples = self._samples_in(state, period)
        so_far, share = self._mean(state, samples), 1.0
        if samples and not closed and now < period.end + self._half_sample + self._delay:
            share = len(samples) / (len(samples) + self._still_to_come(state, period, samples[-1]))
        previous = self._mean(state, self._samples_in(state, self._permit.period(period.start - 1)))
        value = project(so_far, share, previous, period)
        telling = share >= TELLING_SHARE
        if period.is_passed_by(value) and (telling or not math.isnan(previous) or so_far * share > period.max > 0):
            level = Level.ALARM
        else:
            level = Level.WARNING if period.is_passed_by(so_far) and telling else Level.CLEAR
        return level, Finding("lab", period, value, so_far, share == 1, sampled=max(samples, default=sampled))

    def _passes(self, state: ResultsState, sampled: int, period: Period) -> bool:
        return period.is_passed_by(self._mean(state, [sampled]))

    def _samples_in(self, state: ResultsState, period: Period) -> list[int]:
        start, end = period.start + self._half_sample, period.end + self._half_sample
        return sorted(sampled for sampled in state.values if start <= sampled < end)

    def _still_to_come(self, state: ResultsState, period: Period, last: int) -> int:
        """At the usual spacing. While that is unknown, the results so far are all that can be counted on."""
        gaps = [later - earlier for earlier, later in pairwise(sorted(state.values))]
        spacing = self._permit.site.tags[self._permit.tag].lab_every or (statistics.median(gaps) if gaps else math.inf)
        return int((period.end + self._half_sample - 1 - last) / spacing)

    def _mean(self, state: ResultsState, samples: list[int]) -> float:
        limit, values = self._permit.limit, [state.values[sampled] for sampled in samples]
        weights = [1.0] * len(samples)
        if limit.flow:
            flows = [self._flow(state, sampled) for sampled in samples]
            if limit.load:
                values = [value * flow * limit.load.factor for value, flow in zip(values, flows, strict=True)]
            else:
                weights = [UNKNOWN_FLOW if math.isnan(flow) else flow for flow in flows]
        return statistics.fmean(values, weights) if sum(weights) else math.nan

    def _flow(self, state: ResultsState, sampled: int) -> float:
        """The mean of the sample's day, or else of the nearest day that has one."""
        day = self._day(sampled)
        if day not in state.day_flows:
            day = min(state.day_flows, key=lambda other: abs(other - day), default=day)
        total, count = state.day_flows.get(day, (math.nan, 1))
        return total / count

    def _day(self, sampled: int) -> int:
        return self._days.period(sampled - self._day_ends - (DAY // 2 if self._half_sample else 0)).start

    def _add_flows(self, state: ResultsState, signals: Signals, flows: Flows | None, rows: slice) -> None:
        if flows is None or self._permit.site.tags[self._permit.limit.flow or ""].is_lab:
            return
        now = flows.now[rows]
        for piece, day in self._days.pieces(signals.first + rows.start, len(now), -self._day_ends):
            if known := [max(flow, 0.0) for flow in now[piece].tolist() if flow == flow]:
                if day.start not in state.day_flows:
                    state.day_flows = {
                        start: sums for start, sums in state.day_flows.items() if abs(day.start - start) < _KEPT
                    }
                total, count = state.day_flows.get(day.start, (0.0, 0))
                state.day_flows[day.start] = total + sum(known), count + len(known)

    def _forget(self, state: ResultsState, now: int) -> None:
        """By the newest sample's age, not the clock's, so that a jump of the clock loses nothing."""
        newest = max(self._newest(state, now), default=now)
        state.values = dict(sorted(entry for entry in state.values.items() if entry[0] > newest - _KEPT)[-_MOST_KEPT:])
