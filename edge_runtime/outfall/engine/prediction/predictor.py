"""The prediction stage: the value, its interval and its explanation, and the two `model` alerts."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Bools, Condition, Driver, Estimates, Fault, Floats, Gauge, Ints, Level, Signals
from outfall.engine.delays import LONG_AGO, streak
from outfall.engine.graphs import Graph
from outfall.engine.prediction.estimation import NORMAL_MARGIN, Blend
from outfall.engine.prediction.inputs import Degradation, Inputs, InputsState, InputTable, ablations
from outfall.engine.prediction.learning import AnalyserLearningState, Answer, LabLearningState, learning_for
from outfall.engine.prediction.spec import DEGRADED, MEASURED, MEMBERS, SPREAD, VALUE, PredictorSpec
from outfall.site import Site
from outfall.times import DAY, HOUR

_LONGEST_MEMORY = 45_000  # steps, or a month of minutes; this bounds the time that a warm-up takes
_LEAST_WIDENING = 1.1  # so that a degraded interval is visibly wider, whichever input is lost
_TAGS_IN_MESSAGE = 4  # more would not be read

# Miss rates, of which 0.1 is normal. With 12 and 36 independent results, chance reaches either of the first two less
# than once in 100,000 times. The margin is for errors that come in runs.
_SUDDEN_MISS_RATE, _LASTING_MISS_RATE, _CLEARING_MISS_RATE = 0.6, 0.4, 0.25
_FAR_OUTSIDE = 0.25  # widths of the training range. Chosen: with less, a short history would alert at each new season


class ModelAlertState(Struct):
    outside_for: Ints | None = None  # for each input, the steps outside and far outside; None while all is calm
    calm_for: int = LONG_AGO
    error_is_up: bool = False


class PredictorState(Struct):
    inputs: InputsState
    learnt: LabLearningState | AnalyserLearningState
    alerts: ModelAlertState


class Segment(Struct, frozen=True):
    """Rows in which nothing new is learnt, and what had been learnt before them."""

    rows: slice
    answer: Answer
    blend: Blend


class Predictor:
    def __init__(self, site: Site, name: str, spec: PredictorSpec, graphs: Mapping[str, Graph]) -> None:
        self._site, self._name, self._spec, self._graph = site, name, spec, graphs[spec.ensemble.graph]
        self._tags = spec.ensemble.inputs.tags
        self._answers = slice(MEMBERS, MEMBERS + len(spec.ensemble.members))  # their columns in a snapshot
        self._inputs = Inputs(site, name, spec.ensemble.inputs)
        self._learning = learning_for(site, name, spec)
        # The range alert waits out a first flush, and stays up through the dry days between two storms.
        self._on_delay = min(max(site.steps_in(2 * HOUR), 3), 60)
        self._off_delay = min(max(site.steps_in(3 * DAY), 7), 300)
        self.memory = min(self._inputs.memory + self._learning.memory, _LONGEST_MEMORY)
        self._state = PredictorState(InputsState(), self._learning.state, ModelAlertState())

    @property
    def state(self) -> PredictorState:
        return self._state

    @state.setter
    def state(self, state: PredictorState) -> None:
        self._state = state
        self._learning.restore(state.learnt)  # type: ignore[arg-type]  # a model's state is of its own kind

    def outcomes(self) -> Floats:
        return self._learning.outcomes()

    def advance(self, signals: Signals) -> tuple[Estimates, list[Condition]]:
        learning, widening = self._learning, self._spec.widening
        table = self._inputs.advance(self._state.inputs, signals)
        outputs = self._graph.run({"inputs": table.cells})[0]
        snapshots = np.zeros((len(outputs), self._answers.stop + outputs.shape[1]))
        snapshots[:, MEASURED], snapshots[:, self._answers.stop :] = np.nan, outputs
        degradation = table.degradation(self._spec.reliance) if table.outages else None
        half_width, segments = np.empty(len(outputs)), []
        for rows in learning.segments(signals):
            segment, part = Segment(rows, learning.answer, learning.blend), snapshots[rows]
            members, part[:, SPREAD] = segment.answer(signals.times[rows], outputs[rows])
            value = members @ segment.blend.weights
            part[:, VALUE], part[:, self._answers] = np.maximum(value, 0) if self._spec.non_negative else value, members
            if degradation:
                self._degrade(part, segment, degradation)
            if widening is not None:
                part[:, SPREAD] *= widening[signals.times[rows] % DAY // (DAY // len(widening))]
            half_width[rows] = segment.blend.margin * part[:, SPREAD]
            learning.remember(signals, rows, part)
            segments.append(segment)
        value = snapshots[:, VALUE].copy()
        estimates = Estimates(
            value,
            *self._interval(value, half_width),
            snapshots[:, DEGRADED] > 0,
            partial(self._reason, signals, table, value),
            partial(self._drivers, signals, table, segments),
            snapshots[:, self._answers].astype(np.float32),
        )
        return estimates, self._range_alert(signals, table.excess) + self._error_alert(segments)

    def _degrade(self, snapshots: Floats, segment: Segment, cost: Degradation) -> None:
        degraded, blind, spread = cost.degraded[segment.rows], cost.blind[segment.rows], snapshots[:, SPREAD]
        wider = np.sqrt(spread**2 + cost.variance[segment.rows] * (NORMAL_MARGIN / segment.blend.margin) ** 2)
        snapshots[:, SPREAD] = np.where(degraded, np.maximum(wider, _LEAST_WIDENING * spread), spread)
        snapshots[:, DEGRADED] = degraded
        snapshots[blind, VALUE] = snapshots[blind, self._answers] = np.nan

    def _interval(self, value: Floats, half_width: Floats) -> tuple[Floats, Floats]:
        if not self._spec.non_negative:
            return value - half_width, value + half_width
        root = np.sqrt(value)
        return np.maximum(root - half_width, 0) ** 2, (root + half_width) ** 2

    def _missing(self, table: InputTable, row: int) -> list[str]:
        lost = (outage.lost for outage in table.outages if outage.rows.start <= row < outage.rows.stop)
        return [self._tags[index] for flags in lost for index in np.flatnonzero(flags)]

    def _reason(self, signals: Signals, table: InputTable, value: Floats, row: int) -> str:
        missing = self._missing(table, row)
        if not missing:
            return ""
        listed = ", ".join(self._why_missing(signals, row, tag) for tag in missing[:_TAGS_IN_MESSAGE])
        listed += f", and {len(missing) - _TAGS_IN_MESSAGE} more are missing" if missing[_TAGS_IN_MESSAGE:] else ""
        return f"too few inputs are left: {listed}" if np.isnan(value[row]) else listed

    def _why_missing(self, signals: Signals, row: int, tag: str) -> str:
        cell = row, self._site.columns([tag])[0]
        if np.isnan(signals.values[cell]):
            return f"{tag} is {Fault(signals.faults[cell] or Fault.WAITING).label}"
        return f"{tag} leapt to {signals.values[cell]:.4g}, which no second reading has confirmed"

    def _drivers(self, signals: Signals, table: InputTable, segments: list[Segment], row: int) -> list[Driver]:
        """The largest effects first. An effect is the prediction, less what it is with that input at its mean."""
        segment = next(segment for segment in segments if row < segment.rows.stop)
        outputs = self._graph.run({"inputs": ablations(self._spec.ensemble.inputs, table.cells[row])})[0]
        members, _ = segment.answer(np.full(len(outputs), signals.times[row]), outputs)
        actual, *others = (members @ segment.blend.weights).tolist()
        readings, missing = signals.values[row, self._site.columns(self._tags)].tolist(), self._missing(table, row)
        drivers = map(Driver, self._tags, readings, [actual - other for other in others])
        known = (driver for driver in drivers if driver.effect and driver.tag not in missing)
        return sorted(known, key=lambda driver: -abs(driver.effect))

    def _range_alert(self, signals: Signals, excess: Floats | None) -> list[Condition]:
        """Up once an input has stayed far outside its training range; down once none has stayed outside for long."""
        state = self._state.alerts
        if excess is None and state.calm_for >= self._off_delay:
            state.outside_for = None
            return []
        if excess is None:
            excess = np.zeros((len(signals), len(self._tags)))
        before = 0 if state.outside_for is None else state.outside_for
        outside_for = streak(excess[:, None] > [[0], [_FAR_OUTSIDE]], before)
        outside, far = (outside_for >= self._on_delay).swapaxes(0, 1)
        calm_for = streak(~outside.any(axis=1), state.calm_for)
        state.outside_for, state.calm_for = outside_for[-1].copy(), int(calm_for[-1])
        rise, keep = far.any(axis=1) * Level.WARNING, (calm_for < self._off_delay) * Level.WARNING
        if not keep.any():
            return []
        named = np.where(far.any(axis=1, keepdims=True), far, excess > 0)
        furthest = np.fmax(excess, 0).max(axis=1)
        gauge = Gauge(furthest, furthest / _FAR_OUTSIDE, "times the range's width beyond it")
        describe = partial(self._describe_range, signals, named)
        return [Condition("model", f"{self._name}.range", rise, keep, describe, gauge=gauge)]

    def _error_alert(self, segments: list[Segment]) -> list[Condition]:
        state, rates = self._state.alerts, []
        for segment in segments:
            short, long = segment.blend.miss_rates
            holds = state.error_is_up and max(short, long) > _CLEARING_MISS_RATE
            state.error_is_up = short >= _SUDDEN_MISS_RATE or long >= _LASTING_MISS_RATE or holds
            rates.append(max(short, long) * state.error_is_up)
        if not any(rates):
            return []
        by_row = np.repeat(rates, [segment.rows.stop - segment.rows.start for segment in segments])
        levels = (by_row > 0) * Level.WARNING
        describe, gauge = partial(self._describe_error, by_row), Gauge(100 * by_row, 10 * by_row, "%")
        return [Condition("model", f"{self._name}.error", levels, levels, describe, gauge=gauge)]

    def _describe_range(self, signals: Signals, outside: Bools, row: int) -> tuple[str, dict[str, Any]]:
        if not outside[row].any():
            return f"{self._name} has been outside its training range, and is inside it for now", {"inputs": {}}
        spec = self._spec.ensemble.inputs
        lows, highs = ((end * spec.scale + spec.centre).tolist() for end in (spec.lowest, spec.highest))
        values = signals.values[row, self._site.columns(spec.tags)].tolist()
        found = {
            spec.tags[index]: {"value": values[index], "trained_min": lows[index], "trained_max": highs[index]}
            for index in np.flatnonzero(outside[row])
        }
        named = [
            f"{tag} is {one['value']:.4g}, and was {one['trained_min']:.4g} to {one['trained_max']:.4g} in training"
            for tag, one in list(found.items())[:_TAGS_IN_MESSAGE]
        ]
        more = f"; and {len(found) - len(named)} more" if len(found) > len(named) else ""
        message = f"{self._name} is outside its training range: {'; '.join(named)}{more}"
        return f"{message}. Check the probe; if it is right, trust the prediction less, and retrain", {"inputs": found}

    def _describe_error(self, miss_rates: Floats, row: int) -> tuple[str, dict[str, Any]]:
        target, share = self._site.predictions[self._name].target, float(miss_rates[row])
        message = (
            f"{self._name} has become less accurate: {share:.0%} of the latest measurements of {target} were far from "
            "it, against 10% in training. Check the probes; if they are right, it is time to retrain"
        )
        return message, {"share_missed": share, "share_missed_in_training": 0.1}
