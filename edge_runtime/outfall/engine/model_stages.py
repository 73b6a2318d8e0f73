"""Predictors and detectors as stages, and telling one that has failed from one that merely cannot know."""

from collections.abc import Iterator
from math import isfinite
from typing import Any

import numpy as np

from outfall.engine.blocks import Condition, Floats
from outfall.engine.delays import streak
from outfall.engine.detection import EventDetector
from outfall.engine.model import Model
from outfall.engine.prediction import Predictor
from outfall.engine.stage import Outputs, Pace, Stage
from outfall.errors import OutfallError
from outfall.site import Site

MUTE_STEPS = 100  # well over the 30 within which answers begin


def model_stages(site: Site, model: Model) -> Iterator[Stage]:
    for name, predictor in model.predictors.items():
        prediction = site.predictions[name]
        inputs = [*prediction.inputs, *([] if site.is_lab(prediction.target) else [prediction.target])]
        yield ModelStage(site, model, name, Predictor(site, name, predictor, model.graphs), inputs)
    for name, detector in model.detectors.items():
        inputs = list(site.detectors[name].inputs)
        yield ModelStage(site, model, name, EventDetector(site, name, detector, model.graphs), inputs)


def model_stage_names(site: Site) -> list[str]:
    return [*(f"predictions.{name}" for name in site.predictions), *(f"detectors.{name}" for name in site.detectors)]


class ModelStage:
    pace: Pace = "step"

    def __init__(
        self, site: Site, model: Model, name: str, runner: Predictor | EventDetector, inputs: list[str]
    ) -> None:
        self._key, self._runner, self._columns = name, runner, site.columns(inputs)
        table, word = ("predictions", "prediction") if isinstance(runner, Predictor) else ("detectors", "detector")
        self.name, self._title, self.memory = f"{table}.{name}", f"the {word} {name}", runner.memory * site.step
        self.fingerprint: object = model.id
        self._unanswered = 0  # steps in a row in which all its inputs were usable

    @property
    def state(self) -> Any:
        return self._runner.state

    @state.setter
    def state(self, state: Any) -> None:
        self._runner.state = state

    @property
    def no_output_reason(self) -> str | None:
        if self._unanswered < MUTE_STEPS:
            return None
        return f"{self._title} has had no answer for {self._unanswered:,} steps in which all its inputs were usable"

    def advance(self, outputs: Outputs) -> list[Condition]:
        answers: list[Floats]
        if isinstance(self._runner, Predictor):
            estimates, conditions = self._runner.advance(outputs.signals)
            outputs.estimates[self._key], answers = estimates, [estimates.value, estimates.low, estimates.high]
        else:
            scores, conditions = self._runner.advance(outputs.signals)
            outputs.scores[self._key], answers = scores, [scores]
        if len(answers[0]) == 1 and isfinite(sum(answer.item() for answer in answers)):
            self._unanswered = 0
        elif np.isinf(answers).any():
            raise OutfallError(f"{self._title} gave an infinite answer")
        else:
            is_owed = np.isfinite(outputs.signals.values[:, self._columns]).all(axis=1)
            self._unanswered = int(streak(is_owed & np.isnan(answers[0]), self._unanswered)[-1])
        return conditions
