"""The classic stack: PLS, SVR and a network on the current inputs, joined by linear regression."""

import numpy as np

from outfall.engine.blocks import Floats, Ints, Signals
from outfall.engine.graphs import Graph
from outfall.engine.prediction.inputs import SOFT_LIMIT
from outfall.engine.prediction.spec import AnalyserSpec, LabSpec
from outfall.engine.prediction.targets import Measurements
from outfall_training import learners
from outfall_training.export import GraphBuilder
from outfall_training.prediction.task import FittedMembers, PredictionTask, centre_and_scale, checked_rows

_MOST_ROWS = 2000  # every row may become a support vector


class ClassicMethod:
    description = "The classic stack, as published: PLS, SVR and a network, joined by linear regression."
    is_simple = False

    def __init__(self, task: PredictionTask) -> None:
        self._task, self.inputs = task, task.inputs
        self.weights = {"PLS": 0.0, "SVR": 0.0, "Network": 0.0, "Linear meta-learner": 1.0}

    def fit(self, cells: Floats, measurements: Measurements) -> FittedMembers:
        graph, task = GraphBuilder(inputs=cells.shape[1]), self._task
        uncompressed = graph.op("Mul", graph.op("Sinh", graph.op("Div", "inputs", SOFT_LIMIT)), SOFT_LIMIT)
        features = graph.evaluate(uncompressed, cells)
        centre, scale = centre_and_scale(measurements.value, trimmed=0)
        stack = learners.fit(learners.classic_stack, features, (measurements.value - centre) / scale, _MOST_ROWS)
        answers = graph.join(*(graph.learner(learner, uncompressed) for learner in stack.estimators_))
        members = graph.join(answers, graph.learner(stack.final_estimator_, answers))
        outputs = graph.op("Add", graph.op("Mul", members, scale), centre)
        checked, last = features[checked_rows(cells)], int(measurements.time[-1])
        expected = np.column_stack((stack.transform(checked), stack.predict(checked))) * scale + centre
        unadapted = AnalyserSpec(last // task.site.step, np.zeros(len(self.weights)), 1.0)
        learning = LabSpec(task.interval, last) if task.target.tag.is_lab else unadapted
        return FittedMembers(graph.build(outputs=outputs), expected, scale, learning)


def classic_answers(task: PredictionTask, until: int, signals: Signals, rows: Ints) -> Floats:
    """For reports: what a stack says at some rows of `signals`, if it is fitted on the task up to the row `until`."""
    known = task.measurements[task.measurements.known <= until]
    stack = ClassicMethod(task).fit(task.table(task.inputs, task.signals, known.row), known)
    answers: Floats = Graph(stack.graph).run({"inputs": task.table(task.inputs, signals, rows)})[0][:, -1]
    return answers
