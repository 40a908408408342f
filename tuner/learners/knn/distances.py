"""The layout of the ring buffer, and distances to its rows.

The ring has shape (n_blocks, n_columns + 2, BLOCK). Row t is lane t % BLOCK of block t // BLOCK,
and its label and sample weight follow its features. A row's lane never depends on the ring's size,
so neither does the order of any sum.
"""

from typing import Any

import numpy as np

from tuner.core.arrays import Matrix
from tuner.kernels.compilation import compiled, inlined
from tuner.kernels.simd import absolute, compute_nonzero_mask, fma, load, reduce_min, store

BLOCK = 64
LABEL, WEIGHT = -2, -1
MAX_DISTANCE = np.float32(1e30)
# A neighbor this much farther than the nearest has a weight below 1e-4, and is ignored.
CUTOFF_MARGIN = 10.0
_COLUMNS_BETWEEN_CHECKS = 16
_LANE_NUMBERS = np.arange(BLOCK, dtype=np.float32)


@inlined
def get_block_offset(ring: Matrix, block: int) -> int:
    return block % len(ring) * ring.shape[1] * BLOCK


@inlined
def compute_distance_term(differences: Any, is_squared: bool) -> Any:
    return differences * differences if is_squared else absolute(differences)


@inlined
def compute_cutoff(distance: np.float32) -> np.float32:
    return distance + np.float32(CUTOFF_MARGIN)


@compiled(error_model="numpy")
def compute_distances(
    ring: Matrix,
    start: int,
    stop: int,
    queries: Matrix,
    n_queries: int,
    weights: Matrix,
    log_ages: Matrix,
    is_squared: bool,
    distances: Matrix,
) -> None:
    """Write each query's distances to the rows `start` to `stop`, indexed from `start`'s block.

    The other lanes of the first and last blocks get MAX_DISTANCE, and the last element gets the
    minimum distance. A distance above the cutoff of a newer row may be left as a partial sum.
    `weights` has one element per column, then the weight of the log age. `log_ages` ends with the
    newest row, then one block of padding.
    """
    n_columns, first_block = queries.shape[1], start // BLOCK
    begin, end = start - first_block * BLOCK, stop - first_block * BLOCK
    for query in range(n_queries):
        distances[query, -1] = MAX_DISTANCE
    # All queries use a block while it is in the cache.
    for position in range((end - 1) // BLOCK * BLOCK, -1, -BLOCK):
        offset = get_block_offset(ring, first_block + position // BLOCK)
        ages = load(log_ages, len(log_ages) - BLOCK - end + position, BLOCK) * weights[n_columns]
        if position < begin or position + BLOCK > end:
            lanes = load(_LANE_NUMBERS, 0, BLOCK)
            ages = fma(
                (lanes < begin - position) + (lanes > end - position - 1), MAX_DISTANCE, ages
            )
        for query in range(n_queries):
            sums, min_distance = ages, distances[query, -1]
            for first_column in range(0, n_columns, _COLUMNS_BETWEEN_CHECKS):
                for column in range(
                    first_column, min(first_column + _COLUMNS_BETWEEN_CHECKS, n_columns)
                ):
                    differences = (
                        load(ring, offset + column * BLOCK, BLOCK) - queries[query, column]
                    )
                    sums = fma(
                        compute_distance_term(differences, is_squared), weights[column], sums
                    )
                if not compute_nonzero_mask(sums < compute_cutoff(min_distance)):
                    break
            store(distances, query * distances.shape[1] + position, sums)
            if compute_nonzero_mask(sums < min_distance):
                distances[query, -1] = reduce_min(sums)
