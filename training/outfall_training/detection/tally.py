"""Counting alerts and caught events. An event is caught only by an alert inside it, and no row is adjusted."""

import numpy as np

from outfall.engine.blocks import Bools, Floats, Ints
from outfall.engine.detection.scoring import Scored
from outfall.times import HOUR, WEEK

_RECOVERY_STEPS = 30


def runs(flags: Bools) -> Ints:
    """The start and the stop of each run, a row each."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def alerting(scored: Scored, hrl: float, release: float) -> Bools:
    """Where the alert would be up."""
    rows = np.arange(len(scored.score))
    ended = (scored.lasting <= release) & (scored.score <= hrl)
    raised_at = np.maximum.accumulate(np.where(scored.confirmed > hrl, rows, -1))
    return raised_at > np.maximum.accumulate(np.where(ended, rows, -1))


def false_alarms(active: Bools, in_event: Bools, step: int) -> int:
    """Alerts that are neither in an event nor in the recovery from one.

    One that stands is a nuisance for longer, so it counts again each hour, or each 12 steps if that is more.
    """
    starts, stops = runs(active).T
    event_rows = np.flatnonzero(in_event)
    false = np.searchsorted(event_rows, starts - _RECOVERY_STEPS) == np.searchsorted(event_rows, stops)
    lengths = (stops - starts)[false]
    return int(np.ceil(lengths / max(HOUR // step, 12)).sum())


def weeks_in(rows: Bools, step: int) -> float:
    return max(int(rows.sum()), 1) * step / WEEK


def share_caught(active: Bools, events: list[slice]) -> float:
    return float(np.mean([active[rows].any() for rows in events]))


def peaks(scores: Floats, events: list[slice]) -> Floats:
    """Each event's highest score; NaN for one that could not be seen."""
    return np.array([np.fmax.reduce(scores[rows]) for rows in events])
