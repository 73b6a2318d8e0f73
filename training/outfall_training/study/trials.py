"""A table of trials: what was set, and what was measured."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Bools, Floats, Ints
from outfall.errors import OutfallError, suggest
from outfall_training.tables import fold


class Column(Struct, frozen=True):
    name: str
    unit: str = ""
    levels: tuple[str, ...] = ()  # of a categorical input, whose values are then positions in this

    @property
    def label(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name

    def level(self, text: str, where: str) -> int:
        for position, level in enumerate(self.levels):
            if fold(level) == fold(text):
                return position
        raise OutfallError(f"{where}: no trial had {self.name} {text!r}; {suggest(text, self.levels)}")

    def cells(self, values: Floats) -> list[str | float | None]:
        """Values as a person reads them."""
        return [None if np.isnan(v) else self.levels[int(v)] if self.levels else v for v in values.tolist()]


class Trials(Struct, frozen=True, dict=True):
    """`settings` has a column for each input, and `results` one for each target. NaN is a missing cell."""

    inputs: list[Column]
    targets: list[Column]
    names: list[str]
    settings: Floats
    results: Floats

    @cached_property
    def is_numeric(self) -> Bools:
        return np.array([not column.levels for column in self.inputs])

    @cached_property
    def groups(self) -> Ints:
        """Trials with identical inputs share a number."""
        return np.unique(np.nan_to_num(self.settings, nan=np.inf), axis=0, return_inverse=True)[1]

    def measured(self, target: int) -> Ints:
        return np.flatnonzero(~np.isnan(self.results[:, target]))


def find_column(name: str, columns: Sequence[Column]) -> int | None:
    """By its name, with or without its unit, in any letter case."""
    for same in str, fold:
        for position, column in enumerate(columns):
            if same(name) in map(same, (column.name, column.label, f"{column.name} [{column.unit}]")):
                return position
    return None


def require_column(name: str, columns: Sequence[Column], where: str, kind: str = "column") -> int:
    if (position := find_column(name, columns)) is None:
        raise OutfallError(f"{where}: there is no {kind} {name!r}; {suggest(name, (c.name for c in columns))}")
    return position
