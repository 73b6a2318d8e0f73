"""A limit on a prediction: the chance of a breach, from the prediction's interval."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from outfall.engine.blocks import Bools, Condition, Estimates, Floats, Gauge, Level, Signals
from outfall.engine.limits.permit import Bounds, Period, Permit
from outfall.engine.limits.series import Delays, RunningWindow, Samples, Slots, Stretch, with_last_known
from outfall.engine.limits.wording import Evidence, explain
from outfall.engine.stage import Outputs, Pace
from outfall.times import DAY, HOUR, MINUTE

_EXPECTED, _STILL_EXPECTED = 0.5, 0.35  # the chances between which an alarm holds
_STEEPNESS = math.log(19) / 2  # odds of 1 to 19 at the end of a 90% interval
_LASTING = 0.1  # the share of a prediction's error variance that no averaging removes
_SLOT = 15 * MINUTE  # every time zone's midnight ends one


class ForecastState(Struct):
    last_row: Floats
    slots: list[Slots]  # of the value, and of each end of its interval
    delays: Delays = field(default_factory=Delays)


class Outlook(Struct, frozen=True):
    """Steps of one period."""

    samples: Samples
    period: Period
    series: Floats  # the value, low and high that are held against the bounds
    chance: Floats
    levels: Any
    evidence: Callable[[int], Evidence]


class ForecastLimit:
    pace: Pace = "step"

    def __init__(self, permit: Permit) -> None:
        self.permit, site, limit = permit, permit.site, permit.limit
        self.name, self.memory = f"limits.{permit.name}.prediction", 2 * permit.window + permit.off_delay
        self.fingerprint: object = permit.fingerprint, limit.of, site.step
        self._columns = site.columns(permit.tags)
        self._narrowing = _narrowing(permit)
        self._windows: list[RunningWindow] = []
        self.state = ForecastState(np.full(len(permit.tags), np.nan), [Slots(_SLOT) for _ in range(3)])

    def advance(self, outputs: Outputs) -> list[Condition]:
        permit, signals = self.permit, outputs.signals
        if (estimates := outputs.estimates.get(permit.limit.of)) is None:  # the model has gone, and its alert stays
            return [Condition.unchanged("limit", permit.name)]
        outlooks = list(self.outlooks(signals, estimates))
        chances = [outlook.chance for outlook in outlooks]
        outputs.chances[permit.name] = chances[0] if len(chances) == 1 else np.concatenate(chances)
        conditions, start = [], 0
        for outlook in outlooks:
            if condition := self._judge(outlook, signals, estimates, start):
                conditions.append(condition)
            start += len(outlook.chance)
        return conditions

    def outlooks(self, signals: Signals, estimates: Estimates) -> Iterator[Outlook]:
        """A step belongs to the period that the middle of the time it is about is in."""
        permit, state, step = self.permit, self.state, self.permit.site.step
        table, is_whole = with_last_known(signals.values.take(self._columns, axis=1), state.last_row)
        state.last_row, none = table[-1].copy(), np.zeros(len(table), np.int8)
        series = np.array((estimates.value, estimates.low, estimates.high), float)
        tables = np.repeat(table[None], 3, axis=0)
        tables[:, :, 0] = series[0] + self._narrowing * (series - series[0])
        times, is_known = signals.times + permit.horizon - step // 2, ~np.isnan(series[0])
        value, low, high = (
            Samples(times, one, np.full(len(one), step), is_whole & is_known, none > 0, none) for one in tables
        )
        if not permit.window:
            for rows, period in permit.pieces(times):
                yield self._of_steps(value if len(times) == 1 else value[rows], tables[:, rows], period)
            return
        if not self._windows or self._windows[0].slots is not state.slots[0]:  # the state may have been restored
            self._windows = [RunningWindow(permit, slots) for slots in state.slots]
        for window in self._windows:
            window.tidy()
        for stretches in zip(
            *(one.add(part) for one, part in zip(self._windows, (value, low, high), strict=True)), strict=True
        ):
            yield self._of_window(*stretches)

    def _of_steps(self, samples: Samples, tables: Floats, period: Period) -> Outlook:
        permit = self.permit
        series = np.array([permit.quantity.values(table) for table in tables])
        chance = _chance(period.bounds, series) * ~permit.is_excused(samples.table, period)

        def evidence(row: int) -> Evidence:
            return _with_interval(
                Evidence("prediction", period, math.nan, float(period.bounds.excess(series[0, row]))),
                series[:, row],
                chance[row],
            )

        return Outlook(samples, period, series, chance, self._levels(chance), evidence)

    def _of_window(self, value: Stretch, low: Stretch, high: Stretch) -> Outlook:
        found, period, window = value.assessment, value.period, self._windows[0]
        series = np.array([one.assessment.figure for one in (value, low, high)]) + (found.outlook - found.figure)
        if self.permit.is_counted:  # errors do not average out of a count
            chance, levels = np.full(len(value.samples), np.nan), found.level
        else:
            chance = _chance(period.bounds, series) * ~found.is_excused
            levels = np.maximum(self._levels(chance) * found.is_telling, np.minimum(found.level, Level.WARNING))

        def evidence(row: int) -> Evidence:
            so_far = window.describe("prediction", value, row)
            return so_far if np.isnan(chance[row]) else _with_interval(so_far, series[:, row], chance[row])

        return Outlook(value.samples, period, series, chance, levels, evidence)

    def _levels(self, chance: Floats) -> Any:
        return np.where(chance > _EXPECTED, Level.ALARM, (chance > self.permit.limit.warn_at) * Level.WARNING)

    def _judge(self, outlook: Outlook, signals: Signals, estimates: Estimates, start: int) -> Condition | None:
        permit, samples, delays = self.permit, outlook.samples, self.state.delays
        if delays.is_clear(permit) and not np.count_nonzero(outlook.levels):
            return None
        is_clear: tuple[Bools, Bools] = (
            ~(outlook.chance >= permit.limit.warn_at / 2) & samples.is_trusted,
            ~(outlook.chance >= _STILL_EXPECTED) & samples.is_trusted,
        )
        if not (levels := delays.follow(permit, permit.forecast_delay, outlook.levels, is_clear, samples.durations)):
            return None

        def describe(row: int) -> tuple[str, dict[str, Any]]:
            drivers = [] if math.isnan(estimates.value[start + row]) else estimates.drivers(start + row)
            return explain(permit, outlook.evidence(row), int(outlook.levels[row]), drivers)

        value = np.where(np.isnan(outlook.chance + samples.table[:, 0]), np.nan, outlook.series[0])
        return Condition(
            "limit",
            permit.name,
            *levels,
            describe,
            gauge=Gauge(value, outlook.period.bounds.excess(value), permit.unit),
            times=signals.times[start : start + len(samples)],
            window=outlook.period.start if permit.limit.over else None,
            # A lab's breach may stand for days, and must not hide the next one. A probe's is the same breach.
            is_secondary=not permit.site.is_lab(permit.tag),
        )


def _with_interval(evidence: Evidence, series: Floats, chance: float) -> Evidence:
    low, high = sorted(series[1:].tolist())
    return replace(evidence, value=float(series[0]), low=low, high=high, chance=float(chance))


def _chance(bounds: Bounds, series: Floats) -> Floats:
    """On each side of the value, a logistic curve: its tails are heavier than normal, as those of errors are."""
    value = series[0]
    up, down = np.maximum(series[1], series[2]) - value, value - np.minimum(series[1], series[2])
    above = _chance_of_using(bounds.max - value, up, down) if bounds.max < math.inf else value * 0
    return above + _chance_of_using(value - bounds.min, down, up) if bounds.min > -math.inf else above


def _chance_of_using(margin: Floats, towards: Floats, away: Floats) -> Floats:
    """Of using up a margin, when the interval reaches so far towards the bound and away from it."""
    reach = np.maximum(np.where(margin > 0, towards, away), 1e-12)
    chance: Floats = 0.5 - 0.5 * np.tanh(_STEEPNESS * margin / reach)
    return chance


def _narrowing(permit: Permit) -> float:
    """The error of a window's predicted mean, as a share of one step's.

    Part of the error is a bias that lasts. The rest changes with each lab result, or within a few horizons.
    """
    tag = permit.site.tags[permit.tag]
    lasts = max(tag.lab_every or 0, DAY) if tag.is_lab else 3 * HOUR
    errors = permit.window / max(lasts, 2 * permit.horizon, permit.site.step)
    return math.sqrt(_LASTING + (1 - _LASTING) / max(errors, 1))
