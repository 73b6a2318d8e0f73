"""Looking into a state folder that is not ours: the running service's, or a copy."""

from pathlib import Path

from outfall.device.folder import StateFolder
from outfall.errors import OutfallError


class FolderView(StateFolder):
    """It takes no lock, and renames nothing."""

    def __init__(self, path: Path) -> None:
        self.path, self.damaged = path, []

    def set_aside(self, file: Path, why: object) -> None:
        raise OutfallError(f"{file} is damaged ({why})")
