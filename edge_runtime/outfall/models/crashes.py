"""Noticing a model that kills the process, by a crash, a hang or a lack of memory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

MOST_DEATHS = 3
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_NOTE_BYTES = 80


class CrashWatch:
    """A note names the model for as long as its code runs.

    A start that finds the note counts a death, unless the machine has booted since: that was a power cut. A run that
    ends anywhere else leaves no note, and the count begins again. The note need not reach the disk.
    """

    def __init__(self, path: Path) -> None:
        self._boot, self._file = "unknown", None
        self._suspect, self._deaths = "", 0
        with suppress(OSError):
            self._boot = _BOOT_ID.read_text("ascii").strip()
        with suppress(OSError, ValueError):
            self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o640)
            boot, model, deaths = os.read(self._file, _NOTE_BYTES).decode().split()
            if boot == self._boot:
                self._suspect, self._deaths = model, int(deaths) + 1
        self._write("")

    def take_killer(self) -> str | None:
        """The model in which the last few runs all ended."""
        if self._deaths < MOST_DEATHS:
            return None
        self._deaths = 0
        return self._suspect

    @contextmanager
    def inside(self, model: str) -> Iterator[None]:
        self._write(f"{self._boot} {model} {self._deaths if model == self._suspect else 0}")
        try:
            yield
        finally:
            self._write("")

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)

    def _write(self, note: str) -> None:
        if self._file is not None:
            with suppress(OSError):
                os.lseek(self._file, 0, os.SEEK_SET)
                os.write(self._file, note.encode().ljust(_NOTE_BYTES))
