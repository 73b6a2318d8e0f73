"""Bayesian linear regression on top of a drifting level, for all members at once.

In standard units, a result is: the graph's answer + coefficients · features + a fast level + a slow level + noise.
"""

import numpy as np

from outfall.engine.blocks import Floats, Ints
from outfall.engine.prediction.spec import Belief, FilterSpec

_MOST_TRUSTED = 5.0  # standard deviations; a result that is further off moves the belief as if it were this far
_STARTLING = 3.0  # two such surprises in a row, the same way, are a real change of level and no slip of the pen


def standardise(spec: FilterSpec, value: float) -> Floats:
    standard: Floats = (np.where(spec.rooted, max(value, 0) ** 0.5, value) - spec.centre) / spec.scale
    return standard


def update(spec: FilterSpec, belief: Belief, time: int, value: float, outputs: Floats | None) -> Belief:
    """After a result. `outputs` are the graph's at its sampling time; without them only the level learns."""
    members, size = belief.mean.shape
    fade = np.ones((members, size))
    fade[:, -2:] = np.exp(-abs(time - belief.time) / spec.drift_time)
    mean, covariance = belief.mean * fade, belief.covariance * fade[:, :, None] * fade[:, None, :]
    covariance[:, [-2, -1], [-2, -1]] += spec.drift * (1 - fade[:, -2:] ** 2)
    noise = spec.noise
    if outputs is None:
        outputs, noise = np.zeros(members + size - 2), noise + (mean[:, :-3] ** 2).sum(axis=1) + 0.5
        outputs[-1] = 1  # the constant feature
    loads = np.append(outputs[members:], (1.0, 1.0))
    error = standardise(spec, value) - outputs[:members] - mean @ loads
    variance = covariance @ loads @ loads + noise
    surprise = error / np.sqrt(variance)
    confirmed = np.minimum(surprise * np.sign(belief.surprise), belief.surprise * np.sign(surprise))
    covariance[:, -2, -2] += variance * np.maximum((confirmed.clip(0) / _STARTLING) ** 2 - 1, 0)
    shared = covariance @ loads
    deviation = np.sqrt(shared @ loads + noise)
    gain = shared / deviation[:, None]
    mean = mean + gain * (error / deviation).clip(-_MOST_TRUSTED, _MOST_TRUSTED)[:, None]
    return Belief(time, mean, covariance - gain[:, :, None] * gain[:, None, :], surprise)


def answers(spec: FilterSpec, belief: Belief, times: Ints, outputs: Floats) -> tuple[Floats, Floats]:
    """Each member's answer about each time, and the first member's standard deviation on its own scale."""
    members = len(belief.mean)
    fade = np.exp(-np.abs(times - belief.time)[:, None, None] / spec.drift_time)
    features = outputs[:, members:]
    standard = outputs[:, :members] + features @ belief.mean[:, :-2].T + (fade * belief.mean[:, -2:]).sum(axis=2)
    linked = standard * spec.scale + spec.centre
    unexplained = (spec.noise + 0.3 * spec.drift[:, 0]) * spec.scale**2  # a mean is more than its mean root, squared
    loads = np.concatenate((features, fade[:, 0]), axis=1)
    variance = (loads @ belief.covariance[0] * loads).sum(axis=1) + (1 - fade[:, 0] ** 2) @ spec.drift[0]
    values = np.where(spec.rooted, np.maximum(linked, 0) ** 2 + unexplained, linked)
    return values, np.sqrt(variance + spec.noise[0]) * spec.scale[0]
