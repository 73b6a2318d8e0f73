"""The plant as Outfall sees it: readings, commands and the time in; outputs and alerts out.

    readings -> grid -> block -> sensor checks -> scans -> stages -------------> alarms -> alerts
                                                    +----> steps -> stages ---+

Live, `add` and `close` make the blocks. A backtest, a restart and retraining hand `advance` the same blocks, from a
history or from the journal, so they get what the device said.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import pairwise
from typing import Any, Protocol
from zlib import crc32

import msgspec
import numpy as np
from msgspec import Struct

from outfall.encoding import pack, unpack
from outfall.engine.alarms import Alarms
from outfall.engine.blocks import Block, Mark, step_of
from outfall.engine.claims import Findings
from outfall.engine.grid import Grid
from outfall.engine.labs import lab_stages
from outfall.engine.learning import DataCount, learning_stages
from outfall.engine.limits import LabLimit, ProbeLimit, limit_stages
from outfall.engine.model import Model
from outfall.engine.model_stages import ModelStage, model_stage_names, model_stages
from outfall.engine.sensors.alerts import sensor_stages
from outfall.engine.sensors.checks import SensorChecks
from outfall.engine.stage import Outputs, Stage
from outfall.engine.steps import Steps
from outfall.protocol.messages import Learning, PermitFigure
from outfall.readings import LabResult, Reading
from outfall.site import Site
from outfall.times import MINUTE

StageKind = Callable[[Site, Model], Iterable[Stage]]
STAGES: tuple[StageKind, ...] = sensor_stages, lab_stages, model_stages, learning_stages, limit_stages

BLOCK_ROWS = 4096
DEVICE_BLOCK_ROWS = 256  # nearly as quick, and 500 tags catch up in little memory
_MOST_SCANS_TO_CATCH_UP = 300  # after a longer stall, the missed scans count as a break
_MOST_MISSED_STEPS = 50_000  # of a break, that stages are taken through; beyond that they see the time jump
_HANDOVER_STEPS, _LONGEST_HANDOVER = 30, 30 * MINUTE  # a new model may raise an alarm, but not end one


class Stateful(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def fingerprint(self) -> object: ...
    @property
    def memory(self) -> int: ...

    state: Any


class Progress(Struct, frozen=True):
    """What came of one block."""

    scans: Outputs
    steps: list[Outputs]  # those that have closed
    is_missed: bool = False  # it only fills a break


class Snapshot(Struct):
    end: int | None
    states: dict[str, msgspec.Raw]


class Plant:
    """With no model, it still checks sensors, lab results and measured limits. With no `alarms`, it raises none.

    A model that fails is dropped, the rest goes on, and `failure` says why.
    """

    def __init__(
        self, site: Site, model: Model | None = None, alarms: Alarms | None = None, kinds: Iterable[StageKind] = STAGES
    ) -> None:
        self.site, self.alarms, self.grid = site, alarms, Grid(site, 0)
        self.maintenance: dict[str, int] = {}  # by tag: until when
        self.results: list[LabResult] = []  # that have come in the open scans
        self.failure: Exception | None = None
        self.end: int | None = None  # of the last block
        self._kinds, self._held_until = kinds, 0  # -1: the handover starts with the next step
        self._build(model or Model())

    # What comes in, live.

    def add(self, readings: Iterable[Reading], now: int) -> None:
        self.grid.add(readings, now)

    def enter(self, results: list[LabResult]) -> None:
        """Lab results. A breach that they show does not wait for the scan to close."""
        self.results += results
        if self.alarms and results:
            now = results[-1].known
            limits = [stage for stage in self._stages if isinstance(stage, LabLimit)]
            self.alarms.advance([Findings(one.name, np.array([now]), one.take(results, now)) for one in limits])

    @property
    def due(self) -> int:
        """When the open scan is to be closed."""
        return self.grid.state.next_scan * self.grid.state.scan + self.site.lateness

    def close(self, now: int) -> list[Block]:
        """The scans that are due, for `advance`. After a stall, a restart or a jump of the clock, some are skipped."""
        state = self.grid.state
        through = (now - self.site.lateness) // state.scan
        if through - state.next_scan > _MOST_SCANS_TO_CATCH_UP:
            return self.skip_to(now)
        return [self.close_through(through)] if through >= state.next_scan else []

    def skip_to(self, now: int) -> list[Block]:
        """Closes the open scans as they are, and goes on from another time."""
        state, blocks = self.grid.state, []
        current = step_of(now, self.site.scan)
        for number in sorted(state.open.keys() - {current if state.scan == self.site.scan else None}):
            state.next_scan = number
            blocks.append(self.close_through(number))
        self.grid.skip_to(current, self.site.scan)
        self.grid.lose_link(now)
        return blocks

    def close_through(self, number: int) -> Block:
        block, self.results = self.grid.close(number, self.results), []
        for tag, until in list(self.maintenance.items()):
            if (rows := step_of(until, block.scan) - block.first + 1) > 0:
                block.marks[:rows, self.site.columns([tag])] = Mark.MAINTENANCE
            else:
                del self.maintenance[tag]
        return block

    # What comes of it.

    def advance(self, block: Block) -> list[Progress]:
        missed = [Progress(*self._advance(part), is_missed=True) for part in self._missed_before(block)]
        # Late readings may change what the models are waiting for, so each lot starts a part of its own.
        starts = np.unique(block.late_readings["arrived"] - block.first).tolist() if block.late else []
        parts = [block.rows(a, b) for a, b in pairwise(sorted({0, *starts, len(block)}))] if starts else [block]
        return missed + [Progress(*self._advance(part)) for part in parts]

    def permits(self, now: int) -> list[PermitFigure]:
        """Each limit's window as it stands."""
        figures = (stage.figure(now) for stage in self._stages if isinstance(stage, LabLimit | ProbeLimit))
        return [figure for figure in figures if figure]

    def awaited_permits(self, now: int) -> list[PermitFigure]:
        """Windows that have ended, but whose last lab results may still come."""
        figures = (stage.awaited(now) for stage in self._stages if isinstance(stage, LabLimit))
        return [figure for figure in figures if figure]

    def finish(self, results: list[LabResult], last: Progress) -> Outputs:
        """At the end of a history, with the results that were still at the lab."""
        outputs, times = Outputs(last.scans.signals), last.scans.signals.times
        results = self._checks.with_formulas(results)
        limits = [stage for stage in self._stages if isinstance(stage, LabLimit)]
        findings = [Findings(stage.name, times, stage.finish(results, outputs)) for stage in limits]
        if self.alarms:
            self.alarms.advance(findings)
        return outputs

    def learning(self) -> dict[str, Learning]:
        """For each prediction and detector that the model lacks."""
        return {stage.subject: stage.learning for stage in self._stages if isinstance(stage, DataCount)}

    @property
    def no_output_reason(self) -> str | None:
        reasons = (stage.no_output_reason for stage in self._stages if isinstance(stage, ModelStage))
        return next(filter(None, reasons), None)

    # Keeping it, and changing its model.

    def memory(self, names: Collection[str] | None = None) -> int:
        """How much of the past builds up the state of these parts, or of all."""
        return max((part.memory for part in self._parts().values() if names is None or part.name in names), default=0)

    def snapshot(self, leave_out: Collection[str] = ()) -> bytes:
        parts = self._parts().items()
        return pack(Snapshot(self.end, {k: msgspec.Raw(pack(p.state)) for k, p in parts if p.name not in leave_out}))

    def restore(self, data: bytes) -> list[str]:
        """Takes the state of each part whose settings and model are as in the snapshot. Returns the others' names."""
        snapshot, unfit = unpack(data, Snapshot), []
        self.end = snapshot.end
        for key, part in self._parts().items():
            try:
                part.state = unpack(snapshot.states[key], type(part.state))
            except (KeyError, msgspec.DecodeError):  # it may be from a release in which that state had another form
                unfit.append(part.name)
        return unfit

    def take_model(self, other: "Plant") -> None:
        """From a plant that has seen the same blocks. All that does not depend on the model stays as it is."""
        own = self.snapshot()
        self._build(other.model)
        self.restore(other.snapshot())
        self.restore(own)
        self.failure, self._held_until = None, -1

    def take_over_from(self, running: "Plant") -> None:
        """From a plant with other settings, that has seen the same blocks. Its state stays wherever it still fits."""
        self.restore(running.snapshot())
        self._held_until = -1

    def end_removed_alarms(self, now: int) -> None:
        """Those of a renamed tag go on under its new name."""
        if self.alarms:
            self.alarms.follow_renames(now)
            self.alarms.keep_only({*(stage.name for stage in self._stages), *model_stage_names(self.site)}, now)

    def _build(self, model: Model) -> None:
        site, self.model = self.site, model
        self._checks = SensorChecks(site, model.profiles)
        self._steps = Steps(site, SensorChecks(site, model.profiles))
        self._stages = [stage for kind in self._kinds for stage in kind(site, model)]

    def _parts(self) -> dict[str, Stateful]:
        site, parts = self.site, list[Stateful]([self._checks, self._steps, *self._stages])
        return {f"{one.name} {crc32(pack((site.step, site.timezone, one.fingerprint))):08x}": one for one in parts}

    def _missed_before(self, block: Block) -> Iterator[Block]:
        """Empty blocks for the time since the last one: scans up to the edges of steps, and whole steps between."""
        if self.end is None or block.start <= self.end:
            return
        step, tags = int(self.site.step), len(self.site.tags)
        inner = min(step_of(self.end, step) * step, block.start), max(block.start // step * step, self.end)
        models = max((stage.memory for stage in self._stages if isinstance(stage, ModelStage)), default=0)
        earliest = inner[1] - min(models // step + DEVICE_BLOCK_ROWS, _MOST_MISSED_STEPS) * step
        spans = [(self.end, inner[0], block.scan), (max(inner[0], earliest), inner[1], step)]
        for start, end, scan in (*spans, (max(inner), block.start, block.scan)):
            for first in range(step_of(start, scan) + 1, end // scan + 1, DEVICE_BLOCK_ROWS):
                part = Block.empty(first, min(DEVICE_BLOCK_ROWS, end // scan + 1 - first), tags, scan)
                part.breaks.extend(range(first, first + len(part)))
                yield part

    def _advance(self, block: Block) -> tuple[Outputs, list[Outputs]]:
        self.end = block.end
        self._steps.expect(block, self._checks.state)
        scans = self._checks.check(block)
        findings: list[Findings] = []
        found = self._run("scan", Outputs(scans), findings)
        steps = [self._run("step", Outputs(signals), findings) for signals in self._steps.advance(scans)]
        if self.alarms:
            self.alarms.advance(findings)
        return found, steps

    def _run(self, pace: str, outputs: Outputs, findings: list[Findings]) -> Outputs:
        times, site = outputs.signals.times, self.site
        if pace == "step" and self._held_until < 0:
            self._held_until = int(times[0]) + (min(_HANDOVER_STEPS, site.steps_in(_LONGEST_HANDOVER)) - 1) * site.step
        held_until = self._held_until if pace == "step" and 0 <= self._held_until - times[0] <= _LONGEST_HANDOVER else 0
        for stage in self._stages:
            if stage.pace != pace or (self.failure and isinstance(stage, ModelStage)):
                continue
            try:
                findings.append(Findings(stage.name, times, stage.advance(outputs), held_until))
            except Exception as error:  # parameters and graphs can fail in any way
                if not isinstance(stage, ModelStage):
                    raise
                self.drop_model(error)
                outputs.estimates.clear()
                outputs.scores.clear()
        return outputs

    def drop_model(self, why: Exception) -> None:
        """Its alarms stay as they are, since nothing can say that they are over."""
        self.failure, self.model = why, Model(profiles=self.model.profiles)
        self._stages = [stage for stage in self._stages if not isinstance(stage, ModelStage)]
