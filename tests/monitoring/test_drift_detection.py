import numpy as np
import pytest

import tuner
from tuner.monitoring.adwin import Adwin
from tuner.monitoring.drift_detection import ChangeDetector, _compute_losses

MONDAY = np.datetime64("2026-01-05", "ns")


def generate_predictions(error_rates, seed=0):
    """Return labels, predictions and probabilities, with each row's probability of an error."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=len(error_rates), dtype=np.int32)
    return y, y ^ (rng.random(len(y)) < error_rates), np.full((len(y), 2), 0.5)


def generate_steps(*error_rates, n_rows=3000):
    return generate_predictions(np.repeat(error_rates, n_rows))


def to_times(days):
    return MONDAY + (days * 86_400).astype("m8[s]")


def test_window_holds_rows_since_last_decrease_in_few_buckets():
    adwin, losses = Adwin(0.002, [0]), np.repeat([[0.9], [0.25]], [1000, 50_000], axis=0)
    assert adwin.update(losses, 0, np.zeros(51_000, bool), np.zeros((51_000, 1, 2))) == []
    counts, sums = adwin._buckets[0, : adwin._n_full[0], :2].T
    assert counts.sum() == pytest.approx(50_000, abs=20)
    assert sums.sum() / counts.sum() == pytest.approx(0.25, abs=1e-3)
    assert len(counts) <= 5 * np.log2(50_000)


def test_losses_are_in_unit_interval():
    rng = np.random.default_rng(0)
    y = (rng.random(5000) < 0.05).astype(np.int32)
    positive = rng.choice([0, 1e-9, 0.05, 1], 5000)
    state = np.zeros(2, np.int64), np.zeros(2)
    losses = _compute_losses(y, np.zeros_like(y), np.c_[1 - positive, positive], state)
    assert (np.nanmin(losses[:, 3]), np.nanmax(losses[:, 3])) == pytest.approx((0.04, 1), abs=0.04)


def test_reports_increases_but_not_decreases():
    first, second = ChangeDetector().update(*generate_steps(0.1, 0.3, 0.05, 0.2))
    assert 3000 < first.row < 3200
    assert 9000 < second.row < 9300
    assert (first.began, second.began) == pytest.approx((3000, 9000), abs=100)


def test_reports_change_in_two_stages_once():
    error_rates = np.repeat([0.05, 0.3, 0.7], [3000, 600, 3000])
    assert len(ChangeDetector().update(*generate_predictions(error_rates))) == 1


def test_stationary_streams_raise_at_most_one_alarm():
    rates = enumerate(np.linspace(0, 0.5, 20))
    streams = (generate_predictions(np.full(100_000, rate), seed) for seed, rate in rates)
    assert sum(len(ChangeDetector().update(*stream)) for stream in streams) <= 1


@pytest.mark.parametrize(
    "compute_error_rate",
    [
        lambda days: 0.15 + 0.1 * np.sin(2 * np.pi * days),
        lambda days: np.where(days % 7 < 5, 0.08, 0.2),
    ],
    ids=["daily", "weekly"],
)
def test_cycle_is_not_drift_but_change_during_it_is(compute_error_rate):
    days = np.linspace(0, 30, 60_000)
    rows = generate_predictions(compute_error_rate(days) + 0.15 * (days > 23))
    (change,) = ChangeDetector().update(*rows, to_times(days))
    assert 23 < days[change.row] < 23.5
    assert len(ChangeDetector().update(*rows)) > 2


def test_order_of_tied_rows_is_not_drift():
    days = np.repeat(np.arange(25.0), 3000)
    rows = generate_predictions(np.tile(np.linspace(0.05, 0.4, 3000), 25) + 0.1 * (days >= 22))
    (change,) = ChangeDetector().update(*rows, to_times(days))
    assert change.row == 23 * 3000


@pytest.mark.parametrize("delay", [500, "500m"])
def test_change_is_reported_on_label_arrival_for_any_chunking(delay):
    rows = generate_steps(0.1, 0.3)
    times = MONDAY + np.arange(6000) * np.timedelta64(1, "m")
    (undelayed,), detector = ChangeDetector().update(*rows), ChangeDetector(delay)
    for part in np.split(np.arange(6000), [100, undelayed.row, undelayed.row + 1, 5000]):
        detector.update(*(values[part] for values in (*rows, times)))
    assert detector.changes == ChangeDetector(delay).update(*rows, times)
    assert [change.row for change in detector.changes] == [undelayed.row + 500 - (delay == "500m")]


def test_detects_rare_class_drift_from_probabilities():
    rng = np.random.default_rng(0)
    y = (rng.random(12_000) < 0.03).astype(np.int32)
    positive = np.where(y & (np.arange(len(y)) < 8000), 0.3, 0.03) * rng.uniform(0.5, 1.5, len(y))
    (change,) = ChangeDetector().update(y, np.zeros_like(y), np.c_[1 - positive, positive])
    assert 8000 < change.row < 9000


@pytest.mark.parametrize("prior", [0.05, 0.25])
def test_growing_confidence_under_low_threshold_is_not_drift(prior):
    rng = np.random.default_rng(0)
    y = (rng.random(12_000) < prior).astype(np.int32)
    confidence = np.linspace(0, 0.3, len(y))
    positive = 0.1 + confidence * np.where(y, 2, rng.random(len(y)))
    flagged = (positive > 0.2).astype(np.int32)
    assert ChangeDetector().update(y, flagged, np.c_[1 - positive, positive]) == []


def test_run_measures_drop_and_recovery_at_detected_changes():
    stagger = tuner.open_stream("stagger")
    result = tuner.run((stagger.X, stagger.y), "gf-nb")
    assert result.changes == pytest.approx([10_000, 20_000], abs=100)
    recoveries = result.to_dict()["recoveries"]
    assert [one["change"] for one in recoveries] == pytest.approx([10_000, 20_000], abs=20)
    assert all(one["drop"] > 0.2 and one["recovered"] for one in recoveries)
    assert "Changes detected: 2" in str(result)
