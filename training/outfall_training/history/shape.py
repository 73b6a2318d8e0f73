"""Whether a table is long, and which of its columns hold the names, the sample points and the values.

Headings settle it where they are known words. Otherwise the rows do, in any language: times repeat, a few columns of
repeating words tell the rows of one time apart, and one column of numbers varies within what those words name.
"""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from outfall.errors import OutfallError
from outfall.units import is_unit
from outfall.values import parse_quality
from outfall_training.history import roles
from outfall_training.history.timeline import Timeline
from outfall_training.tables.header import NUMBER

_STREAM = re.compile("influent|effluent|inlet|outlet|zulauf|ablauf", re.IGNORECASE)
_SHARED = 1.3  # readings for each time; a few corrections or a repeated hour also share times
_BOUNDS = {"<", ">", "=", "<=", ">=", "≤", "≥"}


@dataclass
class LongColumns:
    names: list[int]  # the first names a series, and the others give it further names
    values: list[int]  # a series takes the first that it fills
    unit: int | None
    limit: int | None
    remarks: list[int]  # what looks like a qualifier of the value, though its heading is no usual one


class Shape:
    """`long` is None for a wide table. In both layouts, `points` split each quantity into a series for each."""

    def __init__(self, timeline: Timeline, free: list[int]) -> None:
        self._timeline, self._free = timeline, free
        self._sheet = sheet = timeline.sheet
        self.numeric = [column for column in free if any(map(NUMBER.fullmatch, sheet.samples[column]))]
        self._textual = [column for column in free if column not in self.numeric and sheet.samples[column]]
        self.points: list[int] = []
        self.long = self._find()
        if sheet.settings.points is not None:
            self.points = [sheet.find(name) for name in sheet.settings.points]

    def _find(self) -> LongColumns | None:
        sheet, chosen = self._sheet, self._sheet.settings
        values = [sheet.find(chosen.value)] if chosen.value else roles.having(sheet, roles.VALUE, self._free)
        names = self._headed_names(bool(values))
        if chosen.name:
            names = [sheet.find(chosen.name), *(c for c in names if c != sheet.find(chosen.name))]
        self.points = points = self._headed_points(names, bool(names or not values))
        marks = roles.having(sheet, roles.QUALITY, self.numeric)
        readings = [column for column in self.numeric if column not in names + points + marks]
        most_varied = sorted(readings, key=lambda column: -len(set(sheet.samples[column])))
        separating = self._separating(names[:1] + points, (values or most_varied)[:1])
        if separating and not names:
            names = self._name_by_shape(separating, values, readings)
        if not names and values and len(readings) <= 1:
            names = points[-1:]
        if names and not values and (value := self._value(readings, names[:1] + points + separating)) is not None:
            values = [value]
        if not (names and values) or chosen.layout in ("wide", "sideways"):
            if chosen.layout == "long" or chosen.name or chosen.value:
                raise OutfallError(f"{sheet}: name the columns of this long table, as `name` and `value` under [files]")
            self.points = points + separating + [c for c in names[:1] if self._separates([c, *points])]
            return None
        facets = self._best_of_each(roles.ending_in(sheet, roles.FACET, self._textual + self._codes))
        points = [column for column in dict.fromkeys(points + facets) if column not in names]
        unit = sheet.find(chosen.unit) if chosen.unit else self._unit(values[0], names + points)
        keys = names[:1] + points + ([] if unit is None else [unit])
        self.points = points + self._separating(keys, values[:1])
        names += [c for c in self._codes if c not in names + self.points + values and self._renames(c, names[0])]
        return LongColumns(names, values, unit, self._limit(), self._remarks(values[0]))

    @cached_property
    def _codes(self) -> list[int]:
        """Numbers that may identify something, as opposed to a column of readings that is called Sensor."""
        samples = self._sheet.samples
        return [c for c in self.numeric if all(re.fullmatch(r"\d+|.*[^\d.,e+-].*", cell) for cell in samples[c])]

    def _headed_names(self, has_value: bool) -> list[int]:
        sheet, textual = self._sheet, self._textual
        names = roles.having(sheet, roles.NAME, textual) + roles.ending_in(sheet, roles.ANALYTE, textual)
        names += roles.having(sheet, roles.VAGUE_NAME if has_value else [], textual)
        names += roles.having(sheet, roles.NAME[:3] + roles.IDENTIFIER, self._codes)  # a tag, variable or parameter
        return list(
            dict.fromkeys(names + roles.ending_in(sheet, roles.ANALYTE, self._codes if names or has_value else []))
        )

    def _headed_points(self, names: list[int], by_content: bool) -> list[int]:
        sheet, named = self._sheet, [column for column in self._textual + self._codes if column not in names]
        points = roles.having(sheet, roles.POINT, named)
        others = roles.ending_in(sheet, roles.PLACE, [c for c in named if c not in points] if names else [])
        points += [c for c in self._best_of_each(others) if not any(self._renames(c, point) for point in points)]
        return points + [c for c in self._textual if by_content and c not in names + points and self._names_streams(c)]

    def _names_streams(self, column: int) -> bool:
        cells, whole = self._sheet.samples[column], self._sheet.columns[column]
        is_full = whole.null_count() * 2 < len(whole)
        return is_full and sum(bool(_STREAM.search(cell)) for cell in cells) * 2 > len(cells) >= len(set(cells)) * 2 > 2

    def _best_of_each(self, columns: list[int]) -> list[int]:
        """One column of a code and its description."""
        stems = {roles.stem(self._sheet.headings[column])[:2]: column for column in reversed(columns)}
        return sorted(stems.values())

    def _distinct(self, *columns: int, timed: bool = True) -> int:
        cells = [self._sheet.columns[column].rename(str(column)) for column in set(columns)]
        return pl.DataFrame([self._timeline.text.rename("time"), *cells] if timed else cells).hash_rows().n_unique()

    def _renames(self, column: int, other: int) -> bool:
        """Whether two columns name the same things."""
        counts = {self._sheet.columns[one].n_unique() for one in (column, other)}
        return counts == {self._distinct(column, other, timed=False)} != {1}

    def _separates(self, keys: list[int]) -> bool:
        return self._distinct(*keys) >= self._distinct() * _SHARED

    def _separating(self, keys: list[int], value: list[int]) -> list[int]:
        """The fewest columns of repeating words, under any heading, that tell apart rows which share their time."""
        sheet = self._sheet
        notes = roles.having(sheet, roles.QUALITY + roles.UNIT, self._textual)
        words = [
            c
            for c in self._textual
            if c not in keys + notes and len(set(sheet.samples[c])) > 1 and not self._is_mark(c)
        ]
        if not (value and (words or keys)):
            return []
        codes = [
            c
            for c in self._codes
            if c not in keys + value
            and 1 < len(set(sheet.samples[c])) < 30
            and not roles.has(sheet.headings[c], roles.QUALITY)
        ]
        if not (words or codes):
            return []
        stamps, readings = self._distinct(*keys), self._distinct(*keys, *value)
        sizes = {column: sheet.columns[column].n_unique() for column in words + codes}
        words = sorted(
            (c for c in words if sizes[c] <= max(stamps, readings / 2)), key=lambda c: (self._holds_units(c), sizes[c])
        )
        found: list[int] = []
        while readings >= stamps * _SHARED:
            # Numbers separate only beside words, and only if they take no more values than it needs.
            few = (
                [c for c in codes if sizes[c] <= readings / stamps + 1 and sizes[c] * 3 <= readings]
                if keys or found
                else []
            )
            counts = {column: self._distinct(*keys, *found, column) for column in words + few}
            best = max(counts, key=counts.__getitem__, default=None)
            if best is None or counts[best] < stamps * _SHARED:
                break
            found, stamps = [*found, best], counts[best]
            readings = self._distinct(*keys, *found, *value)
        return found if stamps >= readings * 0.9 else []

    def _name_by_shape(self, keys: list[int], values: list[int], readings: list[int]) -> list[int]:
        """None if several things are measured in each row, so that the keys are places.

        Of several keys, the name is the one within which the values differ least: a place matters less.
        """
        has_units = any(self._sheet.columns[column].n_unique() > 1 for column in self._unit_columns)
        value = values[0] if values else self._value(readings, keys)
        if value is None or (readings[1:] and self._measured(readings, keys)[1:] and not has_units):
            return []
        if not keys[1:]:
            return keys
        ranks = pl.Series(self._sheet.numbers(value, ".").values, nan_to_null=True).rank().cast(pl.Float64)

        def spread(key: int) -> float:
            table = pl.DataFrame({"key": self._sheet.columns[key], "rank": ranks})
            return float(table.select((pl.col("rank") - pl.col("rank").mean().over("key")).abs().sum()).item())

        return [min([key for key in keys if key in self._textual] or keys, key=spread)]

    def _measured(self, readings: list[int], keys: list[int]) -> list[int]:
        """Leaves out identifiers, limits, and what is the same all through a series, such as a code or a position."""
        sheet = self._sheet
        measured = [c for c in readings if c not in keys and not roles.is_about_a_value(sheet.headings[c])]
        if not (keys and measured[1:]):
            return measured
        series, times = self._distinct(*keys, timed=False), self._distinct()

        def is_bookkeeping(column: int) -> bool:
            is_code = column in self._codes and len(set(sheet.samples[column])) > 1
            if self._distinct(*keys, column, timed=False) == series:
                return is_code or bool(self._unit_columns)
            is_of_sample = self._distinct(column) == times < self._distinct(*keys)
            return is_code and (is_of_sample or self._counts_rows(column))

        return [column for column in measured if not is_bookkeeping(column)] or measured

    def _counts_rows(self, column: int) -> bool:
        numbers = self._sheet.columns[column].cast(pl.Int64, strict=False).drop_nulls().to_numpy()
        return len(numbers) > 3 and bool((np.diff(numbers) == 1).all())

    @cached_property
    def _unit_columns(self) -> list[int]:
        return [column for column in self._textual if self._holds_units(column)]

    def _value(self, readings: list[int], keys: list[int]) -> int | None:
        """The only column of measurements; or else, beside a column of units, the one that is headed or placed so."""
        measured = self._measured(readings, keys) if readings[1:] else readings
        units = self._unit_columns
        if len(measured) <= 1 or not units:
            return measured[0] if len(measured) == 1 else None
        headed = roles.mentioning(self._sheet, roles.VALUE, measured)
        before_unit = [column for column in measured if column + 1 in units] or [c for c in measured if c - 1 in units]
        if headed:  # a longer heading says that the value was converted or derived
            return min(headed, key=lambda column: len(self._sheet.headings[column].text))
        return before_unit[0] if len(before_unit) == 1 else None

    def _holds_units(self, column: int) -> bool:
        cells = self._sheet.samples[column]
        return sum(len(cell) > 1 and is_unit(cell) for cell in cells) * 3 >= len(cells) and "/" in "".join(cells)

    def _is_mark(self, column: int) -> bool:
        return set(self._sheet.samples[column]) <= _BOUNDS

    def _unit(self, value: int, taken: list[int]) -> int | None:
        """Agencies give the units of depths and limits too. The value's is the nearest."""
        sheet, others = self._sheet, [column for column in self._free if column not in taken and column != value]
        headed = roles.having(sheet, roles.UNIT, others) + roles.ending_in(
            sheet, roles.UNIT, set(others) & set(self._textual)
        )
        found = headed + [column for column in self._unit_columns if column in others]
        found = [column for column in found if "limit" not in roles.bare(sheet.headings[column].text)]
        return min(
            found,
            key=lambda c: (roles.is_code(sheet.headings[c]) and abs(c - value) > 1, abs(c - value - 0.5), -c),
            default=None,
        )

    def _limit(self) -> int | None:
        headed = roles.having(self._sheet, roles.LIMIT, self._free)
        return next(iter(headed + roles.mentioning(self._sheet, roles.DETECTION, self.numeric)), None)

    def _remarks(self, value: int) -> list[int]:
        sheet, usual = self._sheet, roles.having(self._sheet, roles.QUALITY, self._free)
        others = [c for c in self._textual if c not in usual and "limit" not in roles.bare(sheet.headings[c].text)]
        headed = roles.mentioning(sheet, roles.REMARK, others)
        return [
            c
            for c in others
            if (c in headed and any(map(parse_quality, set(sheet.samples[c]))))
            or (self._is_mark(c) and abs(c - value) <= 2)
        ]
