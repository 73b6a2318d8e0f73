"""The mean over a day, week or month that has not ended yet, and the flow that may weight it."""

import math
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Floats
from outfall.engine.delays import hold, streak
from outfall.engine.limits.permit import Period, Permit
from outfall.times import DAY, HOUR

UNKNOWN_FLOW = 1e-9  # as a weight: nothing beside a known flow, and a plain mean without one
_LASTING = 0.1  # the share of a prediction's error variance that no averaging removes

Number = TypeVar("Number", float, Floats)


class Flows(Struct, frozen=True):
    now: Floats  # NaN while the meter is out: an alert can still rise then, but cannot end
    held: Floats  # the last known flow; a flow backwards counts as none

    @classmethod
    def after(cls, last: float, now: Floats) -> "Flows":
        held, unknown = np.maximum(now, 0), np.isnan(now)
        if np.count_nonzero(unknown):
            held = hold(held[:, None], streak(unknown, 0)[:, None], np.array([last]))[:, 0]
        return cls(now, held)


class Sums(Struct):
    """Of the current window."""

    start: int = 0
    end: int = 0
    totals: list[float] = []  # steps seen, their weight, and each series' weighted sum
    previous: float = math.nan  # the mean of the window before


def accumulate(sums: Sums, period: Period, series: Floats, weights: Floats | float) -> tuple[Floats, Floats]:
    """Takes a row for each series. Returns their means so far, and the number of steps seen so far."""
    if (sums.start, sums.end) != (period.start, period.end):
        follows = sums.end == period.start and sums.totals and sums.totals[1] > 0
        sums.previous = sums.totals[2] / sums.totals[1] if follows else math.nan
        sums.start, sums.end, sums.totals = period.start, period.end, [0.0] * (2 + len(series))
    terms = np.empty((2 + len(series), series.shape[1]))
    terms[0], terms[1], terms[2:] = 1, weights, series * weights
    np.copyto(terms, 0, where=np.isnan(series[0]))
    terms[:, 0] += sums.totals
    totals = terms.cumsum(axis=1)  # in sequence, so the sums do not depend on where blocks are split
    sums.totals = totals[:, -1].tolist()
    return totals[2:] / np.where(totals[1] > 0, totals[1], np.nan), totals[0]


def project(so_far: Number, share: Number, previous: float, period: Period) -> Number:
    """Where a mean will end, when `share` of its window has been seen.

    The rest is taken to be like the last window, but inside the limit. So the projection passes a bound only if the
    mean so far does.
    """
    if math.isnan(previous):
        return so_far
    return so_far + (1 - share) * (min(max(previous, period.min), period.max) - so_far)


def is_telling(so_far: Number, share: Number, period: Period) -> Any:
    """Whether enough of a window has been seen to raise an alert, or so much that the rest cannot undo it."""
    return (share >= period.telling) | (so_far * share > (period.max if period.max > 0 else math.inf))


def narrowing(permit: Permit) -> float:
    """The error of a window's predicted mean, as a share of one step's.

    Part of the error is a bias that lasts. The rest changes with each lab result, or within a few horizons.
    """
    tag = permit.site.tags[permit.tag]
    lasts = max(tag.lab_every or 0, DAY) if tag.is_lab else 3 * HOUR
    errors = permit.longest_window / max(lasts, 2 * permit.horizon, permit.site.step)
    return math.sqrt(_LASTING + (1 - _LASTING) / max(errors, 1))
