"""What a limit means at a site: what it measures, over which local periods, and within which bounds."""

import math
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from typing import Any

from msgspec import Struct

from outfall.site import Limit, Site
from outfall.times import DAY, HOUR, MINUTE, WEEK, from_datetime, to_datetime

_DEADBAND = 0.02
_LONGEST = {None: 0, "day": DAY + HOUR, "week": WEEK + HOUR, "month": 31 * DAY + HOUR}
_TELLING = {None: 0, "day": 0.25, "week": 0.14, "month": 0.09}  # about six hours, a day and three days
_ROUNDING = 1e-9  # a mean of values at the limit may come out a hair past it
_FOR_EVER = 2**62


class Period(Struct, frozen=True):
    """From `start` until just before `end`: the window of a mean, or a stretch with the same bounds."""

    start: int
    end: int
    min: float
    max: float
    deadband: float
    telling: float  # the share of a window before which its mean so far says little

    def is_passed_by(self, value: Any) -> Any:
        """For a number or an array."""
        above = value > self.max + _ROUNDING * abs(self.max)
        return above if self.min == -math.inf else above | (value < self.min - _ROUNDING * abs(self.min))


class Permit:
    def __init__(self, site: Site, limit: Limit) -> None:
        self.site, self.limit = site, limit
        self.prediction = site.predictions.get(self.limit.of)
        self.tag = self.prediction.target if self.prediction else self.limit.of
        self.horizon = self.prediction.horizon if self.prediction else 0
        self.unit = self.limit.load.unit if self.limit.load else site.tags[self.tag].unit
        self.is_sparse = bool(limit.over) or site.tags[self.tag].is_lab  # measured now and then, not every step
        self.longest_window = _LONGEST[self.limit.over]
        self.on_steps = self._steps(limit.on_delay, min(5 * site.step, 15 * MINUTE) if self.prediction else 0)
        self.off_steps = self._steps(limit.off_delay, min(15 * site.step, HOUR))
        self._recent = Period(0, 0, 0, 0, 0, 0)

    def period(self, moment: int) -> Period:
        if not self._recent.start <= moment < self._recent.end:
            self._recent = self._period(moment)
        return self._recent

    def pieces(self, first: int, steps: int, ahead: int = 0) -> Iterator[tuple[slice, Period]]:
        """Cuts steps where a period ends. A step belongs where its middle is, `ahead` later for a forecast."""
        row = 0
        while row < steps:
            period = self.period(self._middle(first + row) + ahead)
            stop = min(steps, row + 1 + self.steps_left(first + row, period, ahead))
            yield slice(row, stop), period
            row = stop

    def steps_left(self, number: int, period: Period, ahead: int = 0) -> int:
        """How many steps of the period follow this one."""
        return (period.end - 1 - self._middle(number) - ahead) // self.site.step

    def _middle(self, number: int) -> int:
        return number * self.site.step - self.site.step // 2

    def _steps(self, chosen: int | None, default: int) -> int:
        return max(1, self.site.steps_in(default if chosen is None else chosen))

    def _period(self, moment: int) -> Period:
        limit, zone = self.limit, self.site.zone
        first, following = self._dates(to_datetime(moment, zone).date())
        start, end = (from_datetime(datetime.combine(day, time(), zone)) for day in (first, following))
        if not (limit.over or limit.seasons):
            start, end = -_FOR_EVER, _FOR_EVER
        lowest, highest = limit.bounds(first + (following - first) // 2)
        scale = min(abs(lowest) or math.inf, abs(highest) or math.inf, highest - lowest)
        deadband = limit.deadband
        if deadband is None:
            deadband = _DEADBAND * scale if math.isfinite(scale) else 0.0
        end = max(end, moment + 1)  # a clock that goes back across midnight repeats part of a date
        return Period(start, end, lowest, highest, deadband, _TELLING[limit.over])

    def _dates(self, day: date) -> tuple[date, date]:
        """The first day of the period, and of the next one."""
        if self.limit.over == "month":
            return day.replace(day=1), (day.replace(day=28) + timedelta(4)).replace(day=1)
        if self.limit.over == "week":
            first = day - timedelta(day.weekday() if self.limit.week_starts == "monday" else day.isoweekday() % 7)
            return first, first + timedelta(7)
        return day, day + timedelta(1)
