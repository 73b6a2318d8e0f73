"""From scans to the samples of a limit on a probe: each reading under its true time, even one that is only a bound."""

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from outfall.engine.blocks import Bools, Fault, Floats, Ints, Mark, Scans, step_of
from outfall.engine.delays import streak
from outfall.engine.limits.permit import Permit, just_past
from outfall.engine.limits.series import Samples, with_last_known
from outfall.times import MINUTE

_GLITCH = 5 * MINUTE  # one reading off the scale is a glitch, and so are two within this time
_SIDES = np.zeros(max(Mark) + 1, np.int8)  # by mark
_SIDES[[Mark.OVER_RANGE, Mark.AT_LEAST, Mark.UNDER_RANGE]] = 1, 1, -1


class SamplerState(Struct):
    last_row: Floats
    newest: int = 0  # the time of the last reading
    off_scale_at: int = 0  # the time of the last reading off the scale
    off_scale_before: int = 0  # how many led up to that one


class _Readings(Struct):
    times: Ints
    table: Floats  # NaN in the first column for a reading off the scale
    marks: Ints
    is_whole: Bools  # the other tags' values are current
    is_stuck: Bools
    longest: Ints  # that it can stand for


class Sampler:
    def __init__(self, permit: Permit) -> None:
        self._columns, self._tag = permit.site.columns(permit.tags), permit.site.tags[permit.tag]

    def take(self, state: SamplerState, scans: Scans) -> tuple[Samples | None, Samples]:
        """The samples from before the last one, if any have come late; and those that follow it."""
        block, column, last_row = scans.block, self._columns[0], state.last_row
        table, is_whole = with_last_known(scans.values.take(self._columns, axis=1), last_row)
        state.last_row = table[-1]
        if scans.is_calm and state.newest == block.start:
            state.newest, none = block.end, scans.marks[:, column]
            return None, Samples(scans.times, table, scans.interval[:, column], is_whole, none > 0, none)
        state.newest = min(state.newest, block.start)  # the clock may have gone back
        readings, earlier = self._own(scans, table, is_whole), None
        if late := self._late(scans, last_row):
            follows = late.times > state.newest
            if not follows.all():
                earlier = self._samples(
                    SamplerState(last_row), _Readings(*(one[~follows] for one in astuple(late))), block.scan
                )
            pairs = zip(astuple(late), astuple(readings), strict=True)
            readings = _Readings(*(np.concatenate([one[follows], own]) for one, own in pairs))
        return earlier, self._samples(state, readings, block.scan)

    def _own(self, scans: Scans, table: Floats, is_whole: Bools) -> _Readings:
        """A tag that reports on change is read at every scan, since its silence means the same value."""
        column = self._columns[0]
        faults, is_read, marks = (
            scans.faults[:, column],
            scans.block.weights[:, column] > 0,
            scans.block.marks[:, column],
        )
        if self._tag.on_change:
            is_read, marks = is_read | (faults == Fault.NONE) | (faults == Fault.STUCK), scans.marks[:, column]
        table = np.column_stack([np.where(is_read, scans.held[:, column], np.nan), table[:, 1:]])
        rows = (is_read | (_SIDES[marks] != 0)) & (faults != Fault.MAINTENANCE)
        found = scans.times, table, marks, is_whole, faults == Fault.STUCK, scans.stale_after[:, column]
        return _Readings(*(one[rows] for one in found))

    def _late(self, scans: Scans, last_row: Floats) -> _Readings | None:
        """The late readings, as the scans that they belong to would have held them."""
        if scans.late_paused is None:
            return None
        scan, column = scans.block.scan, self._columns[0]
        late = np.sort(scans.block.late_readings[~scans.late_paused], order="time")
        is_good = np.isin(late["mark"], (Mark.NONE, Mark.AT_LEAST))
        mine = (late["column"] == column) & (late["mark"] != Mark.BAD)
        if not mine.any():
            return None
        numbers, rows = np.unique(step_of(late["time"][mine], scan), return_inverse=True)
        times = np.minimum(numbers * scan, scans.times[0])
        table, marks = np.empty((len(times), len(last_row))), np.zeros(len(times), np.uint8)
        with np.errstate(invalid="ignore"):
            table[:, 0] = np.bincount(rows, np.where(is_good, late["value"], 0)[mine]) / np.bincount(
                rows, is_good[mine]
            )
        marks[rows] = late["mark"][mine]
        for index, other in enumerate(self._columns[1:], 1):
            known = late[is_good & (late["column"] == other)]
            table[:, index] = np.append(last_row[index], known["value"])[known["time"].searchsorted(times, "right")]
        is_stuck = (scans.faults[0, column] == Fault.STUCK) & (table[:, 0] == scans.held[0, column])
        longest = max(scans.stale_after[0, column], 3 * np.median(np.diff(times)) if len(times) > 2 else 0)
        return _Readings(times, table, marks, np.ones(len(times), bool), is_stuck, np.full(len(times), longest))

    def _samples(self, state: SamplerState, readings: _Readings, scan: int) -> Samples:
        """A reading stands for the time since the one before, unless the tag went stale in between."""
        times, table, is_off = readings.times, readings.table, np.isnan(readings.table[:, 0])
        gaps = np.diff(times, prepend=state.newest)
        durations = np.where((gaps > 0) & (gaps <= readings.longest), gaps, scan)
        sides = _SIDES[readings.marks] * (is_off | (readings.marks == Mark.AT_LEAST))
        is_trusted = readings.is_whole & ~readings.is_stuck & (sides == 0)
        samples = Samples(times, table, durations, is_trusted, readings.is_stuck | is_off, sides)
        if not len(times):
            return samples
        state.newest = int(times[-1])
        if not sides.any():
            return samples
        low, high = self._tag.sensor_range or (np.nan, np.nan)
        table[:, 0] = just_past(np.where(is_off, np.where(sides > 0, high, low), table[:, 0]), sides)
        is_glitch = is_off.copy()
        if is_off.any():
            spans = durations[is_off]
            follows = np.abs(np.diff(times[is_off], prepend=state.off_scale_at)) <= np.maximum(spans, _GLITCH)
            before = streak(follows, state.off_scale_before)
            is_glitch[is_off] = (before == 0) | ((before == 1) & (2 * spans < _GLITCH))
            state.off_scale_at, state.off_scale_before = int(times[is_off][-1]), int(before[-1])
        return samples[~is_glitch & ~np.isnan(table[:, 0])]
