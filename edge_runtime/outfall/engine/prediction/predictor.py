"""One prediction, step by step."""

from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Condition, Estimates, Signals
from outfall.engine.graphs import Graph
from outfall.engine.prediction.spec import PredictorSpec
from outfall.site import Site


class State(Struct):
    pass


class Predictor:
    memory = 0

    def __init__(self, site: Site, name: str, spec: PredictorSpec, graphs: Mapping[str, Graph]) -> None:
        self._spec, self._graph = spec, graphs[spec.graph]
        self._columns = np.array(site.columns(site.predictions[name].inputs))
        self.state = State()

    def advance(self, signals: Signals) -> tuple[Estimates, list[Condition]]:
        spec = self._spec
        inputs = (signals.values[:, self._columns] - spec.centre) / spec.scale
        missing = np.isnan(inputs)
        members = self._graph.run({"inputs": np.where(missing, 0, inputs).astype(np.float32)})[0]
        value = np.where(missing.all(axis=1), np.nan, members[:, 0].astype(float))
        low, high = value - spec.margin, value + spec.margin
        return Estimates(value, low, high, missing.any(axis=1), lambda _: "inputs missing", lambda _: [], members), []
