"""Brill's detector, on raw values: centroids mark known events, Φw = y, and the HRL misses none of them."""

import numpy as np
from msgspec import Struct
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from outfall.engine.blocks import Floats
from outfall.engine.detection import DetectorSpec
from outfall.engine.graphs import Graph
from outfall_training.export import GraphBuilder, check_parity

_MOST_CENTROIDS = 128  # bounds the cost of a step
_SHARPNESS = 2.0 ** np.arange(1, 7)  # the γ to try, as multiples of 1 / (an event's usual distance from normal)²
_NORMAL_ROWS = 5000  # bounds the cost of trying each
_MARGIN = 1e-3  # below the weakest event's peak, so that rounding cannot lose it


class ClassicDetector(Struct, frozen=True):
    means: Floats
    spreads: Floats
    centroids: Floats  # in spreads from the means
    gamma: float
    weights: Floats

    def scores(self, values: Floats) -> Floats:
        distances = cdist((values - self.means) / self.spreads, self.centroids, "sqeuclidean")
        scores: Floats = np.exp(-self.gamma * distances) @ self.weights / len(self.centroids)
        return scores

    def hrl(self, values: Floats, events: list[slice]) -> float:
        weakest = min(float(np.fmax.reduce(self.scores(values[rows]))) for rows in events)
        return weakest - _MARGIN * max(abs(weakest), 1 / len(self.centroids))

    def export(self, name: str, values: Floats, events: list[slice]) -> tuple[DetectorSpec, bytes]:
        graph = GraphBuilder(values=len(self.means))
        op = graph.op
        points = op("Unsqueeze", op("Div", op("Sub", "values", self.means), self.spreads), np.array([1]))
        distances = op("ReduceSumSquare", op("Sub", points, self.centroids), axes=[2], keepdims=0)
        bases = op("Exp", op("Mul", distances, -self.gamma))
        model = graph.build(scores=op("MatMul", bases, self.weights[:, None] / len(self.centroids)))
        whole = values[np.isfinite(values).all(axis=1)]
        rows = np.vstack(
            [whole[:: 1 + len(whole) // 500], self.centroids * self.spreads + self.means], dtype=np.float32
        )
        exported = Graph(model).run({"values": rows})[0][:, 0]
        check_parity(f"detectors.{name}", exported, self.scores(rows), 1 / len(self.centroids))
        hrl, usual = self.hrl(values, events), list(zip(self.means.tolist(), self.spreads.tolist(), strict=True))
        return DetectorSpec(f"detectors/{name}", hrl, hrl, None, usual), model


def whole_events(values: Floats, events: list[slice]) -> list[slice]:
    """The classic detector needs every sensor, so it can only learn events in which all were read."""
    return [rows for rows in events if np.isfinite(values[rows]).all(axis=1).any()]


def fit_classic(values: Floats, events: list[slice]) -> ClassicDetector:
    """The method leaves γ open: this takes the one that alarms least on the rest of the history."""
    whole = ~np.isnan(values.sum(axis=1))
    calm = whole.copy()
    for rows in events:
        calm[rows] = False
    normal = values[calm if calm.any() else whole]
    normal = normal[:: 1 + len(normal) // _NORMAL_ROWS]
    means = normal.mean(axis=0)
    spreads = np.maximum(normal.std(axis=0), 1e-3 * np.abs(means))
    spreads[spreads == 0] = 1
    centroids = np.unique([(values[rows][whole[rows]].mean(axis=0) - means) / spreads for rows in events], axis=0)
    if len(centroids) > _MOST_CENTROIDS:
        centroids = KMeans(_MOST_CENTROIDS, n_init=1, random_state=0).fit(centroids).cluster_centers_

    def solved(gamma: float) -> ClassicDetector:
        phi = np.exp(-gamma * cdist(centroids, centroids, "sqeuclidean"))
        weights = np.linalg.lstsq(phi, np.ones(len(phi)), rcond=1e-4)[0]  # similar events make Φ nearly singular
        return ClassicDetector(means, spreads, centroids, gamma, weights)

    distance = max(float(np.median((centroids**2).sum(axis=1))), 1)
    tried = [solved(float(sharpness) / distance) for sharpness in _SHARPNESS]
    return min(tried, key=lambda classic: int((classic.scores(normal) > classic.hrl(values, events)).sum()))
