"""Recent snapshots, kept until the truth about them has been measured."""

from typing import Self

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Floats, Ints
from outfall.engine.delays import LONG_AGO


class Trail(Struct):
    """A ring that holds every `stride`th step."""

    stride: int
    steps: Ints
    snapshots: Floats

    @classmethod
    def empty(cls, stride: int, slots: int, width: int) -> Self:
        return cls(stride, np.full(slots, -LONG_AGO), np.zeros((slots, width), np.float32))

    def write(self, first: int, snapshots: Floats) -> None:
        skipped = -first % self.stride
        kept = snapshots[skipped :: self.stride]
        if len(kept) == 1:  # the live case, at a fraction of the cost
            slot = (first + skipped) // self.stride % len(self.steps)
            self.steps[slot], self.snapshots[slot] = first + skipped, kept
        elif len(kept):
            steps = np.arange(first + skipped, first + len(snapshots), self.stride)[-len(self.steps) :]
            slots = self.slots(steps)
            self.steps[slots], self.snapshots[slots] = steps, kept[-len(steps) :]

    def slots(self, steps: Ints) -> Ints:
        return steps // self.stride % len(self.steps)

    def read(self, steps: Ints) -> Floats:
        """The snapshots of those of the steps that it holds."""
        slots = self.slots(steps)
        found: Floats = self.snapshots[slots[self.steps[slots] == steps]]
        return found
