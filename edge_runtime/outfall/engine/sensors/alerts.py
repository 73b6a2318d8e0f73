"""From faults to conditions: one for each probe, or one for all the tags that were lost together."""

from functools import partial
from typing import Any

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Bools, Condition, Fault, Ints, Level
from outfall.engine.delays import LONG_AGO, changes, streak
from outfall.engine.sensors.symptoms import SPIKE_STEPS, Found
from outfall.site import Site
from outfall.times import DAY, roughly

OFF_DELAY = 3  # steps, so that a probe which comes and goes is one alert
_SPIKE_OFF_DELAY = 60  # steps, so that a run of spikes is one alert
_NAMES_IN_MESSAGE = 8
_ADVICE = {
    Fault.STALE: "has sent no good reading for {age}",
    Fault.BAD: "is reported bad by its source",
    Fault.OUT_OF_RANGE: "reads outside its sensor_range",
    Fault.STUCK: "is stuck: its value has not changed for {flat}, longer than a healthy probe stays flat",
}


class AlertState(Struct):
    faulty_for: Ints
    sound_for: Ints
    alone_for: Ints  # steps since it was one of several lost tags
    since_spike: Ints
    none_lost_for: int = 0


class SensorAlerts:
    def __init__(self, site: Site, stale_steps: Ints) -> None:
        self._site, self._names = site, list(site.tags)
        self._on_change = np.array([tag.on_change for tag in site.tags.values()])
        self._overdue = stale_steps // 2
        self._slack = np.where(stale_steps == LONG_AGO, OFF_DELAY, np.maximum(self._overdue, OFF_DELAY))
        self._spike_is_news = site.steps_in(3 * DAY)

    def fresh_state(self) -> AlertState:
        tags = len(self._names)
        return AlertState(*np.zeros((2, tags), np.int64), *np.full((2, tags), LONG_AGO))

    def at_rest(self, state: AlertState) -> bool:
        """Whether steps without a fault would change nothing that matters but the time since a spike."""
        return bool((state.alone_for > self._slack).all())

    def rest(self, state: AlertState) -> None:
        """One such step."""
        state.since_spike = state.since_spike + 1

    def conditions(self, state: AlertState, faults: Ints, age: Ints, symptoms: Found) -> list[Condition]:
        paused = faults == Fault.MAINTENANCE
        faulty = (faults >= Fault.STALE) & ~paused
        faulty_for, sound_for = streak(faulty, state.faulty_for), streak(faults == Fault.NONE, state.sound_for)
        lost = self._lost_together(faults, age, faulty_for)
        alone_for = streak(~lost, state.alone_for)
        any_lost: Bools = np.logical_or.reduce(lost, axis=1)
        # Until tags have been heard, a loss that was raised before a restart may still hold.
        none_lost_for = streak(~any_lost & ~(faults == Fault.WAITING).all(axis=1), state.none_lost_for)
        state.faulty_for, state.sound_for, state.alone_for = faulty_for[-1], sound_for[-1], alone_for[-1]
        state.none_lost_for = int(none_lost_for[-1])

        # When a gateway comes back, its slower tags get time to follow before each is blamed.
        rise = (faulty & (alone_for > self._slack)) * Level.WARNING
        keep = (sound_for < OFF_DELAY) * Level.WARNING
        # The first spike for days is worth knowing of; one soon after another is worth a visit.
        spiked, since_spike = symptoms.spikes != 0, streak(symptoms.spikes == 0, state.since_spike)
        spell = np.vstack([state.since_spike, since_spike[:-1]])
        spiking, first = spell < _SPIKE_OFF_DELAY, spell >= self._spike_is_news
        state.since_spike = since_spike[-1]
        rise = np.maximum(rise, spiked * np.where(spiking, Level.WARNING, first * Level.INFO))
        keep = np.maximum(keep, (since_spike < _SPIKE_OFF_DELAY) * Level.WARNING)
        found = [
            Condition(
                "sensor",
                self._names[column],
                rise[:, column],
                keep[:, column],
                partial(self._describe_fault, column, faults, age, symptoms),
                suppressed=paused[:, column] | lost[:, column],
                news=spiking[:, column] & (faulty_for[:, column] == 1),
            )
            for column in np.flatnonzero(keep.any(axis=0)).tolist()
        ]
        if (still_lost := none_lost_for < OFF_DELAY).any():
            describe = partial(self._describe_loss, lost)
            found.append(Condition("system", "inputs", any_lost * Level.ALARM, still_lost * Level.ALARM, describe))
        return found

    def _lost_together(self, faults: Ints, age: Ints, faulty_for: Ints) -> Bools:
        """Tags that fell silent at about the same time as another: a gateway or the network, not a probe."""
        silent = (faults == Fault.STALE) | (faults == Fault.BAD)
        lost: Bools = np.zeros_like(silent)
        if not silent.any():
            return lost
        suspect = silent | ((faults <= Fault.WAITING) & (age > self._overdue))
        down_for = np.where(self._on_change & (faults == Fault.BAD), faulty_for, age)
        starts = changes(faults, suspect)
        for start, stop in zip(starts, [*starts[1:], len(faults)], strict=True):
            columns = np.flatnonzero(suspect[start])
            if len(columns) > 1:
                down, slack = down_for[start, columns], self._slack[columns]
                alike = np.abs(down[:, None] - down) <= np.maximum(slack[:, None], slack)
                lost[start:stop, columns] = (alike.sum(axis=1) > 1) & silent[start, columns]
        return lost

    def _describe_fault(
        self, column: int, faults: Ints, age: Ints, symptoms: Found, row: int
    ) -> tuple[str, dict[str, Any]]:
        name, fault = self._names[column], Fault(faults[row, column])
        if spike := float(f"{symptoms.spikes[row, column]:.3g}"):
            height = f"{spike:+g} {self._site.tags[name].unit}".rstrip()
            message = f"{name} is spiking: it jumped by {height} and was back within {SPIKE_STEPS} steps"
            return message, {"tag": name, "fault": "spiking", "spike": spike}
        silence, flat = (int(steps[row, column]) * self._site.step for steps in (age, symptoms.flat_for))
        message = f"{name} {_ADVICE[fault].format(age=roughly(silence), flat=roughly(flat))}"
        return message, {"tag": name, "fault": fault.label, "age_s": silence / 1000}

    def _describe_loss(self, lost: Bools, row: int) -> tuple[str, dict[str, Any]]:
        names = [self._names[column] for column in np.flatnonzero(lost[row])]
        listed = ", ".join(names[:_NAMES_IN_MESSAGE]) + (", ..." if names[_NAMES_IN_MESSAGE:] else "")
        return f"Tags were lost together; check their gateway and the network: {listed}", {"tags": names}
