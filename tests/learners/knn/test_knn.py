import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.rowwise import N_SCALING_ROWS, replay_stream, scale_reference
from tests.support.samples import make_drifting_stream
from tuner.learners.base import Context
from tuner.learners.knn.learner import KNNSettings


def build_stage(window, variants=(), **params):
    return KNNSettings(**params).build_online_stage(Context(window=window), variants)


def iter_reference_probabilities(X, y, window, k, power, rate, metric_window, metric_delay):
    X, n_columns = scale_reference(X), X.shape[1]
    logs, recency, shared, squares = np.zeros(n_columns), 0.0, 0.0, np.zeros(n_columns + 2)

    def compare_rows(row, start, stop):
        others = np.arange(max(start, 0), stop)
        parts = np.abs(X[others] - X[row]) ** power * 4 / n_columns**0.5 * np.exp(logs + shared)
        ages = np.log(stop - others + metric_delay)
        distances = parts.sum(axis=1) + recency * ages
        weights = np.exp(distances.min() - distances)
        return y[others], weights * (weights > np.exp(-10)), np.c_[parts, ages, parts.sum(axis=1)]

    for row in range(len(y)):
        if row >= N_SCALING_ROWS:
            labels, weights, _ = compare_rows(row, row - window, row)
            nearest = np.argsort(-weights)[:k]
            votes = np.bincount(labels[nearest], weights[nearest], y.max() + 1)
            votes += 0.05 * np.bincount(y[:row]) / row
            yield votes / votes.sum()
        if (n_steps := row - metric_delay) > 0:
            labels, weights, slopes = compare_rows(row, n_steps - metric_window, n_steps)
            selection, is_correct = weights / weights.sum(), labels == y[row]
            probability = selection @ is_correct
            gradients = selection * (probability - is_correct) @ slopes / (probability + 0.05)
            squares += max(1 / n_steps, 0.002) * (gradients**2 + 1e-12 - squares)
            step = rate * np.sqrt(1 + 1000 / (n_steps + 100))
            pooled = squares[:-2] + 0.1 * squares[:-2].mean()
            logs += step * (gradients[:-2] / np.sqrt(pooled) - 0.003 * logs)
            recency = max(0, recency + step * gradients[-2] / np.sqrt(squares[-2]))
            shared += step * gradients[-1] / np.sqrt(squares[-1])


@pytest.mark.parametrize(
    ("window", "k", "power", "rate", "metric_delay"),
    [(1, 3, 1, 0.0, 0), (64, 5, 2, 0.0, 0), (130, 20, 1, 0.01, 0), (500, 200, 2, 0.01, 7)],
)
def test_matches_reference_implementation(window, k, power, rate, metric_delay):
    X, y = make_drifting_stream(400, 3, n_features=19)
    y[:40] = np.arange(40) % 3  # So that the first gradients are more than rounding errors.
    params = {"distance": ["manhattan", "euclidean"][power - 1], "learning_rate": rate}
    stage = build_stage(window, k=k, metric_window=100, metric_delay=metric_delay, **params)
    expected = list(iter_reference_probabilities(X, y, window, k, power, rate, 100, metric_delay))
    assert_allclose(
        replay_stream(stage, X, y)[0, N_SCALING_ROWS:], expected, atol=2e-3 if rate else 1e-5
    )


@pytest.mark.parametrize("decimals", [0, 5], ids=["ties", "no ties"])
def test_variant_matches_a_separate_model(decimals):
    X, y = make_drifting_stream(1200, 4, n_features=20)
    X = X.round(decimals)
    variants = [{"window": 1}, {"k": 40}, {"window": 700, "k": 1}, {"window": 64}, {"window": 65}]
    together = replay_stream(build_stage(200, variants, k=5), X, y, delay=3)
    for probabilities, variant in zip(together, [{}, *variants], strict=True):
        alone = build_stage(variant.get("window", 200), k=variant.get("k", 5))
        assert_array_equal(probabilities, replay_stream(alone, X, y, delay=3)[0])


def compute_accuracy(X, y, **params):
    return np.mean(
        replay_stream(build_stage(1000, **params), X, y)[0].argmax(axis=1)[-500:] == y[-500:]
    )


def test_learns_feature_weights():
    X = np.random.default_rng(0).normal(size=(2000, 20))
    y = X[:, 0] * X[:, 1] > 0
    assert compute_accuracy(X, y, learning_rate=0) < 0.75 < 0.9 < compute_accuracy(X, y)


def test_learns_to_prefer_recent_rows():
    X = np.random.default_rng(0).normal(size=(2000, 2))
    y = (X[:, 0] > 0) ^ (np.arange(2000) // 100 % 2 == 1)
    assert compute_accuracy(X, y, learning_rate=0) < 0.6 < 0.8 < compute_accuracy(X, y)
