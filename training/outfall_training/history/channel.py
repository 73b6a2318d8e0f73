"""One measured quantity in one sheet, whatever the sheet's layout."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from outfall.engine.blocks import Bools, Floats, Ints
from outfall.errors import OutfallError
from outfall.site import Tag
from outfall.units import unit_key
from outfall.values import ABOVE, BELOW, Quality
from outfall_training.history.quality import QualityColumn
from outfall_training.history.record import Kind
from outfall_training.history.timeline import NEVER, Timeline
from outfall_training.tables import Numbers, Sheet, fold


@dataclass(eq=False)
class Channel:
    name: str
    aliases: list[str]  # what else a site file may call it
    unit: str
    points: list[str]  # where it was sampled, or the group that its heading stands under
    timeline: Timeline
    column: int
    rows: pl.Series | None = None  # None: all
    qualities: list[QualityColumn] = field(default_factory=list)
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

    def read(self, tag: Tag, blank: float | None = None) -> "Readings":
        """In the order of time. A blank cell is no reading, unless `blank` gives it a value."""
        times, numbers = self.timeline.times(self.rows), self._numbers(self.column)
        verdicts = np.zeros(len(times), np.int8)
        for quality in self.qualities:
            verdicts = np.maximum(verdicts, quality.verdicts if self.rows is None else quality.verdicts[self.rows])
        values, below = numbers.values, (numbers.censored == BELOW) | (verdicts == Quality.BELOW_LIMIT.value)
        if self.limit_column is not None:
            values = np.where(below & ~(values > 0), self._numbers(self.limit_column).values, values)
        if blank is not None:
            values[~numbers.filled] = blank
        tests = {
            Kind.OTHER_UNIT: self._in_other_unit(tag.unit, numbers.filled),
            Kind.BAD_QUALITY: verdicts == Quality.BAD.value,
            Kind.MISSING_CODE: np.isin(values, tag.missing),
            Kind.NOT_DETECTED: below & np.isnan(values),
            Kind.WORD: np.isnan(values),
            Kind.BELOW: below,
            Kind.ABOVE: (numbers.censored == ABOVE) | (verdicts == Quality.ABOVE_RANGE.value),
        }
        kinds = np.zeros(len(times), np.int8)
        for kind, holds in reversed(tests.items()):
            kinds[holds] = kind
        values[below] *= tag.below_limit
        values[kinds >= Kind.NOT_DETECTED] = np.nan
        kept = (numbers.filled | below | (blank is not None)) & (times != NEVER)
        times, values, kinds = times[kept], values[kept], kinds[kept]
        order = slice(None) if (times[1:] >= times[:-1]).all() else np.argsort(times, kind="stable")
        return Readings(self, times[order], values[order], kinds[order], numbers.words, numbers.unit or self.unit)

    def _numbers(self, column: int) -> Numbers:
        return self.sheet.numbers(column, self.timeline.conventions.decimal, self.rows)

    def _in_other_unit(self, wanted: str, filled: Bools) -> Bools:
        if self.unit_column is None:
            return np.zeros_like(filled)
        cells = self.sheet.columns[self.unit_column]
        cells = cells if self.rows is None else cells.gather(self.rows)
        units = {text: unit_key(text) for text in cells.filter(filled).drop_nulls().unique().sort() if fold(text)}
        if len(set(units.values())) <= 1:
            return np.zeros_like(filled)
        if unit_key(wanted) not in units.values():
            raise OutfallError(f"{self} comes in {' and '.join(units)}; set the tag's unit to the one to use")
        others = [text for text, unit in units.items() if unit != unit_key(wanted)]
        return cells.is_in(others).fill_null(False).to_numpy()


@dataclass
class Readings:
    channel: Channel
    times: Ints
    values: Floats
    kinds: Ints
    words: list[str]
    unit: str
