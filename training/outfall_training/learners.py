"""The scikit-learn learners, sized for the table at hand. They expect standardised features and targets.

Every one is seeded, exports to ONNX, and stays small enough for a Raspberry Pi. Their settings are chosen, and the
same for every plant: larger ones cost memory and time, and weaker penalties overfit a short history.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.cross_decomposition import PLSRegression
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor, StackingRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.svm import SVR

from outfall.engine.blocks import Floats
from outfall_training.training_set import spread_evenly

Learner = Any  # a scikit-learn regressor; the library has no types

_LARGE = 1000  # rows from which a network is trained in batches, since L-BFGS reads them all at every pass


def ridge(features: Floats) -> Learner:
    return Ridge(alpha=5 + 0.01 * len(features))


def pls(features: Floats) -> Learner:
    """PLS fails on more components than the features span, also when a fifth of the rows is held out."""
    parts = (np.delete(features, held_out, axis=0) for held_out in np.array_split(np.arange(len(features)), 5))
    rank = min(int(np.linalg.matrix_rank(part[1:] - part[0])) for part in parts)
    return PLSRegression(n_components=min(3, rank)) if rank else ridge(features)


def svr(features: Floats) -> Learner:
    return SVR()


def shallow_network(features: Floats) -> Learner:
    """Three layers: the inputs, a hidden one, and the output."""
    return MLPRegressor(
        hidden_layer_sizes=(16,), activation="tanh", solver="lbfgs", alpha=10, max_iter=100, random_state=0
    )


def network(features: Floats, penalty: float = 1.0) -> Learner:
    rows = len(features)
    if rows < _LARGE:
        return shallow_network(features).set_params(alpha=10 * penalty**0.5)
    passes = min(700_000 // rows, 35)  # so that a fit takes about as long on any table
    return MLPRegressor(
        hidden_layer_sizes=(64, 32),
        alpha=penalty * 3000 / rows,
        learning_rate_init=2e-3,
        max_iter=passes,
        n_iter_no_change=passes,
        random_state=0,
    )


def boosted_trees(features: Floats) -> Learner:
    rows = len(features)
    return HistGradientBoostingRegressor(
        max_iter=100,
        learning_rate=0.04 if rows < 8000 else 0.08,
        max_leaf_nodes=15 if rows >= _LARGE else 6,
        min_samples_leaf=min(max(rows // 30, 3), 20),
        max_features=0.3,
        max_bins=63,
        early_stopping=False,
        random_state=0,
    )


def extra_trees(features: Floats) -> Learner:
    return ExtraTreesRegressor(24, max_leaf_nodes=64, min_samples_leaf=3, max_features=0.3, random_state=0)


def classic_stack(features: Floats) -> Learner:
    """Liu et al. 2020: multiple linear regression on the out-of-fold answers of PLS, RBF-kernel SVR and a network."""
    learners = [("PLS", pls(features)), ("SVR", svr(features)), ("Network", shallow_network(features))]
    return StackingRegressor(learners, LinearRegression())


def fit(make: Callable[[Floats], Learner], features: Floats, target: Floats, most_rows: int = 40_000) -> Learner:
    """On rows that are spread evenly over the table, if it has more than `most_rows`."""
    rows = spread_evenly(len(target), most_rows)
    features, target = features[rows], target[rows].astype(features.dtype)
    with warnings.catch_warnings(action="ignore"):  # of stopping early and of a constant target, which are both meant
        learner = make(features).fit(features, target)
        if isinstance(learner, MLPRegressor) and learner.solver == "adam":  # finish at a lower learning rate
            finish = {"learning_rate_init": learner.learning_rate_init / 8, "max_iter": learner.max_iter // 5}
            learner.set_params(warm_start=True, **finish).fit(features, target)
    return learner
