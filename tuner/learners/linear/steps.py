"""The filter's steps for one sparse row, given as the indices and values of its nonzero features.

Weights have shape (n_features, n_classes), with n_classes padded to a multiple of CLASS_LANES.
"""

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Floats, Matrix
from tuner.kernels.compilation import compiled, inlined
from tuner.kernels.simd import broadcast, fma, load, reduce_sum, store

CLASS_LANES = 8
UNIT_LANES = 16
# The rows of `noise`, which has a column for each feature.
DRIFT, MAX_VARIANCE, _MEAN_SQUARE, _UPDATE_COUNT = range(4)

_TRACE_DECAY = 0.996
_SQUARES_DECAY = 0.002
_MIN_DRIFT, _MAX_DRIFT = 1e-8, 1.0
_EPSILON = 1e-24
_MIN_LOG_ODDS = -25.0  # Keeps products of errors from becoming subnormal.
# Under the squared loss, scores pass through (score + hypot(score, this)) / 2 to become positive.
_SOFTNESS = 0.02


@compiled(error_model="numpy")
def append_random_features(
    projection: Matrix, features: NDArray[np.int32], values: Matrix, count: int, units: Matrix
) -> int:
    """Append the intercept and the active ReLU units to a row, and return its new length."""
    n_columns, n_units = len(projection) - 1, projection.shape[1]
    features[count], values[count] = n_columns, 1
    count += 1
    for start in range(0, n_units, UNIT_LANES):
        sums = broadcast(0, UNIT_LANES)
        for entry in range(count):
            directions = load(projection, features[entry] * n_units + start, UNIT_LANES)
            sums = fma(directions, values[entry], sums)
        store(units, start, sums)
    for unit in range(n_units):
        features[count], values[count] = n_columns + 1 + unit, units[unit]
        count += units[unit] > 0
    return count


@compiled(error_model="numpy")
def compute_scores(
    weights: Matrix, features: NDArray[np.int32], values: Matrix, count: int, scores: Matrix
) -> None:
    for start in range(0, len(scores), CLASS_LANES):
        sums = broadcast(0, CLASS_LANES)
        for entry in range(count):
            lanes = load(weights, features[entry] * len(scores) + start, CLASS_LANES)
            sums = fma(lanes, values[entry], sums)
        store(scores, start, sums)


@compiled(error_model="numpy")
def compute_softmax(
    scores: Matrix, is_seen: NDArray[np.bool_], variance: float, probabilities: Floats
) -> float:
    """Write the probabilities, moderated by the scores' `variance` (MacKay, 1992).

    Return the factor by which the scores were scaled.
    """
    factor, max_score, total_odds = 1 / np.sqrt(1 + variance * np.pi / 4), -np.inf, 0.0
    for label in range(len(scores)):
        if is_seen[label]:
            max_score = max(max_score, scores[label])
    for label in range(len(scores)):
        log_odds = max(factor * (scores[label] - max_score), _MIN_LOG_ODDS)
        probabilities[label] = np.exp(log_odds) if is_seen[label] else 0
        total_odds += probabilities[label]
    for label in range(len(scores)):
        probabilities[label] /= total_odds
    return factor


@compiled(error_model="numpy")
def normalize_scores(scores: Matrix, is_seen: NDArray[np.bool_], probabilities: Floats) -> None:
    """Convert least-squares scores to probabilities, preserving their order."""
    normalizer = 0.0
    for label in range(len(scores)):
        score = np.float64(scores[label])
        magnitude = np.sqrt(score * score + _SOFTNESS**2) + abs(score)
        probabilities[label] = (magnitude if score > 0 else _SOFTNESS**2 / magnitude) * is_seen[
            label
        ]
        normalizer += probabilities[label]
    for label in range(len(scores)):
        probabilities[label] /= normalizer


@compiled(error_model="numpy")
def adapt_drift(
    noise: Floats,
    traces: Matrix,
    features: NDArray[np.int32],
    values: Matrix,
    count: int,
    steps: Matrix,
    adaptation: float,
) -> None:
    """Adapt each feature's process noise, so that the errors become uncorrelated (Mehra, 1970).

    It rises when the feature's gradient correlates with its recent gradients, and falls otherwise.
    """
    for entry in range(count):
        feature, products = features[entry], broadcast(0, CLASS_LANES)
        for start in range(0, len(steps), CLASS_LANES):
            position = feature * len(steps) + start
            gradient = load(steps, start, CLASS_LANES) * values[entry]
            products = fma(gradient, load(traces, position, CLASS_LANES), products)
            store(
                traces, position, fma(load(traces, position, CLASS_LANES), _TRACE_DECAY, gradient)
            )
        correlation = np.float64(reduce_sum(products))
        noise[_UPDATE_COUNT, feature] += 1
        decay = max(1 / noise[_UPDATE_COUNT, feature], _SQUARES_DECAY)
        square = noise[_MEAN_SQUARE, feature]
        noise[_MEAN_SQUARE, feature] = square = square + decay * (
            correlation**2 + _EPSILON - square
        )
        log_factor = adaptation * correlation / np.sqrt(square)
        # Approximates exp(log_factor) much faster, and opposite steps still cancel exactly.
        drift = noise[DRIFT, feature] * (log_factor + np.sqrt(1 + log_factor * log_factor))
        noise[DRIFT, feature] = min(max(drift, _MIN_DRIFT), _MAX_DRIFT)


@inlined
def update_weights(weights: Matrix, feature: int, cross_covariance: float, steps: Matrix) -> None:
    for start in range(0, len(steps), CLASS_LANES):
        position = feature * len(steps) + start
        lanes = load(weights, position, CLASS_LANES)
        store(weights, position, fma(load(steps, start, CLASS_LANES), cross_covariance, lanes))
