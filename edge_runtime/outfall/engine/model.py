"""A trained model, as the engine takes it."""

from collections.abc import Mapping

from msgspec import Struct

from outfall.engine.detection import DetectorSpec
from outfall.engine.graphs import Graph
from outfall.engine.prediction import PredictorSpec
from outfall.engine.profile import TagProfile


class Model(Struct, frozen=True):
    id: str
    profiles: dict[str, TagProfile]
    predictors: dict[str, PredictorSpec]
    detectors: dict[str, DetectorSpec]
    graphs: Mapping[str, Graph]  # by the names that the specs give them
