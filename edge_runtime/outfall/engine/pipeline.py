"""The stages, joined up."""

from collections.abc import Collection
from typing import Any, Protocol
from zlib import crc32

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
DEVICE_BLOCK_STEPS = 256  # nearly as quick, and 500 tags catch up in little memory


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
        groups = self._predictors, self._detectors, self._limits
        return max([self._sensors.memory, *(stage.memory for group in groups for stage in group.values())])

    def advance(self, block: Block) -> Outputs:
        """Steps that the block skips count as empty. After a longer gap than `memory`, stages see the time jump."""
        if self.next_step is not None and block.first > self.next_step:
            start = max(self.next_step, block.first - self.memory)
            for first in range(start, block.first, DEVICE_BLOCK_STEPS):
                self._advance(Block.empty(first, min(DEVICE_BLOCK_STEPS, block.first - first), len(self.site.tags)))
        self.next_step = block.first + len(block)
        return self._advance(block)

    def snapshot(self, leave_out: Collection[str] = ()) -> bytes:
        states = {key: msgspec.Raw(pack(stage.state)) for key, stage in self._stages().items() if key not in leave_out}
        return pack(Snapshot(self.next_step, states))

    def restore(self, data: bytes) -> list[str]:
        """Takes the state of each stage whose settings and model are as in the snapshot. Returns the other stages."""
        snapshot, stages = unpack(data, Snapshot), self._stages()
        self.next_step = snapshot.next_step
        for key in stages.keys() & snapshot.states.keys():
            stages[key].state = unpack(snapshot.states[key], type(stages[key].state))
        return [key for key in stages if key not in snapshot.states]

    def _stages(self) -> dict[str, Stage]:
        """Each by its name, and a digest of the settings that give its state a meaning."""
        site, model = self.site.as_modelled(), self.model and self.model.id
        stages: list[tuple[str, object, Stage]] = [
            ("sensors", (site.tags, site.maintenance), self._sensors),
            ("labs", [name for name in site.tags if site.is_lab(name)], self._labs),
            *((f"predictions.{name}", model, stage) for name, stage in self._predictors.items()),
            *((f"detectors.{name}", model, stage) for name, stage in self._detectors.items()),
            *((f"limits.{name}", self.site.limits[name], stage) for name, stage in self._limits.items()),
        ]
        return {f"{name} {crc32(pack((site.step, site.timezone, key))):08x}": stage for name, key, stage in stages}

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
