"""The measurements that a prediction is trained and scored on, and what an operator would guess without a model."""

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Bools, Floats, Ints, Signals
from outfall.engine.delays import hold, streak
from outfall.engine.prediction.from_labs import sample_step
from outfall.site import Site

_SMOOTHING = 0.3  # the newest result's share in the smoothed lab value


class Truths(Struct, frozen=True):
    """In order of time. Rows are those of the signals."""

    row: Ints  # of the prediction that is about it
    known: Ints  # the row from which it was known
    time: Ints  # when it was sampled or read
    value: Floats

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, chosen: Ints | Bools | slice) -> "Truths":
        return Truths(self.row[chosen], self.known[chosen], self.time[chosen], self.value[chosen])


def find_truths(site: Site, name: str, signals: Signals) -> Truths:
    prediction = site.predictions[name]
    target, horizon = prediction.target, site.steps_in(prediction.horizon)
    time: Ints
    if site.tags[target].is_lab:
        low, high = site.tags[target].bounds
        by_time = {
            lab.result.sampled: lab
            for lab in signals.labs
            if lab.result.tag == target and low <= lab.result.value <= high
        }
        labs = [by_time[time] for time in sorted(by_time)]
        time = np.array(sorted(by_time), np.int64)
        rows = np.array([sample_step(site, target, lab.result.sampled) - signals.first for lab in labs], np.int64)
        known, values = np.array([lab.row for lab in labs], np.int64), np.array([lab.result.value for lab in labs])
    else:
        column = site.columns([target])[0]
        rows = known = np.flatnonzero(signals.measured[:, column] == signals.values[:, column])
        time, values = signals.times[rows], signals.measured[rows, column]
    return Truths(rows - horizon, known, time, values)[(rows >= horizon) & (rows - horizon < len(signals))]


def no_model(site: Site, name: str, signals: Signals, truths: Truths, rows: Ints, usual: float) -> tuple[str, Floats]:
    """What it is, and its guess at some rows. Before anything is known, it guesses `usual`."""
    prediction = site.predictions[name]
    if site.tags[prediction.target].is_lab:
        smoothed, total, weight = [usual], 0.0, 0.0
        for value in truths.value.tolist():
            total, weight = (1 - _SMOOTHING) * total + value, (1 - _SMOOTHING) * weight + 1
            smoothed.append(total / weight)
        known = np.maximum.accumulate(np.maximum(truths.known, truths.row + 1))
        return "the smoothed lab results", np.array(smoothed)[np.searchsorted(known, rows, "right")]
    if not prediction.horizon:
        return "its usual value", np.full(len(rows), usual)
    readings = signals.values[:, site.columns([prediction.target])]
    return "the last reading", hold(readings, streak(np.isnan(readings), 0), np.array([usual]))[rows, 0]
