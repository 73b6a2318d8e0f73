"""What the device would have said about a history."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from outfall.bundle import Bundle
from outfall.engine.alarms import Alarms
from outfall.engine.blocks import Block, Bools, Floats, Signals
from outfall.engine.grid import step_of
from outfall.engine.pipeline import BLOCK_STEPS, Engine
from outfall.protocol.messages import Alert
from outfall.site import Site
from outfall.times import parse_time
from outfall_training.history import History
from outfall_training.steps import join_signals, rows_before, to_block


class Predicted(Struct, frozen=True):
    """A prediction's estimates over a whole history."""

    value: Floats
    low: Floats
    high: Floats
    degraded: Bools
    members: Floats


class Backtest(Struct, frozen=True):
    """Arrays have a row for every step of the history. Rows before `start` only warmed the engine up."""

    site: Site
    bundle: Bundle
    history: History
    start: int
    signals: Signals
    predicted: dict[str, Predicted]
    scores: dict[str, Floats]
    chances: dict[str, Floats]
    alerts: list[Alert]

    def active(self, kind: str, name: str) -> Bools:
        """For each row, the `active` of the alert as last published."""
        ups_and_downs, was_active = np.zeros(len(self.signals), np.int8), False
        for alert in self.alerts:
            if (alert.kind, alert.name) == (kind, name):
                row = step_of(parse_time(alert.time), self.site.step) - self.signals.first
                ups_and_downs[row] += alert.active - was_active
                was_active = alert.active
        return np.cumsum(ups_and_downs) > 0


def backtest(site: Site, bundle: Bundle, history: History, since: int | None = None) -> Backtest:
    block = to_block(site, history)
    start = rows_before(since, site, block.first, block.first + len(block) - 1)
    engine, alarms = Engine(site, bundle.verified_model(site)), Alarms()
    estimates: dict[str, list[tuple[Floats, Floats, Floats, Bools, Floats]]] = {name: [] for name in site.predictions}
    scores: dict[str, list[Floats]] = {name: [] for name in site.detectors}
    chances: dict[str, list[Floats]] = {}

    def run(rows: Block, alerting: bool) -> Iterator[Signals]:
        for part in rows.split(BLOCK_STEPS):
            outputs = engine.advance(part)
            if alerting:
                alarms.advance(outputs.signals.times, outputs.conditions)
            for name, e in outputs.estimates.items():
                estimates[name].append((e.value, e.low, e.high, e.degraded, e.members))
            for name, score in outputs.scores.items():
                scores[name].append(score)
            for name, chance in outputs.chances.items():
                chances.setdefault(name, []).append(chance)
            yield outputs.signals

    phases = run(block.rows(0, start), alerting=False), run(block.rows(start, len(block)), alerting=True)
    signals = join_signals(block, (part for phase in phases for part in phase))
    return Backtest(
        site,
        bundle,
        history,
        start,
        signals,
        {name: Predicted(*map(np.concatenate, zip(*parts, strict=True))) for name, parts in estimates.items()},
        {name: np.concatenate(parts) for name, parts in scores.items()},
        {name: np.concatenate(parts) for name, parts in chances.items()},
        alarms.take_alerts(),
    )
