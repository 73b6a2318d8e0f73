"""When a breach that the lab measured starts and ends. Results come late, in any order, and may be corrected.

A breach stands while its sample or window is the newest one. An older one still alarms, for the off-delay.
"""

from bisect import bisect_right
from collections.abc import Iterator

import numpy as np
from msgspec import Struct, field

from outfall.engine.blocks import Level, Signals
from outfall.engine.limits.findings import Finding, Verdict
from outfall.engine.limits.means import Flows
from outfall.engine.limits.permit import Permit
from outfall.engine.limits.samples import Record, Samples
from outfall.readings import LabResult


class Breach(Struct, frozen=True):
    level: int
    until: int  # it stands at least until then
    finding: Finding


class ResultsState(Struct):
    record: Record = field(default_factory=Record)
    breaches: dict[int, Breach] = {}  # those that stand, by window
    due: int | None = None  # when they must be looked at again, even with no new result


class Results:
    def __init__(self, permit: Permit) -> None:
        self._permit, self._samples = permit, Samples(permit)
        self._has_meter = bool(permit.limit.flow and not permit.site.tags[permit.limit.flow].is_lab)

    def advance(self, state: ResultsState, signals: Signals, flows: Flows | None) -> Verdict | None:
        meter = flows.now if flows and self._has_meter else None
        if not (signals.labs or state.breaches or state.due):
            if meter is not None:
                self._samples.add_flows(state.record, signals.first, meter)
            return None
        standing, news, start = {0: self._worst(state)}, np.zeros(len(signals), bool), 0
        for row, arrived in self._moments(state, signals):
            if meter is not None:
                self._samples.add_flows(state.record, signals.first + start, meter[start : row + 1])
            if row < len(signals):
                news[row] = self._review(state, arrived, int(signals.times[row]))
                standing[row], start = self._worst(state), row + 1
        if not any(standing.values()):
            return None
        rows, breaches = list(standing), list(standing.values())
        levels = np.repeat([breach.level if breach else 0 for breach in breaches], np.diff([*rows, len(signals)]))
        findings = [breach.finding if breach else None for breach in breaches]
        return Verdict(levels, news, lambda row: findings[bisect_right(rows, row) - 1])

    def _moments(self, state: ResultsState, signals: Signals) -> Iterator[tuple[int, list[LabResult]]]:
        """The rows in which results arrive or a review falls due, and then the end of the block."""
        arrivals: dict[int, list[LabResult]] = {}
        for lab in signals.labs:
            if lab.result.tag in (self._permit.tag, self._permit.limit.flow):
                arrivals.setdefault(lab.row, []).append(lab.result)
        for row, arrived in (*arrivals.items(), (len(signals), [])):
            while state.due and (due := max(self._permit.site.steps_in(state.due) - signals.first, 0)) < row:
                yield due, []
            yield row, arrived

    def _worst(self, state: ResultsState) -> Breach | None:
        return max(state.breaches.values(), key=lambda breach: (breach.level, breach.until), default=None)

    def _review(self, state: ResultsState, arrived: list[LabResult], now: int) -> bool:
        """Returns whether there is a new breach."""
        samples, record = self._samples, state.record
        former = samples.newest(record, now)
        changed = [sampled for result in arrived for sampled in samples.enter(record, result)]
        newest = samples.newest(record, now)
        current = None if newest is None else samples.window(newest)
        to_judge = [former, *(breach.finding.sampled for breach in state.breaches.values()), *changed]
        worsened = {samples.window(sampled) for sampled in changed if samples.is_past(record, sampled)}
        news, due = False, []
        for window, sampled in {samples.window(one): one for one in to_judge if one is not None}.items():
            closes = samples.closes(samples.period(sampled))
            level, finding = samples.judge(record, sampled, closed=window != current or now >= closes)
            old = state.breaches.pop(window, Breach(Level.CLEAR, now, finding))
            is_new = level > old.level or window in worsened
            until = now + self._permit.off_steps * self._permit.site.step if is_new else old.until
            if level and (window == current or now < until):
                state.breaches[window] = Breach(int(level), until, finding)
                news |= is_new and level == Level.ALARM
                due += [] if window == current else [until]
            if not finding.final and finding.period.is_passed_by(finding.so_far):
                due.append(closes)
        state.due = min(due, default=None)
        if newest is not None:
            samples.forget(record, newest)
        return news
