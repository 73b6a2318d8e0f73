"""One prediction, step by step."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Condition, Driver, Estimates, Fault, Floats, Ints, Signals
from outfall.engine.graphs import Graph
from outfall.engine.prediction.alerts import AlertState, ModelAlerts
from outfall.engine.prediction.blending import NORMAL_MARGIN, Blend
from outfall.engine.prediction.from_analyser import AnalyserState
from outfall.engine.prediction.from_labs import LabState
from outfall.engine.prediction.gaps import Loss
from outfall.engine.prediction.inputs import Inputs, InputsState, Table, each_at_its_usual
from outfall.engine.prediction.learning import Answer, learning_for
from outfall.engine.prediction.spec import DEGRADED, MEMBERS, SPREAD, TRUTH, VALUE, PredictorSpec
from outfall.site import Site
from outfall.times import DAY

_LONGEST_MEMORY = 45_000
_LEAST_WIDENING = 1.1  # whichever input is lost
_NAMED = 4


class PredictorState(Struct):
    inputs: InputsState
    learnt: LabState | AnalyserState
    alerts: AlertState


class Stretch(Struct, frozen=True):
    """Rows between two lessons, and what had been learnt by then."""

    rows: slice
    answer: Answer
    blend: Blend


class Predictor:
    def __init__(self, site: Site, name: str, spec: PredictorSpec, graphs: Mapping[str, Graph]) -> None:
        self._site, self._spec, self._graph = site, spec, graphs[spec.ensemble.graph]
        self._answers = slice(MEMBERS, MEMBERS + len(spec.ensemble.members))  # their columns in a snapshot
        self._inputs = Inputs(site, name, spec.ensemble.inputs)
        self._alerts = ModelAlerts(site, name, spec.ensemble.inputs)
        self._learning = learning_for(site, name, spec)
        self.memory = min(self._inputs.memory + self._learning.memory, _LONGEST_MEMORY)
        self._state = PredictorState(self._inputs.fresh_state(), self._learning.state, AlertState())

    @property
    def state(self) -> PredictorState:
        return self._state

    @state.setter
    def state(self, state: PredictorState) -> None:
        self._state = state
        self._learning.restore(state.learnt)

    def record(self) -> Floats:
        """The latest predictions whose truth is known."""
        return self._learning.record()

    def advance(self, signals: Signals) -> tuple[Estimates, list[Condition]]:
        state, learning, widening = self._state, self._learning, self._spec.widening
        table = self._inputs.advance(state.inputs, signals)
        outputs = self._graph.run({"inputs": table.cells})[0]
        snapshots = np.zeros((len(outputs), self._answers.stop + outputs.shape[1]))
        snapshots[:, TRUTH], snapshots[:, self._answers.stop :] = np.nan, outputs
        loss = table.gaps.loss(self._spec.reliance) if table.gaps else None
        reach, stretches = np.empty(len(outputs)), []
        for rows in learning.stretches(signals):
            stretch, part = Stretch(rows, learning.answer, learning.blend), snapshots[rows]
            self._estimate(part, stretch, signals.times[rows], outputs[rows])
            if loss:
                self._degrade(part, stretch, loss)
            if widening is not None:
                part[:, SPREAD] *= widening[signals.times[rows] % DAY // (DAY // len(widening))]
            reach[rows] = stretch.blend.margin * part[:, SPREAD]
            learning.remember(signals, rows, part)
            stretches.append(stretch)
        conditions = self._alerts.range(state.alerts, signals, table.excess)
        conditions += self._alerts.error(state.alerts, [(one.rows, one.blend.misses) for one in stretches])
        value = snapshots[:, VALUE].copy()
        estimates = Estimates(
            value,
            *self._interval(value, reach),
            snapshots[:, DEGRADED] > 0,
            partial(self._reason, signals, table, value),
            partial(self._drivers, signals, table, stretches),
            snapshots[:, self._answers].astype(np.float32),
        )
        return estimates, conditions

    def _estimate(self, snapshots: Floats, stretch: Stretch, times: Ints, outputs: Floats) -> None:
        members, snapshots[:, SPREAD] = stretch.answer(times, outputs)
        value = members @ stretch.blend.weights
        snapshots[:, VALUE] = np.maximum(value, 0) if self._spec.non_negative else value
        snapshots[:, self._answers] = members

    def _degrade(self, snapshots: Floats, stretch: Stretch, loss: Loss) -> None:
        degraded, blind, spread = loss.degraded[stretch.rows], loss.blind[stretch.rows], snapshots[:, SPREAD]
        wider = np.sqrt(spread**2 + loss.variance[stretch.rows] * (NORMAL_MARGIN / stretch.blend.margin) ** 2)
        snapshots[:, SPREAD] = np.where(degraded, np.maximum(wider, _LEAST_WIDENING * spread), spread)
        snapshots[:, DEGRADED] = degraded
        snapshots[blind, VALUE] = snapshots[blind, self._answers] = np.nan

    def _interval(self, value: Floats, reach: Floats) -> tuple[Floats, Floats]:
        if not self._spec.non_negative:
            return value - reach, value + reach
        root = np.sqrt(value)
        return np.maximum(root - reach, 0) ** 2, (root + reach) ** 2

    def _missing(self, table: Table, row: int) -> list[str]:
        tags = self._spec.ensemble.inputs.tags
        return [tags[index] for index in np.flatnonzero(table.gaps.missing[row])] if table.gaps else []

    def _reason(self, signals: Signals, table: Table, value: Floats, row: int) -> str:
        missing = self._missing(table, row)
        if not missing:
            return ""
        listed = ", ".join(self._trouble(signals, row, tag) for tag in missing[:_NAMED])
        listed += f", and {len(missing) - _NAMED} more are missing" if missing[_NAMED:] else ""
        return f"too few inputs are left: {listed}" if np.isnan(value[row]) else listed

    def _trouble(self, signals: Signals, row: int, tag: str) -> str:
        cell = row, self._site.columns([tag])[0]
        if np.isnan(signals.values[cell]):
            return f"{tag} is {Fault(signals.faults[cell] or Fault.WAITING).label}"
        return f"{tag} leapt to {signals.values[cell]:.4g}, which no second reading has confirmed"

    def _drivers(self, signals: Signals, table: Table, stretches: list[Stretch], row: int) -> list[Driver]:
        """The largest effects first. An effect is how much the prediction owes to an input not being at its usual."""
        ensemble = self._spec.ensemble
        stretch = next(stretch for stretch in stretches if row < stretch.rows.stop)
        variants = each_at_its_usual(ensemble.inputs, table.cells[row])
        members, _ = stretch.answer(
            np.full(len(variants), signals.times[row]), self._graph.run({"inputs": variants})[0]
        )
        actual, *others = (members @ stretch.blend.weights).tolist()
        readings = signals.values[row, self._site.columns(ensemble.inputs.tags)].tolist()
        drivers = map(Driver, ensemble.inputs.tags, readings, [actual - other for other in others])
        missing = self._missing(table, row)
        known = (driver for driver in drivers if driver.effect and driver.tag not in missing)
        return sorted(known, key=lambda driver: -abs(driver.effect))
