"""The RBF network: centroids that all sensors share, and each sensor's own weights.

A sensor's output is the log of the odds that it is in an event. Its share of the score is the softplus of that, so
the score is the log-likelihood ratio of "some of these sensors moved", whichever and however many they are.
"""

import math

import numpy as np
from msgspec import Struct
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression

from outfall.engine.blocks import Floats
from outfall.engine.detection.spec import FORECASTS, RESIDUALS, TO_BASELINE
from outfall.engine.graphs import Graph
from outfall_training.detection.examples import Examples
from outfall_training.export import GraphBuilder, check_parity

_CENTROIDS = 64
_KNEE, _REACH = 2.0, 4.0  # features are squeezed by asinh(x / knee), and clipped at the reach
_BLATANT, _STEEPNESS = math.asinh(6 / _KNEE), 4.0  # from 6 scales out; see `_excess`
_SUDDEN_AND_FAR = np.array([FORECASTS - 1, RESIDUALS - 1])
_RAISING = 1.0, 0.8  # a slow plume has no onset, so the output that keeps an event may raise one too
_LOOSENESS = 1e4  # scikit-learn's C
_POOLING = 0.25  # of each sensor's weights come from the other sensors, whose history it has not had
_LEAST_EXAMPLES = 100  # of each class, for a sensor to get weights of its own


class Network(Struct, frozen=True):
    centroids: Floats
    gamma: float
    weights: Floats  # sensor × term × score

    def terms(self, features: Floats) -> Floats:
        """The radial basis functions, the features' sizes, and 1."""
        points = _squeeze(features)
        distances = (points**2).sum(1, keepdims=True) - 2 * points @ self.centroids.T + (self.centroids**2).sum(1)
        return np.hstack([np.exp(-self.gamma * distances), np.abs(points), np.ones((len(points), 1))])

    def scores(self, features: Floats) -> Floats:
        odds = np.array([self.terms(features[:, sensor]) @ weights for sensor, weights in enumerate(self.weights)])
        odds[..., 0] += _STEEPNESS * _excess(features).T
        shares = np.logaddexp(0, odds)
        shares[..., 0] = (shares * _RAISING).max(axis=2)
        scores: Floats = shares.sum(axis=0)
        return scores


def fit_network(examples: list[Examples], random: np.random.Generator) -> Network:
    everything = Examples.join(examples)
    points = np.unique(_squeeze(random.choice(everything.features, 6000)), axis=0)
    centroids = KMeans(min(_CENTROIDS, len(points)), n_init=1, max_iter=20, random_state=0).fit(points).cluster_centers_
    spacing = np.sort(((centroids[:, None] - centroids) ** 2).sum(axis=2), axis=1)[:, 1:5].mean()
    basis = Network(centroids, float(0.5 / spacing), np.empty(0))
    own = {
        sensor: _fit_weights(basis, own)
        for sensor, own in enumerate(examples)
        if min(own.is_event.sum(), (~own.is_event).sum()) >= _LEAST_EXAMPLES
    }
    pooled = np.mean(list(own.values()), axis=0) if own else _fit_weights(basis, everything)
    weights = [(1 - _POOLING) * own.get(sensor, pooled) + _POOLING * pooled for sensor in range(len(examples))]
    return Network(centroids, basis.gamma, np.array(weights))


def export_network(what: str, network: Network, examples: list[Examples]) -> bytes:
    """A sensor whose features are NaN has no share. With no sensor left the scores are 0 / 0."""
    sensors, centroids, gamma = len(network.weights), network.centroids, network.gamma
    graph = GraphBuilder(features=sensors * RESIDUALS)
    op = graph.op
    features = op("Transpose", op("Reshape", "features", np.array([-1, sensors, RESIDUALS])), perm=[1, 0, 2])
    to_baseline = op("Gather", features, np.array([TO_BASELINE]), axis=2)
    features = op("Where", op("IsNaN", features), to_baseline, features)  # just after a gap there are no forecasts
    points = op("Clip", op("Asinh", op("Div", features, _KNEE)), -_REACH, _REACH)
    expansion = np.vstack([2 * gamma * centroids.T, np.full(centroids.T.shape, -gamma)])
    exponents = op("MatMul", op("Concat", points, op("Mul", points, points), axis=2), expansion)
    nearness = op("Exp", op("Add", exponents, -gamma * (centroids**2).sum(axis=1)))
    sizes = op("Abs", points)
    excess = op("Relu", op("Sub", op("ReduceMin", op("Gather", sizes, _SUDDEN_AND_FAR, axis=2), axes=[2]), _BLATANT))
    weights = np.concatenate([network.weights[:, :-1], np.tile([_STEEPNESS, 0], (sensors, 1, 1))], axis=1)
    odds = op("Add", op("MatMul", op("Concat", nearness, sizes, excess, axis=2), weights), network.weights[:, -1:])
    blind = op("IsNaN", to_baseline)
    both = op("Where", blind, 0.0, op("Softplus", odds))
    weighed = op("Mul", op("Unsqueeze", both, np.array([2])), np.array([_RAISING, [0, 1]]))
    shares = op("ReduceMax", weighed, axes=[3], keepdims=0)
    sighted = op("ReduceMax", op("Where", blind, 0.0, 1.0), axes=[0], keepdims=0)
    model = graph.build(
        scores=op("Div", op("ReduceSum", shares, np.array([0]), keepdims=0), sighted),
        shares=op("Transpose", op("Gather", shares, np.array(0), axis=2)),
    )
    rows = Examples.join(examples).features
    rows = np.resize(rows[:: 1 + len(rows) // 3000], (500, sensors, RESIDUALS))
    exported, fitted = Graph(model).run({"features": rows.reshape(len(rows), -1)})[0], network.scores(rows)
    check_parity(what, exported, fitted, float(fitted.std()))
    return model


def _fit_weights(basis: Network, examples: Examples) -> Floats:
    terms, learner = basis.terms(examples.features)[:, :-1], LogisticRegression(C=_LOOSENESS, solver="newton-cholesky")
    columns = []
    for weights in examples.weights.T:
        learner.set_params(tol=1e-6).fit(terms, examples.is_event, weights)
        columns.append(np.append(learner.coef_, learner.intercept_))
    return np.stack(columns, axis=1)


def _excess(features: Floats) -> Floats:
    """A fitted score levels off where normal examples run out. This goes on rising, so that one sensor is enough."""
    excess: Floats = np.maximum(np.abs(_squeeze(features[..., _SUDDEN_AND_FAR])).min(axis=-1) - _BLATANT, 0)
    return excess


def _squeeze(features: Floats) -> Floats:
    points: Floats = np.clip(np.arcsinh(features.astype(float) / _KNEE), -_REACH, _REACH)
    return points
