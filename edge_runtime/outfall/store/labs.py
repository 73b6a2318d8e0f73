"""labs.db: every lab result as it was entered, corrections and withdrawals included."""

import json
import sqlite3
from collections.abc import Sequence
from itertools import count
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict, astuple, replace

from outfall.readings import LabResult
from outfall.site import Site
from outfall.store.columns import result_now
from outfall.store.database import Database
from outfall.store.folder import StateFolder

MOST_RESULTS = 200_000
Origin = Literal["mqtt", "undated", "sheet", "typed", ""]  # format 1 did not say

_ANY_OF = "tag IN (SELECT value FROM json_each(?))"
_FORMAT_1 = """
CREATE TABLE results (number INTEGER PRIMARY KEY, tag TEXT, sampled INTEGER, value REAL, known INTEGER);
CREATE INDEX by_sample ON results (tag, sampled)
"""
_FORMAT_3 = """
ALTER TABLE results ADD COLUMN withdrawn DEFAULT 0;
ALTER TABLE results ADD COLUMN by DEFAULT '';
ALTER TABLE results ADD COLUMN note DEFAULT ''
"""
_FIELDS = "tag, sampled, value, known, censored, withdrawn, unit, origin, by, note"  # as in StoredResult


class StoredResult(LabResult, frozen=True):
    unit: str = ""
    origin: Origin = ""
    by: str = ""
    note: str = ""

    @property
    def result(self) -> LabResult:
        return LabResult(self.tag, self.sampled, self.value, self.known, self.censored, self.withdrawn)


class Sample(Struct, frozen=True):
    """One sample, with all that has been entered for it, oldest first."""

    sampled: int
    entries: list[StoredResult]

    @property
    def last(self) -> StoredResult:
        return self.entries[-1]


class LabStore:
    """Results are numbered as they come, so that the journal can say how many the plant has seen."""

    def __init__(self, folder: StateFolder, site: Site, seen: int = 0) -> None:
        self._site = site
        self.database = Database(folder, "labs.db", [_FORMAT_1, self._add_units, _FORMAT_3], durable=True)
        self.last = max(self.database.scalar("SELECT max(number) FROM results") or 0, seen)
        self._unstored: dict[tuple[str, int], list[tuple[int, StoredResult]]] = {}  # by tag and sampling time
        self._newest: dict[str, int] = {}

    def samples_at(self, tag: str, stamp: int) -> list[Sample]:
        """Those that share a stamp. Results in another unit than the tag's are no part of them."""
        samples = []
        for sampled in count(stamp):
            entries = self._select(f"{_ANY_OF} AND sampled = ? ORDER BY number", self._names(tag), sampled)
            entries += [entry for _, entry in self._unstored.get((tag, sampled), ())]
            if not (entries := self._current(entries)):
                break
            samples.append(Sample(sampled, entries))
        return samples

    def newest_sample(self, tag: str) -> int:
        if tag not in self._newest:
            self._newest[tag] = newest.sampled if (newest := self.newest_result(tag)) else 0
        return self._newest[tag]

    def newest_result(self, tag: str) -> StoredResult | None:
        """Of those that are stored, and have not been withdrawn."""
        query, sampled = f"SELECT max(sampled) FROM results WHERE {_ANY_OF} AND sampled < ?", 2**62
        while (sampled := self.database.scalar(query, self._names(tag), sampled)) is not None:
            if not (samples := self.samples_at(tag, sampled)):  # from here back, they are in a unit that does not fit
                return None
            if not samples[0].last.withdrawn:
                return samples[0].last
        return None

    def last_undated(self, tag: str) -> StoredResult | None:
        where = f"{_ANY_OF} AND origin IN ('undated', '') ORDER BY number DESC LIMIT 1"
        return next(iter(self._current(self._select(where, self._names(tag)))), None)

    def add(self, result: LabResult, origin: Origin, by: str = "", note: str = "") -> None:
        self.last += 1
        tag, sampled, unit = result.tag, result.sampled, self._site.tags[result.tag].unit
        self._newest[tag] = max(self.newest_sample(tag), sampled)
        stored = StoredResult(**asdict(result), unit=unit, origin=origin, by=by, note=note)
        self._unstored.setdefault((tag, sampled), []).append((self.last, stored))
        if result.withdrawn:
            del self._newest[tag]
        if len(self._unstored) > MOST_RESULTS:  # the disk has failed, and `system/disk` says so
            del self._unstored[next(iter(self._unstored))]

    def commit(self) -> bool:
        """Whether everything is on disk."""
        rows = ((number, *astuple(one)) for entries in self._unstored.values() for number, one in entries)
        if self._unstored and self.database.write(
            (f"REPLACE INTO results (number, {_FIELDS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows),
            ("DELETE FROM results WHERE number <= ?", [(self.last - MOST_RESULTS,)]),
        ):
            self._unstored.clear()
        return not self._unstored

    def entries(self, after: int = 0, through: int = 2**62) -> list[StoredResult]:
        return self._select("number > ? AND number <= ? ORDER BY number", after, through)

    def results(self, after: int = 0, through: int = 2**62) -> list[LabResult]:
        """Those that the site file still has a tag for, under its name and in its unit."""
        return [entry.result for entry in self._current(self.entries(after, through))]

    def sampled_between(self, start: int, end: int, after: int, most: int) -> list[tuple[int, StoredResult | None]]:
        """Entries with their numbers. None stands for one that the site file has no tag for."""
        where = "number > ? AND sampled > ? AND sampled <= ? ORDER BY number LIMIT ?"
        rows = self.database.read(f"SELECT number, {_FIELDS} FROM results WHERE {where}", after, start, end, most)
        entries = ((number, _stored(row)) for number, *row in rows)
        return [(number, result_now(self._site, entry, entry.unit)) for number, entry in entries]

    def follow(self, site: Site) -> None:
        self._site, self._newest = site, {}

    def _current(self, entries: list[StoredResult]) -> list[StoredResult]:
        return [now for entry in entries if (now := result_now(self._site, entry, entry.unit))]

    def _names(self, tag: str) -> str:
        """For `_ANY_OF`."""
        return json.dumps([tag, *self._site.tags[tag].earlier_names])

    def _select(self, where: str, *values: object) -> list[StoredResult]:
        return [_stored(row) for row in self.database.read(f"SELECT {_FIELDS} FROM results WHERE {where}", *values)]

    def _add_units(self, connection: sqlite3.Connection) -> None:
        """Format 1 did not store the unit, and took it to be the site file's."""
        for column in "censored DEFAULT 0", "unit DEFAULT ''", "origin DEFAULT ''":
            connection.execute(f"ALTER TABLE results ADD COLUMN {column}")
        units = [(tag.unit, name) for name, tag in self._site.tags.items() if tag.is_lab]
        connection.executemany("UPDATE results SET unit = ? WHERE tag = ?", units)


def _stored(row: Sequence[Any]) -> StoredResult:
    entry = StoredResult(*row)
    return replace(entry, withdrawn=bool(entry.withdrawn))  # SQLite has only numbers
