"""The RBF kernel between stored rows and a batch.

Stored rows are sparse. A batch is also packed into feature-major panels, so that one nonzero is
multiplied with a whole panel in a few SIMD instructions. Every sum has a fixed order: a kernel
value depends only on its two rows, never on the shape of the call.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from tuner.core.arrays import Matrix
from tuner.kernels.compilation import LANES, compiled, inlined
from tuner.kernels.simd import broadcast, compute_nonzero_mask, exp, fma, load, maximum, store

# (spans, columns, values, sq_norms). Row i's nonzeros lie at spans[i, 0]:spans[i, 1].
SparseRows = tuple[Any, Any, Any, Any]
# Shape (n_panels, n_features + 1, width); the extra feature holds the rows' squared norms.
Panels = Any

_TWO_REGISTERS, _FOUR_REGISTERS = 2 * LANES, 4 * LANES
_MASK_BITS = 64  # Features per nonzero mask.
PANEL_WIDTHS = tuple(n_registers * LANES for n_registers in (1, 2, 3, 5, 6))
_FEATURE_BLOCK_SIZE = 400
# Above this gamma × ‖u‖², the expansion ‖u‖² + ‖v‖² − 2 u·v suffers float32 cancellation.
_MAX_SCALED_NORM = 32.0


@compiled()
def pack_batch(X: Matrix) -> tuple[SparseRows, Panels]:
    """Return `X` as sparse rows, and as panels of the narrowest width that fits."""
    n_rows, n_features = X.shape
    n_panels, width = -(-n_rows // PANEL_WIDTHS[-1]), 0
    for panel_width in PANEL_WIDTHS:
        width = panel_width if width * n_panels < n_rows else width
    n_panels = -(-n_rows // width)
    # A load that spans two cache lines costs double, so the panels are aligned to a register.
    size = n_panels * (n_features + 1) * width
    buffer = np.zeros(size + LANES, np.float32)
    alignment_offset = -np.int64(buffer.ctypes.data >> 2) % LANES
    panels = buffer[alignment_offset : alignment_offset + size].reshape(
        (n_panels, n_features + 1, width)
    )
    spans = np.empty((n_rows, 2), np.int64)
    columns = np.empty(X.size, np.uint32)
    values = np.empty(X.size, np.float32)
    sq_norms = np.empty(n_rows, np.float32)
    end = np.uint64(0)
    for row in range(n_rows):
        start, dense = end, X[row]
        panel, lane = panels[row // width], np.uint64(row % width)
        sq_norm = 0.0
        for block_start in range(0, n_features, _MASK_BITS):
            mask = _get_nonzero_mask(dense, block_start)
            while mask:
                column = np.uint64(block_start) + trailing_zeros(mask)
                mask &= mask - np.uint64(1)
                value = values[end] = panel[column, lane] = dense[column]
                columns[end] = column
                end += np.uint64(1)
                sq_norm += np.float64(value) * value
        spans[row, 0], spans[row, 1] = start, end
        sq_norms[row] = panel[n_features, lane] = min(sq_norm, 1e37)
    return (spans, columns, values, sq_norms), panels


@inlined
def _get_nonzero_mask(dense: Any, block_start: int) -> Any:
    if block_start + _MASK_BITS <= len(dense):
        return compute_nonzero_mask(load(dense, block_start, _MASK_BITS))
    if len(dense) >= _MASK_BITS:  # The last mask overlaps the previous one.
        overlap = np.uint64(block_start + _MASK_BITS - len(dense))
        return compute_nonzero_mask(load(dense, len(dense) - _MASK_BITS, _MASK_BITS)) >> overlap
    mask = np.uint64(0)
    for column in range(len(dense)):
        mask |= np.uint64(dense[column] != 0) << np.uint64(column)
    return mask


@compiled()
def take_rows(rows: SparseRows, indices: Any) -> SparseRows:
    """Return a compact copy of the rows at `indices`."""
    n_nonzeros = 0
    for row in indices:
        n_nonzeros += rows[0][row, 1] - rows[0][row, 0]
    copy = (
        np.empty((len(indices), 2), np.int64),
        np.empty(n_nonzeros, np.uint32),
        np.empty(n_nonzeros, np.float32),
        np.empty(len(indices), np.float32),
    )
    end: Any = np.int64(0)  # A literal would compile `copy_row` again.
    for index in range(len(indices)):
        end = copy_row(rows, indices[index], copy, index, end)
    return copy


@inlined
def copy_row(
    source: SparseRows, row: int, target: SparseRows, target_row: int, target_start: int
) -> int:
    """Copy `row` to `target_row`, with its nonzeros at `target_start`; return their end offset."""
    source_start = source[0][row, 0]
    count = source[0][row, 1] - source_start
    copy_range(source[1], source_start, target[1], target_start, count)
    copy_range(source[2], source_start, target[2], target_start, count)
    target[0][target_row, 0], target[0][target_row, 1] = target_start, target_start + count
    target[3][target_row] = source[3][row]
    return target_start + count


@inlined
def copy_range(source: Any, source_start: int, target: Any, target_start: int, count: int) -> None:
    """Copy `count` elements. Unsigned indices vectorize, which slice assignment does not."""
    source_offset, target_offset = np.uint64(source_start), np.uint64(target_start)
    for offset in range(np.uint64(count)):
        target[target_offset + offset] = source[source_offset + offset]


@compiled(_nrt=False)
def compute_rbf_kernel(
    rows: SparseRows, panel: Any, gamma: float, out: Matrix, cursors: Any
) -> None:
    """Fill `out`, of shape (n_rows, width), for the first n_rows of `rows`.

    `cursors` is a workspace of at least n_rows integers.
    """
    width = panel.shape[1]
    # Accumulators stay in registers only if their number is constant. Literals would make Numba
    # compile five specializations; this way LLVM specializes one.
    if width == LANES:
        _compute_dot_products(rows, panel, out, cursors, np.int64(1))
    elif width == 2 * LANES:
        _compute_dot_products(rows, panel, out, cursors, np.int64(2))
    elif width == 3 * LANES:
        _compute_dot_products(rows, panel, out, cursors, np.int64(3))
    elif width == 5 * LANES:
        _compute_dot_products(rows, panel, out, cursors, np.int64(5))
    else:
        _compute_dot_products(rows, panel, out, cursors, np.int64(6))
    sq_norms, norms_offset = rows[3], panel.size - width
    for row in range(len(out)):
        needs_direct_distances = gamma * sq_norms[row] > _MAX_SCALED_NORM
        for lane in range(0, width, LANES):
            offset = row * width + lane
            if needs_direct_distances:
                sq_distances = _compute_direct_distances(rows, row, panel, lane)
            else:
                norm_sums = load(panel, norms_offset + lane, LANES) + sq_norms[row]
                sq_distances = maximum(fma(load(out, offset, LANES), -2.0, norm_sums), 0.0)
            store(out, offset, exp(sq_distances * -gamma))


@inlined
def _compute_dot_products(
    rows: SparseRows, panel: Any, out: Matrix, cursors: Any, n_registers: Any
) -> None:
    """Process the features in blocks, so that the panel's block mostly stays in the L1 cache.

    Even and odd nonzeros have separate accumulators, which hides the FMA latency.
    """
    spans, columns, values, _ = rows
    width, one = n_registers * LANES, np.uint64(1)
    zeros = broadcast(0, _FOUR_REGISTERS), broadcast(0, _TWO_REGISTERS), broadcast(0, LANES)
    for block_start in range(0, len(panel) - 1, _FEATURE_BLOCK_SIZE):
        for row in range(len(out)):
            entry, end, offset = np.uint64(spans[row, 0]), np.uint64(spans[row, 1]), row * width
            even = odd = zeros
            if block_start:
                entry = np.uint64(cursors[row])
                even = _accumulate(zeros, out, offset, np.float32(1), n_registers)
            while entry + one < end and columns[entry + one] < block_start + _FEATURE_BLOCK_SIZE:
                next_entry = entry + one
                even = _accumulate(even, panel, columns[entry] * width, values[entry], n_registers)
                odd = _accumulate(
                    odd, panel, columns[next_entry] * width, values[next_entry], n_registers
                )
                entry = next_entry + one
            if entry < end and columns[entry] < block_start + _FEATURE_BLOCK_SIZE:
                even = _accumulate(even, panel, columns[entry] * width, values[entry], n_registers)
                entry += one
            cursors[row] = entry
            if n_registers & 4:
                store(out, offset, even[0] + odd[0])
            if n_registers & 2:
                store(out, offset + (n_registers & 4) * LANES, even[1] + odd[1])
            if n_registers & 1:
                store(out, offset + width - LANES, even[2] + odd[2])


@inlined
def _accumulate(sums: Any, source: Matrix, offset: int, factor: Any, n_registers: int) -> Any:
    """`sums` are four, two and one registers wide; the bits of `n_registers` select them."""
    four, two, one = sums
    if n_registers & 4:
        four = fma(load(source, offset, _FOUR_REGISTERS), factor, four)
    if n_registers & 2:
        two = fma(load(source, offset + (n_registers & 4) * LANES, _TWO_REGISTERS), factor, two)
    if n_registers & 1:
        one = fma(load(source, offset + (n_registers - 1) * LANES, LANES), factor, one)
    return four, two, one


@inlined
def _compute_direct_distances(rows: SparseRows, row: int, panel: Any, lane: int) -> Any:
    spans, columns, values, _ = rows
    entry, sums = spans[row, 0], broadcast(0, LANES)
    for column in range(len(panel) - 1):
        differences = load(panel, column * panel.shape[1] + lane, LANES)
        if entry < spans[row, 1] and columns[entry] == column:
            differences = differences - values[entry]
            entry += 1
        sums = fma(differences, differences, sums)
    return sums
