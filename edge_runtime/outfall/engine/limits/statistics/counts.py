"""Statistics that are judged by how many samples are past a bound."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from outfall.engine.blocks import Floats, Level
from outfall.engine.limits.permit import Bounds, Period, Permit, Quantity
from outfall.engine.limits.statistics.means import Assessment

# Directive 91/271/EEC, Annex I, Table 3: the least number of samples in a year for which 1, 2, 3... may fail.
# Up to 350, they are the bounds of a binomial test, at the 5% level, of whether 95% of the effluent complies.
_UWWTD = (4, 8, 17, 29, 41, 54, 68, 82, 96, 111, 126, 141, 156, 172, 188, 204, 220, 236, 252, 269, 285, 301, 318,
          335, 351)  # fmt: skip
_EXACT = 1e-9  # keeps 0.95 × 20 from rounding up to a rank of 20


class Exceedances:
    """It warns when the last allowed one has been used, and alarms when the window is lost."""

    title, width = "exceedances", 2

    def __init__(self, permit: Permit, quantity: Quantity) -> None:
        self._permit = permit

    def terms(self, table: Floats, durations: Floats, period: Period, bounds: Bounds) -> list[Any]:
        excess = self._permit.excess(table, period)
        return [~np.isnan(excess), excess > 0]

    def assess(self, sums: Floats, share: Floats, previous: float, bounds: Bounds) -> Assessment:
        failed, allowed = sums[1], self._allowed(sums[0], share)
        level = np.where(failed > allowed, Level.ALARM, Level.WARNING * ((failed >= allowed) & (failed > 0)))
        return Assessment(failed, failed, failed - allowed, level, level == 0, np.ones(len(failed), bool))

    def remark(self, sums: Floats, share: float, bounds: Bounds) -> str:
        return f"{sums[1]:.0f} of {self._allowed(sums[:1], np.array([share]))[0]:.0f} allowed exceedances used"

    def _allowed(self, samples: Floats, share: Floats) -> Floats:
        """For the number of samples that the window is expected to end with."""
        if isinstance(allowed := self._permit.limit.allowed, int):
            return np.full(len(samples), float(allowed))
        return np.searchsorted(_UWWTD, _expected(samples, share), "right").astype(float)


class Percentile:
    """By nearest rank. The median of an even number of samples is half-way between the middle two."""

    width = 3

    def __init__(self, permit: Permit, quantity: Quantity) -> None:
        self._permit, self._quantity, name = permit, quantity, quantity.limit.statistic
        self._is_median = name == "median"
        self._fraction = 0.5 if self._is_median else float(name[1:]) / 100
        ending = (
            "th" if name[-2:-1] == "1" and "." not in name else {"1": "st", "2": "nd", "3": "rd"}.get(name[-1], "th")
        )
        self.title = "median" if self._is_median else f"{name[1:]}{ending} percentile"

    def terms(self, table: Floats, durations: Floats, period: Period, bounds: Bounds) -> list[Any]:
        values = self._quantity.values(table)
        is_past = bounds.excess(values) > 0
        return [~np.isnan(values), is_past & (values > bounds.max), is_past & (values < bounds.min)]

    def assess(self, sums: Floats, share: Floats, previous: float, bounds: Bounds) -> Assessment:
        """Its figure is the number of samples past a bound."""
        is_telling, is_rolling = share >= self._permit.telling, bool(self._permit.limit.rolling)
        now, at_end = self._room(sums, sums[0]), self._room(sums, sums[0] if is_rolling else _expected(sums[0], share))
        is_close = (now < 0) | (is_rolling & (now <= sums[0] / 100) & (sums[1] + sums[2] > 0))
        level = np.where(
            (at_end < 0) & (is_telling | (not is_rolling)), Level.ALARM, Level.WARNING * (is_close & is_telling)
        )
        past = sums[1] + sums[2]
        return Assessment(past, past, -now / np.maximum(sums[0] / 100, 1), level, ~is_close & (sums[0] > 0), is_telling)

    def remark(self, sums: Floats, share: float, bounds: Bounds) -> str:
        expected = sums[:1] if self._permit.limit.rolling else _expected(sums[:1], np.array([share]))
        past = sums[1] + sums[2]
        allowed = self._room(sums[:, None], expected)[0] + past
        return (
            f"{past:.0f} of {sums[0]:.0f} samples are past the limit, and {'about ' * (share < 1)}{allowed:.0f} may be"
        )

    def of(self, tables: Iterable[Floats]) -> float:
        stored, kind = bytearray(), "d"  # grows in place, so a year's readings are copied only once
        for part in map(self._quantity.values, tables):
            stored += part[~np.isnan(part)].tobytes()
            kind = part.dtype.char
        if not len(values := np.frombuffer(stored, kind)):
            return math.nan
        rank = int(self._rank(np.array(len(values))))
        ranks = [rank - 1, len(values) // 2] if self._is_median else [rank - 1]
        values.partition(ranks)
        return float(values[ranks].mean())

    def _rank(self, samples: Floats) -> Floats:
        rank: Floats = np.maximum(np.ceil(self._fraction * samples - _EXACT), 1)
        return rank

    def _room(self, sums: Floats, samples: Floats) -> Floats:
        """How many more may be past a bound, of so many samples in all."""
        rank, limit = self._rank(samples), self._permit.limit
        above = np.maximum(samples - rank, 0) - sums[1]
        below = (samples // 2 if self._is_median else rank - 1) - sums[2]
        has_max = limit.max is not None or any(season.max is not None for season in limit.seasons)
        has_min = limit.min is not None or any(season.min is not None for season in limit.seasons)
        room: Floats = np.minimum(above, below) if has_max and has_min else above if has_max else below
        return room


def _expected(samples: Floats, share: Floats) -> Floats:
    return np.round(samples / np.clip(share, 1e-9, 1))
