"""Training a challenger on the device's record, all but its end, and comparing it with the running model there."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Ints, step_of
from outfall.engine.learning import learning_stages
from outfall.engine.model import Model
from outfall.errors import OutfallError
from outfall.models.bundle import Bundle
from outfall.site import Site
from outfall.times import WEEK, format_time
from outfall_training.backtest import backtest
from outfall_training.fleet.comparing import ModelComparison, compare, is_better
from outfall_training.fleet.pulling import Pages, pull
from outfall_training.history import History, read_history
from outfall_training.history.record import Record
from outfall_training.report.parts import Note, Section
from outfall_training.tables import counted
from outfall_training.training import Trained, train
from outfall_training.training_set import training_set

_HELD_OUT = 0.3  # of the steps since the running model's training
_ENOUGH = 2 * WEEK  # to compare on, given enough results; holding out more would keep a recent drift from training
_ENOUGH_RESULTS = 30


class Retrained(Struct, frozen=True):
    challenger: Trained
    findings: list[ModelComparison] | None  # None for a first model
    compared: str

    @property
    def is_better(self) -> bool:
        return self.findings is None or is_better(self.findings)


class TooSoon(Struct, frozen=True):
    lacking: list[str]


class Contest(Struct, frozen=True):
    """All that retraining needs, so that it can run on another machine."""

    site: Site
    running: Bundle
    history: History
    earlier: History  # up to `cut`
    cut: int

    def hold(self, progress: Callable[[str], object] = lambda _: None) -> Retrained | TooSoon:
        if too_soon := _too_soon(self.site, self.earlier, self.running.model_for(self.site)):
            return too_soon
        running, trained = self.running, train(self.site, self.earlier, progress)
        progress("Comparing the two")
        runs = [backtest(self.site, bundle, self.history, self.cut + 1) for bundle in (running, trained.bundle)]
        findings = compare(*runs)
        compared = f"Challenger {trained.bundle.id} against {running.id}, on what came after {format_time(self.cut)}"
        section = Section("Comparison", [Note(compared), *(Note(str(finding)) for finding in findings)])
        return Retrained(Trained(trained.bundle, [section, *trained.sections]), findings, compared)


class FirstModel(Struct, frozen=True):
    """For a site with no model that fits. There is nothing to compare with, so nothing is held out."""

    site: Site
    history: History

    def hold(self, progress: Callable[[str], object] = lambda _: None) -> Retrained | TooSoon:
        if too_soon := _too_soon(self.site, self.history, Model()):
            return too_soon
        trained = train(self.site, self.history, progress)
        return Retrained(trained, None, f"Model {trained.bundle.id} is the first for these settings")


def gather(site: Site, pages: Pages, exports: list[Path], hold_out: int | None) -> Contest | FirstModel:
    sources: list[Path | Record] = [*exports, pull(site, pages)]
    history = read_history(site, sources)
    running = Bundle(data, "the running model") if (data := pages("model", 0)) else None
    if running is None or not ((fitting := running.model_for(site)).predictors or fitting.detectors):
        return FirstModel(site, history)
    running.verified_model(site, in_part=True)
    read = [step_of(block.times[block.weights.any(axis=1)], site.step) for block in history.recorded]
    steps = np.unique(np.concatenate([np.empty(0, np.int64), *read])) * site.step
    unseen = steps[steps > running.manifest.trained_until]
    if len(unseen) < 2:
        raise OutfallError(
            f"the running model was trained on data up to {format_time(running.manifest.trained_until)}, and the "
            f"device has {counted(len(unseen), 'newer step')} to compare on; retrain later"
        )
    cut = _cut(site, history, unseen) if hold_out is None else max(int(unseen[-1]) - hold_out, int(unseen[0]))
    return Contest(site, running, history, read_history(site, sources, until=cut), cut)


def _too_soon(site: Site, history: History, running: Model) -> TooSoon | None:
    """Counts as the device does, for the predictions and detectors that `running` lacks."""
    counts = list(learning_stages(site, running))
    if counts and any(len(series.times) for series in history.readings.values()):
        signals = training_set(site, history).signals
        for count in counts:
            count.count(signals)
    lacking = [f"{one.subject}: {one.learning}" for one in counts if one.learning.has < one.learning.needs]
    return TooSoon(lacking) if lacking else None


def _cut(site: Site, history: History, unseen: Ints) -> int:
    """Where training ends and the comparison begins."""
    targets = [history.readings[prediction.target].times for prediction in site.predictions.values()]
    enough = min([unseen[-1] - _ENOUGH, *(times[-_ENOUGH_RESULTS:][0] for times in targets if len(times))])
    return int(max(unseen[int((len(unseen) - 1) * (1 - _HELD_OUT))], enough - enough % site.step - site.step))
