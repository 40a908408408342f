"""The full covariance matrix of the weights, which all classes share.

It is float64: its eigenvalues span more than float32 resolves, and one that rounds below zero makes
the filter diverge. Each training row subtracts an outer product. These rank-one updates are
buffered in `pending`, so that the matrix is written once per N_PENDING rows. No sum is reordered,
so the result does not depend on vectorization.
"""

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Floats, Matrix
from tuner.kernels.compilation import compiled, inlined

N_PENDING = 4


@inlined
def get_variance(covariance: Floats, pending: Floats, feature: int) -> float:
    variance = covariance[feature, feature]
    for slot in range(N_PENDING):
        variance -= pending[slot, feature] ** 2
    return variance


@compiled(error_model="numpy", fastmath={"contract"})
def multiply_covariance(
    covariance: Floats,
    pending: Floats,
    features: NDArray[np.int32],
    values: Matrix,
    count: int,
    product: Floats,
) -> None:
    """Write the covariance times a sparse row, given as `count` feature indices and values."""
    size = len(product)
    a = b = c = d = 0.0
    for entry in range(count):
        feature, value = features[entry], values[entry]
        a, b = a - value * pending[0, feature], b - value * pending[1, feature]
        c, d = c - value * pending[2, feature], d - value * pending[3, feature]
    for i in range(size):
        product[i] = a * pending[0, i] + b * pending[1, i] + c * pending[2, i] + d * pending[3, i]
    for entry in range(0, count - 3, 4):
        p, q = covariance[features[entry]], covariance[features[entry + 1]]
        r, s = covariance[features[entry + 2]], covariance[features[entry + 3]]
        a, b, c, d = values[entry], values[entry + 1], values[entry + 2], values[entry + 3]
        for i in range(size):
            product[i] += a * p[i] + b * q[i] + c * r[i] + d * s[i]
    for entry in range(count - count % 4, count):
        p, a = covariance[features[entry]], values[entry]
        for i in range(size):
            product[i] += a * p[i]


@compiled(error_model="numpy", fastmath={"contract"})
def subtract_pending(covariance: Floats, pending: Floats) -> None:
    p, q, r, s = pending[0], pending[1], pending[2], pending[3]
    for feature in range(len(covariance)):
        row, a, b, c, d = covariance[feature], p[feature], q[feature], r[feature], s[feature]
        for i in range(len(row)):
            row[i] -= a * p[i] + b * q[i] + c * r[i] + d * s[i]
    for i in range(len(p)):
        p[i] = q[i] = r[i] = s[i] = 0
