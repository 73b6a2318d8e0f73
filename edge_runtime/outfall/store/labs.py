"""labs.db: every lab result as it was entered, corrections included."""

import json
import sqlite3
from itertools import count
from typing import Literal

from msgspec import Struct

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


class StoredResult(LabResult, frozen=True):
    unit: str = ""
    origin: Origin = ""

    @property
    def result(self) -> LabResult:
        return LabResult(self.tag, self.sampled, self.value, self.known, self.censored)


class Sample(Struct, frozen=True):
    """One sample, with all that has been entered for it, oldest first."""

    sampled: int
    entries: list[StoredResult]


class LabStore:
    """Results are numbered as they come, so that the journal can say how many the plant has seen."""

    def __init__(self, folder: StateFolder, site: Site, seen: int = 0) -> None:
        self._site = site
        self.database = Database(folder, "labs.db", [_FORMAT_1, self._add_units], durable=True)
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
            query = f"SELECT max(sampled) FROM results WHERE {_ANY_OF}"
            self._newest[tag] = int(self.database.scalar(query, self._names(tag)) or 0)
        return self._newest[tag]

    def last_undated(self, tag: str) -> StoredResult | None:
        where = f"{_ANY_OF} AND origin IN ('undated', '') ORDER BY number DESC LIMIT 1"
        return next(iter(self._current(self._select(where, self._names(tag)))), None)

    def add(self, result: LabResult, origin: Origin) -> None:
        self.last += 1
        tag, sampled, unit = result.tag, result.sampled, self._site.tags[result.tag].unit
        self._newest[tag] = max(self.newest_sample(tag), sampled)
        stored = StoredResult(tag, sampled, result.value, result.known, result.censored, unit, origin)
        self._unstored.setdefault((tag, sampled), []).append((self.last, stored))
        if len(self._unstored) > MOST_RESULTS:  # the disk has failed, and `system/disk` says so
            del self._unstored[next(iter(self._unstored))]

    def commit(self) -> bool:
        """Whether everything is on disk."""
        rows = (
            (number, one.tag, one.sampled, one.value, one.known, one.censored, one.unit, one.origin)
            for entries in self._unstored.values()
            for number, one in entries
        )
        if self._unstored and self.database.write(
            ("REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows),
            ("DELETE FROM results WHERE number <= ?", [(self.last - MOST_RESULTS,)]),
        ):
            self._unstored.clear()
        return not self._unstored

    def entries(self, after: int = 0, through: int = 2**62) -> list[StoredResult]:
        return self._select("number > ? AND number <= ? ORDER BY number", after, through)

    def results(self, after: int = 0, through: int = 2**62) -> list[LabResult]:
        """Those that the site file still has a tag for, under its name and in its unit."""
        return [entry.result for entry in self._current(self.entries(after, through))]

    def follow(self, site: Site) -> None:
        self._site, self._newest = site, {}

    def _current(self, entries: list[StoredResult]) -> list[StoredResult]:
        return [now for entry in entries if (now := result_now(self._site, entry, entry.unit))]

    def _names(self, tag: str) -> str:
        """For `_ANY_OF`."""
        return json.dumps([tag, *self._site.tags[tag].earlier_names])

    def _select(self, where: str, *values: object) -> list[StoredResult]:
        query = f"SELECT tag, sampled, value, known, censored, unit, origin FROM results WHERE {where}"
        return [StoredResult(*row) for row in self.database.read(query, *values)]

    def _add_units(self, connection: sqlite3.Connection) -> None:
        """Format 1 did not store the unit, and took it to be the site file's."""
        for column in "censored DEFAULT 0", "unit DEFAULT ''", "origin DEFAULT ''":
            connection.execute(f"ALTER TABLE results ADD COLUMN {column}")
        units = [(tag.unit, name) for name, tag in self._site.tags.items() if tag.is_lab]
        connection.executemany("UPDATE results SET unit = ? WHERE tag = ?", units)
