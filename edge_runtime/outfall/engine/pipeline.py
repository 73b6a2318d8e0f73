"""The stages, joined up."""

from typing import Any, Protocol

import msgspec
from msgspec import Struct

from outfall.encoding import pack, unpack
from outfall.engine.blocks import Block, Condition, Estimates, Floats, Signals
from outfall.engine.detection import EventDetector
from outfall.engine.labs import LabChecks
from outfall.engine.limits import LimitWatch
from outfall.engine.model import Model
from outfall.engine.prediction import Predictor
from outfall.engine.sensors import Sensors
from outfall.site import Site

BLOCK_STEPS = 4096


class Stage(Protocol):
    state: Any


class Outputs(Struct, frozen=True):
    signals: Signals
    estimates: dict[str, Estimates]
    scores: dict[str, Floats]
    chances: dict[str, Floats]  # of passing each limit that is set on a prediction
    conditions: list[Condition]


class Snapshot(Struct):
    next_step: int | None
    states: dict[str, msgspec.Raw]


class Engine:
    """With no model, it still checks sensors, lab results and measured limits."""

    def __init__(self, site: Site, model: Model | None = None) -> None:
        self.site, self.model = site, model
        self.next_step: int | None = None
        profiles = model.profiles if model else {}
        self._sensors = Sensors(site, profiles)
        self._labs = LabChecks(site, profiles)
        self._limits = {name: LimitWatch(site, name) for name in site.limits}
        self._predictors: dict[str, Predictor] = {}
        self._detectors: dict[str, EventDetector] = {}
        if model:
            for name in site.predictions:
                self._predictors[name] = Predictor(site, name, model.predictors[name], model.graphs)
            for name in site.detectors:
                self._detectors[name] = EventDetector(site, name, model.detectors[name], model.graphs)

    @property
    def memory(self) -> int:
        """How many past steps warm a new engine up."""
        windowed = self._sensors, *self._predictors.values(), *self._detectors.values(), *self._limits.values()
        return max(stage.memory for stage in windowed)

    def advance(self, block: Block) -> Outputs:
        """Steps that the block skips count as empty. After a longer gap than `memory`, stages see the time jump."""
        if self.next_step is not None and block.first > self.next_step:
            start = max(self.next_step, block.first - self.memory)
            for first in range(start, block.first, BLOCK_STEPS):
                self._advance(Block.empty(first, min(BLOCK_STEPS, block.first - first), len(self.site.tags)))
        self.next_step = block.first + len(block)
        return self._advance(block)

    def snapshot(self) -> bytes:
        states = {name: msgspec.Raw(pack(stage.state)) for name, stage in self._stages().items()}
        return pack(Snapshot(self.next_step, states))

    def restore(self, data: bytes) -> None:
        """The snapshot must come from an engine with the same site and model."""
        snapshot = unpack(data, Snapshot)
        self.next_step = snapshot.next_step
        for name, stage in self._stages().items():
            stage.state = unpack(snapshot.states[name], type(stage.state))

    def _stages(self) -> dict[str, Stage]:
        return {
            "sensors": self._sensors,
            "labs": self._labs,
            **{f"predictions.{name}": stage for name, stage in self._predictors.items()},
            **{f"detectors.{name}": stage for name, stage in self._detectors.items()},
            **{f"limits.{name}": stage for name, stage in self._limits.items()},
        }

    def _advance(self, block: Block) -> Outputs:
        signals, conditions = self._sensors.advance(block)
        outputs = Outputs(signals, {}, {}, {}, conditions)
        conditions += self._labs.advance(signals)
        for name, predictor in self._predictors.items():
            outputs.estimates[name], found = predictor.advance(signals)
            conditions += found
        for name, detector in self._detectors.items():
            outputs.scores[name], found = detector.advance(signals)
            conditions += found
        for name, limit in self._limits.items():
            chance, found = limit.advance(signals, outputs.estimates.get(self.site.limits[name].of))
            conditions += found
            if chance is not None:
                outputs.chances[name] = chance
        return outputs
