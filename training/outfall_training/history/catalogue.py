"""All that a set of files offers, and which part of it a tag means."""

from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from outfall.errors import OutfallError, suggest
from outfall.site import Site, Tag
from outfall_training.history.channel import Channel
from outfall_training.history.conventions import Conventions
from outfall_training.history.events import VERDICT_SUFFIX, EventList
from outfall_training.history.layout import find_channels
from outfall_training.history.timeline import find_timelines
from outfall_training.tables import Sheet, fold, read_sheets


class Source:
    """A sheet, with its channels by name. Nothing is converted until a channel is read."""

    def __init__(self, sheet: Sheet, conventions: Conventions) -> None:
        self.sheet = sheet
        timelines = find_timelines(sheet, conventions)
        self.events = EventList.find(sheet, timelines)
        self.channels = find_channels(sheet, timelines) if timelines else []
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
        """By the name of the sheet or of its file, in which `*` stands for anything."""
        path = self.sheet.path
        names = (self.sheet.name, path.name, path.stem, path.name.partition(".")[0])
        return any(fnmatchcase(fold(own), fold(name).replace("[", "[[]")) for own in names)

    def is_record_of(self, site: Site) -> bool:
        """Whether `tidy` or `pull` wrote it, so that its columns are named after tags."""
        time, *headings = (heading.text.lstrip("'") for heading in self.sheet.headings)
        headings = [heading for heading in headings if not heading.endswith(VERDICT_SUFFIX)]
        in_utc = all(cell.endswith("Z") for cell in self.sheet.samples[0])
        return time == "time" and in_utc and sum(heading in site.tags for heading in headings) * 2 > len(headings)


def open_sources(paths: Sequence[Path], conventions: Conventions) -> list[Source]:
    sources = []
    for path in dict.fromkeys(paths):
        found = [Source(sheet, conventions) for sheet in read_sheets(path)]
        if not any(source.is_timed for source in found):
            sheet = max((source.sheet for source in found), key=lambda sheet: len(sheet.columns[0]))
            if not any(sheet.samples):
                raise OutfallError(f"{sheet} has no rows under its header; export it again")
            headings = ", ".join(repr(heading.text[:40]) for heading in sheet.headings[:6])
            raise OutfallError(
                f"{sheet}: none of the columns ({headings}) holds dates; add one with times like 2026-03-02 08:30"
            )
        sources += found
    return sources


def find_column(sources: list[Source], column: str, tag: Tag) -> list[Channel]:
    """At most one channel from each sheet."""
    found = []
    for source in sources:
        if tag.sheet is None or source.is_called(tag.sheet):
            channels = [channel for channel in source.named(column) if tag.point is None or _is_at(channel, tag.point)]
            if channels[1:]:
                raise OutfallError(_twice(channels))
            found += channels
    return found


def explain_absence(sources: list[Source], column: str, tag: Tag) -> str:
    files = ", ".join(dict.fromkeys(source.sheet.path.name for source in sources))
    chosen = [source for source in sources if tag.sheet is None or source.is_called(tag.sheet)]
    if tag.sheet is not None and not chosen:
        names = (source.sheet.name or source.sheet.path.name for source in sources)
        return f"there is no sheet {tag.sheet!r}, for column {column!r}, in {files}; {suggest(tag.sheet, names)}"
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
    return fold(point) in map(fold, [channel.point, *channel.points])


def _twice(channels: list[Channel]) -> str:
    first, second = channels[:2]
    if first.point != second.point:
        points = " or ".join(f'point = "{channel.point}"' for channel in channels[:5])
        return f"{first.sheet} has {first.name!r} for {len(channels)} sample points; set {points}"
    if first.name != second.name:
        return f"{first.sheet} has both {first.name!r} and {second.name!r}; set the tag's `column` to one of them"
    return f"{first.sheet} has {first.name!r} twice, in columns {first.column + 1} and {second.column + 1}; rename one"
