"""A history as it was understood, with an account of what was used and what was dropped."""

from enum import IntEnum
from math import isfinite

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Block, Floats, Ints
from outfall.readings import LabResult
from outfall.site import Site
from outfall.times import format_time
from outfall_training.report.parts import Note, Section, Table
from outfall_training.tables import counted

_MOST_LINES = 8  # of tags in a brief account, so that it fits a screen
_NOTABLE = 0.05  # the share of flawed cells from which a brief account names a tag


class Series(Struct, frozen=True):
    times: Ints  # sorted
    values: Floats  # NaN where the source says bad or missing
    censored: Ints | None = None  # for each value, as a reading's; None if no value is censored


class Episode(Struct, frozen=True, order=True):
    """A labelled stretch of time, both ends included. One that is not `real` is a known false alarm."""

    start: int
    end: int
    real: bool = True
    name: str = ""


class CellStatus(IntEnum):
    """What became of a cell. Statuses are compared by their order, at the three places that are marked."""

    PLAIN = 0
    BELOW = 1
    ABOVE = 2
    OUT_OF_RANGE = 3  # from here on, it is not used
    NOT_DETECTED = 4  # from here on, its value is NaN
    WORD = 5
    MISSING_CODE = 6
    BAD_QUALITY = 7
    OTHER_UNIT = 8  # from here on, it is no part of the series
    REPEATED = 9
    CORRECTED = 10
    TOO_LATE = 11


_REASONS = {
    CellStatus.OUT_OF_RANGE: "outside sensor_range",
    CellStatus.NOT_DETECTED: "under a detection limit that is not given",
    CellStatus.WORD: "with no number",
    CellStatus.MISSING_CODE: "with a value that means missing",
    CellStatus.BAD_QUALITY: "of bad quality",
    CellStatus.OTHER_UNIT: "in another unit",
    CellStatus.REPEATED: "repeated",
    CellStatus.CORRECTED: "replaced by another for the same time",
    CellStatus.TOO_LATE: "after the end asked for",
}


class CellCounts(Struct, frozen=True):
    """What became of one tag's cells."""

    sources: list[str]
    counts: list[int]  # by status
    words: list[str]
    unit_clash: str = ""  # if the tag and its columns' headings name different units

    @property
    def used(self) -> int:
        return sum(self.counts[: CellStatus.OUT_OF_RANGE])

    @property
    def share_below(self) -> float:
        undetected = self.counts[CellStatus.NOT_DETECTED]
        return (self.counts[CellStatus.BELOW] + undetected) / max(self.used + undetected, 1)

    @property
    def share_flawed(self) -> float:
        """Of the cells that were wanted, those that are no plain reading."""
        return 1 - self.counts[CellStatus.PLAIN] / max(sum(self.counts[: CellStatus.REPEATED]), 1)

    @property
    def dropped(self) -> str:
        examples = {CellStatus.WORD: f" ({', '.join(repr(word.strip()[:30]) for word in self.words[:3])})"}
        found = (status for status in _REASONS if self.counts[status])
        return ", ".join(f"{self.counts[status]:,} {_REASONS[status]}{examples.get(status, '')}" for status in found)

    def __str__(self) -> str:
        line = f"used {counted(self.used, 'reading')}"
        if self.sources[1:]:
            line += f" from {len(self.sources)} tables"
        if self.share_below:
            line += f", {100 * self.share_below:.3g}% under the detection limit"
        if self.counts[CellStatus.ABOVE]:
            line += f", {self.counts[CellStatus.ABOVE]:,} over the range and taken at its top"
        return f"{line}; dropped {self.dropped}" if self.dropped else line


class History(Struct, frozen=True):
    readings: dict[str, Series]  # for every tag
    labels: dict[str, list[Episode]] = {}  # by detector
    tallies: dict[str, CellCounts] = {}  # for the tags that were found
    notes: list[Note] = []  # about files and sheets
    results: list[LabResult] | None = None  # as they came back from the lab, if a device's record tells
    maintenance: dict[str, list[tuple[int, int]]] = {}  # by tag: the spans of `outfall maintain`
    recorded: list[Block] = []  # a device's record, as it reached the device; `readings` has it too
    has_exports: bool = True  # of sensors
    is_as_recorded: bool = False  # no export adds to the record's own period

    def lab_results(self, site: Site) -> list[LabResult]:
        """In the order in which they came back. An export's are taken to have come `lab_delay` after sampling."""
        if self.results is not None:
            return self.results
        results = []
        for name, tag in site.tags.items():
            if tag.lab_delay is not None:
                series = self.readings[name]
                censored = np.zeros(len(series.times), int) if series.censored is None else series.censored
                rows = zip(series.times.tolist(), series.values.tolist(), censored.tolist(), strict=True)
                results += [
                    LabResult(name, at, one, at + tag.lab_delay, side) for at, one, side in rows if isfinite(one)
                ]
        return sorted(results, key=lambda result: result.known)

    def account(self, *, brief: bool = False) -> list[str]:
        tags = (f"  {tag}: {tally}" for tag, tally in (self._condensed() if brief else self.tallies).items())
        return [self._period(), *tags, *(note.text for note in self.notes)]

    def section(self) -> Section:
        columns = ["Tag", "From", "Readings used", "Under the detection limit, %", "Dropped"]
        rows: list[list[str | float | None]] = [
            [tag, "; ".join(tally.sources), tally.used, round(100 * tally.share_below, 1), tally.dropped]
            for tag, tally in self.tallies.items()
        ]
        figures = {
            tag: {"used": tally.used, "dropped": sum(tally.counts) - tally.used, "share_below_limit": tally.share_below}
            for tag, tally in self.tallies.items()
        }
        return Section("History", [Note(self._period()), Table("Tags", columns, rows), *self.notes], figures)

    def _condensed(self) -> dict[str, CellCounts]:
        """Of many tags, those that fared worst, and the rest as one."""
        if len(self.tallies) <= _MOST_LINES:
            return self.tallies
        worst = sorted(self.tallies, key=lambda tag: -self.tallies[tag].share_flawed)[: _MOST_LINES - 1]
        named = {tag: self.tallies[tag] for tag in worst if self.tallies[tag].share_flawed > _NOTABLE}
        rest = [tally for tag, tally in self.tallies.items() if tag not in named]
        counts = [sum(tally.counts[status] for tally in rest) for status in CellStatus]
        words = list(dict.fromkeys(word for tally in rest for word in tally.words))
        return named | {counted(len(rest), "other tag" if named else "tag"): CellCounts([], counts, words)}

    def _period(self) -> str:
        ends = [int(series.times[end]) for series in self.readings.values() if len(series.times) for end in (0, -1)]
        return f"History from {format_time(min(ends))} to {format_time(max(ends))}" if ends else "No readings"
