"""What a record of errors says about the members' weights and the interval's width."""

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Floats
from outfall.engine.prediction.spec import DEGRADED, MEMBERS, SPREAD, TRUTH, VALUE

COVERAGE = 0.9
NORMAL_MARGIN = 1.645  # standard deviations that hold 90% of a normal distribution

# Sizes of ten typical normal errors. They steady the margin of a short record, and are outvoted by a long one.
_TYPICAL_SCORES = np.array([0.06, 0.19, 0.32, 0.45, 0.6, 0.76, 0.93, 1.15, 1.44, 1.96])
_OUTLIER = 3.0  # times the usual error; a result that every member misses by more counts as if they missed by this


class Blend(Struct, frozen=True):
    weights: Floats
    margin: float  # half the interval, in spreads
    # The shares that missed by more than nine in ten did in training: of the latest results, and of thrice as many.
    misses: tuple[float, float]


class Memory(Struct, frozen=True):
    """How a record is read. All are counts of its rows."""

    half_life: float  # for the weights
    margin_half_life: float  # shorter, since the size of errors changes faster than which member is best
    caution: float  # the evidence that the starting weights are worth
    latest: int  # the rows that `misses` looks at


def blend_weights(errors: Floats, prior: Floats, caution: float, importance: Floats | None = None) -> Floats:
    """Non-negative weights with a sum of 1 that make the blend's squared error least, pulled towards `prior`.

    `errors` has a column for each member. A member whose prior is 0 stays at 0.
    """
    importance = np.ones(len(errors)) if importance is None else importance
    sizes = np.sqrt(np.mean(errors**2, axis=1))
    usual = np.sort(sizes)[len(sizes) * 3 // 4] if len(sizes) else 0
    if not usual:
        return prior / float(prior.sum())
    errors = errors / np.maximum(usual, sizes / _OUTLIER)[:, None]
    products = (errors.T * importance) @ errors
    least = max(products.diagonal().min() / importance.sum(), 1e-9)
    weights, used = np.zeros(len(prior)), np.flatnonzero(prior)
    while True:
        penalty = np.diag(caution * least * prior.mean() / prior[used])
        solved = np.linalg.solve(products[np.ix_(used, used)] + penalty, np.ones(len(used)))
        if solved.min() >= 0:
            weights[used] = solved / solved.sum()
            return weights
        used = np.delete(used, solved.argmin())


def warp(values: Floats, non_negative: bool) -> Floats:
    """To the scale on which errors are measured."""
    return np.sqrt(np.maximum(values, 0)) if non_negative else values


class Judge:
    """Turns a record into a blend."""

    def __init__(self, prior: Floats, non_negative: bool, memory: Memory, trained: Floats) -> None:
        self._prior, self._non_negative, self._memory = prior, non_negative, memory
        self._trained_margin = _margin(self._scores(trained), np.ones(len(trained)))

    def blend(self, record: Floats) -> Blend:
        memory, scores = self._memory, self._scores(record)
        ages = np.arange(len(record))[::-1]
        errors = (record[:, MEMBERS:] - record[:, TRUTH, None]).astype(float)
        missed = (scores > self._trained_margin) & (record[:, DEGRADED] == 0)  # retraining mends no probe
        latest, longer = (int(np.count_nonzero(missed[-rows:])) / rows for rows in (memory.latest, 3 * memory.latest))
        return Blend(
            blend_weights(errors, self._prior, memory.caution, 0.5 ** (ages / memory.half_life)),
            _margin(scores, 0.5 ** (ages / memory.margin_half_life)),
            (latest, longer),
        )

    def _scores(self, record: Floats) -> Floats:
        truth, value = (warp(record[:, column], self._non_negative) for column in (TRUTH, VALUE))
        scores: Floats = np.abs(truth - value) / record[:, SPREAD]
        return scores


def _margin(scores: Floats, importance: Floats) -> float:
    """A weighted conformal quantile: the result to come counts as the largest score, with a small weight."""
    total = importance.sum()
    doubt = 1 / (1 + (total / 20) ** 2)
    scores = np.concatenate((scores, _TYPICAL_SCORES))
    order = scores.argsort()
    ranks = np.concatenate((importance, np.full(len(_TYPICAL_SCORES), doubt)))[order].cumsum()
    return max(float(np.interp(COVERAGE * (ranks[-1] + 0.25), ranks, scores[order])), 1e-3)
