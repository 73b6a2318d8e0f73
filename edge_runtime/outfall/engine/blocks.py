"""What flows between the engine's stages. A row is a scan or a step; a column is a tag, in the site file's order."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct

from outfall.protocol.messages import Kind
from outfall.readings import LabResult

Floats = np.ndarray[Any, np.dtype[np.floating[Any]]]
Ints = np.ndarray[Any, np.dtype[np.integer[Any]]]
Bools = np.ndarray[Any, np.dtype[np.bool_]]
Times = TypeVar("Times", int, Ints)

# Readings that came after their own scan had closed. `arrived` is the number of the scan in which they did.
LATE_READING = np.dtype([("arrived", "<i8"), ("time", "<i8"), ("value", "<f8"), ("column", "<u2"), ("mark", "u1")])
LateReadings = np.ndarray[Any, Any]


def step_of(time: Times, step: int) -> Times:
    """The number of the step, or scan, that holds a time: number n holds ((n - 1) × step, n × step]."""
    return -(-time // step)


class Mark(IntEnum):
    """What a scan's value does not say. The numbers are stored."""

    NONE = 0
    CARRIED = 1  # the value was read in an earlier scan
    BAD = 2  # the scan's last reading was bad, or its source has gone
    OUT_OF_RANGE = 3  # on a side that is not known
    MAINTENANCE = 4  # by `outfall maintain`
    OVER_RANGE = 5
    UNDER_RANGE = 6
    AT_LEAST = 7  # the source said `>x`


class Fault(IntEnum):
    """Why a tag has no usable value."""

    NONE = 0
    WAITING = 1  # nothing yet, but it is too soon to call it stale
    STALE = 2
    BAD = 3
    OUT_OF_RANGE = 4
    STUCK = 5
    MAINTENANCE = 6
    NO_INPUT = 7  # a formula lacks one
    UNDEFINED = 8  # a formula divides by zero, or the like

    @property
    def label(self) -> str:
        return {Fault.NONE: "ok", Fault.NO_INPUT: "missing an input"}.get(self, self.name.lower().replace("_", " "))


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
    """Consecutive scans: all that reached the plant in them. Scan number n ends at n × scan."""

    first: int
    values: Floats  # the mean of the good readings; NaN without one, and for lab tags
    marks: Ints
    labs: list[Revealed] = []  # in order of row
    scan: int = 0  # the length of a row. Format 1 did not store it, since its rows were steps
    counts: Ints | None = None  # of the good readings; None: one for each value
    late: bytes = b""  # LATE_READING, in order of arrival
    breaks: list[int] = []  # the numbers of the scans in which we could not hear

    @classmethod
    def empty(cls, first: int, rows: int, tags: int, scan: int) -> "Block":
        shape = rows, tags
        return cls(first, np.full(shape, np.nan), np.zeros(shape, np.uint8), [], scan, np.zeros(shape, np.uint32))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def start(self) -> int:
        return (self.first - 1) * self.scan

    @property
    def end(self) -> int:
        return (self.first + len(self.values) - 1) * self.scan

    @property
    def times(self) -> Ints:
        return np.arange(self.start + self.scan, self.end + 1, self.scan)

    @property
    def weights(self) -> Ints:
        """How many of its own readings are behind each value."""
        own = ~np.isnan(self.values) & (self.marks != Mark.CARRIED)
        weights: Ints = own.astype(np.uint32) if self.counts is None else self.counts * own
        return weights

    @property
    def late_readings(self) -> LateReadings:
        return np.frombuffer(self.late, LATE_READING)

    def rows(self, start: int, stop: int) -> "Block":
        first, end = (bisect_left(self.labs, row, key=lambda lab: lab.row) for row in (start, stop))
        labs = [Revealed(lab.row - start, lab.result) for lab in self.labs[first:end]]
        numbers, late = range(self.first + start, self.first + stop), self.late_readings
        return Block(
            numbers.start,
            self.values[start:stop],
            self.marks[start:stop],
            labs,
            self.scan,
            None if self.counts is None else self.counts[start:stop],
            late[slice(*late["arrived"].searchsorted([numbers.start, numbers.stop]))].tobytes() if self.late else b"",
            [number for number in self.breaks if number in numbers],
        )

    def split(self, size: int) -> Iterator["Block"]:
        return (self.rows(start, start + size) for start in range(0, len(self), size))

    def with_late_readings(self, late: LateReadings) -> "Block":
        """As if those of the readings that belong to these scans had come in time."""
        late = late[(late["time"] > self.start) & (late["time"] <= self.end)]
        cells = step_of(late["time"], self.scan) - self.first, late["column"]
        good, counts, marks = np.isin(late["mark"], (Mark.NONE, Mark.AT_LEAST)), self.weights, self.marks.copy()
        sums, is_open = np.nan_to_num(self.values) * counts, (counts[cells] == 0) & (marks[cells] != Mark.MAINTENANCE)
        np.add.at(sums, cells, np.where(good, late["value"], 0))
        np.add.at(counts, cells, good)
        marks[cells[0][is_open], cells[1][is_open]] = late["mark"][is_open]
        values = self.values.copy()
        with np.errstate(invalid="ignore"):
            values[cells] = sums[cells] / counts[cells]
        return Block(self.first, values, marks, self.labs, self.scan, counts, b"", self.breaks)


def join_blocks(blocks: Iterable[Block], size: int) -> Iterator[Block]:
    """Blocks that follow on from each other, joined until they reach `size` rows."""
    run: list[Block] = []
    for block in blocks:
        if run and ((block.start, block.scan) != (run[-1].end, run[-1].scan) or block.first - run[0].first >= size):
            yield _joined(run)
            run = []
        run.append(block)
    if run:
        yield _joined(run)


def _joined(run: list[Block]) -> Block:
    if len(run) == 1:
        return run[0]
    first = run[0].first
    return Block(
        first,
        np.concatenate([block.values for block in run]),
        np.concatenate([block.marks for block in run]),
        [Revealed(lab.row + block.first - first, lab.result) for block in run for lab in block.labs],
        run[0].scan,
        np.concatenate([block.weights if block.counts is None else block.counts for block in run]),
        b"".join(block.late for block in run),
        [number for block in run for number in block.breaks],
    )


class Signals(Struct, frozen=True):
    """Rows after the sensor checks: what models and limits read."""

    first: int
    times: Ints  # each row's end
    values: Floats  # held until stale, and NaN at a fault; for a lab tag, its newest known sample
    measured: Floats  # the row's own reading, unless the probe was stuck or in maintenance
    faults: Ints
    wet: Bools
    labs: list[Revealed]
    serviced: Bools | None = None  # for steps of several scans: a part of the step was spent in maintenance

    def __len__(self) -> int:
        return len(self.values)


class Scans(Signals, frozen=True, kw_only=True):
    """Signals at the pace of the scan, with what the checks knew. Durations are in milliseconds."""

    block: Block
    held: Floats  # each tag's last good value, whatever has become of it
    marks: Ints  # that of each tag's last reading
    age: Ints  # of the held value
    interval: Ints  # how often the tag is usually heard
    stale_after: Ints
    flat_for: Ints
    since_break: Ints  # for each row
    late_paused: Bools | None = None  # for each of the block's late readings: it was taken during maintenance
    is_calm: bool = False  # every sensor was read, and has no fault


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


class Gauge(Struct, frozen=True):
    """The figure that an alarm is about, so that one that stands can tell the present and the worst."""

    value: Floats  # NaN where there is nothing to tell
    excess: Floats  # how bad that is, in changes that are worth telling
    unit: str = ""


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
    refresh: Bools | None = None  # rows in which it is described anew, with no new acknowledgement
    gauge: Gauge | None = None
    times: Ints | None = None  # of its rows, if they are not those of the signals
    window: int | None = None  # the start of the window that it is about: each window is an alarm of its own
    is_secondary: bool = False  # it is no news while another stage holds the alarm at the same level

    @classmethod
    def unchanged(cls, kind: Kind, name: str) -> "Condition":
        """From a stage that has nothing to judge."""
        return cls(kind, name, _NO_ROWS, _NO_ROWS, lambda _: ("", {}), times=_NO_ROWS)


_NO_ROWS = np.zeros(0, np.int64)
