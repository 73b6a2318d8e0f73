"""The settings that may be proposed: those that meet the constraints, and that the trials support."""

import re
from itertools import pairwise

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Bools, Floats
from outfall.errors import OutfallError, suggest
from outfall_training.study.model import Outcomes
from outfall_training.study.trials import Trials, Variable, describe_sum, find_sums, resolutions, solve_for

_COMPARISON = re.compile(r"\s*(<=?|>=?|≤|≥|==?)\s*")
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_LONGEST = 5000  # characters in a constraint, as parsing takes time for each column at each term

_SLACK = 1e-9  # of a range, for rounding


class LinearConstraint(Struct, frozen=True):
    """factors · (inputs, then targets) is at most `total`, or equals it."""

    text: str
    factors: Floats
    total: float
    is_equation: bool


class Constraints:
    """What `optimize --where` takes: bounds, fixed inputs, sums and levels."""

    def __init__(self, trials: Trials, texts: list[str]) -> None:
        self._columns, self._inputs = [*trials.inputs, *trials.targets], len(trials.inputs)
        self._names = sorted(enumerate(self._columns), key=lambda pair: -len(pair[1].name))
        self.linear: list[LinearConstraint] = []
        self.allowed: dict[int, Bools] = {  # by categorical input, for each level
            place: np.ones(len(column.levels), bool) for place, column in enumerate(trials.inputs) if column.levels
        }
        for text in texts:
            if len(text) > _LONGEST:
                raise OutfallError(f"--where takes at most {_LONGEST:,} characters")
            if not self._add_levels(text.strip()):
                self._add_linear(text.strip())

    def _add_levels(self, text: str) -> bool:
        """As in `additive = A or B`, and `additive != C`."""
        for place in self.allowed:
            column = self._columns[place]
            if match := re.fullmatch(rf"{_pattern(column)}\s*(!=|==?)\s*(.+)", text, re.IGNORECASE):
                words = [match[2]] if match[2] in column.levels else match[2].split(" or ")
                named = np.isin(range(len(column.levels)), [column.level(word, f"--where {text!r}") for word in words])
                self.allowed[place] &= named != (match[1] == "!=")
                if not self.allowed[place].any():
                    raise OutfallError(f"--where {text!r} leaves no level of {column.name}; join levels with `or`")
                return True
        return False

    def _add_linear(self, text: str) -> None:
        position, sides, signs = 0, [], []
        while True:
            side, position = self._sum(text, position)
            sides.append(side)
            if not (comparison := _COMPARISON.match(text, position)):
                break
            signs.append(comparison[1][0])
            position = comparison.end()
        if position < len(text) or not signs:
            raise self._unreadable(text, position, "+, -, =, <= or >=")
        for sign, (left, right) in zip(signs, pairwise(sides), strict=True):
            difference = right - left if sign in ">≥" else left - right
            if not (difference[:-1].any() and np.isfinite(difference).all()):
                raise OutfallError(f"--where {text!r} must name a column, and hold only finite numbers")
            if sign == "=" and difference[self._inputs : -1].any():
                raise OutfallError(f"--where {text!r}: a prediction is never exact; give a range, as in 4 <= pH <= 5")
            self.linear.append(LinearConstraint(text, difference[:-1], -float(difference[-1]), sign == "="))

    def _sum(self, text: str, position: int) -> tuple[Floats, int]:
        """Its factors with the constant last, and where it ends."""
        factors, signs = np.zeros(len(self._columns) + 1), r"\s*([-+]?)\s*"
        while sign := re.compile(signs).match(text, position):
            place, factor, position = self._term(text, sign.end())
            factors[place] += -factor if sign[1] == "-" else factor
            signs = r"\s*([-+])\s*"
        return factors, position

    def _term(self, text: str, position: int) -> tuple[int, float, int]:
        for place, column in self._names:
            term = re.compile(rf"(?:({_NUMBER})\s*[*×]?\s*)??{_pattern(column)}(?!\w)", re.IGNORECASE)
            if match := term.match(text, position):
                if column.levels:
                    raise OutfallError(f'--where {text!r}: {column.name} has levels; write "{column.name} = LEVEL"')
                return place, float(match[1] or 1), match.end()
        if match := re.compile(_NUMBER, re.IGNORECASE).match(text, position):
            return -1, float(match[0]), match.end()
        raise self._unreadable(text, position, "a number or a column")

    def _unreadable(self, text: str, position: int, expected: str) -> OutfallError:
        rest = text[position:].strip()
        word = re.search(r"[^\W\d]\w*", rest)
        hint = suggest(word[0], (c.name for c in self._columns)) if word else 'write it like "a + 2.5 * b <= 10"'
        return OutfallError(f"--where {text!r}: expected {expected} at {repr(rest) if rest else 'the end'}; {hint}")


def _pattern(column: Variable) -> str:
    return re.escape(column.name) + (rf"(?: ?[(\[]{re.escape(column.unit)}[)\]])?" if column.unit else "")


class SearchSpace:
    def __init__(self, trials: Trials, constraints: Constraints) -> None:
        self._trials, self._constraints, self._steps = trials, constraints, resolutions(trials)
        inputs = len(trials.inputs)
        self._lowest, self._highest = np.nanmin(trials.settings, axis=0), np.nanmax(trials.settings, axis=0)
        self._spans = np.append(self._highest - self._lowest, np.nanstd(trials.results, axis=0))
        found = find_sums(trials)
        self.found_sums = [describe_sum(equation, trials.inputs) for equation in found]
        given = [np.append(one.factors[:inputs], one.total) for one in constraints.linear if one.is_equation]
        # The finest inputs follow from the others, so that whole numbers stay whole.
        self._sums, self._solved = solve_for(np.vstack([found, *given]), np.argsort(self._steps, kind="stable"))
        if len(self._sums) > len(self._solved):
            also = f", or with what holds in every trial: {'; '.join(self.found_sums)}" * bool(self.found_sums)
            raise OutfallError(f"the equations of --where are at odds with each other{also}. Drop or mend one")
        self._level_ranges = {place: self._ranges_by_level(place) for place in constraints.allowed}

    def repair(self, settings: Floats, random: np.random.Generator) -> Floats:
        """Fills gaps, rounds as the trials do, keeps to their ranges and the allowed levels, and makes sums hold."""
        settings = np.where(np.isnan(settings), np.nanmedian(self._trials.settings, axis=0), settings)
        settings = (np.round(settings / self._steps) * self._steps).clip(self._lowest, self._highest)
        for place, allowed in self._constraints.allowed.items():
            barred = ~allowed[settings[:, place].astype(int)]
            settings[barred, place] = random.choice(np.flatnonzero(allowed), barred.sum())
        for place, (lowest, highest) in self._level_ranges.items():
            levels = settings[:, place].astype(int)
            settings = np.fmin(np.fmax(settings, lowest[levels]), highest[levels])
        settings[:, self._solved] -= settings @ self._sums[:, :-1].T - self._sums[:, -1]
        tidy = 1e8 / self._steps
        return np.asarray(np.round(settings * tidy) / tidy + 0.0)

    def vary(self, parents: Floats, mates: Floats, random: np.random.Generator) -> Floats:
        """Each child takes some inputs from the mate, then moves a few, by a little or a lot."""
        count, width = parents.shape
        children = np.where(random.random(parents.shape) < random.choice([0, 0.3], (count, 1)), mates, parents)
        moved = random.random(parents.shape) < random.choice([1, 3], (count, 1)) / width
        sizes = np.maximum((self._highest - self._lowest) * 10 ** random.uniform(-2.5, -0.4, (count, 1)), self._steps)
        return self.repair(children + moved * sizes * random.normal(size=parents.shape), random)

    def violations(self, settings: Floats, estimates: Outcomes) -> dict[str, Floats]:
        """By requirement, how far each row is from meeting it."""
        values, violations = np.hstack((settings, estimates.value)), dict[str, Floats]()
        for one in self._constraints.linear:
            excess = (values @ one.factors - one.total) / (np.abs(one.factors) @ self._spans)
            violations[one.text] = np.maximum(excess, violations.get(one.text, 0))
        for place in np.flatnonzero(self._trials.is_numeric).tolist():
            name, lowest, highest = self._trials.inputs[place].name, self._lowest[place], self._highest[place]
            outside = np.maximum(lowest - settings[:, place], settings[:, place] - highest)
            violations[f"{name} from {lowest:g} to {highest:g}, as in the trials"] = outside / self._spans[place]
        for place, (lowest, highest) in self._level_ranges.items():
            levels = settings[:, place].astype(int)
            outside = np.fmax(lowest[levels] - settings, settings - highest[levels]) / self._spans[: settings.shape[1]]
            worst = np.fmax.reduce(outside, axis=1, initial=0)
            violations[f"values that were tried with the same {self._trials.inputs[place].name}"] = worst
        violations["staying near a real trial"] = estimates.distance - 1
        return {requirement: np.where(amount > _SLACK, amount, 0) for requirement, amount in violations.items()}

    def _ranges_by_level(self, place: int) -> tuple[Floats, Floats]:
        """Of the numeric inputs, and NaN for the others. They rule out a dose of 2% with the additive "none"."""
        codes = self._trials.settings[:, place]
        numbers = np.where(self._trials.is_numeric, self._trials.settings, np.nan)
        by_level = [numbers[codes == level] for level in range(len(self._trials.inputs[place].levels))]
        return np.array([np.fmin.reduce(rows) for rows in by_level]), np.array([np.fmax.reduce(r) for r in by_level])
