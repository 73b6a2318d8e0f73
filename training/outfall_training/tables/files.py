"""CSV files, workbooks and Parquet to sheets of text, and columns back to a CSV file that is safe to open."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import polars as pl
from polars import selectors
from python_calamine import CalamineError, CalamineWorkbook

from outfall.errors import OutfallError
from outfall.site import FileSettings
from outfall_training.tables.aligned import aligned_rows, is_aligned
from outfall_training.tables.blocks import repeated_headers, split_tables
from outfall_training.tables.header import (
    Header,
    Heading,
    Rows,
    find_header,
    has_columns,
    header_at,
    runs_sideways,
    split_unit,
    tidy_cell,
)
from outfall_training.tables.sheet import Sheet, is_called
from outfall_training.tables.unpacking import check_memory, unpack

_MOST_COLUMNS = 20_000  # more than a spreadsheet holds
_POLARS_CELL, _PARQUET_CELL, _PYTHON_CELL = 24, 48, 100  # bytes of memory, by how a cell is read
_TOP_ROWS = 300  # searched for the header; some exports start with a line for each tag
_TOP_BYTES = 4_000_000  # room for those rows in a wide table
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # XLSX, which is a zip, and XLS
# Nearly any bytes decode in these two. But no Western word has four accents in a row, and digits in UTF-16 have a 0.
_OTHER_SCRIPT = {"cp1252": re.compile(rb"[\x81-\x94\x98-\x9f\xa1-\xff]{4}"), "utf_16_le": re.compile(rb"\A[^\0]*\Z")}
_NEVER = re.compile(rb"\A(?!)")
_ONE_VALUE = re.compile(r"[^\t;|]*\d[^\t;|]*")

CsvColumn = Sequence[Any] | np.ndarray[Any, Any] | pl.Series

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"


def read_sheets(path: Path, settings: Sequence[FileSettings] = (), encoding: str | None = None) -> list[Sheet]:
    """Every table in a file, which is known by its content and not by its name."""
    sheets: list[Sheet] = []
    for name, data in unpack(path):
        source = _Source(path, name, settings)
        if data.startswith(_WORKBOOK_SIGNATURES):
            sheets += _read_workbook(source, data)
        elif data.startswith(b"PAR1") and data.endswith(b"PAR1"):
            sheets.append(_read_parquet(source, data))
        else:
            sheets += _read_csv(source, _as_utf8(path, data, source.encoding or encoding))
    if not sheets:
        raise OutfallError(f"{path} holds no table; it needs a row of column names with rows of values under it")
    for sheet in sheets:
        texts = [heading.text for heading in sheet.headings]
        sheet.settings = next(iter(_Source(path, sheet.name, settings).settings_for(texts)), sheet.settings)
    return sheets


@dataclass
class _Source:
    """A file or a worksheet, and what the site file says of it before its columns are known."""

    path: Path
    name: str
    all_settings: Sequence[FileSettings]

    @property
    def settings(self) -> list[FileSettings]:
        return [one for one in self.all_settings if one.sheet is None or is_called(self.path, self.name, one.sheet)]

    @property
    def encoding(self) -> str | None:
        return next((one.encoding for one in self.settings if one.encoding), None)

    @property
    def top_rows(self) -> int:
        return _TOP_ROWS + max((one.header_row or 0 for one in self.settings), default=0)

    def settings_for(self, headings: list[str]) -> list[FileSettings]:
        return [one for one in self.settings if has_columns(headings, one.columns)]

    def runs_sideways(self, top: Rows) -> bool:
        if any(one.layout == "sideways" for one in self.settings):
            return True
        return runs_sideways(top) and not any(one.layout for row in top for one in self.settings_for(row))

    def header(self, top: Rows) -> Header | None:
        for one in self.settings:
            if one.header_row and one.header_row <= len(top) and has_columns(top[one.header_row - 1], one.columns):
                return header_at(top, one.header_row - 1)
        return find_header(top)


def _read_parquet(source: _Source, data: bytes) -> Sheet:
    try:
        scan = pl.scan_parquet(io.BytesIO(data))
        check_memory(source.path, scan.select(pl.len()).collect().item() * len(scan.collect_schema()) * _PARQUET_CELL)
        table = scan.select(~(selectors.nested() | selectors.binary() | selectors.duration())).collect()
    except pl.exceptions.PolarsError as error:
        raise OutfallError(f"{source.path} cannot be read as Parquet ({error!r}); export it again") from None
    # As in a workbook, an exponent keeps a number's point from being taken for a separator of thousands.
    floats = selectors.float().fill_nan(None).cast(pl.String).str.replace(r"^(-?\d+\.\d{3})$", "${1}e0")
    columns = table.with_columns(floats).cast(pl.String).get_columns()
    headings = [Heading(text, split_unit(text)[1]) for text in map(tidy_cell, table.columns)]
    return Sheet(source.path, source.name, headings, columns, 1)


def _read_workbook(source: _Source, data: bytes) -> Iterator[Sheet]:
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for name in book.sheet_names:
            page = book.get_sheet_by_name(name, load_merged_cells=False)
            check_memory(source.path, page.total_height * page.total_width * _PYTHON_CELL)
            rows = page.to_python(skip_empty_area=False, preserve_errors=True)
            texts = [list(map(_cell_text, row)) for row in rows]
            yield from _from_rows(replace(source, name=tidy_cell(name)), texts, ".")
    except CalamineError as error:
        raise OutfallError(
            f"{source.path} cannot be read as a workbook ({error}); save its table alone, as XLSX or CSV"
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


def _read_csv(source: _Source, data: bytes) -> Iterator[Sheet]:
    path, line_count = source.path, data.count(b"\n")
    lines = list(islice(io.StringIO(data[:_TOP_BYTES].decode(errors="ignore")), 4 * source.top_rows))
    try:
        separator = max("\t;|,", key=lambda separator: _count_values(lines[: source.top_rows], separator))
        mark = None if separator == ";" else "."
        if is_aligned(lines[: source.top_rows], separator):
            check_memory(path, len(data) * _PYTHON_CELL)
            yield from _from_rows(source, aligned_rows(data.decode().split("\n")), ".")
            return
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        numbered = [(reader.line_num, list(map(tidy_cell, row))) for row in islice(reader, source.top_rows)]
        top = [row for _, row in numbered]
        if max(map(len, top), default=0) > _MOST_COLUMNS:
            raise OutfallError(f"{path} has over {_MOST_COLUMNS:,} columns; export only those that you need")
        if not source.runs_sideways(top) and (header := source.header(top)):
            skipped = numbered[header.end - 1][0]
            check_memory(path, line_count * (len(header.headings) + 1) * _POLARS_CELL)
            if (body := _read_strictly(data, separator, skipped, header)) is not None:
                yield from split_tables(Sheet(path, source.name, header.headings, body, skipped + 1, mark), header)
                return
        check_memory(path, (2 * line_count + data.count(separator.encode())) * _PYTHON_CELL)
        reader = csv.reader(io.StringIO(data.decode()), delimiter=separator, skipinitialspace=True, strict=True)
        yield from _from_rows(source, list(reader), mark)
    except csv.Error as error:
        raise OutfallError(f"{path} is not valid CSV ({error}); look for a quotation mark left open") from None


def _as_utf8(path: Path, data: bytes, encoding: str | None) -> bytes:
    # Among more encodings, a ° is taken for Chinese.
    choices = ["utf_8", "utf_16", *([codecs.lookup(encoding).name] if encoding else ["utf_16_le", "cp1252"])]
    found = charset_normalizer.from_bytes(data, cp_isolation=choices, threshold=1, preemptive_behaviour=False)
    # Other text is almost never valid UTF-8 by chance, but for the zeros of UTF-16.
    text = next((one for one in found if one.encoding == "utf_8" and b"\0" not in data), found.best())
    if text is None or (not encoding and _OTHER_SCRIPT.get(text.encoding, _NEVER).search(data[:_TOP_BYTES])):
        raise OutfallError(
            f"{path} is neither a workbook nor text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}; save it as "
            'CSV in UTF-8, or name its encoding, like encoding = "gbk" in the site file, or give init --encoding'
        )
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
    return None if columns[-1].gather(repeated_headers(columns, header)).count() else columns


def _from_rows(source: _Source, rows: Rows, mark: str | None) -> Iterator[Sheet]:
    def top() -> Rows:
        return [list(map(tidy_cell, row)) for row in rows[: source.top_rows]]

    check_memory(source.path, max(map(len, rows), default=0) * len(rows) * _PYTHON_CELL)
    if source.runs_sideways(top()):
        rows = [list(column) for column in zip_longest(*rows, fillvalue="")]
    if header := source.header(top()):
        width = max(map(len, rows)) + 1
        columns = islice(zip_longest(*rows[header.end :], [None] * width), width)
        body = [pl.Series(cells[:-1], dtype=pl.String).replace("", None) for cells in columns]
        yield from split_tables(Sheet(source.path, source.name, header.headings, body, header.end + 1, mark), header)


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
