"""Writing a CSV file that is safe to open in a spreadsheet."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

Column = Sequence[Any] | np.ndarray[Any, Any] | pl.Series

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"


def write_csv(path: Path, columns: Mapping[str, Column], *, times: Sequence[str] = ()) -> None:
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


def _rfc3339(times: Column) -> pl.Series:
    return pl.Series(times, dtype=pl.Int64).cast(pl.Datetime("ms")).dt.strftime("%Y-%m-%dT%H:%M:%S%.fZ")
