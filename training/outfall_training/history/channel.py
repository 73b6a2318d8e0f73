"""One measured quantity in one sheet, whatever the sheet's layout, with the columns that give its quality."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from outfall.engine.blocks import Bools, Floats, Ints
from outfall.errors import OutfallError
from outfall.site import Site, Tag
from outfall.units import unit_key
from outfall.values import ABOVE, BELOW, OPC_UA_UNCERTAIN, Quality, is_high_limited, parse_quality, parse_truth
from outfall_training.history.roles import bare
from outfall_training.history.series import CellStatus
from outfall_training.history.timeline import NO_TIME, Timeline
from outfall_training.tables import Numbers, Sheet, fold
from outfall_training.tables.header import tidy_cell

_NO_REMARK = ("", "-", "none", "n/a")
_OPC_GOOD = (192, 216)  # with or without a local override; the last two bits say whether a limit is reached


@dataclass
class QualityColumn:
    """What a quality or flag column says about the values beside it. One system's good code is another's bad."""

    sheet: Sheet
    site: Site
    column: int
    may_be_data: bool = False  # `Pump status` beside `Pump` may be a reading in its own right
    usual_code: int | None = None  # once it has been taken as good for want of any other sign

    @property
    def is_opc(self) -> bool:
        """Whether it holds OPC codes, which leave no doubt."""
        codes = [code for cell in self.sheet.samples[self.column] if (code := _code(fold(cell))) is not None]
        return "opc" in self._heading or any(code & 0xFC in _OPC_GOOD for code in codes)

    @cached_property
    def qualities(self) -> Ints:
        cells = self.sheet.columns[self.column].rename("cell").fill_null("")
        rows = cells.value_counts().sort("count", "cell", descending=[True, False]).rows()
        counts = {cell: count for cell, count in rows if bare(cell) != self._heading}
        codes = {cell: code for cell in counts if (code := _code(fold(cell))) is not None}
        filled = [cell for cell in counts if cell.strip()]
        qualities = self._word_qualities([cell for cell in filled if cell not in codes], next(iter(counts), ""))
        good = self.sheet.settings.good_quality
        chosen = {fold(str(code)) for code in good or self.site.good_quality}
        if chosen & set(map(fold, counts)) or (good and codes and not self.may_be_data):
            others = [c for c in filled if qualities.get(c) not in (Quality.BELOW_LIMIT, Quality.ABOVE_RANGE)]
            qualities |= {cell: Quality.GOOD if fold(cell) in chosen else Quality.BAD for cell in others}
        elif codes:
            is_good = self._good_codes(codes, counts)
            qualities |= {cell: Quality.GOOD if is_good(code) else Quality.BAD for cell, code in codes.items()}
            if self.is_opc or not self.may_be_data:
                pegged = (cell for cell, code in codes.items() if is_good(code) and is_high_limited(code))
                qualities |= dict.fromkeys(pegged, Quality.ABOVE_RANGE)
        if unknown := [cell for cell in filled if cell not in qualities and not self.may_be_data]:
            self._note(f"kept values marked {', '.join(map(repr, unknown[:3]))}; to drop them, set good_quality")
        marks = {cell: int(quality) for cell, quality in qualities.items()}
        return cells.replace_strict(marks, default=0, return_dtype=pl.Int8).to_numpy()

    @property
    def _heading(self) -> str:
        return bare(self.sheet.headings[self.column].text)

    def _word_qualities(self, cells: list[str], usual: str) -> dict[str, Quality]:
        known = {cell: Quality.GOOD if fold(cell) in _NO_REMARK else parse_quality(cell) for cell in cells}
        # Unlike among a lab's flags, in a status that is usually blank or good, an unknown word is a fault.
        is_status = re.search("quality|status", self._heading) and not self.may_be_data
        says_good = any(fold(cell).startswith("good") for cell in cells) or (is_status and known.get(usual, 0) == 0)
        return {cell: Quality.BAD if v is None else v for cell, v in known.items() if v is not None or says_good}

    def _good_codes(self, codes: dict[str, int], counts: dict[str, int]) -> Callable[[int], bool]:
        """OPC's codes are known by their values, and others by the heading. Failing that, the commonest is good."""
        found = set(codes.values())
        if re.search("valid|good", self._heading) and (
            "%" in self.sheet.headings[self.column].text or max(found) == 100
        ):
            return lambda code: code > 0  # the share of the period that had good readings
        if max(found) >= OPC_UA_UNCERTAIN or min(found) < -OPC_UA_UNCERTAIN:
            return lambda code: 0 <= code < OPC_UA_UNCERTAIN
        if any(code & 0xFC in _OPC_GOOD for code in found) or (self.is_opc and len(found) > 1):
            return lambda code: code & 0xC0 == 0xC0
        if re.search("valid|good", self._heading):  # WinCC also has 2, for a substitute value
            return lambda code: code == 1
        if re.search("error|questionable|flag", self._heading):
            return lambda code: code == 0
        if self.may_be_data:
            return lambda code: True
        tally = Counter[int | None]()
        for cell, count in counts.items():
            tally[codes.get(cell)] += count
        usual, count = tally.most_common(1)[0]
        if count * 3 < tally.total() * 2:
            raise OutfallError(
                f"{self.sheet}, column {self.sheet.headings[self.column].text!r}: which of the codes "
                f"{sorted(found)[:6]} mean good differs between systems; say so, like good_quality = [{max(found)}], "
                "in the site file, or give init --good-quality"
            )
        if len(tally) > 1:
            self._note(f"took the usual code, {'none' if usual is None else usual}, as good; if not, set good_quality")
        self.usual_code = usual
        return lambda code: code == usual

    def _note(self, text: str) -> None:
        self.sheet.notes.append(f"column {self.sheet.headings[self.column].text!r}: {text}")


def _code(word: str) -> int | None:
    if match := re.fullmatch(r"(-?[0-9]{1,12})(?:[.,]0+)?|(0x[0-9a-f]{1,8})", word):
        return int(match[1]) if match[1] else int(match[2], 16)
    return parse_truth(word)


@dataclass(eq=False)
class Channel:
    name: str
    aliases: list[str]  # what else a site file may call it
    unit: str
    points: list[str]  # where it was sampled, or the group that its heading stands under
    timeline: Timeline
    column: int
    rows: pl.Series | None = None  # None: all
    quality_columns: list[QualityColumn] = field(default_factory=list)
    unit_column: int | None = None
    limit_column: int | None = None

    @property
    def sheet(self) -> Sheet:
        return self.timeline.sheet

    def __str__(self) -> str:
        return f"{self.name!r}{f' at {self.point!r}' if self.points else ''} in {self.sheet}"

    @property
    def point(self) -> str:
        return " ".join(self.points)

    def read(self, tag: Tag, blank: float | None = None) -> "ChannelCells":
        """In the order of time. A blank cell is no reading, unless `blank` gives it a value."""
        times, numbers = self.timeline.times(self.rows), self._numbers(self.column, tag.unit or self.unit)
        qualities = np.zeros(len(times), np.int8)
        for column in self.quality_columns:
            qualities = np.maximum(qualities, column.qualities if self.rows is None else column.qualities[self.rows])
        values, below = numbers.values, (numbers.censored == BELOW) | (qualities == Quality.BELOW_LIMIT.value)
        if self.limit_column is not None:
            values = np.where(below & ~(values > 0), self._numbers(self.limit_column).values, values)
        if blank is not None:
            values[~numbers.filled] = blank
        tests = {
            CellStatus.OTHER_UNIT: self._in_other_unit(tag.unit, numbers.filled),
            CellStatus.BAD_QUALITY: qualities == Quality.BAD.value,
            CellStatus.MISSING_CODE: np.isin(values, tag.missing),
            CellStatus.NOT_DETECTED: below & np.isnan(values),
            CellStatus.WORD: np.isnan(values),
            CellStatus.BELOW: below,
            CellStatus.ABOVE: (numbers.censored == ABOVE) | (qualities == Quality.ABOVE_RANGE.value),
        }
        statuses = np.zeros(len(times), np.int8)
        for status, holds in reversed(tests.items()):
            statuses[holds] = status
        values[below] *= tag.below_limit
        values[statuses >= CellStatus.NOT_DETECTED] = np.nan
        kept = (numbers.filled | below | (blank is not None)) & (times != NO_TIME)
        doubtful: Iterable[str] = (
            self._cells(self.column).filter(kept & (statuses == CellStatus.WORD)) if numbers.unread else []
        )
        unread = {cell: numbers.unread[cell] for cell in doubtful if cell in numbers.unread}
        times, values, statuses = times[kept], values[kept], statuses[kept]
        order = slice(None) if (times[1:] >= times[:-1]).all() else np.argsort(times, kind="stable")
        unit = numbers.unit or self.unit
        return ChannelCells(self, times[order], values[order], statuses[order], numbers.words, unit, unread)

    @cached_property
    def units(self) -> list[str]:
        """One spelling of each unit that its rows name."""
        if self.unit_column is None:
            return []
        cells = self._cells(self.unit_column).filter(self._cells(self.column).is_not_null()).drop_nulls()
        return list({unit_key(text): text for text in map(tidy_cell, cells.unique().sort()) if text}.values())

    def _cells(self, column: int) -> pl.Series:
        return self.sheet.columns[column] if self.rows is None else self.sheet.columns[column].gather(self.rows)

    def _numbers(self, column: int, unit: str = "") -> Numbers:
        site = self.timeline.site
        return self.sheet.numbers(column, self.sheet.settings.decimal or site.decimal, self.rows, site.qualifiers, unit)

    def _in_other_unit(self, wanted: str, filled: Bools) -> Bools:
        if self.unit_column is None:
            return np.zeros_like(filled)
        cells = self._cells(self.unit_column)
        units = {text: unit_key(text) for text in cells.filter(filled).drop_nulls().unique().sort() if fold(text)}
        if len(set(units.values())) <= 1:
            return np.zeros_like(filled)
        if unit_key(wanted) not in units.values():
            raise OutfallError(f"{self} comes in {' and '.join(self.units)}; set the tag's unit to the one to use")
        others = [text for text, unit in units.items() if unit != unit_key(wanted)]
        return cells.is_in(others).fill_null(False).to_numpy()


@dataclass
class ChannelCells:
    """A channel's cells, in order of time."""

    channel: Channel
    times: Ints
    values: Floats
    statuses: Ints
    words: list[str]
    unit: str
    unread: dict[str, str]  # as in `Numbers`
