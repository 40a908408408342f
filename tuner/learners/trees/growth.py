"""The arrays of the online forest, and growing one tree from the rows in its window."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Codes, Matrix
from tuner.core.state import (
    Dims,
    Dtype,
    Range,
    require,
    stateful,
)
from tuner.kernels.compilation import compiled, inlined
from tuner.learners.recent import SavedTargets

# A row goes to node `child`, or to the next one if its `feature` is above `threshold`.
# A leaf is its own child, with an infinite threshold, so that traversal needs no branch.
NODE = np.dtype(
    [
        ("feature", np.int32),
        ("threshold", np.float32),
        ("child", np.int32),
        ("parent", np.int32),
        ("newest", np.int64),  # The stream index of a leaf's latest row.
        ("n_rows", np.int32),  # The rows counted toward a leaf's next split.
        ("label", np.int32),  # A leaf's majority class when it was grown.
    ]
)
ROOT = 0
NO_ROW = -1
# Under regression, the last axis of `TreeArrays.counts` holds these instead of classes.
TOTAL_WEIGHT, TARGET_SUM = range(2)
# A split is evaluated on a sample of _SAMPLE_BASE + n_rows // _SAMPLE_STRIDE rows.
_SAMPLE_BASE, _SAMPLE_STRIDE = 32, 8


@stateful("online-forest.trees")
class TreeArrays(NamedTuple):
    nodes: Annotated[NDArray[Any], Dtype(NODE), Dims("n_trees", "capacity")]
    sizes: Annotated[Codes, Dims("n_trees"), Range(1, "capacity + 1")]  # The nodes in use.
    # The total weight of each class in each node.
    counts: Annotated[NDArray[np.float32], Dims("n_half_lives", "n_trees", "capacity", None)]
    # For each tree and slot, the stream index of the previous row that reached the same leaf.
    previous_rows: Annotated[NDArray[np.int64], Dims("n_trees", "n_slots"), Range(NO_ROW, "n_rows")]

    def validate_state(self, sizes: Mapping[str, int]) -> None:
        require(len(self.sizes), "sizes", "must not be empty")
        trees, indices = np.nonzero(np.arange(self.nodes.shape[1]) < self.sizes[:, None])
        nodes = self.nodes[trees, indices]
        child, parent, feature = nodes["child"], nodes["parent"], nodes["feature"]
        # Children that follow their parent rule out cycles.
        is_leaf = (child == indices) & (nodes["threshold"] == np.inf)
        is_split = (child > indices) & (child < self.sizes[trees] - 1)
        require((is_leaf | is_split).all(), "nodes", "must have children after their parent")
        is_valid = (indices == ROOT) | ((parent >= 0) & (parent < indices))
        require(is_valid.all(), "nodes", "must have parents before their children")
        is_valid = (feature >= 0) & (feature < max(1, sizes["n_columns"]))
        require(is_valid.all(), "nodes", "must have features below the window's width")
        require((nodes["newest"] < sizes["n_rows"]).all(), "nodes", "must refer to learned rows")


@stateful("online-forest.window")
class RowWindow(NamedTuple):
    """A ring buffer of the latest rows. Row i of the stream is in slot i % window."""

    X: Annotated[Matrix, Dims("n_slots", None)]
    y: Annotated[SavedTargets, Dims("n_slots")]
    row_indices: Annotated[NDArray[np.int64], Dims("n_slots"), Range(0, "n_rows")]
    # The product of each row's recency weight and its sample weight.
    weights: Annotated[NDArray[np.float32], Dims("n_half_lives", "n_slots")]
    # One per slot, or empty while no row has had a sample weight.
    sample_weights: Annotated[NDArray[np.float32], Dims(None), Range(0)]


@stateful("online-forest.params")
class GrowthParams(NamedTuple):
    window_size: Annotated[int, Range(1, 2**31)]
    min_samples_split: Annotated[int, Range(2, 2**31)]
    n_candidates: Annotated[int, Range(1, 2**16)]
    smoothing: float
    seed: Annotated[int, Range(0, 2**63)]
    is_regression: bool
    is_absolute: bool  # Whether to predict the median of the trees' values, not their mean.


@inlined
def add_row_weight(
    counts: Any, variant: int, tree: int, node: int, target: Any, weight: Any, is_regression: bool
) -> None:
    if is_regression:
        counts[variant, tree, node, TOTAL_WEIGHT] += weight
        counts[variant, tree, node, TARGET_SUM] += weight * target
    else:
        counts[variant, tree, node, int(target)] += weight


@compiled(error_model="numpy")
def grow_subtree(
    trees: TreeArrays,
    tree: int,
    subtree_root: int,
    window: RowWindow,
    slots: Codes,
    params: GrowthParams,
    row: int,
) -> bool:
    """Split the leaf `subtree_root` on `slots`, oldest first. Return False if the tree is full.

    `slots` is reordered. Unless it is the root, the leaf keeps its counts, which include older
    rows. The random draws depend only on the seed, `tree` and `row`, so a retry grows the same
    subtree.
    """
    nodes, counts = trees.nodes[tree], trees.counts
    first = size = trees.sizes[tree]
    random_state = np.empty(1, np.uint64)
    random_state[0] = (params.seed << 31) + row * len(trees.sizes) + tree
    scratch = np.empty(len(slots), np.int32)
    histograms = np.empty((2, counts.shape[3]), np.int32)
    stack = np.empty((len(slots), 3), np.int64)
    stack[0, 0], stack[0, 1], stack[0, 2] = subtree_root, 0, len(slots)
    stack_size = 1
    while stack_size:
        stack_size -= 1
        node_index, start, stop = stack[stack_size, 0], stack[stack_size, 1], stack[stack_size, 2]
        node_slots, node = slots[start:stop], nodes[node_index]
        is_new = node_index != subtree_root or node_index == ROOT
        if is_new:
            for variant in range(len(counts)):
                for label in range(counts.shape[3]):
                    counts[variant, tree, node_index, label] = 0
        node.feature, node.threshold, node.label = _find_best_split(
            window.X,
            window.y,
            window.sample_weights,
            node_slots,
            params,
            random_state,
            scratch,
            histograms,
        )
        if node.threshold == np.inf:
            node.child, node.newest = node_index, NO_ROW
            # A leaf that has enough rows but no valid split is not retried immediately.
            node.n_rows = len(node_slots) % params.min_samples_split
            for slot in node_slots:
                trees.previous_rows[tree, slot], node.newest = node.newest, window.row_indices[slot]
                for variant in range(len(counts) if is_new else 0):
                    target, weight = window.y[slot], window.weights[variant, slot]
                    add_row_weight(
                        counts, variant, tree, node_index, target, weight, params.is_regression
                    )
            continue
        if size + 2 > len(nodes):
            return False
        middle = start + _partition(window.X, node_slots, node.feature, node.threshold, scratch)
        node.child = size
        for begin, end in ((start, middle), (middle, stop)):
            nodes[size].parent = node_index
            stack[stack_size, 0], stack[stack_size, 1], stack[stack_size, 2] = size, begin, end
            stack_size += 1
            size += 1
    for node_index in range(size - 1, first - 1, -1):
        parent = nodes[node_index].parent
        for variant in range(len(counts) if parent != subtree_root or subtree_root == ROOT else 0):
            for label in range(counts.shape[3]):
                counts[variant, tree, parent, label] += counts[variant, tree, node_index, label]
    trees.sizes[tree] = size
    return True


@compiled(error_model="numpy")
def _find_best_split(
    X: Matrix,
    y: Any,
    sample_weights: Matrix,
    slots: Codes,
    params: GrowthParams,
    random_state: Any,
    sample: Codes,
    histograms: Codes,
) -> tuple[int, np.float32, int]:
    """Return a feature, its threshold (infinite for no split) and the majority class.

    Each candidate separates two random rows of different targets. So none is wasted on a constant
    or sparse feature, and outliers and feature scales have little effect.
    """
    n_rows = len(slots)
    sample_size = min(n_rows, _SAMPLE_BASE + n_rows // _SAMPLE_STRIDE)
    totals, above = histograms[0], histograms[1]
    _fill_zeros(totals)
    _draw_sample(slots, sample_weights, _draw_uniform(random_state), sample, sample_size)
    majority, target_sum = 0, 0.0
    for index in range(sample_size):
        if params.is_regression:
            target_sum += y[sample[index]]
            continue
        label = int(y[sample[index]])
        totals[label] += 1
        if totals[label] >= totals[majority]:
            majority = label
    best_feature, best_threshold, best_purity = 0, np.float32(np.inf), -1.0
    for _ in range(params.n_candidates if n_rows >= params.min_samples_split else 0):
        first_slot, index = (
            sample[int(_draw_uniform(random_state) * sample_size)],
            int(_draw_uniform(random_state) * n_rows),
        )
        for _ in range(n_rows):
            if y[slots[index]] != y[first_slot]:
                break
            index = index + 1 if index + 1 < n_rows else 0
        second_slot = slots[index]
        if y[second_slot] == y[first_slot]:
            break
        feature = _find_differing_feature(X, first_slot, second_slot, random_state)
        low, high = (
            min(X[first_slot, feature], X[second_slot, feature]),
            max(X[first_slot, feature], X[second_slot, feature]),
        )
        if low == high:
            continue
        threshold = np.float32(low + _draw_uniform(random_state) * (np.float64(high) - low))
        threshold = threshold if threshold < high else low
        n_above, squares_above, squares_below = 0, 0.0, 0.0
        if params.is_regression:
            sum_above = 0.0
            for index in range(sample_size):
                is_above = X[sample[index], feature] > threshold
                n_above, sum_above = n_above + is_above, sum_above + is_above * y[sample[index]]
            squares_above, squares_below = sum_above**2, (target_sum - sum_above) ** 2
        else:
            _fill_zeros(above)
            for index in range(sample_size):
                above[int(y[sample[index]])] += X[sample[index], feature] > threshold
            for label in range(len(totals)):
                n_above += above[label]
                squares_above += above[label] * above[label]
                squares_below += (totals[label] - above[label]) * (totals[label] - above[label])
        # The larger this is, the smaller the Gini impurity or the squared error.
        purity = squares_above / max(1, n_above) + squares_below / max(1, sample_size - n_above)
        if purity > best_purity:
            best_feature, best_threshold, best_purity = feature, threshold, purity
    return best_feature, best_threshold, majority


@inlined
def _draw_sample(slots: Codes, weights: Matrix, offset: float, sample: Codes, size: int) -> None:
    """Write `size` slots to `sample` by systematic resampling. Empty `weights` stand for ones."""
    if not len(weights):
        stride = len(slots) / size
        for index in range(size):
            sample[index] = slots[int((index + offset) * stride)]
        return
    total = 0.0
    for slot in slots:
        total += weights[slot]
    stride, position, cumulative = total / size, 0, np.float64(weights[slots[0]])
    for index in range(size):
        while cumulative <= (index + offset) * stride and position + 1 < len(slots):
            position += 1
            cumulative += weights[slots[position]]
        sample[index] = slots[position]


@inlined
def _fill_zeros(histogram: Codes) -> None:
    for label in range(len(histogram)):
        histogram[label] = 0


@compiled(error_model="numpy")
def _find_differing_feature(X: Matrix, first_slot: int, second_slot: int, random_state: Any) -> int:
    """Return a random feature in which the two rows differ, or any if none is found."""
    n_features = X.shape[1]
    feature = int(_draw_uniform(random_state) * n_features)
    step = 1 + int(_draw_uniform(random_state) * (n_features - 1))
    for _ in range(n_features):
        if X[first_slot, feature] != X[second_slot, feature]:
            break
        feature += step if feature + step < n_features else step - n_features
    return feature


@compiled()
def _partition(X: Matrix, slots: Codes, feature: int, threshold: float, scratch: Codes) -> int:
    """Stably move the rows above `threshold` to the end, and return the number of the others."""
    n_below = n_above = 0
    for slot in slots:
        slots[n_below] = scratch[n_above] = slot
        is_above = X[slot, feature] > threshold
        n_above += is_above
        n_below += 1 - is_above
    for index in range(n_above):
        slots[n_below + index] = scratch[index]
    return n_below


@compiled()
def _draw_uniform(state: NDArray[np.uint64]) -> float:
    """Draw 24 bits of SplitMix64 (Steele, Lea and Flood, 2014) as a number in [0, 1)."""
    bits = state[0] = state[0] + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits >> np.uint64(40)) / 2.0**24
