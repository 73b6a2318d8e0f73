"""The detector stage: scores, and the condition that they amount to."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from outfall.engine.blocks import Condition, Fault, Floats, Level, Signals
from outfall.engine.detection.evidence import describe_event
from outfall.engine.detection.rhythm import DAYS
from outfall.engine.detection.scoring import Scorer
from outfall.engine.detection.spec import DetectorSpec
from outfall.engine.graphs import Graph
from outfall.site import Site


class EventDetector(Scorer):
    def __init__(self, site: Site, name: str, spec: DetectorSpec, graphs: Mapping[str, Graph]) -> None:
        super().__init__(site, name, spec, graphs[spec.graph])
        self._name = name
        self._units = {tag: site.tags[tag].unit for tag in site.detectors[name].inputs}
        self.memory = 1
        if features := spec.features:
            self.memory = max(features.scale.steps, 0 if features.rhythm is None else DAYS * len(features.rhythm))

    def advance(self, signals: Signals) -> tuple[Floats, list[Condition]]:
        scored = self.score(signals)
        calm = (scored.lasting <= self._spec.release) & (scored.score <= self._spec.hrl)
        if np.count_nonzero(calm) == len(calm):
            return scored.score, []

        def describe(row: int) -> tuple[str, dict[str, Any]]:
            values = signals.values[row, self._columns]
            return describe_event(self._spec, self._units, scored, row, values, bool(signals.wet[row]))

        level = np.where(signals.wet, Level.WARNING, Level.ALARM)
        rise = level * (scored.confirmed > self._spec.hrl)
        keep = np.where(np.isnan(scored.score), Level.ALARM, level * ~calm)
        paused = (signals.faults[:, self._columns] == Fault.MAINTENANCE).all(axis=1)
        return scored.score, [Condition("event", self._name, rise, keep, describe, suppressed=paused)]
