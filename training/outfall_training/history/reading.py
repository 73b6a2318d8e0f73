"""A site's tags and labels, read from a set of files."""

from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from outfall.engine.grid import step_of
from outfall.errors import OutfallError, suggest
from outfall.site import Site, Tag
from outfall.times import DAY
from outfall.units import unit_key
from outfall.values import ABOVE, BELOW
from outfall_training.history.catalogue import Source, explain_absence, find_column, open_sources
from outfall_training.history.channel import Channel, Readings
from outfall_training.history.conventions import Conventions
from outfall_training.history.events import VERDICT_SUFFIX, read_labels, read_verdicts
from outfall_training.history.merging import check_same_quantity, merge
from outfall_training.history.record import Episode, History, Kind, Series, Tally
from outfall_training.report.parts import Note
from outfall_training.tables import counted, fold, listed


def read_history(
    site: Site, paths: Sequence[Path], *, until: int | None = None, needs: Iterable[str] | None = None
) -> History:
    """`needs` is the tags that must be found, by default all. Others are read if they are there."""
    reader = _Reader(site, open_sources(paths, Conventions.of(site)), until)
    needed = set(site.tags if needs is None else needs)
    history = History({}, {}, {}, reader.notes)
    for name in site.tags:
        history.readings[name] = Series(np.empty(0, np.int64), np.empty(0))
        if parts := reader.find(name, name in needed):
            history.readings[name], history.tallies[name] = reader.combine(name, parts)
    history.labels.update(reader.labels())
    reader.notes.extend(note for source in reader.sources for note in reader.describe(source))
    return history


class _Reader:
    def __init__(self, site: Site, sources: list[Source], until: int | None) -> None:
        self.site, self.sources, self.until = site, sources, until
        self.records = [source for source in sources if source.is_record_of(site)]
        self.exports = [source for source in sources if source not in self.records]
        self.notes: list[Note] = []
        self._claimed = {fold(tag.column) for tag in site.tags.values() if tag.column}
        self._used: set[Channel] = set()

    def find(self, name: str, is_needed: bool) -> list[Readings]:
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
        except OutfallError as error:
            raise OutfallError(f"tags.{name}: {error}") from None
        # Our own files hold steps' means. Where an export has the readings of a step, those count.
        records = [self._read(name, channel, is_record=True) for channel in recorded]
        for record, part in product(records, parts):
            covered = step_of(part.times[~np.isnan(part.values)], self.site.step)
            record.kinds[np.isin(step_of(record.times, self.site.step), covered)] = Kind.REPEATED
        return records + parts

    def combine(self, name: str, parts: list[Readings]) -> tuple[Series, Tally]:
        tag = self.site.tags[name]
        times, values, kinds = merge(parts, tag.is_lab)
        censored = np.int8(BELOW) * (kinds == Kind.BELOW) + np.int8(ABOVE) * (kinds == Kind.ABOVE)
        low, high = tag.bounds
        kinds[(kinds < Kind.OUT_OF_RANGE) & ((values < low) | (values > high))] = Kind.OUT_OF_RANGE
        if self.until is not None:
            kinds[times > self.until] = Kind.TOO_LATE
        units = {unit_key(unit): unit for unit in (tag.unit, *(part.unit for part in parts)) if unit}
        if len(units) > 1 and not (kinds == Kind.OTHER_UNIT).any():
            shown = " and ".join(units.values())
            self.notes.append(Note(f"{name} is given in {shown}; units are not converted", warning=True))
        kept, counts = kinds < Kind.OTHER_UNIT, np.bincount(kinds, minlength=len(Kind)).tolist()
        words = list(dict.fromkeys(word for part in parts for word in part.words))
        series = Series(times[kept], values[kept], censored[kept] if censored[kept].any() else None)
        return series, Tally([str(part.channel) for part in parts], counts, words)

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

    def describe(self, source: Source) -> list[Note]:
        flags = {quality.column for channel in source.channels for quality in channel.qualities}
        unused = [channel for channel in source.channels if channel not in self._used and channel.column not in flags]
        names = list(dict.fromkeys(f"{channel.point} {channel.name}".strip()[:40] for channel in unused))
        notes = [Note(f"{source.sheet}: {note}", warning=True) for note in source.sheet.notes]
        if not source.is_timed:
            notes.append(Note(f"{source.sheet}: not used, as it has no rows with dates"))
        elif names and not self._is_list(source):
            notes.append(Note(f"{source.sheet}: no tag reads {listed(names)}"))
        return notes

    def _read(self, name: str, channel: Channel, is_record: bool = False) -> Readings:
        readings = self._use(channel).read(self.site.tags[name])
        if self.site.tags[name].composite:
            for row, stamped in enumerate(readings.times.tolist()):
                sampled = self.site.sampling_time(name, stamped)
                if is_record and sampled > stamped:  # its step ended on the next day
                    sampled = self.site.sampling_time(name, sampled - DAY)
                readings.times[row] = sampled
        return readings

    def _is_list(self, source: Source) -> bool:
        """Averages over periods have a start and an end too, but those are read as tags."""
        return source.events is not None and self._used.isdisjoint(source.channels)

    def _use(self, channel: Channel) -> Channel:
        self._used.add(channel)
        return channel


def _join(episodes: list[Episode]) -> list[Episode]:
    """Files that overlap tell of the same event, or of parts of it."""
    joined: list[Episode] = []
    for episode in sorted(episodes):
        if joined and episode.start <= joined[-1].end:
            joined[-1] = replace(joined[-1], end=max(joined[-1].end, episode.end))
        else:
            joined.append(episode)
    return joined
