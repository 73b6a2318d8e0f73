"""What a window's samples add up to, for probes, lab results and predictions alike.

A statistic gives terms for each sample, and judges their sums. Even a percentile can be judged so: it is past a bound
when more than a certain number of samples are. A new kind is a class like those in means.py and counts.py.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np
from msgspec.structs import replace

from outfall.engine.blocks import Floats, Level
from outfall.engine.limits.permit import Period, Permit, Quantity
from outfall.engine.limits.statistics.counts import Exceedances, Percentile
from outfall.engine.limits.statistics.means import Assessment, GeometricMean, Mean, Removal, Statistic
from outfall.protocol.messages import PermitFigure
from outfall.times import format_time

__all__ = ["Assessment", "Tally"]


def _statistic(permit: Permit, quantity: Quantity) -> Statistic:
    limit = quantity.limit
    if limit.allowed is not None:
        return Exceedances(permit, quantity)
    if limit.statistic == "mean":
        return Removal(permit, quantity) if limit.removal_from else Mean(permit, quantity)
    return GeometricMean(permit, quantity) if limit.statistic == "geomean" else Percentile(permit, quantity)


class Tally:
    """A limit's statistic, and that of its `or`. Totals have a column for each moment.

    Their rows are the time seen, the number of samples, and then each statistic's own sums.
    """

    def __init__(self, permit: Permit) -> None:
        self.permit, self.statistic = permit, _statistic(permit, permit.quantity)
        is_apart = permit.other and permit.limit.allowed is None  # or else each sample meets the one or the other
        self._other = _statistic(permit, permit.other) if permit.other and is_apart else None
        self.is_ranked = isinstance(self.statistic, Percentile)
        self._own = slice(2, 2 + self.statistic.width)
        self.width = self._own.stop + (self._other.width if self._other else 0)

    def terms(self, table: Floats, durations: Floats, period: Period) -> Floats:
        table, durations = table.astype(float), durations.astype(float)
        is_sample = ~np.isnan(table[:, 0]) & (durations > 0)
        terms = [durations * is_sample, is_sample, *self.statistic.terms(table, durations, period, period.bounds)]
        if self._other and period.other_bounds:
            terms += self._other.terms(table, durations, period, period.other_bounds)
        stacked = np.array(terms)
        return np.where(np.isnan(stacked) | (durations <= 0), 0, stacked)

    def assess(self, totals: Floats, share: Floats, previous: float, period: Period) -> Assessment:
        """`share` is how much of the window has been seen, and `previous` is the figure of the one before."""
        found = self.statistic.assess(totals[self._own], share, previous, period.bounds)
        if not (self._other and period.other_bounds):
            return found
        met = self._other.assess(totals[self._own.stop :], share, math.nan, period.other_bounds).excess <= 0
        return replace(found, level=found.level * ~met, is_clear=found.is_clear | met, is_excused=met)

    def final(self, totals: Floats, period: Period) -> Assessment:
        """If the window closed now. From here on, `totals` are those of one moment."""
        return self.assess(totals[:, None], np.ones(1), math.nan, period)

    def value(self, totals: Floats, period: Period, tables: Callable[[], Iterable[Floats]]) -> float:
        """The statistic itself. `tables` has the samples, which only a percentile needs."""
        if isinstance(self.statistic, Percentile):
            return self.statistic.of(tables())
        return float(self.final(totals, period).figure[0])

    def remark(self, totals: Floats, share: float, period: Period) -> str:
        if self._other and (found := self.final(totals, period)).is_excused[0] and found.excess[0] > 0:
            return "it meets the limit's other condition"
        return self.statistic.remark(totals[self._own], share, period.bounds)

    def figure(self, totals: Floats, share: float, period: Period, end: int, value: float) -> PermitFigure:
        """As of `end`. It is final if that is the period's own."""
        permit, bounds = self.permit, period.bounds
        is_known = bool(totals[1] > 0) and not math.isnan(value)
        share = 1 if end >= period.end and not permit.limit.rolling else share
        if self.is_ranked:  # a median may lie between two samples
            is_past = bounds.excess(value) > 0
        else:  # the directive allows failures by the samples of the whole year
            seen = np.array([1 if permit.limit.allowed is None else share])
            is_past = self.assess(totals[:, None], seen, math.nan, period).level[0] == Level.ALARM
        start, stop = (end - permit.window, end) if permit.limit.rolling else (period.start, period.end)
        return PermitFigure(
            permit.name,
            format_time(start),
            format_time(stop),
            end >= period.end,
            float(f"{value:.6g}") if is_known else None,
            bool(is_past) if is_known else None,
            round(totals[1]),
            self.statistic.title,
            "samples" if permit.limit.allowed is not None else permit.unit,
            bounds.min if bounds.min > -math.inf else None,
            bounds.max if bounds.max < math.inf else None,
            self.remark(totals, share, period) if is_known else "",
        )
