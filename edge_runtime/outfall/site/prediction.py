"""[predictions.NAME]: a soft sensor or a forecast."""

from typing import Literal

from msgspec import Struct

from outfall.times import Duration


class Prediction(Struct, frozen=True):
    target: str
    inputs: tuple[str, ...]
    horizon: Duration = Duration(0)
    method: Literal["default", "classic"] = "default"

    def __post_init__(self) -> None:
        if not self.inputs:
            raise ValueError("inputs is empty; list the tags that the prediction is made from")
