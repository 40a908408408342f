import numpy as np
import pytest
from scipy import signal, stats

from tuner.evaluation.splits import ValidationScheme
from tuner.metrics.statistics import (
    adjust_holm,
    estimate_by_jackknife,
    estimate_from_folds,
    estimate_from_replicates,
    split_into_blocks,
)

TRIES = 1000


def claim_rate(estimates):
    rate = np.mean([estimate.compute_p_value() < 0.05 for estimate in estimates])
    print(f"A difference was claimed in {rate:.1%} of the tries.")
    return rate


def test_corrected_test_matches_worked_example():
    # Mean 0.03, variance 0.0014 / 3, factor 1/4 + 1/3: t = 0.03 / 0.0164992 = 1.81827.
    # With 3 degrees of freedom and x = t / √3, the tail is 1/2 − (x / (1 + x²) + atan x) / π.
    estimate = estimate_from_folds([0.01, 0.02, 0.03, 0.06], train_fraction=0.75)
    assert estimate.value / estimate.standard_error == pytest.approx(1.81827, abs=1e-5)
    assert estimate.compute_p_value("greater") == pytest.approx(0.0833, abs=1e-4)
    assert estimate.compute_p_value("less") == pytest.approx(0.9167, abs=1e-4)
    assert estimate.compute_p_value() == pytest.approx(0.1666, abs=1e-4)
    assert estimate.compute_interval() == pytest.approx((0.03 - 0.05251, 0.03 + 0.05251), abs=1e-5)


def test_paired_test_agrees_with_scipy():
    first, second = np.random.default_rng(0).random((2, 8))
    expected, estimate = stats.ttest_rel(first, second), estimate_from_replicates(first - second)
    assert estimate.compute_p_value() == pytest.approx(expected.pvalue)
    assert estimate.compute_interval(0.9) == pytest.approx(tuple(expected.confidence_interval(0.9)))


@pytest.mark.parametrize(
    ("differences", "p_value"),
    [([0.1], 1), ([0, 0, 0], 1), ([0.1] * 3, 0.25), ([-0.3] * 6, 1 / 32)],
)
def test_zero_variance_falls_back_to_sign_test_without_interval(differences, p_value):
    estimate = estimate_from_replicates(differences)
    assert (estimate.compute_p_value(), estimate.compute_interval()) == (p_value, None)


def test_holm_is_monotonic_and_capped():
    assert adjust_holm([0.6, 0.01, 0.011, 0.7]) == pytest.approx([1, 0.04, 0.04, 1])


@pytest.mark.parametrize(("advantage", "min_rate", "max_rate"), [(0, 0.02, 0.07), (0.02, 0.8, 1)])
def test_error_rates_over_replicates(advantage, min_rate, max_rate):
    rng = np.random.default_rng(0)
    difficulty = rng.uniform(0.8, 0.9, (TRIES, 10))
    differences = (
        rng.binomial(2000, difficulty + advantage) - rng.binomial(2000, difficulty)
    ) / 2000
    assert min_rate <= claim_rate(map(estimate_from_replicates, differences)) <= max_rate


def score_nearest_mean(rng, separation, y, splits):
    """Learn and test on every split of TRIES data sets of three noisy features."""
    X = rng.normal(size=(len(y), TRIES, 3)) + separation * y[:, None, None]
    scores = []
    for train, test in splits:
        low, high = (X[train[y[train] == label]].mean(axis=0) for label in (0, 1))
        predicted = ((X[test] - (low + high) / 2) * (high - low)).sum(axis=2) > 0
        scores.append((predicted == y[test, None]).mean(axis=0))
    return np.transpose(scores)


@pytest.mark.parametrize(("advantage", "min_rate", "max_rate"), [(0, 0.01, 0.07), (1, 0.8, 1)])
def test_error_rates_over_overlapping_folds(advantage, min_rate, max_rate):
    rng, y = np.random.default_rng(0), np.arange(100) % 2
    splits = list(ValidationScheme.parse("10x10-fold").make_splits(y, seed=0))
    first, second = (score_nearest_mean(rng, 0.7 + extra, y, splits) for extra in (advantage, 0))
    assert (
        min_rate <= claim_rate(estimate_from_folds(row, 0.9) for row in first - second) <= max_rate
    )
    assert claim_rate(map(estimate_from_replicates, first - second)) > 0.3  # Hence the correction.


@pytest.mark.parametrize(("advantage", "min_rate", "max_rate"), [(0, 0.02, 0.07), (0.8, 0.7, 1)])
def test_error_rates_over_blocks_with_autocorrelated_errors(advantage, min_rate, max_rate):
    rng, n_rows, memory = np.random.default_rng(0), 5000, 0.98

    def simulate_hits(skill):
        shocks = rng.normal(size=(TRIES, n_rows))
        return signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], shocks) < skill

    def estimate(row):
        return estimate_by_jackknife(
            row.mean(), [np.delete(row, block).mean() for block in split_into_blocks(n_rows)]
        )

    differences = simulate_hits(0.8 + advantage).astype(float) - simulate_hits(0.8)
    assert min_rate <= claim_rate(map(estimate, differences)) <= max_rate
    assert claim_rate(map(estimate_from_replicates, differences)) > 0.3  # Hence the blocks.
