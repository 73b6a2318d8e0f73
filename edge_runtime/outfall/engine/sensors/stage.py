"""The engine's first stage: blocks to signals."""

from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Block, Bools, Condition, Fault, Floats, Ints, Mark, Signals
from outfall.engine.delays import LONG_AGO, streak
from outfall.engine.profile import TagProfile
from outfall.engine.sensors.alerts import AlertState, SensorAlerts
from outfall.engine.sensors.holding import Held, NewestSamples
from outfall.engine.sensors.pauses import Pauses, PauseState
from outfall.engine.sensors.symptoms import Symptoms, SymptomState
from outfall.site import Site

_GLITCH_STEPS = 2  # bad readings for no longer than this only hold the last good one
_LONGEST_STUCK_MEMORY = 10_000


class SensorState(Struct):
    held: Held
    samples: NewestSamples
    pauses: PauseState
    in_service_for: Ints
    symptoms: SymptomState
    alerts: AlertState
    calm: bool = False  # every sensor was read in the last step, and no alert or delay is running


class Sensors:
    def __init__(self, site: Site, profiles: Mapping[str, TagProfile]) -> None:
        self._site = site
        tags = site.tags.values()
        self._lab_columns = {name: column for column, name in enumerate(site.tags) if site.tags[name].is_lab}
        self._is_sensor = np.array([not tag.is_lab for tag in tags])
        self._on_change = np.array([tag.on_change for tag in tags])
        stale_after = [site.stale_after(name) for name in site.tags]
        self._stale_steps = np.array([LONG_AGO if span is None else span // site.step for span in stale_after])
        self._first_word_steps = np.where(
            [span is None for span in stale_after], site.usual_stale_after // site.step, LONG_AGO
        )
        self._pauses = Pauses(site)
        self._alerts = SensorAlerts(site, self._stale_steps)
        self._symptoms = Symptoms(site, profiles)
        self._no_faults = np.zeros((1, len(tags)), np.uint8)
        stale, stuck = (int(n[n < LONG_AGO].max(initial=0)) for n in (self._stale_steps, self._symptoms.stuck_steps))
        self.memory = max(stale, min(stuck, _LONGEST_STUCK_MEMORY)) + 2
        self.state = SensorState(
            Held.nothing(len(tags)),
            NewestSamples(),
            self._pauses.fresh_state(),
            np.full(len(tags), LONG_AGO),
            self._symptoms.fresh_state(),
            self._alerts.fresh_state(),
        )

    def advance(self, block: Block) -> tuple[Signals, list[Condition]]:
        state = self.state
        if self._stays_calm(block):
            state.held.value = block.values.copy()
            self._alerts.rest(state.alerts)
            return self._signals(block, block.values.copy(), block.values, self._no_faults), []
        held = state.held.through(block)
        state.held = held.last()
        faults = self._faults(held)
        paused = self._pauses.paused(state.pauses, block, np.where(faults, np.nan, held.value))
        faults = self._with_maintenance(faults, held, paused) * self._is_sensor
        symptoms = self._symptoms.find(state.symptoms, np.where(faults, np.nan, held.value))
        faults[symptoms.stuck] = Fault.STUCK
        conditions = self._alerts.conditions(state.alerts, faults, held.age, symptoms)
        state.calm = not conditions and self._at_rest()
        measured = np.where(paused | symptoms.stuck, np.nan, block.values)
        return self._signals(block, np.where(faults, np.nan, held.value), measured, faults), conditions

    def _stays_calm(self, block: Block) -> bool:
        """The usual live step needs few of the checks."""
        return (
            self.state.calm
            and len(block) == 1
            and not np.count_nonzero(block.marks)
            and not self._pauses.triggered(block.values)
            and self._symptoms.passes(self.state.symptoms, block.values)
        )

    def _at_rest(self) -> bool:
        state = self.state
        back_in_service = (state.in_service_for > self._stale_steps) | self._on_change
        sound = (state.held.age == 0) & (state.held.mark == 0) & back_in_service
        return bool((sound | ~self._is_sensor).all()) and self._alerts.at_rest(state.alerts)

    def _signals(self, block: Block, values: Floats, measured: Floats, faults: Ints) -> Signals:
        self.state.samples.write_into(values, block, self._site, self._lab_columns)
        step = self._site.step
        times = np.arange(block.first * step, (block.first + len(block)) * step, step)
        return Signals(
            block.first, times, values, measured, faults, self._pauses.wet(self.state.pauses, values), block.labs
        )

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
