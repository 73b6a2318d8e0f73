"""When each row of a sheet was measured: which columns say so, and what they mean across a change of the clocks."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, takewhile
from typing import Literal, get_args
from zoneinfo import available_timezones

import numpy as np
import polars as pl

from outfall.engine.blocks import Ints
from outfall.errors import OutfallError
from outfall.site import Site
from outfall.site.files import DateOrder
from outfall.times import DAY, HOUR, format_time
from outfall_training.history import roles
from outfall_training.history.timestamps import CLOCK, SERIAL_DAYS, holds_counts, read_stamps, snap_days, zone_offset
from outfall_training.tables import Sheet, counted
from outfall_training.tables.header import DATE

NO_TIME = np.iinfo(np.int64).min  # for a row that has no time

_NO_DAY = r"^(1899-12-3[01]|1900-01-01|12/30/1899|30[./]12[./]1899)[ T]"  # what databases put before a bare clock
_ONLY_CLOCK = re.compile(rf"({_NO_DAY})?\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[ap]\.?m\.?)?( ?(z|uhr|[+-][\d:]+))?", re.I)
_ZONE_IN_HEADING = re.compile(r"(?<![a-z])(?:(?:UTC|GMT)(?: ?[+-]\d\d?(?::?\d\d)?)?|CET|MEZ|EST)(?![a-z])", re.I)
_DIGITS = re.compile(r"\d[\d.,:he]*").fullmatch
_HOLDS_CLOCK = re.compile(r"\D{0,12}\d\d?:\d\d[\d:.,]*\D{0,12}").fullmatch
_ORDER_IN_HEADING = re.compile(
    r"(?<![a-z])(d{1,2}|tt|jj|m{1,2}|yy(?:yy)?|y)[-/.](d{1,2}|tt|jj|m{1,2})[-/.][dyja]", re.I
)
_YEAR = 365 * DAY


@dataclass
class Timeline:
    sheet: Sheet
    site: Site
    date: list[int]  # one column, or year, month and day, perhaps with hour and minute
    clock: int | None = None
    zone: int | None = None  # or AM and PM
    order: DateOrder | None = None  # of day and month, once the times are read

    @property
    def columns(self) -> list[int]:
        return self.date + [column for column in (self.clock, self.zone) if column is not None]

    @property
    def where(self) -> str:
        return f"{self.sheet}, column {self.sheet.headings[self.date[0]].text or self.date[0] + 1!r}"

    @property
    def chosen_order(self) -> str | None:
        """For dates that read both ways. A heading such as `Date (MM/DD/YYYY)` knows better than the whole site."""
        return self.sheet.settings.date_order or self._order_in_heading or self.site.date_order

    @property
    def _order_in_heading(self) -> str | None:
        match = _ORDER_IN_HEADING.search(" ".join(self._heading_texts()))
        return match and {"m": "mdy", "y": "ymd"}.get(match[1][0].lower(), "dmy")

    @cached_property
    def text(self) -> pl.Series:
        text, *others = (self.sheet.text(column) for column in self.date)
        if others:
            month, day, hour, minute = [*(part.str.zfill(2) for part in others), "00", "00"][:4]
            text = text + "-" + month + "-" + day + " " + hour + ":" + minute
        if self.clock is not None:
            clock = self._clock_text(self.clock)
            dates = text.str.replace(CLOCK, "").str.replace(r"^(\d{4})(\d\d)(\d\d)$", "$1-$2-$3")
            dates = dates.zip_with(clock.is_null(), dates.forward_fill())  # a report names each day once
            text = (
                (dates + " " + clock).fill_null(dates)
                if not holds_counts(dates.head(50))
                else _serial_dates_with_clock(dates, clock)
            )
        if self.zone is None:
            return text
        zoned = (text + " " + self.sheet.text(self.zone)).fill_null(text)
        return zoned.zip_with(text.str.contains(":").fill_null(False), text)  # a date alone is local

    def times(self, rows: pl.Series | None = None) -> Ints:
        """UTC, or NO_TIME. `rows` are those of one series, whose order settles a repeated hour."""
        if rows is None:
            return self._times
        return self._resolve_repeated_hour(*(times[rows.to_numpy()] for times in self._early_and_late))

    @cached_property
    def _times(self) -> Ints:
        return self._resolve_repeated_hour(*self._early_and_late)

    @staticmethod
    def _resolve_repeated_hour(early: Ints, late: Ints) -> Ints:
        """When the clocks go back, rows in order of time jump back once, and those after the jump are the second
        pass. If a night's rows are in no such order, a time's first row is its first pass.
        """
        twice = np.flatnonzero(early != late)
        if not len(twice):
            return early
        if np.sign(np.diff(early[early != NO_TIME])).sum() < 0:  # newest first
            twice = twice[::-1]
        times, nights = early.copy(), (early[twice] + 12 * HOUR - early[twice].min()) // DAY
        for night in (twice[nights == night] for night in np.unique(nights)):
            turns = np.flatnonzero(np.diff(early[night]) < 0)
            second = night[turns[0] + 1 :] if len(turns) == 1 else night[~pl.Series(early[night]).is_first_distinct()]
            times[second] = late[second]
        return times

    @cached_property
    def _early_and_late(self) -> tuple[Ints, Ints]:
        """Each row's time, twice: they differ only in the hour that is repeated when the clocks go back."""
        stamps, order = read_stamps(self.text, self.site, self.where, self.chosen_order)
        self.order = next((one for one in get_args(DateOrder) if one == order), None)
        if self.order and self.order == self._order_in_heading and self.site.date_order not in (None, self.order):
            self.sheet.notes.append(f"read its dates as {self.order}, as their heading says, and not by date_order")
        self._check_unread(stamps["wall"].is_null())
        named = _ZONE_IN_HEADING.search(" ".join(self._heading_texts()))
        offset = stamps["offset"].fill_null(zone_offset(named[0], "UTC")) if named else stamps["offset"]
        early = late = stamps["wall"] - offset
        if early.null_count() > stamps["wall"].null_count():
            early, late = self._localise(stamps["wall"], early)
        first, second = (times.fill_null(NO_TIME).to_numpy(writable=True) for times in (early, late))
        low, high = _main_period(first[first != NO_TIME])
        if len(stray := np.flatnonzero((first != NO_TIME) & ((first < low) | (first > high)))):
            self._note(stray, f"dated far from the rest ({format_time(low)[:10]} to {format_time(high)[:10]})")
            first[stray] = second[stray] = NO_TIME
        return first, second

    def _heading_texts(self) -> list[str]:
        headings = (self.sheet.headings[column] for column in self.columns)
        return [text for heading in headings for text in (heading.text, heading.unit, *heading.others)]

    def _localise(self, wall: pl.Series, fixed: pl.Series) -> tuple[pl.Series, pl.Series]:
        zone = self.site.timezone

        def in_utc(wall: pl.Series, which: Literal["earliest", "latest"]) -> pl.Series:
            local = wall.cast(pl.Datetime("ms")).dt.replace_time_zone(zone, ambiguous=which, non_existent="null")
            return local.dt.epoch("ms")

        early = fixed.fill_null(in_utc(wall, "earliest"))
        if (skipped := early.is_null() & (wall % DAY == 0)).any():  # a date, where the clocks go forward at midnight
            early = early.zip_with(~skipped.fill_null(False), in_utc(wall + HOUR, "earliest"))
        if len(skipped := (early.is_null() & wall.is_not_null()).arg_true()):
            advice = 'if this clock ignores summer time, set a fixed timezone, such as "Etc/GMT-1" for UTC+1'
            self._note(skipped.to_numpy(), f"at a time that {zone} skips in spring", f"; {advice}")
        return early, fixed.fill_null(in_utc(wall, "latest")).fill_null(early)

    def _clock_text(self, column: int) -> pl.Series:
        """A time of day may also be a share of a day, an hour, or 0830."""
        text = self.sheet.text(column).str.replace(_NO_DAY, "")
        if any(":" in cell or not _DIGITS(cell) for cell in self.sheet.samples[column] if re.search(r"\d", cell)):
            return text.str.replace(r"(?i)^(\d\d?) ?([ap]\.?m\.?)$", "$1:00 $2")
        numbers = self.sheet.numbers(column, ".").values
        largest = np.nanmax(numbers, initial=0)
        if largest <= 1 or (largest <= 24 and not (numbers % 1 > 0).any()):
            seconds = pl.Series(snap_days(numbers if largest <= 1 else numbers / 24) / 1000, nan_to_null=True)
            parts = (seconds // 3600, seconds // 60 % 60, seconds % 60)
            hours, minutes, rest = (part.cast(pl.Int64).cast(pl.String).str.zfill(2) for part in parts)
            return hours + ":" + minutes + ":" + rest
        return text.str.zfill(4).str.replace(r"^(\d\d?)[.h]?(\d\d)\.?(\d\d)?$", "$1:$2:$3")

    def _check_unread(self, unread: pl.Series) -> None:
        if not len(rows := unread.arg_true()):
            return
        cells = (column.gather(rows).str.strip_chars(" \t\0\x1a") != "" for column in self.sheet.columns)
        rows = rows.filter(pl.select(pl.any_horizontal(cells)).to_series())
        garbled = rows.filter(self.text.gather(rows).str.contains(r"^[^\p{L}]*\d|\d:\d\d"))
        # A few slips are dropped and reported. More than one row in twenty means that the format is misunderstood.
        if len(garbled) > max(3, len(unread) // 20) or (len(rows) and unread.all()):
            row = (garbled if len(garbled) else rows)[0]
            raise OutfallError(
                f"{self.where}: {counted(len(garbled) or 1, 'time')} cannot be read, such as {self.text[row]!r} "
                f"in row {self.sheet.first_row + row}; check date_order, or write them like 2026-03-02 08:30"
            )
        if len(rows):
            self._note(rows.to_numpy(), "with no readable time")

    def _note(self, rows: Ints, why: str, advice: str = "") -> None:
        first = int(rows[0])
        example = f"row {self.sheet.first_row + first}: {(self.text[first] or '')[:40]!r}"
        self.sheet.notes.append(f"dropped {counted(len(rows), 'row')} {why}, first {example}{advice}")


def find_timelines(sheet: Sheet, site: Site) -> list[Timeline]:
    """Every column, or group of them, that holds times; from left to right."""
    everything = range(len(sheet.headings))
    clocks = [column for column in everything if _mostly(sheet, column, _ONLY_CLOCK.fullmatch)]
    dates = [column for column in everything if column not in clocks and _mostly(sheet, column, DATE.match)]
    if sheet.settings.time and (chosen := sheet.find(sheet.settings.time)) not in dates:
        dates = sorted([*dates, chosen])
    if all(roles.has(sheet.headings[column], roles.ADMINISTRATIVE) for column in dates):
        named = roles.having(sheet, roles.TIME + roles.START + roles.END)
        others = {*named, *(column for column in everything if not sheet.headings[column].text)} - set(dates)
        dates = sorted(dates + [c for c in others if holds_counts(pl.Series(sheet.samples[c], dtype=pl.String))])
    zones = [c for c in roles.having(sheet, roles.ZONE) if _names_offsets(sheet, c)]
    for column in set(roles.having(sheet, roles.ZONE)) - set(zones) if dates else ():
        _check_zone_names(sheet, site, column)
    if not dates:
        parts = list(takewhile(bool, (roles.having(sheet, role) for role in roles.CALENDAR)))
        clock = clocks[0] if clocks and len(parts) == 3 else None
        return (
            [Timeline(sheet, site, [part[0] for part in parts], clock, next(iter(zones), None))]
            if len(parts) >= 3
            else []
        )
    # A column that is headed or looks like the time of day is taken for it, and refused if it cannot be read.
    clocks += [c for c in everything if c not in dates + clocks and _mostly(sheet, c, _HOLDS_CLOCK)]
    named = [c for c in roles.having(sheet, roles.CLOCK) if c not in dates and _mostly(sheet, c, bool)]
    return [
        Timeline(
            sheet,
            site,
            [date],
            _clock_of(sheet, date, dates, clocks, named),
            min(zones, key=lambda c: (c < date, abs(c - date)), default=None),
        )
        for date in dates
    ]


def _clock_of(sheet: Sheet, date: int, dates: list[int], clocks: list[int], named: list[int]) -> int | None:
    """The column with the time of day for a column of bare dates."""
    if sheet.settings.clock:
        return sheet.find(sheet.settings.clock)
    if any(re.search(r"[1-9]\d?:\d\d|:[1-9]|:0[1-9]", cell.replace("12:00:00 AM", "")) for cell in sheet.samples[date]):
        return None
    near = [column for column in (date + 1, date - 1) if column in clocks + named]
    if len(dates) > 1 and date - 2 in dates:  # the clock on the left belongs to the date before it
        near = [column for column in near if column > date]
    repeats = len(set(sheet.samples[date])) * 1.3 < len(sheet.samples[date])  # so a clock anywhere must be theirs
    return next(iter(near + (named + clocks * repeats if len(dates) == 1 else [])), None)


def _mostly(sheet: Sheet, column: int, fits: Callable[[str], object]) -> bool:
    """Cells with no digits, such as footers and repeated headers, are not counted."""
    cells = list(islice(filter(re.compile(r"\d").search, reversed(sheet.samples[column])), 30))
    return sum(bool(fits(cell)) for cell in cells) * 2 >= len(cells) > 0


def _names_offsets(sheet: Sheet, column: int) -> bool:
    return any(
        re.fullmatch(r"[AaPp][Mm]|Z|UTC|[A-Z]{2,4}[TZ]|(UTC|GMT)?[+-][\d:]+", cell.upper() if len(cell) < 4 else cell)
        for cell in sheet.samples[column]
    )


def _check_zone_names(sheet: Sheet, site: Site, column: int) -> None:
    """A zone that is given in words, such as `Central`, is taken for the site's, once the site has one."""
    for name in sorted(set(sheet.samples[column]) - {site.timezone, sheet.headings[column].text})[:1]:
        where = f"column {sheet.headings[column].text!r} gives the zone {name[:40]!r}"
        if site.timezone == "UTC" or name in available_timezones():
            raise OutfallError(f"{sheet}: {where}; set timezone in the site file to that zone, or give init --timezone")
        sheet.notes.append(f"{where}, which is taken for {site.timezone}")


def _serial_dates_with_clock(serials: pl.Series, clock: pl.Series) -> pl.Series:
    days = serials.cast(pl.Float64, strict=False).cast(pl.Int32, strict=False) - SERIAL_DAYS[0]
    dates = days.cast(pl.Date).cast(pl.String)
    return (dates + " " + clock).fill_null(dates)


def _main_period(times: Ints) -> tuple[int, int]:
    """Leaves out the few rows that a mistyped year or an unset clock has put beyond a very long gap.

    Beyond ten years, up to a quarter of the rows may be strays. Beyond 300 days (a wrong year, give or take) and twice
    the span of the middle 90% of the rows, up to 1% may be.
    """
    if not len(times):
        return 0, 0
    times = np.sort(times)
    low, high = 0, len(times) - 1
    span = times[high - high // 20 - (high > 3)] - times[high // 20 + (high > 3)]
    for before in np.flatnonzero(np.diff(times) > 300 * DAY).tolist():
        gap, fewer = times[before + 1] - times[before], min(before + 1, len(times) - before - 1)
        if (gap > 10 * _YEAR and fewer * 4 <= len(times)) or (gap > 2 * span and fewer * 100 <= len(times)):
            low, high = (before + 1, high) if fewer == before + 1 else (low, min(high, before))
    return int(times[low]), int(times[high])
