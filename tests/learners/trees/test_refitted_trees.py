import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.tree import DecisionTreeClassifier

from tuner.learners.base import Context
from tuner.learners.trees.boost import BoostSettings
from tuner.learners.trees.boosters import collapse_one_hot, flatten_booster
from tuner.learners.trees.flat import FlatTrees, round_down_to_float32
from tuner.learners.trees.forest import ForestSettings
from tuner.learners.trees.tree import TreeSettings

SETTINGS = [
    TreeSettings(),
    ForestSettings(n_estimators=8),
    ForestSettings(n_estimators=8, max_samples=0.7, splitter="best"),
    BoostSettings(n_estimators=15),
]
for_each_learner = pytest.mark.parametrize(
    "settings", SETTINGS, ids=["tree", "extra-trees", "random-forest", "boost"]
)


def make_bands(n_classes, n_rows=300, seed=0):
    X = np.random.default_rng(seed).random((n_rows, 4), np.float32)
    return X, (X[:, 0] * n_classes).astype(np.int32)


def train_expert(settings, X, y, weights=None, seed=0):
    learner = settings.learner(Context(seed=seed, window=len(y)))
    learner.observe(X, y)
    return learner.train(len(y), weights)


def predict_expert(expert, X, n_classes):
    votes, scores = TreeSettings().learner(Context()).predict_votes([expert], X, n_classes)
    return votes[0], scores[0]


def test_tree_matches_scikit_learn():
    X, y = make_bands(3)
    y[::3] = 4
    weights = np.linspace(0.5, 1.5, len(y))
    expert = train_expert(TreeSettings(min_samples_leaf=4, max_features=0.5), X, y, weights, seed=3)
    reference = DecisionTreeClassifier(
        criterion="entropy", min_samples_leaf=4, max_features=0.5, random_state=3
    ).fit(X, y, weights)
    unseen = make_bands(3, seed=1)[0]
    assert_array_equal(predict_expert(expert, unseen, 0)[0], reference.predict(unseen))


def test_flat_trees_match_scikit_learn_forest():
    X, y = make_bands(3)
    forest = ExtraTreesClassifier(5, min_samples_leaf=5, random_state=0).fit(X, y)
    flat = FlatTrees.from_sklearn([tree.tree_ for tree in forest], np.arange(3, dtype=np.int32))
    assert_allclose(predict_expert(flat, X, 3)[1], forest.predict_proba(X))


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("spread", [1, 0], ids=["varied", "constant"])
def test_flat_trees_match_lightgbm(n_classes, spread):
    X, y = make_bands(n_classes)
    X *= spread
    booster = BoostSettings(n_estimators=10).learner(Context()).train_booster(X, y, None, n_classes)
    actual = predict_expert(
        flatten_booster(booster, np.arange(n_classes, dtype=np.int32), collapse_one_hot(X, ())[1]),
        X,
        n_classes,
    )[1]
    assert_allclose(actual if n_classes > 2 else actual[:, 1], booster.predict(X))


def test_rounded_threshold_separates_adjacent_values():
    low = np.random.default_rng(0).normal(size=100).astype(np.float32)
    high = np.nextafter(low, np.inf)
    assert_array_equal(round_down_to_float32((low.astype(float) + high) / 2), low)


@for_each_learner
@pytest.mark.parametrize("n_classes", [2, 12])
def test_only_the_classes_of_the_window_are_predicted(settings, n_classes):
    X, y = make_bands(n_classes)
    expert = train_expert(settings, X, 2 * y + 1)
    scores = predict_expert(expert, X, 2 * n_classes)[1]
    assert not scores[:, ::2].any()
    assert_allclose(scores.sum(axis=1), 1)
    assert_array_equal(scores.argmax(axis=1), predict_expert(expert, X, 0)[0])
    assert (predict_expert(expert, X, 0)[0] == 2 * y + 1).mean() > 0.9


@for_each_learner
def test_sample_weights_resolve_conflicting_labels(settings):
    X, y = make_bands(2)
    weights = np.repeat([0.05, 1.95], len(y))
    expert = train_expert(settings, np.vstack((X, X)), np.concatenate((y, 1 - y)), weights)
    assert (predict_expert(expert, X, 0)[0] != y).mean() > 0.9


@for_each_learner
def test_zero_weight_class_is_never_predicted(settings):
    X, y = make_bands(2)
    assert_array_equal(
        predict_expert(train_expert(settings, X, y, y * 2.0), X, 2)[1], [[0, 1]] * len(y)
    )


@for_each_learner
def test_trains_on_two_rows(settings):
    X = make_bands(2)[0][:2]
    assert_allclose(
        predict_expert(train_expert(settings, X, np.int32([0, 2])), X, 3)[1].sum(axis=1), 1
    )


@for_each_learner
def test_learns_wide_sparse_rows(settings):
    X = (np.random.default_rng(0).random((300, 200)) < 0.01).astype(np.float32)
    X[::2, 7] = 1
    y = X[:, 7].astype(np.int32)
    assert (
        predict_expert(train_expert(settings, X[:200], y[:200]), X[200:], 0)[0] == y[200:]
    ).mean() > 0.9


@pytest.mark.parametrize("settings", SETTINGS[1:])
def test_seed_determines_the_trees(settings):
    X, y = make_bands(3)
    first, again, other = (train_expert(settings, X, y, seed=seed).scores for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)
