"""What flows between the engine's stages. A row is a step; a column is a tag, in the site file's order."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from typing import Any

import numpy as np
from msgspec import Struct

from outfall.protocol.messages import Kind
from outfall.readings import LabResult

Floats = np.ndarray[Any, np.dtype[np.floating[Any]]]
Ints = np.ndarray[Any, np.dtype[np.integer[Any]]]
Bools = np.ndarray[Any, np.dtype[np.bool_]]


class Mark(IntEnum):
    """What a step's value does not say."""

    NONE = 0
    LATE = 1  # the value was read in an earlier step, and has only now arrived
    BAD = 2  # the step's last reading was bad, or its source has gone
    OUT_OF_RANGE = 3
    MAINTENANCE = 4  # by `outfall maintain`


class Fault(IntEnum):
    """Why a tag has no usable value."""

    NONE = 0
    WAITING = 1  # nothing yet, but it is too soon to call it stale
    STALE = 2
    BAD = 3
    OUT_OF_RANGE = 4
    STUCK = 5
    MAINTENANCE = 6

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ") if self else "ok"


class Level(IntEnum):
    CLEAR = 0
    INFO = 1
    WARNING = 2
    ALARM = 3


class Revealed(Struct, frozen=True, array_like=True):
    """A lab result, and the row from which the engine may use it."""

    row: int
    result: LabResult


class Block(Struct, frozen=True):
    """Consecutive steps. Step number n ends at n × step."""

    first: int
    values: Floats  # the mean of the good readings; NaN without one, and for lab tags
    marks: Ints
    labs: list[Revealed] = []  # in order of row

    @classmethod
    def empty(cls, first: int, steps: int, tags: int) -> "Block":
        return cls(first, np.full((steps, tags), np.nan), np.zeros((steps, tags), np.uint8))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def own_values(self) -> Floats:
        """Only what was read in each step itself, outside maintenance."""
        return np.where((self.marks == Mark.LATE) | (self.marks == Mark.MAINTENANCE), np.nan, self.values)

    def rows(self, start: int, stop: int) -> "Block":
        first, end = (bisect_left(self.labs, row, key=lambda lab: lab.row) for row in (start, stop))
        labs = [Revealed(lab.row - start, lab.result) for lab in self.labs[first:end]]
        return Block(self.first + start, self.values[start:stop], self.marks[start:stop], labs)

    def split(self, size: int) -> Iterator["Block"]:
        return (self.rows(start, start + size) for start in range(0, len(self), size))


def join_blocks(blocks: Iterable[Block], size: int) -> Iterator[Block]:
    """Blocks that follow on from each other, joined until they reach `size` steps."""
    run: list[Block] = []
    for block in blocks:
        if run and (block.first != run[-1].first + len(run[-1]) or block.first - run[0].first >= size):
            yield _joined(run)
            run = []
        run.append(block)
    if run:
        yield _joined(run)


def _joined(run: list[Block]) -> Block:
    first = run[0].first
    labs = [Revealed(lab.row + block.first - first, lab.result) for block in run for lab in block.labs]
    return Block(first, np.concatenate([b.values for b in run]), np.concatenate([b.marks for b in run]), labs)


class Signals(Struct, frozen=True):
    """A block after the sensor checks: what models and limits read."""

    first: int
    times: Ints  # each step's end
    values: Floats  # held until stale, and NaN at a fault; for a lab tag, its newest known sample
    measured: Floats  # the step's own reading, unless it was taken during maintenance
    faults: Ints
    wet: Bools
    labs: list[Revealed]

    def __len__(self) -> int:
        return len(self.values)


class Driver(Struct, frozen=True):
    """An input, and how far it moved a prediction, in the prediction's unit."""

    tag: str
    value: float
    effect: float


class Estimates(Struct, frozen=True):
    """A prediction's outputs: NaN where it cannot be known. The callables take a row, and are only called on need."""

    value: Floats
    low: Floats
    high: Floats
    degraded: Bools
    reason: Callable[[int], str]  # why a row is NaN or degraded
    drivers: Callable[[int], list[Driver]]
    members: Floats  # each learner's own answer, a column each


class Condition(Struct, frozen=True):
    """What a stage found, for the alarms to act on. A stage leaves out a condition that is clear in every row.

    An alarm goes up to `rise` and comes down to `keep`, so the gap between them is its deadband. A stage that cannot
    see leaves the alarm as it is, with a `rise` of CLEAR and a `keep` of ALARM.
    """

    kind: Kind
    name: str
    rise: Ints  # a Level for each row
    keep: Ints
    describe: Callable[[int], tuple[str, dict[str, Any]]]  # a row's message and evidence, in plain Python types
    suppressed: Bools | None = None  # rows in which something else explains it, such as maintenance
    news: Bools | None = None  # rows in which an alarm that is already up must be seen and acknowledged again
