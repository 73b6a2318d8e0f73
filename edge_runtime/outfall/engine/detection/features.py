"""How far each sensor is from what was expected of it, in units of how far it usually is."""

from itertools import pairwise
from typing import Self

import numpy as np
from msgspec import Struct, field
from numpy.lib.stride_tricks import sliding_window_view

from outfall.engine.blocks import Floats
from outfall.engine.detection.spec import FORECASTS, RESIDUALS, TO_BASELINE, FeatureSpec, QuantileWindow

CYCLE_DAYS = 7  # so that every day of the week counts once
_LEAST_DAYS = 3  # the fewest whose median ignores one odd day
_MOST_SLOTS = 96  # samples of a day; the cycle is smooth over 15 minutes
_LEAST_COVER = 0.8  # of a day, for it to count. Chosen: a longer gap would flatten its shape
_SHRINKAGE = 6  # chosen: with less, noise is learnt as a cycle; with more, weak cycles stay in the residuals


class RollingQuantile(Struct):
    """It costs nothing on most steps, since it is sampled and refreshed by the step's number."""

    samples: Floats  # the oldest first
    level: Floats  # one row

    @classmethod
    def filled(cls, window: QuantileWindow, level: Floats) -> Self:
        row = level[None].astype(np.float32)
        return cls(row.repeat(window.count, axis=0), row)

    def advance(self, window: QuantileWindow, first: int, series: Floats, fallback: Floats | None = None) -> Floats:
        """The level at each row of `series`, or one row that holds for them all. `fallback` stands in for NaN."""
        skip = -first % window.stride
        if skip >= len(series):
            return self.level
        fresh = series[skip :: window.stride]
        if fallback is not None:
            fresh = np.where(np.isnan(fresh), fallback, fresh)
        samples = np.concatenate([self.samples, fresh], dtype=np.float32)
        self.samples = samples[-window.count :].copy()
        period = window.stride * window.refresh
        due = -first % period
        if due >= len(series):
            return self.level
        if len(series) == 1:  # the live case, at a fraction of the cost
            self.level = quantile(self.samples.T, window.quantile, window.least).T[None]
            return self.level
        windows = sliding_window_view(samples[1 + due // window.stride :], window.count, axis=0)[:: window.refresh]
        levels = np.concatenate([self.level, quantile(windows, window.quantile, window.least)])
        self.level = levels[-1:].copy()
        return levels[np.arange(period - due, period - due + len(series)) // period]

    def forget(self, sensors: list[int]) -> None:
        self.level = self.level.copy()  # callers may still hold the old one
        self.samples[:, sensors] = self.level[:, sensors] = np.nan


class DailyCycle(Struct):
    """It is fitted again at each midnight, UTC, to the past week, so that it follows the seasons."""

    cycle: Floats  # step of the day × sensor. It is 0 at midnight, so that a new cycle makes no jump
    samples: Floats  # a ring buffer of CYCLE_DAYS × slots rows

    @classmethod
    def starting_with(cls, cycle: Floats) -> Self:
        slots = len(cycle) // slot_steps(len(cycle))
        return cls(cycle, np.full((CYCLE_DAYS * slots, cycle.shape[1]), np.nan, np.float32))

    def advance(self, first: int, values: Floats) -> Floats:
        """What the time of day adds to each row."""
        day, phase = len(self.cycle), first % len(self.cycle)
        if phase + len(values) > day:
            starts = [0, *range(day - phase, len(values), day), len(values)]
            return np.concatenate([self.advance(first + a, values[a:b]) for a, b in pairwise(starts)])
        if not phase:
            self.cycle = fit_daily_cycle(self.samples.reshape(CYCLE_DAYS, -1, values.shape[1]), self.cycle)
        stride = day * CYCLE_DAYS // len(self.samples)
        if (skip := -first % stride) < len(values):
            slot, fresh = (first + skip) // stride % len(self.samples), values[skip::stride]
            self.samples[slot : slot + len(fresh)] = fresh
        return self.cycle[phase : phase + len(values)]


class Features(Struct):
    """Values pass through `without_cycle`, `residuals` and `scales`, each of which carries its own state."""

    daily_cycle: DailyCycle | None = field(name="rhythm")
    recent: Floats  # the values that the lags reach back to
    sizes: Floats  # of the last two steps' residuals
    baseline: RollingQuantile
    background: RollingQuantile
    scale: RollingQuantile

    @classmethod
    def cold(cls, spec: FeatureSpec) -> Self:
        unknown = np.full(len(spec.scales), np.nan)
        return cls(
            None if spec.daily_cycle is None else DailyCycle.starting_with(spec.daily_cycle),
            np.tile(unknown, (spec.lags.max(), 1)),
            np.full((2, *spec.scales.shape), np.nan),
            RollingQuantile.filled(spec.baseline, unknown),
            RollingQuantile.filled(spec.background, unknown),
            RollingQuantile.filled(spec.scale, spec.scales),
        )

    def without_cycle(self, first: int, values: Floats) -> Floats:
        return values if self.daily_cycle is None else values - self.daily_cycle.advance(first, values)

    def residuals(self, spec: FeatureSpec, first: int, values: Floats) -> Floats:
        """Step × sensor × residual. Each is the smallest of three steps in a row, so that no spike gets through."""
        baseline = self.baseline.advance(spec.baseline, first, values)
        offsets = values - baseline
        rows = baseline if len(baseline) == len(values) else baseline.repeat(len(values), axis=0)
        background = self.background.advance(spec.background, first, rows)
        joined = np.concatenate([self.recent, values])
        self.recent = joined[len(values) :]
        past = joined.take(np.arange(len(self.recent), len(joined))[:, None] - spec.lags, axis=0) - baseline[:, None]

        raw = np.empty((*values.shape, RESIDUALS))
        raw[..., :FORECASTS] = offsets[..., None] - (past.transpose(2, 0, 1) @ spec.filters).transpose(1, 0, 2)
        raw[..., TO_BASELINE] = offsets
        # The distance from the band between baseline and background: 0 for water that returns to how it was yesterday.
        raw[..., -1] = values - np.fmax(np.fmin(baseline, background), np.fmin(values, np.fmax(baseline, background)))

        sizes = np.concatenate([self.sizes, np.abs(raw)])
        self.sizes = sizes[-2:]
        lasting: Floats = np.copysign(np.minimum(np.minimum(sizes[2:], sizes[1:-1]), sizes[:-2]), raw)
        return lasting

    def scales(self, spec: FeatureSpec, first: int, residuals: Floats) -> Floats:
        found: Floats = np.maximum(self.scale.advance(spec.scale, first, np.abs(residuals), spec.scales), spec.floors)
        return found

    def forget(self, sensors: list[int]) -> None:
        """A probe that has been cleaned, calibrated or replaced reads differently, though the water is the same."""
        self.recent[:, sensors] = np.nan
        self.baseline.forget(sensors)
        self.background.forget(sensors)


def slot_steps(day_steps: int) -> int:
    """The steps between two samples of the daily cycle."""
    return next(n for n in range(-(-day_steps // _MOST_SLOTS), day_steps + 1) if day_steps % n == 0)


def fit_daily_cycle(days: Floats, fallback: Floats) -> Floats:
    """A robust seasonal decomposition of day × slot × sensor. A sensor with too few days keeps its `fallback`.

    Each day's linear trend and mean are taken off, which leaves its shape. The cycle is the median of the shapes,
    smoothed over three slots. It is then shrunk towards 0 by the ratio of its variance as an estimate to its own power
    (James-Stein shrinkage), so a sensor whose days disagree gets none.
    """
    changes = np.diff(days.astype(float), axis=1, prepend=days[:, :1])
    covered = np.isfinite(changes).mean(axis=1, keepdims=True) >= _LEAST_COVER
    changes = np.nan_to_num(changes)
    shapes = np.cumsum(changes - changes.mean(axis=1, keepdims=True), axis=1)
    shapes = np.where(covered, shapes - shapes.mean(axis=1, keepdims=True), np.nan).transpose(1, 2, 0)
    count = covered.sum(axis=(0, 1))
    usual = quantile(shapes, 0.5)
    usual = (np.roll(usual, 1, axis=0) + 2 * usual + np.roll(usual, -1, axis=0)) / 4
    noise = quantile(((shapes - usual[..., None]) ** 2).mean(axis=0), 0.5) / np.maximum(count - 1, 1)
    usual *= np.clip(1 - _SHRINKAGE * noise / np.maximum((usual**2).mean(axis=0), 1e-60), 0, 1)
    slots = np.arange(len(fallback)) * len(usual) / len(fallback)
    cycle = np.stack([np.interp(slots, np.arange(len(usual)), one, period=len(usual)) for one in usual.T], axis=1)
    return np.where(count >= _LEAST_DAYS, cycle - cycle[0], fallback).astype(np.float32)


def quantile(samples: Floats, share: float, least: int = 1) -> Floats:
    """Along the last axis, ignoring NaN. It is many times faster than numpy's `nanquantile`."""
    ordered = np.sort(samples.reshape(-1, samples.shape[-1]))
    known = (ordered == ordered).sum(axis=1)
    found: Floats = ordered[np.arange(len(ordered)), (known * share).astype(int)]
    found[known < least] = np.nan
    return found.reshape(samples.shape[:-1])
