"""CSV files and workbooks to sheets of text, and columns back to a CSV file that is safe to open in a spreadsheet."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import reduce
from itertools import islice, zip_longest
from operator import or_
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import polars as pl
from python_calamine import CalamineError, CalamineWorkbook

from outfall.errors import OutfallError
from outfall_training.tables.header import (
    NUMBER,
    Header,
    Heading,
    Rows,
    find_header,
    fold,
    runs_sideways,
    split_unit,
    tidy_cell,
)
from outfall_training.tables.sheet import Sheet, counted

_LARGEST_FILE = 4_000_000_000  # a file is read whole, and takes about six times its size
_MOST_COLUMNS = 20_000  # more than a spreadsheet holds
_MOST_CELLS = 100_000_000  # of a worksheet, whose empty cells take memory too
_MOST_TABLES = 20  # on one sheet; a header that comes more often tops each page of one table
_TOP_ROWS = 300  # searched for the header; some exports start with a line for each tag
_TOP_BYTES = 4_000_000  # room for those rows in a wide table
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # XLSX, which is a zip, and XLS
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1252"]  # among more, a lone ° is taken for Chinese
_ONE_VALUE = re.compile(r"[^\t;|]*\d[^\t;|]*")

CsvColumn = Sequence[Any] | np.ndarray[Any, Any] | pl.Series

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"


def read_sheets(path: Path) -> list[Sheet]:
    """Every table in a file, which is known by its content and not by its name."""
    data = _read_bytes(path)
    read = _read_workbook if data.startswith(_WORKBOOK_SIGNATURES) else _read_csv
    if sheets := list(read(path, data)):
        return sheets
    raise OutfallError(f"{path} holds no table; it needs a row of column names with rows of values under it")


def _read_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        stream = gzip.open(file) if file.peek(2).startswith(b"\x1f\x8b") else file  # noqa: SIM115
        data = io.BytesIO()
        try:
            while data.write(stream.read(1 << 24)):
                if data.tell() > _LARGEST_FILE:
                    raise OutfallError(f"{path} holds over 4 GB; split it into several files")
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise OutfallError(f"{path} is a damaged gzip file ({error}); copy or export it again") from None
    if not data.tell():
        raise OutfallError(f"{path} is empty; export it again")
    return data.getvalue()


def _read_workbook(path: Path, data: bytes) -> Iterator[Sheet]:
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for name in book.sheet_names:
            page = book.get_sheet_by_name(name, load_merged_cells=False)
            if page.total_height * page.total_width > _MOST_CELLS:
                raise OutfallError(f"{path}, sheet {name!r} spans over 100 million cells; save it as CSV")
            rows = page.to_python(skip_empty_area=False, preserve_errors=True)
            yield from _from_rows(path, name, [list(map(_cell_text, row)) for row in rows], ".")
    except CalamineError as error:
        raise OutfallError(
            f"{path} cannot be read as a workbook ({error}); save its table alone, as XLSX or CSV"
        ) from None


def _cell_text(cell: object) -> str:
    match cell:
        case str():
            return cell
        case float() if cell.is_integer():
            return f"{cell:.0f}"
        case float():  # with an exponent, its point says nothing about the marks in cells that hold text
            return text if "e" in (text := repr(cell)) else text + "e0"
        case datetime():  # times that were filled down a column drift by some milliseconds
            snapped = cell + timedelta(milliseconds=20)
            return str(snapped.replace(microsecond=0) if snapped.microsecond <= 40_000 else cell)
        case timedelta():
            minutes, seconds = divmod(round(cell.total_seconds()), 60)
            return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(getattr(cell, "value", cell))


def _read_csv(path: Path, data: bytes) -> Iterator[Sheet]:
    data = _as_utf8(path, data)
    lines = list(islice(io.StringIO(data[:_TOP_BYTES].decode(errors="ignore")), 4 * _TOP_ROWS))
    try:
        separator = max("\t;|,", key=lambda separator: _count_values(lines[:_TOP_ROWS], separator))
        mark = None if separator == ";" else "."
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        numbered = [(reader.line_num, list(map(tidy_cell, row))) for row in islice(reader, _TOP_ROWS)]
        top = [row for _, row in numbered]
        if max(map(len, top), default=0) > _MOST_COLUMNS:
            raise OutfallError(f"{path} has over {_MOST_COLUMNS:,} columns; export only those that you need")
        if not runs_sideways(top) and (header := find_header(top)):
            skipped = numbered[header.end - 1][0]
            if (body := _read_strictly(data, separator, skipped, header)) is not None:
                yield from _split(Sheet(path, "", header.headings, body, skipped + 1, mark), header)
                return
        reader = csv.reader(io.StringIO(data.decode()), delimiter=separator, skipinitialspace=True, strict=True)
        yield from _from_rows(path, "", list(reader), mark)
    except csv.Error as error:
        raise OutfallError(f"{path} is not valid CSV ({error}); look for a quotation mark left open") from None


def _as_utf8(path: Path, data: bytes) -> bytes:
    text = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=1, preemptive_behaviour=False).best()
    if text is None:
        raise OutfallError(f"{path} is neither a workbook nor text in a known encoding; save it as CSV in UTF-8")
    data = data if text.encoding == "utf_8" and not text.bom else str(text).encode()
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _count_values(lines: list[str], separator: str) -> int:
    """The right separator frees the most values. A decimal comma also splits every line, but frees only one."""
    rows = [row for row in csv.reader(lines, delimiter=separator) if len(row) > 1]
    return len(rows) + sum(len(cell) < 50 and bool(_ONE_VALUE.fullmatch(cell)) for row in rows for cell in row)


def _read_strictly(data: bytes, separator: str, skipped: int, header: Header) -> list[pl.Series] | None:
    """A fast path. It gives up on quotation marks as in `6" pipe`, and on a second, wider header."""
    if f'{separator} "'.encode() in data[:_TOP_BYTES]:
        return None
    try:
        columns = pl.read_csv(
            data,
            has_header=False,
            separator=separator,
            skip_lines=skipped,
            schema={str(column): pl.String for column in range(len(header.headings) + 1)},
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
            raise_if_empty=False,
        ).get_columns()
    except pl.exceptions.PolarsError:
        return None
    return None if columns[-1].gather(_repeated_headers(columns, header)).count() else columns


def _from_rows(path: Path, name: str, rows: Rows, mark: str | None) -> Iterator[Sheet]:
    if runs_sideways(_top(rows)):
        rows = [list(column) for column in zip_longest(*rows, fillvalue="")]
    if header := find_header(_top(rows)):
        width = max(map(len, rows)) + 1
        if width * len(rows) > _MOST_CELLS:
            raise OutfallError(f"{path} is irregular and spans over 100 million cells; split it into several files")
        columns = islice(zip_longest(*rows[header.end :], [None] * width), width)
        body = [pl.Series(cells[:-1], dtype=pl.String).replace("", None) for cells in columns]
        yield from _split(Sheet(path, name, header.headings, body, header.end + 1, mark), header)


def _top(rows: Rows) -> Rows:
    return [list(map(tidy_cell, row)) for row in rows[:_TOP_ROWS]]


def _repeated_headers(columns: list[pl.Series], header: Header) -> list[int]:
    name = header.headings[header.key].text if header.key < len(header.headings) else ""
    rows = columns[header.key].str.contains(name, literal=True).arg_true().to_list() if name else []
    return [row for row in rows if tidy_cell(columns[header.key][row]) == name]


def _split(sheet: Sheet, header: Header) -> Iterator[Sheet]:
    """A repeated header starts another table if it has other columns, or if the rows start over after it."""
    repeats, headings, start = _repeated_headers(sheet.columns, header), sheet.headings, 0
    are_pages = not 0 < len(repeats) <= _MOST_TABLES
    seen = set() if are_pages else set((~sheet.columns[header.key].is_first_distinct()).arg_true())
    for stop in repeats:
        row = [tidy_cell(column[stop] or "") for column in sheet.columns]
        if stop + 1 in seen or any(
            fold(a) != fold(b) for a, b in zip_longest(row, (h.text for h in headings), fillvalue="")
        ):
            yield _part(sheet, headings, start, stop)
            width = max(column for column, text in enumerate(row) if text) + 1
            headings, start = [Heading(text, split_unit(text)[1]) for text in row[:width]], stop + 1
    yield _part(sheet, headings, start, len(sheet.columns[0]))


def _part(whole: Sheet, headings: list[Heading], start: int, stop: int) -> Sheet:
    """A row with more cells than the header is dropped, since its values may stand under the wrong headings."""
    columns = [column[start:stop] for column in whole.columns]
    sheet = Sheet(whole.path, whole.name, headings, columns[: len(headings)], whole.first_row + start, whole.usual_mark)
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


def write_csv(path: Path, columns: Mapping[str, CsvColumn], *, times: Sequence[str] = ()) -> None:
    """NaN and None are left blank. The columns named in `times` hold milliseconds, and are written as RFC 3339.

    Text that a spreadsheet would run as a formula gets an apostrophe in front, in headings too.
    """
    headings = _defuse(pl.Series(list(columns), dtype=pl.String))
    cells = [_rfc3339(column) if name in times else _defuse(pl.Series(column)) for name, column in columns.items()]
    table = pl.DataFrame([column.rename(heading) for heading, column in zip(headings, cells, strict=True)])
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        table.fill_nan(None).write_csv(file)


def _defuse(cells: pl.Series) -> pl.Series:
    return cells.str.replace(_FORMULA, "'$0") if cells.dtype == pl.String else cells


def _rfc3339(times: CsvColumn) -> pl.Series:
    return pl.Series(times, dtype=pl.Int64).cast(pl.Datetime("ms")).dt.strftime("%Y-%m-%dT%H:%M:%S%.fZ")
