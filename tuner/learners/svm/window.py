"""A ring buffer of the latest rows, with their kernel matrix. Row r is in slot r % window."""

import numpy as np
from numpy.typing import DTypeLike

from tuner.core.arrays import Floats, Matrix
from tuner.kernels.compilation import compiled
from tuner.learners.base import Targets
from tuner.learners.svm.one_vs_one import Model, fit_one_vs_one
from tuner.learners.svm.rbf_kernel import (
    Panels,
    SparseRows,
    compute_rbf_kernel,
    copy_range,
    copy_row,
    take_rows,
)
from tuner.learners.svm.solver import pad_to_vector_width

# (rows, labels, gram). Each slot of `rows` has capacity for n_features nonzeros.
Ring = tuple[SparseRows, Targets, Matrix]


def allocate_ring(window: int, n_features: int, label_dtype: DTypeLike) -> Ring:
    rows = (
        np.zeros((window, 2), np.int64),
        np.zeros(window * n_features, np.uint32),
        np.zeros(window * n_features, np.float32),
        np.zeros(window, np.float32),
    )
    return (
        rows,
        np.zeros(window, label_dtype),
        np.zeros((window, pad_to_vector_width(window)), np.float32),
    )


def get_dense_rows(ring: Ring, n_seen: int) -> tuple[Matrix, Targets]:
    """Return the ring's rows as a dense matrix, and their labels, oldest first."""
    rows, labels, _ = ring
    slots = np.arange(max(0, n_seen - len(labels)), n_seen) % len(labels)
    spans, columns, values, _ = take_rows(rows, slots)
    X = np.zeros((len(slots), len(rows[1]) // len(labels)), np.float32)
    X[np.arange(len(slots)).repeat(spans[:, 1] - spans[:, 0]), columns] = values
    return X, labels[slots]


@compiled()
def append_batch(
    ring: Ring, n_seen: int, batch: SparseRows, panels: Panels, y: Targets, gamma: float
) -> None:
    """Store a batch of at most `window` rows, and fill its rows and columns of the Gram matrix."""
    rows, labels, gram = ring
    window, n_features, width = len(labels), panels.shape[1] - 1, panels.shape[2]
    for row in range(len(y)):
        slot = (n_seen + row) % window
        copy_row(batch, row, rows, slot, slot * n_features)
        labels[slot] = y[row]
    kernel = np.empty((min(window, n_seen + len(y)), width), np.float32)
    cursors = np.empty(len(kernel), np.int64)
    for panel in range(len(panels)):
        compute_rbf_kernel(rows, panels[panel], gamma, kernel, cursors)
        first_slot, n_lanes = (n_seen + panel * width) % window, min(width, len(y) - panel * width)
        n_unwrapped, zero = min(n_lanes, window - first_slot), np.int64(0)
        # If the panel is the whole window, the transposed copy below fills every element.
        for other_slot in range(len(kernel) if n_lanes < window else 0):
            copy_range(kernel[other_slot], zero, gram[other_slot], first_slot, n_unwrapped)
            copy_range(
                kernel[other_slot], n_unwrapped, gram[other_slot], zero, n_lanes - n_unwrapped
            )
        for lane in range(n_lanes):
            slot = first_slot + lane if lane < n_unwrapped else lane - n_unwrapped
            gram_row = gram[slot]
            for other_slot in range(len(kernel)):
                gram_row[np.uint64(other_slot)] = kernel[np.uint64(other_slot), np.uint64(lane)]
            gram_row[slot] = 1.0


@compiled()
def fit_latest_rows(
    ring: Ring,
    n_seen: int,
    n_rows: int,
    C: float,
    weights: Floats,
    previous: Model,
    previous_n_seen: int,
) -> Model:
    """Train on the last `n_rows` rows. `previous` was trained after `previous_n_seen` rows."""
    rows, labels, gram = ring
    n_slots = min(len(labels), n_seen)
    upper_bounds, is_new = np.zeros(n_slots), np.zeros(n_slots, np.bool_)
    slot = (n_seen - n_rows) % len(labels)
    for row in range(n_rows):
        upper_bounds[slot] = C * weights[row] if len(weights) else C
        is_new[slot] = n_seen - n_rows + row >= previous_n_seen
        slot = slot + 1 if slot + 1 < len(labels) else 0
    return fit_one_vs_one(rows, labels, gram, upper_bounds, previous, is_new)
