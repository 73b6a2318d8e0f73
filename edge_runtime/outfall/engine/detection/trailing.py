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

    def follow(self, window: Window, first: int, series: Floats) -> Floats:
        """The level at each row of `series`, or one row that holds for them all."""
        skip = -first % window.stride
        if skip >= len(series):
            return self.level
        samples = np.concatenate([self.samples, series[skip :: window.stride]], dtype=np.float32)
        self.samples = samples[-window.count :].copy()
        period = window.stride * window.refresh
        due = -first % period
        if due >= len(series):
            return self.level
        windows = sliding_window_view(samples[1 + due // window.stride :], window.count, axis=0)[:: window.refresh]
        levels = np.concatenate([self.level, quantile(windows, window.quantile, window.least)])
        self.level = levels[-1:].copy()
        return levels[np.arange(period - due, period - due + len(series)) // period]


def quantile(samples: Floats, share: float, least: int = 1) -> Floats:
    """Along the last axis, ignoring NaN. It is many times faster than numpy's `nanquantile`."""
    ordered = np.sort(samples.reshape(-1, samples.shape[-1]))
    known = (ordered == ordered).sum(axis=1)
    found: Floats = ordered[np.arange(len(ordered)), (known * share).astype(int)]
    found[known < least] = np.nan
    return found.reshape(samples.shape[:-1])
