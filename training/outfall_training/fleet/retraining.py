"""Training a challenger on the device's record, all but its end, and comparing it with the running model there."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Ints, step_of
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

_HELD_OUT = 0.3  # of the steps since the running model's training
_ENOUGH = 2 * WEEK  # to compare on, given enough results; holding out more would keep a recent drift from training
_ENOUGH_RESULTS = 30


class Retrained(Struct, frozen=True):
    challenger: Trained
    findings: list[ModelComparison]
    compared: str

    @property
    def is_better(self) -> bool:
        return is_better(self.findings)


class Contest(Struct, frozen=True):
    """All that retraining needs, so that it can run on another machine."""

    site: Site
    running: Bundle
    history: History
    earlier: History  # up to `cut`
    cut: int

    def hold(self, progress: Callable[[str], object] = lambda _: None) -> Retrained:
        running, trained = self.running, train(self.site, self.earlier, progress)
        progress("Comparing the two")
        runs = [backtest(self.site, bundle, self.history, self.cut + 1) for bundle in (running, trained.bundle)]
        findings = compare(*runs)
        compared = f"Challenger {trained.bundle.id} against {running.id}, on what came after {format_time(self.cut)}"
        section = Section("Comparison", [Note(compared), *(Note(str(finding)) for finding in findings)])
        return Retrained(Trained(trained.bundle, [section, *trained.sections]), findings, compared)


def gather(site: Site, pages: Pages, exports: list[Path], hold_out: int | None) -> Contest:
    running = Bundle(pages("model", 0), "the running model")
    running.verified_model(site, in_part=True)
    sources: list[Path | Record] = [*exports, pull(site, pages)]
    history = read_history(site, sources)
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


def _cut(site: Site, history: History, unseen: Ints) -> int:
    """Where training ends and the comparison begins."""
    targets = [history.readings[prediction.target].times for prediction in site.predictions.values()]
    enough = min([unseen[-1] - _ENOUGH, *(times[-_ENOUGH_RESULTS:][0] for times in targets if len(times))])
    return int(max(unseen[int((len(unseen) - 1) * (1 - _HELD_OUT))], enough - enough % site.step - site.step))
