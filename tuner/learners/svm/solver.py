"""Sequential minimal optimization with second-order working set selection (Fan et al., 2005).

Dual coefficients carry their label's sign: a positive row's lies in [0, bound] and a negative row's
in [bound, 0]. A row whose bound is 0 is excluded.

In epsilon-SVR a coefficient lies in [-bound, bound]. Its objective has a kink at 0, so a step stops
there, and the gradient is shifted by epsilon according to the side that the step is on.
"""

from typing import Any

import numpy as np

from tuner.core.arrays import Floats, Matrix
from tuner.kernels.compilation import compiled, inlined
from tuner.kernels.simd import broadcast, fma, load, maximum, minimum, store

VECTOR_WIDTH = 16  # Problem sizes and kernel rows are padded to a multiple of this.
TOLERANCE = 1e-3  # As in libsvm.
MAX_ITERATIONS = 10_000_000
_MASK_PENALTY = 1e30


@compiled()
def pad_to_vector_width(size: int) -> int:
    return -(-size // VECTOR_WIDTH) * VECTOR_WIDTH


@compiled(error_model="numpy")
def solve_dual(
    gram: Matrix, bounds: Floats, coefficients: Floats, targets: Floats, epsilon: float
) -> float:
    """Optimize `coefficients` in place, warm-starting from their values, and return the bias.

    For classification, `targets` is empty and `epsilon` is 0.
    """
    size, stride, is_regression = len(bounds), gram.shape[1], len(targets) > 0
    _make_feasible(bounds, coefficients)
    gradient = _compute_gradient(gram, bounds, coefficients, targets)
    # Added to the gradient, these exclude rows whose coefficient cannot increase or decrease,
    # and shift the others by epsilon.
    up_mask, down_mask = np.empty(size, np.float32), np.empty(size, np.float32)
    for row in range(size):
        _update_masks(row, bounds, coefficients, is_regression, epsilon, up_mask, down_mask)
    scratch = np.empty(2 * VECTOR_WIDTH, np.float32)
    for lane in range(VECTOR_WIDTH):
        scratch[lane] = lane
    lane_indices = load(scratch, 0, VECTOR_WIDTH)

    up, down, step, max_gradient, min_gradient = 0, 0, 0.0, 0.0, 0.0
    for _ in range(MAX_ITERATIONS):
        # One pass applies the previous step to the gradient and selects the maximal violator.
        maxima = broadcast(-_MASK_PENALTY, VECTOR_WIDTH)
        argmaxima = lane_indices
        minima = broadcast(_MASK_PENALTY, VECTOR_WIDTH)
        for offset in range(0, size, VECTOR_WIDTH):
            up_kernel = load(gram, up * stride + offset, VECTOR_WIDTH)
            difference = load(gram, down * stride + offset, VECTOR_WIDTH) - up_kernel
            gradient_lanes = fma(difference, step, load(gradient, offset, VECTOR_WIDTH))
            store(gradient, offset, gradient_lanes)
            minima = minimum(minima, gradient_lanes + load(down_mask, offset, VECTOR_WIDTH))
            candidates = gradient_lanes + load(up_mask, offset, VECTOR_WIDTH)
            maxima, argmaxima = _update_argmax(maxima, argmaxima, candidates, lane_indices + offset)
        max_gradient, up = _reduce_argmax(maxima, argmaxima, scratch)
        min_gradient = -_reduce_argmax(minima * -1.0, argmaxima, scratch)[0]
        if max_gradient - min_gradient < TOLERANCE:
            break

        maxima, argmaxima = broadcast(0, VECTOR_WIDTH), lane_indices
        for offset in range(0, size, VECTOR_WIDTH):
            gaps = max_gradient - load(gradient, offset, VECTOR_WIDTH)
            violations = maximum(gaps - load(down_mask, offset, VECTOR_WIDTH), 0.0)
            curvatures = maximum(1.0 - load(gram, up * stride + offset, VECTOR_WIDTH), 1e-7)
            gains = violations * violations / curvatures
            maxima, argmaxima = _update_argmax(maxima, argmaxima, gains, lane_indices + offset)
        down = _reduce_argmax(maxima, argmaxima, scratch)[1]

        upper_bound = _get_limits(bounds[up], coefficients[up], is_regression)[1]
        lower_bound = _get_limits(bounds[down], coefficients[down], is_regression)[0]
        max_increase = upper_bound - coefficients[up]
        max_decrease = coefficients[down] - lower_bound
        gap = max_gradient - gradient[down] - down_mask[down]
        step = gap / max(2.0 - 2.0 * gram[up, down], 1e-12)
        step = min(step, max_increase, max_decrease)
        coefficients[up] = upper_bound if step == max_increase else coefficients[up] + step
        coefficients[down] = lower_bound if step == max_decrease else coefficients[down] - step
        _update_masks(up, bounds, coefficients, is_regression, epsilon, up_mask, down_mask)
        _update_masks(down, bounds, coefficients, is_regression, epsilon, up_mask, down_mask)

    gradient_sum, n_free = 0.0, 0
    for row in range(size):
        if up_mask[row] == down_mask[row]:
            gradient_sum, n_free = gradient_sum + gradient[row] + up_mask[row], n_free + 1
    return gradient_sum / n_free if n_free else (max_gradient + min_gradient) / 2


@inlined
def _make_feasible(bounds: Floats, coefficients: Floats) -> None:
    """Clip `coefficients` to `bounds`, then shrink the larger side so that they sum to zero."""
    imbalance = 0.0
    for row in range(len(bounds)):
        if abs(coefficients[row]) > abs(bounds[row]):
            coefficients[row] = np.copysign(bounds[row], coefficients[row])
        imbalance += coefficients[row]
    for row in range(len(bounds)):
        if coefficients[row] * imbalance > 0:
            reduction = coefficients[row] if abs(coefficients[row]) < abs(imbalance) else imbalance
            coefficients[row] -= reduction
            imbalance -= reduction


@compiled()
def _compute_gradient(gram: Matrix, bounds: Floats, coefficients: Floats, targets: Floats) -> Any:
    gradient64, gradient32 = np.empty(len(bounds)), np.empty(len(bounds), np.float32)
    for row in range(len(bounds)):
        gradient64[row] = targets[row] if len(targets) else np.sign(bounds[row])
    for row in range(len(bounds)):
        coefficient = coefficients[row]
        if coefficient:
            kernel_row = gram[row]
            for column in range(len(bounds)):
                gradient64[column] -= coefficient * kernel_row[column]
    for row in range(len(bounds)):
        gradient32[row] = gradient64[row]
    return gradient32


@inlined
def _get_limits(bound: float, coefficient: float, is_regression: bool) -> tuple[float, float]:
    """Return the lowest and the highest value that one step may give `coefficient`."""
    if is_regression:
        return -bound if coefficient <= 0 else 0.0, bound if coefficient >= 0 else 0.0
    return min(bound, 0.0), max(bound, 0.0)


@inlined
def _update_masks(
    row: int,
    bounds: Floats,
    coefficients: Floats,
    is_regression: bool,
    epsilon: float,
    up_mask: Any,
    down_mask: Any,
) -> None:
    value = coefficients[row]
    lower, upper = _get_limits(bounds[row], value, is_regression)
    up_mask[row] = (epsilon if value < 0 else -epsilon) if value < upper else -_MASK_PENALTY
    down_mask[row] = (-epsilon if value > 0 else epsilon) if value > lower else _MASK_PENALTY


@inlined
def _update_argmax(maxima: Any, argmaxima: Any, values: Any, rows: Any) -> tuple[Any, Any]:
    # Row indices only increase, so the larger index is the more recent maximum.
    return maximum(values, maxima), maximum((values > maxima) * rows, argmaxima)


@inlined
def _reduce_argmax(maxima: Any, argmaxima: Any, scratch: Any) -> tuple[float, int]:
    store(scratch, 0, maxima)
    store(scratch, VECTOR_WIDTH, argmaxima)
    max_value, row = scratch[0], scratch[VECTOR_WIDTH]
    for lane in range(1, VECTOR_WIDTH):
        row = scratch[VECTOR_WIDTH + lane] if scratch[lane] > max_value else row
        max_value = scratch[lane] if scratch[lane] > max_value else max_value
    return max_value, int(row)
