"""Keeping alarms up while the model that raised them is replaced."""

import numpy as np
from msgspec.structs import replace

from outfall.engine.blocks import Condition, Level
from outfall.engine.pipeline import Outputs
from outfall.protocol.messages import Kind
from outfall.site import Site
from outfall.times import MINUTE

_STEPS = 30
_LONGEST = 30 * MINUTE


def handover_steps(site: Site) -> int:
    """For how long a new model may raise an alarm, but not end one."""
    return min(_STEPS, site.steps_in(_LONGEST))


def hold_alarms(site: Site, outputs: Outputs, steps: int, *, limits: bool) -> None:
    """In the first `steps` rows, no event ends; with `limits`, nor does the alarm of a limit on a prediction."""
    keys: list[tuple[Kind, str]] = [("event", name) for name in site.detectors]
    keys += [("limit", name) for name, limit in site.limits.items() if limits and limit.of in site.predictions]
    held = (np.arange(len(outputs.signals)) < steps) * Level.ALARM
    found = {(condition.kind, condition.name): condition for condition in outputs.conditions}
    for key in keys:
        if key in found:
            found[key] = replace(found[key], keep=np.maximum(found[key].keep, held))
        else:
            found[key] = Condition(*key, np.zeros_like(held), held, lambda _: ("", {}))
    outputs.conditions[:] = found.values()
