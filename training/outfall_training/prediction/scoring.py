"""A prediction against what was then measured, for the reports of training and of a backtest."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Bools, Floats, Ints, Signals
from outfall.engine.graphs import Graph
from outfall.engine.prediction import PredictorSpec
from outfall.engine.prediction.spec import Ensemble
from outfall.engine.profile import TagProfile
from outfall.site import Site
from outfall_training.accuracy import Accuracy, accuracy
from outfall_training.backtest import Predicted
from outfall_training.prediction.tables import gather
from outfall_training.prediction.truths import Truths, find_truths, no_model
from outfall_training.report.parts import Chart, Note, Section, Table, Trace
from outfall_training.tables import counted

_NO_BETTER = 0.97  # times no model's RMSE
_FEW = 10  # measurements
_CHARTED_INPUTS = 15


class Outcome(Struct, frozen=True):
    predicted: Predicted  # NaN in rows that are not to be shown
    classic: Floats  # the classic stack's answers, at least in the scored rows; NaN if it is itself the method
    rows: Ints  # those that may be scored
    members: list[str]


def classic_answers(site: Site, name: str, stack: Ensemble, graph: Graph, signals: Signals, rows: Ints) -> Floats:
    answers: Floats = graph.run({"inputs": gather(site, name, stack.inputs, signals, rows)})[0] @ stack.weights
    return answers


def score(
    site: Site, name: str, signals: Signals, outcome: Outcome, spec: PredictorSpec, profiles: Mapping[str, TagProfile]
) -> Section:
    target, predicted = site.predictions[name].target, outcome.predicted
    every = find_truths(site, name, signals)
    chosen = np.isin(every.row, outcome.rows) & ~np.isnan(predicted.value[every.row])
    truths, title = every[chosen], f"Prediction {name}"
    chart = _chart(site, name, signals, predicted, every)
    if not len(truths):
        note = Note(f"No measurement of {target} falls on a step that {name} answered, so it cannot be scored.", True)
        return Section(title, [note, *chart], {"scored": 0})
    rows, value = truths.row, predicted.value[truths.row]
    baseline, guesses = no_model(site, name, signals, every, rows, profiles[target].median)
    learners = {
        one: accuracy(truths.value, answers)
        for one, answers in zip(outcome.members, predicted.members[rows].T, strict=True)
    }
    own, naive = accuracy(truths.value, value), accuracy(truths.value, guesses)
    classic = accuracy(truths.value, outcome.classic[rows]) if spec.rival else own
    covered = (predicted.low[rows] <= truths.value) & (truths.value <= predicted.high[rows])
    figures: dict[str, Any] = {"scored": len(truths), **msgspec.to_builtins(own), "coverage": float(covered.mean())}
    figures |= msgspec.to_builtins({"classic": classic, "no_model": naive, "learners": learners})
    figures["beats_no_model"] = own.rmse < _NO_BETTER * naive.rmse
    compared = {
        "The stack, as published by the device": own,
        "The classic stack": classic,
        f"No model: {baseline}": naive,
    }
    table = _table(site.tags[target].unit, compared | {f"Learner: {one}": found for one, found in learners.items()})
    notes = [_verdict(name, own, naive, baseline, len(truths)), _coverage(covered, predicted.degraded[rows])]
    return Section(title, [*notes, *chart, table], figures)


def reliance_chart(spec: PredictorSpec) -> Chart:
    shares = 100 * np.abs(spec.reliance) / (np.abs(spec.reliance).sum() or 1)
    order = np.argsort(-shares, kind="stable")[:_CHARTED_INPUTS]
    bars = Trace("Share", [spec.ensemble.inputs.tags[index] for index in order], shares[order], "bars")
    return Chart("What the prediction relies on", [bars], "Input", "% of the inputs' effect")


def _verdict(name: str, own: Accuracy, naive: Accuracy, baseline: str, measurements: int) -> Note:
    over = counted(measurements, "measurement")
    errors = f"its RMSE over {over} is {own.rmse:.3g}, and going by {baseline} gives {naive.rmse:.3g}"
    doubt = " So few measurements prove little." if measurements < _FEW else ""
    if own.rmse >= _NO_BETTER * naive.rmse:
        advice = "These inputs say little about the target; look for sensors nearer to it, or bring more history."
        return Note(f"{name} is no better than no model: {errors}. {advice}{doubt}", warning=True)
    return Note(f"{name} is {1 - own.rmse / naive.rmse:.0%} better than no model: {errors}.{doubt}", headline=True)


def _coverage(covered: Bools, degraded: Bools) -> Note:
    text = f"The 90% interval held {covered.mean():.0%} of the measurements"
    if degraded.any():
        text += f", and {covered[degraded].mean():.0%} of the {degraded.sum():,} that were predicted without some input"
    return Note(f"{text}.", warning=len(covered) >= 3 * _FEW and bool(covered.mean() < 0.75))


def _table(unit: str, accuracies: dict[str, Accuracy]) -> Table:
    rows: list[list[str | float | None]] = [[label, one.r2, one.mape, one.rmse] for label, one in accuracies.items()]
    return Table(
        "Accuracy, all on the same measurements", ["Model", "R²", "MAPE, %", f"RMSE, {unit}".strip(", ")], rows
    )


def _chart(site: Site, name: str, signals: Signals, predicted: Predicted, truths: Truths) -> list[Chart]:
    answered = np.flatnonzero(~np.isnan(predicted.value))
    if not len(answered):
        return []
    prediction, shown = site.predictions[name], slice(answered[0], None)
    tag, truths = site.tags[prediction.target], truths[truths.row >= answered[0]]
    about = signals.times[shown] + prediction.horizon
    traces = [
        Trace(
            "Predicted, with its 90% interval",
            about,
            predicted.value[shown],
            "line",
            predicted.low[shown],
            predicted.high[shown],
        ),
        Trace("Lab result" if tag.is_lab else "Measured", truths.time, truths.value, "dots"),
    ]
    permits = {
        f"{key}: {word} {bound:g}" + (f", as a mean over the {limit.over}" if limit.over else ""): bound
        for key, limit in site.limits.items()
        if limit.of in (name, prediction.target) and not limit.load
        for low, high in ((limit.min, limit.max), *((season.min, season.max) for season in limit.seasons))
        for word, bound in (("at most", high), ("at least", low))
        if bound is not None
    }
    return [Chart(f"{prediction.target}, predicted and measured", traces, None, tag.unit, permits)]
