"""How a sheet is laid out: wide, with a column for each quantity, or long, with a row for each reading."""

import re
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl

from outfall.errors import OutfallError
from outfall.times import DAY
from outfall_training.history import roles
from outfall_training.history.channel import Channel, QualityColumn
from outfall_training.history.shape import LongColumns, Shape
from outfall_training.history.timeline import Timeline
from outfall_training.history.timestamps import read_stamps
from outfall_training.tables import Heading, Sheet, fold
from outfall_training.tables.header import has_columns, split_unit, tidy_cell
from outfall_training.tables.sheet import sample

_MOST_SERIES = 20_000  # as many as a wide table may have columns
# Where a heading may divide into a name and a suffix, as `NH4_qc` and `nh4Quality` do.
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z\d])(?=[A-Z])")


def find_channels(sheet: Sheet, timelines: list[Timeline]) -> tuple[Shape, list[Channel]]:
    timed = {column for timeline in timelines for column in timeline.columns}
    _name_blank_headings(sheet, timed if timelines[1:] else set())
    free = [column for column, heading in enumerate(sheet.headings) if column not in timed and heading.text]
    if sheet.settings.time:
        timelines = [
            each for each in timelines if has_columns([sheet.headings[each.date[0]].text], [sheet.settings.time])
        ]
    timeline = _best_timeline(timelines)
    shape = Shape(timeline, free)
    numeric, points = shape.numeric, shape.points
    if shape.long:
        return shape, list(_long_channels(timeline, shape.long, points, free))
    channels = list(_wide_channels(timelines, [column for column in free if column not in points], numeric))
    if not points:
        return shape, channels
    return shape, [
        replace(channel, rows=rows, points=keys) for keys, rows in _groups(sheet, points) for channel in channels
    ]


def _name_blank_headings(sheet: Sheet, own_times: set[int]) -> None:
    """A name may span a pair of columns: a time and its value, or a value and its flag."""
    for column, cells in enumerate(sheet.samples):
        if sheet.headings[column].text or not cells or not column or column in own_times:
            continue
        if column - 1 in own_times:
            sheet.headings[column] = sheet.headings[column - 1]
        elif set(cells) <= {"<", ">", "="} and column + 1 < len(sheet.headings):
            sheet.headings[column] = Heading(f"{sheet.headings[column + 1].name} flag")
        elif any(re.match("(?i)good|bad", cell) for cell in cells):
            sheet.headings[column] = Heading(f"{sheet.headings[column - 1].name} quality")


def _best_timeline(timelines: list[Timeline]) -> Timeline:
    """Of several times for one row: when it was sampled, the end of its period, and one that gives its zone.

    Whatever their headings, all else that happens to a sample comes after it was taken.
    """
    if not timelines[1:]:
        return timelines[0]
    varied = [each for each in timelines if len(set(each.sheet.samples[each.date[0]])) > 1]
    middles = {
        each.date[0]: _middle_time(each)
        for each in varied
        if not roles.has(each.sheet.headings[each.date[0]], roles.ADMINISTRATIVE)
    }
    earliest = min((middle for middle in middles.values() if not np.isnan(middle)), default=np.nan)

    def preference(timeline: Timeline) -> tuple[bool, ...]:
        heading, cells = timeline.sheet.headings[timeline.date[0]], timeline.sheet.samples[timeline.date[0]]
        is_full = timeline.text.null_count() * 2 <= len(timeline.text)
        is_start, is_end = roles.has(heading, roles.START), roles.has(heading, roles.END)
        is_time = roles.has(heading, roles.TIME) and not (is_start or is_end)
        is_measured, is_sampled = not roles.has(heading, roles.ADMINISTRATIVE), roles.has(heading, roles.SAMPLED)
        has_clock = timeline.clock is not None or ":" in cells[0]
        is_utc = "utc" in heading.text.lower() or bool(re.search(r":\d\d.*(Z|[+-]\d\d:?\d\d)$", cells[0]))
        is_early = (
            is_end or not middles.get(timeline.date[0], np.nan) >= earliest + DAY * 0.6
        )  # more than a zone's offset
        return is_measured, is_full, is_sampled, len(set(cells)) > 1, is_early, is_time, is_end, has_clock, is_utc

    return max(timelines, key=preference)


def _middle_time(timeline: Timeline) -> float:
    with suppress(OutfallError):
        times = read_stamps(sample(timeline.text), timeline.site, "", timeline.chosen_order)[0]["wall"].drop_nulls()
        return float(np.median(times)) if len(times) else np.nan
    return np.nan


def _groups(sheet: Sheet, keys: list[int]) -> Iterator[tuple[list[str], pl.Series]]:
    """The rows that share their keys, however those are spaced or capitalised."""
    table = pl.DataFrame([sheet.columns[column].rename(str(column)) for column in keys]).with_row_index()
    grouped = table.group_by(table.columns[1:], maintain_order=True).agg("index")
    if len(grouped) > _MOST_SERIES:
        headings = " and ".join(repr(sheet.headings[column].text) for column in keys)
        raise OutfallError(f"{sheet}: {headings} name over {_MOST_SERIES:,} series; export only those that you need")
    groups: dict[tuple[str, ...], tuple[list[str], list[pl.Series]]] = {}
    for cells, rows in zip(grouped.drop("index").rows(), grouped["index"], strict=True):
        texts = [tidy_cell(cell or "") for cell in cells]
        if texts[0] != sheet.headings[keys[0]].text:
            groups.setdefault(tuple(map(fold, texts)), (texts, []))[1].append(rows)
    return ((texts, pl.concat(parts).sort()) for texts, parts in groups.values() if any(texts))


def _long_channels(timeline: Timeline, long: LongColumns, points: list[int], free: list[int]) -> Iterator[Channel]:
    sheet, names, values, unit = timeline.sheet, long.names, long.values, long.unit
    flags = [QualityColumn(sheet, timeline.site, column) for column in roles.having(sheet, roles.QUALITY, free)]
    flags = [flag for flag in flags if flag.is_opc][:1] or flags
    flags += [
        QualityColumn(sheet, timeline.site, c, True)
        for c in roles.having(sheet, roles.SAMPLE_TYPE, free) + long.remarks
    ]
    for (name, *where), rows in _groups(sheet, [names[0], *points]):
        where = list(filter(None, where))
        value = next((column for column in values if sheet.columns[column].gather(rows).count()), values[0])
        short, own_unit = split_unit(name)
        others = [tidy_cell(sheet.columns[column][rows[0]] or "") for column in names[1:]]
        aliases = [short, *others, *(where if fold(name) == "value" else ()), *(f"{point} {name}" for point in where)]
        if unit is not None:
            own_unit = tidy_cell(min(sheet.columns[unit].gather(rows).drop_nulls().mode(), default=""))
        own_unit = own_unit or sheet.headings[value].unit
        yield Channel(name, aliases, own_unit, where, timeline, value, rows, flags, unit, long.limit)


def _wide_channels(timelines: list[Timeline], columns: list[int], numeric: list[int]) -> Iterator[Channel]:
    sheet = timelines[0].sheet
    flags, timeline_of = _quality_columns(timelines[0], columns), _timeline_by_column(timelines, columns, numeric)
    units = defaultdict(set)
    for heading in sheet.headings:
        units[heading.group, heading.text].add(heading.unit)
    spans = Counter(heading.group for heading in sheet.headings if roles.has(heading, roles.VALUE))
    for column in columns:
        heading, timeline = sheet.headings[column], timeline_of[column]
        name = heading.text
        if heading.unit and len(units[heading.group, name]) > 1:  # a concentration and its load
            name = f"{name} ({heading.unit})"
        aliases = [heading.name, re.sub(r"(?i)[ ._]+\(?value ?y?\)?$", "", name), *heading.others]
        aliases += [f"{heading.group} {name}", f"{heading.name} ({heading.unit})", f"{heading.name} [{heading.unit}]"]
        if heading.meaning:
            aliases.append(heading.meaning)
        is_only_value = roles.has(heading, roles.VALUE) and (spans[heading.group] == 1 or not heading.group)
        if heading.group and not is_only_value and roles.has(Heading(heading.text), roles.STATISTIC):
            name, aliases = f"{heading.group} {name}", [*aliases, name]
        elif is_only_value:  # its name is above it, or is the file's
            name, aliases = heading.group or name, [*aliases, name, sheet.name or sheet.path.stem]
        points = [heading.group] if heading.group not in ("", name) else []
        yield Channel(name, aliases, heading.unit, points, timeline, column, quality_columns=flags.get(column, []))


def _timeline_by_column(timelines: list[Timeline], columns: list[int], numeric: list[int]) -> dict[int, Timeline]:
    """Where each tag has a time column of its own, that stands on its left; in a mirrored table, on its right."""
    headings = timelines[0].sheet.headings
    measured = [each for each in timelines if not roles.has(headings[each.date[0]], roles.ADMINISTRATIVE)] or timelines
    variety = [len(set(cells)) / len(cells) for cells in (each.sheet.samples[each.date[0]] for each in measured)]
    measured = [each for each, share in zip(measured, variety, strict=True) if 2 * share > max(variety)]
    runs: dict[int, list[Timeline]] = {}  # by how many columns of numbers come before
    for timeline in measured:
        runs.setdefault(bisect(numeric, timeline.date[0]), []).append(timeline)
    best = [_best_timeline(run) for run in runs.values()]
    places = [timeline.date[0] for timeline in best]
    is_mirrored = 0 not in runs and len(numeric) in runs
    return {c: best[min(max(bisect(places, c) - (not is_mirrored), 0), len(best) - 1)] for c in columns}


def _quality_columns(timeline: Timeline, columns: list[int]) -> dict[int, list[QualityColumn]]:
    """`NH4 quality` is about NH4. A bare `Quality` is about its neighbour if there are several, and else about all."""
    sheet, found = timeline.sheet, defaultdict(list)
    by_name = {roles.bare(re.sub(r"(?i)\Wvalue ?y?\W?$|_value$", "", sheet.headings[c].name)): c for c in columns}
    unnamed = roles.having(sheet, roles.QUALITY, columns)
    for column in columns:
        text = sheet.headings[column].text
        may_be_data = bool(re.search("(?i)status|error|[^a-z][qf]$", text))
        if column in unnamed:
            others = [other for other in columns if other not in unnamed]
            before, after = [c for c in others if c < column], [c for c in others if c > column]
            neighbour = after[:1] if min(unnamed) < min(others, default=0) else before[-1:]
            about = neighbour if unnamed[1:] else others
            if may_be_data and len(about) > 1:
                continue
        else:
            cuts = [cut.start() for cut in _WORD_BREAK.finditer(text)]
            pairs = [(roles.bare(text[:cut]), roles.bare(text[cut:]))[::order] for cut in cuts for order in (1, -1)]
            about = [by_name[name] for name, rest in pairs if name in by_name and _is_suffix(rest)][:1]
        quality = QualityColumn(sheet, timeline.site, column, may_be_data)
        for other in about:
            found[other].append(quality)
    return found


def _is_suffix(word: str) -> bool:
    return any(suffix.fullmatch(word) for suffix in roles.QUALITY_SUFFIX)
