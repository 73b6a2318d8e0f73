"""The state folder: who may use it, and what becomes of its damaged files."""

import logging
from itertools import count
from pathlib import Path
from threading import ThreadError

from fasteners import InterProcessLock

from outfall.errors import OutfallError
from outfall.files import make_folder

log = logging.getLogger("outfall")
_REHEARSAL = "rehearsal"


class StateFolder:
    is_ours = True

    def __init__(self, path: Path, *, replay: bool = False) -> None:
        self.path = path
        self.damaged: list[str] = []  # set aside, and not yet reported
        make_folder(path, 0o750)
        self._lock = InterProcessLock(path / "lock")
        try:
            if not self._lock.acquire(blocking=False):
                raise OutfallError(f"another service is using {path}; stop it, or choose another --state")
        except (OSError, ThreadError) as error:  # a read-only or full disk, or one with no locks, must not stop alerts
            log.warning("Cannot lock %s (%s), so a second service would not be kept out", path, error)
        is_rehearsal = (path / _REHEARSAL).exists()
        if replay and not is_rehearsal and any(path.glob("*.db")):
            raise OutfallError(f"{path} is a live state folder; give a replay a --state of its own")
        if is_rehearsal and not replay:
            raise OutfallError(f"{path} holds a replay; give the live service a --state of its own")
        if replay:
            (path / _REHEARSAL).touch()

    def set_aside(self, file: Path, why: object) -> None:
        """Renames a damaged file, with SQLite's companions to it. Nothing is deleted. On a read-only disk it stays."""
        names = (file.with_name(f"{file.name}.damaged-{number}") for number in count(1))
        aside = next(name for name in names if not name.exists())
        try:
            for suffix in "-wal", "-shm", "-journal", "":
                if (part := Path(f"{file}{suffix}")).exists():
                    part.rename(f"{aside}{suffix}")
        except OSError:
            return
        log.error("%s is damaged (%s), and is now %s", file, why, aside.name)
        self.damaged.append(str(aside.relative_to(self.path)))

    def close(self) -> None:
        if self._lock.acquired:
            self._lock.release()


class FolderView(StateFolder):
    """A state folder that is not ours: the running service's, or a copy. It takes no lock, and changes nothing."""

    is_ours = False

    def __init__(self, path: Path) -> None:
        self.path, self.damaged = path, []

    def set_aside(self, file: Path, why: object) -> None:
        raise OutfallError(f"{file} is damaged ({why})")
