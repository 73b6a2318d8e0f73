"""A prediction's part of the backtest report."""

import numpy as np
from msgspec.structs import replace

from outfall.times import format_time
from outfall_training.backtest import Backtest
from outfall_training.prediction.scoring import Outcome, classic_answers, score
from outfall_training.prediction.suspects import suspect_inputs
from outfall_training.prediction.truths import find_truths
from outfall_training.report.parts import Note, Section

_MOST_SCORED = 20_000  # measurements; the classic stack is slow


def review_prediction(name: str, run: Backtest) -> Section:
    site, signals, model, predicted = run.site, run.signals, run.bundle.model, run.predicted[name]
    spec, manifest = model.predictors[name], run.bundle.manifest
    truths = find_truths(site, name, signals)
    truths = truths[truths.row >= run.start]
    seen = (manifest.trained_from <= truths.time) & (truths.time <= manifest.trained_until)
    notes = []
    if seen.any():
        until = format_time(manifest.trained_until)
        flattered = f"{name} was trained on all of these measurements, so its figures do not show how it will do"
        left_out = f"Measurements up to {until} were trained on, and are left out of the figures."
        notes.append(
            Note(f"{flattered}; train with --until, and backtest on what follows.", True)
            if seen.all()
            else Note(left_out)
        )
    rows = (truths if seen.all() else truths[~seen]).row
    rows = rows[:: -(-len(rows) // _MOST_SCORED) or 1]
    classic, value = np.full(len(signals), np.nan), predicted.value.copy()
    value[: run.start] = np.nan
    if spec.rival and len(rows):
        classic[rows] = classic_answers(site, name, spec.rival, model.graphs[spec.rival.graph], signals, rows)
    scored = score(
        site,
        name,
        signals,
        Outcome(replace(predicted, value=value), classic, rows, spec.ensemble.members),
        spec,
        model.profiles,
    )
    answered, degraded = float(np.mean(~np.isnan(value[run.start :]))), float(np.mean(predicted.degraded[run.start :]))
    notes.append(
        Note(
            f"{name} answered {answered:.1%} of the steps; {degraded:.1%} were made without some input.", answered < 0.5
        )
    )
    notes += suspect_inputs(site, name, signals)
    return Section(scored.title, [*notes, *scored.parts], scored.figures | {"answered": answered, "degraded": degraded})
