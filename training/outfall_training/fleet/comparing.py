"""Whether a challenger beats the running model, on a stretch that neither was trained on."""

import math
from typing import Literal

import numpy as np
from msgspec import Struct
from scipy import stats

from outfall.engine.blocks import Floats
from outfall.times import WEEK
from outfall.updates.scoring import Duel
from outfall_training.backtest import Backtest

Judgement = Literal["better", "worse", "no clear difference", "too few results to tell"]

FEWEST_RESULTS = 8
_MARGIN = 0.05  # of the RMSE: less is not worth a change
_DOUBT = 0.1  # the chance of so large a difference by luck
_BATCHES = 10  # errors that follow each other are alike, so the test is on the means of batches
_ANSWERED = 0.9  # of the steps that the running model answers


class Finding(Struct, frozen=True):
    what: str
    figures: str
    judgement: Judgement

    def __str__(self) -> str:
        return f"{self.what}: {self.figures}: {self.judgement}"


def compare(running: Backtest, challenger: Backtest) -> list[Finding]:
    predictions = [_prediction(name, running, challenger) for name in running.site.predictions]
    return predictions + [_detector(name, running, challenger) for name in running.site.detectors]


def is_better(findings: list[Finding]) -> bool:
    judgements = {finding.judgement for finding in findings}
    return "better" in judgements and "worse" not in judgements


def judge_errors(errors: Floats) -> Judgement:
    """`errors` has a row for each result, in order, with the running model's and then the challenger's."""
    if len(errors) < FEWEST_RESULTS:
        return "too few results to tell"
    old, new = np.sqrt(np.mean(errors**2, axis=0))
    gains = np.array([batch.mean() for batch in np.array_split(-np.diff(errors**2), min(_BATCHES, len(errors)))])
    is_sure = abs(gains.mean()) > stats.t.isf(_DOUBT, len(gains) - 1) * stats.sem(gains)
    if new > old * (1 + (_MARGIN if is_sure else 2 * _MARGIN)):
        return "worse"
    return "better" if is_sure and new < old * (1 - _MARGIN) else "no clear difference"


def judge_alarms(caught: tuple[int, int], others: tuple[int, int], allowed: int) -> Judgement:
    """Each pair is the running model's count and the challenger's. Silence wins only against a model over budget."""
    if caught[1] < caught[0] or others[1] > max(others[0], allowed):
        return "worse"
    is_calmer = others[0] > allowed and others[1] <= others[0] / 2
    return "better" if caught[1] > caught[0] or is_calmer else "no clear difference"


def _prediction(name: str, running: Backtest, challenger: Backtest) -> Finding:
    held_out = np.arange(len(running.signals)) >= running.start
    old, new = (np.where(held_out, run.predicted[name].value, np.nan) for run in (running, challenger))
    answered = [int(np.isfinite(values).sum()) for values in (old, new)]
    if answered[1] < _ANSWERED * answered[0]:
        return Finding(name, f"answers in {answered[0]:,} steps now, and {answered[1]:,} with the challenger", "worse")
    duel = Duel(running.site, name, most_results=len(held_out))
    duel.advance(running.signals, old, new)
    figures = f"{len(duel.errors()):,} results"
    if rmse := duel.rmse():
        figures = f"RMSE {rmse[0]:.4g} now, and {rmse[1]:.4g} with the challenger, on {figures}"
    return Finding(name, figures, judge_errors(duel.errors()))


def _detector(name: str, running: Backtest, challenger: Backtest) -> Finding:
    times = running.signals.times[running.start :]
    events = [episode for episode in running.history.labels.get(name, []) if episode.real and episode.end >= times[0]]
    spans = [(times.searchsorted(event.start), times.searchsorted(event.end) + 1) for event in events]

    def count(run: Backtest) -> tuple[int, int]:
        alarms = np.flatnonzero(np.diff(run.active("event", name)[run.start :], prepend=False, append=False))
        meet = [[up < stop and start < down for start, stop in spans] for up, down in alarms.reshape(-1, 2)]
        return sum(map(any, zip(*meet, strict=True))), sum(not any(row) for row in meet)

    (old_caught, old_others), (new_caught, new_others) = count(running), count(challenger)
    allowed = math.ceil(running.site.detectors[name].false_alarms_per_week * len(times) * running.site.step / WEEK)
    figures = (
        f"{old_caught} of {len(events)} real events and {old_others} other alarms now, "
        f"and {new_caught} and {new_others} with the challenger"
    )
    return Finding(name, figures, judge_alarms((old_caught, new_caught), (old_others, new_others), allowed))
