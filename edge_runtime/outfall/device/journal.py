"""journal.db: every closed step as the engine saw it. It rebuilds the engine's memory, and retraining reads it."""

from collections.abc import Iterator

import msgspec
from msgspec import Struct

from outfall.device.database import Database
from outfall.device.folder import StateFolder
from outfall.encoding import pack, unpack
from outfall.engine.blocks import Block, join_blocks
from outfall.engine.grid import GridState
from outfall.engine.pipeline import DEVICE_BLOCK_STEPS
from outfall.readings import Reading
from outfall.site import Site

_MOST_UNSTORED = 10_000
_SIZE_CHECK_EVERY = 100  # flushes
# Rows are in the order of `position`, which counts steps as they were closed. The clock plays no part in order or in
# pruning, since it may jump.
_SCHEMA = """
CREATE TABLE layouts (id INTEGER PRIMARY KEY, layout BLOB UNIQUE);
CREATE TABLE steps (position INTEGER PRIMARY KEY, layout INTEGER, labs_seen INTEGER, block BLOB, late BLOB);
CREATE TABLE open_step (one INTEGER PRIMARY KEY, layout INTEGER, grid BLOB);
"""
_SIZE = """
SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""


class Layout(Struct, frozen=True):
    """What a block's rows and columns meant when it was written: the site file may have changed since."""

    step: int
    tags: tuple[str, ...]
    units: tuple[str, ...]


class Entry(Struct, frozen=True):
    position: int  # of the block's last step
    layout: Layout
    labs_seen: int  # the number of the last lab result that the engine had by the block's end
    block: Block
    late: list[Reading]


class Journal:
    def __init__(self, folder: StateFolder, site: Site) -> None:
        self.database = Database(folder, "journal.db", _SCHEMA, durable=False)
        self._site = site
        self._layout = Layout(int(site.step), tuple(site.tags), tuple(tag.unit for tag in site.tags.values()))
        self._packed_layout = pack(self._layout)
        self._unstored: list[Block] = []
        self._flushes = 0
        self.position = self.labs_seen = 0
        self._knows_its_end = self._find_end()

    def append(self, block: Block, labs_seen: int) -> None:
        self.position += len(block)
        self.labs_seen = labs_seen
        self._unstored.append(block)

    def flush(self, grid: GridState, late: list[Reading]) -> None:
        """Stores the closed steps, with the `late` readings (which it takes), and the step that is still open."""
        self._knows_its_end = self._knows_its_end or self._find_end()
        if self._knows_its_end and self._store(grid, late):
            if self._unstored:
                late.clear()
            self._unstored.clear()
        del self._unstored[:-_MOST_UNSTORED]
        if self._knows_its_end and self._flushes % _SIZE_CHECK_EVERY == 0:
            self._prune()
        self._flushes += 1

    def open_step(self) -> GridState | None:
        query = "SELECT grid FROM open_step JOIN layouts ON id = open_step.layout WHERE layouts.layout = ?"
        try:
            saved = self.database.scalar(query, self._packed_layout)
            return unpack(saved, GridState) if saved else None
        except (TypeError, ValueError, msgspec.DecodeError) as error:
            self.database.set_aside(error)
            return None

    def labs_seen_by(self, position: int) -> int:
        query = "SELECT labs_seen FROM steps WHERE position <= ? ORDER BY position DESC LIMIT 1"
        oldest = "SELECT labs_seen FROM steps ORDER BY position LIMIT 1"
        seen = self.database.scalar(query, position)
        return int(seen if seen is not None else self.database.scalar(oldest) or 0)

    def entries(self, after: int) -> Iterator[Entry]:
        """What is stored beyond a position, read in pages so that no query stays open."""
        query = "SELECT * FROM steps WHERE position > ? ORDER BY position LIMIT ?"
        try:
            layouts = {key: unpack(layout, Layout) for key, layout in self.database.read("SELECT * FROM layouts")}
            while rows := list(self.database.read(query, after, DEVICE_BLOCK_STEPS)):
                for position, layout, labs_seen, block, late in rows:
                    readings = unpack(late, list[Reading]) if late else []
                    yield Entry(position, layouts[layout], labs_seen, unpack(block, Block), readings)
                after = rows[-1][0]
        except (KeyError, TypeError, ValueError, msgspec.DecodeError) as error:
            self.database.set_aside(error)

    def blocks(self, after: int) -> Iterator[Block]:
        """The steps beyond a position, laid out as the site file is now, in blocks that are quick to run."""
        entries = (entry for entry in self.entries(after) if entry.layout.step == self._layout.step)
        return join_blocks((self._rearranged(entry, after) for entry in entries), DEVICE_BLOCK_STEPS)

    def _find_end(self) -> bool:
        """On a full disk the file may not even open. Steps that close meanwhile must follow the stored ones."""
        query = "SELECT position, labs_seen FROM steps ORDER BY position DESC LIMIT 1"
        for position, labs_seen in list(self.database.read(query)) if self.database.is_sound() else ():
            self.position += int(position)
            self.labs_seen = max(self.labs_seen, int(labs_seen))
        return self.database.failure is None

    def _store(self, grid: GridState, late: list[Reading]) -> bool:
        layout = "(SELECT id FROM layouts WHERE layout = ?)"
        rows: list[tuple[object, ...]] = []
        position = self.position - sum(map(len, self._unstored))
        for block in join_blocks(self._unstored, DEVICE_BLOCK_STEPS):
            position += len(block)
            rows.append((position, self._packed_layout, self.labs_seen, pack(block), None if rows else pack(late)))
        return self.database.write(
            ("INSERT OR IGNORE INTO layouts VALUES (NULL, ?)", [(self._packed_layout,)]),
            (f"REPLACE INTO steps VALUES (?, {layout}, ?, ?, ?)", rows),
            (f"REPLACE INTO open_step VALUES (1, {layout}, ?)", [(self._packed_layout, pack(grid))]),
        )

    def _rearranged(self, entry: Entry, after: int) -> Block:
        block = entry.block
        if (seen := after - (entry.position - len(block))) > 0:
            block = block.rows(seen, len(block))
        if entry.layout == self._layout:
            return block
        then = {key: column for column, key in enumerate(zip(entry.layout.tags, entry.layout.units, strict=True))}
        now = Block.empty(block.first, len(block), len(self._layout.tags))
        for column, key in enumerate(zip(self._layout.tags, self._layout.units, strict=True)):
            if key in then:
                now.values[:, column], now.marks[:, column] = block.values[:, then[key]], block.marks[:, then[key]]
        now.labs.extend(lab for lab in block.labs if self._site.is_lab(lab.result.tag))
        return now

    def _prune(self) -> None:
        """Drops the oldest twentieth until it fits. SQLite reuses the freed pages."""
        while (self.database.scalar(_SIZE) or 0) > self._site.device.journal_mb * 2**20:
            oldest = self.database.scalar("SELECT min(position) FROM steps")
            if oldest is None or not self.database.write(
                ("DELETE FROM steps WHERE position <= ?", [(oldest + (self.position - oldest) // 20,)])
            ):
                return
