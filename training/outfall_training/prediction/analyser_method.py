"""The default method for a target that is measured online: several learners forecast its change.

The change is counted from the last reading, which is never clipped, so a forecast follows the plant past anything seen
in training. If the target is no input, a ridge regression stands in for the last reading.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from msgspec.structs import replace

from outfall.engine.blocks import Floats
from outfall.engine.prediction.estimation import blend_weights
from outfall.engine.prediction.inputs import SOFT_LIMIT
from outfall.engine.prediction.spec import AnalyserSpec
from outfall.engine.prediction.targets import Measurements
from outfall_training import learners
from outfall_training.export import GraphBuilder
from outfall_training.prediction.task import FittedMembers, PredictionTask, centre_and_scale, checked_rows

_NON_LINEAR_FROM = 150  # readings. Chosen: with fewer, trees and networks mostly learn noise
_MOST_FEATURES = 48  # that the device fits corrections on; its state grows with their square
# In standard deviations: where features begin to be compressed, and where targets are clipped. Both are chosen. Lower
# ones resist glitches better, and learn less from real upsets.
_FEATURE_LIMIT, _TARGET_LIMIT = 4.0, 8.0
_WORTHWHILE = 0.985  # times the linear learners' error. Chosen: a smaller gain does not pay for the device's memory
_ADAPTED = ", adapted"

# Each learner, the most rows that it is given to keep training short, and whether the device corrects a copy of it.
_LEARNERS: dict[str, tuple[Callable[[Floats], learners.Learner], int, bool]] = {
    "Ridge": (learners.ridge, 40_000, True),
    "Boosted trees": (learners.boosted_trees, 20_000, True),
    "Extra trees": (learners.extra_trees, 8_000, False),
    "Network": (learners.network, 40_000, False),
    "Smoother network": (partial(learners.network, penalty=8), 40_000, False),
}


class AnalyserMethod:
    def __init__(self, task: PredictionTask) -> None:
        self._task, target, readings = task, task.target, len(task.measurements)
        is_input = target.name in task.inputs.tags
        self._target_input = task.inputs.tags.index(target.name) if is_input else None
        self._start_name = "Last reading" if is_input else "Linear start"
        self.inputs = replace(
            task.inputs,
            half_lives=task.half_lives(max(4 * target.horizon, 32), count=4) if is_input else task.half_lives(),
            calendar=task.calendar(4, each_day=True),
            aged=target.name if is_input and readings < 0.8 * len(task.signals) else None,
        )
        self.is_simple = readings < _NON_LINEAR_FROM
        if self.is_simple:
            self._use(["Ridge"], f"With only {readings} readings, the model is a simple, linear one.")
        else:
            self._use(list(_LEARNERS), "Linear, tree and network learners, weighted by their recent errors.")

    def drop_idle_learners(self, errors: Floats) -> list[int]:
        """Trees and networks cost the device memory, so they go unless they help. Returns the members that stay."""
        members = list(self.weights)
        linear = [index for index, name in enumerate(members) if name.startswith((self._start_name, "Ridge"))]
        if len(linear) == len(members) or _blended_error(errors) < _WORTHWHILE * _blended_error(errors[:, linear]):
            return list(range(len(members)))
        self._use(["Ridge"], "Trees and networks added nothing to the linear learners, and are left out of the model.")
        return linear

    def _use(self, names: list[str], description: str) -> None:
        self._learners = {name: _LEARNERS[name] for name in names}
        self._adapted = [name for name, (*_, adapts) in self._learners.items() if adapts]
        self.weights = dict.fromkeys([self._start_name, *names, *(name + _ADAPTED for name in self._adapted)], 1.0)
        self.description = f"{description} The device keeps learning as readings arrive."

    def fit(self, cells: Floats, measurements: Measurements) -> FittedMembers:
        graph, measured = GraphBuilder(inputs=cells.shape[1]), measurements.value
        features = self._features(graph, cells)
        values, checked = graph.evaluate(features, cells), checked_rows(cells)
        start, start_values = self._start(graph, cells, measured)
        _, scale = centre_and_scale(measured - start_values, trimmed=0.002)
        change = ((measured - start_values) / scale).clip(-_TARGET_LIMIT, _TARGET_LIMIT)
        fitted = {name: learners.fit(make, values, change, most) for name, (make, most, _) in self._learners.items()}
        columns = {name: graph.learner(learner, features) for name, learner in fitted.items()}
        order = [*fitted, *self._adapted]
        changes = graph.pad(graph.join(*(columns[name] for name in order)), before=1)
        members = graph.op("Add", graph.op("Mul", changes, scale), start)
        chosen = np.sort(np.argsort(-np.abs(fitted["Ridge"].coef_))[:_MOST_FEATURES])
        outputs = graph.pad(graph.join(members, graph.columns(features, chosen)), after=1, fill=1.0)
        expected = np.column_stack([0 * checked, *(fitted[name].predict(values[checked]) for name in order)])
        expected = expected * scale + start_values[checked, None]
        adapts = np.array([name.endswith(_ADAPTED) for name in self.weights], float)
        # The correction remembers 50 independent errors at least, and longer the more history the graph was fitted on.
        half_life = max(50 * self._task.target.horizon, len(self._task.signals) / 8, 100)
        learning = AnalyserSpec(int(measurements.time[-1]) // self._task.site.step, adapts, half_life)
        unit = centre_and_scale(measured)[1]
        return FittedMembers(graph.build(outputs=outputs), expected, unit, learning, len(chosen) + 1)

    def _features(self, graph: GraphBuilder, cells: Floats) -> str:
        """The inputs, and the difference between each average and the next faster one, which is a trend."""
        inputs, columns = len(self.inputs.tags), np.arange(cells.shape[1])
        is_average = (columns >= inputs) & (columns < inputs * (len(self.inputs.half_lives) + 1))
        faster = graph.op("Mul", graph.columns("inputs", columns - inputs * is_average), 1.0 * is_average)
        trends = graph.op("Sub", "inputs", faster)
        if self.inputs.aged:  # the product of age and reading lets a linear model trust an old reading less
            age, reading = (graph.columns("inputs", np.array([at])) for at in (columns[-1], self._target_input))
            trends = graph.join(trends, graph.op("Mul", age, reading))
        values = graph.evaluate(trends, cells)
        sizes = _FEATURE_LIMIT * np.maximum(values.std(axis=0), 0.02)
        standard = graph.op("Div", graph.op("Sub", trends, values.mean(axis=0)), sizes)
        return graph.op("Mul", graph.op("Asinh", standard), _FEATURE_LIMIT)

    def _start(self, graph: GraphBuilder, cells: Floats, measured: Floats) -> tuple[str, Floats]:
        """What the change is counted from: in the graph, and as it should come out."""
        if (column := self._target_input) is None:
            centre, scale = centre_and_scale(measured)
            target = ((measured - centre) / scale).clip(-_TARGET_LIMIT, _TARGET_LIMIT)
            ridge = learners.fit(learners.ridge, cells, target)
            standard, values = graph.learner(ridge, "inputs"), ridge.predict(cells)
        else:
            centre, scale = self.inputs.centre[column], self.inputs.scale[column]
            compressed = graph.op("Div", graph.columns("inputs", np.array([column])), SOFT_LIMIT)
            standard = graph.op("Mul", graph.op("Sinh", compressed), SOFT_LIMIT)
            values = SOFT_LIMIT * np.sinh(cells[:, column] / SOFT_LIMIT)
        return graph.op("Add", graph.op("Mul", standard, scale), centre), values.astype(float) * scale + centre


def _blended_error(errors: Floats) -> float:
    return float(np.linalg.norm(errors @ blend_weights(errors, np.ones(errors.shape[1]), prior_strength=1)))
