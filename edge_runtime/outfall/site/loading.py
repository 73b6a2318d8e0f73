"""Reading a site file, with errors that name the key at fault."""

import re
import tomllib
import unicodedata
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

import msgspec
from msgspec import Struct

from outfall.encoding import decode_custom
from outfall.errors import OutfallError, suggest
from outfall.site.schema import Site

_LARGEST_FILE = 10_000_000
# tomllib's memory grows with the square of a key's parts. This is compiled only for a line with that many points.
_MOST_PARTS = 64
_LONG_KEY = (
    rf"""(?<![\w-])(?:(?:[\w-]++|"(?:[^"\\\n]|\\.){{0,200}}+"|'[^'\n]{{0,200}}+')[ \t]*+\.[ \t]*+){{{_MOST_PARTS}}}"""
)


def load_site(path: Path) -> Site:
    """Keys that end in `_file` are paths, relative to the site file."""
    if path.stat().st_size > _LARGEST_FILE:
        raise OutfallError(f"{path} is over 10 MB, so it is no site file; check the order of the arguments")
    try:
        return site_from_tables(_parse(path.read_text("utf-8-sig")), path.parent)
    except (UnicodeDecodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise OutfallError(f"{path} {_unreadable(path, error)}") from None
    except ValueError as error:
        raise OutfallError(f"{path}: {error}") from None


def site_from_tables(tables: dict[str, Any], folder: Path) -> Site:
    """Raises ValueError."""
    site: Site = _convert(tables, Site, "", folder)
    return site


def site_files(path: Path) -> list[Path]:
    """One site file, or a fleet: every `*.toml` in a folder."""
    found = sorted(path.glob("*.toml")) if path.is_dir() else [path]
    if not found:
        raise OutfallError(f"{path} holds no site files (*.toml)")
    return found


def _parse(text: str) -> dict[str, Any]:
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        if line.count(".") >= _MOST_PARTS and re.search(_LONG_KEY, line):
            raise ValueError(f"line {number} has a key of over {_MOST_PARTS} parts, which no site file needs")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"line (\d+), column (\d+)", str(error))
        character = lines[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
        if character.isascii():
            raise
        name = unicodedata.name(character, "character").lower()
        raise ValueError(f"there is a {name} (U+{ord(character):04X}) at {place and place[0]}; type it again") from None


def _unreadable(path: Path, error: Exception) -> str:
    is_text = not isinstance(error, UnicodeDecodeError)
    fault = f"is not valid TOML: {error}" if is_text else "is not UTF-8 text"
    if path.suffix.lower() != ".toml":
        return f"{fault}; if it is not the site file, check the order of the arguments"
    return fault if is_text else f"{fault}; save the site file as UTF-8"


def _convert(raw: object, kind: Any, where: str, folder: Path) -> Any:
    """Walks the tables by hand because msgspec's own errors leave out the names of `[tags.NAME]`."""
    options = get_args(kind) if isinstance(kind, UnionType) else (kind,)
    table = next((option for option in options if isinstance(option, type) and issubclass(option, Struct)), None)
    try:
        if not isinstance(raw, dict) or not (table or get_origin(kind) is dict):
            return msgspec.convert(raw, kind, dec_hook=decode_custom)
    except msgspec.ValidationError as error:
        raise ValueError(f"{where}: {error}{_choices(kind)}") from None
    if table:
        return _convert_table(raw, table, where, folder)
    return {name: _convert(entry, get_args(kind)[1], f"{where}.{name}", folder) for name, entry in raw.items()}


def _convert_table(raw: dict[str, object], table: type[Struct], where: str, folder: Path) -> Struct:
    fields = {field.encode_name: field for field in msgspec.structs.fields(table)}
    prefix = f"{where}: " if where else ""
    values = {}
    for key, entry in raw.items():
        if key not in fields:
            raise ValueError(f"{prefix}unknown key {key!r}; {suggest(key, fields)}")
        value = _convert(entry, fields[key].type, f"{where}.{key}".lstrip("."), folder)
        values[fields[key].name] = str(folder / value) if key.endswith("_file") else value
    for key, field in fields.items():
        if field.required and key not in raw:
            raise ValueError(f"{prefix}{key} is missing")
    try:
        return table(**values)
    except ValueError as error:
        raise ValueError(f"{prefix}{error}") from None


def _choices(kind: Any) -> str:
    words = [word for option in (kind, *get_args(kind)) for word in get_args(option) if isinstance(word, str)]
    return "; choose from " + ", ".join(f'"{word}"' for word in words) if words else ""
