"""Readings, one at a time, into steps."""

from collections.abc import Iterable
from math import nan
from typing import TypeVar

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Block, Ints, Mark, Revealed
from outfall.readings import LabResult, Reading
from outfall.site import Site
from outfall.times import MINUTE

Times = TypeVar("Times", int, Ints)
FAR_FUTURE = 5 * MINUTE
_MOST_LATE = 100_000  # between two writes of the journal
_NONE, _LATE, _BAD, _OUT_OF_RANGE = (int(mark) for mark in (Mark.NONE, Mark.LATE, Mark.BAD, Mark.OUT_OF_RANGE))


def step_of(time: Times, step: int) -> Times:
    """The number of the step that holds a time: step n holds ((n - 1) × step, n × step]."""
    return -(-time // step)


class OpenStep(Struct):
    sums: list[float]
    counts: list[int]
    marks: list[int]
    lasts: list[float]  # each tag's last good reading


class GridState(Struct):
    next_step: int  # the first that is still open
    open: dict[int, OpenStep]
    newest: list[tuple[int, float]]  # each tag's latest reading: its time (0 if unknown) and value
    carried: dict[int, float] = {}  # by column: values for the next step to close, if it has none of its own


class Grid:
    """Plain lists, not arrays: this is the only work that every message pays for."""

    def __init__(self, site: Site, first_step: int) -> None:
        self._site, self._step = site, site.step
        self._tags = {name: (column, *tag.bounds) for column, (name, tag) in enumerate(site.tags.items())}
        self._on_change = [column for column, tag in enumerate(site.tags.values()) if tag.on_change]
        self.state = GridState(first_step, {}, [(0, nan)] * len(site.tags))
        self.late: list[Reading] = []  # for the journal: their own steps have closed
        self.from_the_future = self.too_old = 0  # readings, since the caller last looked

    def add(self, readings: Iterable[Reading], arrival: int) -> None:
        tags, newest = self._tags, self.state.newest
        current = self._open(max(step_of(arrival, self._step), self.state.next_step))
        for reading in readings:
            column, low, high = tags[reading.tag]
            value, time, step = reading.value, arrival, current
            if reading.time is not None or reading.historical:
                time = self._believable(reading, arrival)
                if reading.historical or step_of(time, self._step) < self.state.next_step:
                    self._add_late(reading, time, arrival)
                    continue
                step = self._open(step_of(time, self._step))
            if low <= value <= high:
                step.sums[column] += value
                step.counts[column] += 1
                step.marks[column], step.lasts[column] = _NONE, value
            else:
                step.marks[column] = _OUT_OF_RANGE if value == value else _BAD
            newest[column] = time, value

    def close(self, through: int, labs: Iterable[LabResult] = ()) -> Block:
        """Every open step up to and including `through`, with lab results that have come back by then."""
        state, first = self.state, self.state.next_step
        values, marks = zip(*(self._close(number) for number in range(first, through + 1)), strict=True)
        state.next_step = through + 1
        rows = [Revealed(min(max(step_of(lab.known, self._step), first), through) - first, lab) for lab in labs]
        return Block(first, np.array(values), np.array(marks, np.uint8), sorted(rows, key=lambda lab: lab.row))

    def jump(self, to_step: int) -> None:
        """Go on from another step, keeping the readings of the open one."""
        state = self.state
        state.open = {to_step: state.open[max(state.open)]} if state.open else {}
        if to_step <= state.next_step:  # the clock has gone back
            state.newest = [(0, value) for _, value in state.newest]
        state.next_step = to_step

    def _open(self, number: int) -> OpenStep:
        if (step := self.state.open.get(number)) is None:
            tags = len(self._tags)
            step = self.state.open[number] = OpenStep([0.0] * tags, [0] * tags, [_NONE] * tags, [0.0] * tags)
        return step

    def _close(self, number: int) -> tuple[list[float], list[int]]:
        state, step = self.state, self._open(number)
        del state.open[number]
        values = [total / count if count else nan for total, count in zip(step.sums, step.counts, strict=True)]
        for column, value in state.carried.items():
            if not step.counts[column] and not step.marks[column]:
                values[column], step.marks[column] = value, _LATE
        # What a source that reports on change said last goes on holding, not the step's mean.
        changed = (column for column in self._on_change if step.counts[column] > 1 and not step.marks[column])
        state.carried = {column: step.lasts[column] for column in changed}
        return values, step.marks

    def _believable(self, reading: Reading, arrival: int) -> int:
        if reading.time is None:
            return arrival
        self.from_the_future += reading.time > arrival + FAR_FUTURE
        return min(reading.time, arrival)

    def _add_late(self, reading: Reading, time: int, arrival: int) -> None:
        column, low, high = self._tags[reading.tag]
        good = low <= reading.value <= high
        stale_after = self._site.stale_after(reading.tag)
        newest_time = self.state.newest[column][0]
        if good and time != newest_time and len(self.late) < _MOST_LATE:
            self.late.append(Reading(reading.tag, reading.value, time))
        # A source that reports on change repeats its value, with the old time, when it comes back.
        is_news = stale_after is None or (time > newest_time and arrival - time <= stale_after)
        if reading.historical or not is_news:
            self.too_old += not reading.historical and time > newest_time
            return
        self.state.newest[column] = time, reading.value
        waiting = self._open(self.state.next_step)
        if good:
            self.state.carried[column], waiting.marks[column] = reading.value, _NONE
        else:
            waiting.marks[column] = _OUT_OF_RANGE if reading.value == reading.value else _BAD
