"""Setting the HRL from the false alarms that the user will put up with."""

import math

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Bools
from outfall.engine.detection.scoring import Scored
from outfall_training.detection.labels import Labels
from outfall_training.detection.tally import alerting, false_alarms, weeks_in

_RELEASE = 0.45  # of the HRL
_LOWEST = math.log(2)  # at which one sensor is as likely in an event as not
_LEVELS = np.geomspace(100, _LOWEST, 170)
_LEAST_ALARMS = 5  # that the budget must allow in the history, for counting to tell
_MARGINAL = 2, 4  # alerts that peak between these scores are taken to be normal water, not events
_FURTHEST_FORETOLD = 4.0  # from a short history, so that a large shift of one sensor is still caught
_LOWEST_CEILING = 3.3  # at a budget of one a week or more


class Calibration(Struct, frozen=True):
    hrl: float
    weeks: float
    weeks_needed: float  # for counting to tell
    per_week: float  # alerts in the history, outside labelled events

    @property
    def too_short(self) -> bool:
        return self.weeks < self.weeks_needed


def release_level(hrl: float) -> float:
    return max(_RELEASE * hrl, min(hrl, _LOWEST))


def calibrate(scored: Scored, labels: Labels, budget: float, step: int) -> Calibration:
    seen = ~np.isnan(scored.score) & ~labels.in_event
    weeks, everywhere = weeks_in(seen, step), np.ones_like(seen)

    def rate(hrl: float, rows: Bools = everywhere) -> float:
        return false_alarms(alerting(scored, hrl, release_level(hrl)) & rows, labels.in_event, step) / weeks

    def lowest_within_budget(rows: Bools) -> float:
        hrl = _LEVELS[0]
        for level in _LEVELS:
            if rate(level, rows) > budget:
                break
            hrl = level
        return float(hrl)

    def foretold(level: float, per_week: float) -> float:
        """The score is a log-likelihood ratio, so normal water passes a level that is 1 higher e times less often."""
        return level + math.log(max(per_week, 1 / weeks) / budget)

    # Excursions far beyond what normal water foretells are events that nobody labelled, and must not raise the HRL.
    low, high = _MARGINAL
    ceiling = max(foretold(low, rate(low) - rate(high)), _LOWEST_CEILING - min(math.log(budget), 0))
    hrl = lowest_within_budget(everywhere)
    if not labels.complete:
        hrl = max(min(hrl, ceiling), lowest_within_budget(labels.judged_normal))
    needed = _LEAST_ALARMS / budget
    if weeks < needed:
        hrl = max(hrl, min(foretold(1, rate(1)), _FURTHEST_FORETOLD)) + 1 - weeks / needed
    return Calibration(hrl, weeks, needed, rate(hrl))
