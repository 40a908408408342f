import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.svm import SVR

from tuner.core.arrays import as_read_only, iter_slices
from tuner.learners.base import Context, Learner
from tuner.learners.networks.mlp import MLPLearner, MLPSettings
from tuner.learners.networks.srbm import SRBMSettings
from tuner.learners.svm.learner import LibSVM, SlidingWindowSVM, SVMSettings
from tuner.persistence.validation import Validator

RNG = np.random.default_rng(0)
X = as_read_only(RNG.random((600, 3), np.float32))
Y = as_read_only(np.float32(np.sin(5 * X[:, 0]) + 2 * X[:, 1] - 1))
WEIGHTS = RNG.choice([0, 0.5, 2.5], len(Y))
NETWORKS = {
    "mlp": MLPSettings(layers="16", activation="tanh", epochs=100),
    "srbm": SRBMSettings(layers="16", epochs=1, cg_iterations=300),
    "srbm-minibatch": SRBMSettings(layers="16", epochs=1, cg_iterations=300, cg_batch=300),
}
SETTINGS = NETWORKS | {"svm": SVMSettings(gamma=2.0, epsilon=0.02)}


def train_expert(settings, X, y, weights=None, loss="squared"):
    learner = settings.learner(Context(window=len(y), loss=loss))
    learner.observe(learner.prepare(X), y)
    return learner, learner.train(len(y), weights)


def predict_values(learner, expert, X):
    votes, scores = learner.predict_votes([expert], learner.prepare(X), 1)
    assert not votes.any()
    return scores[0, :, 0]


@pytest.mark.parametrize("name", SETTINGS)
def test_fits_a_nonlinear_function_and_has_valid_state(name):
    learner, expert = train_expert(SETTINGS[name], X[:500], Y[:500])
    predictions = predict_values(learner, expert, X[500:])
    # The target's deviation is 0.9. Minibatch conjugate gradient is slow to get past a linear fit.
    assert np.std(predictions - Y[500:]) < (0.5 if name == "srbm-minibatch" else 0.2)
    assert_array_equal(predict_values(learner, expert, X[599:]), predictions[-1:])
    assert isinstance(expert, learner.expert_types)
    if name == "svm":
        Validator({id(expert)}).validate(expert, {"n_features": 3, "n_classes": 1})


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize(("loss", "expected"), [("squared", 2.1), ("absolute", 3.0)])
def test_network_estimates_the_weighted_mean_or_median(name, loss, expected):
    rows, y = as_read_only(np.zeros_like(X)), as_read_only(np.float32([0, 3, 50] * 200))
    learner, expert = train_expert(NETWORKS[name], rows, y, np.tile([0.9, 2.1, 0], 200), loss)
    assert predict_values(learner, expert, rows[:1]) == pytest.approx(expected, abs=0.3)


def test_wide_mlp_is_stable_with_outliers():
    y = as_read_only(np.where(np.arange(len(Y)) == 7, np.float32(1e12), Y))
    learner, expert = train_expert(MLPSettings(layers="500"), X, y)
    assert np.abs(predict_values(learner, expert, X) - Y).mean() < Y.std()


@pytest.mark.parametrize("name", ["mlp", "srbm"])
@pytest.mark.parametrize("loss", ["log", "squared"])
def test_update_ignores_targets_of_weight_zero(name, loss):
    y, weights, results = np.int32(Y > 0) if loss == "log" else Y, WEIGHTS[20:60].copy(), []
    weights[:20] = 0
    for targets in y[20:60], np.where(weights > 0, y[20:60], 2):
        learner, expert = train_expert(NETWORKS[name], X[:20], y[:20], loss=loss)
        initial = expert.parameters.copy()
        learner.predict_and_update([expert], X[20:60], targets, 20, 0, weights)
        results.append(expert.parameters)
    assert_array_equal(*results)
    assert not np.array_equal(results[0], initial)


def test_mlp_kernel_equals_batchwise_updates():
    outputs = []
    for learner_class in MLPLearner, Learner:
        learner, expert = train_expert(NETWORKS["mlp"], X[:20], Y[:20])
        arguments = [expert], X[20:60], Y[20:60], 10, 1
        outputs.append(learner_class.predict_and_update(learner, *arguments)[1])
    assert_array_equal(*outputs)


@pytest.mark.parametrize("learner_class", [SlidingWindowSVM, LibSVM])
@pytest.mark.parametrize("epsilon", [0.0, 0.1, 5.0])
def test_svr_matches_scikit_learn_on_a_sliding_window(learner_class, epsilon):
    learner, expert = learner_class(3.0, 2.0, epsilon, Context(window=100, loss="squared")), None
    y = as_read_only(np.float32(Y + 100 + np.random.default_rng(0).normal(0, 0.2, len(Y))))
    for batch in iter_slices(240, 30):
        learner.observe(learner.prepare(X[batch]), y[batch])
        rows = np.arange(batch.stop)[-90:]
        expert = learner.train(len(rows), WEIGHTS[rows], expert)
        rows = rows[WEIGHTS[rows] > 0]
        svr = SVR(C=3.0, gamma=2.0, epsilon=epsilon).fit(X[rows], y[rows], WEIGHTS[rows])
        assert_allclose(predict_values(learner, expert, X), svr.predict(X), atol=0.02)
        learner = pickle.loads(pickle.dumps(learner))
