"""From a site and its history to a verified bundle and its report."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from joblib import Parallel, delayed
from msgspec import Struct
from threadpoolctl import threadpool_limits

from outfall.bundle import Bundle, Parameters
from outfall.errors import OutfallError
from outfall.files import write_atomically
from outfall.site import Site
from outfall_training.bundling import build_bundle
from outfall_training.detection.fitting import fit_detector
from outfall_training.fitted import Fitted, TrainingSet
from outfall_training.history import History
from outfall_training.prediction.fitting import fit_prediction
from outfall_training.profiles import profile_tags
from outfall_training.report.page import write_report
from outfall_training.report.parts import Section
from outfall_training.steps import check_sensors, to_block

Fit = Callable[[str, TrainingSet], Fitted[Any]]

_JOBS_WORTH_WORKERS = 4  # a worker takes seconds to start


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
    data = _training_set(site, history)
    parameters = Parameters(data.profiles, {}, {})
    jobs: list[tuple[str, str, Fit, dict[str, Any]]] = [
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
    bundle = build_bundle(site, data.block, parameters, graphs)
    bundle.verified_model(site)
    return Trained(bundle, [*sections, history.section()])


def _on_one_thread(fit: Fit, name: str, data: TrainingSet) -> Fitted[Any]:
    with threadpool_limits(1):  # sums then add up in one order, whatever the machine's cores
        return fit(name, data)


def _training_set(site: Site, history: History) -> TrainingSet:
    block = to_block(site, history)
    profiles = profile_tags(site, check_sensors(site, block, {}))
    return TrainingSet(site, history, block, check_sensors(site, block, profiles), profiles)
