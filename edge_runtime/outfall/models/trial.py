"""Trying a model or settings in a process of its own, and warming them up. Whatever they do, the service goes on."""

import faulthandler
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, Popen
from threading import Thread

from msgspec import Struct

from outfall.encoding import pack, unpack
from outfall.engine.blocks import Block, step_of
from outfall.engine.model import Model
from outfall.engine.plant import Plant
from outfall.errors import OutfallError, describe_failure
from outfall.models.bundle import Bundle, bundle_id
from outfall.models.recovery import Checkpoint, Recovery
from outfall.site import Site
from outfall.store.folder import FolderView
from outfall.store.journal import Journal
from outfall.store.labs import LabStore
from outfall.times import SECOND, roughly

TRIAL_S = 600
TRIAL_BYTES = 2 * 2**30


class Brief(Struct):
    site: Site
    state: str
    bundle: bytes
    in_part: bool = False
    seconds: float = TRIAL_S
    has_new_settings: bool = False  # the whole plant is then warmed up, and the bundle may be empty
    running: str | None = None  # the model whose checkpoint that starts from


class Trial:
    """The thread only waits on pipes."""

    def __init__(self, brief: Brief) -> None:
        self.bundle, self.model_id = brief.bundle, bundle_id(brief.bundle)
        self.site = brief.site if brief.has_new_settings else None
        command = [sys.executable, "-P", "-X", "utf8", "-m", "outfall.models.trial"]
        self._seconds = brief.seconds
        self._output = self._complaint = b""
        self._deadline = time.monotonic() + brief.seconds  # the process ends itself just after
        try:
            self._process = Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE)
        except OSError as error:
            raise OutfallError(f"the device cannot start a process to try the model in: {error.strerror}") from None
        self._waiter = Thread(target=self._wait, args=[pack(brief)], daemon=True)
        self._waiter.start()

    def result(self) -> Checkpoint | None:
        """None while it lasts. A failure is raised."""
        if self._waiter.is_alive():
            return None
        if (status := self._process.returncode) == 0:
            return unpack(self._output, Checkpoint)
        if time.monotonic() >= self._deadline:
            raise OutfallError(f"the model's trial took over {self._seconds:g} s, the limit")
        if status < 0:
            raise OutfallError(f"the model's trial was killed ({signal.strsignal(-status)}); it may be too large")
        last_line = self._complaint.decode(errors="replace").strip().rpartition("\n")[2]
        raise OutfallError(last_line or "the model's trial failed")

    def cancel(self) -> None:
        self._process.kill()

    def _wait(self, brief: bytes) -> None:
        self._output, self._complaint = self._process.communicate(brief)


def _try_model(brief: Brief) -> Checkpoint:
    """In the trial's process, which changes no file."""
    model = Model()
    if brief.bundle or not brief.has_new_settings:
        model = Bundle(brief.bundle, "the bundle").verified_model(brief.site, in_part=brief.in_part)
    folder = FolderView(Path(brief.state))
    journal = Journal(folder, brief.site)
    # The service goes on writing. Inside one transaction the journal stands still, and `position` is its end.
    journal.database.scalar("BEGIN")
    journal.position = journal.database.scalar("SELECT max(position) FROM blocks") or 0
    recovery = Recovery(folder, brief.site, journal, LabStore(folder, brief.site))
    try:
        plant = recovery.successor(model, brief.running) if brief.has_new_settings else recovery.candidate(model)
    except Exception as error:
        raise OutfallError(f"the model fails on the device's own record: {describe_failure(error)}") from None
    if plant.no_output_reason:
        raise OutfallError(f"the model fails on the device's own record: {plant.no_output_reason}")
    checkpoint = Checkpoint(journal.position, plant.snapshot())
    if (cost := step_cost(plant)) > plant.site.step / 2:
        raise OutfallError(f"the model takes {roughly(cost)} a step here, which is over half of the step")
    return checkpoint


def step_cost(plant: Plant) -> float:
    """In milliseconds of processor time, and the best of a few, so that a busy device refuses nothing."""
    costs, site = [], plant.site
    for _ in range(3):
        started = time.process_time()
        plant.advance(Block.empty(step_of(plant.end or 0, site.step) + 1, 1, len(site.tags), site.step))
        costs.append((time.process_time() - started) * SECOND)
    if plant.failure:
        raise OutfallError(f"the model fails on single steps: {describe_failure(plant.failure)}")
    return min(costs)


def _confine(seconds: float) -> None:
    faulthandler.dump_traceback_later(seconds, exit=True)  # even inside native code, or if the service has died
    if sys.platform != "win32":
        import resource

        os.nice(5)
        with suppress(ValueError):  # a lower limit is set already
            resource.setrlimit(resource.RLIMIT_DATA, (TRIAL_BYTES, TRIAL_BYTES))
        with suppress(OSError):  # if memory runs out sooner, the kernel takes this process and not the service
            Path("/proc/self/oom_score_adj").write_bytes(b"1000")


if __name__ == "__main__":
    brief = unpack(sys.stdin.buffer.read(), Brief)
    _confine(brief.seconds)
    try:
        sys.stdout.buffer.write(pack(_try_model(brief)))
    except Exception as failure:
        sys.exit(" ".join(describe_failure(failure).split()))
