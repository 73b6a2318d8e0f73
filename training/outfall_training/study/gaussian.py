"""A Gaussian process: a plane, a Matérn surface with a length for each feature, and noise.

scikit-learn predicts and exports it. The tuning is done here, where it takes a prior and is several times as quick.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct, Matern

from outfall.engine.blocks import Floats
from outfall_training.learners import Learner

_PRIOR_SPREAD = 1.5  # of each parameter's logarithm: a few dozen trials cannot pin down a length for every feature
_VARIANCE_BOUNDS = [(1e-3, 30), (1e-5, 3), (1e-3, 30)]  # surface, plane and noise; these keep 32 bits precise enough
_LENGTH_BOUNDS = (0.05, 1e3)


class GaussianTuner(BaseEstimator):  # type: ignore[misc]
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
        weights, strayed = inverse @ target, (logs - start) / _PRIOR_SPREAD
        slope = (inverse - np.outer(weights, weights)) / 2  # of the cost, by each cell of the covariance
        pairs = slope * surface * steepness
        by_length = 2 * (pairs.sum(axis=1) @ scaled**2 - (scaled * (pairs @ scaled)).sum(axis=0))
        gradient = np.append([np.vdot(slope, part) for part in parts], by_length) + strayed / _PRIOR_SPREAD
        return float((weights @ target + strayed @ strayed) / 2 + np.log(factor[0].diagonal()).sum()), gradient

    def _matern(self, apart: Floats) -> tuple[Floats, Floats]:
        """The correlation at each distance, and how fast it falls there, divided by the distance."""
        decay = np.exp(-(3**0.5 if self.smooth else 1) * apart)
        if self.smooth:
            return (1 + 3**0.5 * apart) * decay, 3 * decay
        return decay, decay / np.where(apart > 1e-9, apart, np.inf)
