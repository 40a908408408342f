"""Activation functions and their derivatives, on rows in the kernels' layout."""

from typing import Any

import numpy as np

from tuner.core.arrays import Matrix
from tuner.kernels.compilation import inlined
from tuner.kernels.simd import exp, fma, load, store
from tuner.learners.networks.compiling import kernel
from tuner.learners.networks.layout import TILE_WIDTH, VECTOR_WIDTH

# Every prefix mask is a window of this table.
_ONES_THEN_ZEROS = np.repeat([1, 0], TILE_WIDTH).astype(np.float32)


@inlined
def make_prefix_mask(n_ones: int, width: int) -> Any:
    """Return a vector of `width` lanes: 1 in the first `n_ones`, and 0 in the others."""
    return load(_ONES_THEN_ZEROS, TILE_WIDTH - max(0, min(n_ones, TILE_WIDTH)), width)


@inlined
def sigmoid(x: Any) -> Any:
    return 1.0 / (exp(0.0 - x) + 1.0)


@kernel
def activate(activations: Matrix, n_units: int, is_tanh: bool) -> None:
    """Apply tanh or the sigmoid in place, and restore each row's bias column and padding."""
    # tanh(x) = 2 σ(2x) − 1
    scale, shift = (2.0, -1.0) if is_tanh else (1.0, 0.0)
    stride = activations.shape[1]
    for row in range(len(activations)):
        for column in range(0, stride, VECTOR_WIDTH):
            offset = row * stride + column
            vector = fma(sigmoid(load(activations, offset, VECTOR_WIDTH) * scale), scale, shift)
            if column + VECTOR_WIDTH > n_units:
                unit_mask = make_prefix_mask(n_units - column, VECTOR_WIDTH)
                vector = fma(
                    vector,
                    unit_mask,
                    make_prefix_mask(n_units + 1 - column, VECTOR_WIDTH) - unit_mask,
                )
            store(activations, offset, vector)


@inlined
def multiply_by_derivative(deltas: Matrix, activations: Matrix, is_tanh: bool) -> None:
    """Multiply each delta by the activation function's derivative at its unit."""
    for offset in range(0, deltas.size, VECTOR_WIDTH):
        activation = load(activations, offset, VECTOR_WIDTH)
        derivative = 1.0 - activation * activation if is_tanh else activation * (1.0 - activation)
        store(deltas, offset, load(deltas, offset, VECTOR_WIDTH) * derivative)
