"""Holding a value that comes every step, from a probe or a prediction, against a limit."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from msgspec import Struct, field

from outfall.engine.blocks import Bools, Estimates, Floats, Level, Signals
from outfall.engine.delays import streak
from outfall.engine.limits.courses import Course, Window
from outfall.engine.limits.findings import Finding, Verdict
from outfall.engine.limits.means import UNKNOWN_FLOW, Flows, Sums, accumulate, narrowing
from outfall.engine.limits.permit import Permit

_EXPECTED, _STILL_EXPECTED = 0.5, 0.35  # the chances between which an alarm holds


class Switch(Struct):
    up: bool = False
    raising: int = 0  # for how many steps in a row
    clearing: int = 0


class TrackState(Struct):
    warning: Switch = field(default_factory=Switch)
    alarm: Switch = field(default_factory=Switch)
    sums: Sums = field(default_factory=Sums)


class Track:
    def __init__(self, permit: Permit, on_steps: int, ahead: int = 0) -> None:
        self._permit, self._on_steps, self._ahead = permit, on_steps, ahead

    def _courses(self, sums: Sums, first: int, series: Floats, flows: Flows | None) -> list[Course]:
        permit, weights = self._permit, None
        if flows and permit.limit.load:
            series = series * (flows.held * permit.limit.load.factor)
        elif flows:
            weights = np.where(np.isnan(flows.held), UNKNOWN_FLOW, flows.held)
        courses: list[Course] = []
        for rows, period in permit.pieces(first, series.shape[1], self._ahead):
            if permit.limit.over:
                means, seen = accumulate(sums, period, series[:, rows], 1.0 if weights is None else weights[rows])
                left = permit.steps_left(first + rows.start, period, self._ahead)
                courses.append(Window(rows, period, means, seen, left, sums.previous))
            else:
                courses.append(Course(rows, period, series[:, rows]))
        return courses

    def _switch(self, switch: Switch, raising: Bools, clearing: Callable[[], Bools]) -> Bools | None:
        """The rows in which it is up, or None for none. No row may both raise and clear it."""
        if not (switch.up or np.count_nonzero(raising)):
            switch.raising = 0
            return None
        raised, cleared = streak(raising, switch.raising), streak(clearing(), switch.clearing)
        since_raised, since_cleared = streak(raised < self._on_steps, 0), streak(cleared < self._permit.off_steps, 0)
        up: Bools = since_raised <= since_cleared if switch.up else since_raised < since_cleared
        switch.up, switch.raising, switch.clearing = bool(up[-1]), int(raised[-1]), int(cleared[-1])
        return up


class Probe(Track):
    def __init__(self, permit: Permit) -> None:
        super().__init__(permit, 1 if permit.prediction else permit.on_steps)
        [self._column] = permit.site.columns([permit.tag])

    def courses(self, sums: Sums, signals: Signals, flows: Flows | None) -> list[Course]:
        """A probe that is stuck past the limit still counts as a breach."""
        values = signals.values[:, self._column]
        if np.count_nonzero(unusable := np.isnan(values)):
            values = np.where(unusable, signals.measured[:, self._column], values)
        return self._courses(sums, signals.first, values[None], flows)

    def advance(self, state: TrackState, signals: Signals, flows: Flows | None) -> Verdict | None:
        def clearing() -> Bools:
            return _seen(signals.values[:, self._column], flows) & np.hstack([one.is_clear() for one in courses])

        courses, was_up, warning = self.courses(state.sums, signals, flows), state.alarm.up, None
        passed = _each(courses, lambda one: one.is_past(one.so_far))
        if self._permit.limit.over:
            warning = self._switch(state.warning, passed, clearing)
            if np.count_nonzero(passed):
                passed = _each(courses, lambda one: one.is_past(one.outlook()[0]))
        alarm = self._switch(state.alarm, passed, clearing)
        return _verdict(warning, alarm, was_up, lambda row: _finding(courses, row, source="probe"))


class Forecast(Track):
    def __init__(self, permit: Permit) -> None:
        super().__init__(permit, permit.on_steps, permit.horizon)
        self._narrowing = narrowing(permit)

    def courses(self, sums: Sums, first: int, estimates: Estimates, flows: Flows | None) -> list[Course]:
        series = np.array((estimates.value, estimates.low, estimates.high), float)
        if self._narrowing < 1:
            series = series[0] + self._narrowing * (series - series[0])
        return self._courses(sums, first, series, flows)

    def advance(
        self, state: TrackState, first: int, estimates: Estimates, flows: Flows | None
    ) -> tuple[Floats, Verdict | None]:
        def finding(row: int) -> Finding:
            return _finding(courses, row, source="prediction", chance=float(chance[row]))

        courses = self.courses(state.sums, first, estimates, flows)
        chance, likely = _each(courses, Course.chance), self._permit.limit.warn_at
        warns, alarms = chance > likely, chance > _EXPECTED
        if self._permit.limit.over:
            alarms = _each(courses, lambda one: one.if_telling(chance[one.rows] > _EXPECTED))
            warns = _each(courses, lambda one: one.if_telling(chance[one.rows] > likely) | one.is_past(one.so_far))
        was_up, seen = state.alarm.up, partial(_seen, estimates.value, flows)
        warning = self._switch(state.warning, warns, lambda: (chance < likely / 2) & ~warns & seen())
        alarm = self._switch(state.alarm, alarms, lambda: (chance < _STILL_EXPECTED) & seen())
        return chance, _verdict(warning, alarm, was_up, finding)


def _each(courses: list[Course], answer: Callable[[Course], Any]) -> Any:
    return answer(courses[0]) if len(courses) == 1 else np.concatenate([answer(course) for course in courses])


def _seen(values: Floats, flows: Flows | None) -> Bools:
    seen: Bools = ~np.isnan(values + flows.now if flows else values)
    return seen


def _finding(courses: list[Course], row: int, **facts: Any) -> Finding:
    course = next(course for course in courses if row < course.rows.stop)
    return Finding(period=course.period, **facts | course.facts(row - course.rows.start))


def _verdict(
    warning: Bools | None, alarm: Bools | None, was_up: bool, finding: Callable[[int], Finding]
) -> Verdict | None:
    if alarm is None:
        return None if warning is None else Verdict(warning * Level.WARNING, np.zeros_like(warning), finding)
    levels = np.where(alarm, Level.ALARM, Level.CLEAR if warning is None else warning * Level.WARNING)
    return Verdict(levels, alarm & ~np.append(was_up, alarm[:-1]), finding)
