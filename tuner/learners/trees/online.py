"""An online forest of extremely randomized trees.

Three mechanisms handle concept drift. Each node's class counts decay exponentially, and a leaf with
little recent weight is smoothed toward its ancestors. A leaf that misclassifies a row is split,
using its rows in the sliding window. The trees are regrown round-robin from the window, which
refreshes their upper splits and bounds their size.

The structure of the trees does not depend on the half-life, so one pass evaluates several.

Under regression a node holds a decayed weight and target sum, and every leaf is split once it has
enough rows.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Codes, Floats, Matrix
from tuner.core.stages import EventBatch, Stage
from tuner.core.state import (
    Bind,
    Dims,
    Range,
    require,
    stateful,
)
from tuner.features.layout import validate_width
from tuner.kernels.compilation import compiled, inlined
from tuner.learners.codes import count_codes
from tuner.learners.medians import compute_weighted_median
from tuner.learners.trees.growth import (
    NO_ROW,
    NODE,
    ROOT,
    TARGET_SUM,
    TOTAL_WEIGHT,
    GrowthParams,
    RowWindow,
    TreeArrays,
    add_row_weight,
    grow_subtree,
)
from tuner.learners.weights import MIN_STORED_WEIGHT, as_kernel_weights, drop_zero_weight_rows

Probabilities = NDArray[np.float32]

# Each tree is regrown this many times per window of rows.
_REGROWTHS_PER_WINDOW = 2
# A leaf is split on its latest max(this, `min_samples_split`) rows.
_SPLIT_SAMPLE_SIZE = 64
# Forward decay: new rows get growing weights, so that old ones need no update. After this many
# half-lives all weights are rescaled, and negligible ones are zeroed.
_HALF_LIVES_PER_EPOCH = 40
_EPOCH_DECAY = 2.0**-_HALF_LIVES_PER_EPOCH
# Once the ancestors' remaining weight is below this, the root supplies all of it.
_MIN_ANCESTOR_WEIGHT = 0.02
# Indices into `OnlineForest._counters`.
_N_ROWS, _N_REGROWTHS, _NEXT_REGROWTH = range(3)


# The sizes that the declarations in `growth` refer to.
_SIZES = Bind(
    n_half_lives="len(_half_lives)",
    n_rows=f"int(_counters[{_N_ROWS}])",
    n_slots=f"min(int(_counters[{_N_ROWS}]), _params.window_size)",
    n_columns="_window.X.shape[1]",
)


@stateful("online-forest")
class OnlineForest(Stage[Probabilities]):
    _params: GrowthParams
    _half_lives: Annotated[NDArray[np.int64], Dims(None), Range(1, 2**31)]
    _counters: Annotated[NDArray[np.int64], Dims(3), Range(0, 2**62)]
    _window: Annotated[RowWindow, _SIZES]
    _trees: Annotated[TreeArrays, _SIZES]

    def __init__(self, n_trees: int, half_lives: Sequence[int], params: GrowthParams) -> None:
        self._params = params
        self._half_lives = np.array(half_lives, np.int64)
        self._counters = np.array([0, 0, 1], np.int64)
        nodes = np.zeros((n_trees, 1), NODE)
        nodes["threshold"], nodes["newest"] = np.inf, NO_ROW
        self._trees = TreeArrays(
            nodes,
            np.ones(n_trees, np.int32),
            np.zeros((len(half_lives), n_trees, 1, 0), np.float32),
            np.zeros((n_trees, 0), np.int64),
        )
        target_dtype: Any = np.float32 if params.is_regression else np.int32
        self._window = RowWindow(
            np.zeros((0, 0), np.float32),
            np.zeros(0, target_dtype),
            np.zeros(0, np.int64),
            np.zeros((len(half_lives), 0), np.float32),
            np.zeros(0, np.float32),
        )

    def validate_state(self, sizes: Mapping[str, int]) -> None:
        n_rows, _, next_regrowth = self._counters
        require(next_regrowth > 0, "_counters", "must schedule regrowth after the first row")
        X, y, n_seen = self._window.X, self._window.y, self._trees.counts.shape[3]
        width = sizes.get("n_features", X.shape[1]) if n_rows else 0
        require(X.shape[1] == width, "_window.X", f"must have {width} columns")
        require(np.isfinite(X).all(), "_window.X", "must be finite")
        is_valid = len(self._window.sample_weights) in (0, len(y))
        require(is_valid, "_window.sample_weights", "must be empty or have a weight per slot")
        is_valid = (y.dtype.kind == "f") == self._params.is_regression and bool(
            np.isfinite(y).all()
        )
        require(is_valid, "_window.y", "must hold finite numbers only under regression")
        if self._params.is_regression:
            require(n_seen == 2 * bool(n_rows), "_trees.counts", "must hold a weight and a sum")
            return
        is_valid = y.max(initial=-1) < n_seen <= sizes.get("n_classes", n_seen)
        require(is_valid, "_trees.counts", "must cover the window's classes, and at most n_classes")

    def predict_and_update(self, events: EventBatch, n_classes: int) -> Probabilities:
        out = np.zeros((len(self._half_lives), len(events.X_query), n_classes), np.float32)
        if is_regression := self._params.is_regression:
            out.fill(np.nan)
        events = drop_zero_weight_rows(events)
        X_train, y, X_query, label_counts = events[:4]
        y = y.astype(self._window.y.dtype)
        rows = X_train, y, as_kernel_weights(events.weights), X_query, label_counts
        n_previous = int(self._counters[_N_ROWS])
        if not len(y) and not (n_previous and len(X_query)):
            return out
        validate_width((self._window.X if n_previous else X_train).shape[1], X_train, X_query)
        if len(y):
            self._reserve(
                n_previous + len(y), X_train.shape[1], 2 if is_regression else count_codes(y)
            )
            if events.weights is not None and not len(self._window.sample_weights):
                ones = np.ones(len(self._window.y), np.float32)
                self._window = self._window._replace(sample_weights=ones)
        n_seen = 1 if is_regression else self._trees.counts.shape[3]
        if len(X_query) and n_classes < n_seen:
            raise ValueError(f"n_classes={n_classes} is below the {n_seen} classes learned.")
        model = self._window, self._params, self._half_lives, self._counters
        n_predicted, is_done = 0, False
        while not is_done:
            n_predicted, is_done = _process_events(
                self._trees, *model, *rows, n_previous, n_predicted, out
            )
            if not is_done:
                capacity = self._trees.nodes.shape[1]
                self._trees = _resize_trees(
                    self._trees, capacity + capacity // 2 + 4 * _SPLIT_SAMPLE_SIZE
                )
        return out

    def _reserve(self, n_rows: int, n_features: int, n_classes: int) -> None:
        """Grow the arrays to hold `n_classes` classes and a stream of `n_rows` rows."""
        trees, window = self._trees, self._window
        if n_classes > trees.counts.shape[3]:
            self._trees = trees = trees._replace(counts=_resize_axis(trees.counts, 3, n_classes))
        if len(window.y) < min(n_rows, self._params.window_size):
            n_slots = min(2 * n_rows, self._params.window_size)
            self._resize_window(n_slots, _resize_axis(window.X, 1, n_features))

    def _resize_window(self, n_slots: int, X: Matrix) -> None:
        _, y, row_indices, weights, sample_weights = self._window
        by_row = (_resize_axis(array, 0, n_slots) for array in (X, y, row_indices))
        sample_weights = _resize_axis(sample_weights, 0, n_slots * bool(len(sample_weights)))
        self._window = RowWindow._make((*by_row, _resize_axis(weights, 1, n_slots), sample_weights))
        self._trees = self._trees._replace(
            previous_rows=_resize_axis(self._trees.previous_rows, 1, n_slots)
        )

    def __getstate__(self) -> dict[str, Any]:
        trimmed = object.__new__(OnlineForest)
        vars(trimmed).update(
            vars(self), _trees=_resize_trees(self._trees, int(self._trees.sizes.max()))
        )
        trimmed._resize_window(
            min(self._counters[_N_ROWS], self._params.window_size), self._window.X
        )
        return vars(trimmed)


def _resize_axis(array: Any, axis: int, length: int) -> Any:
    """Return a copy that is truncated or zero-padded to `length` along `axis`."""
    copy = np.zeros((*array.shape[:axis], length, *array.shape[axis + 1 :]), array.dtype)
    overlap = (slice(None),) * axis + (slice(min(length, array.shape[axis])),)
    copy[overlap] = array[overlap]
    return copy


def _resize_trees(trees: TreeArrays, capacity: int) -> TreeArrays:
    nodes, counts = _resize_axis(trees.nodes, 1, capacity), _resize_axis(trees.counts, 2, capacity)
    for tree, size in enumerate(trees.sizes):
        nodes[tree, size:], counts[:, tree, size:] = 0, 0
    return trees._replace(nodes=nodes, counts=counts)


@compiled(error_model="numpy")
def _process_events(
    trees: TreeArrays,
    window: RowWindow,
    params: GrowthParams,
    half_lives: NDArray[np.int64],
    counters: NDArray[np.int64],
    X_train: Matrix,
    y: Any,
    sample_weights: Floats,
    X_query: Matrix,
    label_counts: NDArray[np.int64],
    n_previous: int,
    n_predicted: int,
    out: Probabilities,
) -> tuple[int, bool]:
    """Return the new `n_predicted`, and False if the trees need more capacity to continue."""
    n_trees = len(trees.sizes)
    leaves, tree_values = np.empty(n_trees, np.int32), np.ones((2, n_trees))
    leaf_slots = np.empty(
        max(_SPLIT_SAMPLE_SIZE, min(params.min_samples_split, len(window.y))), np.int32
    )
    while True:
        row = counters[_N_ROWS]
        if row == counters[_NEXT_REGROWTH]:
            if not _regrow_tree(trees, counters[_N_REGROWTHS] % n_trees, window, params, row):
                return n_predicted, False
            counters[_N_REGROWTHS] += 1
            interval = min(row, params.window_size) // (_REGROWTHS_PER_WINDOW * n_trees)
            counters[_NEXT_REGROWTH] += max(1, interval)
        while n_predicted < len(label_counts) and label_counts[n_predicted] == row - n_previous:
            if row:
                _find_leaves(trees.nodes, X_query[n_predicted], leaves)
                for variant in range(len(half_lives)):
                    prior_weight = params.smoothing * _compute_recency_weight(
                        row - 1, half_lives[variant]
                    )
                    if params.is_regression:
                        out[variant, n_predicted, 0] = _predict_value(
                            trees.nodes,
                            trees.counts[variant],
                            leaves,
                            prior_weight,
                            params.is_absolute,
                            tree_values,
                        )
                        continue
                    _predict_row(
                        trees.nodes,
                        trees.counts[variant],
                        leaves,
                        prior_weight,
                        out[variant, n_predicted],
                    )
            n_predicted += 1
        if row - n_previous == len(y):
            return n_predicted, True
        for size in trees.sizes:
            if size + 2 * len(leaf_slots) > trees.nodes.shape[1]:
                return n_predicted, False
        slot = row % params.window_size
        for feature in range(X_train.shape[1]):
            window.X[slot, feature] = X_train[row - n_previous, feature]
        window.y[slot], window.row_indices[slot] = y[row - n_previous], row
        weight = (
            max(sample_weights[row - n_previous], MIN_STORED_WEIGHT) if len(sample_weights) else 1.0
        )
        _set_row_weights(trees, window, half_lives, row, slot, weight)
        _find_leaves(trees.nodes, X_train[row - n_previous], leaves)
        _learn_row(trees, window, params, row, leaves, leaf_slots)
        counters[_N_ROWS] += 1


@compiled()
def _find_leaves(nodes: Any, x: Any, leaves: Codes) -> None:
    """Descend all trees one level at a time, so that their memory reads overlap."""
    leaves[:] = ROOT
    has_moved = True
    while has_moved:
        has_moved = False
        for tree in range(len(leaves)):
            node = nodes[tree, np.uint32(leaves[tree])]
            next_index = node.child + (x[np.uint32(node.feature)] > node.threshold)
            has_moved |= next_index != leaves[tree]
            leaves[tree] = next_index


@compiled(error_model="numpy")
def _predict_row(
    nodes: Any, counts: Probabilities, leaves: Codes, prior_weight: float, out: Probabilities
) -> None:
    """Add up the trees' probabilities: a node's counts, with its parent's as a prior."""
    for tree in range(len(leaves)):
        node_index, remaining = leaves[tree], 1.0
        while True:
            total = 0.0
            for label in range(counts.shape[2]):
                total += counts[tree, node_index, label]
            factor = remaining / (total if node_index == ROOT else total + prior_weight)
            for label in range(counts.shape[2]):
                out[label] += factor / len(leaves) * counts[tree, node_index, label]
            if node_index == ROOT:
                break
            remaining = factor * prior_weight
            node_index = (
                nodes[tree, node_index].parent if remaining > _MIN_ANCESTOR_WEIGHT else ROOT
            )
    for label in range(len(out)):
        out[label] = min(out[label], 1.0)  # Rounding can exceed 1.


@compiled(error_model="numpy")
def _predict_value(
    nodes: Any,
    counts: Matrix,
    leaves: Codes,
    prior_weight: float,
    is_absolute: bool,
    buffer: Floats,
) -> float:
    """Average the trees' values: a node's mean, with its parent's as a prior.

    `buffer` has a row for the values, and a row of ones.
    """
    total = 0.0
    for tree in range(len(leaves)):
        node_index, remaining, value = leaves[tree], 1.0, 0.0
        while node_index != ROOT and remaining > _MIN_ANCESTOR_WEIGHT**2:
            factor = remaining / (counts[tree, node_index, TOTAL_WEIGHT] + prior_weight)
            value += factor * counts[tree, node_index, TARGET_SUM]
            node_index, remaining = nodes[tree, node_index].parent, factor * prior_weight
        value += remaining * counts[tree, ROOT, TARGET_SUM] / counts[tree, ROOT, TOTAL_WEIGHT]
        buffer[0, tree], total = value, total + value
    return compute_weighted_median(buffer[0], buffer[1]) if is_absolute else total / len(leaves)


@inlined
def _compute_recency_weight(row: int, half_life: int) -> np.float32:
    return np.float32(2.0 ** (row % (_HALF_LIVES_PER_EPOCH * half_life) / half_life))


@compiled(error_model="numpy")
def _set_row_weights(
    trees: TreeArrays,
    window: RowWindow,
    half_lives: NDArray[np.int64],
    row: int,
    slot: int,
    sample_weight: float,
) -> None:
    if len(window.sample_weights):
        window.sample_weights[slot] = sample_weight
    for variant in range(len(half_lives)):
        if not row % (_HALF_LIVES_PER_EPOCH * half_lives[variant]):
            for weights in (trees.counts[variant].reshape(-1), window.weights[variant]):
                for index in range(len(weights)):
                    weights[index] = (
                        weights[index] * _EPOCH_DECAY * (abs(weights[index]) > _EPOCH_DECAY)
                    )
        window.weights[variant, slot] = sample_weight * _compute_recency_weight(
            row, half_lives[variant]
        )


@compiled(error_model="numpy")
def _learn_row(
    trees: TreeArrays,
    window: RowWindow,
    params: GrowthParams,
    row: int,
    leaves: Codes,
    leaf_slots: Codes,
) -> None:
    """Count the newest row along its path in each tree, and split the leaves that err on it."""
    nodes, counts, previous_rows = trees.nodes, trees.counts, trees.previous_rows
    slot = row % params.window_size
    target, is_regression = window.y[slot], params.is_regression
    for tree in range(len(leaves)):
        for variant in range(len(counts)):
            node_index, weight = leaves[tree], window.weights[variant, slot]
            add_row_weight(counts, variant, tree, node_index, target, weight, is_regression)
            while node_index != ROOT:
                node_index = nodes[tree, node_index].parent
                add_row_weight(counts, variant, tree, node_index, target, weight, is_regression)
        leaf = nodes[tree, leaves[tree]]
        previous_rows[tree, slot], leaf.newest = leaf.newest, row
        leaf.n_rows += 1
        if (is_regression or leaf.label != target) and leaf.n_rows >= params.min_samples_split:
            first, row_index = len(leaf_slots), row
            while first and row_index > max(NO_ROW, row - params.window_size):
                first -= 1
                leaf_slots[first] = row_index % params.window_size
                row_index = previous_rows[tree, leaf_slots[first]]
            grow_subtree(
                trees, tree, np.int64(leaves[tree]), window, leaf_slots[first:], params, row
            )


@compiled(error_model="numpy")
def _regrow_tree(
    trees: TreeArrays, tree: int, window: RowWindow, params: GrowthParams, n_rows: int
) -> bool:
    slots = np.empty(min(n_rows, params.window_size), np.int32)
    for index in range(len(slots)):
        slots[index] = (n_rows - len(slots) + index) % params.window_size
    trees.sizes[tree] = 1
    return grow_subtree(trees, tree, np.int64(ROOT), window, slots, params, n_rows)
