"""The detector stage."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from outfall.engine.blocks import Condition, Floats, Level, Signals
from outfall.engine.detection.features import FeatureState, residuals, scales, taps
from outfall.engine.detection.spec import DetectorSpec
from outfall.engine.graphs import Graph
from outfall.site import Site


class EventDetector:
    def __init__(self, site: Site, name: str, spec: DetectorSpec, graphs: Mapping[str, Graph]) -> None:
        self._name, self._spec, self._graph = name, spec, graphs[spec.graph]
        self._tags = site.detectors[name].inputs
        self._columns = site.columns(self._tags)
        self.memory = spec.features.scale.steps
        self.state = FeatureState.cold(spec.features)

    def advance(self, signals: Signals) -> tuple[Floats, list[Condition]]:
        spec, values = self._spec.features, signals.values[:, self._columns]
        found, _ = taps(spec, self.state, signals.first, values)
        lasting = residuals(spec, self.state, found)
        features = lasting / scales(spec, self.state, signals.first, lasting)
        (shares,) = self._graph.run({"features": features.reshape(len(values), -1).astype(np.float32)})
        scores = np.where(np.isnan(shares).all(axis=1), np.nan, np.nansum(shares, axis=1, dtype=float))
        held = ~(scores <= self._spec.release)
        if not held.any():
            return scores, []

        def describe(row: int) -> tuple[str, dict[str, Any]]:
            tag = self._tags[int(np.nan_to_num(shares[row]).argmax())]
            return f"Water quality event: {tag} moved", {"sensors": [{"tag": tag}]}

        level = np.where(signals.wet, Level.WARNING, Level.ALARM)
        return scores, [Condition("event", self._name, level * (scores > self._spec.hrl), held * Level.ALARM, describe)]
