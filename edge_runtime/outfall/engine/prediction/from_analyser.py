"""Learning from a target that is measured online. It happens on a schedule, by the step's number."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Floats, Ints, Signals
from outfall.engine.prediction.blending import Judge, Memory
from outfall.engine.prediction.spec import MEMBERS, TRUTH, VALUE, AnalyserSpec, PredictorSpec
from outfall.engine.prediction.trail import Trail
from outfall.site import Site
from outfall.times import DAY, HOUR, WEEK

_KEPT = 2000  # rows of the record
_SNAPSHOTS_IN_HORIZON = 32  # closer ones would only repeat each other
_LONGEST_WAIT = 256  # snapshots between two lessons
_MOST_TRUSTED = 4.0  # times the error that nine in ten recent ones stay under
_SHRINKAGE, _FIRST_CAUTION = 0.03, 10.0  # the ridge penalty: a share of the evidence, and so many horizons more


class AnalyserState(Struct, tag=True):
    """`products` and `moments` are the fading normal equations for what the graph's answers missed."""

    trail: Trail
    record: Floats
    products: Floats
    moments: Floats


class FromAnalyser:
    def __init__(self, site: Site, name: str, spec: PredictorSpec, analyser: AnalyserSpec) -> None:
        prediction = site.predictions[name]
        self._spec, self._analyser = spec, analyser
        self._column = site.columns([prediction.target])[0]
        self._horizon = site.steps_in(prediction.horizon)
        self._stride = max(-(-self._horizon // _SNAPSHOTS_IN_HORIZON), 1)

        def snapshots_in(duration: int, fewest: int, most: int) -> int:
            return min(max(duration // (site.step * self._stride), fewest), most)

        self._period = self._stride * snapshots_in(6 * HOUR, 1, _LONGEST_WAIT)
        self._alike = max(self._horizon / self._stride, 1)  # snapshots that hold about one independent error
        week = snapshots_in(WEEK, 40, 600)
        memory = Memory(week, week / 2, 3 * self._alike, snapshots_in(3 * DAY, 20, _KEPT // 3))
        self._judge = Judge(spec.ensemble.weights, spec.non_negative, memory, spec.record)
        self.memory = self._horizon + self._period
        self._members, features = len(spec.ensemble.members), spec.ensemble.features
        trail = Trail.empty(self._stride, self.memory // self._stride + 2, MEMBERS + 2 * self._members + features)
        self.restore(AnalyserState(trail, spec.record, np.zeros((features,) * 2), np.zeros((features, self._members))))

    def restore(self, state: AnalyserState) -> None:
        self.state = state
        self._solve()

    def stretches(self, signals: Signals) -> Iterator[slice]:
        start = 0
        for row in range(-signals.first % self._period, len(signals), self._period):
            if row:
                yield slice(start, row)
            start = row
            self._learn(signals.first + row)
        yield slice(start, len(signals))

    def remember(self, signals: Signals, rows: slice, snapshots: Floats) -> None:
        """A reading is the truth of the first snapshot that is about its step or a later one."""
        trail, first = self.state.trail, signals.first + rows.start
        trail.write(first, snapshots)
        ahead = self._horizon - self._stride + 1
        if len(snapshots) == 1:
            reading = signals.measured[rows.start, self._column]
            if reading == signals.values[rows.start, self._column]:
                trail.snapshots[(first - ahead) // self._stride % len(trail.steps), TRUTH] = reading
        else:
            readings = signals.measured[rows, self._column]
            good = np.flatnonzero(readings == signals.values[rows, self._column])
            trail.snapshots[trail.slots(first + good - ahead), TRUTH] = readings[good]

    def record(self) -> Floats:
        return self.state.record

    def _learn(self, step: int) -> None:
        state, members = self.state, self._members
        ready = (step - 1 - self._horizon) // self._stride * self._stride
        steps = np.arange(ready - self._period + self._stride, ready + 1, self._stride)
        snapshots = state.trail.read(steps[steps + self._horizon > self._analyser.last_step])
        snapshots = snapshots[~np.isnan(snapshots[:, TRUTH] + snapshots[:, VALUE])]
        if not len(snapshots):
            return
        state.record = np.concatenate((state.record, snapshots[:, : MEMBERS + members]))[-_KEPT:]
        answers, features = np.hsplit(snapshots[:, MEMBERS + members :].astype(float), [members])
        errors = np.sort(np.abs(state.record[:, TRUTH] - state.record[:, VALUE]))
        most, corrections = _MOST_TRUSTED * float(errors[len(errors) * 9 // 10]), features @ self._slopes
        missed = corrections + (snapshots[:, TRUTH, None] - answers - corrections).clip(-most, most)
        fade = 0.5 ** (len(snapshots) * self._stride / self._analyser.half_life)
        state.products = fade * state.products + features.T @ features
        state.moments = fade * state.moments + features.T @ missed
        self._solve()

    def _solve(self) -> None:
        state, slopes = self.state, self.state.moments
        if len(slopes):
            evidence = state.products[-1, -1]  # the last feature is a constant 1
            penalty = (_SHRINKAGE * evidence + _FIRST_CAUTION * self._alike) * np.eye(len(slopes))
            slopes = np.linalg.solve(state.products + penalty, state.moments) * self._analyser.adapts
        self._slopes, self.blend = slopes, self._judge.blend(state.record)
        self.answer = partial(self._answer, np.vstack((np.eye(self._members), slopes)))

    def _answer(self, mixing: Floats, times: Ints, outputs: Floats) -> tuple[Floats, Floats | float]:
        return outputs @ mixing, self._spec.spread
