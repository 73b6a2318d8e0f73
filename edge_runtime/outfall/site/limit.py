"""[limits.NAME]: a permit on a prediction or a tag."""

from typing import Literal

from msgspec import Struct


class Limit(Struct, frozen=True):
    of: str
    max: float | None = None
    min: float | None = None
    over: Literal["day", "week", "month"] | None = None
    flow: str | None = None
