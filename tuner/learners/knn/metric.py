"""Online metric learning by neighborhood components analysis (Goldberger et al., 2004).

A row selects a neighbor with probability proportional to exp(−distance). Each training row takes
one RMSProp step on the log probability of selecting its own class. The parameters are each column's
log weight, the weight of a neighbor's log age, and a log weight that all columns share.

Under regression the step reduces the error of the neighbors' expected target instead, as in metric
learning for kernel regression (Weinberger and Tesauro, 2007).
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Matrix
from tuner.kernels.compilation import compiled, inlined
from tuner.kernels.simd import broadcast, compute_nonzero_mask, exp, fma, load, reduce_sum, store
from tuner.learners.knn.distances import (
    BLOCK,
    CUTOFF_MARGIN,
    LABEL,
    compute_distance_term,
    compute_distances,
    get_block_offset,
)

# The rows of the `metric` array.
WEIGHTS, _PARAMETERS, _MEAN_SQUARES, _GRADIENTS = range(4)

_INITIAL_WEIGHT = 4.0  # Divided by the square root of the number of columns.
_MAX_PARAMETER = 7.0
_SHRINKAGE = 0.003  # Weight decay of the columns' log weights, per unit of step size.
# Added to the probability of the true class, which bounds a mislabeled row's gradient.
_LABEL_NOISE = 0.05
# Errors are clipped to this many standard deviations of the target, for the same reason.
_MAX_ERROR = 2.0
_SQUARES_DECAY = 0.002
# This fraction of the mean over columns is added to each mean square, so that a column with small
# gradients takes small steps.
_POOLING = 0.1
_EPSILON = 1e-12
# The step size starts at about three times `learning_rate`, and anneals over this many rows.
_ANNEALING_ROWS, _ANNEALING_OFFSET = 1000, 100
_VECTOR_WIDTH = 16


def build_metric(n_columns: int) -> Matrix:
    metric = np.zeros((4, n_columns + 2 + _VECTOR_WIDTH), np.float32)
    metric[WEIGHTS, :n_columns] = _INITIAL_WEIGHT / np.sqrt(max(n_columns, 1))
    return metric


@inlined
def _load_outcomes(ring: Matrix, offset: int, target: float, is_regression: bool) -> Any:
    """Return a block's targets under regression, or else 1 where its class is `target`."""
    labels = load(ring, offset + (ring.shape[1] + LABEL) * BLOCK, BLOCK)
    return labels if is_regression else (labels - target) * (labels - target) < 1


@compiled(error_model="numpy")
def compute_gradients(
    metric: Matrix,
    ring: Matrix,
    start: int,
    stop: int,
    queries: Matrix,
    target: float,
    is_regression: bool,
    is_absolute: bool,
    log_ages: Matrix,
    is_squared: bool,
    coefficients: Matrix,
    near_blocks: NDArray[np.int64],
) -> None:
    """Differentiate the negative loss of query 0, whose class code or value is `target`."""
    one = np.int64(1)  # A literal would compile `compute_distances` twice.
    compute_distances(
        ring, start, stop, queries, one, metric[WEIGHTS], log_ages, is_squared, coefficients
    )
    n_columns, first_block = queries.shape[1], start // BLOCK
    n_blocks = (stop - 1) // BLOCK + 1 - first_block
    nearest = coefficients[0, -1]

    n_near = 0
    total_odds = outcome_sums = broadcast(0, BLOCK)
    for block in range(n_blocks):
        log_odds = nearest - load(coefficients, block * BLOCK, BLOCK)
        is_near = log_odds > -CUTOFF_MARGIN
        if compute_nonzero_mask(is_near):
            offset = get_block_offset(ring, first_block + block)
            near_blocks[0, n_near], near_blocks[1, n_near] = block * BLOCK, offset
            n_near += 1
            odds = exp(log_odds) * is_near
            outcomes = _load_outcomes(ring, offset, target, is_regression)
            total_odds, outcome_sums = total_odds + odds, fma(odds, outcomes, outcome_sums)
            store(coefficients, block * BLOCK, odds)
    expected = reduce_sum(outcome_sums) / reduce_sum(total_odds)
    if is_regression:
        error = min(max(target - expected, -_MAX_ERROR), _MAX_ERROR)
        scale = (np.sign(error) if is_absolute else error) / reduce_sum(total_odds)
    else:
        scale = 1 / (reduce_sum(total_odds) * (expected + _LABEL_NOISE))

    oldest_age = len(log_ages) - BLOCK - (stop - first_block * BLOCK)
    sums = broadcast(0, BLOCK)
    for near in range(n_near):
        position, offset = near_blocks[0, near], near_blocks[1, near]
        outcomes = _load_outcomes(ring, offset, target, is_regression)
        coefficient = load(coefficients, position, BLOCK) * (expected - outcomes) * scale
        store(coefficients, position, coefficient)
        sums = fma(coefficient, load(log_ages, oldest_age + position, BLOCK), sums)
    metric[_GRADIENTS, n_columns] = reduce_sum(sums)
    shared = np.float32(0)
    for column in range(n_columns):
        sums, value = broadcast(0, BLOCK), queries[0, column]
        for near in range(n_near):
            differences = load(ring, near_blocks[1, near] + column * BLOCK, BLOCK) - value
            sums = fma(
                compute_distance_term(differences, is_squared),
                load(coefficients, near_blocks[0, near], BLOCK),
                sums,
            )
        metric[_GRADIENTS, column] = reduce_sum(sums) * metric[WEIGHTS, column]
        shared += metric[_GRADIENTS, column]
    metric[_GRADIENTS, n_columns + 1] = shared


@compiled(error_model="numpy")
def update_metric(
    metric: Matrix, n_columns: int, n_steps: int, learning_rate: float, uses_age: bool
) -> None:
    """Apply one gradient step. `n_steps` includes this step."""
    parameters, squares, gradients = metric[_PARAMETERS], metric[_MEAN_SQUARES], metric[_GRADIENTS]
    age, shared = n_columns, n_columns + 1
    step = np.float32(learning_rate * np.sqrt(1 + _ANNEALING_ROWS / (n_steps + _ANNEALING_OFFSET)))
    decay, bound = np.float32(max(1 / n_steps, _SQUARES_DECAY)), np.float32(_MAX_PARAMETER)
    for index in range(n_columns + 2):
        square = gradients[index] * gradients[index] + np.float32(_EPSILON)
        squares[index] += decay * (square - squares[index])
    pooled = np.float32(0)
    for column in range(n_columns):
        pooled += squares[column]
    pooled *= np.float32(_POOLING / max(n_columns, 1))
    for column in range(n_columns):
        direction = gradients[column] / np.sqrt(squares[column] + pooled)
        updated = parameters[column] + step * (
            direction - np.float32(_SHRINKAGE) * parameters[column]
        )
        parameters[column] = min(max(updated, -bound), bound)
    for index, low in ((age, np.float32(0)), (shared, -bound)):
        updated = parameters[index] + step * gradients[index] / np.sqrt(squares[index])
        parameters[index] = min(max(updated, low), bound)
    initial_weight = _INITIAL_WEIGHT / np.sqrt(max(n_columns, 1))
    for column in range(0, n_columns, _VECTOR_WIDTH):
        log_weights = load(parameters, column, _VECTOR_WIDTH) + parameters[shared]
        store(metric[WEIGHTS], column, exp(log_weights) * initial_weight)
    metric[WEIGHTS, age] = parameters[age] if uses_age else 0
