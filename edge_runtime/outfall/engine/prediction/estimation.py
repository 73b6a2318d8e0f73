"""What learning estimates: a Kalman filter for each member, the members' weights, and the interval's width."""

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Floats, Ints
from outfall.engine.prediction.spec import DEGRADED, MEASURED, MEMBERS, SPREAD, VALUE, FilterSpec, FilterState

COVERAGE = 0.9
NORMAL_MARGIN = 1.645  # standard deviations that hold 90% of a normal distribution

# The filter's limits, in standard deviations of the innovation. Noise alone all but never reaches the first two, and
# the last is chosen. Lower ones follow a real change sooner, and a mistyped result further.
_LARGEST_INNOVATION, _LARGE_INNOVATION, _LASTING_BIAS = 5.0, 3.0, 1.3
_BIAS_GAIN = 0.15  # four large innovations in a row then pass _LASTING_BIAS
_UNSEEN_VARIANCE = 0.5  # chosen: more noise for a result whose inputs were not seen, so that it moves the level less
_UNTRACKED_DRIFT = 0.3  # chosen: the share of the fast level's variance that the filter is taken to leave unexplained

# The sizes of ten typical normal errors: the midpoints of a half-normal distribution's deciles.
_PRIOR_SCORES = np.array([0.06, 0.19, 0.32, 0.45, 0.6, 0.76, 0.93, 1.15, 1.44, 1.96])
_PRIOR_HALVED_AT = 20  # outcomes; by then two real errors lie beyond the 90th percentile
_NEXT_WEIGHT = 0.25  # chosen: the weight of the unknown next error. Strict conformal prediction has 1, and is wider
_LARGEST_ERROR = 3.0  # chosen: times the upper quartile, so that no mistyped result decides the weights


def to_error_scale(values: Floats, non_negative: bool) -> Floats:
    """Errors in a concentration grow with its level, and those in its square root much less."""
    return np.sqrt(np.maximum(values, 0)) if non_negative else values


def filter_update(spec: FilterSpec, state: FilterState, time: int, value: float, outputs: Floats | None) -> FilterState:
    """One step of a robust, adaptive Kalman filter, for all members at once.

    In standard units, a result is: the graph's answer + coefficients · features + a fast level + a slow level + noise.
    The coefficients are constant, so their part is Bayesian linear regression. Each level is an Ornstein-Uhlenbeck
    process, which decays towards 0 between samples however far apart those are.

    The innovation is clipped (Huber's method), since one wild result may be mistyped. Two large ones in a row are an
    upset: the fast level's variance is inflated, so that it follows. A lasting bias means that the plant has changed,
    and inflates the slow level's.

    `outputs` are the graph's at the sampling time. Without them, only the levels and the intercept learn.
    """
    members, size = state.mean.shape
    decay = np.ones((members, size))
    decay[:, -2:] = np.exp(-abs(time - state.time) / spec.drift_time)
    mean, covariance = state.mean * decay, state.covariance * decay[:, :, None] * decay[:, None, :]
    covariance[:, [-2, -1], [-2, -1]] += spec.drift * (1 - decay[:, -2:] ** 2)
    noise = spec.noise
    if outputs is None:
        outputs, noise = np.zeros(members + size - 2), noise + (mean[:, :-3] ** 2).sum(axis=1) + _UNSEEN_VARIANCE
        outputs[-1] = 1  # the constant feature
    regressors = np.append(outputs[members:], (1.0, 1.0))
    error = _standardise(spec, value) - outputs[:members] - mean @ regressors
    variance = covariance @ regressors @ regressors + noise
    innovation = error / np.sqrt(variance)
    bias = state.bias + _BIAS_GAIN * (innovation.clip(-_LARGE_INNOVATION, _LARGE_INNOVATION) - state.bias)
    confirmed = np.minimum(innovation * np.sign(bias), state.innovation * np.sign(bias)).clip(0)
    covariance[:, -2, -2] += variance * np.maximum((confirmed / _LARGE_INNOVATION) ** 2 - 1, 0)
    covariance[:, -1, -1] += variance * np.where(np.abs(bias) > _LASTING_BIAS, confirmed**2, 0)
    cross_covariance = covariance @ regressors
    deviation = np.sqrt(cross_covariance @ regressors + noise)
    gain = cross_covariance / deviation[:, None]
    mean = mean + gain * (error / deviation).clip(-_LARGEST_INNOVATION, _LARGEST_INNOVATION)[:, None]
    return FilterState(time, mean, covariance - gain[:, :, None] * gain[:, None, :], innovation, bias)


def filter_predict(spec: FilterSpec, state: FilterState, times: Ints, outputs: Floats) -> tuple[Floats, Floats]:
    """Each member's answer about each time, and the first member's standard deviation on its own scale."""
    members = len(state.mean)
    decay = np.exp(-np.abs(times - state.time)[:, None, None] / spec.drift_time)
    features = outputs[:, members:]
    standard = outputs[:, :members] + features @ state.mean[:, :-2].T + (decay * state.mean[:, -2:]).sum(axis=2)
    scaled = standard * spec.scale + spec.centre
    # Squaring a predicted root would be biased low: the mean of a square is the squared mean plus the variance.
    unexplained = (spec.noise + _UNTRACKED_DRIFT * spec.drift[:, 0]) * spec.scale**2
    values = np.where(spec.rooted, np.maximum(scaled, 0) ** 2 + unexplained, scaled)
    regressors = np.concatenate((features, decay[:, 0]), axis=1)
    variance = (regressors @ state.covariance[0] * regressors).sum(axis=1) + (1 - decay[:, 0] ** 2) @ spec.drift[0]
    # The second member ignores the time of day, so it differs most from the first at hours that are never sampled.
    variance += (standard[:, 0] - _standardise(spec, values[:, 1, None])[:, 0]) ** 2
    return values, np.sqrt(variance + spec.noise[0]) * spec.scale[0]


def _standardise(spec: FilterSpec, value: Floats | float) -> Floats:
    standard: Floats = (np.where(spec.rooted, np.maximum(value, 0) ** 0.5, value) - spec.centre) / spec.scale
    return standard


class Blend(Struct, frozen=True):
    weights: Floats
    margin: float  # half the interval, in spreads
    # The share of recent errors above training's 90th percentile: in a short window, and in one three times as long.
    miss_rates: tuple[float, float]


class BlendSettings(Struct, frozen=True):
    """All are counts of outcomes."""

    half_life: float  # of an outcome's say in the weights
    margin_half_life: float  # shorter, since the size of errors changes faster than which member is best
    prior_strength: float  # what the starting weights are worth
    miss_window: int


class BlendCalibrator:
    """Finds the blend that the latest outcomes call for."""

    def __init__(self, prior: Floats, non_negative: bool, settings: BlendSettings, trained: Floats) -> None:
        self._prior, self._non_negative, self._settings = prior, non_negative, settings
        self._trained_margin = _conformal_margin(self._scores(trained), np.ones(len(trained)))

    def blend(self, outcomes: Floats) -> Blend:
        settings, scores, ages = self._settings, self._scores(outcomes), np.arange(len(outcomes))[::-1]
        errors = (outcomes[:, MEMBERS:] - outcomes[:, MEASURED, None]).astype(float)
        missed = (scores > self._trained_margin) & (outcomes[:, DEGRADED] == 0)  # retraining mends no probe
        short, long = (int(missed[-rows:].sum()) / rows for rows in (settings.miss_window, 3 * settings.miss_window))
        weights = blend_weights(errors, self._prior, settings.prior_strength, 0.5 ** (ages / settings.half_life))
        return Blend(weights, _conformal_margin(scores, 0.5 ** (ages / settings.margin_half_life)), (short, long))

    def _scores(self, outcomes: Floats) -> Floats:
        """The nonconformity scores: each error's size, in spreads."""
        measured, value = (to_error_scale(outcomes[:, column], self._non_negative) for column in (MEASURED, VALUE))
        scores: Floats = np.abs(measured - value) / outcomes[:, SPREAD]
        return scores


def blend_weights(errors: Floats, prior: Floats, prior_strength: float, importance: Floats | None = None) -> Floats:
    """Stacked regression: non-negative weights with a sum of 1 that make the blend's squared error least.

    `errors` has a column for each member. With C as their products, the best weights are in proportion to C⁻¹·1 (Bates
    and Granger's combination of forecasts). A ridge penalty pulls them towards `prior`, and a member whose prior is 0
    stays at 0. While any weight is negative, the lowest is dropped and the rest are solved again.
    """
    importance = np.ones(len(errors)) if importance is None else importance
    sizes = np.sqrt(np.mean(errors**2, axis=1))
    usual = np.sort(sizes)[len(sizes) * 3 // 4] if len(sizes) else 0
    if not usual:
        return prior / float(prior.sum())
    errors = errors / np.maximum(usual, sizes / _LARGEST_ERROR)[:, None]
    products = (errors.T * importance) @ errors
    least = max(products.diagonal().min() / importance.sum(), 1e-9)
    weights, used = np.zeros(len(prior)), np.flatnonzero(prior)
    while True:
        penalty = np.diag(prior_strength * least * prior.mean() / prior[used])
        solved = np.linalg.solve(products[np.ix_(used, used)] + penalty, np.ones(len(used)))
        if solved.min() >= 0:
            weights[used] = solved / solved.sum()
            return weights
        used = np.delete(used, solved.argmin())


def _conformal_margin(scores: Floats, importance: Floats) -> float:
    """Weighted conformal prediction: the 90th percentile of the scores, with the next one taken to be the largest.

    Typical scores are mixed in to steady it while there are few real ones. Their weight falls as those accumulate.
    """
    prior_weight = 1 / (1 + (importance.sum() / _PRIOR_HALVED_AT) ** 2)
    scores = np.concatenate((scores, _PRIOR_SCORES))
    order = scores.argsort()
    ranks = np.concatenate((importance, np.full(len(_PRIOR_SCORES), prior_weight)))[order].cumsum()
    return max(float(np.interp(COVERAGE * (ranks[-1] + _NEXT_WEIGHT), ranks, scores[order])), 1e-3)
