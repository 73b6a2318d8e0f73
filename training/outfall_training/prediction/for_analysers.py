"""The default method for a target that is measured online: several learners forecast its change.

The change is counted from the last reading, which is never clipped, so a forecast follows the plant past anything seen
in training. If the target is no input, a ridge regression stands in for the last reading.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from msgspec.structs import replace

from outfall.engine.blocks import Floats, Ints
from outfall.engine.prediction.blending import blend_weights
from outfall.engine.prediction.inputs import SOFT_LIMIT
from outfall.engine.prediction.spec import AnalyserSpec
from outfall_training import learners
from outfall_training.export import GraphBuilder
from outfall_training.learners import Learner
from outfall_training.prediction.method import Fit, Task, checked_rows, evaluate, pad
from outfall_training.prediction.scales import centre_and_scale
from outfall_training.prediction.truths import Truths

_ENOUGH = 150  # readings, for the non-linear learners
_MOST_FEATURES = 48  # that the device fits corrections on
_SOFT_FEATURES = 4.0  # standard deviations
_TAME = 8.0
_WORTHWHILE = 0.985  # times the linear learners' error
_ADAPTED = ", adapted"

# Each learner, the most rows that it is given, and whether a copy of it is corrected on the device.
_LEARNERS: dict[str, tuple[Callable[[Floats], Learner], int, bool]] = {
    "Ridge": (learners.ridge, 40_000, True),
    "Boosted trees": (learners.boosted_trees, 20_000, True),
    "Extra trees": (learners.extra_trees, 8_000, False),
    "Network": (learners.network, 40_000, False),
    "Smoother network": (partial(learners.network, penalty=8), 40_000, False),
}


class ForAnalysers:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._anchor = task.inputs.tags.index(task.target) if task.target in task.inputs.tags else None
        anchored, is_sparse = self._anchor is not None, len(task.truths) < 0.8 * task.steps
        self._start_name = "Last reading" if anchored else "Linear start"
        self.inputs = replace(
            task.inputs,
            half_lives=task.half_lives(max(4 * task.horizon, 32), rungs=4) if anchored else task.half_lives(),
            calendar=task.calendar(4, each_day=True),
            aged=task.target if anchored and is_sparse else None,
        )
        self.is_simple = len(task.truths) < _ENOUGH
        if self.is_simple:
            self._use(["Ridge"], f"With only {len(task.truths)} readings, the model is a simple, linear one.")
        else:
            self._use(list(_LEARNERS), "Linear, tree and network learners, weighted by their recent errors.")

    def drop_idle_learners(self, errors: Floats) -> list[int]:
        """Trees and networks cost the device memory, so they must earn their place. Returns the members that stay."""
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

    def fit(self, cells: Floats, truths: Truths) -> Fit:
        graph = GraphBuilder(inputs=cells.shape[1])
        features = self._features(graph, cells)
        values, checked = evaluate(graph, features, cells), checked_rows(cells)
        start, start_values = self._start(graph, cells, truths)
        _, scale = centre_and_scale(truths.value - start_values, trimmed=0.002)
        change = ((truths.value - start_values) / scale).clip(-_TAME, _TAME)
        fitted = {name: learners.fit(make, values, change, most) for name, (make, most, _) in self._learners.items()}
        columns = {name: graph.learner(learner, features) for name, learner in fitted.items()}
        order = [*fitted, *self._adapted]
        changes = pad(graph, graph.op("Concat", *(columns[name] for name in order), axis=1), before=1)
        members = graph.op("Add", graph.op("Mul", changes, scale), start)
        chosen: Ints = np.sort(np.argsort(-np.abs(fitted["Ridge"].coef_))[:_MOST_FEATURES])
        joined = graph.op("Concat", members, graph.op("Gather", features, chosen, axis=1), axis=1)
        outputs = pad(graph, joined, after=1, fill=1.0)
        expected = np.column_stack([0 * checked, *(fitted[name].predict(values[checked]) for name in order)])
        adapts = np.array([name.endswith(_ADAPTED) for name in self.weights], float)
        half_life = max(50 * self._task.horizon, self._task.steps / 8, 100)
        learning = AnalyserSpec(int(truths.time[-1]) // self._task.site.step, adapts, half_life)
        expected = expected * scale + start_values[checked, None]
        return Fit(graph.build(outputs=outputs), expected, centre_and_scale(truths.value)[1], learning, len(chosen) + 1)

    def _features(self, graph: GraphBuilder, cells: Floats) -> str:
        """The inputs, and the step from each average to the next slower one, which is a trend."""
        inputs, width = len(self.inputs.tags), cells.shape[1]
        columns = np.arange(width)
        is_average = (columns >= inputs) & (columns < inputs * (len(self.inputs.half_lives) + 1))
        faster = graph.op("Mul", graph.op("Gather", "inputs", columns - inputs * is_average, axis=1), 1.0 * is_average)
        trends = graph.op("Sub", "inputs", faster)
        if self.inputs.aged:  # an old reading says less
            age, reading = (graph.op("Gather", "inputs", np.array([at]), axis=1) for at in (width - 1, self._anchor))
            trends = graph.op("Concat", trends, graph.op("Mul", age, reading), axis=1)
        values = evaluate(graph, trends, cells)
        sizes = _SOFT_FEATURES * np.maximum(values.std(axis=0), 0.02)
        standard = graph.op("Div", graph.op("Sub", trends, values.mean(axis=0)), sizes)
        return graph.op("Mul", graph.op("Asinh", standard), _SOFT_FEATURES)

    def _start(self, graph: GraphBuilder, cells: Floats, truths: Truths) -> tuple[str, Floats]:
        """What the change is counted from: in the graph, and as it should come out."""
        if self._anchor is None:
            centre, scale = centre_and_scale(truths.value)
            ridge = learners.fit(learners.ridge, cells, ((truths.value - centre) / scale).clip(-_TAME, _TAME))
            standard, values = graph.learner(ridge, "inputs"), ridge.predict(cells)
        else:
            centre, scale = self.inputs.centre[self._anchor], self.inputs.scale[self._anchor]
            compressed = graph.op("Div", graph.op("Gather", "inputs", np.array([self._anchor]), axis=1), SOFT_LIMIT)
            standard = graph.op("Mul", graph.op("Sinh", compressed), SOFT_LIMIT)
            values = SOFT_LIMIT * np.sinh(cells[:, self._anchor] / SOFT_LIMIT)
        return graph.op("Add", graph.op("Mul", standard, scale), centre), values.astype(float) * scale + centre


def _blended_error(errors: Floats) -> float:
    return float(np.linalg.norm(errors @ blend_weights(errors, np.ones(errors.shape[1]), caution=1)))
