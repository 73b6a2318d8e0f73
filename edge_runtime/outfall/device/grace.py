"""After a restart, a lost link or a jump of the clock, sensors get time to be heard: the silence was our own."""

import numpy as np
from msgspec.structs import replace

from outfall.engine.blocks import Fault
from outfall.engine.pipeline import Outputs
from outfall.site import Site

_OPEN_STEPS = 2  # these may hold readings from before the break


class Grace:
    """A tag's grace ends with its first usable value, or after its `stale_after`. It is no more usable meanwhile."""

    def __init__(self, site: Site) -> None:
        self._columns = {name: column for column, name in enumerate(site.tags)}
        self._steps = np.array([(site.stale_after(name) or site.usual_stale_after) // site.step for name in site.tags])
        self._on_change = np.array([tag.on_change for tag in site.tags.values()])
        self._passed, self._unheard = 0, np.zeros(len(site.tags), bool)
        self.is_running = False

    def begin(self) -> None:
        self._passed, self._unheard, self.is_running = 0, np.ones_like(self._unheard), True

    def hush(self, outputs: Outputs) -> None:
        """Keeps silence from raising an alarm. One that is up stays up."""
        faults = outputs.signals.faults
        passed = self._passed + np.arange(len(faults))[:, None]
        unheard = np.logical_and.accumulate((faults != Fault.NONE) | (passed < _OPEN_STEPS))
        waiting = self._unheard & unheard & (passed < self._steps)
        self._passed, self._unheard = self._passed + len(faults), waiting[-1]
        self.is_running = bool(self._unheard.any())
        stale, bad = faults == Fault.STALE, faults == Fault.BAD
        excused = waiting & (stale | (bad & self._on_change))
        for index, condition in enumerate(outputs.conditions):
            if (condition.kind, condition.name) == ("system", "inputs"):
                may_rise = ((stale | bad) & ~excused).any(axis=1)
            elif condition.kind == "sensor" and condition.name in self._columns:
                may_rise = ~excused[:, self._columns[condition.name]]
            else:
                continue
            outputs.conditions[index] = replace(condition, rise=condition.rise * may_rise)
