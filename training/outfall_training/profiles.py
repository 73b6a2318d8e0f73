"""Measuring how each tag behaved in training."""

import numpy as np
from msgspec.structs import replace

from outfall.engine.blocks import Floats, Ints, Signals
from outfall.engine.delays import streak
from outfall.engine.profile import TagProfile
from outfall.engine.sensors.symptoms import SPIKE_STEPS, excursions
from outfall.site import Site
from outfall.times import WEEK

_MOST_STATES = 3  # a tag with no more values than this is a state, not a measurement
_RESTING_SHARE = 0.2  # of readings at the lowest value, like a rain gauge's or a standby pump's
_SPIKE_IN_JUMPS = 5  # the least height of a spike, in usual jumps from one reading to the next
_SPIKE_MARGIN = 1.5  # over the height that training saw about once a fortnight


def profile_tags(site: Site, signals: Signals) -> dict[str, TagProfile]:
    """A tag with fewer than two readings gets no profile."""
    profiles = {}
    for column, (name, tag) in enumerate(site.tags.items()):
        times: Ints
        if tag.is_lab:
            results = {lab.result.sampled: lab.result.value for lab in signals.labs if lab.result.tag == name}
            times, values = np.array(list(results), np.int64), np.array(list(results.values()))
        else:
            read = ~np.isnan(signals.measured[:, column])
            times, values = signals.times[read], signals.measured[read, column]
        if len(times) > 1:
            profiles[name] = _profile(np.sort(times), values)
            if not tag.is_lab and len(np.unique(values)) > _MOST_STATES:
                profiles[name] = _with_habits(profiles[name], values, signals.values[:, column], site.step)
    return profiles


def _profile(times: Ints, values: Floats) -> TagProfile:
    low, median, high = np.quantile(values, [0.005, 0.5, 0.995]).tolist()
    return TagProfile(low, high, median, int(np.median(np.diff(times))))


def _with_habits(profile: TagProfile, readings: Floats, held: Floats, step: int) -> TagProfile:
    """How flat and how spiky the probe was while it was taken to be healthy."""
    rests = np.mean(readings == readings.min()) >= _RESTING_SHARE
    longest_flat = (int(streak(held[1:] == held[:-1], 0).max()) + 1) * step
    jumps = np.abs(np.diff(readings))
    heights = np.sort(np.abs(excursions(held)))[::-1] if len(held) > SPIKE_STEPS + 1 else np.zeros(1)
    fortnightly = heights[min(np.isfinite(held).sum() * step // (2 * WEEK), len(heights) // 100)]
    spike = max(_SPIKE_IN_JUMPS * np.quantile(jumps[jumps > 0], 0.9), _SPIKE_MARGIN * fortnightly)
    return replace(profile, longest_flat=None if rests else longest_flat, spike=float(spike))
