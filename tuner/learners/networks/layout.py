"""The memory layout that the kernels expect.

A row of a layer's activations holds its units, a constant 1 (the bias column), then zero padding to
a multiple of VECTOR_WIDTH. A unit's weights are a row of the same length, bias included.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Matrix
from tuner.kernels.compilation import LANES

Vector = NDArray[np.float32]
Indices = NDArray[np.int64]

# float32 values per cache line. Saved weights are padded to it, so it is processor-independent.
VECTOR_WIDTH = 16
# Columns per tile of a matrix product: two registers. A row can end in a remainder of VECTOR_WIDTH.
TILE_WIDTH = 2 * LANES

# Shape (n_layers, 4), input layer first. The offsets index the flat parameter vector and one row's
# flat activations.
Layout = NDArray[np.int64]
UNITS, STRIDE, WEIGHT_OFFSET, ACTIVATION_OFFSET = range(4)


def get_row_stride(n_units: int) -> int:
    """Return the row stride for `n_units` activations and the bias column."""
    n_vectors = n_units // VECTOR_WIDTH + 1
    # A stride that is a multiple of 1 kB would cause cache conflict misses.
    return (n_vectors + (n_vectors % 16 == 0)) * VECTOR_WIDTH


@lru_cache(maxsize=64)
def build_layout(widths: tuple[int, ...]) -> Layout:
    """Return the layout for `widths`: the number of inputs, then of each layer's units."""
    strides = [get_row_stride(n_units) for n_units in widths]
    weight_offsets = np.cumsum([0, 0, *np.multiply(widths[1:-1], strides[:-2])])
    activation_offsets = np.cumsum([0, *strides[:-1]])
    return np.column_stack([widths, strides, weight_offsets, activation_offsets]).astype(np.int64)


def allocate_aligned(*shape: int) -> NDArray[np.float32]:
    """Return float32 zeros aligned to a cache line, so that no vector load spans two lines."""
    size = math.prod(shape)
    buffer = np.zeros(size + VECTOR_WIDTH, np.float32)
    start = -(buffer.ctypes.data // buffer.itemsize) % VECTOR_WIDTH
    return buffer[start : start + size].reshape(shape)


def copy_aligned(array: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return a writable copy that is aligned to a cache line."""
    copy = allocate_aligned(*array.shape)
    copy[...] = array
    return copy


def append_bias_column(X: Matrix) -> Matrix:
    """Return `X` in the kernels' layout, with the bias column and the padding."""
    n_rows, n_units = X.shape
    rows = allocate_aligned(n_rows, get_row_stride(n_units))
    rows[:, :n_units] = X
    rows[:, n_units] = 1
    return rows
