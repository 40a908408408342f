"""Growing scikit-learn's entropy tree, apart from how ties between splits are broken.

The cells of X are sorted once, and each split preserves their order. Cells that equal their
column's minimum are omitted, which drops most of an image or a one-hot column. Logarithms are
computed only for the few splits that Pearson's χ², an upper bound on the gain, does not rule out.

A cell's id is `row << shift | column`.
"""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from tuner.core.arrays import Codes, Floats, Matrix, as_read_only
from tuner.kernels.compilation import compiled, inlined
from tuner.learners.trees.flat import FEATURE, LEAF, LEFT, RIGHT

# Gains that differ by less than this per unit of weight are treated as equal.
_GAIN_TOLERANCE = 1e-10


def has_32_bit_cell_ids(X: Matrix) -> bool:
    return len(X) << X.shape[1].bit_length() <= 2**32


def grow_tree(
    X: Matrix, y: Codes, weights: Floats, limits: tuple[int, int, int], seed: int
) -> SimpleNamespace:
    """Return an object with the attributes of a scikit-learn estimator's `tree_`.

    `limits` is (max_depth, min_samples_leaf, max_features), with max_features as a count.
    """
    X, minima, shift = as_read_only(X), X.min(axis=0), X.shape[1].bit_length()
    keys, starts = np.empty(X.size + 1, np.uint64), np.zeros(X.shape[1] + 1, np.int64)
    keys = keys[: _find_cells(X, X.view(np.uint32), minima, shift, keys, starts[1:])]
    keys.sort()
    cells = np.empty(len(keys), np.uint32)
    _group_by_column(keys, shift, starts.cumsum(), cells)
    max_nodes = 2 * len(y)
    tree = np.empty((max_nodes, 3), np.int32), np.zeros(max_nodes)
    fractions, scratch = np.zeros((max_nodes, y.max() + 1)), keys.view(np.uint32)
    data = X, minima, y, weights, shift
    n_nodes = _grow_nodes(data, cells, scratch, limits, seed, *tree, fractions)
    nodes = tree[0][:n_nodes]
    return SimpleNamespace(
        node_count=n_nodes,
        feature=nodes[:, FEATURE],
        children_left=nodes[:, LEFT],
        children_right=nodes[:, RIGHT],
        threshold=tree[1][:n_nodes],
        value=fractions[:n_nodes],
    )


@compiled(_nrt=False)
def _find_cells(X: Matrix, bits: Any, minima: Matrix, shift: int, keys: Any, counts: Any) -> Any:
    """Write sort keys (value, then cell id) and each column's count. Return the number of keys."""
    n_keys = np.uint64(0)
    for row in range(len(X)):
        for column in range(X.shape[1]):
            value_bits = np.int64(bits[row, column])
            ordered = value_bits ^ (0xFFFFFFFF if value_bits >> 31 else 0x80000000)
            keys[n_keys] = ordered << 32 | row << shift | column
            n_keys += np.uint64(X[row, column] > minima[column])
        for column in range(X.shape[1]):
            counts[column] += X[row, column] > minima[column]
    return n_keys


@compiled(_nrt=False)
def _group_by_column(keys: Any, shift: int, offsets: Any, cells: Any) -> None:
    """Write the cell ids column by column, each in descending order of value."""
    for index in range(len(keys) - 1, -1, -1):
        cell = np.uint32(keys[np.uint64(index)])
        column = _get_column(cell, shift)
        cells[np.uint64(offsets[column])] = cell
        offsets[column] += 1


@inlined
def _get_row(cell: Any, shift: int) -> Any:
    return np.uint64(cell) >> np.uint64(shift)


@inlined
def _get_column(cell: Any, shift: int) -> Any:
    return np.uint64(cell) & np.uint64((1 << shift) - 1)


@compiled(error_model="numpy")
def _grow_nodes(
    data: Any,
    cells: Any,
    scratch: Any,
    limits: Any,
    seed: int,
    nodes: Codes,
    thresholds: Floats,
    fractions: Floats,
) -> int:
    """Grow the tree breadth first, and return the number of nodes."""
    X, _, y, weights, shift = data
    samples, sample_scratch = np.empty(len(y), np.uint32), np.empty(len(y), np.uint32)
    for row in range(len(y)):
        samples[row] = row << shift
    ranks, goes_right = np.empty(X.shape[1], np.int64), np.empty(len(y), np.uint32)
    for column in range(len(ranks)):
        ranks[column] = column
    buffers, random_state = np.empty((2, fractions.shape[1])), np.uint64(seed)
    # For each node: the start and stop of its samples and of its cells, and its depth.
    spans = np.empty((len(nodes), 5), np.int64)
    zero = np.int64(0)  # A literal would compile `_set_span` again.
    _set_span(spans[0], zero, len(y), zero, len(cells), zero)
    node, n_nodes = -1, 1
    while node + 1 < n_nodes:
        node += 1
        first, last, start, stop, depth = spans[node]
        node_samples, totals, n_present, total_weight = samples[first:last], fractions[node], 0, 0.0
        for sample in node_samples:
            totals[y[_get_row(sample, shift)]] += weights[_get_row(sample, shift)]
        for total in totals:
            n_present, total_weight = n_present + (total > 0), total_weight + total
        column, threshold = LEAF, 0.0
        if n_present > 1 and depth < limits[0] and len(node_samples) >= 2 * limits[1]:
            random_state = _shuffle(ranks, random_state)
            column, threshold = _find_best_split(
                data,
                cells[start:stop],
                len(node_samples),
                totals,
                total_weight,
                limits,
                ranks,
                buffers,
            )
        for label in range(len(totals)):
            totals[label] /= total_weight
        nodes[node, FEATURE], thresholds[node] = column, threshold
        if column == LEAF:
            continue
        for sample in node_samples:
            goes_right[_get_row(sample, shift)] = X[_get_row(sample, shift), column] > threshold
        middle = first + _partition(node_samples, goes_right, shift, sample_scratch)
        cell_middle = start + _partition(cells[start:stop], goes_right, shift, scratch)
        nodes[node, LEFT], nodes[node, RIGHT] = n_nodes, n_nodes + 1
        _set_span(spans[n_nodes], first, middle, start, cell_middle, depth + 1)
        _set_span(spans[n_nodes + 1], middle, last, cell_middle, stop, depth + 1)
        n_nodes += 2
    return n_nodes


@inlined
def _set_span(span: Any, first: int, last: int, start: int, stop: int, depth: int) -> None:
    span[0], span[1], span[2], span[3], span[4] = first, last, start, stop, depth


@inlined
def _shuffle(ranks: Any, state: Any) -> Any:
    """Shuffle `ranks` with Knuth's linear congruential generator, and return its next state."""
    for last in range(len(ranks) - 1, 0, -1):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = (state >> np.uint64(32)) * np.uint64(last + 1) >> np.uint64(32)
        ranks[last], ranks[other] = ranks[other], ranks[last]
    return state


@compiled(_nrt=False)
def _partition(cells: Any, goes_right: Any, shift: int, scratch: Any) -> Any:
    """Stably move the cells of the rows that go left to the front, and return their count."""
    n_left = n_right = np.uint64(0)
    for cell in cells:
        cells[n_left] = scratch[n_right] = cell
        is_right = np.uint64(goes_right[_get_row(cell, shift)])
        n_left, n_right = n_left + np.uint64(1) - is_right, n_right + is_right
    for index in range(n_right):
        cells[n_left + index] = scratch[index]
    return np.int64(n_left)


@compiled(_nrt=False, error_model="numpy")
def _find_best_split(
    data: Any,
    cells: Any,
    n_rows: int,
    totals: Floats,
    total_weight: float,
    limits: Any,
    ranks: Any,
    buffers: Floats,
) -> tuple[int, float]:
    """Return a column and its threshold, or LEAF. Ties go to the column of lowest rank.

    Only columns of rank below max_features are considered, unless none of them can be split.
    """
    (X, minima, y, weights, shift), (_, min_samples_leaf, max_features) = data, limits
    right, inverses, tolerance = buffers[0], buffers[1], _GAIN_TOLERANCE * total_weight
    one = np.uint64(1)
    parent_impurity = _compute_xlogx(total_weight)
    for label in range(len(totals)):
        inverses[label] = 1 / totals[label] if totals[label] else 0.0
        parent_impurity -= _compute_xlogx(totals[label])
    best_column: Any = LEAF
    best_threshold, best_rank, best_gain, best_bound = 0.0, len(ranks), -1.0, -1.0
    end: Any = np.uint64(0)
    n_cells = np.uint64(len(cells))
    while end < n_cells:
        start, column = end, _get_column(cells[end], shift)
        while end < n_cells and _get_column(cells[end], shift) == column:
            end += one
        rank = ranks[column]
        if rank >= max_features and rank > best_rank:
            continue
        # A column of lower rank replaces one that was only a fallback, whatever its gain.
        bound = -1.0 if best_rank >= max_features else best_bound
        for label in range(len(right)):
            right[label] = 0.0
        squares = weight = 0.0
        for index in range(start, end):
            row = _get_row(cells[index], shift)
            row_label, row_weight = np.uint64(y[row]), weights[row]
            squares += (2 * right[row_label] + row_weight) * row_weight * inverses[row_label]
            right[row_label] += row_weight
            weight += row_weight
            if squares * total_weight - weight * weight < bound * weight * (total_weight - weight):
                continue
            n_right, value = np.int64(index - start) + 1, X[row, column]
            lower = minima[column]
            if index + one < end:
                lower = X[_get_row(cells[index + one], shift), column]
            if lower == value or min(n_right, n_rows - n_right) < min_samples_leaf:
                continue
            gain = parent_impurity - _compute_xlogx(weight) - _compute_xlogx(total_weight - weight)
            for other in range(len(right)):
                gain += _compute_xlogx(right[other]) + _compute_xlogx(totals[other] - right[other])
            is_equal = gain > best_gain - tolerance and rank <= best_rank
            if gain > best_gain + tolerance or is_equal or best_rank >= max(max_features, rank + 1):
                best_column, best_rank, best_gain = np.int64(column), rank, gain
                best_threshold = np.float64(lower) / 2 + np.float64(value) / 2
                bound = best_bound = math.expm1(gain / total_weight) - 2 * _GAIN_TOLERANCE
    return best_column, best_threshold


@inlined
def _compute_xlogx(weight: float) -> float:
    return weight * math.log(weight) if weight > 0 else 0.0
