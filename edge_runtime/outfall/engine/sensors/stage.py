"""The engine's first stage: blocks to signals."""

from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Block, Bools, Condition, Fault, Ints, Mark, Signals
from outfall.engine.delays import LONG_AGO, streak
from outfall.engine.profile import TagProfile
from outfall.engine.sensors.alerts import AlertState, SensorAlerts
from outfall.engine.sensors.holding import Held, NewestSamples
from outfall.engine.sensors.pauses import Pauses, PauseState
from outfall.site import Site

_GLITCH_STEPS = 2  # bad readings for no longer than this only hold the last good one


class SensorState(Struct):
    held: Held
    samples: NewestSamples
    pauses: PauseState
    in_service_for: Ints
    alerts: AlertState


class Sensors:
    def __init__(self, site: Site, profiles: Mapping[str, TagProfile]) -> None:
        self._site = site
        tags = site.tags.values()
        self._lab_columns = {name: column for column, name in enumerate(site.tags) if site.tags[name].is_lab}
        self._is_sensor = np.array([not tag.is_lab for tag in tags])
        self._on_change = np.array([tag.on_change for tag in tags])
        stale_after = [site.stale_after(name) for name in site.tags]
        self._stale_steps = np.array([LONG_AGO if span is None else span // site.step for span in stale_after])
        self._first_word_steps = np.where(stale_after == np.array(None), site.usual_stale_after // site.step, LONG_AGO)
        self._pauses = Pauses(site)
        self._alerts = SensorAlerts(site, self._stale_steps)
        self.memory = int(self._stale_steps[self._stale_steps < LONG_AGO].max(initial=0)) + 1
        self.state = SensorState(
            Held.nothing(len(tags)),
            NewestSamples(),
            self._pauses.fresh_state(),
            np.full(len(tags), LONG_AGO),
            self._alerts.fresh_state(),
        )

    def advance(self, block: Block) -> tuple[Signals, list[Condition]]:
        state = self.state
        held = state.held.through(block)
        state.held = held.last()
        faults = self._faults(held)
        paused = self._pauses.paused(state.pauses, block, np.where(faults, np.nan, held.value))
        faults = self._with_maintenance(faults, held, paused) * self._is_sensor
        values = np.where(faults, np.nan, held.value)
        state.samples.write_into(values, block, self._site, self._lab_columns)
        times = np.arange(block.first, block.first + len(block)) * self._site.step
        measured = np.where(paused, np.nan, block.values)
        wet = self._pauses.wet(state.pauses, values)
        signals = Signals(block.first, times, values, measured, faults, wet, block.labs)
        return signals, self._alerts.conditions(state.alerts, faults, held.age)

    def _faults(self, held: Held) -> Ints:
        unheard = np.isnan(held.value)
        stale = (held.age > self._stale_steps) | (unheard & (held.age > self._first_word_steps))
        refused = (held.mark != 0) & (stale | (held.age > np.where(self._on_change, 0, _GLITCH_STEPS)))
        cause = np.where(held.mark == Mark.BAD, Fault.BAD, Fault.OUT_OF_RANGE)
        return np.where(refused, cause, np.where(stale, Fault.STALE, unheard * Fault.WAITING)).astype(np.uint8)

    def _with_maintenance(self, faults: Ints, held: Held, paused: Bools) -> Ints:
        """A value that was read during maintenance is not held after it."""
        in_service_for = streak(~paused, self.state.in_service_for)
        self.state.in_service_for = in_service_for[-1].copy()
        waiting = (held.age >= in_service_for) & (in_service_for <= self._stale_steps) & ~self._on_change
        return np.where(paused, Fault.MAINTENANCE, np.where(waiting, Fault.WAITING, faults)).astype(np.uint8)
