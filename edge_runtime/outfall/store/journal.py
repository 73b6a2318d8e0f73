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
from outfall.store.published import Published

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
# A packed row's span goes back to its earliest late reading or step. It has a table of its own, as SQLite reaches a
# column only by reading through the blobs before it.
_FORMAT_3 = """
ALTER TABLE blocks ADD COLUMN published BLOB;
CREATE TABLE spans (position INTEGER PRIMARY KEY, earliest INTEGER, end INTEGER);
DROP INDEX by_time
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
    published: Published

    @property
    def earliest(self) -> int:
        """All that it tells of is later than this."""
        times = self.block.late_readings["time"], *(rows[:, 0] for rows in self.published.series.values())
        return min([self.block.start, *(int(one.min()) - 1 for one in times if len(one))])

    def after(self, position: int) -> "Entry":
        if (seen := position - (self.position - len(self.block))) <= 0:
            return self
        return replace(self, block=self.block.rows(seen, len(self.block)), published=self.published.after(seen))


class Journal:
    def __init__(self, folder: StateFolder, site: Site) -> None:
        self.database = Database(folder, "journal.db", [_FORMAT_1, _to_format_2, _to_format_3], durable=False)
        self._site, self._columns = site, Columns.of(site)
        self._unstored: list[Entry] = []
        self._flushes = self._packed = 0
        self.position = self.labs_seen = 0
        self._knows_its_end = self._find_end()

    def append(self, block: Block, labs_seen: int, published: Published | None = None) -> None:
        self.position += len(block)
        self.labs_seen = labs_seen
        self._unstored.append(Entry(0, self._columns, labs_seen, block, published or Published.unknown(block)))

    def follow(self, site: Site) -> None:
        """Goes on with other settings."""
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
            yield from (entry.after(after) for entry in entries)
            after = entries[-1].position

    def between(self, start: int, end: int, after: int = 0) -> Iterator[Entry]:
        """The entries beyond a position that tell of (start, end], in the order in which they were written."""
        query = "SELECT position FROM spans WHERE position > ? AND end > ? AND earliest < ? ORDER BY position LIMIT 1"
        while position := self.database.scalar(query, after, start, end):
            yield from (entry.after(after) for entry in self._read("position = ?", position))
            after = position
        newest = _joined(self.entries(max(after, self._packed)))
        yield from (entry for entry in newest if entry.block.end > start and entry.earliest < end)

    def blocks(self, after: int, site: Site | None = None) -> Iterator[Block]:
        """The scans beyond a position, laid out for `site` or the running one, in blocks that are quick to run."""
        moved = (one.columns.rearrange(one.block, site or self._site) for one in self.entries(after))
        return join_blocks(moved, DEVICE_BLOCK_ROWS)

    def _read(self, where: str, *values: int) -> Iterator[Entry]:
        query = f"SELECT position, layouts.layout, labs_seen, end, block, published FROM {_WITH_LAYOUTS} WHERE {where}"
        try:
            for position, columns, labs_seen, end, *stored in list(self.database.read(query, *values)):
                data, said = (one and zlib.decompress(one) for one in stored) if end is not None else stored
                block = unpack(data, Block)
                published = unpack(said, Published) if said else Published.unknown(block)
                yield Entry(position, unpack(columns, Columns), labs_seen, block, published)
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
        rows, position = [], self.position - sum(len(entry.block) for entry in self._unstored)
        for entry in _joined(self._unstored):
            position += len(entry.block)
            rows.append((position, pack(entry.columns), entry.labs_seen, pack(entry.block), pack(entry.published)))
        columns = pack(self._columns)
        return self.database.write(
            ("INSERT OR IGNORE INTO layouts VALUES (NULL, ?)", {(columns,), *((row[1],) for row in rows)}),
            (f"REPLACE INTO blocks VALUES (?, {_LAYOUT_ID}, ?, NULL, NULL, ?, ?)", rows),
            (f"REPLACE INTO open_step VALUES (1, {_LAYOUT_ID}, ?)", [(columns, pack(grid))]),
        )

    def _pack(self) -> None:
        rows, spans = [], []
        for entry in _joined(self.entries(self._packed)):
            rows.append((*_packed_row(entry), zlib.compress(pack(entry.published), 1)))
            spans.append((entry.position, entry.earliest, entry.block.end))
        if self.database.failure is None and self.database.write(
            ("DELETE FROM blocks WHERE position > ? AND position <= ?", [(self._packed, row[0]) for row in rows[-1:]]),
            (f"INSERT INTO blocks VALUES (?, {_LAYOUT_ID}, ?, ?, ?, ?, ?)", rows),
            ("REPLACE INTO spans VALUES (?, ?, ?)", spans),
        ):
            self._packed = self.position

    def _prune(self) -> None:
        """Drops the oldest twentieth until it fits. SQLite reuses the freed pages."""
        while (self.database.scalar(_SIZE) or 0) > self._site.device.journal_mb * 2**20:
            oldest = self.database.scalar("SELECT min(position) FROM blocks")
            if oldest is None or not self.database.write(
                *(
                    (f"DELETE FROM {table} WHERE position <= ?", [(oldest + (self.position - oldest) // 20,)])
                    for table in ("blocks", "spans")
                )
            ):
                return


def _packed_row(entry: Entry) -> tuple[Any, ...]:
    block = entry.block
    return entry.position, pack(entry.columns), entry.labs_seen, block.start, block.end, zlib.compress(pack(block), 1)


def _joined(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Those that follow on from each other become one, up to a size."""
    run: list[Entry] = []

    def whole() -> Entry:
        [block] = join_blocks((entry.block for entry in run), 2**62)
        return replace(run[-1], block=block, published=Published.joined([entry.published for entry in run]))

    late_bytes = 0
    for entry in entries:
        if run and (
            (entry.columns, entry.block.start, entry.block.scan)
            != (run[-1].columns, run[-1].block.end, run[-1].block.scan)
            or entry.block.first - run[0].block.first >= 2 * DEVICE_BLOCK_ROWS
            or late_bytes > _MOST_LATE_BYTES
        ):
            yield whole()
            run, late_bytes = [], 0
        run.append(entry)
        late_bytes += len(entry.block.late)
    if run:
        yield whole()


def _to_format_2(connection: sqlite3.Connection) -> None:
    """Format 1 had a row for each step, and no index of time."""
    for statement in _FORMAT_2.split(";"):
        connection.execute(statement)
    layouts = {key: unpack(layout, Columns) for key, layout in connection.execute("SELECT * FROM layouts")}
    connection.executemany(
        "UPDATE layouts SET layout = ? WHERE id = ?", [(pack(one), key) for key, one in layouts.items()]
    )

    def entries() -> Iterator[Entry]:
        for position, key, seen, stored, late in connection.execute("SELECT * FROM steps ORDER BY position"):
            block = layouts[key].upgrade(unpack(stored, Block), unpack(late or b"\x90", list[Reading]))
            yield Entry(position, layouts[key], seen, block, Published.unknown(block))

    rows = map(_packed_row, _joined(entries()))
    connection.executemany(f"INSERT INTO blocks VALUES (?, {_LAYOUT_ID}, ?, ?, ?, ?)", rows)
    connection.execute("DROP TABLE steps")
    for key, stored in connection.execute("SELECT layout, grid FROM open_step").fetchall():
        connection.execute(
            "UPDATE open_step SET grid = ?", (pack(_upgraded_grid(unpack(stored, dict), layouts[key].step)),)
        )


def _to_format_3(connection: sqlite3.Connection) -> None:
    """Format 2 kept nothing that the plant had made of a block, and could not find late readings by their times."""
    for statement in _FORMAT_3.split(";"):
        connection.execute(statement)
    for position, start, end, data in connection.execute("SELECT position, start, end, block FROM blocks WHERE end"):
        earliest = unpack(zlib.decompress(data), Block).late_readings["time"].min(initial=start + 1) - 1
        connection.execute("INSERT INTO spans VALUES (?, ?, ?)", (position, int(earliest), end))


def _upgraded_grid(old: dict[str, Any], step: int) -> GridState:
    """Each open step's readings go into the scan in which the newest came."""
    scan, newest = scan_for(step), [(time, value) for time, value in old["newest"]]
    scans = {}
    for number, one in old["open"].items():
        time = min(max((number - 1) * step + 1, *(time for time, _ in newest)), number * step)
        scans[step_of(time, scan)] = OpenScan(one["sums"], one["counts"], one["marks"], [time] * len(newest))
    return GridState(scan, min(scans, default=step_of((old["next_step"] - 1) * step + 1, scan)), newest, scans)
