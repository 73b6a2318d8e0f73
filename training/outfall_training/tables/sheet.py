"""One table of text cells under a header."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import polars as pl

from outfall_training.tables.header import Heading, fold
from outfall_training.tables.numbers import Numbers, decimal_marks, read_numbers, sample


@dataclass
class Sheet:
    path: Path
    name: str  # in a workbook; empty for a CSV file
    headings: list[Heading]
    columns: list[pl.Series]  # text, or null for a blank; neither trimmed nor rid of empty rows
    first_row: int  # as a person counts
    usual_mark: str | None = "."  # the decimal mark that this kind of file implies
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.path.name}, sheet {self.name!r}" if self.name else self.path.name

    def is_like(self, other: "Sheet") -> bool:
        """Whether both have the same columns, as the parts of one export do."""
        return {fold(heading.text) for heading in self.headings} == {fold(heading.text) for heading in other.headings}

    def text(self, column: int) -> pl.Series:
        return self.columns[column].str.strip_chars().replace("", None)

    def numbers(self, column: int, decimal: str | None = None, rows: pl.Series | None = None) -> Numbers:
        """`decimal` settles a column that reads both ways; by default, the sheet's other columns do."""
        cells = self.columns[column] if rows is None else self.columns[column].gather(rows)
        where = f"{self}, column {self.headings[column].text!r}"
        return read_numbers(cells, self._shown_mark or decimal or self.usual_mark, where, decimal)

    @cached_property
    def samples(self) -> list[list[str]]:
        """Some filled cells from all over each column."""
        return [list(filter(None, map(str.strip, sample(column).to_list()))) for column in self.columns]

    @cached_property
    def _shown_mark(self) -> str | None:
        marks = decimal_marks(cell for cells in self.samples for cell in cells)
        return marks[0] if marks else None


def listed(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"
