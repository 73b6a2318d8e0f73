"""Finding the header among a table's first rows: below titles and export details, above units."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import groupby, takewhile

from msgspec import Struct

from outfall.units import is_unit

Rows = list[list[str]]

DATE = re.compile(
    r"(?:[^\W\d]{2,10}[.,]? |[\d:]{4,8}(?: ?[ap]m)? )?"  # a weekday, or the time of day
    r"(?:\d{1,4}([-/.])\d\d?\1\d{1,4}|\d\d?[-/. ]*[^\W\d]{3,10}[-/., ]*\d\d|[^\W\d]{3,10}[-/. ]+\d\d?[a-z]*[-/, ]+\d\d"
    r"|\d\d? de \w+ de \d{4}|\d{4}[-/ ][^\W\d]{3,10}[-/ ]\d|\d{4}[年년. ]+\d\d?[月월. ]+\d|\d\d?[. ]+\d\d?[. ]+\d{4}"
    r"|\d{8}[T _]\d\d)",
    re.IGNORECASE,
)
NUMBER = re.compile(r"[<>≤≥]?=? ?[-+−]?[.,]?\d[\d.,' ]*(?:e[-+]?\d+)?", re.IGNORECASE)
_COLUMN_TYPE = re.compile(r"\d+[sdn]")  # under the header of a USGS table
_SPACING = re.compile(r"(?<!\d) | (?!\d)")  # T1_1 is not T11
_UNITS_CAPTION = re.compile(r"\W*(units?|uom|einheit|eenheid|unité|unidad)\W*", re.IGNORECASE)

_QUANTITY = re.compile(rf"(?:{NUMBER.pattern}) (.+)", re.IGNORECASE)  # such as a permit's limit, above its column
_CODING = re.compile(r"\w+=\d(?:; ?\w+=\d)+")  # stands for a unit, as `Y=1;N=0` does
_CONTROLS = dict.fromkeys([*range(32), *range(127, 160), *range(0x202A, 0x202F), *range(0x2066, 0x206A), 0xFEFF])
_DETAILS = re.compile(r" ?\((?:[^()]*[:#][^()]*\d[^()]*|\d{5,})\)$")  # such as a logger's serial numbers
_LEGEND = re.compile(r"#? ?((?:\d\w* ){1,4})(\w.*)")  # a line above the table that says what a code means
_LAST_PART = re.compile(r"(.*?\S)(?: ?\((.+)\)| ?\[(.+)\]|(?:,| in|) ([^ ]*[/°%][^ ]*|NTU|FNU|MGD|mV|ppm))")


class Heading(Struct, frozen=True):
    text: str  # in the row that names the columns
    unit: str = ""
    group: str = ""  # from a row above that spans several columns
    others: tuple[str, ...] = ()  # from the header's other rows
    meaning: str = ""  # of a heading that is a code, from a legend

    @property
    def name(self) -> str:
        return split_unit(self.text)[0]


class Header(Struct, frozen=True):
    headings: list[Heading]
    end: int  # the first row of the body
    key: int  # the column that is most surely filled in every row


def fold(text: str) -> str:
    """A name without case, spacing, a final full stop, or the apostrophe that keeps it from being a formula."""
    words = unicodedata.normalize("NFKC", tidy_cell(text)).casefold().replace("_", " ").split()
    return _SPACING.sub("", " ".join(words)).lstrip("'").rstrip(".")


def tidy_cell(text: str) -> str:
    """Without the control characters that would steer a terminal."""
    text = " ".join(text.split())
    return text if text.isprintable() else text.translate(_CONTROLS)


def has_columns(headings: Iterable[str], names: list[str]) -> bool:
    known = {fold(text) for heading in headings for text in (heading, split_unit(heading)[0])} if names else set()
    return known.issuperset(map(fold, names))


def header_at(top: Rows, main: int, key: int | None = None) -> Header:
    """The header whose names are in the row `main`, with the rows of text that touch it."""
    width = max(map(len, top))
    rows = [row + [""] * (width - len(row)) for row in top]
    key = (_find_data(rows[main:])[0] if any(map(any, rows[main:])) else 0) if key is None else key

    def is_text(row: list[str]) -> bool:
        return any(row) and not any(DATE.match(cell) or NUMBER.fullmatch(cell) for cell in row)

    above, below = list(takewhile(is_text, reversed(rows[:main]))), list(takewhile(is_text, rows[main + 1 : main + 4]))
    return Header(_headings(above[::-1], rows[main], below, key)[: len(top[main])], main + 1 + len(below), key)


def find_header(top: Rows) -> Header | None:
    """Rows are first told apart as data or not. The first row of text that is as full as the data is part of the
    header, which reaches from the data above it, if any, to the data below. Of those rows, the one with the most
    distinct names is the main one, and the others give units, groups and further names.
    """
    if not any(map(any, top)):
        return None
    width = max(map(len, top))
    rows = [row + [""] * (width - len(row)) for row in top]
    key, is_data = _find_data(rows)
    used = {column for row, data in zip(rows, is_data, strict=True) if data for column in range(width) if row[column]}
    data = [n for n in range(len(rows)) if is_data[n]]
    if (fullest := _fullest_heading_row(rows, data, key, len(used) or width)) is None:
        return None
    end = next((n for n in data if n > fullest), fullest + 1)
    start = max((n + 1 for n in data if n < fullest), default=0)
    main = max(range(start, end), key=lambda n: (*_name_row_score(rows[n], key, max(used, default=width) + 1), n))
    headings = _headings(rows[start:main], rows[main], rows[main + 1 : end], key)
    return Header(headings[: max(len(row) for row in top[main:end])], end, key)


def runs_sideways(top: Rows) -> bool:
    """Whether dates run along a row, as in a lab report with a column for each sample."""
    dates = [[column for column, cell in enumerate(row) if DATE.match(cell)] for row in top]
    down = max(Counter(column for row in dates for column in row).values(), default=0)
    number, found = max(enumerate(dates), key=lambda pair: len(pair[1]), default=(0, []))
    under = (row[column] for row in top[number + 1 :] for column in found if column < len(row))
    return len(found) > max(down, 2) and found[-1] - found[0] < 1.2 * len(found) and any(map(NUMBER.fullmatch, under))


def _find_data(rows: Rows) -> tuple[int, list[bool]]:
    """The key column, and which rows are data: those with a date in it, or else those that are mostly numbers."""
    numbers = [sum(bool(NUMBER.fullmatch(cell)) for cell in row) for row in rows]
    dated = [[bool(DATE.match(cell)) for cell in column] for column in zip(*rows, strict=True)]
    key = max(range(len(dated)), key=lambda column: sum(dated[column]))
    with_numbers = [has_date for has_date, count in zip(dated[key], numbers, strict=True) if count]
    if any(dated[key]) and ((sum(with_numbers) * 30 >= len(with_numbers) and any(with_numbers)) or not with_numbers):
        return key, dated[key]
    first = next(n for n, row in enumerate(rows) if any(row))
    is_data = [count > 0 and (n > first or count == sum(map(bool, rows[n]))) for n, count in enumerate(numbers)]
    return max(range(len(dated)), key=lambda column: sum(bool(row[column]) for row in rows[first + 1 :])), is_data


def _fullest_heading_row(rows: Rows, data: list[int], key: int, enough: int) -> int | None:
    """A row of the header. Titles are shorter, and export details that hold a date may stand above it."""
    values = [n for n in data if any(map(NUMBER.fullmatch, rows[n]))]
    bound = values[1] if values[1:] else max(data, default=len(rows))
    filled = {n: sum(map(bool, rows[n])) for n in range(bound) if n not in data and any(rows[n])}
    if not filled:
        return None
    fullest = next(n for n, count in filled.items() if count >= min(max(filled.values()), enough))
    is_means = any(map(NUMBER.fullmatch, rows[fullest]))
    is_repeat = any(rows[n][key] == rows[fullest][key] != "" for n in range(fullest))
    if values and values[0] < fullest and (is_means or is_repeat):
        return max((n for n in filled if n < values[0]), default=fullest)
    return fullest


def _name_row_score(row: list[str], key: int, width: int) -> tuple[int, ...]:
    """How much a row looks like the one with the columns' names."""
    cells = [cell for column, cell in enumerate(row[:width]) if cell and column != key]
    names = [
        cell
        for cell in cells
        if not (is_unit(_unit_of(cell)) or _COLUMN_TYPE.fullmatch(cell) or NUMBER.fullmatch(cell))
    ]
    is_comment = row[0].startswith("#") and not row[0][1:2].isupper() and len(row[0]) > 1
    is_units = _UNITS_CAPTION.fullmatch(row[key])
    return len(cells) > 0, not is_units, not is_comment, len(list(groupby(names))), bool(row[key])


def _headings(above: Rows, main: list[str], below: Rows, key: int) -> list[Heading]:
    extra = [row for row in above + below if any(row[1:]) and not row[0].startswith("#")]
    units = next((row for row in extra if _holds_units(row, key)), [""] * len(main))
    extra = [row for row in extra if row is not units]
    spanning = next((row for row in reversed(above) if row in extra), [""] * len(main))
    legends = filter(None, (_LEGEND.fullmatch(", ".join(filter(None, row))) for row in above))
    meanings = {"_".join(legend[1].split()): legend[2] for legend in legends}
    headings, group = [], ""
    for column, text in enumerate(main):
        group = spanning[column] or group
        others = tuple(row[column] for row in extra if row[column])
        text = text or (others[-1] if others else "")
        unit = _unit_of(units[column]) or split_unit(text)[1]
        headings.append(Heading(text, "" if unit == "-" else unit, group, others, meanings.get(text, "")))
    return headings


def _unit_of(cell: str) -> str:
    if (quantity := _QUANTITY.fullmatch(cell)) and is_unit(quantity[1]):
        return quantity[1]
    return cell[1:-1] if cell[:1] + cell[-1:] in ("()", "[]") else cell


def _holds_units(row: list[str], key: int) -> bool:
    cells = [_unit_of(cell) for column, cell in enumerate(row) if cell and column != key]
    return (
        bool(_UNITS_CAPTION.fullmatch(row[key]))
        or sum(is_unit(cell) or bool(_CODING.fullmatch(cell)) for cell in cells) * 2 >= len(cells) > 0
    )


def split_unit(heading: str) -> tuple[str, str]:
    """`NH4 (mg/l)` is NH4 in mg/l, but `COD (inlet)` is all name."""
    if len(heading) <= 200 and (match := _LAST_PART.fullmatch(_DETAILS.sub("", heading))):
        unit = match[2] or match[3] or match[4]
        if is_unit(unit) and (len(unit) > 1 or not unit.isupper()):  # `Flow (A)` is more often line A than amperes
            return match[1], unit
    return heading, ""
