import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tuner.learners.networks.conjugate_gradient import minimize
from tuner.learners.networks.layout import allocate_aligned
from tuner.learners.networks.line_search import search_line
from tuner.learners.networks.loss import Loss
from tuner.learners.networks.mlp import MLPNetwork
from tuner.learners.networks.row_space import project_to_row_space
from tuner.learners.networks.scratch import ScratchBuffers


class Quadratic:
    """A quadratic whose curvatures span a factor of 400, with its minimum at all ones."""

    def __init__(self, min_loss=0.0):
        self.parameters, self.min_loss, self.n_gradients = allocate_aligned(16), min_loss, 0
        self.curvatures = np.geomspace(1, 400, 16)

    def compute_value(self):
        return self.min_loss + self.curvatures @ (self.parameters - 1) ** 2 / 2

    def compute_gradient(self, out):
        self.n_gradients += 1
        out[:] = self.curvatures * (self.parameters - 1)


def test_needs_far_fewer_iterations_than_steepest_descent():
    objective = Quadratic()
    loss = minimize(objective, objective.parameters, 1000, 1e-4, ScratchBuffers())
    assert loss == objective.compute_value() < 1e-4
    assert objective.n_gradients < 250  # Steepest descent with exact searches takes about 900.


def test_stops_at_the_iteration_limit():
    objective = Quadratic()
    initial = objective.compute_value()
    assert 1e-4 < minimize(objective, objective.parameters, 3, 1e-4, ScratchBuffers()) < initial
    assert objective.n_gradients == 3


def test_stops_at_minimum_above_tolerance():
    objective = Quadratic(min_loss=1e6)
    objective.parameters[:] = 1 + 1e-6
    minimize(objective, objective.parameters, 1000, 0.0, ScratchBuffers())
    assert objective.n_gradients < 50
    assert_allclose(objective.parameters, 1, atol=1e-5)


@pytest.mark.parametrize("step", [1e-3, 1, 2, 1e4])
def test_line_search_ends_near_the_minimum(step):
    steps = []

    def compute_loss(x):
        steps.append(x)
        return (x - 2) ** 2 + 1

    assert search_line(compute_loss, 5, -4, step, 0) == (steps[-1] - 2) ** 2 + 1 < 2


def test_line_search_returns_to_zero_without_improvement():
    steps = []
    assert search_line(lambda x: steps.append(x) or np.nan, 5, -4, 1, 0) == 5
    assert steps[-1] == 0


def test_row_space_training_matches_direct_training():
    rng = np.random.default_rng(0)
    X = rng.random((12, 200), np.float32)
    X[3], X[4], X[5] = X[0], 0, (X[1] + X[2]) / 2  # The rows are not independent.
    y, weights = np.int32([0, 1] * 6), np.ones(12)
    direct = MLPNetwork((200, 20, 9), np.int32([0, 1]), False, rng)
    initial, reduced = direct.parameters.copy(), copy.deepcopy(direct)

    minimize(
        Loss(direct, X, y, weights, ScratchBuffers()), direct.parameters, 5, 0, ScratchBuffers()
    )
    with project_to_row_space(reduced, X) as (projected, rows):
        assert rows.shape == (12, 12)
        minimize(
            Loss(projected, rows, y, weights, ScratchBuffers()),
            projected.parameters,
            5,
            0,
            ScratchBuffers(),
        )
    assert np.abs(direct.parameters - initial)[: direct.layers[0].size].max() > 0.02
    assert_allclose(reduced.parameters, direct.parameters, atol=2e-4)
