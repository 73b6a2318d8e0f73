"""The quantity that a limit is set on, in the rows of one period."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from outfall.engine.blocks import Bools, Floats
from outfall.engine.limits.means import is_telling, project
from outfall.engine.limits.permit import Period

_STEEPNESS = math.log(19) / 2  # odds of 1 to 19 at the end of a 90% interval


class Course:
    """`series` has a row of values and, for a prediction, rows of lows and highs."""

    def __init__(self, rows: slice, period: Period, series: Floats) -> None:
        self.rows, self.period, self._series = rows, period, series
        self.so_far: Floats = series[0]

    def outlook(self) -> Floats:
        """The series that are held against the bounds."""
        return self._series

    def if_telling(self, flags: Bools) -> Bools:
        return flags

    def facts(self, row: int) -> dict[str, Any]:
        return dict(zip(("value", "low", "high"), self.outlook()[:, row].tolist(), strict=False))

    def is_past(self, values: Floats) -> Bools:
        return self.if_telling(self.period.is_passed_by(values))

    def is_clear(self) -> Bools:
        period, so_far = self.period, self.so_far
        return (so_far <= period.max - period.deadband) & (so_far >= period.min + period.deadband)

    def chance(self) -> Floats:
        """On each side of the value, a logistic curve: its tails are heavier than normal, as those of errors are."""
        series, period = self.outlook(), self.period
        value = series[0]
        up, down = series[2] - value, value - series[1]
        above = _chance(period.max - value, up, down) if period.max < math.inf else value * 0
        return above + _chance(value - period.min, down, up) if period.min > -math.inf else above


class Window(Course):
    """Its series are means so far. `seen` counts steps, and `left` is how many follow the first row."""

    def __init__(self, rows: slice, period: Period, means: Floats, seen: Floats, left: int, previous: float) -> None:
        super().__init__(rows, period, means)
        self._seen, self._left, self._previous = seen, left, previous

    @cached_property
    def share(self) -> Floats:
        to_come = np.arange(self._left, self._left - len(self._seen), -1)
        share: Floats = self._seen / np.maximum(self._seen + to_come, 1)
        return share

    def outlook(self) -> Floats:
        return self._series + (project(self.so_far, self.share, self._previous, self.period) - self.so_far)

    def if_telling(self, flags: Bools) -> Bools:
        return flags & is_telling(self.so_far, self.share, self.period) if np.count_nonzero(flags) else flags

    def facts(self, row: int) -> dict[str, Any]:
        return super().facts(row) | {"so_far": float(self.so_far[row]), "final": bool(self.share[row] == 1)}


def _chance(margin: Floats, towards: Floats, away: Floats) -> Floats:
    """Of using up a margin, when the interval reaches so far towards the bound and away from it."""
    reach = np.maximum(np.where(margin > 0, towards, away), 1e-12)
    chance: Floats = 0.5 - 0.5 * np.tanh(_STEEPNESS * margin / reach)
    return chance
