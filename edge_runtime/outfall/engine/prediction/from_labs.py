"""Learning from lab results. They are filed by sampling time, so the order in which they come does not matter."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import partial
from operator import attrgetter

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Floats, Ints, Signals
from outfall.engine.grid import step_of
from outfall.engine.prediction import kalman
from outfall.engine.prediction.blending import Judge, Memory
from outfall.engine.prediction.spec import MEMBERS, TRUTH, VALUE, Belief, LabSpec, PredictorSpec
from outfall.engine.prediction.trail import Trail
from outfall.readings import LabResult
from outfall.site import Site
from outfall.times import WEEK

KEPT = 300  # results; the oldest are forgotten a batch at a time, because that means learning the others anew
_BATCH = 50
_SLOTS = 640
_MEMORY = Memory(half_life=60, margin_half_life=20, caution=6, latest=12)


class Sample(Struct, frozen=True, array_like=True):
    time: int
    value: float
    snapshot: Floats | None  # None: the device did not see the step that predicted it


class LabState(Struct, tag=True):
    trail: Trail
    samples: list[Sample] = []  # in order of time
    waiting: list[LabResult] = []  # handed over before their time, as in a warm-up


def sample_step(site: Site, tag: str, sampled: int) -> int:
    """The step that a result is about. For a composite it is the one that ends nearest to the window's end."""
    return (sampled + site.step // 2) // site.step if site.tags[tag].composite else step_of(sampled, site.step)


class FromLabs:
    def __init__(self, site: Site, name: str, spec: PredictorSpec, lab: LabSpec) -> None:
        prediction = site.predictions[name]
        self._site, self._target, self._spec, self._lab = site, prediction.target, spec, lab
        self._horizon = site.steps_in(prediction.horizon)
        delay = site.tags[prediction.target].lab_delay or 0
        patience = max(min(WEEK, 20 * lab.interval), delay)  # for a result that is later than it should be
        self.memory = self._horizon + site.steps_in(delay + patience)
        self._members = len(spec.ensemble.members)
        self._judge = Judge(spec.ensemble.weights, spec.non_negative, _MEMORY, spec.record)
        width = MEMBERS + 2 * self._members + spec.ensemble.features
        self.restore(LabState(Trail.empty(-(-self.memory // _SLOTS), _SLOTS, width)))

    def restore(self, state: LabState) -> None:
        self.state = state
        self._belief, self._believed = self._lab.belief, 0
        self._learn(0)

    def stretches(self, signals: Signals) -> Iterator[slice]:
        state, start = self.state, 0
        if signals.labs or state.waiting:
            arrivals = [(0, result) for result in state.waiting]
            arrivals += [(lab.row, lab.result) for lab in signals.labs if self._is_news(lab.result)]
            by_row: dict[int, list[LabResult]] = {}
            for row, result in arrivals:
                by_row.setdefault(min(max(row, self._due(result) - signals.first), len(signals)), []).append(result)
            state.waiting = by_row.pop(len(signals), [])[-KEPT:]
            for row in sorted(by_row):
                if row > start:
                    yield slice(start, row)
                start = row
                self._learn(min(self._file(result) for result in by_row[row]))
        yield slice(start, len(signals))

    def remember(self, signals: Signals, rows: slice, snapshots: Floats) -> None:
        self.state.trail.write(signals.first + rows.start, snapshots)

    def record(self) -> Floats:
        seen = [sample for sample in self.state.samples if sample.snapshot is not None]
        rows = np.array([sample.snapshot for sample in seen]).reshape(-1, self.state.trail.snapshots.shape[1])
        rows[:, TRUTH] = [sample.value for sample in seen]
        return np.vstack((self._spec.record, rows[:, : MEMBERS + self._members]), dtype=np.float32)[-KEPT:]

    def _is_news(self, result: LabResult) -> bool:
        low, high = self._site.tags[self._target].bounds
        return result.tag == self._target and result.sampled > self._lab.last_sampled and low <= result.value <= high

    def _predicted_at(self, result: LabResult) -> int:
        stride = self.state.trail.stride
        step = sample_step(self._site, self._target, result.sampled) - self._horizon
        return (step + stride // 2) // stride * stride

    def _due(self, result: LabResult) -> int:
        return max(step_of(result.known, self._site.step), self._predicted_at(result) + 1)

    def _file(self, result: LabResult) -> int:
        """Adds or corrects a sample. Returns the position from which samples have changed."""
        samples = self.state.samples
        position = bisect_left(samples, result.sampled, key=attrgetter("time"))
        if position < len(samples) and samples[position].time == result.sampled:
            snapshot = samples.pop(position).snapshot
        else:
            found = self.state.trail.read(np.array([self._predicted_at(result)]))
            snapshot = found[0] if len(found) and not np.isnan(found[0, VALUE]) else None
        samples.insert(position, Sample(result.sampled, result.value, snapshot))
        if len(samples) > KEPT:
            del samples[:_BATCH]
            return 0
        return position

    def _learn(self, changed_from: int) -> None:
        if changed_from < self._believed:
            self._belief, self._believed = self._lab.belief, 0
        if self._lab.filter and self._belief:
            for sample in self.state.samples[self._believed :]:
                outputs = None if sample.snapshot is None else sample.snapshot[MEMBERS + self._members :]
                self._belief = kalman.update(self._lab.filter, self._belief, sample.time, sample.value, outputs)
        self._believed = len(self.state.samples)
        self.blend = self._judge.blend(self.record())
        self.answer = partial(self._answer, self._belief)

    def _answer(self, belief: Belief | None, times: Ints, outputs: Floats) -> tuple[Floats, Floats | float]:
        if not (self._lab.filter and belief):
            return outputs[:, : self._members], self._spec.spread
        return kalman.answers(self._lab.filter, belief, times + self._horizon * self._site.step, outputs)
