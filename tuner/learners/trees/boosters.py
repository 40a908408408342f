"""Converting encoded rows to LightGBM's input, and its boosters to flat trees."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tuner.core.arrays import Codes, Matrix
from tuner.learners.trees.flat import FEATURE, LEAF, LEFT, RIGHT, FlatTrees, round_down_to_float32

# With fewer categories, every subset is one category or its complement.
_MIN_CATEGORIES = 4
_ONE_HOT_THRESHOLD = 0.5
_CATEGORICAL_FLAG = 1  # In LightGBM's `decision_type`.


class ColumnMap(NamedTuple):
    # For each of LightGBM's columns, its encoded column, or the first of its one-hot block.
    starts: Codes
    categorical: list[int]


def collapse_one_hot(X: Matrix, blocks: Sequence[tuple[int, int]]) -> tuple[Matrix, ColumnMap]:
    """Replace each block that is strictly one-hot in `X` with a category code, or -1 for none."""
    is_kept, codes = np.ones(X.shape[1], bool), {}
    for start, stop in blocks:
        if (block := X[:, start:stop]).shape[1] >= _MIN_CATEGORIES:
            counts = (block == 1).sum(axis=1)
            if counts.max() == 1 and counts.sum() == np.count_nonzero(block):
                codes[start] = np.where(counts, block.argmax(axis=1), -1)
                is_kept[start + 1 : stop] = False
    starts = np.flatnonzero(is_kept).astype(np.int32)
    columns = ColumnMap(starts, starts.searchsorted(list(codes)).tolist())
    if codes:
        X = X.take(starts, axis=1)
        X[:, columns.categorical] = np.column_stack(list(codes.values()))
    return X, columns


def flatten_booster(booster: Any, classes: Codes, columns: ColumnMap) -> FlatTrees:
    """Parse LightGBM's text format, which takes a tenth of the time of its JSON format.

    LightGBM numbers each tree's splits and leaves separately, and a child ~i is leaf i. The result
    has the splits of all trees first, and then all the leaves. One class means regression.
    """
    text = booster.model_to_string()

    def parse_field(name: str, dtype: Any) -> Any:
        return np.array(" ".join(re.findall(f"\n{name}=(.*)", text)).split(), dtype)

    n_leaves, scores = parse_field("num_leaves", np.int32), parse_field("leaf_value", float)
    n_splits = n_leaves - 1
    n_inner = n_splits.sum()
    first_split, first_leaf = n_splits.cumsum() - n_splits, n_inner + n_leaves.cumsum() - n_leaves
    nodes = np.full((n_inner + len(scores), 3), LEAF, np.int32)
    nodes[:n_inner, FEATURE] = columns.starts[parse_field("split_feature", np.int32)]
    for side, name in ((LEFT, "left_child"), (RIGHT, "right_child")):
        child = parse_field(name, np.int32)
        nodes[:n_inner, side] = np.where(
            child < 0, first_leaf.repeat(n_splits) + ~child, first_split.repeat(n_splits) + child
        )
    nodes[n_inner:, LEFT] = np.arange(len(scores))
    nodes[n_inner:, RIGHT] = nodes[n_inner:, LEFT] + 1
    thresholds = np.concatenate((parse_field("threshold", float), np.zeros(len(scores))))
    # Trees cycle through the classes. In binary classification all score the second class.
    tree_classes = np.full(len(n_leaves), len(classes) - 1)
    if len(classes) > 2:
        tree_classes = np.arange(len(n_leaves)) % len(classes)
    trees = FlatTrees(
        classes,
        np.where(n_splits, first_split, first_leaf).astype(np.int32),
        nodes,
        round_down_to_float32(thresholds),
        tree_classes.repeat(n_leaves).astype(np.int32),
        scores,
        are_logits=len(classes) > 1,
        is_regression=len(classes) == 1,
    )
    if columns.categorical:
        splits = np.flatnonzero(parse_field("decision_type", np.int32) & _CATEGORICAL_FLAG)
        # Each tree's boundaries start from 0, and every bit set has at least one word.
        n_words = np.diff(parse_field("cat_boundaries", np.int64))
        _expand_subsets(trees, splits, n_words[n_words > 0], parse_field("cat_threshold", "<u4"))
    return trees


def _expand_subsets(trees: FlatTrees, splits: Any, n_words: Any, words: Any) -> None:
    """Replace each of the categorical `splits` with a chain of tests of one-hot columns.

    A split's categories are a bit set of `n_words` 32-bit `words`. They lead to its left child.
    """
    bits = np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little"))
    first_bits = 32 * (n_words.cumsum() - n_words)
    owners = first_bits.searchsorted(bits, side="right") - 1
    lengths = np.ones(len(trees.nodes), np.int64)
    lengths[splits] = np.bincount(owners, minlength=len(splits))
    new_indices = (lengths.cumsum() - lengths).astype(np.int32)
    is_split = trees.nodes[:, FEATURE] != LEAF
    trees.nodes[is_split, LEFT:] = new_indices[trees.nodes[is_split, LEFT:]]
    nodes, thresholds = trees.nodes.repeat(lengths, axis=0), trees.thresholds.repeat(lengths)
    tests = np.flatnonzero(np.isin(np.arange(len(lengths)), splits).repeat(lengths))
    is_last = np.diff(owners, append=len(splits)) > 0
    inside, outside = nodes[tests, LEFT], nodes[tests, RIGHT]
    nodes[tests, FEATURE] += bits - first_bits[owners]
    nodes[tests, LEFT], nodes[tests, RIGHT] = np.where(is_last, outside, tests + 1), inside
    thresholds[tests] = _ONE_HOT_THRESHOLD
    trees.roots, trees.nodes, trees.thresholds = new_indices[trees.roots], nodes, thresholds
