"""The flow that weights a mean or makes a load."""

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Floats


class Flows(Struct, frozen=True):
    now: Floats  # NaN while the meter is out: an alert can still rise then, but cannot end
    held: Floats  # the last known flow; a flow backwards counts as none


def hold(now: Floats, last: float) -> Flows:
    held, unknown = np.maximum(now, 0), np.isnan(now)
    if np.count_nonzero(unknown):
        newest = np.maximum.accumulate(np.arange(1, len(now) + 1) * ~unknown)
        held = np.append(last, held)[newest]
    return Flows(now, held)
