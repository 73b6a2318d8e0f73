"""The settings that may be proposed: those that meet the conditions, and that the trials support."""

import numpy as np

from outfall.engine.blocks import Floats
from outfall.errors import OutfallError
from outfall_training.study.conditions import Conditions
from outfall_training.study.saved import Forecast
from outfall_training.study.sums import describe, find_sums, resolutions, solve_for
from outfall_training.study.trials import Trials

_SLACK = 1e-9  # of a range, for rounding


class Space:
    def __init__(self, trials: Trials, conditions: Conditions) -> None:
        self._trials, self._conditions, self._steps = trials, conditions, resolutions(trials)
        inputs = len(trials.inputs)
        self._lowest, self._highest = np.nanmin(trials.settings, axis=0), np.nanmax(trials.settings, axis=0)
        self._spans = np.append(self._highest - self._lowest, np.nanstd(trials.results, axis=0))
        found = find_sums(trials)
        self.found_sums = [describe(equation, trials.inputs) for equation in found]
        given = [np.append(one.factors[:inputs], one.total) for one in conditions.linear if one.is_equation]
        # The finest inputs follow from the others, so that whole numbers stay whole.
        self._sums, self._solved = solve_for(np.vstack([found, *given]), np.argsort(self._steps, kind="stable"))
        if len(self._sums) > len(self._solved):
            also = f", or with what holds in every trial: {'; '.join(self.found_sums)}" * bool(self.found_sums)
            raise OutfallError(f"the equations of --where are at odds with each other{also}. Drop or mend one")
        self._level_ranges = {place: self._ranges_by_level(place) for place in conditions.allowed}

    def settle(self, settings: Floats, random: np.random.Generator) -> Floats:
        """Fills gaps, rounds as the trials do, keeps to their ranges and the allowed levels, and makes sums hold."""
        settings = np.where(np.isnan(settings), np.nanmedian(self._trials.settings, axis=0), settings)
        settings = (np.round(settings / self._steps) * self._steps).clip(self._lowest, self._highest)
        for place, allowed in self._conditions.allowed.items():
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
        return self.settle(children + moved * sizes * random.normal(size=parents.shape), random)

    def faults(self, settings: Floats, forecast: Forecast) -> dict[str, Floats]:
        """By requirement, how far each row is from meeting it."""
        values, faults = np.hstack((settings, forecast.value)), dict[str, Floats]()
        for one in self._conditions.linear:
            excess = (values @ one.factors - one.total) / (np.abs(one.factors) @ self._spans)
            faults[one.text] = np.maximum(excess, faults.get(one.text, 0))
        for place in np.flatnonzero(self._trials.is_numeric).tolist():
            name, lowest, highest = self._trials.inputs[place].name, self._lowest[place], self._highest[place]
            outside = np.maximum(lowest - settings[:, place], settings[:, place] - highest)
            faults[f"{name} from {lowest:g} to {highest:g}, as in the trials"] = outside / self._spans[place]
        for place, (lowest, highest) in self._level_ranges.items():
            levels = settings[:, place].astype(int)
            outside = np.fmax(lowest[levels] - settings, settings - highest[levels]) / self._spans[: settings.shape[1]]
            worst = np.fmax.reduce(outside, axis=1, initial=0)
            faults[f"values that were tried with the same {self._trials.inputs[place].name}"] = worst
        faults["staying near a real trial"] = forecast.distance - 1
        return {requirement: np.where(fault > _SLACK, fault, 0) for requirement, fault in faults.items()}

    def _ranges_by_level(self, place: int) -> tuple[Floats, Floats]:
        """Of the numeric inputs, and NaN for the others. They rule out 2% of no additive."""
        codes = self._trials.settings[:, place]
        numbers = np.where(self._trials.is_numeric, self._trials.settings, np.nan)
        by_level = [numbers[codes == level] for level in range(len(self._trials.inputs[place].levels))]
        return np.array([np.fmin.reduce(rows) for rows in by_level]), np.array([np.fmax.reduce(r) for r in by_level])
