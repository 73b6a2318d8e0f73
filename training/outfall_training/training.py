"""From a site and its history to a verified bundle and its report. The same history gives the same bytes."""

import io
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from joblib import Parallel, delayed
from msgspec import Struct
from threadpoolctl import threadpool_limits

from outfall import __version__
from outfall.encoding import encode_custom, pack
from outfall.engine.blocks import Block
from outfall.engine.graphs import Graph
from outfall.engine.model import Model
from outfall.errors import OutfallError
from outfall.files import write_atomically
from outfall.models.bundle import (
    CHECKS,
    FORMAT,
    MANIFEST,
    PARAMETERS,
    Bundle,
    Checks,
    Manifest,
    Parameters,
    check_outputs,
)
from outfall.site import Site
from outfall.times import DAY, roughly
from outfall_training.detection.fitting import fit_detector
from outfall_training.history import History
from outfall_training.prediction.fitting import fit_prediction
from outfall_training.report.page import write_report
from outfall_training.report.parts import Note, Section
from outfall_training.scans import as_block
from outfall_training.training_set import Fitted, TrainingSet, training_set

FitFunction = Callable[[str, TrainingSet], Fitted[Any]]

_JOBS_WORTH_WORKERS = 4  # a worker takes seconds to start
_CHECK_STEPS = 128  # enough to fill a detector's lags, and few enough for a device to check at every start


class Trained(Struct, frozen=True):
    bundle: Bundle
    sections: list[Section]

    def save(self, path: Path) -> Path:
        """Writes the bundle, and its report beside it. Returns the report's path."""
        write_atomically(path, self.bundle.data)
        report = path.with_name(f"{path.name.removesuffix('.outfall')}.html")
        site = self.bundle.manifest.site
        write_report(report, f"Training of {site.name}: model {self.bundle.id}", self.sections, site.zone)
        return report


def train(site: Site, history: History, progress: Callable[[str], object] = lambda _: None) -> Trained:
    if not site.predictions and not site.detectors:
        raise OutfallError("there is nothing to train; add [predictions.NAME] or [detectors.NAME] to the site file")
    data = training_set(site, history)
    parameters = Parameters(data.profiles, {}, {})
    jobs: list[tuple[str, str, FitFunction, dict[str, Any]]] = [
        *(("prediction", name, fit_prediction, parameters.predictors) for name in site.predictions),
        *(("detector", name, fit_detector, parameters.detectors) for name in site.detectors),
    ]
    workers = Parallel(-1 if len(jobs) >= _JOBS_WORTH_WORKERS else 1, return_as="generator", mmap_mode="c")
    results = workers(delayed(_on_one_thread)(fit, name, data) for _, name, fit, _ in jobs)
    graphs: dict[str, bytes] = {}
    sections = []
    progress("Fitting the models")
    for number, ((kind, name, _, specs), fitted) in enumerate(zip(jobs, results, strict=True), 1):
        progress(f"[{number}/{len(jobs)}] Fitted the {kind} {name}")
        specs[name] = fitted.spec
        graphs |= fitted.graphs
        sections.append(fitted.section)
    bundle = _build_bundle(site, as_block(site, data.signals), parameters, graphs)
    bundle.verified_model(site)
    return Trained(bundle, [*sections, _sensor_section(site, data), history.section()])


def _sensor_section(site: Site, data: TrainingSet) -> Section:
    """Says where the history has made the check for a stuck probe slow."""
    notes = []
    for name, profile in data.profiles.items():
        if profile.rest:
            rest = f"{name} often rested at {profile.rest[0]:g}, for up to {roughly(profile.rest[1])}"
            notes.append(Note(f"{rest}, so it may stay there for longer before it counts as stuck."))
        if (flat := profile.longest_flat or 0) > max(DAY, 10 * profile.interval) and not site.tags[name].on_change:
            slow = f"{name} stayed at one value for {roughly(flat)}, so it counts as stuck only after three times that"
            notes.append(Note(f"{slow}. If the probe had failed then, set its stuck_after.", warning=True))
    return Section("Sensors", [*notes] or [Note("No probe rested or stuck for long in the history.")])


def _on_one_thread(fit: FitFunction, name: str, data: TrainingSet) -> Fitted[Any]:
    with threadpool_limits(1):  # sums then add up in one order, whatever the machine's cores
        return fit(name, data)


def _build_bundle(site: Site, block: Block, parameters: Parameters, graphs: dict[str, bytes]) -> Bundle:
    trained_site = site.as_modelled()  # a bundle gets passed around, and a new topic must not make a new model
    files = {name: f"graphs/{number}.onnx" for number, name in enumerate(graphs)}
    period = block.first * site.step, (block.first + len(block) - 1) * site.step
    manifest = Manifest(FORMAT, __version__, *period, trained_site, files)
    loaded = {name: Graph(graph) for name, graph in graphs.items()}
    model = Model("", parameters.profiles, parameters.predictors, parameters.detectors, loaded)
    sample = _fullest_stretch(block)
    members = {
        MANIFEST: msgspec.json.format(msgspec.json.encode(manifest, enc_hook=encode_custom)),
        PARAMETERS: pack(parameters),
        CHECKS: pack(Checks(sample, check_outputs(trained_site, model, sample))),
        **{files[name]: graph for name, graph in graphs.items()},
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return Bundle(buffer.getvalue())


def _fullest_stretch(block: Block) -> Block:
    """The latest stretch with the most readings, so that the check exercises every model."""
    steps = min(_CHECK_STEPS, len(block))
    totals = np.cumsum([0, *np.count_nonzero(~np.isnan(block.values), axis=1)])
    readings = totals[steps:] - totals[:-steps]
    start = int(np.flatnonzero(readings == readings.max())[-1])
    return block.rows(start, start + steps)
