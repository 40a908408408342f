"""The compiled entropy tree against scikit-learn's, and against the definition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import entropy

from tuner.learners.base import Context
from tuner.learners.trees.entropy import grow_tree
from tuner.learners.trees.tree import TreeSettings


def make_problem(n_rows, n_classes, seed=0):
    """Return columns that are dense, mostly at their minimum, discrete, negative and constant."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 7)).astype(np.float32)
    y = (2 * abs(X[:, :5].sum(axis=1)) + random.random(n_rows)).astype(np.int32) % n_classes
    X[:, 1], X[:, 2], X[:, 3], X[:, 6] = X[:, 1].clip(0.5), X[:, 2].round(), -abs(X[:, 3]), 3
    return X, y, random.uniform(0.5, 1.5, n_rows)


def compute_impurity(y, weights, is_right):
    sides = (np.bincount(y[side], weights[side]) for side in (is_right, ~is_right))
    return sum(totals.sum() * entropy(totals) for totals in sides)


def list_split_impurities(X, y, weights, min_samples_leaf):
    sides = (values > value for values in X.T for value in np.unique(values))
    allowed = (
        side for side in sides if min_samples_leaf <= side.sum() <= len(y) - min_samples_leaf
    )
    return [compute_impurity(y, weights, side) for side in allowed]


@pytest.mark.parametrize(("n_classes", "min_samples_leaf"), [(2, 1), (4, 3)])
def test_every_split_is_optimal_and_no_leaf_can_be_split(n_classes, min_samples_leaf):
    X, y, weights = make_problem(50, n_classes)
    tree, queue = grow_tree(X, y, weights, (64, min_samples_leaf, 7), 0), [(0, np.arange(len(y)))]
    for node, rows in queue:
        options = list_split_impurities(X[rows], y[rows], weights[rows], min_samples_leaf)
        totals = np.bincount(y[rows], weights[rows], n_classes)
        assert_allclose(tree.value[node], totals / totals.sum())
        if tree.feature[node] < 0:
            assert len(set(y[rows])) == 1 or not options
            continue
        is_right = X[rows, tree.feature[node]] > tree.threshold[node]
        assert compute_impurity(y[rows], weights[rows], is_right) == pytest.approx(min(options))
        queue.append((tree.children_left[node], rows[~is_right]))
        queue.append((tree.children_right[node], rows[is_right]))
    assert len(queue) == tree.node_count > 10


def test_matches_scikit_learn_without_ties():
    X, y, weights = make_problem(2000, 3)
    scores = []
    for grower in ("compiled", "scikit-learn"):
        settings = TreeSettings(max_depth=5, min_samples_leaf=20, grower=grower)
        learner = settings.learner(Context(window=len(y)))
        learner.observe(X, y)
        expert = learner.train(len(y), weights)
        scores.append(learner.predict_votes([expert], make_problem(500, 3, seed=1)[0], 3)[1])
    assert_allclose(*scores)


def test_ties_are_broken_uniformly_among_nonconstant_columns():
    y = np.int32([0, 0, 1, 1])
    X = np.float32([y, y * 0, y, y * 0, -y]).T.copy()
    for max_features in (1, 5):
        roots = [
            grow_tree(X, y, np.ones(4), (9, 1, max_features), s).feature[0] for s in range(300)
        ]
        assert_allclose(np.bincount(roots), [100, 0, 100, 0, 100], rtol=0.25)


def test_split_considers_only_max_features_columns():
    y = np.int32([0, 0, 1, 1])
    X = np.float32([y, *[[0, 1, 0, 1]] * 3]).T.copy()
    roots = [grow_tree(X, y, np.ones(4), (9, 1, 2), seed).feature[0] for seed in range(300)]
    assert roots.count(0) == pytest.approx(150, abs=25)


def test_zero_gain_splits_solve_xor_and_identical_rows_form_a_leaf():
    X, y = np.float32([[0, 0], [0, 1], [1, 0], [1, 1]]), np.int32([0, 1, 1, 0])
    assert grow_tree(X, y, np.ones(4), (9, 1, 2), 0).node_count == 7
    assert_array_equal(grow_tree(X * 0, y, np.ones(4), (9, 1, 2), 0).value, [[0.5, 0.5]])
