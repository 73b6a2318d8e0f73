"""[detectors.NAME]: an RBF network that watches a group of sensors."""

from typing import Literal

from msgspec import Struct


class Detector(Struct, frozen=True):
    inputs: tuple[str, ...]
    false_alarms_per_week: float = 1.0
    labels: str | None = None
    method: Literal["default", "classic"] = "default"

    def __post_init__(self) -> None:
        if not self.inputs:
            raise ValueError("inputs must name at least one tag")
        if not 0 < self.false_alarms_per_week <= 10_000:
            raise ValueError("false_alarms_per_week must be above 0 and at most 10000")
