"""The cost model: operation counts, corrected by the durations of finished trials."""

from collections import deque
from collections.abc import Sequence
from math import log
from typing import Any

import numpy as np

from tuner.ensembles.base import ResourceEstimate
from tuner.estimators.model_spec import ModelSpec
from tuner.evaluation.cost import estimate_resources
from tuner.evaluation.problem import Problem
from tuner.learners.layers import parse_layers
from tuner.learners.settings import Params

# Scoring, and passing a job to a worker and back.
OVERHEAD_SECONDS = 0.01


class CostModel:
    """Gaussian process regression of log(actual / counted seconds) on the log parameters.

    It captures what operation counts cannot, such as the number of support vectors at a given gamma
    or an optimizer's convergence rate.
    """

    def __init__(self, problem: Problem, model: ModelSpec, replicates: int = 1) -> None:
        self.slowdown = 1.0
        self._problem, self._model, self._replicates = problem, model, replicates
        # Uniform ranges within [0, 1], where a logarithm would magnify values near 0.
        self._linear_params = {
            name
            for entries in model.get_ranges()
            for name, entry in entries.items()
            if isinstance(entry, dict) and entry.get("high", 2) <= 1 and not entry.get("log")
        }
        self._observations: deque[tuple[list[float], float]] = deque(maxlen=100)
        self._posterior: tuple[np.ndarray, np.ndarray] | None = None

    def estimate_resources(
        self, params: Params, scored: range | None = None, variants: Sequence[Params] = ()
    ) -> ResourceEstimate:
        problem = self._problem
        shape = problem.get_profile(params["scale"]).shape
        rows = scored or problem.searched
        estimate = estimate_resources(
            self._model, params, shape, rows, problem.protocol.validation, variants
        )
        return ResourceEstimate(
            self._replicates * (self.slowdown * estimate.seconds + OVERHEAD_SECONDS),
            estimate.memory,
        )

    def __call__(self, params: Params, scored: range | None = None) -> ResourceEstimate:
        prior = self.estimate_resources(params, scored)
        if not self._observations:
            return prior
        if self._posterior is None:
            points = np.array([point for point, _ in self._observations])
            gram = _compute_kernel(points, points) + 0.03 * np.eye(len(points))
            self._posterior = (
                points,
                np.linalg.solve(gram, [log_ratio for _, log_ratio in self._observations]),
            )
        points, weights = self._posterior
        log_ratio = _compute_kernel(np.array([self._to_features(params)]), points)[0] @ weights
        return prior._replace(seconds=prior.seconds * float(np.exp(log_ratio)))

    def compute_confirmation_ratio(self, params: Params) -> float:
        """Return the duration of a trial's confirmation relative to that of the trial."""
        if not self._problem.held_out:
            return 1 / self._replicates
        return (
            self.estimate_resources(params, self._problem.held_out).seconds
            / self.estimate_resources(params).seconds
        )

    def observe(self, params: Params, seconds: float, scored: range | None = None) -> None:
        log_ratio = log(
            (seconds + OVERHEAD_SECONDS) / self.estimate_resources(params, scored).seconds
        )
        self._observations.append((self._to_features(params), log_ratio))
        self._posterior = None

    def _to_features(self, params: Params) -> list[float]:
        features = []
        for name, parameter in self._model.parameters.items():
            value: Any = params.get(name)
            if parameter.is_layers:
                widths = parse_layers(value, self._problem.get_profile(params["scale"]).shape)
                features += [log(len(widths)), log(widths[0]), log(widths[-1])]
            elif name in self._linear_params:
                features.append(2 * value)
            else:
                is_positive = isinstance(value, int | float) and value > 0
                features.append(log(value) if is_positive else 0.0)
        return features


def _compute_kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the sum of a constant, a linear and an RBF kernel, of shape (len(a), len(b))."""
    center = b.mean(axis=0)
    a, b = a - center, b - center
    products = a @ b.T
    distances = np.square(a).sum(axis=1)[:, None] + np.square(b).sum(axis=1) - 2 * products
    return 0.5 + 0.03 * products + 0.15 * np.exp(-distances / 8)
