"""Fitting a detector, by the default method or the classic one."""

import numpy as np
from msgspec.structs import replace

from outfall.engine.blocks import Fault, Signals
from outfall.engine.detection import DetectorSpec, EventDetector
from outfall.engine.detection.detector import EventScores
from outfall.engine.detection.spec import TO_BASELINE, KnownEvent
from outfall.engine.graphs import Graph
from outfall.errors import OutfallError
from outfall.site import Site
from outfall.times import WEEK, format_time, roughly
from outfall_training.detection.classic_method import fit_classic, whole_events
from outfall_training.detection.evaluation import DetectorReport, learnt_stretch
from outfall_training.detection.false_alarms import (
    Calibration,
    Labels,
    alert_rows,
    calibrate,
    label_rows,
    release_level,
)
from outfall_training.detection.features import fit_features
from outfall_training.detection.network import fit_network
from outfall_training.detection.synthetic_events import smallest_changes
from outfall_training.report.parts import Note
from outfall_training.training_set import Fitted, TrainingSet

_LEAST_STEPS = 100  # room for the lags and a synthetic event
_MOST_KNOWN_EVENTS = 200  # the newest; each alert is compared with them all

FittedMethod = tuple[DetectorSpec, bytes, EventScores, list[Note]]


def fit_detector(name: str, data: TrainingSet) -> Fitted[DetectorSpec]:
    site, detector, signals = data.site, data.site.detectors[name], learnt_stretch(data.site, name, data.signals)
    usable = np.isfinite(signals.values[:, site.columns(detector.inputs)]).sum(axis=0)
    for tag, steps in zip(detector.inputs, usable, strict=True):
        if steps < _LEAST_STEPS:
            raise OutfallError(
                f"detectors.{name}: the history has a usable value of {tag!r} in {steps} steps, and a detector needs "
                f"{_LEAST_STEPS}. Give it more history, or take the tag out of `inputs`"
            )
    labels = label_rows(site, name, data.history, signals)
    fit = _fit_classic if detector.method == "classic" else _fit_default
    spec, model, scores, notes = fit(site, name, signals, labels)
    spec = replace(spec, known=_known_events(labels, scores))
    notes.append(Note("These figures are for the history that it was trained on; backtest on a later one."))
    report = DetectorReport(site, name, spec, {spec.graph: Graph(model)}, data.history, signals, trained_on=signals)
    section = report.section(scores.score, alert_rows(scores, spec.hrl, spec.release), notes)
    return Fitted(spec, {spec.graph: model}, section)


def _fit_default(site: Site, name: str, signals: Signals, labels: Labels) -> FittedMethod:
    detector, columns = site.detectors[name], site.columns(site.detectors[name].inputs)
    in_maintenance = signals.faults[:, columns] == Fault.MAINTENANCE
    history = fit_features(site.step, signals.first, signals.values[:, columns], in_maintenance)
    for tag, judged in zip(detector.inputs, np.isfinite(history.features[..., TO_BASELINE]).sum(axis=0), strict=True):
        if judged < _LEAST_STEPS // 2:
            raise OutfallError(
                f"detectors.{name}: {tag!r} seldom has a value in three steps in a row, so a shift cannot be told from "
                "a spike. Choose a longer `step`, or give the tag a longer `stale_after`"
            )
    model = fit_network(f"detectors.{name}", history, labels)
    spec, graph = DetectorSpec(f"detectors/{name}", 0, 0, history.spec), Graph(model)
    scores = EventDetector(site, name, spec, {spec.graph: graph}).score(signals)
    found = calibrate(scores, labels, detector.false_alarms_per_week, site.step)
    smallest = smallest_changes(history, graph, found.hrl)
    spec = replace(spec, hrl=found.hrl, release=release_level(found.hrl), smallest=smallest)
    warnings = _budget_warnings(found, detector.false_alarms_per_week)
    if detector.labels and not labels.events:
        warnings.append(f"its labels mark no event from {format_time(int(signals.times[0]))} on, so it has none.")
    return spec, model, scores, [Note(text, warning=True) for text in warnings]


def _fit_classic(site: Site, name: str, signals: Signals, labels: Labels) -> FittedMethod:
    values = signals.values[:, site.columns(site.detectors[name].inputs)]
    if not (events := whole_events(values, labels.event_rows)):
        raise OutfallError(
            f'detectors.{name}: method = "classic" learns from known events, and the history has none in which every '
            "input was read. Set `labels` to a column that marks them, add a file of their start and end times, or "
            "remove `method` to use the default, which needs no labels"
        )
    spec, model = fit_classic(values, events).export(name, values, events)
    notes = [Note("The classic HRL is set to miss no known event, so false_alarms_per_week does not apply.")]
    if left_out := len(labels.events) - len(events):
        notes.append(Note(f"{left_out} events were left out, since an input was missing.", warning=True))
    return spec, model, EventDetector(site, name, spec, {spec.graph: Graph(model)}).score(signals), notes


def _budget_warnings(found: Calibration, budget: float) -> list[str]:
    warnings = []
    if found.weeks < found.weeks_needed:
        warnings.append(
            f"{roughly(found.weeks * WEEK)} of history is too short to tell whether it will keep to "
            f"false_alarms_per_week = {budget:g}, so the alert level (HRL) errs towards quiet. Train again with "
            f"{roughly(found.weeks_needed * WEEK)}."
        )
    if found.per_week > budget:
        warnings.append(
            f"the history has {found.per_week:.2g} excursions a week that are too large to be normal variation. They "
            "were taken for events, and their like will raise alerts beyond false_alarms_per_week. If they are "
            "routine, mark them as maintenance, or label the real events."
        )
    return warnings


def _known_events(labels: Labels, scores: EventScores) -> list[KnownEvent]:
    """Each as it looked when it first passed half of its peak, which is about when an alert describes one."""
    known = []
    for rows, episode in labels.events[-_MOST_KNOWN_EVENTS:]:
        score = np.nan_to_num(scores.score[rows])
        moves = scores.signature(rows.start + int(np.argmax(score >= score.max() / 2)))
        known.append(KnownEvent(episode.name, episode.start, moves.round(3).tolist()))
    return known
