"""Distance-weighted voting for every variant's window and k, from one query's distances."""

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros
from numpy.typing import NDArray

from tuner.core.arrays import Floats, Matrix
from tuner.kernels.compilation import compiled
from tuner.kernels.simd import compute_nonzero_mask, load
from tuner.learners.knn.distances import BLOCK, LABEL, MAX_DISTANCE, WEIGHT, compute_cutoff
from tuner.learners.medians import compute_weighted_median

# The weight of the class prior in the vote, where the nearest neighbor has weight 1.
_PRIOR_WEIGHT = 0.05


@compiled(error_model="numpy")
def compute_votes(
    ring: Matrix,
    start: int,
    stop: int,
    distances: Matrix,
    variants: NDArray[np.int64],
    class_weights: Floats,
    is_regression: bool,
    is_absolute: bool,
    nearest: Matrix,
    out: Matrix,
    row: int,
) -> None:
    """Write the prediction of `row` for each of `variants`: (window, k, index), by window.

    Rows are scanned newest first, so each window extends the neighbors of the previous one.
    `nearest` is a buffer of shape (4, max_k) for their distances, positions, targets and votes.
    """
    first_block, max_k = start // BLOCK, nearest.shape[1]
    n_classes = min(len(class_weights), out.shape[2])
    total_weight = 0.0
    for label in range(n_classes):
        total_weight += class_weights[label]
    n_found, cutoff, end = 0, MAX_DISTANCE, stop - first_block * BLOCK
    for variant in range(len(variants)):
        window, k, index = variants[variant, 0], variants[variant, 1], variants[variant, 2]
        oldest = max(start, stop - window) - first_block * BLOCK
        while end > oldest:
            base = (end - 1) // BLOCK * BLOCK
            begin, block = max(base, oldest), (first_block + base // BLOCK) % len(ring)
            # The highest bit is that of the row before `end`.
            bits = compute_nonzero_mask(load(distances, base, BLOCK) < cutoff)
            bits <<= np.uint64(base + BLOCK - end)
            while bits:
                skipped = leading_zeros(bits)
                bits = bits << skipped << np.uint64(1)
                end -= int(np.int64(skipped)) + 1
                if end < begin:
                    break
                distance = distances[end]
                if distance >= cutoff:
                    continue
                rank = min(n_found, max_k - 1)
                while rank and nearest[0, rank - 1] > distance:
                    nearest[0, rank] = nearest[0, rank - 1]
                    nearest[1, rank] = nearest[1, rank - 1]
                    rank -= 1
                nearest[0, rank], nearest[1, rank] = distance, block * BLOCK + end - base
                n_found = min(n_found + 1, max_k)
                cutoff = compute_cutoff(nearest[0, 0])
                if n_found == max_k:
                    cutoff = min(cutoff, nearest[0, max_k - 1])
            end = begin

        n_votes, vote_cutoff = 0, compute_cutoff(nearest[0, 0])
        for rank in range(min(k, n_found)):
            if rank and nearest[0, rank] >= vote_cutoff:
                break
            block, lane = divmod(int(nearest[1, rank]), BLOCK)
            nearest[2, rank] = ring[block, LABEL, lane]
            nearest[3, rank] = np.exp(nearest[0, 0] - nearest[0, rank]) * ring[block, WEIGHT, lane]
            n_votes += 1
        if is_regression:
            out[index, row, 0] = _average_targets(
                nearest[2, :n_votes], nearest[3, :n_votes], is_absolute
            )
            continue
        total_votes = np.float32(_PRIOR_WEIGHT)
        for rank in range(n_votes):
            label, weight = int(nearest[2, rank]), nearest[3, rank]
            if label < n_classes:
                out[index, row, label] += weight
            total_votes += weight
        for label in range(n_classes):
            prior = _PRIOR_WEIGHT * class_weights[label] / total_weight
            out[index, row, label] = (out[index, row, label] + prior) / total_votes


@compiled(error_model="numpy")
def _average_targets(targets: Matrix, votes: Matrix, is_absolute: bool) -> float:
    if is_absolute:
        return compute_weighted_median(targets, votes)
    total = total_votes = 0.0
    for rank in range(len(targets)):
        total += np.float64(votes[rank]) * targets[rank]
        total_votes += votes[rank]
    return total / total_votes
