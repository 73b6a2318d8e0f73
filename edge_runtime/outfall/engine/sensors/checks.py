"""The head of the engine: from blocks to signals, by deciding at each scan which values can be believed."""

from collections.abc import Mapping

import numpy as np
from msgspec import Struct, field
from numpy.lib.stride_tricks import sliding_window_view

from outfall.engine.blocks import Block, Bools, Fault, Floats, Ints, Mark, Scans
from outfall.engine.delays import LONG_AGO, hold, streak
from outfall.engine.formulas import Formulas, FormulaState
from outfall.engine.model import TagProfile
from outfall.engine.sensors.maintenance import Maintenance, MaintenanceState
from outfall.readings import LabResult
from outfall.site import Site, Tag
from outfall.times import DAY, HOUR, MINUTE, WEEK

_GAPS = 16  # a tag's usual interval is the second longest of its last so many: one outage does not stretch it
_LEAST_STALE = 15 * MINUTE  # a gateway's restart takes less
_STALE_INTERVALS = 3.5  # three readings missed, with room for jitter; a daily one may skip a long weekend
_GLITCH_INTERVALS = 3  # fewer bad readings in a row only hold the last good one
_STUCK_TIMES_LONGER = 3  # than the longest flat spell in training
_STUCK_STEPS, _STUCK_READINGS = 30, 10  # the least that count as stuck
_LIVELY = 10  # readings in a row that all differ, as a measurement's do and a pump's state's do not
_LONG_DRY_SPELL = 90 * DAY  # a rain gauge may rest for longer than any history shows
_LATEST_RESULTS = 10  # of a lab tag: when the newest is withdrawn, the one before it holds again
_COMPLAINTS = np.zeros(max(Mark) + 1, np.uint8)  # by mark
_COMPLAINTS[[Mark.OUT_OF_RANGE, Mark.OVER_RANGE, Mark.UNDER_RANGE]] = Fault.OUT_OF_RANGE
_COMPLAINTS[Mark.BAD] = Fault.BAD


class SensorState(Struct):
    """Arrays have an entry for each tag, as of the last scan."""

    held: Floats
    marks: Ints
    age: Ints
    silent_for: Ints  # since any reading, good or bad
    gaps: Ints  # a row for each of the last few silences, the oldest first
    in_service_for: Ints
    usable: Floats
    flat_for: Ints
    moves: Ints  # readings in a row that differed, until that has reached _LIVELY
    maintenance: MaintenanceState
    samples: dict[str, dict[int, float]] = {}  # each lab tag's latest results, by sampling time
    formulas: FormulaState = field(default_factory=FormulaState)
    since_break: int = 0
    calm_scan: int = 0  # if so, every sensor has long been read at every scan of this length


class SensorChecks:
    """With `fixed`, nothing is learnt from the readings, so that a bundle's check vectors depend on it alone."""

    name, memory = "checks", HOUR

    def __init__(self, site: Site, profiles: Mapping[str, TagProfile], *, fixed: bool = False) -> None:
        self._site, self._fixed, self._maintenance = site, fixed, Maintenance(site)
        self.fingerprint = [(name, *_checked_settings(tag)) for name, tag in site.tags.items()], site.maintenance
        tags, known = site.tags.values(), [profiles.get(name) for name in site.tags]
        self._lab_columns = {name: column for column, name in enumerate(site.tags) if site.is_lab(name)}
        self._is_sensor = np.array([tag.is_sensor for tag in tags])
        self._sensors, self._formulas = int(self._is_sensor.sum()), Formulas(site) if site.formulas() else None
        self._on_change = np.array([tag.on_change for tag in tags])
        self._given_stale = np.array([-1 if tag.stale_after is None else tag.stale_after for tag in tags])
        self._never_stale = ~self._is_sensor | (self._on_change & (self._given_stale < 0))
        self._given_stuck = np.array([tag.stuck_after or 0 for tag in tags])
        # A Sparkplug source needs no such check, since the broker tells of its death.
        limited, triggers = set(site.limited_tags()), site.trigger_tags()
        self._is_limited = np.array([name in limited and not tag.is_sparkplug for name, tag in site.tags.items()])
        self._may_stick = self._is_sensor & (~self._on_change | (self._is_limited & self._never_stale))
        self._may_stick &= [name not in triggers for name in site.tags]
        self._flat, self._rest, self._rest_flat = np.array([_stuck_times(one) for one in known]).T
        # Until a tag has been heard twice, it is taken to come once a step, or as seldom as in training.
        gaps = np.zeros((_GAPS, len(tags)), np.int64)
        gaps[:2] = [one.interval if one and one.interval > site.step else site.step // 2 for one in known]
        self._slow_interval = gaps[0] * (gaps[0] > site.step)
        unknown, none = np.full(len(tags), np.nan), np.zeros(len(tags), np.int64)
        self.state = SensorState(
            unknown, none.astype(np.uint8), none, none, gaps, none + LONG_AGO, unknown, none, none,
            self._maintenance.fresh_state(),
        )  # fmt: skip
        self._calm: tuple[Ints, Ints, Ints, Ints] | None = None  # zeros, intervals, stale times, least stuck times

    def check(self, block: Block) -> Scans:
        state, formulas = self.state, self._formulas
        if formulas:
            block = formulas.prepare(state.formulas, block)
        scans = self._check_calm(block) or self._check_all(block)
        if formulas:
            scans = formulas.apply(scans)
        if self._site.wet_weather:
            scans.wet[:] = self._maintenance.wet(state.maintenance, scans.values, block.scan)
        return scans

    def with_formulas(self, results: list[LabResult]) -> list[LabResult]:
        """For results that come in no block."""
        formulas = self._formulas
        return (
            [one for result in results for one in formulas.derive(self.state.formulas, result)] if formulas else results
        )

    def _check_all(self, block: Block) -> Scans:
        state, scan, times = self.state, block.scan, block.times
        absent = np.isnan(block.values)
        heard = ~absent | (_COMPLAINTS[block.marks] > 0)
        age = streak(absent, state.age, scan)
        held = hold(block.values, age // scan, state.held)
        marks = hold(block.marks, streak(~heard, len(block)), state.marks).astype(np.uint8)
        since_break = streak(~np.isin(times // scan, block.breaks), state.since_break, scan)
        interval = self._intervals(heard, since_break, scan)
        stale_after = self._stale_after(interval)
        faults = self._faults(held, marks, age, interval, stale_after)

        paused = self._maintenance.paused(state.maintenance, block, np.where(faults, np.nan, held))
        in_service_for = streak(~paused, state.in_service_for, scan)
        # A value that was read during maintenance is not held after it.
        waiting = (age >= in_service_for) & (in_service_for <= stale_after) & ~self._on_change
        faults = np.where(paused, Fault.MAINTENANCE, np.where(waiting, Fault.WAITING, faults)) * self._is_sensor
        stuck, flat_for = self._stuck(np.where(faults, np.nan, held), absent, interval, stale_after, scan)
        faults = np.where(stuck, Fault.STUCK, faults).astype(np.uint8)

        state.held, state.marks, state.age = held[-1].copy(), marks[-1].copy(), age[-1].copy()
        state.in_service_for, state.since_break = in_service_for[-1].copy(), int(since_break[-1])
        is_sound = (state.gaps == scan).all(axis=0) & (state.age == 0) & (state.marks == 0) & (faults[-1] == 0)
        is_sound &= state.in_service_for > stale_after[-1]
        state.calm_scan, self._calm = scan * bool((is_sound | ~self._is_sensor).all()), None
        values = self._with_lab_results(np.where(faults, np.nan, held), block)
        return Scans(
            block.first, times, values, np.where(paused | stuck, np.nan, block.values), faults,
            np.zeros(len(block), bool), block.labs,
            block=block, held=held, marks=marks, age=age, interval=interval, stale_after=stale_after,
            flat_for=flat_for, since_break=since_break,
            late_paused=self._maintenance.late_paused(state.maintenance, block) if block.late else None,
        )  # fmt: skip

    def _check_calm(self, block: Block) -> Scans | None:
        """The usual live scan, in which every sensor has a good reading, needs few of the checks."""
        state, scan, values = self.state, block.scan, block.values
        if state.calm_scan != scan or len(values) > 1 or block.late or block.breaks or np.count_nonzero(block.marks):
            return None
        if self._calm is None:
            interval = np.full(values.shape, scan)
            stale_after = self._stale_after(interval)
            shortest = np.minimum(self._least_stuck(interval, stale_after), np.where(self._given_stuck, 0, LONG_AGO))
            self._calm = np.zeros(values.shape, np.int64), interval, stale_after, shortest
        zeros, interval, stale_after, shortest_stuck = self._calm
        moved = values != state.usable
        flat_for = np.where(moved, 0, state.flat_for + scan)
        is_whole = np.count_nonzero(values == values) == self._sensors
        if not is_whole or np.count_nonzero(flat_for > shortest_stuck) or self._maintenance.is_triggered(values):
            return None
        state.held = state.usable = values[0]
        state.moves = np.where(state.moves >= _LIVELY, _LIVELY, (state.moves + 1) * moved[0] * self._is_sensor)
        state.flat_for, state.since_break = flat_for[0], state.since_break + scan
        usable = self._with_lab_results(values.copy(), block) if self._lab_columns else values
        return Scans(
            block.first, block.times, usable, values, zeros,
            np.zeros(1, bool), block.labs,
            block=block, held=values, marks=zeros, age=zeros, interval=interval, stale_after=stale_after,
            flat_for=flat_for, since_break=np.array([state.since_break]), is_calm=True,
        )  # fmt: skip

    def _intervals(self, heard: Bools, since_break: Ints, scan: int) -> Ints:
        """How often each tag is usually heard. A silence of our own says nothing about that."""
        state = self.state
        silent_for = streak(~heard, state.silent_for, scan)
        gaps = np.vstack([state.silent_for, silent_for[:-1]]) + scan
        gaps *= heard & (gaps < since_break[:, None])
        state.silent_for = silent_for[-1].copy()
        if self._fixed:
            return np.full(heard.shape, scan)
        interval = np.tile(np.partition(state.gaps, -2, axis=0)[-2], (len(heard), 1))
        is_steady = (state.gaps == state.gaps[-1]).all(axis=0) & ((gaps == state.gaps[-1]) | (gaps == 0)).all(axis=0)
        for column in np.flatnonzero(~is_steady & gaps.any(axis=0)).tolist():
            ended = gaps[:, column] > 0
            series = np.append(state.gaps[:, column], gaps[ended, column])
            interval[:, column] = np.partition(sliding_window_view(series, _GAPS), -2)[ended.cumsum(), -2]
            state.gaps[:, column] = series[-_GAPS:]
        usual: Ints = np.maximum(interval, scan)
        return usual

    def _stale_after(self, interval: Ints) -> Ints:
        usual = np.maximum(interval * (10 if self._fixed else _STALE_INTERVALS), _LEAST_STALE).astype(np.int64)
        return np.where(self._given_stale < 0, usual, self._given_stale)

    def _faults(self, held: Floats, marks: Ints, age: Ints, interval: Ints, stale_after: Ints) -> Ints:
        unheard, complaint = np.isnan(held), _COMPLAINTS[marks]
        stale = (age > stale_after) & (unheard | ~self._never_stale)
        refused = (complaint > 0) & (stale | (age >= np.where(self._on_change, 1, _GLITCH_INTERVALS * interval)))
        return np.where(refused, complaint, np.where(stale, Fault.STALE, unheard * Fault.WAITING))

    def _stuck(self, usable: Floats, absent: Bools, interval: Ints, stale_after: Ints, scan: int) -> tuple[Bools, Ints]:
        """Where a probe has been flat for longer than a healthy one, and for how long."""
        state = self.state
        same = usable == np.vstack([state.usable, usable[:-1]])
        flat_for, moved = streak(same, state.flat_for, scan), (~same & ~np.isnan(usable)).cumsum(axis=0)
        moves = moved - np.maximum.accumulate(np.where(same & ~absent, moved, -state.moves))
        lively = np.maximum(np.maximum.accumulate(moves), state.moves) >= _LIVELY
        state.usable, state.flat_for = usable[-1].copy(), flat_for[-1].copy()
        state.moves = np.where(lively[-1], _LIVELY, moves[-1])
        least = self._least_stuck(interval, stale_after)
        if not (self._given_stuck.any() or (flat_for > least).any()):
            return np.zeros_like(same), flat_for
        # With nothing known from training, a day is long enough, or a week at the 0 of a plant that stands still.
        # What may be a setting is only doubted if a limit rests on it, and a contact's 0 or 1 never.
        steady = np.where(self._is_limited & (usable != 0) & (usable != 1), WEEK, LONG_AGO)
        untrained = (
            LONG_AGO if self._fixed else np.where(lively & ~self._on_change, np.where(usable == 0, WEEK, DAY), steady)
        )
        learnt = np.where(usable == self._rest, self._rest_flat, np.where(self._flat < 0, untrained, self._flat))
        learnt = np.where(self._on_change, np.maximum(learnt, untrained), learnt)
        return flat_for > np.where(self._given_stuck, self._given_stuck, np.maximum(learnt, least)), flat_for

    def _least_stuck(self, interval: Ints, stale_after: Ints) -> Ints:
        rows = _STUCK_STEPS * np.minimum(interval, self._site.step)
        least = np.maximum(_STUCK_READINGS * np.maximum(interval, self._slow_interval), np.maximum(rows, stale_after))
        return np.where(self._may_stick, least, LONG_AGO)

    def _with_lab_results(self, values: Floats, block: Block) -> Floats:
        """Each lab tag's most recently sampled result so far. Results come in any order."""
        samples = self.state.samples
        for tag, latest in samples.items():
            values[:, self._lab_columns[tag]] = latest[max(latest)] if latest else np.nan
        updates: dict[str, dict[int, float]] = {}
        for lab in block.labs:
            result, latest = lab.result, samples.setdefault(lab.result.tag, {})
            low, high = self._site.tags[result.tag].bounds
            if result.withdrawn:
                latest.pop(result.sampled, None)
            elif low <= result.value <= high:
                latest[result.sampled] = result.value
            if len(latest) > _LATEST_RESULTS:
                del latest[min(latest)]
            updates.setdefault(result.tag, {})[lab.row] = latest[max(latest)] if latest else np.nan
        for tag, by_row in updates.items():
            rows = list(by_row)
            values[rows[0] :, self._lab_columns[tag]] = np.repeat(list(by_row.values()), np.diff([*rows, len(block)]))
        return values


def _checked_settings(tag: Tag) -> tuple[object, ...]:
    return tag.unit_key, tag.on_change, tag.is_lab, tag.formula


def _stuck_times(profile: TagProfile | None) -> tuple[float, float, float]:
    """How long a healthy probe may stay flat (-1: not known); the value at which it rests, and for how long."""
    flat = -1 if profile is None or profile.longest_flat is None else _STUCK_TIMES_LONGER * profile.longest_flat
    if profile is None or profile.rest is None:
        return flat, np.nan, LONG_AGO
    value, longest = profile.rest
    return flat, value, max(_STUCK_TIMES_LONGER * longest, DAY if longest <= DAY else _LONG_DRY_SPELL)
