"""Training and prediction of epsilon-SVR."""

from typing import Any

import numpy as np

from tuner.core.arrays import Floats
from tuner.kernels.compilation import compiled
from tuner.kernels.simd import view_matrix
from tuner.learners.svm.expert import SVRExpert
from tuner.learners.svm.rbf_kernel import Panels, SparseRows, compute_rbf_kernel, take_rows
from tuner.learners.svm.solver import VECTOR_WIDTH, solve_dual
from tuner.learners.svm.window import Ring


def fit_regressor(
    ring: Ring, n_seen: int, upper_bounds: Floats, epsilon: float, previous: SVRExpert | None
) -> SVRExpert:
    """Train on the latest rows, whose `upper_bounds` are C × sample weight, oldest first."""
    rows, labels, gram = ring
    window = len(labels)
    slots = np.arange(n_seen - len(upper_bounds), n_seen) % window
    n_slots = min(window, n_seen)
    bounds, targets, coefficients = np.zeros((3, n_slots + -n_slots % VECTOR_WIDTH))
    # The solver's gradient is float32, which reaches its tolerance only for centered targets.
    center = float(np.median(labels[slots[upper_bounds > 0]]))
    bounds[slots], targets[slots] = upper_bounds, labels[slots] - center
    if previous:
        is_kept = previous.slots < n_slots
        coefficients[previous.slots[is_kept]] = previous.coefficients[is_kept]
        coefficients[np.arange(max(previous.n_seen, n_seen - window), n_seen) % window] = 0
    bias = center + solve_dual(gram, bounds, coefficients, targets, epsilon)
    support = np.flatnonzero(coefficients)
    return SVRExpert(take_rows(rows, support), support, coefficients[support], bias, n_seen)


@compiled(_nrt=False)
def predict_values(
    vectors: SparseRows,
    coefficients: Floats,
    bias: float,
    panels: Panels,
    gamma: float,
    workspace: Any,
    out: Floats,
) -> None:
    """Write to `out`, of shape (n_rows, 1). `workspace` is that of `predict_one_vs_one`."""
    (buffer, cursors), width = workspace, panels.shape[2]
    kernel = view_matrix(buffer, 0, len(coefficients), width)
    for panel in range(len(panels)):
        compute_rbf_kernel(vectors, panels[panel], gamma, kernel, cursors)
        for lane in range(min(width, len(out) - panel * width)):
            value = bias
            for vector in range(len(coefficients)):
                value += coefficients[vector] * kernel[vector, lane]
            out[panel * width + lane, 0] = value
