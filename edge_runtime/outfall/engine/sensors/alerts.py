"""The stages that tell of probes: faults, tags lost together, maintenance that never ends, and spikes."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Bools, Condition, Fault, Floats, Ints, Level, Mark, Scans
from outfall.engine.delays import LONG_AGO, changes, streak
from outfall.engine.model import Model
from outfall.engine.sensors.maintenance import fires
from outfall.engine.stage import Outputs, Pace, Stage
from outfall.site import Site
from outfall.times import DAY, HOUR, roughly

SPIKE_STEPS = 2

_OFF_DELAY = 3  # readings, so that a probe which comes and goes is one alert
_OPEN_SCANS = 2  # these may hold readings from before a break
_LONGEST_TRIGGER = 20 * HOUR  # longer than a night's shutdown, and told within the day
_SPIKE_OFF_DELAY = 60  # steps, so that a run of spikes is one alert
_SPIKE_IS_NEWS = 3 * DAY  # after so long without one
_NAMES_IN_MESSAGE = 8
_OFF_SCALE = {Mark.OVER_RANGE: "above", Mark.UNDER_RANGE: "below"}


def sensor_stages(site: Site, model: Model) -> Iterator[Stage]:
    yield SensorAlerts(site)
    yield SpikeAlerts(site, model)
    yield from (TriggerAlert(site, name) for name in site.maintenance)


class FaultState(Struct):
    faults: Ints
    faulty_for: Ints
    sound_for: Ints
    alone_for: Ints  # since it was one of several lost tags
    none_lost_for: int = 0
    is_at_rest: bool = False  # scans with no fault would change nothing


class SensorAlerts:
    """One condition for each probe at fault, or one for all the tags that were lost together."""

    name, memory = "sensors", HOUR
    pace: Pace = "scan"

    def __init__(self, site: Site) -> None:
        self._site, self._names = site, list(site.tags)
        self.fingerprint: object = self._names
        self._on_change = np.array([tag.on_change for tag in site.tags.values()])
        self._may_be_silent = self._on_change & [tag.stale_after is None for tag in site.tags.values()]
        self._is_sensor = np.array([tag.is_sensor for tag in site.tags.values()])
        # A formula is only worth an alert of its own when that leaves a limit unchecked.
        limited = set(site.limited_tags())
        self._is_watched = self._is_sensor | [bool(tag.formula) and name in limited for name, tag in site.tags.items()]
        none = np.zeros(len(site.tags), np.int64)
        self.state = FaultState(none, none, none, none + LONG_AGO)

    def advance(self, outputs: Outputs) -> list[Condition]:
        state, scans = self.state, outputs.scans
        if state.is_at_rest and scans.is_calm:
            return []
        faults, scan = scans.faults, scans.block.scan
        paused = faults == Fault.MAINTENANCE
        faulty = (faults >= Fault.STALE) & ~paused & (faults != Fault.NO_INPUT) & self._is_watched
        faulty_for, sound_for = streak(faulty, state.faulty_for, scan), streak(faults == 0, state.sound_for, scan)
        off_delay = _OFF_DELAY * np.minimum(scans.interval, self._site.step)
        slack = np.maximum(np.where(self._may_be_silent, 0, scans.stale_after // 2), off_delay)
        lost = self._lost_together(scans, faulty_for, slack)
        alone_for, any_lost = streak(~lost, state.alone_for, scan), lost.any(axis=1)
        # Until tags have been heard, a loss that was raised before a restart may still hold.
        unheard = (faults == Fault.WAITING)[:, self._is_sensor].all(axis=1) & self._is_sensor.any()
        none_lost_for = streak(~any_lost & ~unheard, state.none_lost_for, scan)
        other_fault = faulty & (faults != np.vstack([state.faults, faults[:-1]]))
        blamed = faulty & ~self._excused(scans)

        # When a gateway comes back, its slower tags get time to follow before each is blamed.
        rise = (blamed & (alone_for > slack)) * Level.WARNING
        keep = ((sound_for < off_delay) & self._is_watched) * Level.WARNING
        found = [
            Condition(
                "sensor",
                self._names[column],
                rise[:, column],
                keep[:, column],
                partial(self._describe_fault, column, scans),
                suppressed=paused[:, column] | lost[:, column],
                refresh=other_fault[:, column],
            )
            for column in np.flatnonzero(keep.any(axis=0)).tolist()
        ]
        if (still_lost := none_lost_for < _OFF_DELAY * scan).any():
            levels = (lost & blamed).any(axis=1) * Level.ALARM, still_lost * Level.ALARM
            found.append(Condition("system", "inputs", *levels, partial(self._describe_loss, lost)))
        is_at_rest = not found and bool((alone_for[-1] > slack[-1]).all())
        last = (rows[-1].copy() for rows in (faults, faulty_for, sound_for, alone_for))
        self.state = FaultState(next(last), next(last), next(last), next(last), int(none_lost_for[-1]), is_at_rest)
        return found

    def _excused(self, scans: Scans) -> Bools:
        """After a restart, a lost link or a jump of the clock, tags get time to be heard: the silence was our own."""
        since_break = scans.since_break[:, None]
        silent = (scans.faults == Fault.STALE) | ((scans.faults == Fault.BAD) & self._on_change)
        unheard = scans.age + _OPEN_SCANS * scans.block.scan >= since_break
        excused: Bools = silent & unheard & (since_break <= scans.stale_after)
        return excused

    def _lost_together(self, scans: Scans, faulty_for: Ints, slack: Ints) -> Bools:
        """Tags that fell silent at about the same time as another: a gateway or the network, not a probe."""
        faults = scans.faults
        silent = (faults == Fault.STALE) | (faults == Fault.BAD)
        lost: Bools = np.zeros_like(silent)
        if not silent.any():
            return lost
        overdue = (faults <= Fault.WAITING) & (scans.age > scans.stale_after // 2) & ~self._may_be_silent
        suspect = silent | (overdue & self._is_sensor)
        down_for = np.where(self._on_change & (faults == Fault.BAD), faulty_for, scans.age)
        for start, stop in pairwise([*changes(faults, suspect), len(faults)]):
            columns = np.flatnonzero(suspect[start])
            if len(columns) > 1:
                down, room = down_for[start, columns], slack[start, columns]
                alike = np.abs(down[:, None] - down) <= np.maximum(room[:, None], room)
                lost[start:stop, columns] = (alike.sum(axis=1) > 1) & silent[start, columns]
        return lost

    def _describe_fault(self, column: int, scans: Scans, row: int) -> tuple[str, dict[str, Any]]:
        site, name, fault = self._site, self._names[column], Fault(scans.faults[row, column])
        now, age = int(scans.times[row]), int(scans.age[row, column])
        match fault:
            case Fault.STALE:
                trouble = f"has sent no good reading since {site.local(now - age)}"
            case Fault.BAD:
                trouble = "is reported bad by its source"
            case Fault.OUT_OF_RANGE:
                trouble = f"reads {_OFF_SCALE.get(Mark(scans.marks[row, column]), 'outside')} its sensor_range"
            case Fault.UNDEFINED:
                trouble = (
                    "has no value: its formula divides by zero, or takes the logarithm or root of too small a number"
                )
            case _:
                since = site.local(now - int(scans.flat_for[row, column]))
                trouble = (
                    f"is stuck: it has read {scans.held[row, column]:g} since {since}, too long for a healthy probe"
                )
        unchecked = site.limits_on([name])
        evidence = {"tag": name, "fault": fault.label, "age_s": age / 1000, "limits": unchecked}
        return f"{site.title(name)} {trouble}{_cannot_check(unchecked)}", evidence

    def _describe_loss(self, lost: Bools, row: int) -> tuple[str, dict[str, Any]]:
        names = [self._names[column] for column in np.flatnonzero(lost[row])]
        unchecked = self._site.limits_on(names)
        message = f"Tags were lost together; check their gateway and the network: {_listed(names)}"
        return message + _cannot_check(unchecked), {"tags": names, "limits": unchecked}


class TriggerState(Struct):
    on_for: int = 0


class TriggerAlert:
    """A trigger that dies while it is on would otherwise switch its tags' checks off for ever."""

    memory = DAY
    pace: Pace = "scan"

    def __init__(self, site: Site, name: str) -> None:
        self.name, self._site, self._table = f"maintenance.{name}", site, site.maintenance[name]
        self.fingerprint: object = self._table
        self._column, self._paused = site.columns([self._table.when])[0], site.paused_by(self._table)
        self._paused_columns = site.columns(self._paused)
        self.state = TriggerState()

    def advance(self, outputs: Outputs) -> list[Condition]:
        scans = outputs.scans
        if scans.is_calm and not self.state.on_for:
            return []
        # A trigger that keeps firing before its tags have settled holds them off just the same.
        paused = (scans.faults[:, self._paused_columns] == Fault.MAINTENANCE).all(axis=1)
        on_for = streak(paused, self.state.on_for, scans.block.scan)
        self.state.on_for, overrun = int(on_for[-1]), on_for >= _LONGEST_TRIGGER
        if not overrun.any():
            return []

        def describe(row: int) -> tuple[str, dict[str, Any]]:
            site, when, unchecked = self._site, self._table.when, self._site.limits_on(self._paused)
            message = (
                f"{site.title(when)} has kept {_listed(self._paused)} in maintenance since "
                f"{site.local(int(scans.times[row] - on_for[row]))}; check that it has not failed while on"
            )
            return message + _cannot_check(unchecked), {"tag": when, "tags": self._paused, "limits": unchecked}

        rise = (overrun & fires(self._table, scans.values[:, self._column])) * Level.ALARM
        return [Condition("sensor", self._table.when, rise, overrun * Level.ALARM, describe)]


class SpikeState(Struct):
    recent: Floats  # as many values as come before the end of the longest spike
    since_spike: Ints  # in steps
    is_quiet: bool = True


class SpikeAlerts:
    """Spikes are measured between steps, as in training: they are what a detector must not take for the water."""

    name = "spikes"
    pace: Pace = "step"

    def __init__(self, site: Site, model: Model) -> None:
        self._site, self._names = site, list(site.tags)
        self.fingerprint: object = self._names
        self.memory = _SPIKE_OFF_DELAY * site.step
        profiles = (
            None if not site.tags[tag].is_sensor or tag in site.trigger_tags() else model.profiles.get(tag)
            for tag in site.tags
        )
        self._least = np.array([(profile and profile.spike) or np.inf for profile in profiles])
        self.state = SpikeState(np.full((SPIKE_STEPS + 1, len(site.tags)), np.nan), np.full(len(site.tags), LONG_AGO))

    def advance(self, outputs: Outputs) -> list[Condition]:
        state, signals = self.state, outputs.signals
        joined = np.concatenate([state.recent, signals.values])
        state.recent, jumps = joined[len(signals) :], joined[SPIKE_STEPS + 1 :] - joined[SPIKE_STEPS:-1]
        if state.is_quiet and not np.count_nonzero(np.abs(jumps) > self._least):  # so no spike ends here
            state.since_spike = state.since_spike + len(signals)
            return []
        spikes = excursions(joined)
        spiked = np.abs(spikes) > self._least
        since_spike = streak(~spiked, state.since_spike)
        spell, keep = np.vstack([state.since_spike, since_spike[:-1]]), since_spike < _SPIKE_OFF_DELAY
        state.since_spike, state.is_quiet = since_spike[-1], not keep[-1].any()
        # The first spike for days is worth knowing of; one soon after another is worth a visit.
        is_first = spell >= self._site.steps_in(_SPIKE_IS_NEWS)
        rise = np.where(spiked, np.where(spell < _SPIKE_OFF_DELAY, Level.WARNING, is_first * Level.INFO), 0)
        return [
            Condition(
                "sensor",
                self._names[column],
                rise[:, column],
                keep[:, column] * Level.WARNING,
                partial(self._describe, self._names[column], spikes[:, column]),
                suppressed=signals.faults[:, column] == Fault.MAINTENANCE,
                is_secondary=True,
            )
            for column in np.flatnonzero(keep.any(axis=0)).tolist()
        ]

    def _describe(self, name: str, spikes: Floats, row: int) -> tuple[str, dict[str, Any]]:
        spike, site = float(f"{spikes[row]:.3g}"), self._site
        height, back = f"{spike:+g} {site.tags[name].unit}".rstrip(), roughly(SPIKE_STEPS * site.step)
        message = f"{site.title(name)} is spiking: it jumped by {height} and was back within {back}"
        return message, {"tag": name, "fault": "spiking", "spike": spike}


def excursions(values: Floats) -> Floats:
    """How far the step before each row was from the level on both sides, if those are alike; otherwise 0.

    The answer leaves out the first rows, which only give the level before.
    """
    before, peak, after = values[: -SPIKE_STEPS - 1], values[SPIKE_STEPS:-1], values[SPIKE_STEPS + 1 :]
    height = np.minimum(np.abs(peak - before), np.abs(peak - after))
    return np.where(np.abs(after - before) < height / 3, np.copysign(height, peak - after), 0)


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_NAMES_IN_MESSAGE]) + (", ..." if names[_NAMES_IN_MESSAGE:] else "")


def _cannot_check(limits: list[str]) -> str:
    return f". The limit{'s' * (len(limits) > 1)} {_listed(limits)} cannot be checked" if limits else ""
