"""Fitting one prediction, and validating it on the later part of its own history."""

from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from outfall.engine.blocks import Floats
from outfall.engine.graphs import Graph
from outfall.engine.prediction import Predictor, PredictorSpec
from outfall.engine.prediction.estimation import to_error_scale
from outfall.engine.prediction.inputs import ablations
from outfall.engine.prediction.learning import learning_for
from outfall.engine.prediction.spec import MEMBERS, Ensemble
from outfall.engine.prediction.targets import Measurements
from outfall_training.backtest import Predicted
from outfall_training.breaches import review_predictions
from outfall_training.export import check_parity
from outfall_training.prediction.analyser_method import AnalyserMethod
from outfall_training.prediction.classic_method import ClassicMethod, classic_answers
from outfall_training.prediction.evaluation import PredictionReport, leakage_warnings
from outfall_training.prediction.lab_method import LabMethod
from outfall_training.prediction.task import (
    MOST_RESULTS,
    PredictionTask,
    blocks_of,
    centre_and_scale,
    checked_rows,
    prediction_task,
)
from outfall_training.report.parts import Chart, Note, Section, Trace
from outfall_training.training_set import Fitted, TrainingSet, spread_evenly

# To bound its time, validation takes no more steps than these, unless it needs them to reach this many measurements.
_MOST_VALIDATED_STEPS, _FEWEST_VALIDATED = 150_000, 60
_RELIANCE_ROWS = 200  # each costs a run of the graph for every input
_CHARTED_INPUTS = 15  # as many labels as fit


def fit_prediction(name: str, data: TrainingSet) -> Fitted[PredictorSpec]:
    site, signals = data.site, data.signals
    task = prediction_task(site, name, signals)
    fitter, measurements, target = _Fitter(task), task.measurements, task.target
    method, members = fitter.method, list(fitter.method.weights)
    predicted, classic, outcomes = fitter.cross_validate()
    if isinstance(method, AnalyserMethod):
        errors = predicted.members[measurements.row] - measurements.value[:, None]
        kept = method.drop_idle_learners(errors[~np.isnan(errors[:, 0])])
        outcomes = outcomes[:, [*range(MEMBERS), *(MEMBERS + member for member in kept)]]
    spec, graph = fitter.fit(len(signals), outcomes)

    report = PredictionReport(site, name, signals, predicted, data.profiles[target.name].median)
    scored = report.section(measurements.row, members, classic)
    counted = f"{len(measurements):,} {'lab results' if target.tag.is_lab else 'readings'} of {target.name}"
    how = "The figures are for the later part of the history, each stretch predicted from what came before it."
    used = [*task.inputs.tags, *[target.name] * target.tag.is_lab]
    unused = [tag for tag in site.predictions[name].inputs if tag not in used]
    notes = [Note(method.description, method.is_simple), Note(f"Trained on {counted}. {how}")]
    notes += [Note(f"{name} leaves out {tag}: it is empty or never changes in the history.", True) for tag in unused]
    parts = [*notes, *leakage_warnings(site, name, signals), *scored.parts, _reliance_chart(spec)]
    for limit in (limit for limit in site.limits if site.limits[limit].of == name):
        parts += review_predictions(site, limit, signals, predicted.value, predicted.low, predicted.high).parts
    return Fitted(spec, {spec.ensemble.graph: graph}, Section(scored.title, parts, scored.figures))


class _Fitter:
    """Fits the prediction's method on the history up to any row.

    A method has `inputs`, its members' prior `weights`, a `description`, `is_simple` if it lacks data, and `fit`.
    """

    def __init__(self, task: PredictionTask) -> None:
        self._task, self._is_classic = task, task.site.predictions[task.name].method == "classic"
        default = LabMethod if task.target.tag.is_lab else AnalyserMethod
        self.method = ClassicMethod(task) if self._is_classic else default(task)
        self._graph_name = f"{'classic' if self._is_classic else 'prediction'}/{task.name}"
        self._cells = task.table(self.method.inputs, task.signals, task.measurements.row)

    def fit(self, until: int, outcomes: Floats) -> tuple[PredictorSpec, bytes]:
        task, method = self._task, self.method
        known = task.measurements.known <= until
        cells, measurements = self._cells[known], task.measurements[known]
        fitted, members = method.fit(cells, measurements), list(method.weights)
        graph, prior = Graph(fitted.graph), np.array(list(method.weights.values()))
        exported = graph.run({"inputs": cells[checked_rows(cells)]})[0][:, : len(members)]
        check_parity(f"predictions.{task.name}", exported, fitted.expected, fitted.unit)
        spec = PredictorSpec(
            Ensemble(self._graph_name, method.inputs, members, prior, fitted.features),
            fitted.learning,
            task.non_negative,
            centre_and_scale(to_error_scale(task.measurements.value, task.non_negative))[1],
            np.ones(len(method.inputs.tags)),
            outcomes,
            task.widening(measurements),
        )
        return replace(spec, reliance=self._reliance(spec, graph, cells, measurements)), fitted.graph

    def cross_validate(self) -> tuple[Predicted, Floats, Floats]:
        """Rolling-origin evaluation: the engine itself predicts each fold, with a model fitted on what came before.

        Returns the predictions, the classic stack's at the measurements, and the outcomes. From those, the final model
        gets its first weights and interval.
        """
        task, signals, rows = self._task, self._task.signals, self._task.measurements.row
        value, low, high, classic = np.full((4, len(signals)), np.nan)
        members = np.full((len(signals), len(self.method.weights)), np.nan, np.float32)
        degraded, outcomes = np.zeros(len(signals), bool), np.empty((0, MEMBERS + members.shape[1]), np.float32)
        for start, stop in pairwise([*_fold_starts(task.measurements), len(signals)]):
            spec, graph = self.fit(start, outcomes)
            predictor = Predictor(task.site, task.name, spec, {self._graph_name: Graph(graph)})
            for _, part in blocks_of(signals, max(start - predictor.memory, 0), start):
                predictor.advance(part)
            for span, part in blocks_of(signals, start, stop):
                estimates, _ = predictor.advance(part)
                value[span], low[span], high[span] = estimates.value, estimates.low, estimates.high
                members[span], degraded[span] = estimates.members, estimates.degraded
            outcomes = predictor.outcomes()
            if not self._is_classic and len(scored := rows[(rows >= start) & (rows < stop)]):
                classic[scored] = classic_answers(task, start, signals, scored)
        return Predicted(value, low, high, degraded, members), value if self._is_classic else classic, outcomes

    def _reliance(self, spec: PredictorSpec, graph: Graph, cells: Floats, measurements: Measurements) -> Floats:
        """The root mean square of each input's effect, negative if a higher input lowers the prediction."""
        learning, inputs = learning_for(self._task.site, self._task.name, spec), self.method.inputs
        cells = cells[spread_evenly(len(cells), _RELIANCE_ROWS)]
        outputs = graph.run({"inputs": np.concatenate([ablations(inputs, row) for row in cells])})[0]
        members, _ = learning.answer(np.full(len(outputs), measurements.time[-1]), outputs)
        values = to_error_scale(members @ learning.blend.weights, spec.non_negative).reshape(len(cells), -1)
        effects = values[:, :1] - values[:, 1:]
        directions = np.sum(effects * cells[:, : len(inputs.tags)], axis=0)
        reliance: Floats = np.copysign(np.sqrt(np.mean(effects**2, axis=0)), directions)
        return reliance


def _fold_starts(measurements: Measurements) -> list[int]:
    """Three folds where measurements are few, and one where they are many and a fit is slow."""
    known, shares = measurements.known, (0.4, 0.6, 0.8) if len(measurements) <= MOST_RESULTS else (0.7,)
    earliest = min(known[-1] - _MOST_VALIDATED_STEPS, known[-_FEWEST_VALIDATED:].min())
    return sorted({int(max(known[int(share * len(known))], earliest)) for share in shares})


def _reliance_chart(spec: PredictorSpec) -> Chart:
    shares = 100 * np.abs(spec.reliance) / (np.abs(spec.reliance).sum() or 1)
    order = np.argsort(-shares, kind="stable")[:_CHARTED_INPUTS]
    bars = Trace("Share", [spec.ensemble.inputs.tags[index] for index in order], shares[order], "bars")
    return Chart("What the prediction relies on", [bars], "Input", "% of the inputs' effect")
