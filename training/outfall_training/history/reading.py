"""A site's tags and labels, read from a set of files and merged into one series each."""

from collections.abc import Iterable, Sequence
from datetime import time
from itertools import combinations, product
from pathlib import Path

import numpy as np
import polars as pl
from msgspec.structs import replace

from outfall.engine.blocks import Floats, Ints, step_of
from outfall.engine.delays import streak
from outfall.errors import OutfallError, suggest
from outfall.site import Site, Tag
from outfall.times import DAY, to_datetime
from outfall.units import unit_key
from outfall.values import ABOVE, BELOW
from outfall_training.history.channel import Channel, ChannelCells
from outfall_training.history.record import Record, SiteRecord, with_record
from outfall_training.history.series import CellCounts, CellStatus, Episode, History, Series
from outfall_training.history.sources import (
    VERDICT_SUFFIX,
    SourceSheet,
    explain_absence,
    find_column,
    open_sources,
    read_labels,
    read_verdicts,
)
from outfall_training.report.parts import Note
from outfall_training.tables import counted, fold, listed
from outfall_training.tables.header import tidy_cell

_OFTEN_ZERO, _ENOUGH_READINGS = 0.2, 20


def read_history(
    site: Site, sources: Sequence[Path | Record], *, until: int | None = None, needs: Iterable[str] | None = None
) -> History:
    """`needs` is the tags that must be found, by default all, or none if the files are the lab's alone."""
    opened = [
        (Record.load(source) or source) if isinstance(source, Path) and source.is_file() else source
        for source in sources
    ]
    paths, records = (
        [one for one in opened if isinstance(one, Path)],
        [one for one in opened if isinstance(one, Record)],
    )
    if records[1:]:
        raise OutfallError("give one record at a time; the newest holds all that the device still has")
    reader = _HistoryReader(site, open_sources(paths, site) if paths else [], until)
    needed = set() if records else set(site.tags if needs is None else needs)
    if needs is None and reader.holds_only_lab_results():
        needed = set()
    history = History({}, {}, {}, reader.notes)
    for name in site.tags:
        history.readings[name] = Series(np.empty(0, np.int64), np.empty(0))
        if site.tags[name].formula is None and (parts := reader.find(name, name in needed)):
            history.readings[name], history.tallies[name] = reader.combine(name, parts)
    if (
        needs is None
        and not records
        and (absent := [n for n, tag in site.tags.items() if not (n in history.tallies or tag.formula)])
    ):
        reader.notes.append(Note(f"These files hold only lab results, and nothing of {listed(absent)}", warning=True))
    for name, settings in site.files.items():
        if paths and not any(source.sheet.settings is settings for source in reader.sources):
            reader.notes.append(Note(f"files.{name} fits none of these tables"))
    history.labels.update(reader.labels())
    reader.notes.extend(note for source in reader.sources for note in reader.describe(source))
    return with_record(site, history, SiteRecord(site, records[0]), until) if records else history


class _HistoryReader:
    def __init__(self, site: Site, sources: list[SourceSheet], until: int | None) -> None:
        self.site, self.sources, self.until = site, sources, until
        self.records = [source for source in sources if source.is_outfall_output(site)]
        self.exports = [source for source in sources if source not in self.records]
        self.notes: list[Note] = []
        self._claimed = {fold(tag.column) for tag in site.tags.values() if tag.column}
        self._used: set[Channel] = set()

    def holds_only_lab_results(self) -> bool:
        tags = self.site.tags.items()
        kinds = {
            tag.is_lab
            for name, tag in tags
            for one in self.sources
            if one.serves(tag) and (one.named(tag.column or name) or one.named(name))
        }
        return kinds == {True} and not all(tag.is_lab for _, tag in tags)

    def _check_later_exports(self, tag: Tag, column: str, parts: list[ChannelCells]) -> None:
        """A file that carries on where a tag's own file ends must not be passed over for its name."""
        patterns = [other.sheet for other in self.site.tags.values() if other.sheet]
        for source in self.exports if tag.sheet else ():
            is_like = any(source.sheet.is_like(part.channel.sheet) for part in parts)
            if is_like and not source.sheet.name and not any(map(source.is_called, patterns)):
                for channel in find_column([source], column, replace(tag, sheet=None)):
                    if not any(_differ(channel.read(tag), part) for part in parts):
                        raise OutfallError(
                            f"{channel} looks like more of the same, but sheet = {tag.sheet!r} leaves it out; "
                            "widen `sheet` with a *, put `beside` in its place, or leave the file out"
                        )

    def find(self, name: str, is_needed: bool) -> list[ChannelCells]:
        tag = self.site.tags[name]
        column = tag.column or name
        try:
            exported = find_column(self.exports, column, tag)
            if not exported and fold(name) not in self._claimed and (exported := find_column(self.exports, name, tag)):
                self.notes.append(Note(f"{name}: read {exported[0]}, as there is no {column!r}", warning=True))
            recorded = find_column(self.records, name, Tag()) or find_column(self.records, column, tag)
            if is_needed and not exported and not recorded:
                raise OutfallError(explain_absence(self.sources, column, tag))
            parts = [self._read(name, channel) for channel in exported]
            check_same_quantity(parts)
            self._check_later_exports(tag, column, parts)
        except OutfallError as error:
            raise OutfallError(f"tags.{name}: {error}") from None
        # Files from `tidy` and `pull` hold steps' means. An export's own readings count before them.
        records = [self._read(name, channel, is_record=True) for channel in recorded]
        for record, part in product(records, parts):
            covered = step_of(part.times[~np.isnan(part.values)], self.site.step)
            record.statuses[np.isin(step_of(record.times, self.site.step), covered)] = CellStatus.REPEATED
        return records + parts

    def combine(self, name: str, parts: list[ChannelCells]) -> tuple[Series, CellCounts]:
        tag = self.site.tags[name]
        times, values, statuses = merge(parts, tag.is_lab)
        censored = np.int8(BELOW) * (statuses == CellStatus.BELOW) + np.int8(ABOVE) * (statuses == CellStatus.ABOVE)
        low, high = tag.bounds
        statuses[(statuses < CellStatus.OUT_OF_RANGE) & ((values < low) | (values > high))] = CellStatus.OUT_OF_RANGE
        if self.until is not None:
            statuses[times > self.until] = CellStatus.TOO_LATE
        units = {unit_key(unit): unit for unit in (tag.unit, *(part.unit for part in parts)) if unit}
        clash = ""
        if len(units) > 1 and not (statuses == CellStatus.OTHER_UNIT).any():
            clash = f"{name} is given in {' and '.join(units.values())}; units are not converted"
            self.notes.append(Note(clash, warning=True))
        kept, counts = statuses < CellStatus.OTHER_UNIT, np.bincount(statuses, minlength=len(CellStatus)).tolist()
        words = list(dict.fromkeys(word for part in parts for word in part.words))
        series = Series(times[kept], values[kept], censored[kept] if censored[kept].any() else None)
        self.notes += [Note(f"{name} {remark}", warning=True) for remark in remark_on_zeros(series.values)]
        return series, CellCounts([str(part.channel) for part in parts], counts, words, clash)

    def _listed_events(self) -> list[tuple[str, Episode]]:
        """Each with its detector's name, or with none if it is about them all."""
        listed = [
            pair for source in self.sources if source.events and self._is_list(source) for pair in source.events.read()
        ]
        for channel in (channel for record in self.records for channel in record.channels):
            if channel.name.endswith(VERDICT_SUFFIX) and channel not in self._used:
                whose = channel.name.removesuffix(VERDICT_SUFFIX).lstrip("'")
                listed += [(whose, episode) for episode in read_verdicts(self._use(channel))]
        for unknown in sorted({detector for detector, _ in listed} - {"", *self.site.detectors}):
            hint = suggest(unknown, self.site.detectors)
            self.notes.append(Note(f"left out the events of {unknown!r}, which is no detector; {hint}", warning=True))
        return listed

    def labels(self) -> dict[str, list[Episode]]:
        listed, labels = self._listed_events(), {}
        for name, detector in self.site.detectors.items():
            channels = find_column(self.sources, detector.labels, Tag()) if detector.labels else []
            episodes = [episode for channel in channels for episode in read_labels(self._use(channel))]
            episodes = _join(episodes) + [episode for whose, episode in listed if whose in ("", name)]
            if self.until is not None:
                episodes = [replace(e, end=min(e.end, self.until)) for e in episodes if e.start <= self.until]
            if channels or episodes:
                labels[name] = sorted(set(episodes))
                false = sum(not episode.real for episode in labels[name])
                counts = f"{counted(len(labels[name]) - false, 'event')} and {counted(false, 'false alarm')}"
                self.notes.append(Note(f"Labels for {name}: {counts}"))
        return labels

    def describe(self, source: SourceSheet) -> list[Note]:
        flags = {quality.column for channel in source.channels for quality in channel.quality_columns}
        unused = [channel for channel in source.channels if channel not in self._used and channel.column not in flags]
        names = list(dict.fromkeys(f"{channel.point} {channel.name}".strip()[:40] for channel in unused))
        notes = [Note(f"{source.sheet}: {note}", warning=True) for note in source.sheet.notes]
        if not source.is_timed:
            notes.append(Note(f"{source.sheet}: not used, as it has no rows with dates"))
        elif names and not self._is_list(source):
            notes.append(Note(f"{source.sheet}: no tag reads {listed(names)}"))
        return notes

    def _read(self, name: str, channel: Channel, is_record: bool = False) -> ChannelCells:
        readings = self._use(channel).read(self.site.tags[name])
        for cell, text in readings.unread.items():
            raise OutfallError(
                f"{channel} holds {tidy_cell(cell)[:60]!r}, and the text after the number is not understood; say "
                f'what it means in the site file: qualifiers = {{ "{tidy_cell(text)}" = "<" }}, or ">", "=" or "bad"'
            )
        if self.site.tags[name].composite:
            for row, stamped in enumerate(readings.times.tolist()):
                sampled = self.site.sampling_time(name, stamped)
                if is_record and sampled > stamped:  # its step ended on the next day
                    sampled = self.site.sampling_time(name, sampled - DAY)
                readings.times[row] = sampled
        if self.site.is_lab(name):
            self._tell_samples_apart(readings, has_only_dates=self.site.tags[name].composite is not None)
        return readings

    def _tell_samples_apart(self, cells: ChannelCells, *, has_only_dates: bool) -> None:
        """Two results of one sheet with the same date and no time are two samples, not a correction."""
        rows = np.flatnonzero(cells.statuses < CellStatus.NOT_DETECTED)
        stamps = cells.times[rows]
        places = streak(np.diff(stamps, prepend=-1) == 0, 0) if len(rows) else stamps
        for row, stamp, place in zip(*(one[places > 0].tolist() for one in (rows, stamps, places)), strict=True):
            if has_only_dates or to_datetime(stamp, self.site.zone).time() == time():
                cells.times[row] += place

    def _is_list(self, source: SourceSheet) -> bool:
        """Averages over periods have a start and an end too, but those are read as tags."""
        return source.events is not None and self._used.isdisjoint(source.channels)

    def _use(self, channel: Channel) -> Channel:
        self._used.add(channel)
        return channel


def remark_on_zeros(values: Floats) -> list[str]:
    """Historians often store 0 while a probe is off. An on/off signal is rightly 0 for long."""
    share = np.count_nonzero(values == 0) / max(len(values), 1)
    if len(values) < _ENOUGH_READINGS or share < _OFTEN_ZERO or np.isin(values[~np.isnan(values)], (0, 1)).all():
        return []
    return [f"is 0 in {share:.0%} of its readings; if 0 means no reading, add it to the tag's `missing`"]


def _join(episodes: list[Episode]) -> list[Episode]:
    """Files that overlap may each hold an event, or a part of it."""
    joined: list[Episode] = []
    for episode in sorted(episodes):
        if joined and episode.start <= joined[-1].end:
            joined[-1] = replace(joined[-1], end=max(joined[-1].end, episode.end))
        else:
            joined.append(episode)
    return joined


def check_same_quantity(parts: list[ChannelCells]) -> None:
    """Sheets may follow or repeat one another. If two disagree over one period, they measure different things."""
    for first, second in combinations(parts, 2):
        if _differ(first, second):
            sheets = [part.channel.sheet for part in (first, second)]
            if sheets[0].path == sheets[1].path and sheets[0].name == sheets[1].name:
                mend = "put each table on a sheet of its own"
            elif first.channel.point != second.channel.point and first.channel.points and second.channel.points:
                mend = f'set point = "{first.channel.point}" or point = "{second.channel.point}"'
            else:
                names = [sheet.name if sheets[0].name != sheets[1].name else "" for sheet in sheets]
                options = (f'sheet = "{name or sheet.path.name}"' for name, sheet in zip(names, sheets, strict=True))
                mend = "set " + " or ".join(options)
            raise OutfallError(f"{first.channel} and {second.channel} differ over the same period; {mend}")


def _differ(first: ChannelCells, second: ChannelCells) -> bool:
    """Readings that share a time decide it, to within rounding. Where too few do, two sheets that cover one period
    differ if they are laid out differently, or if the middle halves of their values do not overlap.
    """
    one, other = first.channel, second.channel
    if not (len(first.times) and len(second.times)):
        return False
    points = {fold(channel.point) for channel in (one, other) if channel.rows is not None and channel.points}
    if len(points) > 1:
        return True
    start, end = max(first.times[0], second.times[0]), min(first.times[-1], second.times[-1])
    if start > end:
        return False
    (times_a, a), (times_b, b) = (_good_between(part, start, end) for part in (first, second))
    _, in_a, in_b = np.intersect1d(times_a, times_b, return_indices=True)
    conflicts = int((~np.isclose(a[in_a], b[in_b], rtol=0.005)).sum())
    if len(in_a) > 2 * conflicts:
        return False  # they mostly agree, and the rest are revisions
    if conflicts >= 3 or conflicts == len(first.times) == len(second.times):
        return True
    if 2 * len(a) < len(first.times) and 2 * len(b) < len(second.times):
        return False  # one follows the other
    if one.sheet.path == other.sheet.path or not one.sheet.is_like(other.sheet):
        return True
    if min(len(a), len(b)) < 5:
        return False  # a few additions or corrections
    (low_a, high_a), (low_b, high_b) = np.quantile(a, [0.25, 0.75]), np.quantile(b, [0.25, 0.75])
    return bool(low_a > high_b or low_b > high_a)


def _good_between(part: ChannelCells, start: int, end: int) -> tuple[Ints, Floats]:
    inside = (part.times >= start) & (part.times <= end) & ~np.isnan(part.values)
    return part.times[inside], part.values[inside]


def merge(parts: list[ChannelCells], is_lab: bool) -> tuple[Ints, Floats, Ints]:
    """Times, values and statuses. A repeat, or a reading that a later one corrects, has that as its status."""
    times = np.concatenate([part.times for part in parts])
    values = np.concatenate([part.values for part in parts])
    statuses = np.concatenate([part.statuses for part in parts])
    if (np.diff(times) > 0).all():
        return times, values, statuses
    order = np.argsort(times, kind="stable")
    times, values, statuses = times[order], values[order], statuses[order]
    # A sensor may give two readings at one time, but a lab's second result is a correction.
    age = np.arange(len(times)) if is_lab else np.repeat(np.arange(len(parts)), [len(p.times) for p in parts])[order]
    same = np.diff(times) == 0
    shared = np.flatnonzero((np.append(same, False) | np.append(False, same)) & (statuses < CellStatus.OTHER_UNIT))
    table = pl.DataFrame({"time": times[shared], "value": values[shared], "age": age[shared]})
    precedence = pl.when(pl.col("value").is_nan()).then(-1).otherwise("age")
    repeated, corrected = table.select(
        repeated=~pl.struct("time", "value").is_last_distinct(), corrected=precedence < precedence.max().over("time")
    )
    statuses[shared[corrected.to_numpy()]] = CellStatus.CORRECTED
    statuses[shared[repeated.to_numpy()]] = CellStatus.REPEATED
    return times, values, statuses
