"""The learners that a study compares, and the settings that each may be tuned to."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
from msgspec import Struct
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct, Matern

from outfall.engine.blocks import Floats
from outfall_training import learners
from outfall_training.learners import Learner

STACK = "stack"

_PRIOR_SPREAD = 1.5  # of each parameter's logarithm: a few dozen trials cannot pin down a length for every feature
_VARIANCE_BOUNDS = [(1e-3, 30), (1e-5, 3), (1e-3, 30)]  # surface, plane and noise; these keep 32 bits precise enough
_LENGTH_BOUNDS = (0.05, 1e3)  # in standard deviations: from rough to having no effect


class Candidate(Struct, frozen=True):
    learner: str
    make: Callable[[Floats], Learner]
    parameters: dict[str, Any]
    on_roots: bool  # fitted to the target's square root, which suits one whose errors grow with it
    most_rows: int  # it is fitted to a sample of a larger table, as its time grows faster than the table

    def __call__(self, features: Floats) -> Learner:
        return self.make(features).set_params(**self.parameters)

    def __str__(self) -> str:
        return f"{self.learner} of the square root" if self.on_roots else self.learner


def candidates(features: int, non_negative: bool) -> list[Candidate]:
    def grid(
        learner: str, make: Callable[[Floats], Learner], *, roots: bool, most_rows: int = 5000, **choices: list[Any]
    ) -> list[Candidate]:
        return [
            Candidate(learner, make, dict(zip(choices, values, strict=True)), on_roots, most_rows)
            for on_roots in ([False, True] if roots and non_negative else [False])
            for values in product(*choices.values())
        ]

    widths = [0.15 / features, 1 / features]  # a wide kernel, and the usual one for standardised features
    return [
        *grid("linear", learners.ridge, roots=False, alpha=[0.001, 1, 10, 100]),
        *grid("boosted_trees", learners.boosted_trees, roots=False, max_iter=[50], learning_rate=[0.12]),
        *grid("network", _sigmoid_network, roots=False, alpha=[0.1, 1]),
        *grid("svm", learners.svr, roots=False, most_rows=1500, C=[2, 30], gamma=widths),
        *grid("extra_trees", _deep_extra_trees, roots=False),
        *grid("gaussian_process", lambda _: GaussianTuner(), roots=True, most_rows=400, smooth=[False, True]),
    ]


def _sigmoid_network(features: Floats) -> Learner:
    return learners.shallow_network(features).set_params(hidden_layer_sizes=(6,), activation="logistic", max_iter=60)


def _deep_extra_trees(features: Floats) -> Learner:
    """A trial, unlike a sensor's reading, is precise enough for a leaf of its own."""
    return learners.extra_trees(features).set_params(
        n_estimators=40, max_leaf_nodes=None, min_samples_leaf=1 + len(features) // 500, max_features=0.6
    )


class GaussianTuner(BaseEstimator):  # type: ignore[misc]
    """A Gaussian process: a plane, a Matérn surface with a length for each feature, and noise.

    scikit-learn predicts and exports it. The tuning is done here, where it takes a prior and is several times as quick.
    """

    def __init__(self, smooth: bool = True) -> None:
        self.smooth = smooth  # or the surface may have kinks

    def fit(self, features: Floats, target: Floats) -> Learner:
        """Returns the regressor with the most probable parameters, fitted."""
        features, width = features.astype(float), features.shape[1]
        start = np.log([1, 0.3 / width, 0.1, *[1.5 * width**0.5] * width])
        bounds = np.log(_VARIANCE_BOUNDS + [_LENGTH_BOUNDS] * width)
        options = {"maxiter": 20, "ftol": 1e-3}
        best = minimize(self.cost, start, (start, features, target), "L-BFGS-B", True, bounds=bounds, options=options)
        surface, plane, noise, *lengths = np.exp(best.x).tolist()
        kernel = surface * Matern(np.array(lengths), nu=1.5 if self.smooth else 0.5) + plane * DotProduct(1)
        return GaussianProcessRegressor(kernel, alpha=noise, optimizer=None).fit(features, target)

    def cost(self, logs: Floats, start: Floats, features: Floats, target: Floats) -> tuple[float, Floats]:
        """The negative log posterior, and its gradient."""
        (surface, plane, noise), scaled, unit = np.exp(logs[:3]), features / np.exp(logs[3:]), np.eye(len(target))
        shape, steepness = self._matern(cdist(scaled, scaled))
        parts = surface * shape, plane * (features @ features.T + 1), noise * unit
        factor = cho_factor(sum(parts), check_finite=False)
        inverse = cho_solve(factor, unit, check_finite=False)
        weights, from_prior = inverse @ target, (logs - start) / _PRIOR_SPREAD
        slope = (inverse - np.outer(weights, weights)) / 2  # of the cost, by each cell of the covariance
        pairs = slope * surface * steepness
        by_length = 2 * (pairs.sum(axis=1) @ scaled**2 - (scaled * (pairs @ scaled)).sum(axis=0))
        gradient = np.append([np.vdot(slope, part) for part in parts], by_length) + from_prior / _PRIOR_SPREAD
        return float((weights @ target + from_prior @ from_prior) / 2 + np.log(factor[0].diagonal()).sum()), gradient

    def _matern(self, apart: Floats) -> tuple[Floats, Floats]:
        """The correlation at each distance, and how fast it falls there, divided by the distance."""
        decay = np.exp(-(3**0.5 if self.smooth else 1) * apart)
        if self.smooth:
            return (1 + 3**0.5 * apart) * decay, 3 * decay
        return decay, decay / np.where(apart > 1e-9, apart, np.inf)
