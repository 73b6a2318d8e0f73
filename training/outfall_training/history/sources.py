"""All that a set of files offers, and which part of it a tag means. It includes lists of known events."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Self

import numpy as np

from outfall.errors import OutfallError, suggest
from outfall.site import Site, Tag
from outfall.times import DAY
from outfall.values import NO_VALUE, parse_truth
from outfall_training.history import roles
from outfall_training.history.channel import Channel
from outfall_training.history.layout import find_channels
from outfall_training.history.series import CellStatus, Episode
from outfall_training.history.shape import Shape
from outfall_training.history.timeline import NO_TIME, Timeline, find_timelines
from outfall_training.tables import Sheet, fold, read_sheets
from outfall_training.tables.header import DATE, tidy_cell
from outfall_training.tables.sheet import is_called

VERDICT_SUFFIX = " verdict"  # after a detector's name, in the heading

_YEARLESS = re.compile(
    r"\d\d?[月월] ?\d\d?[日일]|\d\d?[-/]\d\d?|\d\d?\.\d\d?\.|\d\d?\.?[- ][^\W\d]{3,9}|[^\W\d]{3}[- ]\d\d?"
)
_VERDICTS = {"": True, "1": True, "real": True, "0": False, "false alarm": False}


@dataclass
class EventList:
    sheet: Sheet
    start: Timeline | None  # None: the list is empty
    end: Timeline | None  # None: no event has one

    @classmethod
    def find(cls, sheet: Sheet, timelines: list[Timeline]) -> Self | None:
        starts, ends = (roles.having(sheet, role) for role in (roles.START, roles.END))
        start, end = (next((each for each in timelines if each.date[0] in found), None) for found in (starts, ends))
        return cls(sheet, start, end) if starts and ends and (start or not any(sheet.samples)) else None

    def read(self) -> Iterator[tuple[str, Episode]]:
        """Each episode, with its detector if it names one."""
        if self.start is None:
            return
        starts, ends = self.start.times().tolist(), (self.end or self.start).times().tolist()
        end_texts = (self.end or self.start).text
        names, detectors, verdicts = map(self._texts, (roles.EVENT_NAME, roles.DETECTOR, roles.REAL))
        for row, (start, end) in enumerate(zip(starts, ends, strict=True)):
            if start == NO_TIME:
                continue
            where = f"{self.sheet}, row {self.sheet.first_row + row}"
            if end == NO_TIME or end < start:
                raise OutfallError(f"{where}: the event needs an end, no earlier than its start")
            whole_day = 0 if ":" in end_texts[row] or not DATE.match(end_texts[row]) else DAY - 1
            yield detectors[row], Episode(start, end + whole_day, _is_real(verdicts[row], where), names[row])

    def _texts(self, role: roles.RoleWords) -> list[str]:
        columns = roles.having(self.sheet, role)
        return (
            list(map(tidy_cell, self.sheet.text(columns[0]).fill_null("")))
            if columns
            else [""] * len(self.sheet.columns[0])
        )


def read_labels(channel: Channel) -> list[Episode]:
    """Each run of rows that are not 0, false or blank."""
    readings = channel.read(Tag(), blank=0)
    words = [word for word in readings.words if not NO_VALUE.fullmatch(word.strip().lower())]
    if words and (readings.statuses == CellStatus.WORD).any():
        raise OutfallError(f"the labels {channel} hold {words[0]!r}; write 1 or true in an event, and else 0 or false")
    edges = np.flatnonzero(np.diff(np.nan_to_num(readings.values) != 0, prepend=False, append=False)).reshape(-1, 2)
    return [Episode(int(readings.times[first]), int(readings.times[after - 1])) for first, after in edges]


def read_verdicts(channel: Channel) -> Iterator[Episode]:
    """From a device's record: each run of rows that say `real`, `real: NAME` or `false alarm`."""
    times, row = channel.timeline.times(), 0
    for length, text in channel.sheet.text(channel.column).rle().struct.unnest().rows():
        covered = times[row : row + length]
        if text and len(covered := covered[covered != NO_TIME]):
            verdict, _, name = text.partition(":")
            real = _is_real(verdict, f"{channel.sheet}, row {channel.sheet.first_row + row}")
            yield Episode(int(covered.min()), int(covered.max()), real, name.strip())
        row += length


def _is_real(text: str, where: str) -> bool:
    if (verdict := _VERDICTS.get(text.lower(), parse_truth(text))) is None:
        raise OutfallError(f"{where}: {text!r} does not say whether the event was real; write true or false")
    return verdict


class SourceSheet:
    """A sheet, with its channels by name. Nothing is converted until a channel is read."""

    def __init__(self, sheet: Sheet, site: Site) -> None:
        self.sheet = sheet
        timelines = find_timelines(sheet, site)
        self.events = EventList.find(sheet, timelines)
        self.shape: Shape | None
        self.shape, self.channels = find_channels(sheet, timelines) if timelines else (None, [])
        self.has_several_times = len(timelines) > 1
        self.is_timed = bool(timelines or self.events)
        self._by_name, self._by_alias = defaultdict(list), defaultdict(list)
        for channel in self.channels:
            self._by_name[fold(channel.name)].append(channel)
            for alias in set(map(fold, channel.aliases)):
                self._by_alias[alias].append(channel)

    def named(self, name: str) -> list[Channel]:
        """By the exact name if there is one; else regardless of case and spaces; else by another of its names."""
        alike = self._by_name.get(fold(name), [])
        exact = {channel.column for channel in alike if channel.name == name}
        return [channel for channel in alike if channel.column in exact] or alike or self._by_alias.get(fold(name), [])

    def is_called(self, name: str) -> bool:
        return is_called(self.sheet.path, self.sheet.name, name)

    def serves(self, tag: Tag) -> bool:
        return (tag.sheet is None or self.is_called(tag.sheet)) and (tag.beside is None or self.sheet.has(tag.beside))

    def is_outfall_output(self, site: Site) -> bool:
        """Whether `tidy` or `pull` wrote it, so that its columns are named after tags."""
        time, *headings = (heading.text.lstrip("'") for heading in self.sheet.headings)
        headings = [heading for heading in headings if not heading.endswith(VERDICT_SUFFIX)]
        in_utc = all(cell.endswith("Z") for cell in self.sheet.samples[0])
        return time == "time" and in_utc and sum(heading in site.tags for heading in headings) * 2 > len(headings)


def open_sources(paths: Sequence[Path], site: Site) -> list[SourceSheet]:
    sources = []
    for path in dict.fromkeys(paths):
        found = [SourceSheet(sheet, site) for sheet in read_sheets(path, list(site.files.values()), site.encoding)]
        if not any(source.is_timed for source in found):
            sheet = max((source.sheet for source in found), key=lambda sheet: len(sheet.columns[0]))
            if not any(sheet.samples):
                raise OutfallError(f"{sheet} has no rows under its header; export it again")
            for cells in ([heading.text for heading in sheet.headings], *sheet.samples[:1]):
                if len(days := list(filter(_YEARLESS.fullmatch, cells))) * 2 > len(cells):
                    raise OutfallError(f"{sheet}: dates such as {days[0]!r} have no year; write them like 2026-03-02")
            headings = ", ".join(repr(heading.text[:40]) for heading in sheet.headings[:6])
            raise OutfallError(
                f"{sheet}: none of the columns ({headings}) holds dates; add one with times like 2026-03-02 08:30"
            )
        sources += found
    for name, settings in site.files.items():
        called = [source.sheet for source in sources if settings.sheet and source.is_called(settings.sheet)]
        if called and not any(all(map(sheet.has, settings.columns)) for sheet in called):
            absent = next(column for column in settings.columns if not called[0].has(column))
            hint = suggest(absent, (heading.text for heading in called[0].headings))
            raise OutfallError(f"files.{name}: there is no column {absent!r} in {called[0]}; {hint}")
    return sources


def find_column(sources: list[SourceSheet], column: str, tag: Tag) -> list[Channel]:
    """At most one channel from each sheet."""
    found = []
    for source in sources:
        if source.serves(tag):
            channels = [channel for channel in source.named(column) if tag.point is None or _is_at(channel, tag.point)]
            if tag.point:
                channels = [channel for channel in channels if fold(channel.point) == fold(tag.point)] or channels
            if channels[1:]:
                raise OutfallError(_twice(channels))
            found += channels
    return found


def explain_absence(sources: list[SourceSheet], column: str, tag: Tag) -> str:
    files = ", ".join(dict.fromkeys(source.sheet.path.name for source in sources))
    chosen = [source for source in sources if tag.sheet is None or source.is_called(tag.sheet)]
    if tag.sheet is not None and not chosen:
        names = (source.sheet.name or source.sheet.path.name for source in sources)
        return f"there is no sheet {tag.sheet!r}, for column {column!r}, in {files}; {suggest(tag.sheet, names)}"
    if tag.beside is not None and not any(source.serves(tag) for source in chosen):
        return f"no table in {files} has the column {tag.beside!r}, which {column!r} is to stand beside"
    if tag.point is not None and (elsewhere := [channel for source in chosen for channel in source.named(column)]):
        points = (channel.point for channel in elsewhere if channel.points)
        return f"{column!r} has no sample point {tag.point!r} in {files}; {suggest(tag.point, points)}"
    for sheet in (source.sheet for source in chosen if not source.is_timed):
        if any(fold(heading.name) == fold(column) for heading in sheet.headings):
            return f"{sheet} has a column {column!r}, but no rows with dates"
    if not any(source.channels for source in chosen):
        return f"there is no column {column!r} in {files}, only times; separate columns by comma, semicolon or tab"
    hint = suggest(column, (channel.name for source in chosen for channel in source.channels))
    where = files if tag.sheet is None else chosen[0].sheet
    return f"there is no column {column!r} in {where}; set the tag's `column`: {hint}"


def _is_at(channel: Channel, point: str) -> bool:
    """`point` may leave out any of the channel's, such as the one that all rows share."""
    parts = channel.points[:8]
    return any(fold(point) == fold(" ".join(some)) for n in range(len(parts) + 1) for some in combinations(parts, n))


def _twice(channels: list[Channel]) -> str:
    first, second = channels[:2]
    if first.point != second.point:
        points = " or ".join(f'point = "{channel.point}"' for channel in channels[:5])
        return f"{first.sheet} has {first.name!r} for {len(channels)} sample points; set {points}"
    if first.name != second.name:
        return f"{first.sheet} has both {first.name!r} and {second.name!r}; set the tag's `column` to one of them"
    return f"{first.sheet} has {first.name!r} twice, in columns {first.column + 1} and {second.column + 1}; rename one"
