"""The mean over a day, week or month that has not ended yet."""

import math
from typing import TypeVar

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Floats
from outfall.engine.limits.permit import Period

TELLING_SHARE = 0.25  # of a window: before that, its mean so far says little
UNKNOWN_FLOW = 1e-9  # as a weight: nothing beside a known flow, and a plain mean without one

Number = TypeVar("Number", float, Floats)


class Sums(Struct):
    """Of the current window."""

    start: int = 0
    end: int = 0
    totals: list[float] = []  # steps seen, their weight, and each series' weighted sum
    previous: float = math.nan  # the mean of the window before


def project(so_far: Number, share: Number, previous: float, period: Period) -> Number:
    """Where a mean will end, when `share` of its window has been seen.

    The rest is taken to lie between the mean so far and the last window's, and nearer the former as the window goes on.
    A past breach is not held against this window, so the projection passes a bound only if the mean so far does.
    """
    if math.isnan(previous):
        return so_far
    return so_far + (1 - share) ** 2 * (min(max(previous, period.min), period.max) - so_far)


def accumulate(sums: Sums, period: Period, series: Floats, weights: Floats | float) -> tuple[Floats, Floats]:
    """Takes a row for each series. Returns their means so far, and the number of steps seen so far."""
    if sums.start != period.start:
        follows = sums.end == period.start and sums.totals and sums.totals[1] > 0
        sums.previous = sums.totals[2] / sums.totals[1] if follows else math.nan
        sums.start, sums.end, sums.totals = period.start, period.end, [0.0] * (2 + len(series))
    terms = np.empty((2 + len(series), series.shape[1]))
    terms[0], terms[1], terms[2:] = 1, weights, series * weights
    terms[:, np.isnan(series[0])] = 0
    terms[:, 0] += sums.totals
    totals = terms.cumsum(axis=1)
    sums.totals = totals[:, -1].tolist()
    return totals[2:] / np.where(totals[1] > 0, totals[1], np.nan), totals[0]
