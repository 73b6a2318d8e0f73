"""How a tag behaved in training."""

from msgspec import Struct


class TagProfile(Struct, frozen=True):
    low: float  # nearly all readings lay between low and high
    high: float
    median: float
    interval: int  # the usual time between two readings, or two lab samples
