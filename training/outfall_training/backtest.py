"""What the device would have said about a history."""

from collections.abc import Iterable, Iterator

import numpy as np
from msgspec import Struct
from msgspec.structs import fields

from outfall.engine.alarms import Alarms
from outfall.engine.blocks import Block, Bools, Floats, Signals, step_of
from outfall.engine.model import Model
from outfall.engine.plant import Plant
from outfall.errors import OutfallError, describe_failure
from outfall.models.bundle import Bundle
from outfall.protocol.messages import Alert
from outfall.site import Site
from outfall.times import parse_time
from outfall_training.compliance import Compliance
from outfall_training.history import History
from outfall_training.scans import StepSignals, extent, history_blocks, recorded_blocks, steps_between


class Predicted(Struct, frozen=True):
    """A prediction's estimates over a whole history."""

    value: Floats
    low: Floats
    high: Floats
    degraded: Bools
    members: Floats

    @classmethod
    def unknown(cls, steps: int, members: int) -> "Predicted":
        value, low, high = np.full((3, steps), np.nan)
        return cls(value, low, high, np.zeros(steps, bool), np.full((steps, members), np.nan, np.float32))


class Backtest(Struct, frozen=True):
    """Arrays have a row for every step of the history. Rows before `start` only warmed the plant up."""

    site: Site
    model: Model
    trained: tuple[int, int]  # the model's training period
    history: History
    start: int
    signals: Signals
    predicted: dict[str, Predicted]
    scores: dict[str, Floats]
    chances: dict[str, Floats]
    compliance: Compliance
    alerts: list[Alert]

    def active(self, kind: str, name: str) -> Bools:
        """For each row, the `active` of the alert as last published."""
        ups_and_downs, was_active = np.zeros(len(self.signals) + 1, np.int8), False
        for alert in self.alerts:
            if (alert.kind, alert.name) == (kind, name) and alert.active != was_active:
                row = step_of(parse_time(alert.time), self.site.step) - self.signals.first
                ups_and_downs[min(max(row, 0), len(self.signals))] += alert.active - was_active
                was_active = alert.active
        return np.cumsum(ups_and_downs[:-1]) > 0


def backtest(site: Site, bundle: Bundle | None, history: History, since: int | None = None) -> Backtest:
    """A device's record is run as it reached the device. The parts of a model that do not fit the site are left out."""
    steps = extent(site, history)
    tested = steps_between(site, steps, since)
    model = bundle.verified_model(site, in_part=True) if bundle else Model()
    collected, plant, alarms, unknown = (
        StepSignals(site, steps),
        Plant(site, model),
        Alarms(site),
        np.full(len(steps), np.nan),
    )
    run = Backtest(
        site,
        model,
        (bundle.manifest.trained_from, bundle.manifest.trained_until) if bundle else (0, 0),
        history,
        tested.start - steps.start,
        collected.signals,
        {name: Predicted.unknown(len(steps), len(spec.ensemble.members)) for name, spec in model.predictors.items()},
        {name: unknown.astype(np.float32) for name in model.detectors},
        {name: unknown.copy() for name, limit in site.limits.items() if limit.of in model.predictors},
        Compliance(site),
        [],
    )
    blocks = recorded_blocks(site, history) if history.is_as_recorded else history_blocks(site, history, steps)
    start = (tested.start - 1) * site.step
    for block in _cut_at(blocks, start):
        plant.alarms = alarms if block.start >= start or since is None else plant.alarms
        for progress in plant.advance(block):
            run.compliance.add(progress.scans)
            for outputs in progress.steps:
                rows, taken = collected.add(outputs.signals)
                for name, estimates in outputs.estimates.items():
                    for field in fields(Predicted):
                        getattr(run.predicted[name], field.name)[rows] = getattr(estimates, field.name)[taken]
                for whole, parts in (run.scores, outputs.scores), (run.chances, outputs.chances):
                    for name, part in parts.items():
                        whole[name][rows] = part[taken]
        if plant.failure:
            raise OutfallError(f"the model fails on this history: {describe_failure(plant.failure)}")
    run.compliance.add(plant.finish([one for one in history.lab_results(site) if one.known > block.end], progress))
    run.alerts.extend(alarms.take_alerts())
    return run


def _cut_at(blocks: Iterable[Block], time: int) -> Iterator[Block]:
    for block in blocks:
        row = (time - block.start) // block.scan
        yield from (block.rows(0, row), block.rows(row, len(block))) if 0 < row < len(block) else [block]
