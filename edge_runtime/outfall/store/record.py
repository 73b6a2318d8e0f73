"""The device's record, as pages that are small enough to read between two scans."""

import zlib
from collections.abc import Callable
from itertools import groupby

from msgspec import Struct

from outfall.encoding import pack
from outfall.engine.blocks import Block, join_blocks
from outfall.engine.grid import Grid
from outfall.protocol.transfer import Fetch, Part, Slice
from outfall.readings import Reading
from outfall.store.alerts import AlertStore, Verdict
from outfall.store.columns import Columns
from outfall.store.journal import Entry, Journal
from outfall.store.labs import LabStore, StoredResult

_PAGE_CELLS = 50_000
_CELLS_AN_ENTRY = 40  # what reading one costs, whatever it holds


class BlockRun(Struct):
    layout: Columns
    blocks: list[Block]
    late: list[Reading] = []  # from a device that has format 1


class ScansPage(Struct):
    """The page `steps`."""

    stretches: list[BlockRun]
    position: int  # that the next page follows
    end: int  # of the journal


class ResultsPage(Struct):
    """The page `results`."""

    labs: list[StoredResult]  # as they were entered, so a correction follows what it corrects
    verdicts: list[Verdict]
    open: BlockRun | None = None  # the scans that have not closed


class RecordPages:
    def __init__(
        self, journal: Journal, labs: LabStore, alerts: AlertStore, installed: Callable[[Part], bytes]
    ) -> None:
        self._journal, self._labs, self._alerts, self._installed = journal, labs, alerts, installed
        self._sending: tuple[tuple[Part, int], bytes, int] | None = None

    def page(self, part: Part, after: int = 0) -> bytes:
        """The active bundle and the settings as they are; the others as compressed MessagePack."""
        if part in ("model", "settings"):
            return self._installed(part)
        page = self._scans(after) if part == "steps" else self._results()
        return zlib.compress(pack(page), 1)

    def slice(self, request: Fetch, size: int) -> Slice:
        """A page is kept until its last slice has gone."""
        wanted = request.part, request.after
        if self._sending is None or self._sending[0] != wanted or request.offset == 0:
            page = self.page(*wanted)
            self._sending = wanted, page, zlib.crc32(page)
        _, page, checksum = self._sending
        if request.offset + size >= len(page):
            self._sending = None
        return Slice(page[request.offset : request.offset + size], len(page), checksum)

    def _results(self) -> ResultsPage:
        site, run = self._alerts.alarms.site, None
        if (state := self._journal.open_scans()) and state.open:
            grid = Grid(site, 0)
            grid.state, state.next_scan = state, min(state.open)
            run = BlockRun(Columns.of(site), [grid.close(max(state.open))])
        return ResultsPage(self._labs.entries(), self._alerts.verdicts(), run)

    def _scans(self, after: int) -> ScansPage:
        entries: list[Entry] = []
        cells = 0
        for entry in self._journal.entries(after):
            entries.append(entry)
            cells += max(entry.block.values.size + len(entry.block.late_readings), _CELLS_AN_ENTRY)
            if cells >= _PAGE_CELLS:
                break
        alike = groupby(entries, lambda entry: entry.columns)
        runs = [
            BlockRun(columns, list(join_blocks((one.block for one in group), _PAGE_CELLS))) for columns, group in alike
        ]
        return ScansPage(runs, entries[-1].position if entries else self._journal.position, self._journal.position)
