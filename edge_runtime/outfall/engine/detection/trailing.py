"""Trailing quantiles that cost nothing on most steps, since they are sampled and refreshed by the step's number."""

import numpy as np
from msgspec import Struct
from numpy.lib.stride_tricks import sliding_window_view

from outfall.engine.blocks import Floats
from outfall.engine.detection.spec import Window


class Trail(Struct):
    samples: Floats  # the oldest first
    level: Floats  # one row

    @classmethod
    def filled(cls, window: Window, level: Floats) -> "Trail":
        row = level[None].astype(np.float32)
        return cls(row.repeat(window.count, axis=0), row)

    def follow(self, window: Window, first: int, series: Floats, fallback: Floats | None = None) -> Floats:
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
        if len(series) == 1:
            self.level = quantile(self.samples.T, window.quantile, window.least).T[None]
            return self.level
        windows = sliding_window_view(samples[1 + due // window.stride :], window.count, axis=0)[:: window.refresh]
        levels = np.concatenate([self.level, quantile(windows, window.quantile, window.least)])
        self.level = levels[-1:].copy()
        return levels[np.arange(period - due, period - due + len(series)) // period]

    def forget(self, sensors: list[int]) -> None:
        self.level = self.level.copy()  # callers may still hold the old one
        self.samples[:, sensors] = self.level[:, sensors] = np.nan


def quantile(samples: Floats, share: float, least: int = 1) -> Floats:
    """Along the last axis, ignoring NaN. It is many times faster than numpy's `nanquantile`."""
    ordered = np.sort(samples.reshape(-1, samples.shape[-1]))
    known = (ordered == ordered).sum(axis=1)
    found: Floats = ordered[np.arange(len(ordered)), (known * share).astype(int)]
    found[known < least] = np.nan
    return found.reshape(samples.shape[:-1])
