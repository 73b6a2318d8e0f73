"""Closing steps: from the grid, through the engine and the alarms, to the disk and the broker."""

from collections.abc import Callable
from math import nan
from pathlib import Path

from outfall.device.clock import JUMP
from outfall.device.deployment import Deployment
from outfall.device.folder import StateFolder
from outfall.device.grace import Grace
from outfall.device.journal import Journal
from outfall.device.labs import LabBook
from outfall.device.recovery import Recovery
from outfall.engine.blocks import Block
from outfall.engine.grid import Grid, step_of
from outfall.engine.pipeline import Outputs
from outfall.errors import OutfallError
from outfall.protocol.requests import ReplaySteps
from outfall.readings import Reading
from outfall.site import Site
from outfall.times import HOUR, MINUTE, SECOND

_MOST_STEPS_TO_CATCH_UP = 300  # after a longer stall, the missed steps are skipped
_CHECKPOINT_STEPS = 5000  # at most this many are run again at a restart


class Monitor:
    def __init__(self, site: Site, folder: StateFolder, model: Path | None, now: int) -> None:
        self._site, self._step, self._lateness = site, int(site.step), site.lateness
        self.journal = Journal(folder, site)
        self.labs = LabBook(folder, self.journal.labs_seen)
        self.databases = self.labs.database, self.journal.database
        self.deployment = Deployment(site, folder, Recovery(folder, site, self.journal, self.labs), model)
        self.grid = Grid(site, step_of(now, self._step))
        self.deployment.flush = lambda: self.journal.flush(self.grid.state, self.grid.late)
        self.outputs: Outputs | None = None  # of the last block
        self.on_block: Callable[[Block], None] = lambda _: None  # may mark it
        self.on_outputs: Callable[[Outputs], None] = lambda _: None
        self.grace = Grace(site)
        self._flush_every = min(max(self._step // 3, SECOND), MINUTE)
        self._checkpoint_every = max(min(6 * HOUR // self._step, _CHECKPOINT_STEPS), 1)
        self._flushed, self._checkpointed = now, self.journal.position

    @property
    def due(self) -> int:
        """When the open step is to be closed."""
        return self.grid.state.next_step * self._step + self._lateness

    def resume(self, now: int) -> int:
        """Takes up the step that was open when the service stopped. Returns how far the clock has gone back since."""
        if (saved := self.journal.open_step()) is None:
            return 0
        self.grid.state, current = saved, step_of(now, self._step)
        behind = max((saved.next_step - 1) * self._step, *(heard for heard, _ in saved.newest)) - now
        gone_back = behind if behind > min(JUMP, self._step) else 0
        if saved.open and saved.next_step < current:
            self._close(min(max(saved.open), current - 1))
        if gone_back or self.grid.state.next_step < current:
            self._skip_to(current)
        return gone_back

    def follow_jump(self, jump: int, now: int) -> None:
        """A jump of less than a step only makes the open one longer or shorter."""
        if abs(jump) >= self._step:
            self._skip_to(step_of(now, self._step))

    def close_due_steps(self, now: int) -> None:
        if now >= self.due:
            through = (now - self._lateness) // self._step
            if through - self.grid.state.next_step > _MOST_STEPS_TO_CATCH_UP:
                self._skip_to(through)
            self._close(through)
        if abs(now - self._flushed) >= self._flush_every:
            self.flush(now)

    def rehearse(self, request: ReplaySteps) -> str:
        through = request.first + request.steps - 1
        if self.outputs and self.grid.state.next_step == through + 1:
            return "These steps were taken already"
        sensors = {name for name in self._site.tags if not self._site.is_lab(name)}
        if not (request.readings.keys() <= sensors and all(self._site.is_lab(lab.tag) for lab in request.labs)):
            raise OutfallError("the replay has tags that this service does not; give both the same site file")
        if self.grid.state.next_step != request.first:
            self.grid.jump(request.first)
        for tag, readings in request.readings.items():
            for time, value in readings:
                self.grid.add([Reading(tag, nan if value is None else value)], min(time, through * self._step))
        for result in request.labs:
            self.labs.add(result)
        self._close(through)
        self.flush(through * self._step)
        return f"Took {request.steps} steps"

    def flush(self, now: int) -> None:
        self.journal.flush(self.grid.state, self.grid.late)
        self._flushed = now
        if self.journal.position - self._checkpointed >= self._checkpoint_every:
            self.deployment.checkpoint()
            self._checkpointed = self.journal.position

    def _skip_to(self, step: int) -> None:
        self.grid.jump(step)
        self.grace.begin()

    def _close(self, through: int) -> None:
        results = [result for result in self.labs.take_unseen() if self._site.is_lab(result.tag)]
        block = self.grid.close(through, results)
        self.on_block(block)
        self.outputs = self.deployment.advance(block)
        if self.grace.is_running:
            self.grace.hush(self.outputs)
        # Alerts are stored before the step is: a kill in between repeats a lab result, and never loses its alert.
        self.on_outputs(self.outputs)
        self.journal.append(block, self.labs.last)
        if self._step >= SECOND or results:
            self.flush(through * self._step + self._lateness)
