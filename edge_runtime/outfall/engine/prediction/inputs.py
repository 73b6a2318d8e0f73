"""From signals to the table that a graph takes: the inputs, their moving averages, and the calendar."""

from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Floats, Ints, Signals
from outfall.engine.delays import streak
from outfall.engine.prediction.composite import Window, WindowState
from outfall.engine.prediction.gaps import Gaps, GapState, fill_gaps
from outfall.engine.prediction.leaps import LONGEST_DOUBT, find_leaps
from outfall.engine.prediction.spec import Calendar, InputsSpec
from outfall.site import Site
from outfall.times import DAY, MINUTE, WEEK, to_datetime

SOFT_LIMIT = 12.0  # standard deviations; beyond it inputs are compressed, but never cut off
_ABSURD = 1e6  # standard deviations; more could overflow a graph
_TICK = 5 * MINUTE  # the calendar's resolution; every time zone's offset is a multiple of it
_FIRST_MONDAY = 4 * DAY


class InputsState(Struct):
    gaps: GapState
    next_step: int | None = None
    averages: Floats | None = None  # a row for the inputs themselves, and one for each half-life
    window: WindowState | None = None
    age: int = 0
    leaps: Ints | None = None  # None: no input is far outside its training range


class Table(Struct, frozen=True):
    cells: Floats  # each row: the inputs, each of their averages in turn, the calendar, and the age if there is one
    gaps: Gaps | None = None  # None: nothing is missing
    excess: Floats | None = None  # how far each input is outside the training range, in its widths; None if none is


class Inputs:
    def __init__(self, site: Site, name: str, spec: InputsSpec) -> None:
        prediction = site.predictions[name]
        self._spec, self._zone = spec, site.zone
        self._columns = np.array(site.columns(spec.tags))
        self._aged = site.columns([spec.aged])[0] if spec.aged else None
        self._horizon = site.steps_in(prediction.horizon)
        self._patience = site.steps_in(LONGEST_DOUBT)
        self._middle = (spec.highest + spec.lowest) / 2
        self._reach = (spec.highest - spec.lowest) / 2
        self._keep, self._take = _cascade(spec.half_lives)
        self._calendar = _week_of(spec.calendar)
        self._window = Window.of(site, prediction.target)
        self.memory = round(4 * sum(spec.half_lives)) + (self._window.steps if self._window else 0)

    def fresh_state(self) -> InputsState:
        return InputsState(GapState.fresh(len(self._columns)))

    def advance(self, state: InputsState, signals: Signals) -> Table:
        spec = self._spec
        if signals.first != state.next_step:
            state.gaps = GapState.fresh(len(self._columns))
            state.averages = state.window = state.leaps = None
        state.next_step = signals.first + len(signals)
        values: Floats = (signals.values.take(self._columns, axis=1) - spec.centre) / spec.scale
        distance = np.abs(values - self._middle)
        gaps = excess = None
        if np.count_nonzero(distance <= self._reach) == distance.size:  # NaN fails this too
            state.gaps, state.leaps = GapState(values[-1]), None
        else:
            excess = (distance / self._reach - 1) / 2
            measured = signals.measured.take(self._columns, axis=1)
            leaps, state.leaps = find_leaps(excess, measured, state.leaps, self._patience)
            if leaps is not None:
                values[leaps] = np.nan
            values, gaps = fill_gaps(spec, state.gaps, values.clip(-_ABSURD, _ABSURD))
        if self._window:
            values, state.window = self._window.means(state.window, signals, values)
        parts = [self._averages(state, SOFT_LIMIT * np.arcsinh(values / SOFT_LIMIT))]
        if self._calendar.size:
            parts.append(self._calendar[self._ticks(signals.times)])
        if self._aged is not None:
            age = streak(np.isnan(signals.measured[:, self._aged]), state.age)
            state.age = int(age[-1])
            parts.append(1 - 0.5 ** (age[:, None] / self._horizon))
        return Table(np.concatenate(parts, axis=1, dtype=np.float32), gaps, excess)

    def _averages(self, state: InputsState, values: Floats) -> Floats:
        """Each pass doubles the number of steps that a row has taken in, so a block needs no loop over its rows."""
        steps, width = values.shape
        if state.averages is None:
            state.averages = np.tile(values[0], (len(self._keep), 1))
        sums = self._take * values.reshape(-1)
        sums[:, :width] += self._keep @ state.averages
        keep, reach = self._keep, 1
        while reach < steps:
            sums[:, reach * width :] += keep @ sums[:, : -reach * width]
            keep, reach = np.where(keep < 1e-20, 0, keep @ keep), 2 * reach
        state.averages = sums[:, -width:].copy()
        return sums.reshape(-1, steps, width).swapaxes(0, 1).reshape(steps, -1)

    def _ticks(self, times: Ints) -> Ints:
        first, last = int(times[0]) // DAY, int(times[-1]) // DAY
        offsets = [_offset(day * DAY, self._zone) for day in range(first, last + 2)]
        local = times + offsets[0]
        if len(set(offsets)) > 1:  # the clocks change near here
            local = times + np.array([_offset(time // _TICK * _TICK, self._zone) for time in times.tolist()])
        return (local - _FIRST_MONDAY) % WEEK // _TICK


def each_at_its_usual(spec: InputsSpec, cells: Floats) -> Floats:
    """One row of a table, then that row again with each input in turn at its training mean."""
    inputs, rungs = len(spec.tags), len(spec.half_lives) + 1
    variants = np.tile(cells, (inputs + 1, 1))
    variants[1:, : inputs * rungs] *= np.tile(1 - np.eye(inputs, dtype=np.float32), rungs)
    return variants


def _cascade(half_lives: tuple[float, ...]) -> tuple[Floats, Floats]:
    """`keep` and `take`, such that the next averages are keep @ averages + take × inputs."""
    keep, take = np.zeros((len(half_lives) + 1,) * 2), np.ones((len(half_lives) + 1, 1))
    for row, half_life in enumerate(half_lives, 1):
        decay = 0.5 ** (1 / half_life)
        keep[row], take[row] = (1 - decay) * keep[row - 1], (1 - decay) * take[row - 1]
        keep[row, row] = decay
    return keep, take


def _week_of(calendar: Calendar) -> Floats:
    """The calendar's columns, for each tick of a week."""
    if calendar == Calendar():
        return np.empty(0)
    days = np.arange(WEEK // _TICK) * _TICK / DAY
    waves = [wave(2 * np.pi * (n + 1) * days) for n in range(calendar.harmonics) for wave in (np.sin, np.cos)]
    flags = [sum(days // 1 == day for day in group) for group in calendar.weekdays]
    return np.column_stack([*waves, *flags]).astype(np.float32)


@lru_cache(maxsize=16)
def _offset(time: int, zone: ZoneInfo) -> int:
    offset = to_datetime(time, zone).utcoffset()
    return round(1000 * offset.total_seconds()) if offset else 0
