"""The RBF network: its examples, its fit and its graph.

All sensors share the centroids, which k-means finds. Each has its own output weights, from logistic regression, so its
output is the log of the odds that it is in an event. Its share of the score is the softplus of that, which makes the
score the log-likelihood ratio of "some of these sensors moved", whichever and however many they are.

There are two outputs. The one that raises an event is fitted mostly to onsets, and the one that keeps it up to whole
events. The constants are chosen unless they say otherwise.
"""

import math

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple
from scipy.ndimage import maximum_filter1d
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression

from outfall.engine.blocks import Bools, Floats, Ints
from outfall.engine.delays import streak
from outfall.engine.detection.spec import FORECASTS, RESIDUALS, TO_BASELINE
from outfall.engine.graphs import Graph
from outfall_training.detection.false_alarms import Labels
from outfall_training.detection.features import FeatureHistory
from outfall_training.detection.synthetic_events import add_events
from outfall_training.export import GraphBuilder, check_parity

_EXCURSION = 10  # scales: a row this far out may be an unlabelled event. With more, such events are learnt as normal
_ONSET_DECAY = 0.7  # each further row of an event counts this much less towards raising it; less favours speed
_ROWS = 4000  # of each kind of example, for each sensor; this bounds the time of a fit
# The weight of each kind, where all normal rows together have 1. Events' weights are the prior odds of one.
_SYNTHETIC, _AFTERMATH, _LABELLED, _JUDGED = 0.05, 0.04, 0.1, 0.02
_FULL_WEIGHT_ROWS = 300  # fewer labelled rows than this weigh less in all, so that one event does not rule

_CENTROIDS = 64  # more draw a finer boundary, and cost the device time at every step
_KNEE, _CLIP = 2.0, 4.0  # features are compressed by asinh(x / knee), and clipped, so centroids can cover them all
_TAIL_START, _TAIL_SLOPE = math.asinh(6 / _KNEE), 4.0  # from 6 scales out; see `RbfNetwork.scores`
_TAIL_RESIDUALS = np.array([FORECASTS - 1, RESIDUALS - 1])  # to the longest forecast, and to the background
_RAISING = 1.0, 0.8  # a slow plume has no onset, so the output that keeps an event may raise one too
_INVERSE_PENALTY = 1e4  # scikit-learn's C. It is large because the weights add up to about 1, not to the rows
_POOLING = 0.25  # of each sensor's weights come from all sensors, which have seen kinds of noise that it has not yet
_LEAST_EXAMPLES = 100  # of each class, for a sensor to get weights of its own: more than it has terms


class Examples(Struct, frozen=True):
    features: Floats
    is_event: Bools
    weights: Floats  # a column for each output

    @classmethod
    def join(cls, parts: list["Examples"]) -> "Examples":
        return cls(*map(np.concatenate, zip(*map(astuple, parts), strict=True)))


class RbfNetwork(Struct, frozen=True):
    centroids: Floats
    gamma: float
    weights: Floats  # sensor × term × output

    def terms(self, features: Floats) -> Floats:
        """The radial basis functions, the features' sizes, and 1."""
        points = _compress(features)
        distances = (points**2).sum(1, keepdims=True) - 2 * points @ self.centroids.T + (self.centroids**2).sum(1)
        return np.hstack([np.exp(-self.gamma * distances), np.abs(points), np.ones((len(points), 1))])

    def scores(self, features: Floats) -> Floats:
        """A fitted output levels off where examples run out. A fixed tail goes on rising, so one sensor is enough."""
        odds = np.array([self.terms(features[:, sensor]) @ weights for sensor, weights in enumerate(self.weights)])
        tail = np.abs(_compress(features[..., _TAIL_RESIDUALS])).min(axis=-1) - _TAIL_START
        odds[..., 0] += _TAIL_SLOPE * np.maximum(tail, 0).T
        shares = np.logaddexp(0, odds)
        shares[..., 0] = (shares * _RAISING).max(axis=2)
        scores: Floats = shares.sum(axis=0)
        return scores


def fit_network(what: str, history: FeatureHistory, labels: Labels) -> bytes:
    """Returns the graph, once it is known to give the fitted network's scores."""
    random = np.random.default_rng(0)
    examples = _gather_examples(history, labels, random)
    everything = Examples.join(examples)
    points = np.unique(_compress(random.choice(everything.features, 6000)), axis=0)
    centroids = KMeans(min(_CENTROIDS, len(points)), n_init=1, max_iter=20, random_state=0).fit(points).cluster_centers_
    # Each basis function is as wide as the distance between a centroid and its four nearest neighbours.
    spacing = np.sort(((centroids[:, None] - centroids) ** 2).sum(axis=2), axis=1)[:, 1:5].mean()
    basis = RbfNetwork(centroids, float(0.5 / spacing), np.empty(0))
    own = {
        sensor: _fit_weights(basis, one)
        for sensor, one in enumerate(examples)
        if min(one.is_event.sum(), (~one.is_event).sum()) >= _LEAST_EXAMPLES
    }
    pooled = np.mean(list(own.values()), axis=0) if own else _fit_weights(basis, everything)
    weights = [(1 - _POOLING) * own.get(sensor, pooled) + _POOLING * pooled for sensor in range(len(examples))]
    network = RbfNetwork(centroids, basis.gamma, np.array(weights))
    model = _export(network)
    rows = np.resize(everything.features[:: 1 + len(everything.features) // 3000], (500, len(examples), RESIDUALS))
    exported, fitted = Graph(model).run({"features": rows.reshape(len(rows), -1)})[0], network.scores(rows)
    check_parity(what, exported, fitted, float(fitted.std()))
    return model


def _gather_examples(history: FeatureHistory, labels: Labels, random: np.random.Generator) -> list[Examples]:
    """For each sensor: normal water, the aftermath of events and judged false alarms; synthetic and labelled events."""
    known = ~np.isnan(history.features).any(axis=2)
    sizes = np.nan_to_num(np.abs(history.features).max(axis=2))
    near_event = maximum_filter1d((sizes > _EXCURSION) | labels.in_event[:, None], 21, axis=0, origin=6)
    normal = np.where((known & ~near_event).any(), known & ~near_event, known)
    synthetic = add_events(history, normal, random)
    # A label does not say which sensors moved: those that moved most did.
    moved = known & (sizes > np.maximum(2, sizes.max(axis=1, keepdims=True) / 2))

    def sample(chosen: Bools, emphasis: Floats) -> tuple[Ints, Floats]:
        """Importance sampling: rows with more emphasis are drawn more often, and each then stands for fewer."""
        rows = np.flatnonzero(chosen)
        chances = np.minimum(emphasis[rows] * (_ROWS / (emphasis[rows].sum() or 1)), 1)
        kept = random.random(len(rows)) < chances
        return rows[kept], 1 / chances[kept, None]

    def non_events(features: Floats, chosen: Bools, total: float, emphasis: Floats | None = None) -> Examples:
        rows, counts = sample(chosen, np.ones(len(chosen)) if emphasis is None else emphasis)
        return Examples(features[rows], np.zeros(len(rows), bool), _scaled_to(total, counts.repeat(2, axis=1)))

    def events(features: Floats, chosen: Bools, total: float, age: Ints, worth: Floats) -> Examples:
        onset = worth * _ONSET_DECAY ** np.minimum(age, 20)
        rows, counts = sample(chosen, worth + 10 * onset)
        weights = np.stack([onset[rows], worth[rows]], axis=1) * counts
        return Examples(features[rows], np.ones(len(rows), bool), _scaled_to(total, weights))

    examples = []
    for sensor in range(known.shape[1]):
        real = history.features[:, sensor]
        made_up, usable, age, length, aftermath = (array[:, sensor] for array in astuple(synthetic))
        labelled, judged = moved[:, sensor] & labels.in_event, moved[:, sensor] & labels.judged_normal
        labelled_share, judged_share = (min(flags.sum() / _FULL_WEIGHT_ROWS, 1) for flags in (labelled, judged))
        parts = [
            non_events(real, normal[:, sensor], 1, emphasis=1 + 2 * sizes[:, sensor] ** 2),
            non_events(made_up, usable & aftermath, _AFTERMATH),
            non_events(real, judged, _JUDGED * judged_share),
            events(made_up, usable & (age > 0), _SYNTHETIC, age, 1 / length),
            events(real, labelled, _LABELLED * labelled_share, streak(labelled, 0), np.ones(len(real))),
        ]
        examples.append(Examples.join(parts))
    return examples


def _scaled_to(total: float, weights: Floats) -> Floats:
    scaled: Floats = total * weights / np.maximum(weights.sum(axis=0), 1e-30)
    return scaled


def _fit_weights(basis: RbfNetwork, examples: Examples) -> Floats:
    terms = basis.terms(examples.features)[:, :-1]
    learner = LogisticRegression(C=_INVERSE_PENALTY, solver="newton-cholesky", tol=1e-6)
    fits = (learner.fit(terms, examples.is_event, weights) for weights in examples.weights.T)
    return np.stack([np.append(fit.coef_, fit.intercept_) for fit in fits], axis=1)


def _compress(features: Floats) -> Floats:
    points: Floats = np.clip(np.arcsinh(features.astype(float) / _KNEE), -_CLIP, _CLIP)
    return points


def _export(network: RbfNetwork) -> bytes:
    """A sensor whose features are NaN has no share. With no sensor left, the scores are 0 / 0, which is NaN."""
    sensors, centroids, gamma = len(network.weights), network.centroids, network.gamma
    graph = GraphBuilder(features=sensors * RESIDUALS)
    op = graph.op
    features = op("Transpose", op("Reshape", "features", np.array([-1, sensors, RESIDUALS])), perm=[1, 0, 2])
    to_baseline = op("Gather", features, np.array([TO_BASELINE]), axis=2)
    features = op("Where", op("IsNaN", features), to_baseline, features)  # just after a gap there are no forecasts
    points = op("Clip", op("Asinh", op("Div", features, _KNEE)), -_CLIP, _CLIP)
    # −γ‖x − c‖² = 2γx·c − γ‖x‖² − γ‖c‖², so one matrix product gives the distances to all centroids.
    expansion = np.vstack([2 * gamma * centroids.T, np.full(centroids.T.shape, -gamma)])
    exponents = op("MatMul", op("Concat", points, op("Mul", points, points), axis=2), expansion)
    bases = op("Exp", op("Add", exponents, -gamma * (centroids**2).sum(axis=1)))
    sizes = op("Abs", points)
    tail = op("Relu", op("Sub", op("ReduceMin", op("Gather", sizes, _TAIL_RESIDUALS, axis=2), axes=[2]), _TAIL_START))
    weights = np.concatenate([network.weights[:, :-1], np.tile([_TAIL_SLOPE, 0], (sensors, 1, 1))], axis=1)
    odds = op("Add", op("MatMul", op("Concat", bases, sizes, tail, axis=2), weights), network.weights[:, -1:])
    missing = op("IsNaN", to_baseline)
    outputs = op("Where", missing, 0.0, op("Softplus", odds))
    weighed = op("Mul", op("Unsqueeze", outputs, np.array([2])), np.array([_RAISING, [0, 1]]))
    shares = op("ReduceMax", weighed, axes=[3], keepdims=0)
    any_left = op("ReduceMax", op("Where", missing, 0.0, 1.0), axes=[0], keepdims=0)
    return graph.build(
        scores=op("Div", op("ReduceSum", shares, np.array([0]), keepdims=0), any_left),
        shares=op("Transpose", op("Gather", shares, np.array(0), axis=2)),
    )
