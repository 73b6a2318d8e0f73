"""Which results and readings count as measurements of a prediction's target, and which step predicted each.

Learning on the device, training, the reports and the comparison of two models all pair them by these rules.
"""

from bisect import bisect_right
from itertools import islice
from math import isfinite

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Bools, Floats, Ints, Signals, step_of
from outfall.readings import LabResult
from outfall.site import Site

_MOST_ANSWERS = 10_000  # that wait for a measurement; this bounds a shadow's memory to about 2 MB a prediction
_LAB_DELAYS = 4  # a result may take this many times as long as usual: enough for a day's delay and a long weekend

# In median absolute errors. For normal errors these are 5 and 3 standard deviations, as in the Kalman filter.
_OUTLIER, _CONFIRMING = 7.5, 4.5
_FORESEEN = 0.25  # models that differ by this share of the smaller error did not miss alike, so one of them saw it


class Measurements(Struct, frozen=True):
    """In order of time. Rows are those of the signals that they were found in, and may lie outside them."""

    row: Ints  # of the step that predicted it
    known: Ints  # the row from which it was known
    time: Ints  # when it was sampled or read
    value: Floats

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, chosen: Ints | Bools | slice) -> "Measurements":
        return Measurements(self.row[chosen], self.known[chosen], self.time[chosen], self.value[chosen])


class PredictionTarget:
    def __init__(self, site: Site, name: str) -> None:
        prediction = site.predictions[name]
        self.name, self.tag, self._step = prediction.target, site.tags[prediction.target], site.step
        (self.column,), self.horizon = site.columns([self.name]), site.steps_in(prediction.horizon)

    def has_result(self, result: LabResult) -> bool:
        """Or its withdrawal."""
        low, high = self.tag.bounds
        return result.tag == self.name and (result.withdrawn or low <= result.value <= high)

    def has_reading(self, signals: Signals, rows: slice | int) -> Bools:
        """A reading counts if it is the step's own, and passed the sensor checks."""
        counts: Bools = signals.measured[rows, self.column] == signals.values[rows, self.column]
        return counts

    def predicted_at(self, sampled: int) -> int:
        """The step that predicted a sample. A composite is about the step that ends nearest to its window's end."""
        about = (sampled + self._step // 2) // self._step if self.tag.composite else step_of(sampled, self._step)
        return about - self.horizon

    def measurements(self, signals: Signals) -> Measurements:
        """A corrected lab result replaces the first one, and a withdrawn one is left out."""
        if not self.tag.is_lab:
            rows = np.flatnonzero(self.has_reading(signals, slice(None)))
            return Measurements(rows - self.horizon, rows, signals.times[rows], signals.measured[rows, self.column])
        labs = {lab.result.sampled: lab for lab in signals.labs if self.has_result(lab.result)}
        times = sorted(time for time, lab in labs.items() if not lab.result.withdrawn)
        places = [(self.predicted_at(time) - signals.first, labs[time].row, time) for time in times]
        row, known, time = np.array(places, np.int64).reshape(-1, 3).T
        return Measurements(row, known, time, np.array([labs[time].result.value for time in times]))


class PairedErrorsState(Struct):
    steps: list[int] = []  # that the answers are about
    answers: list[tuple[float, float]] = []
    errors: dict[int, tuple[float, float]] = {}  # by the measurement's time, so that a correction replaces it


class PairedErrors:
    """Two models' errors on the same measurements of one target, for a shadow and for retraining alike."""

    def __init__(self, site: Site, name: str, most_results: int) -> None:
        self._target, self._most_results = PredictionTarget(site, name), most_results
        wait = self._target.horizon + 1 + site.steps_in(_LAB_DELAYS * (self._target.tag.lab_delay or 0))
        self._stride = -(-wait // _MOST_ANSWERS)  # in a very long wait, only every few steps' answers are kept
        self.state = PairedErrorsState()

    def advance(self, signals: Signals, first: Floats, second: Floats) -> None:
        """`first` and `second` are the two models' predictions for the rows of `signals`."""
        state, start = self.state, signals.first + self._target.horizon
        rows = slice(-start % self._stride, None, self._stride)
        about = range(start, start + len(signals))[rows]
        if about and state.steps and about[0] <= state.steps[-1]:  # the clock has gone back
            del state.steps[:], state.answers[:]
        state.steps += about
        state.answers += zip(first[rows].tolist(), second[rows].tolist(), strict=True)
        for lab in signals.labs:
            if lab.result.withdrawn and self._target.has_result(lab.result):
                state.errors.pop(lab.result.sampled, None)
        found = self._target.measurements(signals)
        for row, time, value in zip(found.row.tolist(), found.time.tolist(), found.value.tolist(), strict=True):
            index = bisect_right(state.steps, start + row) - 1
            if index >= 0 and start + row - state.steps[index] < self._stride:
                one, other = state.answers[index]
                if isfinite(one + other):
                    state.errors[time] = one - value, other - value
        del state.steps[:-_MOST_ANSWERS], state.answers[:-_MOST_ANSWERS]
        for time in list(islice(state.errors, max(len(state.errors) - self._most_results, 0))):
            del state.errors[time]

    def errors(self) -> Floats:
        """In order of time, a row for each measurement that both models answered for, and a column for each model."""
        errors = np.array([pair for _, pair in sorted(self.state.errors.items())]).reshape(-1, 2)
        return errors[~_lone_outliers(errors)] if len(errors) else errors

    def rmse(self) -> list[float]:
        """Of each model; empty until there is a measurement."""
        return np.sqrt(np.mean(errors**2, axis=0)).tolist() if len(errors := self.errors()) else []


def _lone_outliers(errors: Floats) -> Bools:
    """Measurements that look mistyped. Squared, one of them would outweigh all the others.

    Both models missed such a one alike and by far more than usual, and those before and after it were not off in the
    same direction. A real upset therefore counts if it lasts two measurements, or if either model saw it coming.
    """
    usual = np.median(np.abs(errors), axis=0).min()
    shared = np.clip(0, errors.min(axis=1), errors.max(axis=1))  # the part of the error that both models made
    direction = np.pad(np.sign(shared) * (np.abs(shared) > _CONFIRMING * usual), 1)
    is_lone = (direction[1:-1] != direction[:-2]) & (direction[1:-1] != direction[2:])
    lone: Bools = is_lone & (np.abs(shared) > np.maximum(_OUTLIER * usual, np.ptp(errors, axis=1) / _FORESEEN))
    return lone
