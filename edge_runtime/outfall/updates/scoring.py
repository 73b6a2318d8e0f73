"""Two models' errors on the same results, for a shadow and for retraining alike."""

from bisect import bisect_right
from itertools import islice
from math import isfinite

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Floats, Signals
from outfall.engine.prediction.from_labs import sample_step
from outfall.site import Site

_MOST_ANSWERS = 10_000
_LAB_DELAYS = 4  # a result may take this many times as long as usual, and still find its answers


class DuelState(Struct):
    steps: list[int] = []  # that the answers are about
    answers: list[tuple[float, float]] = []
    errors: dict[int, tuple[float, float]] = {}  # by the result's time, so that a correction replaces it


class Duel:
    """One prediction. Where the wait for a result is very many steps, only every few steps' answers are kept."""

    def __init__(self, site: Site, name: str, most_results: int) -> None:
        prediction, self._site, self._most_results = site.predictions[name], site, most_results
        tag = site.tags[prediction.target]
        self._target, self._is_lab = prediction.target, tag.is_lab
        (self._column,), self._horizon = site.columns([prediction.target]), site.steps_in(prediction.horizon)
        wait = self._horizon + 1 + site.steps_in(_LAB_DELAYS * (tag.lab_delay or 0))
        self._every = -(-wait // _MOST_ANSWERS)
        self.state = DuelState()

    def advance(self, signals: Signals, first: Floats, second: Floats) -> None:
        state, rows = self.state, slice(-(signals.first + self._horizon) % self._every, None, self._every)
        about = range(signals.first + self._horizon, signals.first + self._horizon + len(signals))[rows]
        if about and state.steps and about[0] <= state.steps[-1]:  # the clock has gone back
            del state.steps[:], state.answers[:]
        state.steps += about
        state.answers += zip(first[rows].tolist(), second[rows].tolist(), strict=True)
        for time, result in self._results(signals):
            self._score(time, result)
        del state.steps[:-_MOST_ANSWERS], state.answers[:-_MOST_ANSWERS]
        for time in list(islice(state.errors, max(len(state.errors) - self._most_results, 0))):
            del state.errors[time]

    def errors(self) -> Floats:
        """A row for each result that both models answered for, and a column for each model."""
        return np.array(list(self.state.errors.values())).reshape(-1, 2)

    def rmse(self) -> list[float]:
        """Of each model; empty until there is a result."""
        return np.sqrt(np.mean(self.errors() ** 2, axis=0)).tolist() if self.state.errors else []

    def _results(self, signals: Signals) -> list[tuple[int, float]]:
        if self._is_lab:
            return [(lab.result.sampled, lab.result.value) for lab in signals.labs if lab.result.tag == self._target]
        rows = slice(-signals.first % self._every, None, self._every)
        return list(zip(signals.times[rows].tolist(), signals.measured[rows, self._column].tolist(), strict=True))

    def _score(self, time: int, result: float) -> None:
        state, step = self.state, sample_step(self._site, self._target, time)
        index = bisect_right(state.steps, step) - 1
        if index >= 0 and step - state.steps[index] < self._every:
            first, second = state.answers[index]
            if isfinite(first + second + result):
                state.errors[time] = first - result, second - result
