"""What `optimize --where` takes: bounds, fixed inputs, sums and levels."""

import re
from itertools import pairwise

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Bools, Floats
from outfall.errors import OutfallError, suggest
from outfall_training.study.trials import Column, Trials

_COMPARISON = re.compile(r"\s*(<=?|>=?|≤|≥|==?)\s*")
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_LONGEST = 5000


class Condition(Struct, frozen=True):
    """factors · (inputs, then targets) is at most `total`, or equals it."""

    text: str
    factors: Floats
    total: float
    is_equation: bool


class Conditions:
    def __init__(self, trials: Trials, texts: list[str]) -> None:
        self._columns, self._inputs = [*trials.inputs, *trials.targets], len(trials.inputs)
        self._names = sorted(enumerate(self._columns), key=lambda pair: -len(pair[1].name))
        self.linear: list[Condition] = []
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
            self.linear.append(Condition(text, difference[:-1], -float(difference[-1]), sign == "="))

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


def _pattern(column: Column) -> str:
    return re.escape(column.name) + (rf"(?: ?[(\[]{re.escape(column.unit)}[)\]])?" if column.unit else "")
