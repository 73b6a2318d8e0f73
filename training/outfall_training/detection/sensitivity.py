"""The smallest change of each sensor that the detector catches."""

import numpy as np

from outfall.engine.detection.spec import TO_BASELINE
from outfall.engine.graphs import Graph
from outfall_training.detection.expectation import Expectation
from outfall_training.detection.planting import features_with, stretches

SHIFT_STEPS = 10
SURE = 0.9  # the share of trials that must be caught
_HEIGHTS = np.geomspace(0.5, 128, 25)  # in units of a sensor's usual variation
_TRIALS, _SPACING = 40, 60


def smallest_changes(history: Expectation, graph: Graph, hrl: float) -> list[float | None]:
    """Shifts go up and down in turn. Each sensor must pass the HRL by its own share alone."""
    seen = ~np.isnan(history.features[..., TO_BASELINE])
    random, usual = np.random.default_rng(0), history.spec.scales[:, TO_BASELINE]
    chosen = list(stretches(history, seen, 4 * _TRIALS * _SPACING, random))[:2]
    smallest = np.full(len(usual), np.inf)
    for height in _HEIGHTS:
        caught, trials = np.zeros((2, len(usual)))
        for rows in chosen:
            length = rows.stop - rows.start
            starts = np.arange(_SPACING // 2, length - SHIFT_STEPS, max(_SPACING, length // _TRIALS))
            shifted = starts[:, None] + np.arange(SHIFT_STEPS)
            added = np.zeros((length, len(usual)))
            added[shifted] = (-1.0) ** np.arange(len(starts))[:, None, None] * height * usual
            features = features_with(added, history, rows)[shifted]
            shares = graph.run({"features": features.reshape(shifted.size, -1)})[1].reshape(*shifted.shape, -1)
            fair = ~np.isnan(features[..., TO_BASELINE]).any(axis=1)
            caught += (fair & (shares > hrl).any(axis=1)).sum(axis=0)
            trials += fair.sum(axis=0)
        smallest = np.minimum(smallest, np.where(caught >= SURE * np.maximum(trials, 1), height * usual, np.inf))
        if np.isfinite(smallest).all():
            break
    return [float(f"{change:.2g}") if np.isfinite(change) else None for change in smallest]
