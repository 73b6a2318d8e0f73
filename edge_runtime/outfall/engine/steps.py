"""From scans to the steps that models run on.

A step normally closes with its last scan. But a logger may upload ten minutes of readings at once, and a model that
had run on its held values would see a stair. So once a tag's readings come in batches, scans wait until that tag has
been heard past them (a watermark, in stream processing). They get their late readings, and pass a second copy of the
sensor checks in the order of their true times. If the upload is overdue, they go on without it.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from msgspec import Struct

from outfall.encoding import pack, unpack
from outfall.engine.blocks import (
    Block,
    Bools,
    Fault,
    Floats,
    Ints,
    Mark,
    Revealed,
    Scans,
    Signals,
    join_blocks,
    step_of,
)
from outfall.engine.sensors.checks import SensorChecks, SensorState
from outfall.readings import LabResult
from outfall.site import Site

_MOST_WAITING = 1_000_000  # values, which is 13 MB
_PATIENCE = 1.5  # times the span of a tag's last upload
_PUNCTUAL = 3  # scans with a reading that came in time, after which a tag is no longer waited for
_CARRIED_WEIGHT = 1e-9  # a value from an earlier step only counts in one that has none of its own


class Upload(Struct):
    """A tag's last batch."""

    arrived: int
    span: int  # from its first reading until it arrived
    heard_through: int
    punctual: int = 0


class OpenStep(Struct):
    number: int
    sums: Floats
    weights: Floats
    is_read: Bools
    is_serviced: Bools
    values: Floats  # of its latest scan
    faults: Ints
    is_wet: bool
    results: list[LabResult]


class StepState(Struct):
    open: OpenStep | None = None
    uploads: dict[int, Upload] = {}  # by column
    waiting: list[Block] = []
    checks: SensorState | None = None  # as of the last scan that has stopped waiting; None while none waits
    blind_since: int | None = None  # from when the models have had no input at all


class Steps:
    name = "steps"

    def __init__(self, site: Site, checks: SensorChecks) -> None:
        """`checks` is for this class alone."""
        self._site, self._checks = site, checks
        self.fingerprint, self.memory = checks.fingerprint, 2 * site.step
        needed = {*site.modelled_sensors(), *site.trigger_tags()} if site.modelled_tags() else set()
        self._needed = np.array([name in needed for name in site.tags])
        self._on_change = np.array([tag.on_change for tag in site.tags.values()])
        self._more_lateness = site.step_lateness - site.lateness
        self.state = StepState()

    def expect(self, block: Block, before: SensorState) -> None:
        """Call before the block is checked, with the checks' state. Only its first row may have late readings."""
        state = self.state
        if block.late:
            self._note_uploads(block, before)
        if (state.uploads or self._more_lateness) and state.checks is None:
            state.checks = unpack(pack(before), SensorState)

    def advance(self, scans: Scans) -> list[Signals]:
        state, block = self.state, scans.block
        if block.late:
            self._add_to_open_step(scans)
        if state.checks is None:
            return self._aggregate(scans)
        state.waiting.append(self._without_late(block) if block.late else block)
        self._checks.state = state.checks
        steps = [part for ready in self._take_ready(scans) for part in self._aggregate(self._checks.check(ready))]
        if not (state.waiting or state.uploads or self._more_lateness):
            state.checks = None
        return steps

    def _note_uploads(self, block: Block, before: SensorState) -> None:
        state, late, scan = self.state, block.late_readings, block.scan
        for column in np.unique(late["column"][self._needed[late["column"]]]).tolist():
            last = state.uploads.get(column)
            known = 0 if np.isnan(before.held[column]) else block.start - int(before.silent_for[column])
            times = late["time"][(late["column"] == column) & (late["time"] > (last.heard_through if last else known))]
            if len(times) and (last or step_of(times.min(), scan) < step_of(times.max(), scan)):
                arrived, first = block.start + scan, int(times.min())
                span = max(arrived - first, last.span if last and arrived - last.arrived <= scan else 0)
                state.uploads[column] = Upload(arrived, span, int(times.max()) // scan * scan)
                self._go_back(block, first)

    def _go_back(self, block: Block, time: int) -> None:
        """Steps that had no input at all are run again once their readings have come."""
        state, step, scan, tags = self.state, self._site.step, block.scan, len(self._needed)
        if state.blind_since is None:
            return
        until = state.waiting[0].start if state.waiting else block.start
        start = max(time - 1, state.blind_since, until - _MOST_WAITING // tags * scan) // step * step
        if start < until:
            state.waiting.insert(0, Block.empty(start // scan + 1, (until - start) // scan, tags, scan))

    def _without_late(self, block: Block) -> Block:
        """Hands the late readings to the scans that wait. The newest then no longer stands in for its tag."""
        state, late = self.state, block.late_readings
        state.waiting[:] = [part.with_late_readings(late) for part in join_blocks(state.waiting, _MOST_WAITING)]
        values, marks = block.values.copy(), block.marks.copy()
        placed = np.unique(late["column"][late["time"] > (state.waiting[0].start if state.waiting else block.start)])
        carried = placed[marks[0, placed] == Mark.CARRIED]
        values[0, carried], marks[0, carried] = np.nan, Mark.NONE
        return Block(block.first, values, marks, block.labs, block.scan, block.counts, b"", block.breaks)

    def _take_ready(self, scans: Scans) -> Iterator[Block]:
        state, block = self.state, scans.block
        through = max(self._watermark(scans), block.end - _MOST_WAITING // len(self._needed) * block.scan)
        ready = []
        while state.waiting:
            oldest = state.waiting[0]
            # Scans that lie ahead of the present are from before the clock went back.
            rows = len(oldest) if oldest.end > block.end else min((through - oldest.start) // oldest.scan, len(oldest))
            if rows <= 0:
                break
            ready.append(oldest.rows(0, rows))
            state.waiting[:1] = [oldest.rows(rows, len(oldest))] if rows < len(oldest) else []
        return join_blocks(ready, _MOST_WAITING)

    def _watermark(self, scans: Scans) -> int:
        """The time up to which no more readings are expected."""
        block, uploads = scans.block, self.state.uploads
        for column, upload in list(uploads.items()):
            if len(punctual := np.flatnonzero(block.weights[:, column])):
                upload.heard_through = block.start + int(punctual[-1]) * block.scan
                upload.punctual += len(punctual)
            patience = min(_PATIENCE * upload.span + 2 * block.scan, scans.stale_after[-1, column])
            if upload.punctual >= _PUNCTUAL or not 0 <= block.end - upload.arrived <= patience:
                del uploads[column]
        return min([block.end - self._more_lateness, *(upload.heard_through for upload in uploads.values())])

    def _add_to_open_step(self, scans: Scans) -> None:
        """Readings that are too late for their scan may still be in time for their step."""
        state, late = self.state, scans.block.late_readings
        if state.open and scans.late_paused is not None:
            until = state.waiting[0].start if state.waiting else scans.block.start
            fits = (step_of(late["time"], self._site.step) == state.open.number) & (late["time"] <= until)
            late = late[fits & (late["mark"] == Mark.NONE) & ~scans.late_paused & ~self._on_change[late["column"]]]
            np.add.at(state.open.sums, late["column"], late["value"])
            np.add.at(state.open.weights, late["column"], 1)
            state.open.is_read[late["column"]] = True

    def _aggregate(self, scans: Scans) -> list[Signals]:
        """The steps that end within these scans. A step's value is the mean of its usable readings."""
        state, block, step = self.state, scans.block, self._site.step
        self._note_blindness(scans)
        if block.scan > step:  # recorded when the site had a longer step
            return []
        if block.scan == step and state.open is None:
            return [scans]
        numbers, closed = step_of(scans.times, step), []
        if state.open and state.open.number < numbers[0]:
            closed.append(self._signals([state.open]))
            state.open = None
        usable = np.where(self._on_change, scans.values, scans.measured)
        weights = np.where(self._on_change, 1, np.maximum(block.weights, _CARRIED_WEIGHT)) * ~np.isnan(usable)
        edges = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(scans)]
        totals = (
            np.nan_to_num(usable) * weights,
            weights,
            ~np.isnan(scans.measured),
            scans.faults == Fault.MAINTENANCE,
        )
        sums, counts, read, serviced, wet = (np.add.reduceat(rows, edges[:-1]) for rows in (*totals, scans.wet))
        steps = [
            OpenStep(
                int(numbers[start]), sums[index], counts[index], read[index] > 0, serviced[index] > 0,
                scans.values[stop - 1].copy(), scans.faults[stop - 1].copy(), bool(wet[index]), [],
            )
            for index, (start, stop) in enumerate(pairwise(edges))
        ]  # fmt: skip
        for lab in scans.labs:
            steps[numbers[lab.row] - numbers[0]].results.append(lab.result)
        if state.open:
            _continue(steps[0], state.open)
        state.open = steps.pop() if block.end + block.scan <= numbers[-1] * step else None
        return [*closed, self._signals(steps)] if steps else closed

    def _signals(self, steps: list[OpenStep]) -> Signals:
        sums, weights, is_read, serviced, last, faults = (
            np.array([getattr(one, name) for one in steps])
            for name in ("sums", "weights", "is_read", "is_serviced", "values", "faults")
        )
        means = np.divide(sums, weights, out=last, where=weights > 0)
        return Signals(
            steps[0].number,
            np.array([one.number for one in steps]) * self._site.step,
            means,
            np.where(is_read, means, np.nan),
            faults * (weights == 0),
            np.array([one.is_wet for one in steps]),
            [Revealed(row, result) for row, one in enumerate(steps) for result in one.results],
            serviced,
        )

    def _note_blindness(self, scans: Scans) -> None:
        state = self.state
        if scans.is_calm or not self._needed.any():
            state.blind_since = None
            return
        sees = np.flatnonzero(~np.isin(scans.faults[:, self._needed], (Fault.WAITING, Fault.STALE)).all(axis=1))
        if len(sees):
            state.blind_since = None if sees[-1] == len(scans) - 1 else int(scans.times[sees[-1]])
        elif state.blind_since is None:
            state.blind_since = 0  # it has never seen


def _continue(step: OpenStep, earlier: OpenStep) -> None:
    """If the clock has gone back, only the lab's results carry over."""
    step.results[:0] = earlier.results
    if earlier.number == step.number:
        step.sums, step.weights = step.sums + earlier.sums, step.weights + earlier.weights
        step.is_read, step.is_serviced = step.is_read | earlier.is_read, step.is_serviced | earlier.is_serviced
        step.is_wet |= earlier.is_wet
