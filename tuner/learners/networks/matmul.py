"""Register-tiled matrix products. In the names, n and t mark a plain and a transposed operand.

Unlike BLAS they do no packing, which is faster on a few dozen rows, and they sum in a fixed order:
an element's value depends neither on the other rows nor on a thread count.
Rows of activations and weights are padded to a multiple of VECTOR_WIDTH. Loop bounds come from the
operands, so `out` may be wider than the result.
"""

from typing import Any

import numpy as np

from tuner.core.arrays import Matrix
from tuner.kernels.compilation import LANES, inlined
from tuner.kernels.simd import broadcast, fma, load, prefetch, reduce_sum, store, view_matrix
from tuner.learners.networks.activations import make_prefix_mask
from tuner.learners.networks.compiling import ir_inlined, kernel
from tuner.learners.networks.layout import TILE_WIDTH, VECTOR_WIDTH

# Five rows of accumulators fill ten of AVX2's sixteen registers, enough to hide the FMA latency.
TILE_HEIGHT = 5
# The size of an operand block that stays in the L2 cache while it is reused.
_L2_CACHE_FLOATS = 40_000
# A larger minibatch is processed in panels of columns that fit the L1 cache.
_L1_PANEL_FLOATS = 5_000
# The rows of B that are accumulated in one pass over the result.
_K_BLOCK_SIZE = 40
# Numba would compile another specialization for a literal 1.
_UNIT_STRIDE: Any = np.int64(1)


@ir_inlined
def view_rows(array: Matrix, start: int, n_rows: int) -> Matrix:
    """Return array[start : start + n_rows]."""
    return view_matrix(
        array, start * array.shape[1], min(n_rows, len(array) - start), array.shape[1]
    )


@inlined
def _repeat_tile(vector: Any) -> Any:
    return vector, vector, vector, vector, vector


@inlined
def _fma_tile(a: Any, b: Any, sums: Any) -> Any:
    return (
        fma(a[0], b, sums[0]),
        fma(a[1], b, sums[1]),
        fma(a[2], b, sums[2]),
        fma(a[3], b, sums[3]),
        fma(a[4], b, sums[4]),
    )


@inlined
def _get_tile_offsets(first_row: int, last_row: int, stride: int) -> Any:
    """Return the offsets of a tile's rows. A partial tile repeats `last_row`."""
    return (
        first_row * stride,
        min(first_row + 1, last_row) * stride,
        min(first_row + 2, last_row) * stride,
        min(first_row + 3, last_row) * stride,
        min(first_row + 4, last_row) * stride,
    )


@inlined
def _store_reduced_tile(out: Matrix, start: int, offsets: Any, sums: Any) -> None:
    flat = view_matrix(out, start, 1, out.size)
    flat[0, offsets[0]] = reduce_sum(sums[0])
    flat[0, offsets[1]] = reduce_sum(sums[1])
    flat[0, offsets[2]] = reduce_sum(sums[2])
    flat[0, offsets[3]], flat[0, offsets[4]] = reduce_sum(sums[3]), reduce_sum(sums[4])


@kernel
def _compute_dot_products(
    A: Matrix, B: Matrix, out: Matrix, start: int, a_stride: int, b_stride: int
) -> None:
    """Write A[i] · B[j] to out.flat[start + i × a_stride + j × b_stride], in 5 × 2 tiles."""
    length = A.shape[1]
    # If A has many rows, there is time to prefetch the block that follows B in memory.
    prefetch_offset = B.size
    prefetch_stride = TILE_WIDTH * TILE_HEIGHT // len(A) if len(A) > 2 * TILE_HEIGHT else 0
    for i in range(0, len(A), TILE_HEIGHT):
        offsets = _get_tile_offsets(i, len(A) - 1, length)
        out_offsets = _get_tile_offsets(i, len(A) - 1, a_stride)
        for j in range(0, len(B), 2):
            next_j = min(j + 1, len(B) - 1)
            sums = next_sums = _repeat_tile(broadcast(0.0, LANES))
            for step in range(length // LANES):
                k = step * LANES
                prefetch(B, prefetch_offset)
                prefetch_offset += prefetch_stride
                a = (
                    load(A, offsets[0] + k, LANES),
                    load(A, offsets[1] + k, LANES),
                    load(A, offsets[2] + k, LANES),
                    load(A, offsets[3] + k, LANES),
                    load(A, offsets[4] + k, LANES),
                )
                sums = _fma_tile(a, load(B, j * length + k, LANES), sums)
                next_sums = _fma_tile(a, load(B, next_j * length + k, LANES), next_sums)
            _store_reduced_tile(out, start + j * b_stride, out_offsets, sums)
            _store_reduced_tile(out, start + next_j * b_stride, out_offsets, next_sums)


@kernel
def matmul_nt(A: Matrix, B: Matrix, out: Matrix) -> None:
    """out = A Bᵀ."""
    n_rows, stride = len(A), out.shape[1]
    # A remainder of one or two rows would waste most of a tile, so for it the operands are swapped.
    n_remaining = n_rows % TILE_HEIGHT if n_rows % TILE_HEIGHT <= 2 else 0
    tiled = view_rows(A, 0, n_rows - n_remaining)
    remainder = view_rows(A, n_rows - n_remaining, n_remaining)
    block_size = max(1, _L2_CACHE_FLOATS // (2 * TILE_HEIGHT * A.shape[1])) * 2 * TILE_HEIGHT
    for start in range(0, len(B), block_size):
        block = view_rows(B, start, block_size)
        if len(tiled):
            _compute_dot_products(tiled, block, out, start, stride, _UNIT_STRIDE)
        if n_remaining:
            _compute_dot_products(
                block, remainder, out, len(tiled) * stride + start, _UNIT_STRIDE, stride
            )


@inlined
def _accumulate_tile(
    sums: Any,
    A: Matrix,
    offset: int,
    row_stride: int,
    k_stride: int,
    B: Matrix,
    column: int,
    n_lanes: int,
) -> Any:
    """Add A.flat[offset + i × row_stride + k × k_stride] × B[k] to sums[i], for every k."""
    for k in range(len(B)):
        A_column = view_matrix(A, offset + k * k_stride, TILE_HEIGHT, row_stride)
        factors = A_column[0, 0], A_column[1, 0], A_column[2, 0], A_column[3, 0], A_column[4, 0]
        sums = _fma_tile(factors, load(B, k * B.shape[1] + column, n_lanes), sums)
    return sums


@inlined
def _accumulate_row(
    sums: Any, A: Matrix, offset: int, k_stride: int, B: Matrix, column: int
) -> Any:
    strided = view_matrix(A, offset, len(B), k_stride)
    for k in range(len(B)):
        sums = fma(strided[k, 0], load(B, k * B.shape[1] + column, VECTOR_WIDTH), sums)
    return sums


@inlined
def _store_or_add(out: Matrix, offset: int, sums: Any, accumulate: bool, n_lanes: int) -> None:
    store(out, offset, sums + load(out, offset, n_lanes) if accumulate else sums)


@inlined
def _multiply_tile(
    operands: Any, out: Matrix, row: int, column: int, accumulate: bool, n_lanes: int
) -> None:
    A, a_offset, row_stride, k_stride, B = operands
    sums = _accumulate_tile(
        _repeat_tile(broadcast(0.0, n_lanes)), A, a_offset, row_stride, k_stride, B, column, n_lanes
    )
    width = B.shape[1]
    offset = row * width + column
    _store_or_add(out, offset, sums[0], accumulate, n_lanes)
    _store_or_add(out, offset + width, sums[1], accumulate, n_lanes)
    _store_or_add(out, offset + 2 * width, sums[2], accumulate, n_lanes)
    _store_or_add(out, offset + 3 * width, sums[3], accumulate, n_lanes)
    _store_or_add(out, offset + 4 * width, sums[4], accumulate, n_lanes)


@inlined
def _round_down_to_tiles(width: int) -> int:
    """The constant condition lets LLVM drop the remainder loop where there is no remainder."""
    return width if TILE_WIDTH == VECTOR_WIDTH else width - width % TILE_WIDTH


@kernel
def _multiply_strided(
    A: Matrix, row_stride: int, k_stride: int, B: Matrix, out: Matrix, accumulate: bool
) -> None:
    """out[row] = Σ_k A.flat[row × row_stride + k × k_stride] × B[k]."""
    width, n_tiled = B.shape[1], len(out) - len(out) % TILE_HEIGHT
    for k in range(0, len(B), _K_BLOCK_SIZE):
        block = view_rows(B, k, _K_BLOCK_SIZE)
        for row in range(0, n_tiled, TILE_HEIGHT):
            operands = A, row * row_stride + k * k_stride, row_stride, k_stride, block
            for column in range(0, _round_down_to_tiles(width), TILE_WIDTH):
                _multiply_tile(operands, out, row, column, accumulate, TILE_WIDTH)
            if _round_down_to_tiles(width) < width:
                _multiply_tile(operands, out, row, width - VECTOR_WIDTH, accumulate, VECTOR_WIDTH)
        for row in range(n_tiled, len(out)):
            a_offset = row * row_stride + k * k_stride
            for column in range(0, width, VECTOR_WIDTH):
                sums = _accumulate_row(
                    broadcast(0.0, VECTOR_WIDTH), A, a_offset, k_stride, block, column
                )
                _store_or_add(out, row * width + column, sums, accumulate, VECTOR_WIDTH)
        accumulate = True


@kernel
def matmul_nn(A: Matrix, B: Matrix, out: Matrix, accumulate: bool) -> None:
    """out = A B, or out += A B if `accumulate`."""
    _multiply_strided(A, A.shape[1], _UNIT_STRIDE, B, out, accumulate)


@kernel
def matmul_tn(A: Matrix, B: Matrix, out: Matrix, accumulate: bool) -> None:
    """out = Aᵀ B, or out += Aᵀ B if `accumulate`."""
    _multiply_strided(A, _UNIT_STRIDE, A.shape[1], B, out, accumulate)


@inlined
def _compute_momentum_term(state: Any, offset: int, decay: Any, n_lanes: int) -> Any:
    weights, velocity, momentum = state
    return fma(load(velocity, offset, n_lanes), momentum, load(weights, offset, n_lanes) * decay)


@inlined
def apply_update(state: Any, offset: int, update: Any, n_lanes: int) -> None:
    weights, velocity, _ = state
    store(velocity, offset, update)
    store(weights, offset, load(weights, offset, n_lanes) + update)


@inlined
def _update_tile(
    deltas: Matrix, inputs: Matrix, state: Any, unit: int, column: int, decay: Any, n_lanes: int
) -> None:
    width = inputs.shape[1]
    offset = unit * width + column
    updates = (
        _compute_momentum_term(state, offset, decay, n_lanes),
        _compute_momentum_term(state, offset + width, decay, n_lanes),
        _compute_momentum_term(state, offset + 2 * width, decay, n_lanes),
        _compute_momentum_term(state, offset + 3 * width, decay, n_lanes),
        _compute_momentum_term(state, offset + 4 * width, decay, n_lanes),
    )
    updates = _accumulate_tile(
        updates, deltas, unit, _UNIT_STRIDE, deltas.shape[1], inputs, column, n_lanes
    )
    apply_update(state, offset, updates[0], n_lanes)
    apply_update(state, offset + width, updates[1], n_lanes)
    apply_update(state, offset + 2 * width, updates[2], n_lanes)
    apply_update(state, offset + 3 * width, updates[3], n_lanes)
    apply_update(state, offset + 4 * width, updates[4], n_lanes)


@kernel
def apply_momentum_step(
    deltas: Matrix,
    inputs: Matrix,
    weights: Matrix,
    velocity: Matrix,
    n_inputs: int,
    momentum: float,
    weight_decay: float,
) -> None:
    """velocity = momentum × velocity − weight_decay × weights + deltasᵀ inputs.

    Then weights += velocity. The biases, in column `n_inputs`, do not decay.
    """
    width = inputs.shape[1]
    stride = deltas.shape[1]
    n_tiled = len(weights) - len(weights) % TILE_HEIGHT
    panel_width = width
    if inputs.size > _L2_CACHE_FLOATS:
        panel_width = max(1, _L1_PANEL_FLOATS // (TILE_WIDTH * len(inputs))) * TILE_WIDTH
    state = weights, velocity, momentum
    for start in range(0, width, panel_width):
        stop = min(start + panel_width, width)
        tiled_stop = _round_down_to_tiles(stop)
        for unit in range(0, n_tiled, TILE_HEIGHT):
            for column in range(start, tiled_stop, TILE_WIDTH):
                decay = make_prefix_mask(n_inputs - column, TILE_WIDTH) * -weight_decay
                _update_tile(deltas, inputs, state, unit, column, decay, TILE_WIDTH)
            if tiled_stop < stop:
                remainder_decay = (
                    make_prefix_mask(n_inputs - tiled_stop, VECTOR_WIDTH) * -weight_decay
                )
                _update_tile(deltas, inputs, state, unit, tiled_stop, remainder_decay, VECTOR_WIDTH)
        for unit in range(n_tiled, len(weights)):
            for column in range(start, stop, VECTOR_WIDTH):
                offset = unit * width + column
                row_decay = make_prefix_mask(n_inputs - column, VECTOR_WIDTH) * -weight_decay
                update = _compute_momentum_term(state, offset, row_decay, VECTOR_WIDTH)
                update = _accumulate_row(update, deltas, unit, stride, inputs, column)
                apply_update(state, offset, update, VECTOR_WIDTH)
