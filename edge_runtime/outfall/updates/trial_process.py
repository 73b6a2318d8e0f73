"""The process that a `Trial` starts. It reads a brief, writes a checkpoint, and changes no file."""

import faulthandler
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from outfall.bundle import Bundle
from outfall.device.journal import Journal
from outfall.device.labs import LabBook
from outfall.device.recovery import Checkpoint, Recovery
from outfall.encoding import pack, unpack
from outfall.engine.blocks import Block
from outfall.errors import OutfallError
from outfall.times import SECOND, roughly
from outfall.updates.limits import TRIAL_BYTES, TRIAL_S
from outfall.updates.soundness import CheckedEngine, describe_failure
from outfall.updates.trial import Brief
from outfall.updates.viewing import FolderView


def try_model(brief: Brief) -> Checkpoint:
    model = Bundle(brief.bundle, "the bundle").verified_model(brief.site)
    folder = FolderView(Path(brief.state))
    journal = Journal(folder, brief.site)
    # The service goes on writing. Inside one transaction the journal stands still, and `position` is its end.
    journal.database.scalar("BEGIN")
    journal.position = journal.database.scalar("SELECT max(position) FROM steps") or 0
    try:
        engine = Recovery(folder, brief.site, journal, LabBook(folder, journal.labs_seen)).engine(model)
    except Exception as error:
        raise OutfallError(f"the model fails on the device's own record: {describe_failure(error)}") from None
    if engine.muteness:
        raise OutfallError(f"the model fails on the device's own record: {engine.muteness}")
    checkpoint = Checkpoint(journal.position, engine.snapshot())
    _check_speed(engine)
    return checkpoint


def _check_speed(engine: CheckedEngine) -> None:
    """By processor time, and the best of a few, so that a busy device refuses nothing."""
    costs = []
    for _ in range(3):
        started = time.process_time()
        engine.advance(Block.empty(engine.next_step or 0, 1, len(engine.site.tags)))
        costs.append((time.process_time() - started) * SECOND)
    if min(costs) > engine.site.step / 2:
        raise OutfallError(f"the model takes {roughly(min(costs))} a step here, which is over half of the step")


def _confine() -> None:
    faulthandler.dump_traceback_later(TRIAL_S, exit=True)  # even inside native code, or if the service has died
    if sys.platform != "win32":
        import resource

        os.nice(5)
        with suppress(ValueError):  # a lower limit is set already
            resource.setrlimit(resource.RLIMIT_DATA, (TRIAL_BYTES, TRIAL_BYTES))
        with suppress(OSError):  # if memory runs out sooner, the kernel takes this process and not the service
            Path("/proc/self/oom_score_adj").write_bytes(b"1000")


if __name__ == "__main__":
    _confine()
    try:
        sys.stdout.buffer.write(pack(try_model(unpack(sys.stdin.buffer.read(), Brief))))
    except Exception as failure:
        sys.exit(" ".join(describe_failure(failure).split()))
