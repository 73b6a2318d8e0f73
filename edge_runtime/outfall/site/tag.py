"""[tags.NAME]: one measured quantity, where it comes from, and how to read it."""

import math
from datetime import time

from msgspec import Struct, field, structs

from outfall.times import Duration

SPARKPLUG = "spBv1.0/"  # how its topics start


class Composite(Struct, frozen=True):
    """A sample collected over a window that ends on the result's date."""

    hours: float = 24
    ends: str = "00:00"
    flow: str | None = None

    def __post_init__(self) -> None:
        if not 0 < self.hours <= 168:
            raise ValueError("hours must be above 0 and at most 168")
        try:
            time.fromisoformat(self.ends)
        except ValueError:
            raise ValueError(f'ends = {self.ends!r} is not a time of day; write it like "08:00"') from None


class Scale(Struct, frozen=True):
    """A straight line from what the gateway sends to the tag's unit. History is never scaled."""

    raw: tuple[float, float] = field(name="from")
    scaled: tuple[float, float] = field(name="to")

    def __post_init__(self) -> None:
        for key, (first, second) in ("from", self.raw), ("to", self.scaled):
            if first == second or not math.isfinite(second - first):
                raise ValueError(f"`{key}` must be two different, finite numbers")


class Tag(Struct, frozen=True, omit_defaults=True):
    unit: str = ""
    sensor_range: tuple[float, float] | None = None
    stale_after: Duration | None = None
    stuck_after: Duration | None = None  # default: learnt from the longest flat spell in training
    settle: Duration | None = None  # how long readings stay unused after maintenance
    on_change: bool = False  # the source is silent while the value stays the same; always so for Sparkplug
    missing: tuple[float, ...] = (-9999.0,)
    below_limit: float = 0.5  # `<25` counts as this share of 25

    topic: str | None = None
    field: str | None = None
    format: str | None = None
    scale: Scale | None = None
    rebirth: bool = False  # Outfall may ask this tag's Sparkplug node to announce its metrics again

    column: str | None = None
    sheet: str | None = None
    point: str | None = None  # the sample point, in a long table

    lab_delay: Duration | None = None
    lab_every: Duration | None = None  # default: as often as in the training history
    composite: Composite | None = None

    def __post_init__(self) -> None:
        if self.sensor_range and not self.sensor_range[0] < self.sensor_range[1]:
            raise ValueError("sensor_range must be [lowest, highest]")
        if not 0 <= self.below_limit <= 1:
            raise ValueError("below_limit is a share of the detection limit, from 0 to 1")
        if (self.composite or self.lab_every) and not self.is_lab:
            raise ValueError("composite and lab_every are for lab results; set lab_delay too")
        if self.stuck_after is not None and (self.is_lab or not self.stuck_after):
            raise ValueError("stuck_after must be longer than 0, and is for sensors; lab results have lab_every")
        if self.rebirth and self.topic is not None and not self.is_sparkplug:
            raise ValueError(f"rebirth is for Sparkplug tags, whose topic starts with {SPARKPLUG}")
        if self.is_sparkplug:
            structs.force_setattr(self, "on_change", True)

    @property
    def is_sparkplug(self) -> bool:
        return self.topic is not None and self.topic.startswith(SPARKPLUG)

    @property
    def is_lab(self) -> bool:
        return self.lab_delay is not None

    @property
    def bounds(self) -> tuple[float, float]:
        """The values that count as readings. Models work in 32 bits, which larger numbers would overflow."""
        low, high = self.sensor_range or (-math.inf, math.inf)
        return max(low, -1e15), min(high, 1e15)
