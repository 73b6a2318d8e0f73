"""journal.db: every closed scan as the plant got it. It rebuilds the plant's memory, and retraining reads it."""

import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from outfall.encoding import pack, unpack
from outfall.engine.blocks import Block, join_blocks, step_of
from outfall.engine.grid import GridState, OpenScan
from outfall.engine.plant import DEVICE_BLOCK_ROWS
from outfall.readings import Reading
from outfall.site import Site
from outfall.site.schema import scan_for
from outfall.store.columns import Columns, rearrange_grid
from outfall.store.database import Database
from outfall.store.folder import StateFolder

_MOST_UNSTORED = 10_000  # blocks that wait for a disk that has failed
_SIZE_CHECK_EVERY = 100  # flushes
_MOST_LATE_BYTES = 2**20  # in a block that is joined with others

_FORMAT_1 = """
CREATE TABLE layouts (id INTEGER PRIMARY KEY, layout BLOB UNIQUE);
CREATE TABLE steps (position INTEGER PRIMARY KEY, layout INTEGER, labs_seen INTEGER, block BLOB, late BLOB);
CREATE TABLE open_step (one INTEGER PRIMARY KEY, layout INTEGER, grid BLOB)
"""
# Rows are in the order of `position`, which counts scans as they were closed. The clock plays no part in order or in
# pruning, since it may jump. New scans get a row each, and are later packed many to a row, which alone has an `end`.
_FORMAT_2 = """
CREATE TABLE blocks (position INTEGER PRIMARY KEY, layout INTEGER, labs_seen INTEGER, start, end, block BLOB);
CREATE INDEX by_time ON blocks (end) WHERE end IS NOT NULL
"""
_SIZE = """
SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
_WITH_LAYOUTS = "blocks JOIN layouts ON id = blocks.layout"
_LAYOUT_ID = "(SELECT id FROM layouts WHERE layout = ?)"
_UNREADABLE = KeyError, TypeError, ValueError, zlib.error, msgspec.DecodeError


class Entry(Struct, frozen=True):
    position: int  # of the block's last scan
    columns: Columns
    labs_seen: int  # the number of the last lab result that the plant had by the block's end
    block: Block


class Journal:
    def __init__(self, folder: StateFolder, site: Site) -> None:
        self.database = Database(folder, "journal.db", [_FORMAT_1, _to_format_2], durable=False)
        self._site, self._columns = site, Columns.of(site)
        self._unstored: list[Block] = []
        self._flushes = self._packed = 0
        self.position = self.labs_seen = 0
        self._knows_its_end = self._find_end()

    def append(self, block: Block, labs_seen: int) -> None:
        self.position += len(block)
        self.labs_seen = labs_seen
        self._unstored.append(block)

    def follow(self, site: Site) -> None:
        """Goes on with other settings."""
        self._unstored = [self._columns.rearrange(block, site) for block in self._unstored]
        self._site, self._columns = site, Columns.of(site)

    def flush(self, grid: GridState) -> None:
        """Stores the closed scans, and those that are still open."""
        self._knows_its_end = self._knows_its_end or self._find_end()
        if self._knows_its_end and self._store(grid):
            self._unstored.clear()
            if self.position - self._packed >= DEVICE_BLOCK_ROWS:
                self._pack()
        del self._unstored[:-_MOST_UNSTORED]
        if self._knows_its_end and self._flushes % _SIZE_CHECK_EVERY == 0:
            self._prune()
        self._flushes += 1

    def open_scans(self) -> GridState | None:
        query = "SELECT layouts.layout, grid FROM open_step JOIN layouts ON id = open_step.layout"
        try:
            for columns, grid in list(self.database.read(query)):
                return rearrange_grid(
                    unpack(grid, GridState), unpack(columns, Columns).places_in(self._site), self._site
                )
        except _UNREADABLE as error:
            self.database.set_aside(error)
        return None

    def position_before(self, duration: int) -> int:
        """That of a whole entry's start, about so long before the end."""
        query = "SELECT max(position) FROM blocks WHERE position <= ?"
        return int(self.database.scalar(query, self.position - duration // self._site.scan) or 0)

    def entries(self, after: int) -> Iterator[Entry]:
        """What is stored beyond a position, read in pages so that no query stays open."""
        while entries := list(self._read("position > ? ORDER BY position LIMIT 16", after)):
            for entry in entries:
                seen = after - (entry.position - len(entry.block))
                yield replace(entry, block=entry.block.rows(seen, len(entry.block))) if seen > 0 else entry
            after = entries[-1].position

    def between(self, start: int, end: int) -> Iterator[Entry]:
        """The entries with scans in (start, end], in the order in which they were written."""
        query = "SELECT position FROM blocks WHERE end > ? AND start < ? ORDER BY position"
        for (position,) in list(self.database.read(query, start, end)):
            yield from self._read("position = ?", position)
        yield from (one for one in self.entries(self._packed) if one.block.end > start and one.block.start < end)

    def blocks(self, after: int, site: Site | None = None) -> Iterator[Block]:
        """The scans beyond a position, laid out for `site` or the running one, in blocks that are quick to run."""
        moved = (one.columns.rearrange(one.block, site or self._site) for one in self.entries(after))
        return join_blocks(moved, DEVICE_BLOCK_ROWS)

    def _read(self, where: str, *values: int) -> Iterator[Entry]:
        query = f"SELECT position, layouts.layout, labs_seen, end, block FROM {_WITH_LAYOUTS} WHERE {where}"
        try:
            for position, columns, labs_seen, end, block in list(self.database.read(query, *values)):
                data = block if end is None else zlib.decompress(block)
                yield Entry(position, unpack(columns, Columns), labs_seen, unpack(data, Block))
        except _UNREADABLE as error:
            self.database.set_aside(error)

    def _find_end(self) -> bool:
        """On a full disk the file may not even open. Scans that close meanwhile must follow the stored ones."""
        query = "SELECT position, labs_seen FROM blocks ORDER BY position DESC LIMIT 1"
        for position, labs_seen in list(self.database.read(query)) if self.database.is_sound() else ():
            self.position += int(position)
            self.labs_seen = max(self.labs_seen, int(labs_seen))
            packed = "SELECT position FROM blocks WHERE end IS NOT NULL ORDER BY position DESC LIMIT 1"
            self._packed = self.database.scalar(packed) or 0
        return self.database.failure is None

    def _store(self, grid: GridState) -> bool:
        rows, columns = [], pack(self._columns)
        position = self.position - sum(map(len, self._unstored))
        for block in join_blocks(self._unstored, DEVICE_BLOCK_ROWS):
            position += len(block)
            rows.append((position, columns, self.labs_seen, pack(block)))
        return self.database.write(
            ("INSERT OR IGNORE INTO layouts VALUES (NULL, ?)", [(columns,)]),
            (f"REPLACE INTO blocks VALUES (?, {_LAYOUT_ID}, ?, NULL, NULL, ?)", rows),
            (f"REPLACE INTO open_step VALUES (1, {_LAYOUT_ID}, ?)", [(columns, pack(grid))]),
        )

    def _pack(self) -> None:
        rows = list(_packed_rows(self.entries(self._packed)))
        if self.database.failure is None and self.database.write(
            ("DELETE FROM blocks WHERE position > ? AND position <= ?", [(self._packed, row[0]) for row in rows[-1:]]),
            (f"INSERT INTO blocks VALUES (?, {_LAYOUT_ID}, ?, ?, ?, ?)", rows),
        ):
            self._packed = self.position

    def _prune(self) -> None:
        """Drops the oldest twentieth until it fits. SQLite reuses the freed pages."""
        while (self.database.scalar(_SIZE) or 0) > self._site.device.journal_mb * 2**20:
            oldest = self.database.scalar("SELECT min(position) FROM blocks")
            if oldest is None or not self.database.write(
                ("DELETE FROM blocks WHERE position <= ?", [(oldest + (self.position - oldest) // 20,)])
            ):
                return


def _packed_rows(entries: Iterable[Entry]) -> Iterator[tuple[Any, ...]]:
    """Entries that follow on from each other, joined and compressed."""
    run: list[Entry] = []

    def row() -> tuple[Any, ...]:
        [block], last = join_blocks((entry.block for entry in run), 2**62), run[-1]
        return last.position, pack(last.columns), last.labs_seen, block.start, block.end, zlib.compress(pack(block), 1)

    late_bytes = 0
    for entry in entries:
        if run and (
            (entry.columns, entry.block.start, entry.block.scan)
            != (run[-1].columns, run[-1].block.end, run[-1].block.scan)
            or entry.block.first - run[0].block.first >= 2 * DEVICE_BLOCK_ROWS
            or late_bytes > _MOST_LATE_BYTES
        ):
            yield row()
            run, late_bytes = [], 0
        run.append(entry)
        late_bytes += len(entry.block.late)
    if run:
        yield row()


def _to_format_2(connection: sqlite3.Connection) -> None:
    """Format 1 had a row for each step, and no index of time."""
    for statement in _FORMAT_2.split(";"):
        connection.execute(statement)
    layouts = {key: unpack(layout, Columns) for key, layout in connection.execute("SELECT * FROM layouts")}
    connection.executemany(
        "UPDATE layouts SET layout = ? WHERE id = ?", [(pack(one), key) for key, one in layouts.items()]
    )
    entries = (
        Entry(
            position,
            layouts[key],
            seen,
            layouts[key].upgrade(unpack(block, Block), unpack(late or b"\x90", list[Reading])),
        )
        for position, key, seen, block, late in connection.execute("SELECT * FROM steps ORDER BY position")
    )
    connection.executemany(f"INSERT INTO blocks VALUES (?, {_LAYOUT_ID}, ?, ?, ?, ?)", _packed_rows(entries))
    connection.execute("DROP TABLE steps")
    for key, stored in connection.execute("SELECT layout, grid FROM open_step").fetchall():
        connection.execute(
            "UPDATE open_step SET grid = ?", (pack(_upgraded_grid(unpack(stored, dict), layouts[key].step)),)
        )


def _upgraded_grid(old: dict[str, Any], step: int) -> GridState:
    """Each open step's readings go into the scan in which the newest came."""
    scan, newest = scan_for(step), [(time, value) for time, value in old["newest"]]
    scans = {}
    for number, one in old["open"].items():
        time = min(max((number - 1) * step + 1, *(time for time, _ in newest)), number * step)
        scans[step_of(time, scan)] = OpenScan(one["sums"], one["counts"], one["marks"], [time] * len(newest))
    return GridState(scan, min(scans, default=step_of((old["next_step"] - 1) * step + 1, scan)), newest, scans)
