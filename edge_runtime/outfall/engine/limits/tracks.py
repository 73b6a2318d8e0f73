"""Holding a value that comes every step, from a probe or a prediction, against a limit."""

import math
from collections.abc import Callable

import numpy as np
from msgspec import Struct, field

from outfall.engine.blocks import Bools, Estimates, Floats, Ints, Level, Signals
from outfall.engine.limits.findings import Finding, Verdict
from outfall.engine.limits.flows import Flows
from outfall.engine.limits.means import TELLING_SHARE, UNKNOWN_FLOW, Sums, accumulate, project
from outfall.engine.limits.permit import Period, Permit

_EXPECTED, _STILL_EXPECTED = 0.5, 0.35  # the chances between which an alarm holds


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

    period: Period
    series: Floats  # a row of values and, for a prediction, rows of lows and highs
    so_far: Floats | None = None  # these are for a window
    share: Floats | None = None
    telling: Bools | bool = True  # whether enough of it has been seen to raise an alert


def chance_of_passing(value: Floats, low: Floats, high: Floats, period: Period) -> Floats:
    """On each side of the value, a logistic curve that gives 5% at that end of the 90% interval.

    It has heavier tails than a normal curve, as prediction errors do.
    """
    chances = [
        _chance_above(sign * (bound - value), sign * (near - value), sign * (value - far))
        for sign, bound, near, far in ((1, period.max, high, low), (-1, period.min, low, high))
        if math.isfinite(bound)
    ]
    return sum(chances[1:], chances[0]) if chances else value * 0


def _chance_above(margin: Floats, reach_up: Floats, reach_down: Floats) -> Floats:
    reach = np.maximum(np.where(margin > 0, reach_up, reach_down), 1e-12)
    chance: Floats = 0.5 - 0.5 * np.tanh(margin / reach * (math.log(19) / 2))
    return chance


class Track:
    def __init__(self, permit: Permit, on_steps: int, ahead: int = 0) -> None:
        self._permit, self._on_steps, self._ahead = permit, on_steps, ahead

    def courses(self, sums: Sums, first: int, series: Floats, flows: Flows | None) -> list[tuple[slice, Course]]:
        permit, weights = self._permit, None
        if flows and permit.limit.load:
            series = series * (flows.held * permit.limit.load.factor)
        elif flows:
            weights = np.where(np.isnan(flows.held), UNKNOWN_FLOW, flows.held)
        courses = []
        for rows, period in permit.pieces(first, series.shape[1], self._ahead):
            if permit.limit.over:
                left = permit.steps_left(first + rows.start, period, self._ahead)
                means, seen = accumulate(sums, period, series[:, rows], 1.0 if weights is None else weights[rows])
                share = seen / np.maximum(seen + np.arange(left, left - len(seen), -1), 1)
                courses.append((rows, _projected(period, means, share, sums.previous)))
            else:
                courses.append((rows, Course(period, series[:, rows])))
        return courses

    def switch(self, switch: Switch, raising: Bools, clearing: Callable[[], Bools]) -> Bools | None:
        """The rows in which it is up, or None for none. No row may both raise and clear it."""
        if not (switch.up or np.count_nonzero(raising)):
            switch.raising = 0
            return None
        raised, cleared = _runs(raising, switch.raising), _runs(clearing(), switch.clearing)
        rows = np.arange(1, len(raising) + 1)
        last_up = np.maximum.accumulate(rows * (raised >= self._on_steps))
        last_down = np.maximum.accumulate(rows * (cleared >= self._permit.off_steps))
        up: Bools = last_up >= last_down if switch.up else last_up > last_down
        switch.up, switch.raising, switch.clearing = bool(up[-1]), int(raised[-1]), int(cleared[-1])
        return up


class Probe(Track):
    def __init__(self, permit: Permit) -> None:
        super().__init__(permit, 1 if permit.prediction else permit.on_steps)
        [self._column] = permit.site.columns([permit.tag])

    def series(self, signals: Signals) -> Floats:
        """A probe that is stuck past the limit still counts as a breach."""
        values = signals.values[:, self._column]
        return np.where(np.isnan(values), signals.measured[:, self._column], values)[None]

    def advance(self, state: TrackState, signals: Signals, flows: Flows | None) -> Verdict | None:
        def blind() -> Bools:
            return _blind(signals.values[:, self._column], flows)

        def inside(series: Callable[[Course], Floats]) -> Bools:
            return _join([_is_clear(series(course), course.period) for _, course in courses]) & ~blind()

        def finding(row: int) -> Finding:
            return _finding(courses, row, source="probe", blind=bool(blind()[row]))

        courses = self.courses(state.sums, signals.first, self.series(signals), flows)
        was_up, warning = state.alarm.up, None
        passed = _join([_is_past(course.series[0], course.period) & course.telling for _, course in courses])
        alarm = self.switch(state.alarm, passed, lambda: inside(lambda course: course.series[0]))
        if self._permit.limit.over:
            passed = _join([_is_past(c.so_far, c.period) & (c.share >= TELLING_SHARE) for _, c in courses])
            warning = self.switch(state.warning, passed, lambda: inside(lambda course: course.so_far))
        return _verdict(warning, alarm, was_up, finding)


class Forecast(Track):
    def __init__(self, permit: Permit) -> None:
        super().__init__(permit, permit.on_steps, permit.prediction.horizon if permit.prediction else 0)

    def advance(
        self, state: TrackState, first: int, estimates: Estimates, flows: Flows | None
    ) -> tuple[Floats, Verdict | None]:
        def blind() -> Bools:
            return _blind(estimates.value, flows)

        def finding(row: int) -> Finding:
            return _finding(courses, row, source="prediction", blind=bool(blind()[row]), chance=float(chance[row]))

        courses = self.courses(
            state.sums, first, np.array((estimates.value, estimates.low, estimates.high), float), flows
        )
        chance = _join([chance_of_passing(c.series[0], c.series[1], c.series[2], c.period) for _, c in courses])
        told = chance * _join([course.telling for _, course in courses]) if self._permit.limit.over else chance
        was_up, likely = state.alarm.up, self._permit.limit.warn_at
        warning = self.switch(state.warning, told > likely, lambda: (chance < likely / 2) & ~blind())
        alarm = self.switch(state.alarm, told > _EXPECTED, lambda: (chance < _STILL_EXPECTED) & ~blind())
        return chance, _verdict(warning, alarm, was_up, finding)


def _projected(period: Period, means: Floats, share: Floats, previous: float) -> Course:
    so_far = means[0]
    telling = share >= (TELLING_SHARE if math.isnan(previous) else 0)
    if period.max > 0:
        telling |= so_far * share > period.max  # nothing in the rest of the window can undo this
    return Course(period, means + (project(so_far, share, previous, period) - so_far), so_far, share, telling)


def _finding(courses: list[tuple[slice, Course]], row: int, **facts) -> Finding:
    rows, course = next(piece for piece in courses if row < piece[0].stop)
    row -= rows.start
    facts |= dict(zip(("value", "low", "high"), course.series[:, row].tolist(), strict=False))
    if course.so_far is not None and course.share is not None:
        facts |= {"so_far": float(course.so_far[row]), "final": bool(course.share[row] == 1)}
    return Finding(period=course.period, **facts)


def _verdict(
    warning: Bools | None, alarm: Bools | None, was_up: bool, finding: Callable[[int], Finding]
) -> Verdict | None:
    if alarm is None:
        return None if warning is None else Verdict(warning * Level.WARNING, np.zeros_like(warning), finding)
    levels = np.where(alarm, Level.ALARM, Level.CLEAR if warning is None else warning * Level.WARNING)
    return Verdict(levels, alarm & ~np.append(was_up, alarm[:-1]), finding)


def _is_past(values: Floats, period: Period) -> Bools:
    return (values > period.max) | (values < period.min)


def _is_clear(values: Floats, period: Period) -> Bools:
    return (values <= period.max - period.deadband) & (values >= period.min + period.deadband)


def _blind(values: Floats, flows: Flows | None) -> Bools:
    return np.isnan(values + flows.now if flows else values)


def _join(pieces):
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def _runs(holds: Bools, before: int) -> Ints:
    rows = np.arange(1, len(holds) + 1)
    return rows - np.maximum.accumulate(np.where(holds, -before, rows))
