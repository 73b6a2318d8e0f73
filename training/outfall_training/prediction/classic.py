"""The classic stack: PLS, SVR and a network on the current inputs, joined by linear regression."""

import numpy as np

from outfall.engine.blocks import Floats
from outfall.engine.prediction.inputs import SOFT_LIMIT
from outfall_training import learners
from outfall_training.export import GraphBuilder
from outfall_training.prediction.method import Fit, Task, checked_rows, evaluate
from outfall_training.prediction.scales import centre_and_scale
from outfall_training.prediction.truths import Truths

_MOST_ROWS = 2000  # every row may become a support vector


class Classic:
    description = "The classic stack, as published: PLS, SVR and a network, joined by linear regression."
    is_simple = False

    def __init__(self, task: Task) -> None:
        self._task, self.inputs = task, task.inputs
        self.weights = {"PLS": 0.0, "SVR": 0.0, "Network": 0.0, "Linear meta-learner": 1.0}

    def fit(self, cells: Floats, truths: Truths) -> Fit:
        graph = GraphBuilder(inputs=cells.shape[1])
        plain = graph.op("Mul", graph.op("Sinh", graph.op("Div", "inputs", SOFT_LIMIT)), SOFT_LIMIT)
        features = evaluate(graph, plain, cells)
        centre, scale = centre_and_scale(truths.value, trimmed=0)
        stack = learners.fit(learners.classic_stack, features, (truths.value - centre) / scale, _MOST_ROWS)
        answers = graph.op("Concat", *(graph.learner(learner, plain) for learner in stack.estimators_), axis=1)
        members = graph.op("Concat", answers, graph.learner(stack.final_estimator_, answers), axis=1)
        outputs = graph.op("Add", graph.op("Mul", members, scale), centre)
        checked = features[checked_rows(cells)]
        expected = np.column_stack((stack.transform(checked), stack.predict(checked))) * scale + centre
        return Fit(graph.build(outputs=outputs), expected, scale, self._task.fixed_learning(truths, len(self.weights)))
