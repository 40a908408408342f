import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from tests.support.rowwise import N_SCALING_ROWS, build_events, replay_stream, scale_reference
from tests.support.samples import make_drifting_stream
from tuner.learners.base import Context
from tuner.learners.linear.learner import LinearSettings
from tuner.learners.linear.model import build_random_projection


def build_stage(n_hashed=0, **params):
    return LinearSettings(**params).build_online_stage(Context(n_keys=n_hashed), [])


def iter_reference_probabilities(X, y, is_logistic, is_full, n_units, drift, adaptation):
    X = np.c_[scale_reference(X), np.ones(len(X))]
    units = X @ build_random_projection(X.shape[1] - 1, n_units, 0)[:, :n_units]
    max_variances = np.r_[np.ones(X.shape[1] - 1), 4, np.ones(n_units)]
    X, targets = np.c_[X, units.clip(min=0)], np.eye(y.max() + 1)[y]
    weights, traces = np.zeros((2, X.shape[1], y.max() + 1))
    squares, update_counts = np.zeros((2, X.shape[1]))
    covariance, drifts, mean_variance = np.diag(max_variances), np.full(X.shape[1], drift), 0.0
    for row, (x, target) in enumerate(zip(X, targets, strict=True)):
        scores, cross_covariance, is_active = x @ weights, covariance @ x, x != 0
        if row >= N_SCALING_ROWS and is_logistic:
            yield softmax(scores / np.sqrt(1 + mean_variance * np.pi / 4))
        elif row >= N_SCALING_ROWS:
            sizes = scores + np.hypot(scores, 0.02)
            yield sizes / sizes.sum()
        variance = x @ cross_covariance
        mean_variance += 0.02 * (variance - mean_variance)
        factor = 1 / np.sqrt(1 + variance * np.pi / 4) if is_logistic else 1
        expected = softmax(factor * scores) if is_logistic else scores
        curvature = factor**2 * expected @ (1 - expected) if is_logistic else 1
        steps = factor * (target - expected) / (1 + curvature * variance)
        weights += np.outer(cross_covariance, steps)
        covariance -= (
            np.outer(cross_covariance, cross_covariance) * curvature / (1 + curvature * variance)
        )

        gradients = np.outer(x[is_active], steps)
        correlation = (gradients * traces[is_active]).sum(axis=1)
        traces[is_active] = 0.996 * traces[is_active] + gradients
        update_counts += is_active
        squares[is_active] += (correlation**2 + 1e-24 - squares[is_active]) / update_counts[
            is_active
        ].clip(max=500)
        drifts[is_active] *= np.exp(
            np.arcsinh(adaptation * correlation / np.sqrt(squares[is_active]))
        )
        variances = covariance.diagonal()
        if is_full:
            covariance += np.diag(drifts * (variances < max_variances))
        else:
            covariance = np.diag(np.minimum(variances + drifts * is_active, max_variances))


@pytest.mark.parametrize("loss", ["log", "squared"])
@pytest.mark.parametrize("covariance", ["auto", "diagonal"])
@pytest.mark.parametrize(("n_classes", "n_units", "adaptation"), [(2, 0, 0.0), (10, 21, 0.04)])
def test_matches_reference_kalman_filter(loss, covariance, n_classes, n_units, adaptation):
    X, y = make_drifting_stream(400, n_classes, n_features=18)
    params = {"random_features": n_units, "drift": 1e-6, "adaptation": adaptation}
    probabilities = replay_stream(build_stage(loss=loss, covariance=covariance, **params), X, y)
    expected = iter_reference_probabilities(
        X, y, loss == "log", covariance == "auto", n_units, 1e-6, adaptation
    )
    assert_allclose(probabilities[0, N_SCALING_ROWS:], list(expected), atol=2e-3)


def test_matches_logistic_regression_on_a_rare_class():
    random = np.random.default_rng(0)
    X = random.normal(size=(20_000, 5))
    y = random.random(len(X)) < expit(X[:, 0] - X[:, 1] - 4)
    actual = replay_stream(build_stage(), X, y)[0, 10_000:, 1]
    peer = LogisticRegression().fit(X[:10_000], y[:10_000]).predict_proba(X[10_000:])
    assert log_loss(y[10_000:], actual) < 1.02 * log_loss(y[10_000:], peer)


@pytest.mark.parametrize("loss", ["log", "squared"])
@pytest.mark.parametrize("drift", [0.0, 1.0])
def test_stays_stable_on_a_long_stream_of_collinear_columns(loss, drift):
    y = np.random.default_rng(0).integers(2, size=300_000)
    X = np.c_[y, 1 - y, y, np.zeros(len(y))]
    stage = build_stage(loss=loss, drift=drift, adaptation=0, prior_variance=1e3)
    assert_array_equal(replay_stream(stage, X, y)[0, 100:].argmax(axis=1), y[100:])


def make_hashed_stream(n_rows, n_hashed, n_classes):
    """The first hashed column determines the class. The second is noise, or missing."""
    random = np.random.default_rng(0)
    keys = random.choice(2**20, n_hashed, replace=False) + 1
    keys[0], indices = 2**20, random.integers(n_hashed, size=n_rows)
    noise = random.integers(1, 2000, n_rows) * random.integers(2, size=n_rows)
    return np.c_[random.normal(size=n_rows), keys[indices], noise], indices % n_classes


@pytest.mark.parametrize("n_classes", [2, 40])
def test_each_hashed_value_has_separate_weights(n_classes):
    X, y = make_hashed_stream(6000, 200, n_classes)
    probabilities = replay_stream(build_stage(n_hashed=2), X, y)[0]
    assert np.mean(probabilities.argmax(axis=1)[-1000:] == y[-1000:]) > 0.97


def test_hashed_value_starts_as_an_indicator_feature():
    """After one row, least squares updates each weight in proportion to its variance."""
    stage = build_stage(n_hashed=1, loss="squared")
    stage.predict_and_update(build_events([[5]], [0], np.empty((0, 1)), []), 2)
    probabilities = stage.predict_and_update(
        build_events([[7]], [1], [[5], [7], [9], [0]], [1] * 4), 2
    )[0]
    assert probabilities[0, 1] < probabilities[2, 1] < probabilities[1, 1]
    assert_array_equal(probabilities[2], probabilities[3])


@pytest.mark.parametrize("n_classes", [2, 40])
def test_hashed_weights_pickle_compactly_and_resume(n_classes):
    X, y = make_hashed_stream(4000, 200, n_classes)
    expected = replay_stream(build_stage(n_hashed=2), X, y)
    stage = build_stage(n_hashed=2)
    for rows in np.split(np.arange(len(y)), [1, 30, 2000, 2001]):
        events = build_events(X[rows], y[rows], X[rows], np.arange(len(rows)))
        assert_array_equal(stage.predict_and_update(events, n_classes), expected[:, rows])
        stage = pickle.loads(saved := pickle.dumps(stage))
    assert len(saved) < 5000 + len(np.unique(X[:, 1:])) * (24 if n_classes == 2 else 72)
