"""How far settings are from the trials, and how wrong the model was around there."""

import numpy as np
from scipy.spatial.distance import cdist

from outfall.engine.blocks import Floats, Ints
from outfall.engine.prediction.blending import COVERAGE
from outfall_training.study.features import Encoder
from outfall_training.study.trials import Column

_USUAL = 0.9  # of the trials have another within the reach
_NEIGHBOURS = 6
_BLOCK = 500  # rows whose distances are held at once


class Neighbourhood:
    """A distance of 1 is one input's whole range, or another level. `errors` are out of sample, a row a repeat."""

    def __init__(self, inputs: list[Column], settings: Floats, groups: Ints, errors: Floats) -> None:
        self._encoder = Encoder.fit(inputs, settings)
        features = self._encoder(settings)
        spans = np.ptp(features, axis=0) * np.where(np.isnan(self._encoder.levels), 1, 2**0.5)
        self._spans = np.where(spans > 0, spans, 1)
        self._points, self._groups = features / self._spans, groups
        self._sizes = np.abs(errors).mean(axis=0) + 1e-30
        distances, neighbours = self._search(self._points, groups)
        self.reach = max(float(np.quantile(distances[:, 0], _USUAL)), 1e-9)
        scores = np.abs(errors) / self._usual_error(distances, neighbours)
        self._margin = float(np.quantile(scores, min(COVERAGE * (1 + 1 / len(groups)), 1)))

    def examine(self, settings: Floats) -> tuple[Ints, Floats, Floats]:
        """For each row: the nearest trial, its distance in reaches, and half the width of the 90% interval."""
        distances, neighbours = self._search(self._encoder(settings) / self._spans)
        return neighbours[:, 0], distances[:, 0] / self.reach, self._margin * self._usual_error(distances, neighbours)

    def _usual_error(self, distances: Floats, neighbours: Ints) -> Floats:
        """Half from the neighbours and half from all trials, as a few errors say little. It grows out of reach."""
        usual = (self._sizes[neighbours].mean(axis=1) + self._sizes.mean()) / 2
        return np.asarray(usual * np.maximum(distances[:, 0] / self.reach, 1))

    def _search(self, points: Floats, groups: Ints | None = None) -> tuple[Floats, Ints]:
        """The nearest trials, nearest first. Given its group, a point does not find its own replicates."""
        found = []
        for start in range(0, len(points), _BLOCK):
            apart = cdist(points[start : start + _BLOCK], self._points)
            if groups is not None:
                apart[groups[start : start + _BLOCK, None] == self._groups] = np.inf
            nearest = np.argpartition(apart, np.arange(_NEIGHBOURS), axis=1)[:, :_NEIGHBOURS].copy()
            found.append((np.take_along_axis(apart, nearest, axis=1), nearest))
        distances, neighbours = zip(*found, strict=True)
        return np.vstack(distances), np.vstack(neighbours)
