"""Fitting one prediction, and trying it out on the later part of its own history."""

from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from outfall.engine.blocks import Floats, Signals
from outfall.engine.graphs import Graph
from outfall.engine.prediction import Predictor, PredictorSpec
from outfall.engine.prediction.blending import warp
from outfall.engine.prediction.inputs import each_at_its_usual
from outfall.engine.prediction.learning import learning_for
from outfall.engine.prediction.spec import MEMBERS, Ensemble
from outfall.errors import OutfallError
from outfall.site import Site
from outfall_training.backtest import Predicted
from outfall_training.breaches import review_predictions
from outfall_training.export import check_parity
from outfall_training.fitted import Fitted, TrainingSet
from outfall_training.learners import spread_evenly
from outfall_training.prediction.classic import Classic
from outfall_training.prediction.for_analysers import ForAnalysers
from outfall_training.prediction.for_labs import ForLabs
from outfall_training.prediction.method import Method, Task, checked_rows
from outfall_training.prediction.scales import centre_and_scale, describe_inputs, varies
from outfall_training.prediction.scoring import Outcome, classic_answers, reliance_chart, score
from outfall_training.prediction.suspects import suspect_inputs
from outfall_training.prediction.tables import blocks_of, gather
from outfall_training.prediction.truths import Truths, find_truths
from outfall_training.report.parts import Note, Section

FEWEST = 15
_MOST_RESULTS, _MOST_READINGS = 2_000, 50_000
_LONG_TRIAL, _FEW_TRIED = 150_000, 60  # a trial takes no more steps than these, unless it needs them for these results


def fit_prediction(name: str, data: TrainingSet) -> Fitted[PredictorSpec]:
    site, signals = data.site, data.signals
    task, notes = _task(site, name, signals)
    is_lab = site.tags[task.target].is_lab
    rival = _Fitter(task, Classic(task), signals, f"classic/{name}")
    own = rival
    if site.predictions[name].method == "default":
        own = _Fitter(task, ForLabs(task) if is_lab else ForAnalysers(task), signals, f"prediction/{name}")
    outcome, record = _trial(task, signals, own, rival)
    if isinstance(own.method, ForAnalysers) and record is not None:
        errors = outcome.predicted.members[task.truths.row] - task.truths.value[:, None]
        kept = own.method.drop_idle_learners(errors[~np.isnan(errors[:, 0])])
        record = record[:, [*range(MEMBERS), *(MEMBERS + member for member in kept)]]
    spec, graph = own.fit(len(signals), record)
    graphs = {spec.ensemble.graph: graph}
    if own is not rival:
        classic, graphs[rival.graph] = rival.fit(len(signals))
        spec = replace(spec, rival=classic.ensemble)
    scored = score(site, name, signals, outcome, spec, data.profiles)
    counted = f"{len(task.truths):,} {'lab results' if is_lab else 'readings'} of {task.target}"
    trial = "The figures are for the later part of the history, each stretch predicted from what came before it."
    notes = [Note(own.method.description, own.method.is_simple), Note(f"Trained on {counted}. {trial}"), *notes]
    parts = [*notes, *suspect_inputs(site, name, signals), *scored.parts, reliance_chart(spec)]
    predicted = outcome.predicted
    for limit in (limit for limit in site.limits if site.limits[limit].of == name):
        parts += review_predictions(site, limit, signals, predicted.value, predicted.low, predicted.high).parts
    return Fitted(spec, graphs, Section(scored.title, parts, scored.figures))


def _task(site: Site, name: str, signals: Signals) -> tuple[Task, list[Note]]:
    prediction = site.predictions[name]
    target, is_lab = prediction.target, site.tags[prediction.target].is_lab
    listed = [tag for tag in prediction.inputs if not (is_lab and tag == target)]
    if target in listed and not prediction.horizon:
        raise OutfallError(
            f"predictions.{name}: the target {target!r} is one of its own inputs, so it would only be copied; "
            "give it a horizon, or take it out of the inputs"
        )
    tags = [tag for tag in listed if varies(site, signals, tag)]
    if not tags:
        raise OutfallError(f"predictions.{name}: no input varies in the history; list sensors that the history holds")
    notes = [
        Note(f"{name} leaves out {tag}: it is empty or never changes in the history.", True)
        for tag in listed
        if tag not in tags
    ]
    truths = find_truths(site, name, signals)
    missing = np.isnan(signals.values)[truths.row][:, site.columns(tags)]
    usable = truths[(missing.mean(axis=1) <= 0.5) & ~missing[:, np.array(tags) == target].any(axis=1)]
    if len(usable) < FEWEST:
        what = "lab results" if is_lab else "readings"
        ahead = " that lie a horizon or more after its start" if prediction.horizon else ""
        lacking = (
            f", and only {len(usable)} at times when most inputs had readings" if len(usable) < len(truths) else ""
        )
        raise OutfallError(
            f"predictions.{name}: the history has {len(truths)} {what} of {target!r}{ahead}{lacking}. "
            f"Training needs at least {FEWEST}, and does better with 50 or more; bring a longer history"
        )
    sensor_range = site.tags[target].sensor_range
    non_negative = bool(truths.value.min() >= 0) and not (sensor_range and sensor_range[0] < 0)
    usable = usable[-_MOST_RESULTS:] if is_lab else usable[spread_evenly(len(usable), _MOST_READINGS)]
    return Task(site, name, len(signals), usable, describe_inputs(site, signals, tags), non_negative), notes


class _Fitter:
    """Fits one method on the history up to any row."""

    def __init__(self, task: Task, method: Method, signals: Signals, graph: str) -> None:
        self._task, self.method, self.graph = task, method, graph
        self._cells = gather(task.site, task.name, method.inputs, signals, task.truths.row)

    def fit(self, until: int, record: Floats | None = None) -> tuple[PredictorSpec, bytes]:
        task, method = self._task, self.method
        known = task.truths.known <= until
        cells, truths = self._cells[known], task.truths[known]
        fit, members = method.fit(cells, truths), list(method.weights)
        graph = Graph(fit.graph)
        exported = graph.run({"inputs": cells[checked_rows(cells)]})[0][:, : len(members)]
        check_parity(f"predictions.{task.name}", exported, fit.expected, fit.unit)
        spec = PredictorSpec(
            Ensemble(self.graph, method.inputs, members, np.array(list(method.weights.values())), fit.features),
            fit.learning,
            task.non_negative,
            centre_and_scale(warp(task.truths.value, task.non_negative))[1],
            np.ones(len(method.inputs.tags)),
            np.empty((0, MEMBERS + len(members)), np.float32) if record is None else record,
            widening=task.widening(truths),
        )
        return replace(spec, reliance=self._reliance(spec, graph, cells, truths)), fit.graph

    def _reliance(self, spec: PredictorSpec, graph: Graph, cells: Floats, truths: Truths) -> Floats:
        """The root mean square of each input's effect, signed by the way in which it pushes."""
        learning, inputs = learning_for(self._task.site, self._task.name, spec), self.method.inputs
        cells = cells[spread_evenly(len(cells), 200)]
        variants = np.concatenate([each_at_its_usual(inputs, row) for row in cells])
        members, _ = learning.answer(np.full(len(variants), truths.time[-1]), graph.run({"inputs": variants})[0])
        values = warp(members @ learning.blend.weights, spec.non_negative).reshape(len(cells), -1)
        effects = values[:, :1] - values[:, 1:]
        pushes = np.sum(effects * cells[:, : len(inputs.tags)], axis=0)
        reliance: Floats = np.copysign(np.sqrt(np.mean(effects**2, axis=0)), pushes)
        return reliance


def _trial(task: Task, signals: Signals, own: _Fitter, rival: _Fitter) -> tuple[Outcome, Floats | None]:
    """Forward in time: each stretch is predicted by the real engine, with a model fitted on what was known before it.

    Its record of errors gives the final model its weights and its interval.
    """
    site, name, truths, steps = task.site, task.name, task.truths, len(signals)
    value, low, high, classic = np.full((4, steps), np.nan)
    members, degraded = np.full((steps, len(own.method.weights)), np.nan, np.float32), np.zeros(steps, bool)
    record = None
    for start, stop in pairwise([*_cuts(truths), steps]):
        spec, graph = own.fit(start, record)
        predictor = Predictor(site, name, spec, {own.graph: Graph(graph)})
        for _, part in blocks_of(signals, max(start - predictor.memory, 0), start):
            predictor.advance(part)
        for rows, part in blocks_of(signals, start, stop):
            estimates, _ = predictor.advance(part)
            value[rows], low[rows], high[rows] = estimates.value, estimates.low, estimates.high
            members[rows], degraded[rows] = estimates.members, estimates.degraded
        record = predictor.record()
        scored = truths.row[(truths.row >= start) & (truths.row < stop)]
        if own is not rival and len(scored):
            stack, graph = rival.fit(start)
            classic[scored] = classic_answers(site, name, stack.ensemble, Graph(graph), signals, scored)
    predicted = Predicted(value, low, high, degraded, members)
    return Outcome(predicted, classic, truths.row, list(own.method.weights)), record


def _cuts(truths: Truths) -> list[int]:
    """The rows at which the trial's stretches begin."""
    shares = (0.4, 0.6, 0.8) if len(truths) <= _MOST_RESULTS else (0.7,)
    earliest = min(truths.known[-1] - _LONG_TRIAL, truths.known[-_FEW_TRIED:].min())
    return sorted({int(max(truths.known[int(share * len(truths))], earliest)) for share in shares})
