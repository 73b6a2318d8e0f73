"""The default method for a lab target: linear models with a drifting level, which the device keeps fitting.

Results are few and noisy, so the linear models do most of the work. With enough results, two non-linear learners each
add what the first linear model missed. They level off outside their training data, but the model under them does not.
"""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from outfall.engine.blocks import Floats, Ints
from outfall.engine.prediction import kalman
from outfall.engine.prediction.blending import warp
from outfall.engine.prediction.spec import Belief, FilterSpec, LabSpec
from outfall_training import learners
from outfall_training.export import GraphBuilder
from outfall_training.prediction.method import Fit, Task, checked_rows, evaluate, pad
from outfall_training.prediction.relevance import CONSTANT, Layout, Relevance, find_relevance
from outfall_training.prediction.scales import centre_and_scale
from outfall_training.prediction.truths import Truths

_ENOUGH = 60  # results, for the non-linear learners
_MOST_STUDIED = 500  # results; the cost of finding the relevance grows with their cube
_MOST_FEATURES = 64
_LINEAR = {"Linear": 4.0, "Linear, plain": 1.0, "Level only": 0.3}
_NON_LINEAR = {"Linear + boosted trees": learners.boosted_trees, "Linear + SVR": learners.svr}


class Member(Struct, frozen=True):
    rooted: bool
    centre: float
    scale: float
    relevance: Relevance


class ForLabs:
    def __init__(self, task: Task) -> None:
        self._task = task
        # A composite always ends at the same hour, and has no time of day of its own.
        calendar = task.calendar(0 if task.site.tags[task.target].composite else 1, each_day=False)
        self.inputs = replace(task.inputs, half_lives=task.half_lives(), calendar=calendar)
        self._non_linear = _NON_LINEAR if len(task.truths) >= _ENOUGH else {}
        self.weights = _LINEAR | dict.fromkeys(self._non_linear, 0.7)
        self.is_simple = not self._non_linear
        self.description = (
            "Linear models with a drifting level, and non-linear learners for what they miss."
            if self._non_linear
            else f"With only {len(task.truths)} lab results, the model is a simple one: linear, with a drifting level."
        ) + " The device keeps fitting the linear models as results arrive."

    def fit(self, cells: Floats, truths: Truths) -> Fit:
        graph = GraphBuilder(inputs=cells.shape[1])
        candidates, layout = self._candidates(graph, cells)
        values, recent = evaluate(graph, candidates, cells), slice(-_MOST_STUDIED, None)
        clockless = layout.source != len(self.inputs.tags)
        first = self._member(self._task.non_negative, values[recent], layout, truths[recent])
        plain = self._member(False, values[recent] * clockless, layout, truths[recent])
        plain = replace(plain, relevance=replace(plain.relevance, features=plain.relevance.features * clockless))
        members = [first, plain, replace(plain, relevance=_smoothing(len(clockless))), *[first] * len(self._non_linear)]
        chosen = np.sort(np.argsort(-first.relevance.features - plain.relevance.features)[:_MOST_FEATURES])
        features = graph.op("Gather", candidates, chosen, axis=1)
        relevant = np.sqrt(first.relevance.features[chosen] / first.relevance.features[chosen].mean())
        weighted = graph.op("Mul", features, relevant)
        weighted_values = evaluate(graph, weighted, cells)
        fitted = [
            learners.fit(make, weighted_values[recent], first.relevance.missed / _deviation(first))
            for make in self._non_linear.values()
        ]
        answers = [graph.op("Mul", graph.learner(learner, weighted), _deviation(first)) for learner in fitted]
        joined = graph.op("Concat", *answers, features, axis=1)
        outputs = pad(graph, pad(graph, joined, before=len(_LINEAR)), after=1, fill=1.0)
        checked = weighted_values[checked_rows(cells)]
        expected = [np.zeros(len(checked))] * len(_LINEAR) + [
            _deviation(first) * one.predict(checked) for one in fitted
        ]
        learning = self._learning(members, chosen, evaluate(graph, outputs, cells), truths)
        return Fit(graph.build(outputs=outputs), np.column_stack(expected), 1.0, learning, len(chosen) + 1)

    def _candidates(self, graph: GraphBuilder, cells: Floats) -> tuple[str, Layout]:
        """The table, and a bent copy of its middle averages, with which a linear model can follow a curve."""
        inputs, rungs, calendar = len(self.inputs.tags), len(self.inputs.half_lives) + 1, self.inputs.calendar
        middle = max(rungs - 4, 1)
        bent_rungs = [middle, middle + 1] if rungs > 3 else [0]
        straight = graph.op(
            "Gather", "inputs", np.arange(inputs * rungs).reshape(rungs, -1)[bent_rungs].ravel(), axis=1
        )
        bent = graph.op("Sqrt", graph.op("Add", graph.op("Mul", straight, straight), 1.0))
        waves, flags = 2 * calendar.harmonics, len(calendar.weekdays)
        sizes = np.concatenate((np.ones(inputs * rungs), np.full(waves, 1.4), np.full(flags, 2.0)))
        joined = graph.op("Concat", graph.op("Mul", "inputs", sizes), bent, axis=1)
        candidates = graph.op("Sub", joined, evaluate(graph, joined, cells).mean(axis=0))
        each = np.arange(inputs)
        source = np.concatenate(
            (np.tile(each, rungs), [inputs] * waves, [inputs + 1] * flags, np.tile(each, len(bent_rungs)))
        )
        counts = [inputs] * rungs + [waves + flags] + [inputs] * len(bent_rungs)
        medians = np.array([1.0] + [0.37] * (rungs - 1) + [1.0] + [0.37] * len(bent_rungs))
        return candidates, Layout(source.astype(int), np.repeat(np.arange(len(counts)), counts), medians, inputs)

    def _member(self, rooted: bool, features: Floats, layout: Layout, truths: Truths) -> Member:
        target = warp(truths.value, rooted)
        centre, scale = centre_and_scale(target, trimmed=0.02)
        times = (truths.time - truths.time[0]) / self._task.interval
        return Member(rooted, centre, scale, find_relevance(features, layout, times, (target - centre) / scale))

    def _learning(self, members: list[Member], chosen: Ints, outputs: Floats, truths: Truths) -> LabSpec:
        found, interval = [member.relevance for member in members], self._task.interval
        spec = FilterSpec(
            np.array([member.rooted for member in members], float),
            np.array([member.centre for member in members]),
            np.array([member.scale for member in members]),
            np.array([one.noise for one in found]),
            np.array([one.drift for one in found]),
            np.array([one.drift_time for one in found]) * interval,
        )
        prior = np.array([np.diag([*one.features[chosen], CONSTANT, *one.drift]) for one in found])
        belief = Belief(
            int(truths.time[0]), np.zeros(prior.shape[:2]), prior, np.zeros(len(members)), np.zeros(len(members))
        )
        for time, value, row in zip(truths.time.tolist(), truths.value.tolist(), outputs, strict=True):
            belief = kalman.update(spec, belief, time, value, row)
        return LabSpec(interval, int(truths.time[-1]), spec, belief)


def _smoothing(features: int) -> Relevance:
    """No inputs, and a level that takes about 30% of each new result."""
    return Relevance(np.zeros(features), 0.6, (4.0, 0.0), (100.0, 100.0), np.empty(0))


def _deviation(member: Member) -> float:
    return float(member.relevance.missed.std()) or 1.0
