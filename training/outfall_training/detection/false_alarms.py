"""Counting caught events and false alarms, and setting the alert level (HRL) from the budget for them.

Training, the reports and retraining all count in this one way. An event is caught only by an alert inside it.
"""

import math
from itertools import takewhile

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Bools, Signals
from outfall.engine.delays import runs
from outfall.engine.detection.detector import EventScores
from outfall.site import Site
from outfall.times import HOUR, WEEK
from outfall_training.history import Episode, History

_RECOVERY_STEPS = 30  # after an event, the forecasts' longest lag and the three-step rule still hold it
_RELEASE = 0.45  # of the HRL. Chosen: a higher one splits a long event into several, and a lower one ends it late
_LOWEST = math.log(2)  # the score at which one sensor is as likely in an event as not
_LEVELS = np.geomspace(100, _LOWEST, 170)  # 3% apart
_LEAST_ALARMS = 5  # that the budget must allow in the history, for a count to be good to about a half

# These scores are chosen. Higher ones keep better to the budget on a restless record, and miss more events.
_MARGINAL = 2, 4  # alerts that peak between these are taken to be normal water, not events
_HIGHEST_EXTRAPOLATED = 4.0  # from a short history, so that a large shift of one sensor is still caught
_LOWEST_CEILING = 3.3  # at a budget of one a week or more


class Labels(Struct, frozen=True):
    """Labelled stretches of time, as rows."""

    events: list[tuple[slice, Episode]]
    in_event: Bools
    judged_normal: Bools  # an operator called it a false alarm
    complete: bool  # the site file names labels, so whatever they do not mark is normal

    @property
    def event_rows(self) -> list[slice]:
        return [rows for rows, _ in self.events]


class Calibration(Struct, frozen=True):
    hrl: float
    weeks: float
    weeks_needed: float  # for a count of false alarms to be reliable
    per_week: float  # alerts in the history, outside labelled events


def label_rows(site: Site, name: str, history: History, signals: Signals) -> Labels:
    in_event, judged_normal = np.zeros((2, len(signals)), bool)
    events = []
    for episode in sorted(history.labels.get(name, []), key=lambda episode: episode.start):
        start, last = (site.steps_in(time) - signals.first for time in (episode.start, episode.end))
        if last >= 0 and start < len(signals):
            rows = slice(max(start, 0), min(last + 1, len(signals)))
            (in_event if episode.real else judged_normal)[rows] = True
            if episode.real:
                events.append((rows, episode))
    complete = bool(events) and site.detectors[name].labels is not None
    return Labels(events, in_event, judged_normal & ~in_event, complete)


def alert_rows(scores: EventScores, hrl: float, release: float) -> Bools:
    """Where the alert would be up at these levels: where it was raised more recently than it was ended."""
    rows = np.arange(len(scores.score))
    raised, ended = (np.maximum.accumulate(np.where(flags, rows, -1)) for flags in scores.hysteresis(hrl, release))
    return raised > ended


def count_false_alarms(active: Bools, in_event: Bools, step: int) -> int:
    """Alerts that are neither in an event nor in the recovery from one.

    One that stands is a nuisance for longer, so it counts again each hour, or each 12 steps if that is more.
    """
    starts, stops = runs(active).T
    event_rows = np.flatnonzero(in_event)
    false = np.searchsorted(event_rows, starts - _RECOVERY_STEPS) == np.searchsorted(event_rows, stops)
    return int(np.ceil((stops - starts)[false] / max(HOUR // step, 12)).sum())


def count_caught(active: Bools, events: list[slice]) -> int:
    return sum(bool(active[rows].any()) for rows in events)


def weeks_in(rows: Bools, step: int) -> float:
    return max(int(rows.sum()), 1) * step / WEEK


def release_level(hrl: float) -> float:
    return max(_RELEASE * hrl, min(hrl, _LOWEST))


def calibrate(scores: EventScores, labels: Labels, budget: float, step: int) -> Calibration:
    """Lowers the level for as long as the history's false alarms stay within the weekly budget.

    Without complete labels, some of those are real events, and would push the level far too high. It is then capped by
    extrapolating from marginal alerts, as in peaks over threshold with an exponential tail: the score is a
    log-likelihood ratio, so normal water passes a level that is 1 higher e times less often. A history that is too
    short to count on uses the same tail, plus a margin.
    """
    weeks, everywhere = weeks_in(~np.isnan(scores.score) & ~labels.in_event, step), np.ones_like(labels.in_event)

    def rate(hrl: float, rows: Bools = everywhere) -> float:
        return count_false_alarms(alert_rows(scores, hrl, release_level(hrl)) & rows, labels.in_event, step) / weeks

    def lowest_within_budget(rows: Bools) -> float:
        return float(min(takewhile(lambda level: rate(level, rows) <= budget, _LEVELS), default=_LEVELS[0]))

    def extrapolated(level: float, per_week: float) -> float:
        return level + math.log(max(per_week, 1 / weeks) / budget)

    hrl, needed = lowest_within_budget(everywhere), _LEAST_ALARMS / budget
    if not labels.complete:
        low, high = _MARGINAL
        ceiling = max(extrapolated(low, rate(low) - rate(high)), _LOWEST_CEILING - min(math.log(budget), 0))
        hrl = max(min(hrl, ceiling), lowest_within_budget(labels.judged_normal))
    if weeks < needed:
        hrl = max(hrl, min(extrapolated(1, rate(1)), _HIGHEST_EXTRAPOLATED)) + 1 - weeks / needed
    return Calibration(hrl, weeks, needed, rate(hrl))
