"""What the three methods share: the default one for lab results, the default one for an analyser, and the classic."""

from typing import Protocol

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Floats, Ints
from outfall.engine.graphs import Graph
from outfall.engine.prediction.spec import AnalyserSpec, Calendar, InputsSpec, LabSpec
from outfall.site import Site
from outfall.times import DAY, HOUR, WEEK
from outfall_training.export import GraphBuilder
from outfall_training.learners import spread_evenly
from outfall_training.prediction.truths import Truths

_RUNG_RATIO = 4
_WEEKEND = (5, 6)
_CHECKED_ROWS = 1000
_DAY_PARTS = 96
_UNSAMPLED = 0.8  # the share by which the variance of errors is taken to be larger at hours that no sample is near


class Task(Struct, frozen=True):
    site: Site
    name: str
    steps: int  # in the history
    truths: Truths
    inputs: InputsSpec  # with no moving averages and no calendar
    non_negative: bool

    @property
    def target(self) -> str:
        return self.site.predictions[self.name].target

    @property
    def horizon(self) -> int:
        return self.site.steps_in(self.site.predictions[self.name].horizon)

    @property
    def interval(self) -> int:
        """The usual time between truths."""
        return int(np.median(np.diff(self.truths.time)))

    def half_lives(self, longest: float | None = None, rungs: int = 5) -> tuple[float, ...]:
        """In steps. By default they span what water spends in a plant, as far as the history can show that."""
        longest = max(min(longest or max(32 * HOUR / self.site.step, 6), self.steps / 25), 2)
        ladder = (longest / _RUNG_RATIO**rung for rung in reversed(range(rungs)))
        return tuple(half_life for half_life in ladder if half_life >= 0.75)

    def calendar(self, harmonics: int, each_day: bool) -> Calendar:
        """As much of it as the history has seen repeat."""
        span = self.steps * self.site.step
        harmonics = min(harmonics, DAY // self.site.step // 3) if span >= 4 * DAY else 0
        if each_day and span >= 14 * WEEK:
            return Calendar(harmonics, tuple((day,) for day in range(7)))
        return Calendar(harmonics, (_WEEKEND,) if span >= 2 * WEEK else ())

    def widening(self, truths: Truths) -> Floats | None:
        """Grab samples say little about errors at other times of day, so the interval is wider there."""
        tag, step = self.site.tags[self.target], self.site.step
        if not tag.is_lab or tag.composite or step >= DAY:
            return None
        parts = (np.arange(_DAY_PARTS)[:, None] + 0.5) * DAY / _DAY_PARTS
        apart = (parts + self.horizon * step - truths.time + DAY / 2) % DAY - DAY / 2
        near = np.exp(-0.5 * (apart / max(HOUR, step)) ** 2).sum(axis=1)
        widening: Floats = np.sqrt(1 + _UNSAMPLED / (1 + near))
        return widening

    def fixed_learning(self, truths: Truths, members: int) -> LabSpec | AnalyserSpec:
        """For members that the device leaves as they are."""
        if self.site.tags[self.target].is_lab:
            return LabSpec(self.interval, int(truths.time[-1]))
        return AnalyserSpec(int(truths.time[-1]) // self.site.step, np.zeros(members), 1.0)


class Fit(Struct, frozen=True):
    graph: bytes
    expected: Floats  # what scikit-learn says that the graph's first columns must be, at `checked_rows`
    unit: float  # the spread of those
    learning: LabSpec | AnalyserSpec
    features: int = 0


class Method(Protocol):
    inputs: InputsSpec
    weights: dict[str, float]  # by member
    description: str
    is_simple: bool  # for want of data, which the user should be told

    def fit(self, cells: Floats, truths: Truths) -> Fit: ...


def evaluate(builder: GraphBuilder, value: str, cells: Floats) -> Floats:
    """A value of a graph under construction. Learners are fitted on exactly the numbers that they will be given."""
    result: Floats = Graph(builder.build(outputs=value)).run({"inputs": cells})[0]
    return result


def pad(builder: GraphBuilder, value: str, before: int = 0, after: int = 0, fill: float = 0.0) -> str:
    """A table with constant columns added."""
    return builder.op("Pad", value, np.array([0, before, 0, after]), fill)


def checked_rows(cells: Floats) -> Ints:
    """The rows on which an export is compared with the fitted learners."""
    return spread_evenly(len(cells), _CHECKED_ROWS)
