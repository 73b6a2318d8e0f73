"""Checks on `-o`, made before any work, so that a slip costs neither a file nor a long wait."""

from pathlib import Path

from outfall.errors import OutfallError
from outfall.models.bundle import Bundle


def check_folder(folder: Path) -> None:
    """It need not exist yet."""
    for place in folder, *folder.parents:
        if place.exists() and not place.is_dir():
            raise OutfallError(f"{place} is a file, where a folder is needed; give -o another name")


def check_file(path: Path, *inputs: Path) -> None:
    check_folder(path.parent)
    if path.is_dir():
        raise OutfallError(f"{path} is a folder, where a file is needed; give -o a file's name")
    if path.exists() and any(map(path.samefile, inputs)):
        raise OutfallError(f"{path} is one of the files to read; give -o another name")


def check_model_file(path: Path, *inputs: Path) -> None:
    """With the name after `-o` forgotten, the first export would take its place."""
    check_file(path, *inputs)
    if path.suffix != ".outfall" and path.is_file() and path.stat().st_size:
        try:
            Bundle.load(path)
        except OutfallError:
            raise OutfallError(f"{path} exists, and is no model; give -o a name such as plant.outfall") from None
