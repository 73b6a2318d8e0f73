"""Fitting a detector, by the default method or the classic one."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from outfall.engine.blocks import Fault, Floats, Signals
from outfall.engine.detection.evidence import signature
from outfall.engine.detection.scoring import Scored, Scorer
from outfall.engine.detection.spec import TO_BASELINE, DetectorSpec, KnownEvent
from outfall.engine.graphs import Graph
from outfall.errors import OutfallError
from outfall.site import Site
from outfall.times import WEEK, format_time, roughly
from outfall_training.detection.budget import Calibration, calibrate, release_level
from outfall_training.detection.classic import export_classic, fit_classic, whole_events
from outfall_training.detection.examples import gather_examples
from outfall_training.detection.expectation import learn_expectation
from outfall_training.detection.labels import Labels, label_rows
from outfall_training.detection.network import export_network, fit_network
from outfall_training.detection.rivals import PLANTED_STEPS, with_plumes
from outfall_training.detection.sections import Showing, rows_of
from outfall_training.detection.sensitivity import smallest_changes
from outfall_training.detection.tally import alerting
from outfall_training.fitted import Fitted, TrainingSet
from outfall_training.report.parts import Note

_LEAST_STEPS = 100
_MOST_STEPS = 550_000  # a year of minutes: the default method learns from the newest
_MOST_KNOWN_EVENTS = 200
_SEED = 0


class Job(Struct, frozen=True):
    site: Site
    name: str
    signals: Signals
    values: Floats  # of the detector's inputs
    labels: Labels

    @property
    def where(self) -> str:
        return f"detectors.{self.name}"

    @property
    def events(self) -> list[slice]:
        return [rows for rows, _ in self.labels.events]


class Learnt(Struct, frozen=True):
    spec: DetectorSpec
    graphs: dict[str, bytes]
    scored: Scored
    notes: list[Note]


def fit_detector(name: str, data: TrainingSet) -> Fitted[DetectorSpec]:
    job = _job(name, data)
    learnt = _fit_classic(job) if data.site.detectors[name].method == "classic" else _fit_default(job)
    spec, scored = replace(learnt.spec, known=_known_events(job, learnt.scored)), learnt.scored
    graphs = {key: Graph(model) for key, model in learnt.graphs.items()}
    notes = [*learnt.notes, Note("These figures are for the history that it was trained on; backtest on a later one.")]
    showing = Showing(job.site, name, spec, graphs, data.history, job.signals)
    return Fitted(spec, learnt.graphs, showing.section(scored.score, alerting(scored, spec.hrl, spec.release), notes))


def _job(name: str, data: TrainingSet) -> Job:
    site, detector = data.site, data.site.detectors[name]
    columns = site.columns(detector.inputs)
    read = np.flatnonzero(np.isfinite(data.signals.values[:, columns]).any(axis=1))
    start, stop = (int(read[0]), int(read[-1]) + 1) if len(read) else (0, 0)
    signals = rows_of(data.signals, start if detector.method == "classic" else max(start, stop - _MOST_STEPS), stop)
    values = signals.values[:, columns]
    for tag, steps in zip(detector.inputs, np.isfinite(values).sum(axis=0), strict=True):
        if steps < _LEAST_STEPS:
            raise OutfallError(
                f"detectors.{name}: the history has a usable value of {tag!r} in {steps} steps, and a detector needs "
                f"{_LEAST_STEPS}. Give it more history, or take the tag out of `inputs`"
            )
    return Job(site, name, signals, values, label_rows(site, name, data.history, signals))


def _fit_default(job: Job) -> Learnt:
    site, random = job.site, np.random.default_rng(_SEED)
    detector = site.detectors[job.name]
    paused = job.signals.faults[:, site.columns(detector.inputs)] == Fault.MAINTENANCE
    history = learn_expectation(site.step, job.signals.first, job.values, paused)
    for tag, judged in zip(detector.inputs, np.isfinite(history.features[..., TO_BASELINE]).sum(axis=0), strict=True):
        if judged < _LEAST_STEPS // 2:
            raise OutfallError(
                f"{job.where}: {tag!r} seldom has a value in three steps in a row, so a shift cannot be told from a "
                "spike. Choose a longer `step`, or give the tag a longer `stale_after`"
            )
    examples = gather_examples(history, job.labels, random)
    model = export_network(job.where, fit_network(examples, random), examples)
    spec, graph = DetectorSpec(f"detectors/{job.name}", 0, 0, history.spec), Graph(model)
    scored = Scorer(site, job.name, spec, graph).score(job.signals)
    found = calibrate(scored, job.labels, detector.false_alarms_per_week, site.step)
    spec = replace(
        spec, hrl=found.hrl, release=release_level(found.hrl), smallest=smallest_changes(history, graph, found.hrl)
    )
    graphs = {spec.graph: model}

    values, events = (job.values, job.events) if job.events else with_plumes(job.values[-PLANTED_STEPS:], history.spec)
    if events := whole_events(values, events):
        spec = replace(spec, rival=(rival := f"rivals/{job.name}"))
        graphs[rival] = export_classic(job.where, fit_classic(values, events), values)
    return Learnt(spec, graphs, scored, _budget_notes(job, found))


def _fit_classic(job: Job) -> Learnt:
    if not (events := whole_events(job.values, job.events)):
        raise OutfallError(
            f'{job.where}: method = "classic" learns from known events, and the history has none in which every input '
            "was read. Set `labels` to a column that marks them, add a file of their start and end times, or remove "
            "`method` to use the default, which needs no labels"
        )
    classic = fit_classic(job.values, events)
    hrl, usual = (
        classic.hrl(job.values, events),
        list(zip(classic.means.tolist(), classic.spreads.tolist(), strict=True)),
    )
    spec = DetectorSpec(f"detectors/{job.name}", hrl, hrl, None, usual)
    model = export_classic(job.where, classic, job.values)
    notes = [Note("The classic HRL is set to miss no known event, so false_alarms_per_week does not apply.")]
    if left_out := len(job.events) - len(events):
        notes.append(Note(f"{left_out} events were left out, since an input was missing.", warning=True))
    return Learnt(spec, {spec.graph: model}, Scorer(job.site, job.name, spec, Graph(model)).score(job.signals), notes)


def _budget_notes(job: Job, found: Calibration) -> list[Note]:
    budget, warnings = job.site.detectors[job.name].false_alarms_per_week, []
    if found.too_short:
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
    if job.site.detectors[job.name].labels and not job.events:
        warnings.append(f"its labels mark no event from {format_time(int(job.signals.times[0]))} on, so it has none.")
    return [Note(text, warning=True) for text in warnings]


def _known_events(job: Job, scored: Scored) -> list[KnownEvent]:
    """Each as it looked when it first passed half of its peak, which is about when an alert describes one."""
    known = []
    for rows, episode in job.labels.events[-_MOST_KNOWN_EVENTS:]:
        scores = np.nan_to_num(scored.score[rows])
        moves = signature(scored, rows.start + int(np.argmax(scores >= scores.max() / 2)))
        known.append(KnownEvent(episode.name, episode.start, moves.round(3).tolist()))
    return known
