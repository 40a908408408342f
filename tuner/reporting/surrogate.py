"""A Gaussian process surrogate of trial outcomes.

Most trials cluster around the best one, and a forest learns too little from the few others.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import minimize
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from tuner.core.arrays import Floats

# Fitting takes cubic time in the number of points.
MAX_POINTS = 200
# Standard deviation of the Gaussian prior on the kernel's log parameters. Without a prior, any
# single parameter can explain a few trials.
_PRIOR_DEVIATION = 1.5


def fit_surrogate(points: Floats, outcomes: Floats) -> Callable[[Floats], Floats]:
    """`points` has shape (n_trials, n_features), and each feature spans about 1."""
    indices = _sample_farthest_points(points)
    kernel = ConstantKernel() * Matern(np.full(points.shape[1], 2.0), nu=2.5)
    process = GaussianProcessRegressor(
        kernel + WhiteKernel(0.03), alpha=1e-6, optimizer=_maximize_posterior, normalize_y=True
    )
    predict: Callable[[Floats], Floats] = process.fit(points[indices], outcomes[indices]).predict
    return predict


def _maximize_posterior(objective: Any, start: Floats, bounds: Floats) -> tuple[Floats, float]:
    def compute_loss(log_params: Floats) -> tuple[float, Floats]:
        loss, gradient = objective(log_params)
        distance = (log_params - start) / _PRIOR_DEVIATION
        return loss + distance @ distance / 2, gradient + distance / _PRIOR_DEVIATION

    # Just inside the bounds, at which scikit-learn warns.
    best = minimize(compute_loss, start, jac=True, bounds=bounds + np.array([0.1, -0.1]), tol=1e-5)
    return best.x, best.fun


def _sample_farthest_points(points: Floats) -> list[int]:
    """Return the indices of up to MAX_POINTS points, by farthest-point sampling."""
    if len(points) <= MAX_POINTS:
        return list(range(len(points)))
    selected, distances = [0], np.full(len(points), np.inf)
    while len(selected) < MAX_POINTS:
        distances = np.minimum(distances, np.square(points - points[selected[-1]]).sum(axis=1))
        distances[selected[-1]] = -1
        selected.append(int(distances.argmax()))
    return selected
