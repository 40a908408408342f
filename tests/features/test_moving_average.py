from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.rowwise import build_events, replay_stream
from tests.support.samples import predict_unscaled
from tuner.features.moving_average import MovingAverageDeviations

X, y = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32), np.zeros(300, int)


@pytest.mark.parametrize("span", [1, 5])
@pytest.mark.parametrize("delay", [0, 9])
def test_average_uses_only_rows_whose_labels_have_arrived(span, delay):
    out = replay_stream(MovingAverageDeviations([0, 2], span, n_hashed=1), X, y, delay)
    means = pd.DataFrame(X[:, [0, 2]]).ewm(alpha=1 / span).mean().shift(delay + 1)
    assert_array_equal(out[:, [0, 1, 2, 5]], X)
    assert not out[: delay + 1, 3:5].any()
    assert_allclose(out[100:, 3:5], (X[:, [0, 2]] - means)[100:], atol=1e-5)


def test_output_is_independent_of_chunking():
    expected, stage = (
        replay_stream(MovingAverageDeviations([1], 20), X, y),
        MovingAverageDeviations([1], 20),
    )
    for start, stop in pairwise([0, 1, 7, 7, 100, 300]):
        rows = X[start:stop]
        events = build_events(rows, y[start:stop], rows, np.arange(stop - start))
        assert_array_equal(stage.predict_and_update(events, 1), expected[start:stop])


def test_model_learns_the_direction_of_change():
    level = np.random.default_rng(0).normal(size=2000).cumsum()
    has_risen = np.diff(level, prepend=0) > 0
    predicted = predict_unscaled(
        level[:, None], has_risen * 1, "online-linear", {"moving_average": 1}
    )
    assert np.mean(predicted[1000:] == has_risen[1000:]) > 0.95
