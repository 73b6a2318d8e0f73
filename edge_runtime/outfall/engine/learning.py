"""How much a prediction or a detector that has no model yet has to learn from."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Condition, Signals
from outfall.engine.model import Model
from outfall.engine.stage import Outputs, Pace
from outfall.protocol.messages import Learning
from outfall.site import Site
from outfall.times import WEEK

# The least that training takes. A forecast needs fewer steps than a detector, but not to be of any use.
LEAST_RESULTS, LEAST_STEPS = 15, 100
_MOST_RESULTS = 1000  # that are counted


def learning_stages(site: Site, model: Model) -> Iterator["DataCount"]:
    for name, prediction in site.predictions.items():
        if name not in model.predictors:
            yield DataCount(site, f"predictions.{name}", prediction.inputs, prediction.target, prediction.horizon)
    for name, detector in site.detectors.items():
        if name not in model.detectors:
            yield DataCount(site, f"detectors.{name}", detector.inputs)


class CountState(Struct):
    steps: int = 0
    since: int | None = None  # the start of the first of them
    sampled: set[int] = set()


class DataCount:
    """For a lab tag, the results sampled since its inputs were first read; otherwise the steps with all its tags."""

    pace: Pace = "step"

    def __init__(
        self, site: Site, subject: str, inputs: tuple[str, ...], target: str | None = None, horizon: int = 0
    ) -> None:
        self.subject, self.name, self._step = subject, f"learning.{subject}", site.step
        self._lab_tag = target if target and site.is_lab(target) else None
        self._columns = site.columns(tag for tag in (*inputs, target) if tag and not site.is_lab(tag))
        self._needs = LEAST_RESULTS if self._lab_tag else LEAST_STEPS + site.steps_in(horizon)
        self.fingerprint: object = inputs, target
        self.memory = (LEAST_RESULTS + 1) * WEEK if self._lab_tag else 10 * self._needs * site.step
        self.state = CountState()

    @property
    def learning(self) -> Learning:
        if self._lab_tag:
            return Learning(len(self.state.sampled), self._needs, f"results of {self._lab_tag}")
        return Learning(self.state.steps, self._needs, "steps")

    def advance(self, outputs: Outputs) -> list[Condition]:
        self.count(outputs.signals)
        return []

    def count(self, signals: Signals) -> None:
        state, usable = self.state, np.isfinite(signals.values[:, self._columns])
        # Training does without up to half of a lab prediction's inputs.
        rows = np.flatnonzero(usable.sum(axis=1) >= len(self._columns) / (2 if self._lab_tag else 1))
        state.steps += len(rows)
        if state.since is None and len(rows):
            state.since = int(signals.times[rows[0]]) - self._step
        for result in (lab.result for lab in signals.labs if lab.result.tag == self._lab_tag):
            if state.since is not None and result.sampled > state.since and len(state.sampled) < _MOST_RESULTS:
                state.sampled.add(result.sampled)
