"""The learners that a study compares, and the settings that each may be tuned to."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
from msgspec import Struct
from scipy.optimize import minimize
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, DotProduct, Matern, WhiteKernel

from outfall.engine.blocks import Floats
from outfall_training import learners
from outfall_training.learners import Learner

STACK = "stack"
_PRIOR_SPREAD = 1.5  # of the logarithms of a Gaussian process's parameters


class Candidate(Struct, frozen=True):
    learner: str
    make: Callable[[Floats], Learner]
    parameters: dict[str, Any]
    on_roots: bool  # fitted to the target's square root, which suits one whose errors grow with it
    most_rows: int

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

    widths = [0.15 / features, 1 / features]
    gaussian_rows = min(300, int(1000 / features**0.5))  # its cost grows with rows × rows × features
    smoothness: dict[str, Any] = {"kernel__k1__k1__k2__nu": [0.5, 1.5]}
    return [
        *grid("linear", learners.ridge, roots=False, alpha=[0.001, 1, 10, 100]),
        *grid("boosted_trees", learners.boosted_trees, roots=False, max_iter=[50], learning_rate=[0.12]),
        *grid("network", _sigmoid_network, roots=False, alpha=[0.1, 1]),
        *grid("svm", learners.svr, roots=False, most_rows=1500, C=[2, 30], gamma=widths),
        *grid("extra_trees", _deep_extra_trees, roots=False),
        *grid("gaussian_process", _gaussian_process, roots=True, most_rows=gaussian_rows, **smoothness),
    ]


def _sigmoid_network(features: Floats) -> Learner:
    return learners.shallow_network(features).set_params(hidden_layer_sizes=(6,), activation="logistic", max_iter=60)


def _deep_extra_trees(features: Floats) -> Learner:
    """A trial, unlike a sensor's reading, is precise enough for a leaf of its own."""
    return learners.extra_trees(features).set_params(
        n_estimators=40, max_leaf_nodes=None, min_samples_leaf=1 + len(features) // 500, max_features=0.6
    )


def _gaussian_process(features: Floats) -> Learner:
    """A plane, a smooth surface with a length for each feature, and noise. Fitting tunes all three."""
    width, bounds = features.shape[1], (1e-3, 30)
    surface = ConstantKernel(1, bounds) * Matern(np.full(width, 1.5 * width**0.5), (0.05, 1e3), nu=1.5)
    plane = ConstantKernel(0.3 / width, (1e-5, 3)) * DotProduct(1, "fixed")
    return GaussianProcessRegressor(surface + plane + WhiteKernel(0.1, bounds), optimizer=_most_probable)


def _most_probable(
    unlikelihood: Callable[[Floats], tuple[float, Floats]], start: Floats, bounds: Floats
) -> tuple[Floats, float]:
    """With a prior around the start: a few dozen trials cannot pin down a length for every feature."""

    def cost(parameters: Floats) -> tuple[float, Floats]:
        value, slope = unlikelihood(parameters)
        pull = (parameters - start) / _PRIOR_SPREAD**2
        return value + float(pull @ (parameters - start)) / 2, slope + pull

    best = minimize(cost, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 20, "ftol": 1e-3})
    return best.x, best.fun
