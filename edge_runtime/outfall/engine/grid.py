"""Readings, one at a time, into scans."""

import struct
from collections.abc import Iterable
from math import isfinite, nan

import numpy as np
from msgspec import Struct, field

from outfall.engine.blocks import Block, Mark, Revealed, step_of
from outfall.readings import LabResult, Reading
from outfall.site import Site
from outfall.times import MINUTE

FAR_FUTURE = 5 * MINUTE  # a gateway's clock that is less far ahead is not worth an alert
MOST_LATE = 1_000_000  # readings in one scan, which is 27 MB

_LATE_READING = struct.Struct("<qqdHB")
_NONE, _CARRIED, _AT_LEAST = int(Mark.NONE), int(Mark.CARRIED), int(Mark.AT_LEAST)


class OpenScan(Struct):
    """The lists have an entry for each tag."""

    sums: list[float]
    counts: list[int]
    marks: list[int]
    marked: list[int]  # the time of the reading that the mark is about
    changes: dict[int, list[tuple[int, float]]] = {}  # by the column of a tag that reports on change; NaN if not good
    carried: dict[int, float] = {}  # by column: a late reading that is the tag's newest
    late: bytearray = field(default_factory=bytearray)
    is_broken: bool = False


class GridState(Struct):
    scan: int
    next_scan: int  # the first that is still open
    newest: list[tuple[int, float]]  # each tag's latest reading: its time (0 if unknown) and value
    open: dict[int, OpenScan] = {}
    held: dict[int, float] = {}  # by column: the last word of a tag that reports on change
    changed: list[int] = []  # the columns of those that changed in the scan that closed last


class Grid:
    """Plain lists, not arrays: this is the only work that every message pays for."""

    def __init__(self, site: Site, first_scan: int, scan: int | None = None) -> None:
        self._site = site
        self._tags = {
            name: (column, *tag.bounds, tag.on_change) for column, (name, tag) in enumerate(site.tags.items())
        }
        self._dated: set[tuple[int, int, float]] = set()  # in the open scans, to know a message that comes twice
        self.state = GridState(scan or site.scan, first_scan, [(0, nan)] * len(site.tags))
        self.from_the_future = self.refused = 0  # readings, since the caller last looked
        self.too_old: set[int] = set()  # the columns whose newest reading was not current when it came

    def add(self, readings: Iterable[Reading], arrival: int) -> None:
        tags, newest = self._tags, self.state.newest
        current = self._open_at(arrival)
        for reading in readings:
            column, low, high, on_change = tags[reading.tag]
            value, time = reading.value, arrival
            if reading.time is None and not reading.historical:
                scan = current
                # Word that a source has gone has no time of its own, and must not outrank the reading that follows.
                newest[column] = time if value == value else newest[column][0], value
            elif own := self._scan_for(reading, time := self._believable(reading, arrival), arrival):
                scan = own
            else:
                continue
            if good := low <= value <= high:
                scan.sums[column] += value
                scan.counts[column] += 1
            if time >= scan.marked[column]:
                scan.marked[column] = time
                scan.marks[column] = _NONE if good and not reading.censored else _mark(reading, low, high)
            if on_change:
                scan.changes.setdefault(column, []).append((time, value if good else nan))

    def note_break(self, now: int) -> None:
        """Until now we could not hear some tags, so they get time before their silence is held against them."""
        self._open_at(now).is_broken = True

    def lose_link(self, now: int) -> None:
        """Silence means unchanged only for as long as we would have heard of a change."""
        self.note_break(now)
        newest = zip(self._site.tags.items(), self.state.newest, strict=True)
        self.add([Reading(name, nan) for (name, tag), (_, value) in newest if tag.on_change and isfinite(value)], now)

    def close(self, through: int, results: Iterable[LabResult] = ()) -> Block:
        """Every open scan up to and including `through`, with lab results that have come back by then."""
        state, first = self.state, self.state.next_scan
        scans = [
            state.open.pop(number) if number in state.open else self._empty() for number in range(first, through + 1)
        ]
        values = [self._means(number, scan) for number, scan in enumerate(scans, first)]
        state.next_scan = through + 1
        if self._dated:
            self._dated = {key for key in self._dated if key[1] > through * state.scan}
        labs = [Revealed(min(max(step_of(one.known, state.scan), first), through) - first, one) for one in results]
        return Block(
            first,
            np.array(values),
            np.array([scan.marks for scan in scans], np.uint8),
            sorted(labs, key=lambda lab: lab.row),
            state.scan,
            np.array([scan.counts for scan in scans], np.uint32),
            b"".join([scan.late for scan in scans]),
            [number for number, scan in enumerate(scans, first) if scan.is_broken],
        )

    def skip_to(self, number: int, scan: int | None = None) -> None:
        """Go on from another scan, or with scans of another length. Close the open ones first."""
        state, scan = self.state, scan or self.state.scan
        if number * scan < state.next_scan * state.scan:  # the clock has gone back
            state.newest = [(0, value) for _, value in state.newest]
        state.scan, state.next_scan = scan, number

    def _open_at(self, time: int) -> OpenScan:
        state = self.state
        number = max(step_of(time, state.scan), state.next_scan)
        return state.open.get(number) or state.open.setdefault(number, self._empty())

    def _empty(self) -> OpenScan:
        tags = len(self._tags)
        return OpenScan([0.0] * tags, [0] * tags, [_NONE] * tags, [0] * tags)

    def _believable(self, reading: Reading, arrival: int) -> int:
        if reading.time is None:
            return arrival
        self.from_the_future += reading.time > arrival + FAR_FUTURE
        return min(reading.time, arrival)

    def _scan_for(self, reading: Reading, time: int, arrival: int) -> OpenScan | None:
        """The open scan that a reading with a time belongs to. None for a repeat, and for a late one."""
        state, column = self.state, self._tags[reading.tag][0]
        key = column, time, reading.value
        if key in self._dated or state.newest[column] == (time, reading.value):
            return None
        if reading.historical or step_of(time, state.scan) < state.next_scan:
            self._add_late(reading, time, arrival)
            return None
        self._dated.add(key)
        if time >= state.newest[column][0]:
            state.newest[column] = time, reading.value
            self.too_old.discard(column)
        return self._open_at(time)

    def _add_late(self, reading: Reading, time: int, arrival: int) -> None:
        state, site = self.state, self._site
        column, low, high, on_change = self._tags[reading.tag]
        scan, mark, newest_time = self._open_at(arrival), _mark(reading, low, high), state.newest[column][0]
        if len(scan.late) >= MOST_LATE * _LATE_READING.size:
            self.refused += 1
        elif time != newest_time or not on_change:  # such a source repeats its last word when it comes back
            arrived = max(step_of(arrival, state.scan), state.next_scan)
            scan.late += _LATE_READING.pack(arrived, time, reading.value, column, mark)
        if reading.historical or time < newest_time:
            return
        if not on_change and arrival - time > (site.tags[reading.tag].stale_after or site.oldest_current):
            self.too_old.add(column)
            return
        self.too_old.discard(column)
        state.newest[column] = time, reading.value
        waiting, good = self._open_at(0), low <= reading.value <= high
        if on_change and any(column in one.changes for one in state.open.values()):  # such as word that it had gone
            self.add([Reading(reading.tag, reading.value, censored=reading.censored)], arrival)
            state.newest[column] = time, reading.value
            return
        if on_change:
            state.held[column] = reading.value if good else nan
        if not waiting.marked[column]:
            waiting.carried[column], waiting.marks[column] = (reading.value, _NONE) if good else (nan, mark)

    def _means(self, number: int, scan: OpenScan) -> list[float]:
        state = self.state
        values = [total / count if count else nan for total, count in zip(scan.sums, scan.counts, strict=True)]
        # What a source that reports on change said last goes on holding, not the scan's mean.
        for column, value in ({column: state.held[column] for column in state.changed} | scan.carried).items():
            if not scan.marked[column] and not scan.marks[column] and value == value:
                values[column], scan.marks[column] = value, _CARRIED
        for column, changes in scan.changes.items():
            changes.sort(key=lambda change: change[0])
            if scan.counts[column]:
                values[column] = self._mean_over_time(number * state.scan, state.held.get(column, nan), changes)
            state.held[column] = changes[-1][1]
        state.changed = list(scan.changes)
        return values

    def _mean_over_time(self, end: int, before: float, changes: list[tuple[int, float]]) -> float:
        """Each value counts for as long as it held. A lone one that is stamped with its step's end is that step's."""
        scan = self.state.scan
        if scan == self._site.step and len(changes) == 1 and changes[0][0] == end:
            return changes[0][1]
        total = held = 0.0
        since, value = end - scan + 1, before
        for time, following in (*changes, (end + 1, nan)):
            if value == value:
                total, held = total + value * max(time - since, 0), held + max(time - since, 0)
            since, value = max(time, since), following
        return total / held if held else nan


def _mark(reading: Reading, low: float, high: float) -> int:
    value = reading.value
    if low <= value <= high:
        return _AT_LEAST if reading.censored > 0 else _NONE
    return int(Mark.OVER_RANGE if value > high else Mark.UNDER_RANGE if value < low else Mark.BAD)
