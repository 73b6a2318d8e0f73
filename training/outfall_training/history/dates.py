"""The date in a cell. The order of day and month is settled for a whole column, and never guessed."""

import re
import unicodedata
from collections.abc import Iterable
from datetime import date

from outfall.errors import OutfallError
from outfall.times import DAY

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


def read_dates(texts: Iterable[str], chosen: str | None, where: str) -> dict[str, int]:
    """The start of each distinct text's day, in milliseconds on the wall clock. What is no date is left out."""
    readings = {text: found for text in texts if (found := _readings(text))}
    unsure = {text: found for text, found in readings.items() if "" not in found}
    order = _settle(unsure, chosen, where) if unsure else ""
    _check_half_converted([found[""] for found in readings.values() if "" in found], unsure, order, where)
    days = {text: found.get("") or found.get(order) for text, found in readings.items()}
    return {text: (day - _EPOCH).days * DAY for text, day in days.items() if day}


def _readings(text: str) -> dict[str, date]:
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


def _settle(readings: dict[str, dict[str, date]], chosen: str | None, where: str) -> str:
    """The order that reads every date. The site's choice yields to proof, since its files may differ."""
    orders = [order for order in ("dmy", "mdy", "ymd") if all(order in found for found in readings.values())]
    if chosen and (chosen in orders or not orders):
        return chosen
    mend = 'set date_order = "dmy", "mdy" or "ymd" in the site file, or give --date-order'
    if not orders:
        examples = {next((t for t, found in readings.items() if order not in found), "") for order in ("dmy", "mdy")}
        shown = " and ".join(repr(text.strip()) for text in sorted(examples))
        raise OutfallError(f"{where}: the dates {shown} are not written in the same order; correct them, or {mend}")
    years = {order: len({found[order].year for found in readings.values()}) for order in orders}
    if years.get("ymd", 0) > max(7, 3 * min(years.values())):  # the days of a month, taken for years
        orders.remove("ymd")
    for text, found in readings.items():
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
