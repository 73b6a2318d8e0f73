"""How good a set of predictions is."""

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Floats


class Accuracy(Struct, frozen=True):
    r2: float | None  # None: the truth never varied
    mape: float | None  # in per cent, leaving out truths of 0; None if all are
    rmse: float


def accuracy(truth: Floats, predicted: Floats) -> Accuracy:
    errors = np.asarray(predicted, float) - truth
    squared, variance, sized = float(np.mean(errors**2)), float(np.var(truth)), truth != 0
    mape = 100 * float(np.mean(np.abs(errors[sized] / truth[sized]))) if sized.any() else None
    return Accuracy(1 - squared / variance if np.ptp(truth) else None, mape, squared**0.5)
