"""The daily cycle, learnt again each midnight from the past week so that it follows the seasons."""

from itertools import pairwise

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Floats
from outfall.engine.detection.trailing import quantile

DAYS = 7
_LEAST_DAYS = 3
_MOST_SLOTS = 96
_LEAST_COVER = 0.8  # of a day, for it to count
_DOUBT = 6  # how much a disagreement between days counts against their cycle


def slot_steps(day_steps: int) -> int:
    """The steps between two samples of the cycle."""
    return next(n for n in range(-(-day_steps // _MOST_SLOTS), day_steps + 1) if day_steps % n == 0)


class Rhythm(Struct):
    cycle: Floats  # step of the day × sensor. It is 0 at midnight, so that a new cycle makes no jump
    samples: Floats  # a ring of DAYS × slots rows

    @classmethod
    def starting_with(cls, cycle: Floats) -> "Rhythm":
        slots = len(cycle) // slot_steps(len(cycle))
        return cls(cycle, np.full((DAYS * slots, cycle.shape[1]), np.nan, np.float32))

    def follow(self, first: int, values: Floats) -> Floats:
        """What the time of day adds to each row."""
        day = len(self.cycle)
        if (today := day - first % day) >= len(values):
            return self._follow_within_day(first, values)
        starts = [0, *range(today, len(values), day), len(values)]
        days = [self._follow_within_day(first + a, values[a:b]) for a, b in pairwise(starts)]
        return np.concatenate(days)

    def _follow_within_day(self, first: int, values: Floats) -> Floats:
        day, phase = len(self.cycle), first % len(self.cycle)
        if not phase:
            self.cycle = learn_cycle(self.samples.reshape(DAYS, -1, values.shape[1]), self.cycle)
        stride = day * DAYS // len(self.samples)
        if (skip := -first % stride) < len(values):
            slot, fresh = (first + skip) // stride % len(self.samples), values[skip::stride]
            self.samples[slot : slot + len(fresh)] = fresh
        return self.cycle[phase : phase + len(values)]


def learn_cycle(days: Floats, fallback: Floats) -> Floats:
    """The median of day × slot × sensor, shrunk by as much as the days differ; `fallback` where they are too few."""
    changes = np.diff(days.astype(float), axis=1, prepend=days[:, :1])
    covered = np.isfinite(changes).mean(axis=1, keepdims=True) >= _LEAST_COVER
    changes = np.nan_to_num(changes)
    shapes = np.cumsum(changes - changes.mean(axis=1, keepdims=True), axis=1)
    shapes = np.where(covered, shapes - shapes.mean(axis=1, keepdims=True), np.nan).transpose(1, 2, 0)
    count = covered.sum(axis=(0, 1))
    usual = quantile(shapes, 0.5)
    usual = (np.roll(usual, 1, axis=0) + 2 * usual + np.roll(usual, -1, axis=0)) / 4
    noise = quantile(((shapes - usual[..., None]) ** 2).mean(axis=0), 0.5) / np.maximum(count - 1, 1)
    usual *= np.clip(1 - _DOUBT * noise / np.maximum((usual**2).mean(axis=0), 1e-60), 0, 1)
    slots = np.arange(len(fallback)) * len(usual) / len(fallback)
    cycle = np.stack([np.interp(slots, np.arange(len(usual)), one, period=len(usual)) for one in usual.T], axis=1)
    return np.where(count >= _LEAST_DAYS, cycle - cycle[0], fallback).astype(np.float32)
