"""Fine-tuning of the first layer in the row space of a small batch.

The gradient of a first-layer unit is a linear combination of the rows, so its updates stay in their
span. In an orthonormal basis of the span, conjugate gradient takes the same steps with n_rows
inputs as it would with n_features.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tuner.core.arrays import Floats, Matrix
from tuner.kernels.compilation import compiled
from tuner.learners.networks.compiling import kernel
from tuner.learners.networks.layout import (
    WEIGHT_OFFSET,
    allocate_aligned,
    append_bias_column,
    get_row_stride,
)
from tuner.learners.networks.matmul import matmul_nn, matmul_nt
from tuner.learners.networks.network import Network

# A row whose residual has less than this fraction of its squared norm is linearly dependent.
_RANK_TOLERANCE = 1e-12


def is_projection_faster(n_rows: int, n_features: int) -> bool:
    return 4 * get_row_stride(n_rows) <= n_features and n_rows <= 200


@contextmanager
def project_to_row_space(network: Network, X: Matrix) -> Iterator[tuple[Network, Matrix]]:
    """Yield an equivalent network and `X` with fewer inputs; copy the updates back on exit."""
    n_rows, n_features = X.shape
    if not is_projection_faster(n_rows, n_features):
        yield network, X
        return
    rows = X.astype(np.float64)
    _orthonormalize(rows)
    basis = append_bias_column(rows.astype(np.float32))
    basis[:, n_features] = 0
    # The bias column is one more basis vector, so the biases are projected like any weight.
    basis = np.vstack([basis, append_bias_column(np.zeros((1, n_features), np.float32))])

    widths = n_rows, *network.widths[1:]
    reduced = Network(widths, network.classes, network.is_tanh, network.huber_delta)
    first_layer, reduced_first_layer = network.layers[0], reduced.layers[0]
    upper_layers, reduced_upper_layers = (
        net.parameters[net.layout[2, WEIGHT_OFFSET] :] for net in (network, reduced)
    )
    matmul_nt(first_layer, basis, reduced_first_layer)
    reduced_upper_layers[:] = upper_layers
    initial_weights = reduced_first_layer.copy()
    coordinates = allocate_aligned(n_rows, n_rows)
    matmul_nt(append_bias_column(X), basis[:-1], coordinates)

    yield reduced, coordinates

    matmul_nn(reduced_first_layer - initial_weights, basis, first_layer, True)
    upper_layers[:] = reduced_upper_layers


@kernel
def _orthonormalize(rows: Floats) -> None:
    """Run modified Gram–Schmidt in place. Dependent rows become 0."""
    for row in range(len(rows)):
        sq_norm = _dot(rows[row], rows[row])
        for basis_row in range(row):
            projection = _dot(rows[row], rows[basis_row])
            for column in range(rows.shape[1]):
                rows[row, column] -= projection * rows[basis_row, column]
        residual_sq_norm = _dot(rows[row], rows[row])
        scale = residual_sq_norm**-0.5 if residual_sq_norm > _RANK_TOLERANCE * sq_norm else 0.0
        for column in range(rows.shape[1]):
            rows[row, column] *= scale


@compiled(fastmath={"reassoc"})  # Allows the sum to be vectorized.
def _dot(a: Floats, b: Floats) -> float:
    result = 0.0
    for index in range(len(a)):
        result += a[index] * b[index]
    return result
