"""Averaging the inputs as a composite sampler averages the water."""

import math
from typing import Self

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Floats, Signals
from outfall.engine.delays import hold, streak
from outfall.site import Site
from outfall.times import HOUR

_MARKS = 96  # in a window, whose start is rounded to the nearest of them
_WILD = 1e3  # standard deviations; more would use up the precision of the running sums


class WindowState(Struct):
    """Running sums of the weighted inputs, with the sum of the weights last."""

    sums: Floats
    marks: Floats  # the sums as they stood at the latest marks
    weight: float = math.nan


class Window(Struct, frozen=True):
    steps: int
    flow: int | None  # its column

    @classmethod
    def of(cls, site: Site, target: str) -> Self | None:
        """None for a grab sample, or a composite that fits into one step."""
        composite = site.tags[target].composite
        steps = round(composite.hours * HOUR / site.step) if composite else 0
        if not composite or steps < 2:
            return None
        return cls(steps, site.columns([composite.flow])[0] if composite.flow else None)

    def means(self, state: WindowState | None, signals: Signals, values: Floats) -> tuple[Floats, WindowState]:
        """For each row, the means over the window that ends there, or over as much of it as has been seen."""
        state = state or WindowState(np.zeros(values.shape[1] + 1), np.zeros((_MARKS + 2, values.shape[1] + 1)))
        flows = self._flows(state.weight, signals)
        weights = np.nan_to_num(flows, nan=1e-6).clip(1e-6)
        terms = np.hstack((values.clip(-_WILD, _WILD) * weights, weights))
        sums = np.vstack((state.sums, terms)).cumsum(axis=0)[1:]
        stride = -(-self.steps // _MARKS)
        marks = np.vstack((state.marks, sums[-signals.first % stride :: stride]))
        starts = np.arange(signals.first, signals.first + len(values)) - self.steps
        oldest_mark = (signals.first - 1) // stride - len(state.marks) + 1
        inside = sums - marks[(starts + stride // 2) // stride - oldest_mark]
        total = inside[:, -1:]
        means = np.divide(inside[:, :-1], total, out=values.copy(), where=total > 1e-9 * sums[:, -1:])
        return means, WindowState(sums[-1].copy(), marks[-len(state.marks) :].copy(), float(flows[-1, 0]))

    def _flows(self, last: float, signals: Signals) -> Floats:
        """A failed flow meter keeps its last reading, so the mean turns into one over time."""
        if self.flow is None:
            return np.ones((len(signals), 1))
        flows = signals.values[:, self.flow, None]
        return hold(flows, streak(np.isnan(flows), 0), np.array([last]))
