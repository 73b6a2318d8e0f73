"""What each column of an export looks like: a sensor, a lab result, labels, or nothing of use."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count
from os.path import commonprefix

import numpy as np

from outfall.engine.blocks import Floats, Ints
from outfall.errors import OutfallError
from outfall.site import Tag
from outfall.times import DAY, HOUR, MINUTE, SECOND
from outfall_training.history.channel import Channel, ChannelCells
from outfall_training.history.reading import check_same_quantity, merge
from outfall_training.history.roles import bare
from outfall_training.history.series import CellStatus
from outfall_training.history.sources import SourceSheet, find_column
from outfall_training.tables import Sheet, fold
from outfall_training.tables.header import split_unit

# What loggers write for no value. One counts as such only if it is over twice as large as any other reading.
_MISSING_CODES = (-9999.0, -999.0, -99999.0, -999.9, -6999.0, -32768.0, 9999.0, 99999.0, 32767.0, 65535.0)
_LONG_ENOUGH = 20  # readings; fewer may be constant, or count up, by chance
_MANY = 100_000  # readings, beyond which a draft keeps them in 32 bits to save memory
_LABELS = re.compile(r"(is)?(events?|labels?|anomaly|ereignis)")
_COUNTER = re.compile(r"|id|nr|row|index|record|table|unnamed\d*|millitm|timems|(sample|lab)(id|no|number)")
_ELAPSED = re.compile("elapsed|sec|min|hour|day|time")
_MOST_QUALIFIERS = 10  # a column with more kinds of text after its numbers holds names or remarks
_OXYGEN_DEMAND = re.compile(r"(?<![a-z])(c?bod|bsb|dbo|bzv)")
_LAB_TEST = re.compile(
    r"(?<![a-z])(c?bod|bsb|dbo|bzv|cod|csb|dqo|dco|czv|tss|ss|mes|tkn|tn|tp|ntot|ptot|e_?coli)(?![a-z])"
)


@dataclass
class _Place:
    label: str = ""  # goes before the tag's name
    sheet: str | None = None
    beside: str | None = None
    point: str | None = None


@dataclass
class DraftColumn:
    tag: str
    channel: Channel
    sheet: str | None  # these three are set only where the name alone would be ambiguous
    beside: str | None
    point: str | None
    times: Ints  # of the good readings
    values: Floats
    missing: list[float]
    is_censored: bool
    words: int  # cells that hold no number
    unread: list[str]  # texts after its numbers that are not understood
    is_lab: bool = False

    @cached_property
    def interval(self) -> int:
        return self.gap(0.5)

    def gap(self, quantile: float) -> int:
        gaps = np.diff(self.times).astype(float)
        gaps = gaps[gaps > 0]
        return int(np.quantile(gaps, quantile, method="lower")) if len(gaps) else DAY

    @property
    def lab_delay(self) -> str:
        return "5d" if _OXYGEN_DEMAND.search(self.tag) else "1d"

    @property
    def is_labels(self) -> bool:
        return bool(_LABELS.fullmatch(bare(self.channel.name))) and bool(np.isin(self.values, (0, 1)).all())

    @property
    def flaw(self) -> str | None:
        """Why it is not worth a tag."""
        if not len(self.values):
            return "no numbers"
        if self.words > 10 * len(self.values) or len(self.unread) > _MOST_QUALIFIERS:
            return "hardly any numbers"
        is_long = len(self.values) > _LONG_ENOUGH
        if _COUNTER.fullmatch(bare(self.channel.name)) or (is_long and (np.diff(self.values) == 1).all()):
            return "a counter"
        if self._is_elapsed_time(is_long):
            return "a counter"
        if is_long and np.ptp(self.values) == 0 and not self.is_censored:
            return f"always {self.values[0]:g}"
        return None

    def _is_elapsed_time(self, is_long: bool) -> bool:
        """It keeps pace with the clock, in some unit, though it may start again with each log."""
        rises, gaps = np.diff(self.values[:1000]), np.diff(self.times[:1000])
        units = (1, SECOND, MINUTE, HOUR, DAY) if is_long or _ELAPSED.search(self.channel.name.lower()) else (SECOND,)
        return len(gaps) > 1 and any(np.isclose(rises * unit, gaps, rtol=0.01).mean() > 0.9 for unit in units)


def survey_columns(sources: list[SourceSheet]) -> list[DraftColumn]:
    """A column is a lab's if it is filled seldom, and is either rarer than the others or looks like a lab test. No
    sensor reports as seldom as every other day.
    """
    alike = defaultdict(list)
    for source in sources:
        flags = {
            quality.column
            for channel in source.channels
            for quality in channel.quality_columns
            if not quality.may_be_data
        }
        channels = [channel for channel in source.channels if channel.name and channel.column not in flags]
        loosely = Counter((fold(channel.name), channel.point) for channel in channels)
        exactly = Counter((channel.name, channel.point) for channel in channels)
        for channel in channels:
            if exactly[channel.name, channel.point] > 1:
                source.sheet.notes.append(f"left out column {channel.column + 1}, as another is named {channel.name!r}")
            else:
                needs_case = loosely[fold(channel.name), channel.point] > 1
                alike[channel.name if needs_case else fold(channel.name)].append(channel)
    columns = [column for channels in alike.values() for column in _split_by_point_or_sheet(channels)]
    columns = [column for column in columns if column.flaw or _is_found(column, sources)]
    taken, uses = {"time"}, Counter(column.tag for column in columns)
    for column in columns:
        if uses[column.tag] > 1 and column.channel.unit:
            column.tag = slug(f"{column.tag} {column.channel.unit}")
        names = chain([column.tag], (f"{column.tag}_{number}" for number in count(2)))
        column.tag = next(name for name in names if name not in taken)
        taken.add(column.tag)
    usable = [column for column in columns if not column.flaw]
    finest = min((column.interval for column in usable), default=DAY)
    for column in usable:
        signs = (column.interval > min(2 * finest, 36 * HOUR)) + (
            column.is_censored or bool(_LAB_TEST.search(column.tag))
        )
        column.is_lab = signs > 0 and column.interval >= (4 if signs == 2 else 12) * HOUR
    return columns


def _is_found(column: DraftColumn, sources: list[SourceSheet]) -> bool:
    """Whether its tag, as drafted, would pick out one column of each table."""
    channel = column.channel
    try:
        return channel.column in {
            found.column
            for found in find_column(
                sources, channel.name, Tag(sheet=column.sheet, beside=column.beside, point=column.point)
            )
        }
    except OutfallError as error:
        channel.sheet.notes.append(f"left out {channel.name!r}: {error}")
        return False


def telling_heading(sheets: list[Sheet], others: list[Sheet]) -> str | None:
    """A column that all of `sheets` have, and none of the others."""
    texts = (heading.text for heading in sheets[0].headings if heading.text)
    return next((t for t in texts if all(s.has(t) for s in sheets) and not any(s.has(t) for s in others)), None)


def slug(text: str) -> str:
    """A name that needs no quotes in TOML or a topic, where the alphabet allows."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.casefold()))
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFC", plain))[:100].strip("_")


def _split_by_point_or_sheet(channels: list[Channel]) -> Iterator[DraftColumn]:
    """Channels of one name are one column, unless they differ by sample point, by sheet or by unit."""
    by_point = defaultdict(list)
    for channel in channels:
        by_point[fold(channel.point)].append(channel.read(Tag(unit=channel.unit)))
    shares_a_sheet = len({id(channel.sheet) for channel in channels}) < len(channels)
    everything = [part for parts in by_point.values() for part in parts]
    if not shares_a_sheet and _agree(everything):
        yield from _by_unit(everything, _Place())
        return
    for parts in by_point.values():
        place = _Place(point=_telling_point(parts[0].channel, channels) if len(by_point) > 1 else None)
        if _agree(parts) and (place.point or len(by_point) == 1):
            yield from _by_unit(parts, place)
            continue
        for sheet, same in _by_sheet(parts):
            own = [part.channel.sheet for part in same]
            others = [channel.sheet for channel in channels if all(channel.sheet is not one for one in own)]
            # A later export will have another name. That is used only where the columns do not tell files apart.
            beside = None if own[0].name == sheet else telling_heading(own, others)
            label = re.sub(r"[\W\d_]*\*$|\.\w+(\.gz)?$", "", sheet)
            yield from _by_unit(same, _Place(label, None if beside else sheet, beside, place.point))


def _telling_point(channel: Channel, alike: list[Channel]) -> str | None:
    """Without the parts that tell nothing more, such as the permit's number, or a code beside its description."""
    parts, others = list(channel.points), [set(other.points) for other in alike if other.point != channel.point]
    for part in sorted(channel.points, key=len):
        fewer = [one for one in parts if one != part]
        if fewer and not any(other.issuperset(fewer) for other in others):
            parts = fewer
    return " ".join(parts) or None


def _by_unit(parts: list[ChannelCells], place: _Place) -> Iterator[DraftColumn]:
    """A long table may give a concentration and its load under one name."""
    units = parts[0].channel.units
    if len(parts) > 1 or len(units) < 2 or np.diff(parts[0].times).all():
        yield _column(parts, place)
    else:
        yield from (_column([replace(parts[0].channel, unit=unit).read(Tag(unit=unit))], place) for unit in units)


def _by_sheet(parts: list[ChannelCells]) -> Iterator[tuple[str, list[ChannelCells]]]:
    """The parts of one export stay together, if a pattern such as `scada-*` picks them out."""
    named = defaultdict(list)
    has_sheets = len({part.channel.sheet.name for part in parts}) > 1
    for part in parts:
        named[(has_sheets and part.channel.sheet.name) or part.channel.sheet.path.name].append(part)
    while named:
        first = next(iter(named))
        alike = [name for name in named if named[name][0].channel.sheet.is_like(named[first][0].channel.sheet)]
        prefix = commonprefix(alike)  # noqa: RUF071
        together = [part for name in alike for part in named[name]]
        picked = sum((part.channel.sheet.name or part.channel.sheet.path.name).startswith(prefix) for part in parts)
        if alike[1:] and picked == len(together) and _agree(together):
            yield f"{prefix}*", [part for name in alike for part in named.pop(name)]
        else:
            yield first, named.pop(first)


def _agree(parts: list[ChannelCells]) -> bool:
    try:
        check_same_quantity(parts)
    except OutfallError:
        return False
    return True


def _column(parts: list[ChannelCells], place: _Place) -> DraftColumn:
    channel = parts[0].channel
    times, values, statuses = merge(parts, is_lab=False)
    good = statuses < CellStatus.OUT_OF_RANGE
    ordinary = np.abs(values[good & ~np.isin(values, _MISSING_CODES)]).max(initial=0)
    missing = [code for code in _MISSING_CODES if abs(code) / 2 > ordinary and (values == code).any()]
    good &= ~np.isin(values, missing)
    meaning = channel.sheet.headings[channel.column].meaning.partition(",")[0]
    name = slug(f"{place.label} {place.point or ''} {meaning or split_unit(channel.name)[0]}") or "tag"
    words = int((statuses == CellStatus.WORD).sum())
    is_censored = bool(np.isin(statuses, (CellStatus.BELOW, CellStatus.NOT_DETECTED)).any())
    unread = sorted({text for part in parts for text in part.unread.values()})
    where = place.sheet, place.beside, place.point
    times, values = times[good], values[good]
    if channel.rows is None and np.array_equal(times, channel.timeline.times()):
        times = channel.timeline.times()  # one array for all the full columns of a sheet
    if len(values) > _MANY:
        values = values.clip(-1e38, 1e38).astype(np.float32)
    return DraftColumn(name, channel, *where, times, values, missing, is_censored, words, unread)
