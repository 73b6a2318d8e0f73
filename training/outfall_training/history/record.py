"""A device's record, as `outfall pull -o FILE.record` keeps it, and what it adds to a history."""

import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from outfall.encoding import pack, unpack
from outfall.engine.blocks import LATE_READING, Block, Floats, Ints, Mark, join_blocks, step_of
from outfall.engine.delays import runs
from outfall.engine.plant import BLOCK_ROWS
from outfall.errors import OutfallError
from outfall.files import write_atomically
from outfall.protocol.transfer import PAGE_BYTES
from outfall.readings import LabResult, standing_results
from outfall.site import Site
from outfall.site.renames import Lineage, name_now, successor, with_later_names
from outfall.store.alerts import Verdict
from outfall.store.columns import result_now
from outfall.store.record import BlockRun, ResultsPage, ScansPage
from outfall.times import DAY, format_time
from outfall_training.history.series import Episode, History, Series
from outfall_training.report.parts import Note
from outfall_training.tables import counted

T = TypeVar("T")

_FILE_START = b"outfall record 1\n"
_APART = 30 * DAY  # a stretch this far from all others, and
_STRAY_SHARE = 0.05  # with less than this share of the scans, was recorded on a wrong clock
_OLDEST_LATE = 400 * DAY  # before the record's start; an older reading has the stamp of a wrong clock


class Record(Struct, frozen=True):
    """The pages as the device sent them."""

    site: str
    scans: list[bytes]
    results: bytes
    lineage: Lineage = {}  # lets an older site file read what was stored under later names

    def save(self, path: Path) -> None:
        write_atomically(path, _FILE_START + pack(self))

    @classmethod
    def load(cls, path: Path) -> "Record | None":
        """None if it is another kind of file."""
        with path.open("rb") as file:
            if not (start := file.read(len(_FILE_START))).startswith(_FILE_START[:-2]):
                return None
            try:
                if start == _FILE_START:
                    return unpack(file.read(), cls)
            except msgspec.DecodeError as error:
                raise OutfallError(f"{path} is damaged ({error}); pull it again") from None
        raise OutfallError(f"{path} is a record from a newer Outfall; upgrade Outfall here")


def read_page(page: bytes, kind: type[T]) -> T:
    try:
        return unpack(zlib.decompressobj().decompress(page, PAGE_BYTES), kind)
    except (zlib.error, msgspec.DecodeError) as error:
        raise OutfallError(f"the device's record cannot be read ({error}); use its version of Outfall") from None


class SiteRecord:
    """A record, laid out as the site file is now."""

    def __init__(self, site: Site, record: Record) -> None:
        site = replace(site, tags=with_later_names(site.tags, record.lineage))
        self._site, page = site, read_page(record.results, ResultsPage)
        self._other_units: Counter[tuple[str, str]] = Counter()  # values left out, by tag and unit
        stored = (run for data in record.scans for run in read_page(data, ScansPage).stretches)
        self.blocks = list(join_blocks((block for run in stored for block in self._rearranged(run)), BLOCK_ROWS))
        self.open = list(self._rearranged(page.open)) if page.open else []
        self.verdicts: list[Verdict] = page.verdicts
        self.results: list[LabResult] = []
        for entry in page.labs:
            if result := result_now(site, entry.result, entry.unit):
                self.results.append(result)
            else:
                self._other_units[entry.tag, entry.unit] += 1
        self.left_out = [
            self._why_left_out(tag, unit, count) for (tag, unit), count in self._other_units.items() if count
        ]

    def without_strays(self) -> None:
        """Leaves out the short stretches that lie far from all the rest."""
        groups: list[list[Block]] = []
        for block in sorted(self.blocks, key=lambda block: block.start):
            if not groups or block.start - groups[-1][-1].end > _APART:
                groups.append([])
            groups[-1].append(block)
        for group in groups:
            if (rows := sum(map(len, group))) < _STRAY_SHARE * sum(map(len, self.blocks)):
                strays = set(map(id, group))
                self.blocks = [block for block in self.blocks if id(block) not in strays]
                self.open = [block for block in self.open if abs(block.start - group[0].start) > _APART]
                self.left_out.append(
                    f"Left out {counted(rows, 'scan')} dated {format_time(group[0].end)}, far from all the rest"
                )

    def series(self, name: str) -> Series:
        """A sensor's readings under their true times: one for each scan, and those that came late."""
        column, tag = self._site.columns([name])[0], self._site.tags[name]
        times, values, marks = list[Ints](), list[Floats](), list[Ints]()
        for block in self.blocks:
            mark, value = block.marks[:, column], block.values[:, column]
            is_read = ~np.isnan(value) & (tag.on_change | (mark != Mark.CARRIED))
            failed = np.isin(mark, (Mark.BAD, Mark.OUT_OF_RANGE, Mark.OVER_RANGE, Mark.UNDER_RANGE))
            # A mean over time holds from the start of its scan.
            times += [block.times[is_read] - tag.on_change * (block.scan - 1), block.times[failed]]
            values += [value[is_read], value[failed] * np.nan]
            marks += [mark[is_read] * (mark[is_read] == Mark.AT_LEAST), mark[failed]]
        late = np.frombuffer(b"".join(block.late for block in (*self.blocks, *self.open)), LATE_READING)
        late = late[late["column"] == column]
        late = late[np.unique(late["time"], return_index=True)[1]]
        if self.blocks:
            late = late[late["time"] > min(block.start for block in self.blocks) - _OLDEST_LATE]
        time, value, mark = (
            np.concatenate([*parts, late[key]]) for parts, key in ((times, "time"), (values, "value"), (marks, "mark"))
        )
        low, high = tag.bounds
        value = np.select(
            [mark == Mark.OVER_RANGE, mark == Mark.UNDER_RANGE], [2 * abs(high) + 1, -2 * abs(low) - 1], value
        )
        order, at_least = np.argsort(time, kind="stable"), (mark == Mark.AT_LEAST).astype(np.int8)
        return Series(time[order], value[order], at_least[order] if at_least.any() else None)

    def maintenance(self, name: str) -> list[tuple[int, int]]:
        column = self._site.columns([name])[0]
        spans = (block.start + runs(block.marks[:, column] == Mark.MAINTENANCE) * block.scan for block in self.blocks)
        return [(start, end) for part in spans for start, end in part.tolist()]

    def _rearranged(self, run: BlockRun) -> Iterator[Block]:
        columns, late = run.layout, run.late
        lost = set(range(len(columns.tags))) - columns.places_in(self._site).keys()
        for block in run.blocks:
            block, late = columns.upgrade(block, late), []
            for column in lost:
                count = np.count_nonzero(block.weights[:, column]) + np.count_nonzero(
                    block.late_readings["column"] == column
                )
                self._other_units[columns.tags[column], columns.units[column]] += int(count)
            yield columns.rearrange(block, self._site)

    def _why_left_out(self, tag: str, unit: str, count: int) -> str:
        tags = self._site.tags
        if (now := name_now(tags, tag)) is None:
            why = f'which the site file does not have; if it was renamed, give the new tag was = ["{tag}"]'
        elif successor(tags, tag, unit) is None:
            mend = f'to convert them, add {{ unit = "{unit}", factor = ... }} to its `was`'
            why = f"which were recorded in {unit}, not {tags[now].unit}; {mend}"
        else:
            why = f"which were recorded beside those of {now}" if now != tag else "which is no lab tag now"
        return f"Left out {counted(count, 'value')} of {tag}, {why}"


def with_record(site: Site, exports: History, record: SiteRecord, until: int | None) -> History:
    """Where an export has readings of a step, those count before the record's."""
    record.without_strays()
    end = 2**62 if until is None else until
    blocks = [
        block.rows(0, (end - block.start) // block.scan) for block in record.blocks if block.start + block.scan <= end
    ]
    results = [result for result in record.results if result.sampled <= end]
    recorded = {(result.tag, result.sampled, result.value) for result in results}
    added = [
        result for result in exports.lab_results(site) if (result.tag, result.sampled, result.value) not in recorded
    ]
    history = replace(
        exports, readings={}, results=sorted(results + added, key=lambda result: result.known), recorded=blocks
    )
    exported = [
        int(one.times[-1]) for name, one in exports.readings.items() if len(one.times) and not site.is_lab(name)
    ]
    for name, export in exports.readings.items():
        if site.is_lab(name):
            values = {one.sampled: one.value for one in standing_results(history.lab_results(site)) if one.tag == name}
            history.readings[name] = Series(
                np.array(sorted(values), np.int64), np.array([values[at] for at in sorted(values)])
            )
        elif site.tags[name].formula:
            history.readings[name] = export
        else:
            history.readings[name] = _merged(export, record.series(name), site.step, end)
            history.maintenance[name] = record.maintenance(name)
    for verdict in record.verdicts:
        if verdict.detector in site.detectors and verdict.start <= end:
            last = min(verdict.end or (blocks[-1].end if blocks else verdict.start), end)
            episode = Episode(verdict.start, last, verdict.real, " ".join(verdict.note.split()) * verdict.real)
            history.labels[verdict.detector] = sorted({*history.labels.get(verdict.detector, ()), episode})
    counts = counted(sum(map(len, blocks)), "scan"), counted(len(results), "lab result")
    history.notes.extend(
        [Note(f"From the device's record: {' and '.join(counts)}"), *(Note(one, True) for one in record.left_out)]
    )
    latest = max([0, *exported, *(result.known for result in added)])
    return replace(history, has_exports=bool(exported), is_as_recorded=bool(blocks) and latest <= blocks[0].start)


def _merged(export: Series, recorded: Series, step: int, end: int) -> Series:
    covered = step_of(export.times[~np.isnan(export.values)], step)
    kept = (recorded.times <= end) & ~np.isin(step_of(recorded.times, step), covered)
    order = np.argsort(np.append(export.times, recorded.times[kept]), kind="stable")
    sides = [np.zeros(len(one.times), np.int8) if one.censored is None else one.censored for one in (export, recorded)]
    pairs: tuple[Any, ...] = (export.times, recorded.times), (export.values, recorded.values), sides
    times, values, censored = (np.append(first, second[kept])[order] for first, second in pairs)
    return Series(times, values, censored if censored.any() else None)
