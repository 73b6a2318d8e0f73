"""Means, and where they will end."""

import math
from typing import Any, Protocol

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Bools, Floats, Ints, Level
from outfall.engine.limits.permit import Bounds, Period, Permit, Quantity, removal


class Assessment(Struct, frozen=True):
    """A window as it stands at each of some moments."""

    figure: Floats  # so far
    outlook: Floats  # at the window's end
    excess: Floats  # of the figure
    level: Ints
    is_clear: Bools
    is_telling: Bools  # enough has been seen to raise an alert
    is_excused: Any = np.False_  # by the limit's `or`


class Statistic(Protocol):
    title: str
    width: int  # the number of its sums

    def terms(self, table: Floats, durations: Floats, period: Period, bounds: Bounds) -> list[Any]:
        """What each sample adds to each sum. NaN is nothing."""

    def assess(self, sums: Floats, share: Floats, previous: float, bounds: Bounds) -> Assessment: ...

    def remark(self, sums: Floats, share: float, bounds: Bounds) -> str:
        """What is left of the limit, in words."""


class Mean:
    """The rest of a window is projected to be like the last window, but inside the limit.

    So the projection passes a bound only if the mean so far does, and a spike at a window's start seldom alarms.
    """

    width, _MUST = 3, "average"

    def __init__(self, permit: Permit, quantity: Quantity) -> None:
        self._permit, self._quantity, limit = permit, quantity, quantity.limit
        self.title = "mean load" if limit.load else "flow-weighted mean" if limit.flow else "mean"

    def terms(self, table: Floats, durations: Floats, period: Period, bounds: Bounds) -> list[Any]:
        return _weighted(self._to_scale(self._quantity.values(table), bounds), self._quantity.weights(table, durations))

    def assess(self, sums: Floats, share: Floats, previous: float, bounds: Bounds) -> Assessment:
        scaled = outlook = self._scaled_figure(sums)
        figure = self._from_scale(scaled)
        is_telling = (share >= self._permit.telling) | self._is_lost(scaled, share, bounds)
        excess = bounds.excess(figure)
        if self._permit.limit.rolling:  # it has no end to wait for, so the warning is for coming close
            level = np.where(excess > 0, Level.ALARM, Level.WARNING) * (~bounds.is_clear(figure) & ~np.isnan(figure))
            return Assessment(figure, figure, excess, level * is_telling, bounds.is_clear(figure), is_telling)
        if not math.isnan(previous):
            rest = self._to_scale(np.clip(previous, bounds.min, bounds.max), bounds)
            outlook = scaled + (1 - share) * (rest - scaled)
        level = np.where(bounds.excess(self._from_scale(outlook)) > 0, Level.ALARM, Level.WARNING)
        level *= (excess > 0) & is_telling
        return Assessment(figure, self._from_scale(outlook), excess, level, bounds.is_clear(figure), is_telling)

    def remark(self, sums: Floats, share: float, bounds: Bounds) -> str:
        scaled, over = self._scaled_figure(sums[:, None]), self._permit.limit.over
        figure = float(self._from_scale(scaled)[0])
        if not (over and share < 1 and math.isfinite(figure)):
            return ""
        if self._is_lost(scaled, np.array([share]), bounds)[0]:
            return f"the rest of the {over} cannot undo it"
        is_upper = bounds.max - figure <= figure - bounds.min
        bound = self._to_scale(np.array([bounds.max if is_upper else bounds.min]), bounds)
        rest = self._from_scale((bound - share * scaled) / (1 - share))[0]
        if not is_upper and rest <= 0 < bounds.min:
            return ""
        amount = f"{'under' if is_upper else 'over'} {float(f'{rest:.3g}'):.10g} {self._permit.unit}".rstrip()
        return f"the rest of the {over} must {self._MUST} {amount}"

    def _scaled_figure(self, sums: Floats) -> Floats:
        return _mean(sums)

    def _to_scale(self, values: Floats, bounds: Bounds) -> Floats:
        """The scale on which samples are averaged."""
        return values

    def _from_scale(self, scaled: Floats) -> Floats:
        return scaled

    def _is_lost(self, scaled: Floats, share: Floats, bounds: Bounds) -> Bools:
        """Even nothing at all in the rest of the window would not undo it."""
        highest = float(self._to_scale(np.array(bounds.max), bounds)) if bounds.max > 0 else 0
        return scaled * share > (highest if highest > 0 else math.inf)


class GeometricMean(Mean):
    """A count of 0 is taken as 1, since one zero would otherwise make the whole window's mean 0."""

    _MUST = "have a geometric mean"

    def __init__(self, permit: Permit, quantity: Quantity) -> None:
        super().__init__(permit, quantity)
        self.title = self.title.replace("mean", "geometric mean")

    def _to_scale(self, values: Floats, bounds: Bounds) -> Floats:
        # Under a limit of 1 or less, 1 would be no small value.
        zero = 1.0 if bounds.scale > 1 else bounds.scale / 100
        return np.log(np.where(values <= 0, zero, values))

    def _from_scale(self, scaled: Floats) -> Floats:
        return np.exp(np.minimum(scaled, 700))


class Removal(Mean):
    """Of the two means, not the mean of each day's removal: 40 CFR 133.101(j)."""

    width = 6

    def __init__(self, permit: Permit, quantity: Quantity) -> None:
        super().__init__(permit, quantity)
        self.title = "removal"

    def terms(self, table: Floats, durations: Floats, period: Period, bounds: Bounds) -> list[Any]:
        quantity, weights = self._quantity, self._quantity.weights(table, durations)
        return _weighted(quantity.effluent(table), weights) + _weighted(quantity.influent(table), weights)

    def _scaled_figure(self, sums: Floats) -> Floats:
        return removal(_mean(sums[:3]), _mean(sums[3:]))

    def _is_lost(self, scaled: Floats, share: Floats, bounds: Bounds) -> Bools:
        lost: Bools = scaled * share + 100 * (1 - share) < bounds.min
        return lost


def _weighted(values: Floats, weights: Floats) -> list[Any]:
    """The last is a count, which is exact: when the weights have all left a rolling window, their sum is not."""
    weights = weights * ~np.isnan(values)
    return [values * weights, weights, weights > 0]


def _mean(sums: Floats) -> Floats:
    mean: Floats = sums[0] / np.where((sums[2] > 0) & (sums[1] > 0), sums[1], np.nan)
    return mean
