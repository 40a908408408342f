import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.rowwise import build_events
from tuner.learners.base import Context
from tuner.learners.trees.forest import ForestSettings


def build_forest(window=300, variants=(), seed=0, **params):
    settings = ForestSettings(**{"n_estimators": 5, "half_life": 50} | params)
    return settings.build_online_stage(
        Context(seed, window), [{"half_life": half_life} for half_life in variants]
    )


def make_stream(n_rows=1200):
    """The concept is inverted halfway, where a third class appears."""
    X = np.random.default_rng(0).random((n_rows, 3), np.float32)
    y = (X[:, 0] > 0.5).astype(np.int32)
    late = slice(n_rows // 2, None)
    y[late] = np.where(X[late, 1] > 0.7, 2, 1 - y[late])
    return X, y


def replay_stream(stage, X, y, n_classes=3):
    return stage.predict_and_update(build_events(X, y, X, np.arange(len(y))), n_classes)


def test_recovers_from_abrupt_concept_drift():
    X, y = make_stream()
    scores = replay_stream(build_forest(n_estimators=10), X, y)[0]
    assert not scores[0].any()
    assert_allclose(scores[1:].sum(axis=1), 1, atol=1e-5)
    assert not scores[:601, 2].any()
    is_correct = scores.argmax(axis=1) == y
    assert is_correct[100:600].mean() > 0.95
    assert is_correct[900:].mean() > 0.9


@pytest.mark.parametrize("half_life", [2, 30])
def test_probabilities_are_decayed_counts_smoothed_toward_ancestors(half_life):
    X, y = make_stream(400)
    stage = build_forest(window=400, half_life=half_life, smoothing=0.5, min_samples_split=30)
    actual = stage.predict_and_update(build_events(X, y, X[:20], np.full(20, len(y))), 3)[0]
    weights = 0.5 ** (np.arange(len(y))[::-1] / half_life)
    expected = np.zeros((20, 3))
    for nodes in stage._trees.nodes:
        for row, x in enumerate(X[:20]):
            node_index, in_node, scores = (
                0,
                np.ones(len(y), bool),
                np.bincount(y, weights) / weights.sum(),
            )
            while nodes[node_index]["child"] != node_index:
                feature, threshold = nodes[node_index]["feature"], nodes[node_index]["threshold"]
                node_index = nodes[node_index]["child"] + (x[feature] > threshold)
                in_node &= (X[:, feature] > threshold) == (x[feature] > threshold)
                counts = np.bincount(y, weights * in_node)
                scores = (counts + 0.5 * scores) / (counts.sum() + 0.5)
            expected[row] += scores / 5
    assert_allclose(actual, expected, atol=0.02)  # The kernel skips ancestors of small weight.


def test_output_is_independent_of_chunking_and_pickling():
    X, y = make_stream()
    stage, chunks = build_forest(half_life=3), []
    for rows in np.split(np.arange(len(y)), [0, 1, 2, 40, 299, 300, 301, 777]):
        stage = pickle.loads(pickle.dumps(stage))
        chunks.append(replay_stream(stage, X[rows], y[rows]))
    assert_array_equal(np.hstack(chunks), replay_stream(build_forest(half_life=3), X, y))


def test_prediction_does_not_change_state():
    X, y = make_stream()
    stage = build_forest()
    replay_stream(stage, X, y)
    before = pickle.dumps(stage)
    stage.predict_and_update(build_events(X[:0], y[:0], X, np.zeros(len(y), np.int64)), 5)
    assert pickle.dumps(stage) == before


def test_variant_matches_a_separate_model():
    X, y = make_stream()
    together = replay_stream(build_forest(variants=[4, 5000]), X, y)
    for scores, half_life in zip(together, [50, 4, 5000], strict=True):
        assert_array_equal(scores, replay_stream(build_forest(half_life=half_life), X, y)[0])
    assert not np.array_equal(together[0], replay_stream(build_forest(seed=1), X, y)[0])


def test_memory_is_bounded_on_random_labels():
    random = np.random.default_rng(0)
    stage, sizes = build_forest(window=200), []
    for n_rows in (1000, 10_000):
        X, y = random.random((n_rows, 3), np.float32), random.integers(3, size=n_rows, dtype="i4")
        replay_stream(stage, X, y)
        sizes.append(len(pickle.dumps(stage)))
    assert sizes[1] < 1.3 * sizes[0]


@pytest.mark.parametrize("window", [1, 300])
@pytest.mark.parametrize("values", [[0.0], [-3e38, 3e38], [1.0, np.nextafter(np.float32(1), 2)]])
def test_handles_constant_extreme_and_adjacent_values(values, window):
    random = np.random.default_rng(0)
    X = random.choice(np.float32(values), (400, 1))
    y = random.integers(3, size=400, dtype="i4")
    assert_allclose(replay_stream(build_forest(window), X, y)[0, 1:].sum(axis=1), 1, atol=1e-5)


def test_finds_the_informative_column_among_sparse_ones():
    X = (np.random.default_rng(0).random((600, 500)) < 0.01).astype(np.float32)
    X[::2, 7] = 1
    y = X[:, 7].astype(np.int32)
    assert (
        replay_stream(build_forest(half_life=1000), X, y)[0, 300:].argmax(axis=1) == y[300:]
    ).mean() > 0.95
