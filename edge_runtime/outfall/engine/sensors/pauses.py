"""Maintenance and wet weather, with their settling times."""

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Block, Bools, Floats, Ints, Mark
from outfall.engine.delays import LONG_AGO, streak
from outfall.site import Site, Trigger


def trigger_tags(site: Site) -> set[str]:
    return {trigger.when for trigger in (*site.maintenance.values(), site.wet_weather) if trigger}


class PauseState(Struct):
    since_marked: Ints
    since_trigger: list[int]
    since_wet: int = LONG_AGO


class Pauses:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._settle = np.array([site.steps_in(site.settle(tag.settle)) for tag in site.tags.values()])
        triggers = trigger_tags(site)
        sensors = [name for name, tag in site.tags.items() if not tag.is_lab and name not in triggers]
        self._maintenance = [(entry, site.columns(entry.tags or sensors)) for entry in site.maintenance.values()]

    def fresh_state(self) -> PauseState:
        return PauseState(np.full(len(self._settle), LONG_AGO), [LONG_AGO] * len(self._maintenance))

    def paused(self, state: PauseState, block: Block, values: Floats) -> Bools:
        since_marked = streak(block.marks != Mark.MAINTENANCE, state.since_marked)
        state.since_marked = since_marked[-1].copy()
        paused = since_marked <= self._settle
        for index, (entry, columns) in enumerate(self._maintenance):
            holds, state.since_trigger[index] = self._holds(entry, values, state.since_trigger[index])
            paused[:, columns] |= holds[:, None]
        return paused

    def triggered(self, values: Floats) -> bool:
        return any(self._fires(entry, values).any() for entry, _ in self._maintenance)

    def wet(self, state: PauseState, values: Floats) -> Bools:
        if self._site.wet_weather is None:
            return np.zeros(len(values), bool)
        wet, state.since_wet = self._holds(self._site.wet_weather, values, state.since_wet)
        return wet

    def _holds(self, trigger: Trigger, values: Floats, since_before: int) -> tuple[Bools, int]:
        since = streak(~self._fires(trigger, values), since_before)
        return since <= self._site.steps_in(self._site.settle(trigger.settle)), int(since[-1])

    def _fires(self, trigger: Trigger, values: Floats) -> Bools:
        value = values[:, self._site.columns([trigger.when])[0]]
        above = 0 if trigger.above is None and trigger.below is None else trigger.above
        fires = np.zeros(len(value), bool)
        if above is not None:
            fires |= value > above
        if trigger.below is not None:
            fires |= value < trigger.below
        return fires
