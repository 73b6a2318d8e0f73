"""A column of time stamps to what the clock on the wall showed, and to its offset from UTC where that is given."""

import re
import unicodedata
from collections.abc import Iterable
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from outfall.engine.blocks import Bools, Floats
from outfall.errors import OutfallError
from outfall.site import Site
from outfall.times import DAY, HOUR, MINUTE, SECOND
from outfall_training.tables import read_numbers
from outfall_training.tables.sheet import sample

CLOCK = (
    r"(?i)(?:[T_]|(?-u:\b))(?<hour>[0-9]{1,2}):(?<minute>[0-9]{2})(?::(?<second>[0-9]{2})?(?:[.,:](?<part>[0-9]+))?)?"
    r"\s*(?<half>[ap]\.?\s?m(?-u:\b)\.?)?\s*"
    r"(?<zone>(?:UTC|GMT)?\s?[+-][0-9]{1,2}(?::?[0-9]{2})?(?:\s?[\[(].*| [A-Z]+)?$|"
    r"(?:Z|UTC|GMT|MES?Z|[A-Z]{1,2}[SDE]T)(?-u:\b)|[A-Z]{2,4}T$)?"
)
_COMPACT = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)[T _]?(?:([0-2]\d):?([0-5]\d)?:?([0-5]\d)?([.Z+-].*)?)?$"
_ISO = re.compile(r"\d{4}-\d\d-\d\d([ T])\d\d:\d\d:\d\d(\.\d+)?(Z?)")
_DOTTED_CLOCK = r"(\d\d[ T_]+\d{1,2})[.h-](\d\d)(?:[.-](\d\d))?$"
_OFFSET = re.compile(r"(?:UTC|GMT)?\s?([+-])(\d\d?):?(\d\d)?(?!\d).*")
_ZONE_HOURS = {"Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "MEZ": 1, "CEST": 2, "MESZ": 2, "EST": -5, "EDT": -4}
_ZONE_HOURS |= {"CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10}
_HALVES = {"오전|上午|午前": "AM", "오후|下午|午後": "PM"}  # which stand before the time
SERIAL_DAYS = 25_569, 73_051  # a spreadsheet's numbers for 1970 and 2100
_EPOCH_SECONDS = 3e8, 4.2e9  # 1979 to 2103

_MONTHS = [  # English, German, French, Spanish, Dutch, Italian and Portuguese
    re.compile(month)
    for month in (
        *("jan|ene|gen", "fe[bv]", "ma(r|er|a)|mr[zt]", "a[pvb]r", "ma[yig]|mei", "jun|juin|giu", "jul|juil|lug"),
        *("aug|ao|ago", "se[pt]", "o[cktu]t", "nov", "d[ei][cz]"),
    )
]
_FILLER = re.compile(
    r"(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|(mon|diens|donners|frei|sams|sonn)tag|mittwoch"
    r"|mo|di|mi|do|fr|sa|so|ma|wo|vr|za|zo|st|nd|rd|th|t|of|at|de|um|uhr|[年月日년월일]"
)
_EPOCH = date(1970, 1, 1)


def read_stamps(cells: pl.Series, site: Site, where: str, chosen: str | None) -> tuple[pl.DataFrame, str]:
    """`wall` and `offset`, in milliseconds; and the order of day and month, if the cells have one to settle.

    `wall` is null for a cell that is no time, and `offset` for a local one.
    """
    examples = sample(cells)
    if (plain := _read_iso(cells, examples)) is not None:
        return plain, ""
    if _most(examples.str.contains(_COMPACT)):
        cells = cells.str.replace(_COMPACT, "$1-$2-$3 $4:$5:$6$7").str.replace_many([" ::", "::"], ["", ":00"])
    elif holds_counts(examples):
        return _read_counts(cells, where), ""
    elif examples.str.contains(_DOTTED_CLOCK).any():
        cells = cells.str.replace(_DOTTED_CLOCK, "$1:$2:$3")
    for words, half in _HALVES.items():
        if examples.str.contains(words).any():
            cells = cells.str.replace(rf"(?:{words})\s?([0-9:.]+)", f" $1 {half}")
    parts = cells.to_frame("cell").select(
        date=pl.first().str.replace(CLOCK, " "), clock=pl.first().str.extract(CLOCK, 0).fill_null("0:00")
    )
    days, order = read_dates(parts["date"].drop_nulls().unique(maintain_order=True), chosen, where)
    clocks = _read_clocks(parts["clock"].unique(), site.timezone, where)
    day = pl.col("date").replace_strict(days, default=None, return_dtype=pl.Int64)
    return parts.join(clocks, on="clock", how="left", maintain_order="left").select(
        "offset", wall=day + pl.col("ms")
    ), order


def holds_counts(examples: pl.Series) -> bool:
    """Whether cells are times written as one number: 20251011, a spreadsheet's days, or a count from 1970."""
    numbers = read_numbers(examples, ".", "", ".").values
    return _most(examples.str.contains(_COMPACT)) or _most(pl.Series(_is_serial(numbers) | (_epoch_unit(numbers) > 0)))


def zone_offset(text: str, timezone: str) -> int | None:
    """Of `+02:00`, `GMT-5` or `CEST`. The site's zone says what its own abbreviations mean."""
    if match := _OFFSET.fullmatch(text.upper()):
        return int(match[1] + "1") * (int(match[2]) * HOUR + int(match[3] or 0) * MINUTE)
    offsets = {name: hours * HOUR for name, hours in _ZONE_HOURS.items()}
    for month in 1, 7:
        moment = datetime(2025, month, 1, tzinfo=ZoneInfo(timezone))
        offsets[moment.tzname() or ""] = (moment.utcoffset() or timedelta()) // timedelta(milliseconds=1)
    return offsets.get(text.upper())


def _most(holds: pl.Series) -> bool:
    return holds.sum() * 2 > len(holds)


def _read_iso(cells: pl.Series, examples: pl.Series) -> pl.DataFrame | None:
    """A fast path for a column that is all in one ISO 8601 form."""
    if not (len(examples) and (match := _ISO.fullmatch(examples[0]))):
        return None
    spelling = f"%Y-%m-%d{match[1]}%H:%M:%S{'%.f' if match[2] else ''}{match[3]}"
    wall = cells.str.to_datetime(spelling, time_unit="ms", strict=False, cache=False).dt.epoch("ms")
    if wall.null_count() > cells.null_count() or not wall.is_between(0, _EPOCH_SECONDS[1] * SECOND).all():
        return None
    return pl.DataFrame({"wall": wall}).with_columns(offset=pl.lit(0 if match[3] else None, pl.Int64))


def _read_clocks(clocks: pl.Series, timezone: str, where: str) -> pl.DataFrame:
    parts = clocks.str.extract_groups(CLOCK).struct.unnest().with_columns(clocks)
    offsets = {zone: zone_offset(zone, timezone) for zone in parts["zone"].drop_nulls().unique().sort()}
    if "CDT" in offsets and offsets.get("CST", 0) is None:  # alone, it could be China's
        offsets["CST"] = -6 * HOUR
    if unknown := [zone for zone, offset in offsets.items() if offset is None]:
        raise OutfallError(f"{where}: {timezone} has no {unknown[0]!r}; set timezone to the zone that does")
    hour, minute, second = (pl.col(part).cast(pl.Int64).fill_null(0) for part in ("hour", "minute", "second"))
    fraction = pl.col("part").str.pad_end(3, "0").str.head(3).cast(pl.Int64).fill_null(0)
    afternoon = pl.col("half").str.contains("^[pP]")
    hour = pl.when(afternoon.is_null()).then(hour).otherwise(hour % 12 + 12 * afternoon)
    ms = hour * HOUR + minute * MINUTE + second * SECOND + fraction
    return parts.select(
        "clock",
        ms=pl.when((ms <= DAY) & (minute < 60) & (second <= 60)).then(ms),
        offset=pl.col("zone").replace_strict(offsets, default=None, return_dtype=pl.Int64),
    )


def _is_serial(numbers: Floats) -> Bools:
    return (numbers > SERIAL_DAYS[0]) & (numbers < SERIAL_DAYS[1])


def _epoch_unit(numbers: Floats) -> Floats:
    """How many of each count make a second, or 0 if it is no time in any unit."""
    units = [1, 1e3, 1e6, 1e9]
    return np.select([(numbers > _EPOCH_SECONDS[0] * u) & (numbers < _EPOCH_SECONDS[1] * u) for u in units], units, 0)


def _read_counts(cells: pl.Series, where: str) -> pl.DataFrame:
    numbers = read_numbers(cells, ".", where, ".").values
    if _most(pl.Series(is_serial := _is_serial(numbers))):
        wall, offset = snap_days(np.where(is_serial, numbers - SERIAL_DAYS[0], np.nan)), None
    else:
        if cells.str.contains(r"^\d[.,]\d{1,6}[eE]\+?\d+$").all() and cells.n_unique() < len(cells):
            raise OutfallError(f"{where}: a spreadsheet has cut the times short ({cells[0]}); use the original export")
        unit = _epoch_unit(numbers)
        wall, offset = np.round(numbers / np.where(unit > 0, unit, np.nan) * SECOND), 0
    times = pl.DataFrame({"wall": pl.Series(wall, nan_to_null=True).cast(pl.Int64)})
    return times.with_columns(offset=pl.lit(offset, pl.Int64))


def snap_days(days: Floats) -> Floats:
    """Days to milliseconds. With few decimals, 10:00 comes as 10:00:00.3, which would fall in the next step."""
    known = days[np.isfinite(days)]
    places = next((n for n in range(3, 8) if np.allclose(known, known.round(n), rtol=0, atol=1e-10)), 8)
    slack = DAY * 0.5 * 10.0**-places + 20  # half of the last decimal, and the drift of a column that was filled down
    fits = (grain for grain in (MINUTE, SECOND) if (abs((known * DAY + grain / 2) % grain - grain / 2) <= slack).all())
    grain = next(fits, 1)
    return np.round(days * DAY / grain) * grain


def read_dates(texts: Iterable[str], chosen: str | None, where: str) -> tuple[dict[str, int], str]:
    """The start of each distinct text's day, in milliseconds on the wall clock. What is no date is left out.

    The order of day and month is settled for all the texts together, and never guessed.
    """
    candidates = {text: found for text in texts if (found := _date_by_order(text))}
    unsure = {text: found for text, found in candidates.items() if "" not in found}
    order = _choose_order(unsure, chosen, where) if unsure else ""
    _check_half_converted([found[""] for found in candidates.values() if "" in found], unsure, order, where)
    days = {text: found.get("") or found.get(order) for text, found in candidates.items()}
    return {text: (day - _EPOCH).days * DAY for text, day in days.items() if day}, order


def _date_by_order(text: str) -> dict[str, date]:
    """What a text means in each order; under "" if it has one meaning whatever the order."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text[:60].lower()))
    numbers = re.findall("[0-9]+", plain)
    words = [w for w in re.findall(r"[^\W\d_]+", unicodedata.normalize("NFC", plain)) if not _FILLER.fullmatch(w)]
    if len(numbers) == 3 and not words:
        a, b, c = numbers
        options = {"": (a, b, c)} if len(a) == 4 else {"dmy": (c, b, a), "mdy": (c, a, b), "ymd": (a, b, c)}
    elif len(numbers) == 2 and len(words) == 1:
        month = str(next((number for number, name in enumerate(_MONTHS, 1) if name.match(words[0])), 0))
        a, b = numbers
        options = {"": (a, month, b)} if len(a) == 4 else {"": (b, month, a)}
    else:
        return {}
    return {order: day for order, parts in options.items() if (day := _date(*parts))}


def _date(year: str, month: str, day: str) -> date | None:
    if len(year) not in (2, 4) or len(day) > 2 or len(month) > 2:
        return None
    full_year = int(year) if len(year) == 4 else 1970 + (int(year) - 70) % 100
    try:
        return date(full_year, int(month), int(day)) if 1900 <= full_year <= 2200 else None
    except ValueError:
        return None


def _choose_order(candidates: dict[str, dict[str, date]], chosen: str | None, where: str) -> str:
    """The order that reads every date. It overrules the site's choice, since a site's files may differ."""
    orders = [order for order in ("dmy", "mdy", "ymd") if all(order in found for found in candidates.values())]
    if chosen and (chosen in orders or not orders):
        return chosen
    mend = 'set date_order = "dmy", "mdy" or "ymd" in the site file, or give init --date-order'
    if not orders:
        examples = {next((t for t, found in candidates.items() if order not in found), "") for order in ("dmy", "mdy")}
        shown = " and ".join(repr(text.strip()) for text in sorted(examples))
        raise OutfallError(f"{where}: the dates {shown} are not written in the same order; correct them, or {mend}")
    years = {order: len({found[order].year for found in candidates.values()}) for order in orders}
    if years.get("ymd", 0) > max(7, 3 * min(years.values())):  # the days of a month, taken for years
        orders.remove("ymd")
    for text, found in candidates.items():
        if len(days := sorted({found[order] for order in orders})) > 1:
            meanings = " or ".join(f"{day.day} {day:%B %Y}" for day in days)
            raise OutfallError(f"{where}: {text.strip()!r} could be {meanings}; {mend}")
    return orders[0]


def _check_half_converted(sure: list[date], unsure: dict[str, dict[str, date]], order: str, where: str) -> None:
    """A spreadsheet set to the other order converts the dates that it can, wrongly, and leaves the rest as text."""
    left = [found[order] for found in unsure.values() if order in found]
    if min(len(sure), len(left)) >= 3 and all(day.day <= 12 for day in sure) and all(day.day > 12 for day in left):
        raise OutfallError(
            f"{where}: dates after the 12th are text, such as {next(iter(unsure)).strip()!r}, and the others are not, "
            "so a spreadsheet has probably swapped their day and month; use the original export"
        )
