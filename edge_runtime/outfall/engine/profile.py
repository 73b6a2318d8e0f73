"""How a tag behaved in training."""

from msgspec import Struct


class TagProfile(Struct, frozen=True):
    low: float  # nearly all readings lay between low and high
    high: float
    median: float
    interval: int  # the usual time between two readings, or two lab samples
    longest_flat: int | None = None  # the longest time with one value; None for a tag that may rest for ever
    spike: float | None = None  # a jump there and back that is larger than this was rare; None for a state
