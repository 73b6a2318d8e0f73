"""The tables under a first header: a later header may top another page, or start a table with other columns."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import or_

import polars as pl

from outfall.errors import OutfallError
from outfall_training.tables.header import DATE, NUMBER, Header, Heading, Rows, fold, header_at, tidy_cell
from outfall_training.tables.sheet import Sheet, counted

_MOST_TABLES = 20  # on one sheet; a header that comes more often tops each page of one table
_MOST_HEADER_ROWS = 12  # on either side of a later header's names
_MOST_COMPARED = 1000  # rows of text among the data


def repeated_headers(columns: list[pl.Series], header: Header) -> list[int]:
    """Rows that repeat the key column's heading, or that have a word there and most of the other headings."""
    keys, name = columns[header.key], header.headings[header.key].text if header.key < len(header.headings) else ""
    rows = set(keys.str.contains(name, literal=True).arg_true().to_list() if name else [])
    rows = {row for row in rows if tidy_cell(keys[row]) == name}
    names = {fold(heading.text) for heading in header.headings if heading.text and not NUMBER.fullmatch(heading.text)}
    for row in (~keys.str.contains("[0-9]")).arg_true().head(_MOST_COMPARED * 30 // (len(columns) + 30)).to_list():
        if 2 * len(names & {fold(column[row] or "") for column in columns}) >= max(len(names), 2):
            rows.add(row)
    return sorted(rows)


def split_tables(sheet: Sheet, header: Header) -> Iterator[Sheet]:
    """A repeated header starts another table if it has other columns, or if the rows start over after it."""
    repeats, headings, start = repeated_headers(sheet.columns, header), sheet.headings, 0
    are_pages = not 0 < len(repeats) <= _MOST_TABLES
    seen = set() if are_pages else set((~sheet.columns[header.key].is_first_distinct()).arg_true())
    for stop in repeats:
        if stop < start or (are_pages and _names(headings) == _trimmed(map(fold, _rows(sheet, stop, stop + 1)[0]))):
            continue
        first = max(start, stop - _MOST_HEADER_ROWS)
        rows = _rows(sheet, first, stop + _MOST_HEADER_ROWS)
        later = header_at(rows, stop - first, header.key)
        groups = [[heading.group for heading in each if heading.text] for each in (headings, later.headings)]
        is_other = _names(headings) != _names(later.headings) or (
            any(groups[0]) and any(groups[1]) and groups[0] != groups[1]
        )
        if is_other or first + later.end in seen:
            dated = [n for n, row in enumerate(rows[: stop - first]) if DATE.match(row[header.key])]
            yield _part(sheet, headings, start, first + dated[-1] + 1 if dated else stop)
            headings, start = later.headings[: len(_names(later.headings))], first + later.end
    yield _part(sheet, headings, start, len(sheet.columns[0]))


def _rows(sheet: Sheet, start: int, stop: int) -> Rows:
    rows = zip(*(column[start:stop].to_list() for column in sheet.columns), strict=True)
    return [[tidy_cell(cell or "") for cell in row] for row in rows]


def _names(headings: list[Heading]) -> list[str]:
    return _trimmed(fold(heading.text) for heading in headings)


def _trimmed(texts: Iterator[str]) -> list[str]:
    return "\n".join(texts).rstrip("\n").split("\n")


def _part(whole: Sheet, headings: list[Heading], start: int, stop: int) -> Sheet:
    """A row with more cells than the header is dropped, since its values may stand under the wrong headings."""
    columns = [column[start:stop] for column in whole.columns]
    sheet = replace(
        whole, headings=headings, columns=columns[: len(headings)], first_row=whole.first_row + start, notes=[]
    )
    surplus = (column.str.strip_chars(' \t"\0') != "" for column in columns[len(headings) :])
    if len(overlong := reduce(or_, surplus).arg_true()):
        problem = f"more cells than the header, first in row {sheet.first_row + overlong[0]}"
        rows = zip(*(column.gather(overlong.head(1000)).fill_null("") for column in columns), strict=True)
        if len(overlong) > (stop - start) // 100 and sum(any(map(NUMBER.fullmatch, row)) for row in rows) > 1:
            raise OutfallError(
                f"{sheet}: {len(overlong):,} rows have {problem}; name every column, and quote cells that hold "
                "the separator, such as numbers with a decimal comma"
            )
        sheet.columns = [column.scatter(overlong, None) for column in sheet.columns]
        sheet.notes.append(f"dropped {counted(len(overlong), 'row')} with {problem}")
    return sheet
