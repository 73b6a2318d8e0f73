"""Trying a model, and warming it up, in a process of its own. Whatever it does there, the service goes on."""

import signal
import sys
import time
from subprocess import PIPE, Popen
from threading import Thread

from msgspec import Struct

from outfall.bundle import bundle_id
from outfall.device.recovery import Checkpoint
from outfall.encoding import pack, unpack
from outfall.errors import OutfallError
from outfall.site import Site
from outfall.updates.limits import TRIAL_S


class Brief(Struct):
    site: Site
    state: str
    bundle: bytes


class Trial:
    """The thread only waits on pipes."""

    def __init__(self, brief: Brief) -> None:
        self.bundle, self.model_id = brief.bundle, bundle_id(brief.bundle)
        command = [sys.executable, "-P", "-X", "utf8", "-m", "outfall.updates.trial_process"]
        self._output = self._complaint = b""
        self._deadline = time.monotonic() + TRIAL_S  # the process ends itself just after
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
            raise OutfallError(f"the model's trial took over {TRIAL_S} s, the limit")
        if status < 0:
            raise OutfallError(f"the model's trial was killed ({signal.strsignal(-status)}); it may be too large")
        last_line = self._complaint.decode(errors="replace").strip().rpartition("\n")[2]
        raise OutfallError(last_line or "the model's trial failed")

    def cancel(self) -> None:
        self._process.kill()

    def _wait(self, brief: bytes) -> None:
        self._output, self._complaint = self._process.communicate(brief)
