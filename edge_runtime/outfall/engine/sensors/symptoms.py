"""Probes that go on sending, but not what the water does: stuck ones and spiking ones."""

from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Bools, Floats, Ints
from outfall.engine.delays import LONG_AGO, streak
from outfall.engine.profile import TagProfile
from outfall.engine.sensors.pauses import trigger_tags
from outfall.site import Site

SPIKE_STEPS = 2
_STUCK_TIMES_LONGER = 3  # than the longest flat spell in training
_LEAST_STUCK_STEPS, _LEAST_STUCK_READINGS = 30, 10


class SymptomState(Struct):
    recent: Floats  # as many values as come before the end of the longest spike
    flat_for: Ints


class Found(Struct, frozen=True):
    stuck: Bools
    flat_for: Ints
    spikes: Floats  # at the step that ends a spike, how far it went; otherwise 0


def excursions(values: Floats) -> Floats:
    """How far the step before each row was from the level on both sides, if those are alike; otherwise 0.

    The answer leaves out the first rows, which only give the level before.
    """
    before, peak, after = values[: -SPIKE_STEPS - 1], values[SPIKE_STEPS:-1], values[SPIKE_STEPS + 1 :]
    height = np.minimum(np.abs(peak - before), np.abs(peak - after))
    return np.where(np.abs(after - before) < height / 3, np.copysign(height, peak - after), 0)


def _stuck_steps(site: Site, name: str, profile: TagProfile | None) -> int:
    """The most steps for which a healthy probe's value stays the same."""
    tag = site.tags[name]
    if tag.stuck_after:
        return site.steps_in(tag.stuck_after)
    if profile is None or profile.longest_flat is None or tag.on_change:
        return LONG_AGO
    times = _STUCK_TIMES_LONGER * profile.longest_flat, _LEAST_STUCK_READINGS * profile.interval
    return max(site.steps_in(max(*times, site.stale_after(name) or 0)), _LEAST_STUCK_STEPS)


class Symptoms:
    def __init__(self, site: Site, profiles: Mapping[str, TagProfile]) -> None:
        triggers = trigger_tags(site)
        self.stuck_steps, self._spike = np.full(len(site.tags), LONG_AGO), np.full(len(site.tags), np.inf)
        for column, (name, tag) in enumerate(site.tags.items()):
            profile = None if tag.is_lab or name in triggers else profiles.get(name)
            self.stuck_steps[column] = _stuck_steps(site, name, profile)
            if profile and profile.spike:
                self._spike[column] = profile.spike
        self._sensors = sum(not tag.is_lab for tag in site.tags.values())

    def fresh_state(self) -> SymptomState:
        return SymptomState(np.full((SPIKE_STEPS + 1, len(self._spike)), np.nan), np.zeros((1, len(self._spike)), int))

    def find(self, state: SymptomState, values: Floats) -> Found:
        joined = np.concatenate([state.recent, values])
        flat_for = streak(values == joined[SPIKE_STEPS:-1], state.flat_for[0])
        state.recent, state.flat_for = joined[len(values) :].copy(), flat_for[-1:].copy()
        spikes = excursions(joined)
        return Found(flat_for > self.stuck_steps, flat_for, spikes * (np.abs(spikes) > self._spike))

    def passes(self, state: SymptomState, values: Floats) -> bool:
        """Takes one step in, if every sensor has a value that can be neither stuck nor the end of a spike."""
        jumps = np.abs(values - state.recent[-1])
        if np.count_nonzero(jumps <= self._spike) < self._sensors:
            return False
        flat_for = np.where(jumps, 0, state.flat_for + 1)
        if np.count_nonzero(flat_for > self.stuck_steps):
            return False
        state.recent, state.flat_for = np.concatenate([state.recent[1:], values]), flat_for
        return True
