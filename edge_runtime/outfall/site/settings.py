"""Settings: the part of a site file that a flash can change, as JSON text."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import fields, replace

from outfall.encoding import encode_custom
from outfall.errors import OutfallError
from outfall.site.loading import site_from_tables
from outfall.site.renames import name_now
from outfall.site.schema import Site

# Any other key stays as the device's own file has it: the broker, the trusted keys, notifications, and whatever is
# added later. No key that is listed here may hold a path or a secret.
FLASHED_KEYS = (
    *("step", "timezone", "device", "tags", "formats"),
    *("predictions", "limits", "detectors", "maintenance", "wet_weather"),
)
_NAMED_TABLES = "tags", "formats", "predictions", "limits", "detectors", "maintenance"
_MOST_SUMMARISED = 8


def tables_of(site: Site) -> dict[str, Any]:
    """Defaults are left out, so that a release which adds a key changes no site's settings."""
    return {key: value for key, value in _plain(site).items() if key in FLASHED_KEYS}


def settings_of(site: Site) -> str:
    return json.dumps(tables_of(site))  # unlike msgspec, it keeps inf and nan, which TOML has


def settings_id(site: Site) -> str:
    """Comments, spelt-out defaults and the order of tables do not count."""
    return hashlib.sha256(json.dumps(tables_of(site), sort_keys=True).encode()).hexdigest()[:16]


def with_settings(site: Site, settings: str) -> Site:
    try:
        tables = msgspec.convert(json.loads(settings), dict[str, Any])
        if fixed := sorted(tables.keys() - set(FLASHED_KEYS)):
            raise ValueError(f"{fixed[0]} cannot be flashed")
        flashed = site_from_tables(tables | {"name": site.name}, Path())
        return replace(site, **{key: getattr(flashed, key) for key in FLASHED_KEYS})
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise OutfallError(f"the settings cannot be read ({error}); use the same Outfall at both ends") from None


def changes(old: Site, new: Site) -> list[str]:
    """A line for each table that is added or removed, and each key that differs."""
    before, after = tables_of(old), tables_of(new)
    lines = []
    for was, tag in old.tags.items():
        name = name_now(new.tags, was) or next((one for one in tag.earlier_names if one in new.tags), None)
        if name and name not in before["tags"]:
            lines.append(f"tags.{was}: renamed to {name}")
            before["tags"][name] = before["tags"].pop(was)
    for key in FLASHED_KEYS:
        absent: dict[str, Any] | None = {} if key in (*_NAMED_TABLES, "device") else None
        lines += _differences(key, before.get(key, absent), after.get(key, absent))
    return lines


def summarised(lines: list[str]) -> str:
    more = len(lines) - _MOST_SUMMARISED
    return "; ".join([*(line[:200] for line in lines[:_MOST_SUMMARISED]), *[f"and {more} more"] * (more > 0)])


def _differences(where: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(f"{where}.{key}", old.get(key), new.get(key))
    elif isinstance(old, dict) and new is None:
        yield f"{where}: removed"
    elif old is None and isinstance(new, dict):
        yield f"{where}: added" + "".join(f", {key} = {_shown(value)}" for key, value in new.items())
    elif _shown(old) != _shown(new):
        yield f"{where}: {_shown(old)} -> {_shown(new)}"


def _shown(value: object) -> str:
    return "not set" if value is None else json.dumps(value, ensure_ascii=False).removesuffix(".0")


def _plain(value: Any) -> Any:
    """As a site file would have it."""
    if isinstance(value, Struct):
        given = ((field, getattr(value, field.name)) for field in fields(value))
        return {field.encode_name: _plain(one) for field, one in given if one != field.default and one != {}}
    if isinstance(value, dict):
        return {name: _plain(one) for name, one in value.items()}
    if isinstance(value, tuple):
        return [_plain(one) for one in value]
    return msgspec.to_builtins(value, enc_hook=encode_custom)
