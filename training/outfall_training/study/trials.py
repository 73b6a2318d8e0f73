"""A table of trials: what was set, what was measured, and which equations hold between the inputs."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct
from scipy.linalg import null_space

from outfall.engine.blocks import Bools, Floats, Ints
from outfall.errors import OutfallError, suggest
from outfall_training.tables import fold

_EXACT = 1e-7  # a relative error that is only rounding
_SPARE_TRIALS = 3  # beyond the number of inputs; with fewer, some sum always holds by chance


class Variable(Struct, frozen=True):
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

    inputs: list[Variable]
    targets: list[Variable]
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


def find_column(name: str, columns: Sequence[Variable]) -> int | None:
    """By its name, with or without its unit, in any letter case."""
    for same in str, fold:
        for position, column in enumerate(columns):
            if same(name) in map(same, (column.name, column.label, f"{column.name} [{column.unit}]")):
                return position
    return None


def require_column(name: str, columns: Sequence[Variable], where: str, kind: str = "column") -> int:
    if (position := find_column(name, columns)) is None:
        raise OutfallError(f"{where}: there is no {kind} {name!r}; {suggest(name, (c.name for c in columns))}")
    return position


def find_sums(trials: Trials) -> Floats:
    """Linear equations that hold exactly in every trial, such as parts that add up to 100.

    They are the null space of the standardised inputs. Each is a row of a factor for every input, and then the total.
    """
    numeric = np.flatnonzero(trials.is_numeric)
    values = trials.settings[:, numeric]
    values = np.unique(values[~np.isnan(values).any(axis=1)], axis=0)
    numeric, values = numeric[varies := (values != values[:1]).any(axis=0)], values[:, varies]
    if not len(numeric) or len(values) < len(numeric) + _SPARE_TRIALS:
        return np.empty((0, len(trials.inputs) + 1))
    centre, spread = values.mean(axis=0), values.std(axis=0)
    factors = null_space(np.linalg.qr((values - centre) / spread, mode="r"), rcond=_EXACT).T
    factors = np.where(np.abs(factors) > _EXACT, factors / spread, 0)
    sums = np.zeros((len(factors), len(trials.inputs) + 1))
    sums[:, numeric], sums[:, -1] = factors, factors @ centre
    return solve_for(sums, np.argsort(resolutions(trials), kind="stable"))[0]


def solve_for(sums: Floats, preferred: Ints) -> tuple[Floats, list[int]]:
    """Gauss-Jordan elimination. Returns the sums, and the input that each now gives in terms of the free ones.

    A sum beyond those has no factors left, so it cannot hold.
    """
    sums, solved = sums / np.abs(sums[:, :-1]).max(axis=1, keepdims=True), list[int]()
    for place in preferred.tolist():
        done = len(solved)
        if done < len(sums) and abs(sums[pivot := done + np.abs(sums[done:, place]).argmax(), place]) > _EXACT:
            row = sums[pivot] / sums[pivot, place]
            sums[pivot] = sums[done]
            sums -= np.outer(sums[:, place], row)
            sums[done] = row
            solved.append(place)
    sums[np.abs(sums) < _EXACT**2 * 1e4] = 0
    return sums[(np.arange(len(sums)) < len(solved)) | (np.abs(sums[:, -1]) > 1e-6)], solved


def resolutions(trials: Trials) -> Floats:
    """For each input, the last decimal place that the trials use, but at most four digits of its range."""
    found = []
    for values in trials.settings.T:
        values = values[~np.isnan(values)]
        finest = int(np.floor(np.log10(np.ptp(values) or 1))) - 3
        steps = 10.0 ** np.arange(max(finest, 0), finest - 1, -1)
        fitting = (step for step in steps if np.allclose(np.round(values / step) * step, values, 0, steps[-1] / 1e3))
        found.append(next(fitting, steps[-1]))
    return np.array(found)


def describe_sum(equation: Floats, inputs: list[Variable]) -> str:
    def side(factors: Floats, constant: float) -> str:
        terms = [f"{f:.6g} * {c.name}".removeprefix("1 * ") for f, c in zip(factors, inputs, strict=True) if f > 0]
        return " + ".join(terms + [f"{constant:.6g}"] * bool(constant > 0)) or "0"

    return f"{side(equation[:-1], -equation[-1])} = {side(-equation[:-1], equation[-1])}"
