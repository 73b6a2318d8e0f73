"""Holding a value that comes every step, from a probe or a prediction, against a limit."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from msgspec import Struct, field

from outfall.engine.blocks import Bools, Estimates, Floats, Level, Signals
from outfall.engine.delays import streak
from outfall.engine.limits.findings import Finding, Verdict
from outfall.engine.limits.means import UNKNOWN_FLOW, Flows, Sums, accumulate, is_telling, project
from outfall.engine.limits.permit import Period, Permit

_EXPECTED, _STILL_EXPECTED = 0.5, 0.35  # the chances between which an alarm holds
_STEEPNESS = math.log(19) / 2  # odds of 1 to 19 at the end of a 90% interval


class Switch(Struct):
    up: bool = False
    raising: int = 0  # for how many steps in a row
    clearing: int = 0


class TrackState(Struct):
    warning: Switch = field(default_factory=Switch)
    alarm: Switch = field(default_factory=Switch)
    sums: Sums = field(default_factory=Sums)


class Course(Struct, frozen=True):
    """The quantity that a limit is set on, in the rows of one period."""

    rows: slice
    period: Period
    series: Floats  # a row of values and, for a prediction, rows of lows and highs; of a window, where they will end
    so_far: Floats
    share: Floats | None = None  # of the window that has been seen
    telling: Bools | None = None

    def passes(self) -> Bools:
        passed: Bools = self.period.is_passed_by(self.series[0])
        return passed if self.telling is None else passed & self.telling

    def passes_so_far(self) -> Bools:
        passed: Bools = self.period.is_passed_by(self.so_far)
        return passed if self.share is None else passed & (self.share >= self.period.telling)

    def is_clear(self, values: Floats) -> Bools:
        return (values <= self.period.max - self.period.deadband) & (values >= self.period.min + self.period.deadband)

    def chance(self) -> Floats:
        """On each side of the value, a logistic curve: its tails are heavier than normal, as those of errors are."""
        value, low, high = self.series[0], self.series[1], self.series[2]
        up, down, period = high - value, value - low, self.period
        above = _chance(period.max - value, up, down) if period.max < math.inf else value * 0
        return above + _chance(value - period.min, down, up) if period.min > -math.inf else above


class Track:
    def __init__(self, permit: Permit, on_steps: int, ahead: int = 0) -> None:
        self._permit, self._on_steps, self._ahead = permit, on_steps, ahead

    def _courses(self, sums: Sums, first: int, series: Floats, flows: Flows | None) -> list[Course]:
        permit, weights = self._permit, None
        if flows and permit.limit.load:
            series = series * (flows.held * permit.limit.load.factor)
        elif flows:
            weights = np.where(np.isnan(flows.held), UNKNOWN_FLOW, flows.held)
        pieces = permit.pieces(first, series.shape[1], self._ahead)
        if not permit.limit.over:
            return [Course(rows, period, series[:, rows], series[0, rows]) for rows, period in pieces]
        courses = []
        for rows, period in pieces:
            means, seen = accumulate(sums, period, series[:, rows], 1.0 if weights is None else weights[rows])
            left = permit.steps_left(first + rows.start, period, self._ahead)
            share = seen / np.maximum(seen + np.arange(left, left - len(seen), -1), 1)
            window = means[0], share, sums.previous, period
            projected = means + (project(*window) - means[0])
            courses.append(Course(rows, period, projected, means[0], share, is_telling(*window)))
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
        courses, was_up, warning = self.courses(state.sums, signals, flows), state.alarm.up, None
        seen = partial(_seen, signals.values[:, self._column], flows)
        alarm = self._switch(
            state.alarm,
            _each(courses, Course.passes),
            lambda: _each(courses, lambda course: course.is_clear(course.series[0])) & seen(),
        )
        if self._permit.limit.over:
            warning = self._switch(
                state.warning,
                _each(courses, Course.passes_so_far),
                lambda: _each(courses, lambda course: course.is_clear(course.so_far)) & seen(),
            )
        return _verdict(warning, alarm, was_up, lambda row: _finding(courses, row, source="probe"))


class Forecast(Track):
    def __init__(self, permit: Permit) -> None:
        super().__init__(permit, permit.on_steps, permit.horizon)

    def courses(self, sums: Sums, first: int, estimates: Estimates, flows: Flows | None) -> list[Course]:
        return self._courses(sums, first, np.array((estimates.value, estimates.low, estimates.high), float), flows)

    def advance(
        self, state: TrackState, first: int, estimates: Estimates, flows: Flows | None
    ) -> tuple[Floats, Verdict | None]:
        def finding(row: int) -> Finding:
            return _finding(courses, row, source="prediction", chance=float(chance[row]))

        courses = self.courses(state.sums, first, estimates, flows)
        told = chance = _each(courses, Course.chance)
        if self._permit.limit.over:
            told = chance * _each(courses, lambda course: course.telling)
        was_up, likely, seen = state.alarm.up, self._permit.limit.warn_at, partial(_seen, estimates.value, flows)
        warning = self._switch(state.warning, told > likely, lambda: (chance < likely / 2) & seen())
        alarm = self._switch(state.alarm, told > _EXPECTED, lambda: (chance < _STILL_EXPECTED) & seen())
        return chance, _verdict(warning, alarm, was_up, finding)


def _chance(margin: Floats, towards: Floats, away: Floats) -> Floats:
    """Of using up a margin, when the interval reaches so far towards the bound and away from it."""
    reach = np.maximum(np.where(margin > 0, towards, away), 1e-12)
    chance: Floats = 0.5 - 0.5 * np.tanh(_STEEPNESS * margin / reach)
    return chance


def _each(courses: list[Course], answer: Callable[[Course], Any]) -> Any:
    return answer(courses[0]) if len(courses) == 1 else np.concatenate([answer(course) for course in courses])


def _seen(values: Floats, flows: Flows | None) -> Bools:
    seen: Bools = ~np.isnan(values + flows.now if flows else values)
    return seen


def _finding(courses: list[Course], row: int, **facts: Any) -> Finding:
    course = next(course for course in courses if row < course.rows.stop)
    row -= course.rows.start
    facts |= dict(zip(("value", "low", "high"), course.series[:, row].tolist(), strict=False))
    if course.share is not None:
        facts |= {"so_far": float(course.so_far[row]), "final": bool(course.share[row] == 1)}
    return Finding(period=course.period, **facts)


def _verdict(
    warning: Bools | None, alarm: Bools | None, was_up: bool, finding: Callable[[int], Finding]
) -> Verdict | None:
    if alarm is None:
        return None if warning is None else Verdict(warning * Level.WARNING, np.zeros_like(warning), finding)
    levels = np.where(alarm, Level.ALARM, Level.CLEAR if warning is None else warning * Level.WARNING)
    return Verdict(levels, alarm & ~np.append(was_up, alarm[:-1]), finding)
