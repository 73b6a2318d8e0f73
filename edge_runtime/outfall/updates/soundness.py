"""Telling a model that has failed from one that merely cannot know."""

from math import isfinite

import numpy as np

from outfall.engine.blocks import Block, Floats, Signals
from outfall.engine.model import Model
from outfall.engine.pipeline import Engine, Outputs
from outfall.errors import OutfallError
from outfall.site import Site

MUTE_STEPS = 100  # well over the 30 within which answers begin


class CheckedEngine(Engine):
    """Raises at an infinite answer, and notes when answers are missing although every input is usable."""

    def __init__(self, site: Site, model: Model | None = None) -> None:
        super().__init__(site, model)
        self.model_id = model.id if model else None
        self._unanswered: dict[str, int] = {}  # steps in a row

    @property
    def muteness(self) -> str | None:
        for what, steps in self._unanswered.items():
            if steps >= MUTE_STEPS:
                return f"{what} has had no answer for {steps:,} steps in which all its inputs were usable"
        return None

    def advance(self, block: Block) -> Outputs:
        outputs, site = super().advance(block), self.site
        if len(block) == 1 and not self._unanswered and _is_whole(outputs):
            return outputs
        for name, found in outputs.estimates.items():
            prediction = site.predictions[name]
            target = [] if site.is_lab(prediction.target) else [prediction.target]
            answers = np.array([found.value, found.low, found.high])
            self._check(f"the prediction {name}", answers, [*prediction.inputs, *target], outputs.signals)
        for name, scores in outputs.scores.items():
            self._check(f"the detector {name}", scores[None], list(site.detectors[name].inputs), outputs.signals)
        return outputs

    def _check(self, what: str, answers: Floats, inputs: list[str], signals: Signals) -> None:
        if np.isinf(answers).any():
            raise OutfallError(f"{what} gave an infinite answer")
        is_owed = np.isfinite(signals.values[:, self.site.columns(inputs)]).all(axis=1)
        excused = np.flatnonzero(~(is_owed & np.isnan(answers[0])))
        before = self._unanswered.pop(what, 0)
        if steps := len(signals) - 1 - int(excused[-1]) if len(excused) else before + len(signals):
            self._unanswered[what] = steps


def _is_whole(outputs: Outputs) -> bool:
    total = 0.0
    for found in outputs.estimates.values():
        total += found.value.item() + found.low.item() + found.high.item()
    for scores in outputs.scores.values():
        total += scores.item()
    return isfinite(total)


def describe_failure(error: Exception) -> str:
    return (str(error) if isinstance(error, OutfallError) else f"{type(error).__name__}: {error}")[:1000]
