"""Bayesian linear regression on top of a drifting level, for all members at once.

In standard units, a result is: the graph's answer + coefficients · features + a fast level + a slow level + noise.
"""

import numpy as np

from outfall.engine.blocks import Floats, Ints
from outfall.engine.prediction.spec import Belief, FilterSpec

_MOST_TRUSTED = 5.0  # standard deviations; a result that is further off moves the belief as if it were this far

# One wild result may be a slip of the pen. Two startling ones in a row are an upset, and set the fast level free to
# follow. A longer run of surprises carries the bias past _SHIFTED: the plant has changed, and the slow level follows.
_STARTLING, _BIAS_GAIN, _SHIFTED = 3.0, 0.15, 1.3


def standardise(spec: FilterSpec, value: Floats | float) -> Floats:
    standard: Floats = (np.where(spec.rooted, np.maximum(value, 0) ** 0.5, value) - spec.centre) / spec.scale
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
    bias = belief.bias + _BIAS_GAIN * (surprise.clip(-_STARTLING, _STARTLING) - belief.bias)
    confirmed = np.minimum(surprise * np.sign(bias), belief.surprise * np.sign(bias)).clip(0)
    covariance[:, -2, -2] += variance * np.maximum((confirmed / _STARTLING) ** 2 - 1, 0)
    covariance[:, -1, -1] += variance * np.where(np.abs(bias) > _SHIFTED, confirmed**2, 0)
    shared = covariance @ loads
    deviation = np.sqrt(shared @ loads + noise)
    gain = shared / deviation[:, None]
    mean = mean + gain * (error / deviation).clip(-_MOST_TRUSTED, _MOST_TRUSTED)[:, None]
    return Belief(time, mean, covariance - gain[:, :, None] * gain[:, None, :], surprise, bias)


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
    # The second member knows no time of day, so the two part most at hours at which nobody takes samples.
    variance += (standard[:, 0] - standardise(spec, values[:, 1, None])[:, 0]) ** 2
    return values, np.sqrt(variance + spec.noise[0]) * spec.scale[0]
