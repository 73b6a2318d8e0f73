"""The device's record, as pages that are small enough to read between two steps."""

import zlib
from collections.abc import Callable
from itertools import groupby

from msgspec import Struct

from outfall.device.journal import Entry, Journal, Layout
from outfall.device.labs import LabBook
from outfall.device.ledger import Ledger
from outfall.encoding import pack
from outfall.engine.blocks import Block, join_blocks
from outfall.readings import LabResult, Reading
from outfall.updates.limits import PAGE_CELLS
from outfall.updates.requests import Fetch, Part, Slice

_CELLS_AN_ENTRY = 40  # what reading one costs, whatever it holds


class Stretch(Struct):
    layout: Layout
    blocks: list[Block]
    late: list[Reading]


class Steps(Struct):
    """The page `steps`."""

    stretches: list[Stretch]
    position: int  # that the next page follows
    end: int  # of the journal


class Verdict(Struct, array_like=True):
    detector: str
    start: int
    end: int | None  # None while the event lasts
    real: bool
    note: str


class Results(Struct):
    """The page `results`."""

    labs: list[LabResult]  # as they were entered, so a correction follows what it corrects
    verdicts: list[Verdict]


class Record:
    def __init__(self, journal: Journal, labs: LabBook, ledger: Ledger, model: Callable[[], bytes]) -> None:
        self._journal, self._labs, self._ledger, self._model = journal, labs, ledger, model
        self._sending: tuple[tuple[Part, int], bytes, int] | None = None

    def page(self, part: Part, after: int = 0) -> bytes:
        """The active bundle as it is; the others as compressed MessagePack."""
        if part == "model":
            return self._model()
        return zlib.compress(pack(self._steps(after) if part == "steps" else self._results()), 1)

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

    def _steps(self, after: int) -> Steps:
        entries: list[Entry] = []
        cells = 0
        for entry in self._journal.entries(after):
            entries.append(entry)
            if (cells := cells + max(entry.block.values.size + len(entry.late), _CELLS_AN_ENTRY)) >= PAGE_CELLS:
                break
        stretches = []
        for layout, group in groupby(entries, lambda entry: entry.layout):
            alike = list(group)
            blocks = join_blocks((entry.block for entry in alike), PAGE_CELLS)
            stretches.append(Stretch(layout, list(blocks), [reading for entry in alike for reading in entry.late]))
        return Steps(stretches, entries[-1].position if entries else self._journal.position, self._journal.position)

    def _results(self) -> Results:
        verdicts = [
            Verdict(name, start, end, bool(real), note) for name, start, end, real, note in self._ledger.verdicts()
        ]
        return Results(self._labs.results(), verdicts)
