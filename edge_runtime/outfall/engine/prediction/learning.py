"""Learning on the device, from lab results or from an analyser.

Both kinds work alike. `segments` cuts a block at the rows where something is learnt. For each segment the predictor
asks for the `answer` and the `blend`, and hands its snapshots to `remember`, before it asks for the next.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter
from typing import Self

import numpy as np
from msgspec import Struct, field

from outfall.engine.blocks import Floats, Ints, Signals, step_of
from outfall.engine.delays import LONG_AGO
from outfall.engine.prediction.estimation import BlendCalibrator, BlendSettings, filter_predict, filter_update
from outfall.engine.prediction.spec import MEASURED, MEMBERS, VALUE, AnalyserSpec, FilterState, LabSpec, PredictorSpec
from outfall.engine.prediction.targets import PredictionTarget
from outfall.readings import LabResult
from outfall.site import Site
from outfall.times import DAY, HOUR, WEEK

# From some rows' times and the graph's outputs, to each member's answers and the spread of their errors.
# One that has been handed out is not changed by later learning.
Answer = Callable[[Ints, Floats], tuple[Floats, Floats | float]]

KEPT_RESULTS = 300  # five half-lives of the weights, after which a result has little say
_DROPPED_AT_ONCE = 50  # dropping any means running the filter again over the rest
_LAB_SLOTS = 640  # snapshots; more would pair a result with a step nearer to its sampling time, and cost memory
_LAB_BLEND = BlendSettings(60, 20, 6, 12)  # chosen: smaller counts follow a change sooner, and are noisier

_KEPT_READINGS = 2000  # outcomes; this holds the longest window of the miss rates
_SNAPSHOTS_IN_HORIZON = 32  # closer ones would only repeat each other
_LONGEST_PERIOD = 256  # snapshots between two updates, which bounds the ring at a fast step
_LARGEST_RESIDUAL = 4.0  # chosen: times the 90th percentile of recent errors, so that a glitch moves the fit little
# The ridge penalty: a share of the outcomes' total weight, plus this many independent outcomes. Both are chosen. Larger
# ones trust the trained model for longer.
_RIDGE_SHARE, _RIDGE_OUTCOMES = 0.03, 10.0


class SnapshotRing(Struct):
    """A ring buffer of every `stride`th step's snapshot, in which each waits for its measurement."""

    stride: int
    steps: Ints
    snapshots: Floats

    @classmethod
    def empty(cls, stride: int, slots: int, spec: PredictorSpec) -> Self:
        width = MEMBERS + 2 * len(spec.ensemble.members) + spec.ensemble.features
        return cls(stride, np.full(slots, -LONG_AGO), np.zeros((slots, width), np.float32))

    def write(self, first: int, snapshots: Floats) -> None:
        skipped = -first % self.stride
        kept = snapshots[skipped :: self.stride]
        if len(kept) == 1:  # the live case, at a fraction of the cost
            slot = self.slots(first + skipped)
            self.steps[slot], self.snapshots[slot] = first + skipped, kept
        elif len(kept):
            steps = np.arange(first + skipped, first + len(snapshots), self.stride)[-len(self.steps) :]
            self.steps[self.slots(steps)], self.snapshots[self.slots(steps)] = steps, kept[-len(steps) :]

    def slots(self, steps: Ints | int) -> Ints | int:
        return steps // self.stride % len(self.steps)

    def read(self, steps: Ints) -> Floats:
        """The snapshots of those of the steps that it holds."""
        found: Floats = self.snapshots[self.slots(steps[self.steps[self.slots(steps)] == steps])]
        return found


class LabSample(Struct, frozen=True, array_like=True):
    time: int
    value: float
    snapshot: Floats | None  # None: the device did not see the step that predicted it


class LabLearningState(Struct, tag="LabState"):
    ring: SnapshotRing = field(name="trail")
    samples: list[LabSample] = []  # in order of time
    waiting: list[LabResult] = []  # handed over before their time, as in a warm-up


class LabLearning:
    """Runs the Kalman filter over the results in order of sampling time.

    A result that comes out of order, or corrects another, makes it run again from the end of training. The order of
    arrival therefore does not matter.
    """

    def __init__(self, site: Site, name: str, spec: PredictorSpec, lab: LabSpec) -> None:
        self._step, self._target, self._spec, self._lab = site.step, PredictionTarget(site, name), spec, lab
        delay = self._target.tag.lab_delay or 0
        lateness = max(min(WEEK, 20 * lab.interval), delay)  # that a result may have, and still find its snapshot
        self.memory = self._target.horizon + site.steps_in(delay + lateness)
        self._members = len(spec.ensemble.members)
        self._calibrator = BlendCalibrator(spec.ensemble.weights, spec.non_negative, _LAB_BLEND, spec.outcomes)
        self.restore(LabLearningState(SnapshotRing.empty(-(-self.memory // _LAB_SLOTS), _LAB_SLOTS, spec)))

    def restore(self, state: LabLearningState) -> None:
        self.state = state
        self._filter_state, self._filtered = self._lab.filter_state, 0
        self._learn(0)

    def segments(self, signals: Signals) -> Iterator[slice]:
        state, start = self.state, 0
        if signals.labs or state.waiting:
            arrivals = [(0, result) for result in state.waiting]
            arrivals += [(lab.row, lab.result) for lab in signals.labs if self._is_new(lab.result)]
            by_row: dict[int, list[LabResult]] = {}
            for row, result in arrivals:
                due = max(step_of(result.known, self._step), self._snapshot_step(result) + 1)
                by_row.setdefault(min(max(row, due - signals.first), len(signals)), []).append(result)
            state.waiting = by_row.pop(len(signals), [])[-KEPT_RESULTS:]
            for row in sorted(by_row):
                if row > start:
                    yield slice(start, row)
                start = row
                self._learn(min(self._insert(result) for result in by_row[row]))
        yield slice(start, len(signals))

    def remember(self, signals: Signals, rows: slice, snapshots: Floats) -> None:
        self.state.ring.write(signals.first + rows.start, snapshots)

    def outcomes(self) -> Floats:
        seen = [sample for sample in self.state.samples if sample.snapshot is not None]
        rows = np.array([sample.snapshot for sample in seen]).reshape(-1, self.state.ring.snapshots.shape[1])
        rows[:, MEASURED] = [sample.value for sample in seen]
        return np.vstack((self._spec.outcomes, rows[:, : MEMBERS + self._members]), dtype=np.float32)[-KEPT_RESULTS:]

    def _is_new(self, result: LabResult) -> bool:
        return self._target.has_result(result) and result.sampled > self._lab.last_sampled

    def _snapshot_step(self, result: LabResult) -> int:
        """Of the steps that the ring keeps, the nearest to the one that predicted the result."""
        stride = self.state.ring.stride
        return (self._target.predicted_at(result.sampled) + stride // 2) // stride * stride

    def _insert(self, result: LabResult) -> int:
        """Adds, corrects or withdraws a sample. Returns the position from which samples have changed."""
        samples = self.state.samples
        position = bisect_left(samples, result.sampled, key=attrgetter("time"))
        if position < len(samples) and samples[position].time == result.sampled:
            snapshot = samples.pop(position).snapshot
        else:
            found = self.state.ring.read(np.array([self._snapshot_step(result)]))
            snapshot = found[0] if len(found) and not np.isnan(found[0, VALUE]) else None
        if result.withdrawn:
            return position
        samples.insert(position, LabSample(result.sampled, result.value, snapshot))
        if len(samples) > KEPT_RESULTS:
            del samples[:_DROPPED_AT_ONCE]
            return 0
        return position

    def _learn(self, changed_from: int) -> None:
        if changed_from < self._filtered:
            self._filter_state, self._filtered = self._lab.filter_state, 0
        if self._lab.filter and self._filter_state:
            for one in self.state.samples[self._filtered :]:
                outputs = None if one.snapshot is None else one.snapshot[MEMBERS + self._members :]
                self._filter_state = filter_update(self._lab.filter, self._filter_state, one.time, one.value, outputs)
        self._filtered = len(self.state.samples)
        self.blend = self._calibrator.blend(self.outcomes())
        self.answer: Answer = partial(self._answer, self._filter_state)

    def _answer(self, state: FilterState | None, times: Ints, outputs: Floats) -> tuple[Floats, Floats | float]:
        if not (self._lab.filter and state):
            return outputs[:, : self._members], self._spec.spread
        return filter_predict(self._lab.filter, state, times + self._target.horizon * self._step, outputs)


class AnalyserLearningState(Struct, tag="AnalyserState"):
    ring: SnapshotRing = field(name="trail")
    outcomes: Floats = field(name="record")
    products: Floats  # XᵀX of the normal equations, where X is the graph's features
    moments: Floats  # Xᵀy, where y is what each of the graph's answers missed


class AnalyserLearning:
    """Fits the graph's residuals by ridge regression with exponential forgetting.

    Readings come every step, so they are learnt in batches, about every six hours, and a step costs almost nothing.
    """

    def __init__(self, site: Site, name: str, spec: PredictorSpec, analyser: AnalyserSpec) -> None:
        self._target, self._spec, self._analyser = PredictionTarget(site, name), spec, analyser
        self._horizon = self._target.horizon
        self._stride = max(-(-self._horizon // _SNAPSHOTS_IN_HORIZON), 1)

        def snapshots_in(duration: int, fewest: int, most: int) -> int:
            return min(max(duration // (site.step * self._stride), fewest), most)

        self._period = self._stride * snapshots_in(6 * HOUR, 1, _LONGEST_PERIOD)
        self._correlated = max(self._horizon / self._stride, 1)  # snapshots that hold about one independent error
        week = snapshots_in(WEEK, 40, 600)  # a plant's load repeats weekly; the bounds are chosen
        settings = BlendSettings(week, week / 2, 3 * self._correlated, snapshots_in(3 * DAY, 20, _KEPT_READINGS // 3))
        self._calibrator = BlendCalibrator(spec.ensemble.weights, spec.non_negative, settings, spec.outcomes)
        self.memory = self._horizon + self._period
        self._members, features = len(spec.ensemble.members), spec.ensemble.features
        ring = SnapshotRing.empty(self._stride, self.memory // self._stride + 2, spec)
        products, moments = np.zeros((features, features)), np.zeros((features, self._members))
        self.restore(AnalyserLearningState(ring, spec.outcomes, products, moments))

    def restore(self, state: AnalyserLearningState) -> None:
        self.state, slopes = state, state.moments
        if len(slopes):
            total_weight = state.products[-1, -1]  # the last feature is a constant 1
            penalty = (_RIDGE_SHARE * total_weight + _RIDGE_OUTCOMES * self._correlated) * np.eye(len(slopes))
            slopes = np.linalg.solve(state.products + penalty, state.moments) * self._analyser.adapts
        self._slopes, self.blend = slopes, self._calibrator.blend(state.outcomes)
        mixing = np.vstack((np.eye(self._members), slopes))
        self.answer: Answer = lambda _, outputs: (outputs @ mixing, self._spec.spread)

    def segments(self, signals: Signals) -> Iterator[slice]:
        start = 0
        for row in range(-signals.first % self._period, len(signals), self._period):
            if row:
                yield slice(start, row)
            start = row
            self._learn(signals.first + row)
        yield slice(start, len(signals))

    def remember(self, signals: Signals, rows: slice, snapshots: Floats) -> None:
        """Where the ring skips the step that predicted a reading, the next one that it keeps takes the reading."""
        ring, first, column = self.state.ring, signals.first + rows.start, self._target.column
        ring.write(first, snapshots)
        predicted_at = first - self._horizon + self._stride - 1
        if len(snapshots) > 1:
            good = np.flatnonzero(self._target.has_reading(signals, rows))
            ring.snapshots[ring.slots(predicted_at + good), MEASURED] = signals.measured[rows.start + good, column]
        elif self._target.has_reading(signals, rows.start):  # the live case, at a fraction of the cost
            ring.snapshots[ring.slots(predicted_at), MEASURED] = signals.measured[rows.start, column]

    def outcomes(self) -> Floats:
        return self.state.outcomes

    def _learn(self, step: int) -> None:
        state, members = self.state, self._members
        newest = (step - 1 - self._horizon) // self._stride * self._stride
        steps = np.arange(newest - self._period + self._stride, newest + 1, self._stride)
        snapshots = state.ring.read(steps[steps + self._horizon > self._analyser.last_step])
        snapshots = snapshots[~np.isnan(snapshots[:, MEASURED] + snapshots[:, VALUE])]
        if not len(snapshots):
            return
        state.outcomes = np.concatenate((state.outcomes, snapshots[:, : MEMBERS + members]))[-_KEPT_READINGS:]
        answers, features = np.hsplit(snapshots[:, MEMBERS + members :].astype(float), [members])
        errors = np.sort(np.abs(state.outcomes[:, MEASURED] - state.outcomes[:, VALUE]))
        most, corrections = _LARGEST_RESIDUAL * float(errors[len(errors) * 9 // 10]), features @ self._slopes
        residuals = corrections + (snapshots[:, MEASURED, None] - answers - corrections).clip(-most, most)
        decay = 0.5 ** (len(snapshots) * self._stride / self._analyser.half_life)
        state.products = decay * state.products + features.T @ features
        state.moments = decay * state.moments + features.T @ residuals
        self.restore(state)


def learning_for(site: Site, name: str, spec: PredictorSpec) -> LabLearning | AnalyserLearning:
    if isinstance(spec.learning, LabSpec):
        return LabLearning(site, name, spec, spec.learning)
    return AnalyserLearning(site, name, spec, spec.learning)
