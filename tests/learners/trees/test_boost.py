import numpy as np
import pytest
from numpy.testing import assert_allclose

from tuner.learners.base import Context
from tuner.learners.trees.boost import BoostSettings
from tuner.learners.trees.boosters import collapse_one_hot, flatten_booster

BLOCKS = (1, 41), (41, 47)


def make_categorical_rows(n_rows=3000):
    """The last category of the first block has no column."""
    rng = np.random.default_rng(0)
    first, second, number = (
        rng.integers(41, size=n_rows),
        rng.integers(6, size=n_rows),
        rng.random(n_rows),
    )
    X = np.column_stack((number, np.eye(41)[first, :40], np.eye(6)[second], number**2))
    return np.float32(X), np.float32(np.sin(first) + second % 2 + number)


@pytest.mark.parametrize("n_classes", [1, 2, 3])
def test_categorical_splits_match_lightgbm(n_classes):
    X, y = make_categorical_rows()
    y = y if n_classes == 1 else np.int32(y + 1) % n_classes
    codes, columns = collapse_one_hot(X, BLOCKS)
    assert columns.categorical == [1, 2]
    learner = BoostSettings(n_estimators=8).learner(
        Context(loss="log" if n_classes > 1 else "squared")
    )
    booster = learner.train_booster(codes, y, None, n_classes, columns.categorical)
    assert "cat_threshold=" in booster.model_to_string()
    trees = flatten_booster(booster, np.arange(n_classes, dtype=np.int32), columns)
    trees.validate_state({"n_features": X.shape[1]})
    scores = learner.predict_votes([trees], X, n_classes)[1][0]
    assert_allclose(scores if n_classes > 2 else scores[:, -1], booster.predict(codes))


def test_block_that_is_not_one_hot_stays_numeric():
    X = make_categorical_rows(50)[0]
    X[0, 1:5] = 0.5
    assert collapse_one_hot(X, BLOCKS)[1].categorical == [41]


@pytest.mark.parametrize("is_stationary", [False, True])
def test_early_stopping_keeps_fewer_rounds_on_noise(is_stationary):
    X, y = make_categorical_rows(1000)
    noise = np.random.default_rng(1).permutation(y)
    settings, round_counts = BoostSettings(n_estimators=80, validation_fraction=0.2), []
    for targets in (noise, y):
        learner = settings.learner(
            Context(window=len(y), loss="squared", is_stationary=is_stationary)
        )
        learner.observe(X, targets)
        round_counts.append(len(learner.train(len(y)).roots))
    assert round_counts == [30, 80]


def test_refit_interval_doubles_up_to_its_limit():
    X, y = make_categorical_rows(400)
    settings = BoostSettings(n_estimators=1, refit_interval=100)
    learner = settings.learner(Context(window=len(y), loss="squared"))
    expert, refit_counts = None, []
    for stop in range(20, len(y), 20):
        learner.observe(X[stop - 20 : stop], y[stop - 20 : stop])
        if expert is not (expert := learner.train(stop, previous=expert)):
            refit_counts.append(stop)
    assert refit_counts == [20, 40, 80, 160, 260, 360]
