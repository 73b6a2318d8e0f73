"""From signals to the table that a graph takes.

Each input is standardised, set aside if it is a lone outlier, imputed if it is missing, averaged over the sampler's
window if the target is a composite, compressed, and smoothed. The calendar is added last.
"""

import math
from functools import lru_cache
from itertools import pairwise
from typing import Self
from zoneinfo import ZoneInfo

import numpy as np
from msgspec import Struct, field

from outfall.engine.blocks import Bools, Floats, Ints, Signals
from outfall.engine.delays import LONG_AGO, changes, hold, streak
from outfall.engine.prediction.spec import Calendar, InputsSpec
from outfall.site import Site
from outfall.times import DAY, HOUR, MINUTE, WEEK, to_datetime

# These are in standard deviations.
SOFT_LIMIT = 12.0  # beyond it inputs are compressed, but never cut off; chosen to leave any real upset nearly linear
_IMPUTING_LIMIT = 10.0  # chosen: a reading beyond it is more likely a fault than news of the other inputs
_SUMMING_LIMIT = 1e3  # more would use up the precision of a composite's running sums
_OVERFLOW_LIMIT = 1e6  # more could overflow a graph

# Widths of the training range, beyond it. Chosen: lower ones catch smaller glitches, and delay more real jumps.
_FAR, _OUTLIER = 0.5, 1.0
_LONGEST_SET_ASIDE = 30 * MINUTE  # a tag that reports only changes may never send a second reading

_SAVED_SUMS = 96  # in a composite's window, which puts its start right to within 1% of its length
_TICK = 5 * MINUTE  # the calendar's resolution; every time zone's offset is a multiple of it
_FIRST_MONDAY = 4 * DAY


class ImputationState(Struct):
    last: Floats  # each input's last reading
    missing_for: Ints | None = None  # None: none is missing
    at_failure: Floats | None = None  # for each missing input, a row of every input's last reading before it failed


class CompositeState(Struct):
    """Running sums of the weighted inputs, with the sum of the weights last."""

    sums: Floats
    saved: Floats = field(name="marks")  # the sums as they stood at evenly spaced steps
    flow: float = field(name="weight", default=math.nan)  # the last one that was read


class InputsState(Struct):
    imputation: ImputationState | None = field(name="gaps", default=None)
    next_step: int | None = None
    averages: Floats | None = None  # a row for the inputs themselves, and one for each half-life
    composite: CompositeState | None = field(name="window", default=None)
    age: int = 0
    far_for: Ints | None = field(name="leaps", default=None)  # see `_input_outliers`; None: no input is far out


class Outage(Struct, frozen=True):
    """Rows that lack the same inputs."""

    rows: slice
    lost: Bools
    covariance: Floats  # of the lost inputs, given the others
    uncertainty: Floats  # for each row and lost input: from 0 while its last reading holds, to 1 when that says nothing


class Degradation(Struct, frozen=True):
    """What the missing inputs cost each row."""

    degraded: Bools
    blind: Bools  # most inputs are gone, and with them most of what the model relies on
    variance: Floats  # that imputing adds to the error


class InputTable(Struct, frozen=True):
    cells: Floats  # each row: the inputs, each of their averages in turn, the calendar, and the age if there is one
    excess: Floats | None  # how far each input is outside the training range, in its widths; None if none is
    outages: list[Outage]

    def degradation(self, reliance: Floats) -> Degradation:
        variance, missing = np.zeros(len(self.cells)), np.zeros((len(self.cells), len(reliance)), bool)
        for outage in self.outages:
            exposure = outage.uncertainty * reliance[outage.lost]
            variance[outage.rows] = (exposure @ outage.covariance * exposure).sum(axis=1)
            missing[outage.rows] = outage.lost
        share = missing.mean(axis=1)
        blind = (share == 1) | ((share > 0.5) & (missing @ reliance**2 > reliance @ reliance / 2))
        return Degradation((share > 0) & ~blind, blind, variance)


class CompositeWindow(Struct, frozen=True):
    """Averages the inputs as a composite sampler averages the water.

    A window's sum is the difference of two running sums. Only a few earlier sums are saved, so the state stays small
    however many steps the window has.
    """

    steps: int
    flow: int | None  # its column

    @classmethod
    def of(cls, site: Site, target: str) -> Self | None:
        """None for a grab sample, or a composite that fits into one step."""
        composite = site.tags[target].composite
        if not composite or (steps := round(composite.hours * HOUR / site.step)) < 2:
            return None
        return cls(steps, site.columns([composite.flow])[0] if composite.flow else None)

    def means(self, state: CompositeState | None, signals: Signals, values: Floats) -> tuple[Floats, CompositeState]:
        """For each row, the means over the window that ends there, or over as much of it as has been seen."""
        state = state or CompositeState(np.zeros(values.shape[1] + 1), np.zeros((_SAVED_SUMS + 2, values.shape[1] + 1)))
        flows: Floats = np.ones((len(signals), 1))
        if self.flow is not None:  # a failed flow meter keeps its last reading, so the mean turns into one over time
            flows = signals.values[:, self.flow, None]
            flows = hold(flows, streak(np.isnan(flows), 0), np.array([state.flow]))
        weights = np.nan_to_num(flows, nan=1e-6).clip(1e-6)
        terms = np.hstack((values.clip(-_SUMMING_LIMIT, _SUMMING_LIMIT) * weights, weights))
        sums = np.vstack((state.sums, terms)).cumsum(axis=0)[1:]
        stride = -(-self.steps // _SAVED_SUMS)
        saved = np.vstack((state.saved, sums[-signals.first % stride :: stride]))
        starts = np.arange(signals.first, signals.first + len(values)) - self.steps
        oldest = (signals.first - 1) // stride - len(state.saved) + 1
        inside = sums - saved[(starts + stride // 2) // stride - oldest]
        total = inside[:, -1:]
        means = np.divide(inside[:, :-1], total, out=values.copy(), where=total > 1e-9 * sums[:, -1:])
        return means, CompositeState(sums[-1].copy(), saved[-len(state.saved) :].copy(), float(flows[-1, 0]))


class Inputs:
    def __init__(self, site: Site, name: str, spec: InputsSpec) -> None:
        prediction = site.predictions[name]
        self._spec, self._zone = spec, site.zone
        self._columns = np.array(site.columns(spec.tags))
        self._aged = site.columns([spec.aged])[0] if spec.aged else None
        self._horizon = site.steps_in(prediction.horizon)
        self._longest_set_aside = site.steps_in(_LONGEST_SET_ASIDE)
        self._middle, self._half_range = (spec.highest + spec.lowest) / 2, (spec.highest - spec.lowest) / 2
        self._transition, self._gain = _cascade(spec.half_lives)
        self._calendar = _week_of(spec.calendar)
        self._composite = CompositeWindow.of(site, prediction.target)
        # After four half-lives, an average keeps a sixteenth of where it began.
        self.memory = round(4 * sum(spec.half_lives)) + (self._composite.steps if self._composite else 0)

    def advance(self, state: InputsState, signals: Signals) -> InputTable:
        spec = self._spec
        if signals.first != state.next_step:
            state.imputation = state.averages = state.composite = state.far_for = None
        state.next_step = signals.first + len(signals)
        values: Floats = (signals.values.take(self._columns, axis=1) - spec.centre) / spec.scale
        distance, excess = np.abs(values - self._middle), None
        outages: list[Outage] = []
        if np.count_nonzero(distance <= self._half_range) == distance.size:  # NaN fails this too
            state.imputation, state.far_for = ImputationState(values[-1]), None
        else:
            excess = (distance / self._half_range - 1) / 2
            values[self._input_outliers(state, signals, excess)] = np.nan
            values = values.clip(-_OVERFLOW_LIMIT, _OVERFLOW_LIMIT)
            outages, state.imputation = _impute(spec, state.imputation, values)
        if self._composite:
            values, state.composite = self._composite.means(state.composite, signals, values)
        parts = [self._averages(state, SOFT_LIMIT * np.arcsinh(values / SOFT_LIMIT))]
        if self._calendar.size:
            parts.append(self._calendar[self._ticks(signals.times)])
        if self._aged is not None:
            age = streak(np.isnan(signals.measured[:, self._aged]), state.age)
            state.age = int(age[-1])
            parts.append(1 - 0.5 ** (age[:, None] / self._horizon))
        return InputTable(np.concatenate(parts, axis=1, dtype=np.float32), excess, outages)

    def _input_outliers(self, state: InputsState, signals: Signals, excess: Floats) -> Bools:
        """Inputs that jumped very far outside the training range, alone, and have had no second reading since.

        A plant that climbs there, or that moves two sensors at once, is therefore believed without delay.
        The state counts the steps for which each input has been far out, and far out with no new reading.
        """
        far = excess > _FAR
        if not np.count_nonzero(far):
            state.far_for = None
            return far
        silent = np.isnan(signals.measured.take(self._columns, axis=1))
        counts = streak(np.stack((far, far & silent), axis=1), 0 if state.far_for is None else state.far_for)
        state.far_for = counts[-1].copy()
        first = far & (counts[:, 0] <= np.minimum(counts[:, 1] + 1, self._longest_set_aside))
        outliers: Bools = first & (excess > _OUTLIER) & (first.sum(axis=1, keepdims=True) == 1)
        return outliers

    def _averages(self, state: InputsState, values: Floats) -> Floats:
        """Exponential moving averages in series, which is how a row of mixed tanks smooths what flows through it.

        The recurrence is linear, so a prefix scan (Hillis and Steele) solves it with no loop over the rows: each pass
        doubles the number of steps that a row has taken in, and squares the transition matrix.
        """
        steps, width = values.shape
        if state.averages is None:
            state.averages = np.tile(values[0], (len(self._transition), 1))
        sums = self._gain * values.reshape(-1)
        sums[:, :width] += self._transition @ state.averages
        transition, reach = self._transition, 1
        while reach < steps:
            sums[:, reach * width :] += transition @ sums[:, : -reach * width]
            transition, reach = np.where(transition < 1e-20, 0, transition @ transition), 2 * reach  # no subnormals
        state.averages = sums[:, -width:].copy()
        return sums.reshape(-1, steps, width).swapaxes(0, 1).reshape(steps, -1)

    def _ticks(self, times: Ints) -> Ints:
        """Each time's place in the local week."""
        first, last = int(times[0]) // DAY, int(times[-1]) // DAY
        offsets = [_utc_offset(day * DAY, self._zone) for day in range(first, last + 2)]
        local = times + offsets[0]
        if len(set(offsets)) > 1:  # the clocks change near here
            local = times + np.array([_utc_offset(time // _TICK * _TICK, self._zone) for time in times.tolist()])
        return (local - _FIRST_MONDAY) % WEEK // _TICK


def ablations(spec: InputsSpec, cells: Floats) -> Floats:
    """One row of a table, then that row again with each input in turn, and its averages, at the training mean."""
    inputs, copies = len(spec.tags), len(spec.half_lives) + 1
    variants = np.tile(cells, (inputs + 1, 1))
    variants[1:, : inputs * copies] *= np.tile(1 - np.eye(inputs, dtype=np.float32), copies)
    return variants


def _impute(spec: InputsSpec, state: ImputationState | None, values: Floats) -> tuple[list[Outage], ImputationState]:
    """Fills the NaN in `values`, in place, by Gaussian conditional mean imputation.

    A missing input is regressed on those that are left, by the covariance seen in training. Its residual at the moment
    of failure is added, and decays as an AR(1) process would. The estimate thus starts at the last reading.
    """
    covariance, missing, outages = spec.covariance, np.isnan(values), []
    state = state or ImputationState(np.zeros(len(covariance)), np.full(len(covariance), LONG_AGO))
    age = streak(missing, 0 if state.missing_for is None else state.missing_for)
    held = np.vstack((state.last, hold(values, age, state.last)))
    at_failure = np.zeros(covariance.shape) if state.at_failure is None else state.at_failure
    for start, stop in pairwise([*changes(missing), len(missing)]):
        if not missing[start].any():
            continue
        rows, lost, left = slice(start, stop), missing[start], ~missing[start]
        at_failure[age[start] == 1] = held[start].clip(-_IMPUTING_LIMIT, _IMPUTING_LIMIT)
        slopes = np.linalg.solve(covariance[left][:, left], covariance[left][:, lost])
        residuals = at_failure.diagonal()[lost] - (at_failure[lost][:, left] * slopes.T).sum(axis=1)
        decay = spec.persistence[lost] ** age[rows, lost]
        values[rows, lost] = values[rows, left].clip(-_IMPUTING_LIMIT, _IMPUTING_LIMIT) @ slopes + decay * residuals
        unexplained = covariance[lost][:, lost] - covariance[lost][:, left] @ slopes
        outages.append(Outage(rows, lost, unexplained, np.sqrt(1 - decay**2)))
    return outages, ImputationState(held[-1].copy(), age[-1].copy(), at_failure)


def _cascade(half_lives: tuple[float, ...]) -> tuple[Floats, Floats]:
    """The matrices for which the next averages are: transition @ averages + gain × inputs."""
    transition, gain = np.zeros((len(half_lives) + 1,) * 2), np.ones((len(half_lives) + 1, 1))
    for row, half_life in enumerate(half_lives, 1):
        decay = 0.5 ** (1 / half_life)
        transition[row], gain[row] = (1 - decay) * transition[row - 1], (1 - decay) * gain[row - 1]
        transition[row, row] = decay
    return transition, gain


def _week_of(calendar: Calendar) -> Floats:
    """The calendar's columns, for each tick of a week."""
    if calendar == Calendar():
        return np.empty(0)
    days = np.arange(WEEK // _TICK) * _TICK / DAY
    waves = [wave(2 * np.pi * (n + 1) * days) for n in range(calendar.harmonics) for wave in (np.sin, np.cos)]
    flags = [sum(days // 1 == day for day in group) for group in calendar.weekdays]
    return np.column_stack([*waves, *flags]).astype(np.float32)


@lru_cache(maxsize=16)
def _utc_offset(time: int, zone: ZoneInfo) -> int:
    offset = to_datetime(time, zone).utcoffset()
    return round(1000 * offset.total_seconds()) if offset else 0
