"""Linear equations between inputs. Each is a row of a factor for every input, and then the total."""

import numpy as np
from scipy.linalg import null_space

from outfall.engine.blocks import Floats, Ints
from outfall_training.study.trials import Column, Trials

_EXACT = 1e-7
_SPARE_TRIALS = 3  # beyond the number of inputs; with fewer, some sum always holds by chance


def find_sums(trials: Trials) -> Floats:
    """Those that hold exactly in every trial, such as parts that add up to 100."""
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


def describe(equation: Floats, inputs: list[Column]) -> str:
    def side(factors: Floats, constant: float) -> str:
        terms = [f"{f:.6g} * {c.name}".removeprefix("1 * ") for f, c in zip(factors, inputs, strict=True) if f > 0]
        return " + ".join(terms + [f"{constant:.6g}"] * bool(constant > 0)) or "0"

    return f"{side(equation[:-1], -equation[-1])} = {side(-equation[:-1], equation[-1])}"
