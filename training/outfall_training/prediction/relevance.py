"""Finding, from the results alone, which inputs and lags matter, how noisy the lab is, and how the level drifts.

The model is the one that the device's Kalman filter runs. Its variances are those that make the results most likely,
under priors that let 20 results say little and 500 say much (automatic relevance determination).
"""

import numpy as np
from msgspec import Struct
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

from outfall.engine.blocks import Floats, Ints

CONSTANT = 0.3  # the variance of the intercept
SLOW_TIME = 100.0  # results

# Log-normal priors, as median and width, of: the inputs' part, the fast level, its time, the slow level, the noise.
_MEDIANS, _WIDTHS = np.log([0.2, 0.2, 4, 0.1, 0.3]), np.array([1.5, 1.5, 1, 1.5, 1.5])
_SOURCE_WIDTH, _KIND_WIDTH = 1.0, 0.8
_LEAST_NOISE = 1e-3
_TAME = 5.0  # standard deviations


class Layout(Struct, frozen=True):
    """For each feature: the input that it comes from, and what was done to it. Features that share either are alike."""

    source: Ints
    kind: Ints
    kind_medians: Floats  # the prior's, by kind
    inputs: int


class Relevance(Struct, frozen=True):
    """All variances are in the target's standard units."""

    features: Floats
    noise: float
    drift: tuple[float, float]
    drift_time: tuple[float, float]  # in results
    missed: Floats  # by how much each result is missed when it is left out


def find_relevance(features: Floats, layout: Layout, times: Floats, target: Floats) -> Relevance:
    """`times` count in usual intervals between results. A result that nothing explains is pulled in."""
    evidence = _Evidence(features.astype(float), layout, times, target.clip(-_TAME, _TAME))
    position = np.zeros(len(evidence.widths))
    for _ in range(3):
        bounds, options = [(-5, 5)] * len(position), {"maxiter": 25, "ftol": 1e-4}
        position = minimize(evidence.cost, position, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
        evidence.cost(position)
        tamed = evidence.missed.clip(-_TAME * evidence.deviation, _TAME * evidence.deviation)
        if np.array_equal(tamed, evidence.missed):
            break
        evidence.target = evidence.target + tamed - evidence.missed
    variances, fast, fast_time, slow, noise = evidence.unpack(position)
    return Relevance(variances, noise + _LEAST_NOISE, (fast, slow), (fast_time, SLOW_TIME), tamed)


class _Evidence:
    """The negative log posterior. A position counts each log variance in prior widths from its median."""

    def __init__(self, features: Floats, layout: Layout, times: Floats, target: Floats) -> None:
        self._features, self._layout, self.target = features, layout, target
        self._apart = np.abs(times[:, None] - times)
        self._slow = np.exp(-self._apart / SLOW_TIME)
        self._sources, kinds = int(layout.source.max()) + 1, len(layout.kind_medians)
        self._medians = np.concatenate((_MEDIANS, np.zeros(self._sources), np.log(layout.kind_medians)))
        self.widths = np.concatenate((_WIDTHS, np.full(self._sources, _SOURCE_WIDTH), np.full(kinds, _KIND_WIDTH)))

    def unpack(self, position: Floats) -> tuple[Floats, float, float, float, float]:
        layout, values = self._layout, np.exp(self._medians + position * self.widths)
        (signal, fast, fast_time, slow, noise), by_source, by_kind = np.split(values, [5, 5 + self._sources])
        return signal * by_source[layout.source] * by_kind[layout.kind] / layout.inputs, fast, fast_time, slow, noise

    def cost(self, position: Floats) -> tuple[float, Floats]:
        features, layout, target = self._features, self._layout, self.target
        variances, fast, fast_time, slow, noise = self.unpack(position)
        fast_part, slow_part, unit = fast * np.exp(-self._apart / fast_time), slow * self._slow, np.eye(len(target))
        covariance = (features * variances) @ features.T + fast_part + slow_part + CONSTANT
        factor = cho_factor(covariance + (noise + _LEAST_NOISE) * unit, check_finite=False)
        inverse = cho_solve(factor, unit, check_finite=False)
        pull = inverse @ target
        self.missed, self.deviation = pull / inverse.diagonal(), inverse.diagonal() ** -0.5
        slope = (inverse - np.outer(pull, pull)) / 2  # of the cost, by each cell of the covariance
        by_feature = (slope @ features * features).sum(axis=0) * variances
        fast_slope = slope * fast_part
        shared = by_feature.sum(), fast_slope.sum(), np.vdot(fast_slope, self._apart) / fast_time
        by_source = np.bincount(layout.source, by_feature)
        by_kind = np.bincount(layout.kind, by_feature, len(layout.kind_medians))
        gradient = np.concatenate((shared, (np.vdot(slope, slow_part), slope.trace() * noise), by_source, by_kind))
        cost = pull @ target / 2 + np.log(factor[0].diagonal()).sum() + position @ position / 2
        return float(cost), gradient * self.widths + position
