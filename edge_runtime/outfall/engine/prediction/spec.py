"""What training hands to a predictor."""

from msgspec import Struct

from outfall.engine.blocks import Floats


class PredictorSpec(Struct, frozen=True):
    graph: str
    centre: Floats
    scale: Floats
    margin: float
