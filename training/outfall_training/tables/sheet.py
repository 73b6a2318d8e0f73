"""One table of text cells under a header, and its columns as numbers.

The decimal mark is settled for a column as a whole, never cell by cell.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import islice
from math import isnan
from pathlib import Path

import numpy as np
import polars as pl
from msgspec import Struct

from outfall.engine.blocks import Bools, Floats, Ints
from outfall.errors import OutfallError
from outfall.site import FileSettings, Meaning
from outfall.units import same_unit, unit_key
from outfall.values import DIGITS, Number, Quality, parse_number, parse_quality
from outfall_training.tables.header import Heading, fold, has_columns

_SAMPLE = 300  # cells: enough to show what a column holds, and few enough to look at one by one
# The digits of a cell that can prove a decimal mark. Those with an exponent come from a workbook's own numbers.
_WITHOUT_EXPONENT = re.compile(r"""[\s"=<>≤≥+−-]*([\d.,' ]++)(?![eE][-+]?\d)(?:-|[%°].*|[^\W\d].*)?[\s"]*""")
_NUMBER_AND_TEXT = re.compile(
    r"\s*([<>]?=? ?[-+]?[.,]?\d(?:[\d.,' ]*\d)?(?:[eE][-+]?\d+)?+)\s*+(\D+?|[^\d:/.,-].*?)\s*"
)
_ONLY_ZEROS_AND_ONES = str.maketrans("23456789", "11111111")  # so that cells of one shape are looked at once


class Numbers(Struct):
    values: Floats  # NaN for a blank or a word; the limit itself for `<25` and `>2400`
    filled: Bools
    censored: Ints  # as a reading's; where the value is NaN too, the detection limit is not given
    words: list[str] = []  # the commonest cells that are no number
    unit: str = ""  # that stands after the numbers
    unread: dict[str, str] = {}  # cells in which a text that is not understood follows a number, and that text


def sample(cells: pl.Series) -> pl.Series:
    cells = cells.drop_nulls()
    return cells.gather_every(len(cells) // _SAMPLE + 1)


def decimal_marks(cells: Iterable[str]) -> list[str]:
    """The decimal marks that some cells prove, commonest first. `1,25` proves one; `1,250` does not."""
    votes = Counter[str]()
    shapes = unicodedata.normalize("NFKC", "\n".join(cells)).translate(_ONLY_ZEROS_AND_ONES).split("\n")
    for shape, count in Counter(shapes).items():
        if match := _WITHOUT_EXPONENT.fullmatch(shape[:40]):
            marks = [mark for mark, pattern in DIGITS.items() if pattern.fullmatch(match[1].strip())]
            if len(marks) == 1:
                votes[marks[0]] += count
    return [mark for mark, _ in votes.most_common()]


def read_numbers(
    cells: pl.Series,
    likely_mark: str | None,
    where: str,
    chosen_mark: str | None = None,
    qualifiers: Mapping[str, Meaning] | None = None,
    unit: str = "",
) -> Numbers:
    """The column's own cells decide its decimal mark; failing that, `chosen_mark` does, and then `likely_mark`."""
    shown = decimal_marks(sample(cells).to_list())
    mark = shown[0] if len(shown) == 1 else chosen_mark or (None if shown else likely_mark)
    values, filled = _plain_numbers(cells, mark), cells.is_not_null().to_numpy(writable=True)
    numbers = Numbers(values, filled, np.zeros(len(cells), np.int8))
    if mark and len(rest := np.flatnonzero(filled & ~np.isfinite(values))):
        values[rest] = _grouped_numbers(cells.gather(rest), mark)
    if len(rest := np.flatnonzero(filled & ~np.isfinite(values))):
        texts = cells.gather(rest).rename("cell")
        distinct = texts.value_counts().sort("count", "cell", descending=[True, False])["cell"]
        meanings = {fold(text): meaning for text, meaning in (qualifiers or {}).items()}
        parsed, has_bare = {}, len(rest) < filled.sum()
        for text in distinct.to_list():
            parsed[text], unread = _parse_qualified(text, mark, where, meanings, unit, has_bare)
            if unread:
                numbers.unread[text] = unread
        units = {unit_key(one): one for one in sorted({number.unit for number in parsed.values()}) if one}
        if len(units) > 1:  # 900 W and 1.2 kW do not compare
            parsed = {text: Number(np.nan) if number.unit else number for text, number in parsed.items()}
        elif units:
            (numbers.unit,) = units.values()
        places = texts.replace_strict(distinct, np.arange(len(distinct))).to_numpy()
        values[rest] = np.array([number.value for number in parsed.values()])[places]
        numbers.censored[rest] = np.array([number.censored for number in parsed.values()])[places]
        filled[rest] = (is_filled := distinct.str.contains(r"""[^\s\x00"'=]""")).to_numpy()[places]
        words = (text for text in distinct.filter(is_filled) if isnan(parsed[text].value) and not parsed[text].censored)
        numbers.words = list(islice(words, 3))
    return numbers


def _plain_numbers(cells: pl.Series, mark: str | None) -> Floats:
    """A fast path for digits with a sign and an exponent. It leaves NaN in every other cell."""
    if mark != ".":
        pointless = pl.when(~pl.first().str.contains(".", literal=True)).then(pl.first())
        cells = cells.to_frame().select(pointless).to_series()
    if mark == ",":
        cells = cells.str.replace(",", ".", literal=True)
    return cells.cast(pl.Float64, strict=False).to_numpy(writable=True)


def _grouped_numbers(cells: pl.Series, mark: str) -> Floats:
    """A fast path for digits that are padded, or grouped in thousands."""
    digits = cells.str.extract(rf"^ *(-?{DIGITS[mark].pattern}) *$").str.replace_all(f"[^-0-9{mark}]", "")
    return _plain_numbers(digits, mark)


def _parse_qualified(
    text: str, mark: str | None, where: str, meanings: Mapping[str, Meaning], unit: str, has_bare: bool
) -> tuple[Number, str]:
    """A cell's number, and the text after it if that is not understood."""
    number = _parse(text, mark, where)
    if not (match := _NUMBER_AND_TEXT.fullmatch(text[:200])):
        return number, ""
    digits, suffix = match.groups()
    last = suffix.split()[-1] if suffix.split() else ""
    if meaning := meanings.get(fold(suffix)) or meanings.get(fold(last)):
        bound = meaning if meaning in "<>" else ""
        return Number(np.nan) if meaning == "bad" else _parse(bound + digits, mark, where), ""
    if unit and same_unit(suffix, unit):
        return number if number.unit else _parse(digits, mark, where), ""
    if has_bare and len(number.unit) == 1 and number.unit.isalpha():  # among bare numbers, L is no litre but a flag
        return Number(np.nan), suffix
    is_understood = not isnan(number.value) or number.censored or parse_quality(suffix) == Quality.BAD
    return number, "" if is_understood or not suffix.strip(" \0\"'") else suffix


def _parse(text: str, mark: str | None, where: str) -> Number:
    """With no decimal mark, a cell must mean the same under both."""
    try:
        number = parse_number(text, mark or ".")
    except ValueError:
        return Number(np.nan)
    if mark is None and not isnan(number.value) and number != parse_number(text, ","):
        raise OutfallError(
            f"{where}: the mark in {text!r} could separate decimals or thousands; "
            'set decimal = "," or decimal = "." in the site file, or give --decimal'
        )
    return number


@dataclass
class Sheet:
    path: Path
    name: str  # in a workbook; empty for a CSV file
    headings: list[Heading]
    columns: list[pl.Series]  # text, or null for a blank; neither trimmed nor rid of empty rows
    first_row: int  # as a person counts
    usual_mark: str | None = "."  # the decimal mark that this kind of file implies
    notes: list[str] = field(default_factory=list)
    settings: FileSettings = field(default_factory=FileSettings)

    def __str__(self) -> str:
        return f"{self.path.name}, sheet {self.name!r}" if self.name else self.path.name

    def is_like(self, other: "Sheet") -> bool:
        """Whether both have the same columns, as the parts of one export do."""
        return {fold(heading.text) for heading in self.headings} == {fold(heading.text) for heading in other.headings}

    def find(self, name: str) -> int:
        """A column that `settings` names."""
        return next(column for column, heading in enumerate(self.headings) if has_columns([heading.text], [name]))

    def has(self, name: str) -> bool:
        return has_columns((heading.text for heading in self.headings), [name])

    def text(self, column: int) -> pl.Series:
        return self.columns[column].str.strip_chars().replace("", None)

    def numbers(
        self,
        column: int,
        decimal: str | None = None,
        rows: pl.Series | None = None,
        qualifiers: Mapping[str, Meaning] | None = None,
        unit: str = "",
    ) -> Numbers:
        """`decimal` settles a column that reads both ways; by default, the sheet's other columns do."""
        cells = self.columns[column] if rows is None else self.columns[column].gather(rows)
        where = f"{self}, column {self.headings[column].text!r}"
        return read_numbers(cells, self.shown_mark or decimal or self.usual_mark, where, decimal, qualifiers, unit)

    @cached_property
    def samples(self) -> list[list[str]]:
        """Some filled cells from all over each column."""
        return [list(filter(None, map(str.strip, sample(column).to_list()))) for column in self.columns]

    @cached_property
    def shown_mark(self) -> str | None:
        marks = decimal_marks(cell for cells in self.samples for cell in cells)
        return marks[0] if marks else None


def is_called(path: Path, sheet: str, pattern: str) -> bool:
    """By the name of a sheet or of its file, in which `*` stands for anything."""
    names = (sheet, path.name, path.stem, path.name.partition(".")[0])
    return any(fnmatchcase(fold(own), fold(pattern).replace("[", "[[]")) for own in names)


def listed(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"
