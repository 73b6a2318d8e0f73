"""A limit on lab results, which come late, in any order, and may be corrected.

A breach stands while its sample or window is the newest one. An older one still alarms, for the off-delay.
"""

from collections.abc import Iterator
from itertools import groupby

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from outfall.encoding import pack
from outfall.engine.blocks import Condition, Level
from outfall.engine.limits.permit import Period, Permit
from outfall.engine.limits.results import Results, ResultsState
from outfall.engine.limits.wording import Evidence, explain
from outfall.engine.stage import Judged, Outputs, Pace
from outfall.protocol.messages import PermitFigure
from outfall.readings import LabResult
from outfall.times import DAY, parse_time

_MOST_WINDOWS = 400  # closed at once; more are a jump of the clock
_ROLLING = 0  # stands for a rolling limit's present window; an earlier one goes by its end


class Breach(Struct, frozen=True):
    level: int
    until: int  # it stands at least until then
    evidence: Evidence


class LabLimitState(Struct):
    results: ResultsState = field(default_factory=ResultsState)
    breaches: dict[int, Breach] = {}  # those that stand, by window or sampling time
    due: int | None = None  # when they must be looked at again, even with no new result
    open: int | None = None  # a moment in the window that is to close next
    previous: PermitFigure | None = None
    taken: list[LabResult] = []  # ahead of their scan
    settings: bytes = b""  # that the breaches were judged by


class LabLimit:
    pace: Pace = "scan"

    def __init__(self, permit: Permit) -> None:
        self.permit, self.name = permit, f"limits.{permit.name}.lab"
        self.fingerprint: object = permit.fingerprint
        self.state, self._settings = LabLimitState(), pack(permit.limit)
        self._known = Results(permit, self.state.results)
        self.memory = (2 * permit.window + 7 * DAY) * bool(self._known.meters)
        self._figures: list[PermitFigure] = []  # these two wait for the next scan's outputs
        self._judged: list[Judged] = []

    def take(self, results: list[LabResult], now: int) -> list[Condition]:
        """Judges results as they arrive, unless that needs a meter's reading of the scan."""
        taken = set(self.state.taken)
        arrived = [result for result in results if result.tag in self.permit.tags and result not in taken]
        if self._results.meters or not arrived:
            return [Condition.unchanged("limit", self.permit.name)]
        self.state.taken += arrived
        return self._review(arrived, now)

    def advance(self, outputs: Outputs) -> list[Condition]:
        state, scans, results = self.state, outputs.scans, self._results
        if state.settings != self._settings:
            state.settings, state.due = self._settings, scans.block.start
        if self.permit.window and (state.open is None or state.open > scans.block.start):
            state.open = scans.block.start
        conditions, start = [], 0
        for row, time, arrived in self._moments(outputs):
            if results.meters:
                results.read_meters(scans, slice(start, start := row + 1))
            conditions += self._review(arrived, time)
        if results.meters:
            results.read_meters(scans, slice(start, None))
        self._hand_over(outputs)
        if conditions or not results.own.times:  # with no result at all, it cannot say that an alarm is over
            return conditions or [Condition.unchanged("limit", self.permit.name)]
        return [self._condition(self._worst(), int(scans.times[0]))] if state.breaches else []

    def figure(self, now: int) -> PermitFigure | None:
        """Of the window that is under way."""
        end = self._results.known_through(now) if self.permit.limit.rolling else now
        if not (self.permit.window and (period := self.permit.period(end)).is_in_force):
            return None
        figure = self._results.figure(period, end)
        figure.previous = self.state.previous
        return figure

    def awaited(self, now: int) -> PermitFigure | None:
        """Of the window that is to close next, if it has ended."""
        if self.state.open is None or not self.permit.limit.over:
            return None
        end = self.permit.period(self.state.open).end
        return self.figure(end - 1) if end <= now else None

    def finish(self, results: list[LabResult], outputs: Outputs) -> list[Condition]:
        """At the end of a history: takes the results that were still at the lab, and closes the windows that ended."""
        permit, state, end = self.permit, self.state, outputs.scans.block.end
        awaited = [one for one in results if one.tag in permit.tags and one not in state.taken]
        conditions = [condition for one in awaited for condition in self._review([one], one.known)]
        while state.open is not None and (period := permit.period(state.open)).end <= end:
            self._publish(period)
            state.open = period.end
        self._hand_over(outputs)
        outputs.permits[:] = [figure for figure in outputs.permits if parse_time(figure.end) <= end]
        return conditions or [Condition.unchanged("limit", permit.name)]

    def _hand_over(self, outputs: Outputs) -> None:
        if self._figures or self._judged:
            outputs.permits += self._figures
            outputs.judged += self._judged
            self._figures, self._judged = [], []

    @property
    def _results(self) -> Results:
        if self._known.state is not self.state.results:  # the state has been restored
            self._known = Results(self.permit, self.state.results)
        return self._known

    def _moments(self, outputs: Outputs) -> Iterator[tuple[int, int, list[LabResult]]]:
        """Each row in which results arrive or a review falls due, with the time and the results."""
        state, block = self.state, outputs.scans.block
        labs = [lab for lab in block.labs if lab.result.tag in self.permit.tags]
        if labs and state.taken:
            taken, closing = set(state.taken), {lab.result for lab in labs}
            labs, state.taken = (
                [lab for lab in labs if lab.result not in taken],
                [r for r in state.taken if r not in closing],
            )
        arrivals = [
            (row, time, [lab.result for lab in group])
            for (row, time), group in groupby(
                labs, lambda lab: (lab.row, _within_row(lab.result.known, lab.row, block.start, block.scan))
            )
        ]
        for arrival in (*arrivals, (len(block), 0, [])):
            while (due := self._due()) is not None and (
                row := max(-((block.start - due) // block.scan) - 1, 0)
            ) < arrival[0]:
                yield row, block.start + (row + 1) * block.scan, []
            if arrival[2]:
                yield arrival

    def _due(self) -> int | None:
        state = self.state
        if state.open is None:
            return state.due
        closes = self._results.closes(self.permit.period(state.open))
        return min(closes, state.due or closes)

    def _review(self, arrived: list[LabResult], now: int) -> list[Condition]:
        state, results, permit = self.state, self._results, self.permit
        former, told = results.newest(now), self._worst()
        changed = [sampled for result in arrived for sampled in results.enter(result)]
        newest = results.newest(now)
        current = None if newest is None else self._window(newest)
        worsened = {self._window(sampled) for sampled in changed if results.excess(sampled) > 0}
        windows = {self._window(sampled) for sampled in (former, newest, *changed) if sampled is not None}
        windows.update(state.breaches)
        spoilt = self._revise_figures(changed)
        if permit.limit.rolling and worsened:  # a breach that late results show may be over by now
            windows.update(spoilt[-1:])
        self._close_windows(now)
        news, due = [], []
        for window in sorted(windows):
            level, evidence = self._judge(window, now, is_newest=current is None or window >= current)
            old = state.breaches.pop(window, None) or Breach(Level.CLEAR, now, evidence)
            is_new = min(level, permit.highest) > old.level or window in worsened
            until = now + max(permit.off_delay, 1) if is_new or evidence.final > old.evidence.final else old.until
            if not permit.window:
                self._judged.append(
                    Judged(permit.name, *(np.array([one]) for one in (window, evidence.value, evidence.excess)))
                )
            if level and (window == current or now < until):
                state.breaches[window] = Breach(min(int(level), permit.highest), until, evidence)
                news += [state.breaches[window]] * (is_new and level == Level.ALARM)
                due += [] if window == current else [until]
        state.due = min(due, default=None)
        if newest is not None:
            results.forget(newest)
        worst = self._worst()
        has_changed = bool(told and worst and pack(told.evidence) != pack(worst.evidence))
        condition = self._condition(worst, now, bool(news), has_changed)
        # Each calendar window is an alarm of its own, even if one sheet of results spoils several.
        others = [self._condition(one, now, True) for one in news if permit.limit.over and one is not worst]
        # Its only result may have been withdrawn.
        return [*others, replace(condition, keep=condition.rise) if changed else condition]

    def _window(self, sampled: int) -> int:
        """The same number for samples that are judged together."""
        limit = self.permit.limit
        return self._results.period(sampled).start if limit.over else _ROLLING if limit.rolling else sampled

    def _judge(self, window: int, now: int, *, is_newest: bool) -> tuple[int, Evidence]:
        """A window closes with the first result of the next, or when its own last one is due."""
        results, permit = self._results, self.permit
        if not permit.window:
            return results.judge_sample(window)
        if permit.limit.rolling and window != _ROLLING:
            return results.judge_window(permit.period(window - 1), window)
        standing = breach.level if (breach := self.state.breaches.get(window)) else Level.CLEAR
        if permit.limit.rolling:
            return results.judge_window(permit.period(results.known_through(now) - 1), results.last_seen(now), standing)
        period = permit.period(window)
        is_open = is_newest and now < results.closes(period)
        return results.judge_window(period, min(now, period.end - 1) if is_open else period.end, standing)

    def _close_windows(self, now: int) -> None:
        state = self.state
        while state.open is not None and self._results.closes(period := self.permit.period(state.open)) <= now:
            self._publish(period)
            state.open = period.end if now - period.end < _MOST_WINDOWS * (period.end - period.start) else now

    def _revise_figures(self, changed: list[int]) -> list[int]:
        """Of the windows that had closed when their results came. Returns the ends of those that are in breach."""
        permit, periods = self.permit, {self._results.period(sampled) for sampled in changed if self.permit.window}
        if periods and permit.limit.rolling:  # a result is in every day's figure for as long as the window lasts
            first, last = min(one.start for one in periods), max(one.end for one in periods) + permit.window
            periods = {permit.period(moment) for moment in range(first, min(last, self.state.open or 0), DAY // 2)}
        closed = sorted((one for one in periods if one.end <= (self.state.open or 0)), key=lambda one: one.start)
        return [period.end for period in closed if (figure := self._publish(period)) and figure.breached]

    def _publish(self, period: Period) -> PermitFigure | None:
        if not period.is_in_force:
            return None
        self._figures.append(figure := self._results.figure(period, period.end))
        if self.state.previous is None or period.end >= (self.state.open or 0):
            self.state.previous = figure
        return figure

    def _worst(self) -> Breach | None:
        return max(
            self.state.breaches.values(), key=lambda one: (one.level, one.until, one.evidence.excess), default=None
        )

    def _condition(
        self, breach: Breach | None, time: int, is_news: bool = False, has_changed: bool = False
    ) -> Condition:
        permit, one = self.permit, np.ones(1, int)
        if breach is None:
            keep = one * Level.ALARM * (not self._results.own.times)
            return Condition("limit", permit.name, one * 0, keep, lambda _: ("", {}), times=one * time)
        evidence = breach.evidence
        return Condition(
            "limit",
            permit.name,
            one * breach.level,
            one * breach.level,
            lambda _: explain(permit, evidence, breach.level, []),
            news=np.array([is_news]),
            refresh=np.array([has_changed]),
            gauge=permit.gauge(one * evidence.gauged, one * evidence.excess),
            times=one * time,
            window=evidence.period.start if permit.limit.over else None,
        )


def _within_row(time: int, row: int, start: int, scan: int) -> int:
    return min(max(time, start + row * scan + 1), start + (row + 1) * scan)
