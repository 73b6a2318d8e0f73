"""Setting aside a lone, wild reading until the next one bears it out."""

import numpy as np

from outfall.engine.blocks import Bools, Floats, Ints
from outfall.engine.delays import streak
from outfall.times import MINUTE

LONGEST_DOUBT = 30 * MINUTE  # a tag that reports only changes may never repeat itself
_FAR, _WILD = 0.5, 1.0  # widths of the training range, beyond it


def find_leaps(
    excess: Floats, measured: Floats, before: Ints | None, patience: int
) -> tuple[Bools | None, Ints | None]:
    """Inputs whose first reading far outside the training range is a wild one, while no other input has just gone far.

    A plant that climbs there, or that moves two sensors at once, is therefore believed without delay.
    `before` is the second answer of the previous block: the steps that each input has been far, and far but silent.
    """
    far = excess > _FAR
    if not np.count_nonzero(far):
        return None, None
    counts = streak(np.stack((far, far & np.isnan(measured)), axis=1), 0 if before is None else before)
    far_for, silent_for = counts.swapaxes(0, 1)
    first = far & (far_for <= np.minimum(silent_for + 1, patience))
    return first & (excess > _WILD) & (first.sum(axis=1, keepdims=True) == 1), counts[-1].copy()
