"""Tags that are computed from others.

One with a sensor among its inputs is worked out at every scan, from the values that passed the sensor checks, and for
late readings under their own times. One of lab tags alone is itself a lab tag: its results are paired by sampling day.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial, reduce
from math import isclose
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from outfall.engine.blocks import Block, Bools, Fault, Floats, LateReadings, Mark, Revealed, Scans
from outfall.readings import LabResult
from outfall.site import Site
from outfall.site.formula import Expression, parse_formula
from outfall.times import to_datetime

_DAYS_KEPT = 800  # of each lab formula's inputs: as long as a year's limit takes corrections
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": lambda base, exponent: np.power(base, exponent) + 0 * (base + exponent),  # numpy has NaN ** 0 as 1
    "abs": np.abs,
    "log10": np.log10,
    "min": lambda *values: reduce(np.minimum, values),
    "max": lambda *values: reduce(np.maximum, values),
    "mean": lambda *values: sum(values) / len(values),
    "first": lambda *values: reduce(lambda found, other: np.where(np.isnan(found), other, found), values),
}


def evaluate(formula: str, values: Mapping[str, Any]) -> Floats:
    """NaN where an input is, and where any part has no value, as after a division by zero."""

    def value_of(expression: Expression) -> Any:
        if isinstance(expression, float | str):
            return values[expression] if isinstance(expression, str) else np.float64(expression)
        found = _OPERATIONS[expression.name](*map(value_of, expression.operands))
        return np.where(np.isinf(found), np.nan, found)

    with np.errstate(all="ignore"):
        return np.array(value_of(parse_formula(formula)), float)


SamplingDay = dict[str, dict[int, LabResult]]  # by tag and sampling time, the formula's own among them


class FormulaState(Struct):
    days: dict[str, dict[int, SamplingDay]] = {}  # by lab formula, and the day's ordinal
    undefined: set[str] = set()  # the lab formulas whose last pairing had no value


class Formulas:
    def __init__(self, site: Site) -> None:
        self._site, self._columns = site, {name: column for column, name in enumerate(site.tags)}
        self._of_labs = [name for name in site.formulas() if site.is_lab(name)]
        self._of_sensors = [name for name in site.formulas() if not site.is_lab(name)]
        self._own, self._inputs = (
            site.columns(site.formulas()),
            {name: site.inputs_of(name) for name in site.formulas()},
        )
        self._undefined: dict[str, Bools] = {}  # the rows of the block in hand in which a lab formula is

    def prepare(self, state: FormulaState, block: Block) -> Block:
        """Adds the lab formulas' results. A formula's recorded values give way, since it may have been edited."""
        block.values[:, self._own], block.marks[:, self._own] = np.nan, Mark.NONE
        self._undefined = {name: np.full(len(block), name in state.undefined) for name in self._of_labs}
        labs = []
        for lab in (lab for lab in block.labs if not self._site.tags[lab.result.tag].formula):
            labs += [Revealed(lab.row, one) for one in self.derive(state, lab.result)]
            for name, rows in self._undefined.items():
                rows[lab.row :] = name in state.undefined
        return replace(block, labs=labs) if block.labs else block

    def derive(self, state: FormulaState, result: LabResult) -> list[LabResult]:
        """The result, and then those that it makes, corrects or withdraws."""
        results = [result]
        for name in self._of_labs:
            for one in [one for one in results if one.tag in self._inputs[name]]:
                results += self._pair(state, name, one)
        return results

    def apply(self, scans: Scans) -> Scans:
        """The block's own columns are filled in too, so that the journal has the formulas' values."""
        arrays = ("values", "measured", "held", "faults", "marks", "age", "interval", "stale_after")
        scans = replace(scans, **{name: getattr(scans, name).copy() for name in arrays})
        is_read = scans.block.weights > 0
        for name in self._of_sensors:
            self._fill(name, scans, is_read)
        for name, is_undefined in self._undefined.items():
            column, has_input = self._columns[name], ~np.isnan(scans.values[:, self._input_columns(name)]).all(axis=1)
            is_unpaired = has_input & np.isnan(scans.values[:, column])
            scans.faults[:, column] = np.where(is_undefined, Fault.UNDEFINED, is_unpaired * Fault.NO_INPUT)
        if scans.late_paused is not None:
            late = self._with_late_values(scans, scans.block.late_readings[~scans.late_paused])
            scans = replace(
                scans, block=replace(scans.block, late=late.tobytes()), late_paused=np.zeros(len(late), bool)
            )
        return replace(scans, is_calm=scans.is_calm and not scans.faults.any())

    def _fill(self, name: str, scans: Scans, is_read: Any) -> None:
        """It has a reading of its own in each scan in which an input has."""
        site, block, column = self._site, scans.block, self._columns[name]
        inputs, (low, high) = self._input_columns(name), site.tags[name].bounds
        sensors = [self._columns[tag] for tag in self._inputs[name] if not site.is_lab(tag)]
        values = self._evaluate(name, lambda tag: scans.values[:, self._columns[tag]])
        causes = (
            (scans.faults[:, inputs] == Fault.MAINTENANCE).any(axis=1),
            np.isnan(scans.values[:, inputs]).any(axis=1),
            np.isnan(values),
        )
        is_good = (values >= low) & (values <= high)
        faults = np.select(causes, (Fault.MAINTENANCE, Fault.NO_INPUT, Fault.UNDEFINED), Fault.OUT_OF_RANGE)
        scans.faults[:, column], is_read[:, column] = faults * ~is_good, is_read[:, sensors].any(axis=1)
        scans.marks[:, column] = np.select([values > high, values < low], [Mark.OVER_RANGE, Mark.UNDER_RANGE])
        scans.values[:, column] = scans.held[:, column] = np.where(is_good, values, np.nan)
        is_new = is_good & ~np.isnan(scans.measured[:, sensors]).all(axis=1)
        scans.measured[:, column] = block.values[:, column] = np.where(is_new, values, np.nan)
        block.marks[:, column] = np.where(is_read[:, column], scans.marks[:, column], is_new * Mark.CARRIED)
        if block.counts is not None:
            block.counts[:, column] = is_new & is_read[:, column]
        scans.age[:, column], scans.interval[:, column] = (
            one[:, sensors].min(axis=1) for one in (scans.age, scans.interval)
        )
        scans.stale_after[:, column] = scans.stale_after[:, sensors].max(axis=1)

    def _with_late_values(self, scans: Scans, late: LateReadings) -> LateReadings:
        """An input with no late reading before a time has its present value, unless that time is too long ago."""
        late = np.sort(late[~np.isin(late["column"], self._own)], order="time")
        for name in self._of_sensors:
            theirs, (low, high) = late[np.isin(late["column"], self._input_columns(name))], self._site.tags[name].bounds
            own = theirs[np.unique(theirs["time"], return_index=True)[1]]
            own["value"] = values = self._evaluate(name, partial(self._as_of, scans, late, own["time"]))
            own["column"] = self._columns[name]
            own["mark"] = np.select([values > high, values < low], [Mark.OVER_RANGE, Mark.UNDER_RANGE])
            late = np.sort(np.concatenate([late, own[~np.isnan(values)]]), order="time")
        return late

    def _as_of(self, scans: Scans, late: LateReadings, times: Any, name: str) -> Floats:
        tag, column = self._site.tags[name], self._columns[name]
        own, longest = late[late["column"] == column], scans.stale_after[0, column]
        values = np.append(
            scans.values[0, column], np.where(np.isin(own["mark"], (Mark.NONE, Mark.AT_LEAST)), own["value"], np.nan)
        )
        rows = own["time"].searchsorted(times, "right")
        ages = np.abs(times - np.append(scans.block.start, own["time"])[rows])
        return np.where((ages <= longest) | tag.on_change | tag.is_lab, values[rows], np.nan)

    def _pair(self, state: FormulaState, name: str, result: LabResult) -> Iterable[LabResult]:
        """A result for each sample of the first input. Any other gives its own of that time, or else its day's mean."""
        site, days = self._site, state.days.setdefault(name, {})
        day = days.setdefault(to_datetime(result.sampled, site.zone).toordinal(), {})
        day.setdefault(result.tag, {})[result.sampled] = result
        if result.withdrawn:
            del day[result.tag][result.sampled]
            if not day[result.tag]:
                del day[result.tag]
            state.undefined.discard(name)
        if len(days) > _DAYS_KEPT:
            del days[next(iter(days))]
        inputs, own = self._inputs[name], day.setdefault(name, {})
        unfounded = set(own)  # after a correction, or when `first` no longer has to make do with a later input
        for sampled in next((day[tag] for tag in inputs if tag in day), ()):
            paired = {
                tag: [day[tag][sampled]] if sampled in day[tag] else list(day[tag].values())
                for tag in inputs
                if tag in day
            }
            value, censored = self._of_results(name, paired)
            if np.isnan(value):
                state.undefined.update([name] if len(paired) == len(inputs) else [])
                continue
            state.undefined.discard(name)
            unfounded.discard(sampled)
            if sampled not in own or (own[sampled].value, own[sampled].censored) != (value, censored):
                own[sampled] = LabResult(name, sampled, value, result.known, censored)
                yield own[sampled]
        for sampled in sorted(unfounded):
            yield replace(own.pop(sampled), known=result.known, withdrawn=True)

    def _of_results(self, name: str, paired: dict[str, list[LabResult]]) -> tuple[float, int]:
        """The value, and whether it is only a bound: it is if it moves with a `>x`, or is all made of `<x`."""
        tags = self._site.tags

        def value_if(read: Callable[[LabResult], float]) -> float:
            return float(self._evaluate(name, lambda tag: np.mean([*map(read, paired.get(tag, ()))] or [np.nan])))

        value = value_if(lambda one: one.value)
        if value_if(lambda one: one.value + (one.censored > 0)) > value:
            return value, 1
        at_limits = value_if(
            lambda one: one.value / (tags[one.tag].below_limit or 1) if one.censored < 0 else one.value
        )
        return value, -(at_limits > value and isclose(at_limits * tags[name].below_limit, value))

    def _input_columns(self, name: str) -> list[int]:
        return [self._columns[tag] for tag in self._inputs[name]]

    def _evaluate(self, name: str, values_of: Callable[[str], Any]) -> Floats:
        return evaluate(self._site.tags[name].formula or "", {tag: values_of(tag) for tag in self._inputs[name]})
