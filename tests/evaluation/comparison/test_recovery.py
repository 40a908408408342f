import numpy as np
import pytest

from tuner.evaluation.comparison.recovery import (
    Recovery,
    compute_recoveries,
    compute_segment_accuracies,
)
from tuner.evaluation.comparison.rolling import RollingScore
from tuner.evaluation.trace import Trace


def simulate_recoveries(accuracies, lengths):
    """Measure the change after the first piece, in 100 draws of a piecewise constant accuracy."""
    probabilities = np.repeat(accuracies, lengths)
    draws = np.random.default_rng(0).random((100, len(probabilities))) < probabilities
    return [compute_recoveries(hits, [lengths[0]])[0] for hits in draws]


def test_measures_noise_free_drop():
    hits = np.repeat([True, False, True], [1000, 150, 850])
    assert compute_recoveries(hits, [1000]) == [Recovery(1000, 1.0, 1.0, 150, True)]


def test_recovery_time_is_robust_to_noise():
    actual = simulate_recoveries([0.9, 0.5, 0.9], [5000, 400, 5000])
    assert all(one.recovered for one in actual)
    assert np.percentile([one.rows for one in actual], [5, 95]) == pytest.approx([400, 400], abs=60)
    assert np.mean([one.drop for one in actual]) == pytest.approx(0.4, abs=0.1)


def test_reports_no_drop_on_stationary_noise():
    assert sum(one.drop > 0 for one in simulate_recoveries([0.8, 0.8], [5000, 5000])) <= 5


def test_permanent_drop_is_not_recovered():
    actual = simulate_recoveries([0.9, 0.75], [5000, 4000])
    assert {(one.recovered, one.rows) for one in actual} == {(False, 4000)}


def test_detects_late_drop_in_gradual_drift():
    hits = np.repeat([True, False, True], [3000, 100, 2000])
    assert compute_recoveries(hits, [1000])[0].rows == 2100


def test_handles_short_streams_and_out_of_range_drifts():
    assert compute_recoveries(np.array([False, True]), [0, 1, 1, 2, 9]) == [
        Recovery(1, 0, 0, 0, True)
    ]
    assert compute_segment_accuracies(np.array([], bool), [5]) == []


@pytest.mark.parametrize("n_rows", [1, 37, 50_001])
def test_rolling_accuracy_is_trailing_window_mean(n_rows):
    hits = np.random.default_rng(0).random(n_rows) < 0.7
    seen, accuracy = RollingScore(np.ones(n_rows, np.int32)).compute_curve(
        Trace(hits.astype(np.int32))
    )
    assert accuracy == pytest.approx([hits[end - seen[0] : end].mean() for end in seen])
    assert seen[-1] == n_rows
    assert len(seen) < 1000
