"""Robust scaling, by the median and a quantile of the absolute deviations from it.

A scaling has shape (2, n_columns): each column's center, and the reciprocal of its spread, which is
0 while the column has been constant. A sparse column's median is its mode, so it stays sparse.
"""

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Matrix
from tuner.kernels.compilation import compiled
from tuner.kernels.simd import compute_nonzero_mask, load

_SPREAD_QUANTILE = 0.75  # Of the nonzero deviations.
_SPREAD_BOUNDS = 1e-30, 1e37  # Their reciprocals are normal float32 numbers.
LINEAR_RANGE = 4.0
_MAX_MAGNITUDE = 1000.0
_VECTOR_WIDTH = 16


def fit_scaling(X: Matrix) -> Matrix:
    columns = X.T.copy()
    columns.sort()
    centers = columns[:, len(X) // 2].copy()
    # A sparse column has no value below its center, so its deviations are already sorted.
    unsorted = np.flatnonzero(columns[:, 0] < centers)
    with np.errstate(over="ignore"):
        deviations = np.abs(columns - centers[:, None], out=columns)
    for column in unsorted:
        deviations[column].sort()
    n_deviating = np.count_nonzero(deviations, axis=1)
    ranks = len(X) - 1 - ((1 - _SPREAD_QUANTILE) * n_deviating).astype(int)
    spreads = deviations[np.arange(len(ranks)), ranks].clip(*_SPREAD_BOUNDS)
    return np.array([centers, (n_deviating > 0) / spreads], np.float32)


@compiled(error_model="numpy")
def scale_row(
    scaling: Matrix,
    X: Matrix,
    row: int,
    is_training: bool,
    linear_range: float,
    columns: NDArray[np.int32],
    values: Matrix,
) -> int:
    """Write the scaled row in sparse form to `columns` and `values`, and return its length.

    If `is_training`, a column that has been constant takes max(1, its first deviation) as its
    spread. A value is almost unchanged up to `linear_range` spreads, and grows as its fourth root
    beyond.
    """
    n_columns, count = scaling.shape[1], 0
    for start in range(0, n_columns, _VECTOR_WIDTH):
        if start + _VECTOR_WIDTH <= n_columns:
            deviations = load(X, row * X.shape[1] + start, _VECTOR_WIDTH) - load(
                scaling, start, _VECTOR_WIDTH
            )
            if not compute_nonzero_mask(deviations):
                continue
        for column in range(start, min(start + _VECTOR_WIDTH, n_columns)):
            deviation = np.float64(X[row, column]) - scaling[0, column]
            if is_training and scaling[1, column] == 0 and deviation != 0:
                scaling[1, column] = 1 / max(abs(deviation), 1.0)
            columns[count] = column
            values[count] = min(
                max(deviation * scaling[1, column], -_MAX_MAGNITUDE), _MAX_MAGNITUDE
            )
            count += deviation != 0
    for entry in range(count):
        ratio = values[entry] * np.float32(1 / linear_range)
        length = np.sqrt(np.float32(1) + ratio * ratio)
        values[entry] /= np.sqrt(length * np.sqrt(length))
    return count
