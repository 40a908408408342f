"""Trained trees as flat arrays, independent of the library that grew them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Codes, Floats, Matrix
from tuner.core.state import (
    Dims,
    Range,
    require,
    stateful,
)
from tuner.kernels.compilation import compiled
from tuner.learners.codes import count_codes

# The columns of `FlatTrees.nodes`.
FEATURE, LEFT, RIGHT = range(3)
# A leaf has this as its feature, and the start and stop of its scores as its children.
LEAF = -1


@stateful("flat-trees")
@dataclass(eq=False)
class FlatTrees:
    """A row's score for a class is the sum of the scores in the leaves that it reaches.

    Under regression there is one class, 0, whose score is the predicted value.
    """

    classes: Annotated[Codes, Dims(None), Range(0, "n_classes")]  # Those trained on, ascending.
    roots: Annotated[Codes, Dims(None), Range(0, "n_nodes")]
    nodes: Annotated[Codes, Dims("n_nodes", 3)]
    thresholds: Annotated[
        NDArray[np.float32], Dims("n_nodes")
    ]  # A value <= its threshold goes left.
    class_indices: Annotated[Codes, Dims("n_scores"), Range(0, "len(classes)")]
    scores: Annotated[Floats, Dims("n_scores")]
    are_logits: bool = False
    is_regression: bool = False

    def validate_state(self, sizes: Mapping[str, int]) -> None:
        require(len(self.classes), "classes", "must not be empty")
        features, children = self.nodes[:, FEATURE], self.nodes[:, LEFT:]
        is_valid = ((features >= LEAF) & (features < sizes.get("n_features", np.inf))).all()
        require(is_valid, "nodes", "must have features below n_features")
        # Children that follow their parent rule out cycles.
        splits = np.flatnonzero(features != LEAF)
        is_valid = ((children[splits] > splits[:, None]) & (children[splits] < len(features))).all()
        require(is_valid, "nodes", "must have children after their parent and below n_nodes")
        bounds = children[features == LEAF]
        is_valid = ((bounds >= 0) & (bounds <= len(self.scores))).all()
        require(is_valid, "nodes", "must have leaves that index scores")

    @classmethod
    def from_constant(cls, code: int) -> FlatTrees:
        zero = np.zeros(1, np.int32)
        leaf = np.array([[LEAF, 0, 1]], np.int32)
        return cls(zero + np.int32(code), zero, leaf, np.zeros(1, np.float32), zero, np.ones(1))

    @classmethod
    def from_sklearn(cls, trees: Sequence[Any], classes: Codes) -> FlatTrees:
        """Convert the `tree_` attributes of estimators whose node values are class fractions."""
        sizes = [tree.node_count for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
        nodes = np.empty((sum(sizes), 3), np.int32)
        nodes[:, FEATURE] = np.concatenate([tree.feature for tree in trees])
        nodes[:, LEFT] = np.concatenate([tree.children_left for tree in trees])
        nodes[:, RIGHT] = np.concatenate([tree.children_right for tree in trees])
        thresholds = np.concatenate([tree.threshold for tree in trees])
        class_indices, scores, n_scores = [], [], 0
        for tree, root in zip(trees, roots, strict=True):
            fractions = tree.value.reshape(-1, len(classes))
            indices, values = _link_nodes(
                nodes[root : root + len(fractions)], fractions, root, n_scores
            )
            class_indices.append(indices)
            scores.append(values)
            n_scores += len(values)
        leaves = np.concatenate(class_indices), np.concatenate(scores)
        return cls(classes, roots, nodes, round_down_to_float32(thresholds), *leaves)

    @classmethod
    def from_sklearn_regressors(cls, trees: Sequence[Any]) -> FlatTrees:
        """Convert the `tree_` attributes of regressors, whose predictions are averaged."""
        flat = cls.from_sklearn(trees, np.zeros(1, np.int32))
        return replace(flat, scores=flat.scores / len(trees), is_regression=True)

    def predict_into(self, X: Matrix, votes: Codes, out: Floats) -> None:
        """Write each row's class to `votes` and, if the zeroed `out` has columns, its
        probabilities or its value.
        """
        totals = _sum_leaf_scores(
            self.roots,
            self.nodes,
            self.thresholds,
            self.class_indices,
            self.scores,
            X,
            len(self.classes),
        )
        if self.is_regression:
            votes[:], out[:] = 0, totals
        else:
            _write_predictions(totals, self.classes, self.are_logits, votes, out)


@compiled()
def round_down_to_float32(thresholds: Floats) -> NDArray[np.float32]:
    """Round toward −∞, so that every float32 value compares as it did with `thresholds`."""
    rounded = thresholds.astype(np.float32)
    for node in range(len(rounded)):
        if rounded[node] > thresholds[node]:
            rounded[node] = np.nextafter(rounded[node], np.float32(-np.inf))
    return rounded


@compiled()
def _link_nodes(
    nodes: Codes, fractions: Floats, root: int, score_offset: int
) -> tuple[Codes, Floats]:
    """Renumber one scikit-learn tree's `nodes` in place. Return its nonzero leaf scores, sparse."""
    class_indices, scores = np.empty(fractions.size, np.int32), np.empty(fractions.size)
    n_scores = 0
    for node in range(len(nodes)):
        if nodes[node, FEATURE] >= 0:
            nodes[node, LEFT] += root
            nodes[node, RIGHT] += root
            continue
        nodes[node, FEATURE], nodes[node, LEFT] = LEAF, score_offset + n_scores
        for index in range(fractions.shape[1]):
            if fractions[node, index] != 0:
                class_indices[n_scores], scores[n_scores] = index, fractions[node, index]
                n_scores += 1
        nodes[node, RIGHT] = score_offset + n_scores
    return class_indices[:n_scores].copy(), scores[:n_scores].copy()


@compiled()
def _sum_leaf_scores(
    roots: Codes,
    nodes: Codes,
    thresholds: NDArray[np.float32],
    class_indices: Codes,
    scores: Floats,
    X: Matrix,
    n_classes: int,
) -> Floats:
    totals = np.zeros((len(X), n_classes))
    for root in roots:
        for row in range(len(X)):
            node = root
            while nodes[node, FEATURE] != LEAF:
                if nodes[node, FEATURE] >= X.shape[1]:
                    raise ValueError("X lacks a feature that a tree splits on.")
                goes_right = X[row, nodes[node, FEATURE]] > thresholds[node]
                node = nodes[node, LEFT + int(goes_right)]
            for score in range(nodes[node, LEFT], nodes[node, RIGHT]):
                totals[row, class_indices[score]] += scores[score]
    return totals


@compiled(error_model="numpy")
def _write_predictions(
    totals: Floats, classes: Codes, are_logits: bool, votes: Codes, out: Floats
) -> None:
    if 0 < out.shape[1] < count_codes(classes):
        raise ValueError("n_classes is below the number of classes that the trees predict.")
    for row in range(len(totals)):
        best = 0
        for index in range(len(classes)):
            best = index if totals[row, index] > totals[row, best] else best
        votes[row] = classes[best]
        max_total, normalizer, n_outputs = (
            totals[row, best],
            0.0,
            len(classes) if out.shape[1] else 0,
        )
        for index in range(n_outputs):
            if are_logits:
                totals[row, index] = np.exp(totals[row, index] - max_total)
            normalizer += totals[row, index]
        for index in range(n_outputs):
            out[row, classes[index]] = totals[row, index] / normalizer
