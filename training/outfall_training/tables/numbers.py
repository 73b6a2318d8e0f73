"""A column of text to numbers. The decimal mark is settled for the column as a whole, never cell by cell."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

import numpy as np
import polars as pl
from msgspec import Struct

from outfall.engine.blocks import Bools, Floats
from outfall.errors import OutfallError
from outfall.values import BELOW, WORDS
from outfall_training.tables.units import is_unit

_SAMPLE = 300
_WORDS = WORDS | {"wahr": 1.0, "falsch": 0.0, "ja": 1.0, "nein": 0.0, "vrai": 1.0, "faux": 0.0}
_NOT_DETECTED = r"^(<.*|≤.*|n\.?[dn]\.?|b\.?[dq]\.?l\.?|(not|non).?detect(ed)?|below .*)$"
_PARTS = (
    r"^(?<bound>[<>]=?|[≤≥])? ?(?<sign>[-+])?(?<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?[.,]?)"
    r"(?<exponent>e[-+]?[0-9]+)? ?(?<suffix>.*)$"
)
_QUALIFIERS = ["", "-", "u", "j", "e", "*"]  # a trailing minus, undetected, and three ways to say estimated
_WITHOUT_EXPONENT = re.compile(r"""[\s"=<>≤≥+−-]*([\d.,' ]++)(?![eE][-+]?\d)(?:-|[%°].*|[^\W\d].*)?[\s"]*""")
_ONLY_ZEROS_AND_ONES = str.maketrans("23456789", "11111111")
_BOTH_WAYS = r"^[1-9]\d{0,2}[.,]\d{3}$"
_WRITTEN_WITH = {
    ".": r"^(\d*|[1-9]\d{0,2}([,' ]\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?$",
    ",": r"^(\d*|[1-9]\d{0,2}([.' ]\d{3})+)(,\d*)?$",
}


class Numbers(Struct):
    values: Floats  # NaN for a blank or a word; the limit itself for `<25` and `>2400`
    filled: Bools
    below: Bools  # under the detection limit, which is unknown where the value is NaN
    above: Bools
    words: list[str]  # the commonest cells that are no number


def sample(cells: pl.Series) -> pl.Series:
    cells = cells.drop_nulls()
    return cells.gather_every(len(cells) // _SAMPLE + 1)


def decimal_marks(cells: Iterable[str]) -> list[str]:
    """The decimal marks that some cells prove, commonest first. `1,25` proves one; `1,250` does not."""
    votes = Counter[str]()
    shapes = unicodedata.normalize("NFKC", "\n".join(cells)).translate(_ONLY_ZEROS_AND_ONES).split("\n")
    for shape, count in Counter(shapes).items():
        if match := _WITHOUT_EXPONENT.fullmatch(shape[:40]):
            marks = [mark for mark, pattern in _WRITTEN_WITH.items() if re.match(pattern, match[1].strip())]
            if len(marks) == 1:
                votes[marks[0]] += count
    return [mark for mark, _ in votes.most_common()]


def read_numbers(cells: pl.Series, likely_mark: str | None, where: str, chosen_mark: str | None = None) -> Numbers:
    """The column's own cells decide its decimal mark; failing that, `chosen_mark` does, and then `likely_mark`."""
    shown = decimal_marks(sample(cells).to_list())
    mark = shown[0] if len(shown) == 1 else chosen_mark or (None if shown else likely_mark)
    values = _plain_numbers(cells, mark)
    filled = cells.is_not_null().to_numpy(writable=True)
    numbers = Numbers(values, filled, np.zeros_like(filled), np.zeros_like(filled), [])
    if len(odd := np.flatnonzero(filled & ~np.isfinite(values))):
        texts = cells.gather(odd).rename("cell")
        meanings = _interpret(texts.unique(maintain_order=True), mark, where)
        read = texts.to_frame().join(meanings, on="cell", how="left", maintain_order="left")
        values[odd], filled[odd] = read["value"].to_numpy(), read["filled"].to_numpy()
        numbers.below[odd], numbers.above[odd] = read["below"].to_numpy(), read["above"].to_numpy()
        words = read.filter("filled", ~pl.col("below"), pl.col("value").is_nan())["cell"].value_counts()
        numbers.words = words.sort("count", "cell", descending=[True, False])["cell"].head(3).to_list()
    return numbers


def _plain_numbers(cells: pl.Series, mark: str | None) -> Floats:
    """The quick way, which leaves NaN in every cell that needs a closer look."""
    if mark != ".":
        pointless = pl.when(~pl.first().str.contains(".", literal=True)).then(pl.first())
        cells = cells.to_frame().select(pointless).to_series()
    if mark == ",":
        cells = cells.str.replace(",", ".", literal=True)
    return cells.cast(pl.Float64, strict=False).to_numpy(writable=True)


def _take_apart(cells: pl.Series) -> pl.DataFrame:
    word = pl.col("cell").str.normalize("NFKC").str.to_lowercase().str.strip_chars(" \t\r\n\0\"'=")
    word = word.str.replace_many({"−": "-", "–": "-", "’": "'"})  # noqa: RUF001
    words = pl.DataFrame({"cell": cells}).with_columns(word=word)
    return words.with_columns(parts=pl.col("word").str.extract_groups(_PARTS)).unnest("parts")


def _interpret(cells: pl.Series, mark: str | None, where: str) -> pl.DataFrame:
    parts = _take_apart(cells)
    digits, suffix, word = pl.col("digits"), pl.col("suffix"), pl.col("word")
    units = [text for text in parts["suffix"].drop_nulls().unique().sort() if text not in _QUALIFIERS and is_unit(text)]
    is_number = suffix.is_in(_QUALIFIERS + (units if len(units) == 1 else []))  # 900 W and 1.2 kW do not compare
    both_ways = digits.str.contains(_BOTH_WAYS) & pl.col("exponent").is_null()
    if mark is None and len(unsure := parts.filter(both_ways & is_number)):
        raise OutfallError(
            f"{where}: the mark in {unsure['cell'][0]!r} could separate decimals or thousands; "
            'set decimal = "," or decimal = "." in the site file, or give --decimal'
        )
    has_point = pl.when(both_ways).then(mark == ".").otherwise(digits.str.contains(_WRITTEN_WITH["."]))
    plain = (
        pl.when(has_point)
        .then(digits.str.replace_all("[,' ]", ""))
        .when(digits.str.contains(_WRITTEN_WITH[","]))
        .then(digits.str.replace_all("[.' ]", "").str.replace(",", "."))
    )
    size = (plain + pl.col("exponent").fill_null("")).cast(pl.Float64, strict=False)
    number = pl.when(pl.col("sign").eq_missing("-") | (suffix == "-")).then(-size).otherwise(size)
    value = pl.when(is_number & size.is_finite()).then(number).otherwise(word.replace_strict(_WORDS, default=np.nan))
    below = pl.col("bound").is_in(BELOW) | (suffix == "u") | word.str.contains(_NOT_DETECTED)
    above = word.str.contains("^[>≥]")
    return parts.select("cell", value=value, filled=word != "", below=below.fill_null(False), above=above)
