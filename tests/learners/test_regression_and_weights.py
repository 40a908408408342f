"""Numeric targets and sample weights, in every learner that is not a network or an SVM."""

import pickle
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

from tests.support.rowwise import N_SCALING_ROWS, build_events, scale_reference
from tuner.core.arrays import as_read_only
from tuner.core.errors import InputError
from tuner.estimators.model_spec import ModelSpec
from tuner.learners.adapter import CustomSettings
from tuner.learners.base import Context
from tuner.learners.knn.learner import KNNSettings
from tuner.learners.linear.learner import LinearSettings
from tuner.learners.medians import compute_weighted_median
from tuner.learners.naive_bayes import NaiveBayesSettings
from tuner.learners.settings import DataProfile, DataShape
from tuner.learners.trees.boost import BoostSettings
from tuner.learners.trees.forest import ForestSettings
from tuner.learners.trees.tree import TreeSettings

ONLINE = {
    "linear": LinearSettings(random_features=48),
    "knn": KNNSettings(),
    "forest": ForestSettings(n_estimators=9),
}
BATCH = ONLINE | {
    "forest": ForestSettings(n_estimators=9, min_samples_leaf=5, max_features=1.0),
    "tree": TreeSettings(min_samples_leaf=8),
    "boost": BoostSettings(),
    "custom": CustomSettings(KNeighborsRegressor()),
}
RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (1200, 3)).astype(np.float32)
Y = X[:, 0] + 2 * np.abs(X[:, 1]) - 1
WEIGHTS = RNG.choice([0.0, 0.5, 2.5], len(Y))


def build_stage(learner_settings, loss="squared"):
    return learner_settings.build_online_stage(Context(window=1000, loss=loss), [])


def run_stage(stage, X_train, y, X_query, label_counts, weights=None):
    events = build_events(X_train, y, X_query, label_counts)
    events = events._replace(y=as_read_only(y), weights=weights)
    return stage.predict_and_update(events, 1 if y.dtype.kind == "f" else 2)[0]


def replay_stream(stage, X, y, weights=None):
    return run_stage(stage, X, y, X, np.arange(len(y)), weights)


def fit_and_predict(learner_settings, X, y, X_query, weights=None, loss="squared"):
    learner = learner_settings.learner(Context(window=len(y), loss=loss))
    learner.observe(X, y)
    expert = learner.train(len(y), weights)
    assert isinstance(expert, learner.expert_types)
    votes, scores = learner.predict_votes([expert], X_query, 1)
    assert not votes.any()
    assert_array_equal(learner.predict([expert], X_query), scores[..., 0])
    return scores[0, :, 0]


@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize("name", ONLINE)
def test_online_stage_outputs_nan_then_learns_a_nonlinear_target(name, loss):
    values = replay_stream(build_stage(ONLINE[name], loss), X, Y)[:, 0]
    assert np.isnan(values).tolist() == [True] + [False] * (len(Y) - 1)
    assert np.mean((values - Y)[600:] ** 2) < 0.05 * Y.var()


@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize("name", BATCH)
def test_expert_learns_a_nonlinear_target(name, loss):
    values = fit_and_predict(BATCH[name], X[:1000], Y[:1000], X[1000:], loss=loss)
    assert np.mean((values - Y[1000:]) ** 2) < 0.1 * Y.var()


@pytest.mark.parametrize("name", [*ONLINE, "tree", "boost"])
def test_absolute_loss_estimates_the_median(name):
    y = np.float32(np.arange(len(Y)) % 5 == 4) * 10
    rows = np.zeros_like(X)
    assert fit_and_predict(BATCH[name], rows, y, rows[:1])[0] > 1
    assert abs(fit_and_predict(BATCH[name], rows, y, rows[:1], loss="absolute")[0]) < 0.2


@pytest.mark.parametrize("name", BATCH)
def test_expert_fits_one_row(name):
    learner_settings = CustomSettings(Ridge()) if name == "custom" else BATCH[name]
    assert fit_and_predict(learner_settings, X[:1], np.float32([-2]), X[:1]) == pytest.approx(
        -2, abs=0.4
    )


@pytest.mark.parametrize("name", BATCH)
def test_expert_follows_the_heavier_rows(name):
    weights = np.tile([0.02, 1.98], 600)
    y = np.where(weights > 1, Y, -Y)
    assert np.mean((fit_and_predict(BATCH[name], X, y, X, weights) - Y) ** 2) < 0.2 * Y.var()


@pytest.mark.parametrize("name", ONLINE)
def test_online_stage_follows_the_heavier_rows(name):
    weights = np.tile([0.02, 1.98], 600)
    values = replay_stream(build_stage(ONLINE[name]), X, np.where(weights > 1, Y, -Y), weights)
    assert np.mean((values[:, 0] - Y)[600:] ** 2) < 0.2 * Y.var()


@pytest.mark.parametrize("loss", ["log", "absolute"])
@pytest.mark.parametrize("name", ONLINE)
def test_weighted_output_is_independent_of_chunking_and_zero_weight_rows(name, loss):
    y = np.int32(Y > 0) if loss == "log" else Y
    weights = np.concatenate((np.ones(40), WEIGHTS[40:-100], np.ones(100)))
    kept = weights > 0
    expected = replay_stream(build_stage(ONLINE[name], loss), X[kept], y[kept], weights[kept])
    stage, outputs = build_stage(ONLINE[name], loss), []
    for start, stop in pairwise([0, 3, 40, 41, 42, 300, 1100, len(y)]):
        chunk = weights[start:stop]
        outputs.append(
            replay_stream(
                stage, X[start:stop], y[start:stop], None if (chunk == 1).all() else chunk
            )
        )
        stage = pickle.loads(pickle.dumps(stage))
    assert_array_equal(np.concatenate(outputs)[kept], expected)


@pytest.mark.parametrize(
    "learner_settings", [NaiveBayesSettings(), LinearSettings()], ids=["nb", "linear"]
)
def test_weighted_update_matches_weighted_predict_and_update(learner_settings):
    y, outputs = np.int32(Y > 0), []
    for path in ("update", "combined", "unweighted"):
        learner = learner_settings.learner(Context(window=100))
        learner.observe(X[:100], y[:100])
        expert, weights = learner.train(100), WEIGHTS[100:200] * y[100:200]
        if path == "combined":
            learner.predict_and_update([expert], X[100:200], y[100:200], 20, 2, weights)
        else:
            learner.observe(X[100:200], y[100:200])
            learner.update(expert, 100, weights if path == "update" else None)
        outputs.append(learner.predict_votes([expert], X, 2)[1][0, :, 1])
    assert_allclose(outputs[0], outputs[1])
    assert outputs[0].mean() > outputs[2].mean()


@pytest.mark.parametrize("n_rows", [30, 10**4, 10**6])
@pytest.mark.parametrize(
    "name",
    ["online-linear", "online-knn", "online-forest", "gf-boost", "sea-boost", "gf-forest", "tree"],
)
def test_regression_defaults_and_portfolio_are_valid(name, n_rows):
    model = ModelSpec.from_name(name)
    profile = DataProfile("rows", False, n_rows, DataShape(30, 20, 1), 1.0, loss="squared")
    for changes in ({}, *model.get_portfolio(profile)):
        params = model.get_defaults(profile) | changes
        assert model.validate_params(params) == params
        model.validate_combination(params)


def test_linear_matches_weighted_ridge_regression():
    rows = np.float32(X > 0)  # Scaling maps two values affinely.
    learner_settings = LinearSettings(prior_variance=1e3)
    expected = Ridge(1e-3).fit(rows, Y, WEIGHTS).predict(rows)
    assert_allclose(fit_and_predict(learner_settings, rows, Y, rows, WEIGHTS), expected, atol=1e-4)


def test_knn_matches_scikit_learn():
    n_rows, weights = N_SCALING_ROWS + 44, WEIGHTS + 0.1
    stage = build_stage(KNNSettings(k=5, learning_rate=0))
    actual = run_stage(stage, X[:n_rows], Y[:n_rows], X[-50:], [n_rows] * 50, weights[:n_rows])
    scaled = scale_reference(X) * 4 / np.sqrt(3)
    distances, indices = (
        KNeighborsRegressor(p=1).fit(scaled[:n_rows], Y[:n_rows]).kneighbors(scaled[-50:])
    )
    expected = np.average(Y[indices], axis=1, weights=np.exp(-distances) * weights[indices])
    assert_allclose(actual[:, 0], expected, atol=1e-4)


def test_tree_matches_scikit_learn():
    weights = WEIGHTS + 0.1
    expected = (
        DecisionTreeRegressor(min_samples_leaf=8, random_state=0).fit(X, Y, weights).predict(X)
    )
    assert_allclose(fit_and_predict(BATCH["tree"], X, Y, X, weights), expected)


def test_online_forest_without_splits_predicts_the_decayed_weighted_mean():
    stage = build_stage(ForestSettings(n_estimators=2, half_life=10, min_samples_split=5000))
    weights = WEIGHTS + 0.1
    expected = np.average(Y, weights=weights * 2 ** (np.arange(len(Y)) / 10))
    assert run_stage(stage, X, Y, X[:1], [len(Y)], weights)[0, 0] == pytest.approx(
        expected, abs=1e-5
    )


@settings(deadline=None, max_examples=30)
@given(st.lists(st.tuples(st.integers(-5, 5), st.integers(1, 9)), min_size=1, max_size=20))
def test_weighted_median_matches_numpy(pairs):
    values, weights = np.array(pairs, float).T.copy()
    expected = np.quantile(values, 0.5, weights=weights, method="inverted_cdf")
    assert compute_weighted_median(np.float32(values), weights) == expected


@pytest.mark.parametrize(
    ("estimator", "loss"), [(Ridge(), "log"), (LogisticRegression(), "squared")]
)
def test_rejects_an_estimator_of_the_other_task(estimator, loss):
    with pytest.raises(InputError, match="but the target holds"):
        CustomSettings(estimator).learner(Context(loss=loss))
