"""A trained model, as the engine takes it."""

from collections.abc import Mapping

from msgspec import Struct

from outfall.engine.detection import DetectorSpec
from outfall.engine.graphs import Graph
from outfall.engine.prediction import PredictorSpec


class TagProfile(Struct, frozen=True):
    """How a tag behaved in training."""

    low: float  # nearly all readings lay between low and high
    high: float
    median: float
    interval: int  # the usual time between two steps with a reading, or two lab samples
    longest_flat: int | None = None  # the longest time with one value; None if the history does not show it
    spike: float | None = None  # a jump there and back that is larger than this was rare; None for a state
    rest: tuple[float, int] | None = (
        None  # a value at which it often rested, as a rain gauge does, and the longest rest
    )


class Model(Struct, frozen=True):
    """It has only the predictors and detectors that fit the site file. `Model()` is no model."""

    id: str | None = None
    profiles: dict[str, TagProfile] = {}
    predictors: dict[str, PredictorSpec] = {}
    detectors: dict[str, DetectorSpec] = {}
    graphs: Mapping[str, Graph] = {}  # by the names that the specs give them
    misfits: list[str] = []  # why each of the site's other predictions and detectors cannot run
