"""Whether a challenger beats the running model, on a stretch that neither was trained on."""

import math
from typing import Literal

import numpy as np
from msgspec import Struct
from scipy import stats

from outfall.engine.blocks import Floats
from outfall.engine.prediction.targets import PairedErrors
from outfall.times import WEEK
from outfall_training.backtest import Backtest
from outfall_training.detection.false_alarms import count_caught, count_false_alarms, label_rows
from outfall_training.training_set import slice_signals

Judgement = Literal["better", "worse", "no clear difference", "too few results to tell"]

FEWEST_RESULTS = 8  # chosen: about a week of daily results. With fewer, the test has almost no power
_MARGIN = 0.05  # of the RMSE: less is not worth a change
_SIGNIFICANCE = 0.1  # one-sided. It is lenient, since an equally good challenger does no harm
_BATCHES = 10  # few enough to be nearly independent, and enough for a t-test
_ANSWERED = 0.9  # of the steps that the running model answers, so that no challenger wins by skipping hard ones


class ModelComparison(Struct, frozen=True):
    what: str
    figures: str
    judgement: Judgement

    def __str__(self) -> str:
        return f"{self.what}: {self.figures}: {self.judgement}"


def compare(running: Backtest, challenger: Backtest) -> list[ModelComparison]:
    predictions = [_prediction(name, running, challenger) for name in running.predicted]
    unfit = [name for name in challenger.predicted if name not in running.predicted]
    unfit += [name for name in challenger.scores if name not in running.scores]
    new = [ModelComparison(name, "the running model does not fit the site file", "better") for name in unfit]
    return predictions + [_detector(name, running, challenger) for name in running.scores] + new


def is_better(findings: list[ModelComparison]) -> bool:
    judgements = {finding.judgement for finding in findings}
    return "better" in judgements and "worse" not in judgements


def judge_errors(errors: Floats) -> Judgement:
    """`errors` has a row for each result, in order, with the running model's and then the challenger's.

    It is a paired t-test on the differences of squared errors, as in Diebold and Mariano's. Errors that follow each
    other are alike, so it uses the method of batch means.
    """
    if len(errors) < FEWEST_RESULTS:
        return "too few results to tell"
    old, new = np.sqrt(np.mean(errors**2, axis=0))
    gains = np.array([batch.mean() for batch in np.array_split(-np.diff(errors**2), min(_BATCHES, len(errors)))])
    is_sure = abs(gains.mean()) > stats.t.isf(_SIGNIFICANCE, len(gains) - 1) * stats.sem(gains)
    if new > old * (1 + (_MARGIN if is_sure else 2 * _MARGIN)):
        return "worse"
    return "better" if is_sure and new < old * (1 - _MARGIN) else "no clear difference"


def judge_alarms(caught: tuple[int, int], others: tuple[int, int], allowed: int) -> Judgement:
    """Each pair is the running model's count and the challenger's. Fewer alarms win only over a broken budget."""
    if caught[1] < caught[0] or others[1] > max(others[0], allowed):
        return "worse"
    is_calmer = others[0] > allowed and others[1] <= others[0] / 2
    return "better" if caught[1] > caught[0] or is_calmer else "no clear difference"


def _prediction(name: str, running: Backtest, challenger: Backtest) -> ModelComparison:
    held_out = np.arange(len(running.signals)) >= running.start
    old, new = (np.where(held_out, run.predicted[name].value, np.nan) for run in (running, challenger))
    answered = [int(np.isfinite(values).sum()) for values in (old, new)]
    if answered[1] < _ANSWERED * answered[0]:
        return ModelComparison(
            name, f"answers in {answered[0]:,} steps now, and {answered[1]:,} with the challenger", "worse"
        )
    paired = PairedErrors(running.site, name, most_results=len(held_out))
    paired.advance(running.signals, old, new)
    figures = f"{len(paired.errors()):,} results"
    if rmse := paired.rmse():
        figures = f"RMSE {rmse[0]:.4g} now, and {rmse[1]:.4g} with the challenger, on {figures}"
    return ModelComparison(name, figures, judge_errors(paired.errors()))


def _detector(name: str, running: Backtest, challenger: Backtest) -> ModelComparison:
    site, held_out = running.site, slice_signals(running.signals, running.start, len(running.signals))
    labels = label_rows(site, name, running.history, held_out)
    old, new = (run.active("event", name)[run.start :] for run in (running, challenger))
    caught = count_caught(old, labels.event_rows), count_caught(new, labels.event_rows)
    false = count_false_alarms(old, labels.in_event, site.step), count_false_alarms(new, labels.in_event, site.step)
    allowed = math.ceil(site.detectors[name].false_alarms_per_week * len(held_out) * site.step / WEEK)
    figures = (
        f"{caught[0]} of {len(labels.events)} real events and {false[0]} other alarms now, "
        f"and {caught[1]} and {false[1]} with the challenger"
    )
    return ModelComparison(name, figures, judge_alarms(caught, false, allowed))
