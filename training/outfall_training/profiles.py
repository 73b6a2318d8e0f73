"""Measuring how each tag behaved in training."""

import numpy as np

from outfall.engine.blocks import Floats, Ints, Signals
from outfall.engine.profile import TagProfile
from outfall.site import Site


def profile_tags(site: Site, signals: Signals) -> dict[str, TagProfile]:
    """A tag with fewer than two readings gets no profile."""
    profiles = {}
    for column, (name, tag) in enumerate(site.tags.items()):
        if tag.is_lab:
            results = {lab.result.sampled: lab.result.value for lab in signals.labs if lab.result.tag == name}
            times, values = np.array(list(results), np.int64), np.array(list(results.values()))
        else:
            read = ~np.isnan(signals.measured[:, column])
            times, values = signals.times[read], signals.measured[read, column]
        if len(times) > 1:
            profiles[name] = _profile(np.sort(times), values)
    return profiles


def _profile(times: Ints, values: Floats) -> TagProfile:
    low, median, high = np.quantile(values, [0.005, 0.5, 0.995]).tolist()
    return TagProfile(low, high, median, int(np.median(np.diff(times))))
