"""Properties that `knn` and `linear` share."""

import pickle
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.rowwise import build_events, replay_stream
from tests.support.samples import make_drifting_stream
from tuner.learners.base import Context
from tuner.learners.knn.learner import KNNSettings
from tuner.learners.linear.learner import LinearSettings

SETTINGS = {
    "knn": KNNSettings(metric_window=70, metric_delay=3),
    "logistic": LinearSettings(random_features=20),
    "squares": LinearSettings(loss="squared", covariance="diagonal"),
}
pytestmark = pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
X, y = make_drifting_stream(1300, 10, n_features=19)


def build_stage(settings, window=150):
    return settings.build_online_stage(Context(window=window), [])


def train_expert(settings, X, y, weights=None):
    learner = settings.learner(Context(window=len(y)))
    learner.observe(X, y)
    return learner, learner.train(len(y), weights)


@pytest.mark.parametrize("delay", [0, 40])
def test_output_is_independent_of_chunking_pickling_and_unseen_classes(settings, delay):
    expected = replay_stream(build_stage(settings), X, y, delay)
    stage, label_counts = build_stage(settings), np.maximum(np.arange(len(y)) - delay, 0)
    for start, stop in pairwise([0, 1, 2, 3, 5, 16, 17, 63, 300, 1023, 1024, 1100, len(y)]):
        train, n_classes = (
            slice(label_counts[start], label_counts[stop - 1]),
            int(y[:stop].max()) + 1,
        )
        events = build_events(
            X[train], y[train], X[start:stop], label_counts[start:stop] - label_counts[start]
        )
        probabilities = stage.predict_and_update(events, n_classes)
        assert_array_equal(probabilities, expected[:, start:stop, :n_classes])
        rest = slice(train.stop, max(stop - delay, 0))
        stage.predict_and_update(build_events(X[rest], y[rest], X[:0], []), 30)
        stage = pickle.loads(pickle.dumps(stage))


def test_outputs_zeros_then_probabilities_of_learned_classes(settings):
    probabilities = replay_stream(build_stage(settings), X, y, delay=5)[0]
    assert not probabilities[:6].any()
    assert_allclose(probabilities[6:].sum(axis=1), 1, rtol=1e-5)
    for row in range(6, 60):
        assert set(np.flatnonzero(probabilities[row])) == set(y[: row - 5])


def test_prediction_does_not_change_state(settings):
    stage = build_stage(settings)
    for n_rows in (0, 100):
        stage.predict_and_update(build_events(X[:n_rows], y[:n_rows], X[:0], []), 10)
        before = pickle.dumps(stage)
        stage.predict_and_update(build_events(X[:0], y[:0], X * 9, [0] * len(X)), 12)
        assert pickle.dumps(stage) == before


def test_is_robust_to_units_and_outliers(settings):
    with_outliers = X * np.float32(10.0) ** np.arange(-9, 10, dtype=np.float32)
    with_outliers[::97, 3], with_outliers[5::97, 3] = 3e38, -3e38
    baseline, probabilities = (
        replay_stream(build_stage(settings), rows, y)[0] for rows in (X, with_outliers)
    )
    assert np.isfinite(probabilities).all()
    assert np.mean(probabilities.argmax(axis=1) == y) > np.mean(baseline.argmax(axis=1) == y) - 0.03


def test_uses_an_initially_constant_column(settings):
    labels = np.random.default_rng(0).integers(2, size=1500)
    rows = (labels * (np.arange(1500) > 1100))[:, None]
    assert (
        np.mean(
            replay_stream(build_stage(settings), rows, labels)[0].argmax(axis=1)[1300:]
            == labels[1300:]
        )
        == 1
    )


def test_predicts_the_majority_class_without_features(settings):
    labels = np.arange(100) % 10 == 9
    assert (
        not replay_stream(build_stage(settings), np.empty((100, 0)), labels)[0, 50::10]
        .argmax(axis=1)
        .any()
    )


def test_expert_learns_rows_sorted_by_class(settings):
    order = np.argsort(y[:500], kind="stable")
    learner, expert = train_expert(settings, X[order], y[order])
    assert np.mean(learner.predict([expert], X[500:650])[0] == y[500:650]) > 0.9


def test_sample_weights_resolve_conflicting_labels(settings):
    rows, labels = np.zeros((40, 2), np.float32), np.arange(40, dtype=np.int32) % 2
    for favored in (0, 1):
        learner, expert = train_expert(
            settings, rows, labels, np.where(labels == favored, 1.8, 0.2)
        )
        assert learner.predict_votes([expert], rows[:1], 2)[1][0][0, favored] == pytest.approx(
            0.9, abs=0.1
        )
    learner, expert = train_expert(settings, rows, labels, labels * 1.0)
    assert_array_equal(learner.predict_votes([expert], rows[:1], 2)[1][0], [[0, 1]])
