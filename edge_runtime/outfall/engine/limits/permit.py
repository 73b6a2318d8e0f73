"""What a limit means at a site: what it measures, over which local periods, and within which bounds."""

import math
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from typing import Any

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Floats, Gauge, Ints, Level
from outfall.site import Limit, Site
from outfall.times import DAY, HOUR, MINUTE, from_datetime, to_datetime

_DEADBAND = 0.02  # of the bound: about a good probe's noise
_WORTH_TELLING = 0.05  # of the bound: a smaller change does not refresh an alarm
_ROUNDING = 1e-6  # a value at the limit may come out a hair past it, since a window keeps 32 bits
_UNKNOWN_FLOW = 1e-9  # as a weight: nothing beside a known flow, and a plain mean without one
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_DAYS = {"day": 1, "week": 7, "month": 31, "quarter": 92, "year": 366}
_FOR_EVER = 2**62


def just_past(value: Any, side: Any) -> Any:
    """What `>x` counts as, or a reading off the scale: enough to pass a limit of exactly x."""
    return value + side * (10 * _ROUNDING * abs(value) + 1e-12)


class Bounds(Struct, frozen=True):
    """The methods take a number or an array."""

    min: float
    max: float
    deadband: float
    scale: float

    @classmethod
    def of(cls, limit: Limit, day: date) -> "Bounds":
        lowest, highest = limit.bounds(day)
        scale = min(abs(lowest) or math.inf, abs(highest) or math.inf, highest - lowest)
        deadband = _DEADBAND * scale if math.isfinite(scale) else 0.0
        return cls(lowest, highest, deadband if limit.deadband is None else limit.deadband, scale if deadband else 1.0)

    def excess(self, value: Any) -> Any:
        """Above 0 if the value is past a bound."""
        above, below = value - self.max - _ROUNDING * abs(self.max), self.min - _ROUNDING * abs(self.min) - value
        return np.maximum(above, below) / (_WORTH_TELLING * self.scale)

    def is_clear(self, value: Any) -> Any:
        return (value <= self.max - self.deadband) & (value >= self.min + self.deadband)


class Period(Struct, frozen=True):
    """A calendar window, or else a stretch with the same bounds."""

    start: int
    end: int
    bounds: Bounds
    other_bounds: Bounds | None  # of the limit's `or`

    @property
    def is_in_force(self) -> bool:
        return self.bounds.max < math.inf or self.bounds.min > -math.inf


class Quantity:
    """What is held against a pair of bounds, from a table whose columns are the permit's tags."""

    def __init__(self, limit: Limit, tag: str, tags: list[str]) -> None:
        self.limit, self._column = limit, tags.index(tag)
        self._flow, self._influent = (
            None if one is None else tags.index(one) for one in (limit.flow, limit.removal_from)
        )

    def values(self, table: Floats) -> Floats:
        if self._influent is None:
            return self.effluent(table)
        return removal(self.effluent(table), self.influent(table))

    def effluent(self, table: Floats) -> Floats:
        return self._as_load(table, self._column)

    def influent(self, table: Floats) -> Floats:
        return self._as_load(table, self._influent or 0)

    def weights(self, table: Floats, durations: Floats) -> Floats:
        if self._flow is None or self.limit.load:
            return durations
        flows: Floats = np.nan_to_num(np.maximum(table[:, self._flow], 0), nan=_UNKNOWN_FLOW)
        return durations * flows

    def _as_load(self, table: Floats, column: int) -> Floats:
        """A flow backwards counts as none."""
        if self.limit.load is None or self._flow is None:
            return table[:, column]
        load: Floats = table[:, column] * np.maximum(table[:, self._flow], 0) * self.limit.load.factor
        return load


def removal(effluent: Floats, influent: Floats) -> Floats:
    """In percent. With nothing in the influent, it is not known."""
    percent: Floats = 100 * (1 - effluent / np.where(influent > 0, influent, np.nan))
    return percent


class Permit:
    def __init__(self, site: Site, name: str) -> None:
        self.site, self.name = site, name
        self.limit = limit = site.limits[name]
        prediction = site.predictions.get(limit.of)
        self.tags = site.tags_of(limit)  # the columns of its tables
        self.tag = self.tags[0]
        self.horizon = prediction.horizon if prediction else 0
        # A number of samples is not something that a prediction of every step can use up.
        self.is_predicted = prediction is not None and limit.allowed is None
        self.unit = "%" if limit.removal_from else limit.load.unit if limit.load else site.tags[self.tag].unit
        self.is_counted = limit.allowed is not None or limit.statistic not in ("mean", "geomean")
        self.gauge_unit = "samples past the limit" if self.is_counted else self.unit
        self.quantity, self.other = Quantity(limit, self.tag, self.tags), None
        if other := limit.other_condition():
            self.other = Quantity(other, self.tag if other.of == limit.of else other.of, self.tags)
        self.window = limit.rolling or (_DAYS[limit.over] * DAY + HOUR if limit.over else 0)  # at its longest
        # The share of a window before which its figure says little: six hours of a day, three days of a month.
        self.telling = 0.25 * (DAY / max(self.window - HOUR, DAY)) ** 0.3
        self.forecast_delay = min(5 * site.step, 15 * MINUTE) if limit.on_delay is None else limit.on_delay
        self.off_delay = min(15 * site.step, HOUR) if limit.off_delay is None else limit.off_delay
        self.highest = int(Level[limit.severity.upper()])
        sources = site.with_inputs(self.tags)
        self.fingerprint = (
            [(tag, site.tags[tag].unit_key, site.is_lab(tag), site.tags[tag].formula) for tag in sources],
            self.window,
        )
        self._recent: Period | None = None

    def period(self, moment: int) -> Period:
        """The one that starts at this moment, or before it."""
        if self._recent is None or not self._recent.start <= moment < self._recent.end:
            self._recent = self._period(moment)
        return self._recent

    def pieces(self, times: Ints) -> Iterator[tuple[slice, Period]]:
        """Cuts times, which are in order, where a period ends. A reading at its very end is its last."""
        row = 0
        while row < len(times):
            period = self.period(int(times[row]) - 1)
            stop = len(times) if times[-1] <= period.end else int(times.searchsorted(period.end, "right"))
            yield slice(row, stop), period
            row = stop

    def gauge(self, figures: Floats, excess: Floats) -> Gauge:
        return Gauge(figures, figures if self.is_counted else excess, self.gauge_unit)

    def is_excused(self, table: Floats, period: Period) -> Any:
        """Which samples meet the limit's `or`."""
        if self.other is None or period.other_bounds is None:
            return np.False_
        return period.other_bounds.excess(self.other.values(table)) <= 0

    def excess(self, table: Floats, period: Period) -> Floats:
        """Above 0 for each sample that fails."""
        excess: Floats = period.bounds.excess(self.quantity.values(table))
        return np.where(self.is_excused(table, period), np.minimum(excess, 0), excess) if self.other else excess

    def _period(self, moment: int) -> Period:
        limit, zone = self.limit, self.site.zone
        day = to_datetime(moment, zone).date()
        first, following = self._dates(day)
        for edge in limit.starts, limit.ends and min(limit.ends, following) + timedelta(1):
            if edge and first < edge < following:
                first, following = (edge, following) if edge <= day else (first, edge)
        start, end = (from_datetime(datetime.combine(one, time(), zone)) for one in (first, following))
        if not (self.window or limit.seasons or limit.starts or limit.ends):
            start, end = -_FOR_EVER, _FOR_EVER
        middle = first + (following - first) // 2
        other = Bounds.of(self.other.limit, middle) if self.other else None
        # A clock that goes back across midnight repeats part of a date.
        return Period(start, max(end, moment + 1), Bounds.of(limit, middle), other)

    def _dates(self, day: date) -> tuple[date, date]:
        """The first day of the period, and of the next one."""
        if months := _MONTHS.get(self.limit.over or ""):
            first = day.replace(month=(day.month - 1) // months * months + 1, day=1)
            return first, (first + timedelta(31 * months)).replace(day=1)
        if self.limit.over == "week":
            first = day - timedelta(day.weekday() if self.limit.week_starts == "monday" else day.isoweekday() % 7)
            return first, first + timedelta(7)
        return day, day + timedelta(1)
