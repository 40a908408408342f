import numpy as np
import pytest

from tuner.core.delay import NO_LABEL
from tuner.core.maturity import compute_class_delays, find_maturity_frontier

DAYS = np.arange(12_000) / 200


def make_labels(seed, rate=0.1):
    return (np.random.default_rng(seed).random(len(DAYS)) < rate).astype(np.int32)


@pytest.mark.parametrize("rate", [0.02, 0.1, 0.5, 0.9])
def test_finds_frontier_of_fixed_delays(rate):
    y = make_labels(0, rate)
    y[DAYS + np.where(y, 3, 14) > 60] = NO_LABEL
    assert find_maturity_frontier(DAYS, y) == pytest.approx(46, abs=0.5)


def test_finds_frontier_of_gradual_delays():
    y = make_labels(0)
    y[DAYS + np.random.default_rng(1).exponential(np.where(y, 1, 6)) > 60] = NO_LABEL
    assert 30 < find_maturity_frontier(DAYS, y) < 48


@pytest.mark.parametrize("day", [41, 45, 55])
def test_finds_frontier_in_daily_file_of_labeled_rows(day):
    y = make_labels(0)
    label_days = np.where(DAYS < 40, 0, DAYS + np.where(y, 0, 14))
    is_earlier, is_new = label_days <= day - 1, (day - 1 < label_days) & (label_days <= day)
    earlier = DAYS[is_earlier], y[is_earlier]
    frontier = find_maturity_frontier(DAYS[is_new], y[is_new], earlier)
    assert frontier == pytest.approx(max(40, day - 14), abs=0.1)


@pytest.mark.parametrize("seed", range(10))
def test_ordinary_streams_have_no_frontier(seed):
    rng, y = np.random.default_rng(seed + 100), make_labels(seed)
    streams = [
        y,
        make_labels(seed, 0.002),
        make_labels(seed, np.linspace(0.05, 0.6, len(y))),
        (rng.random(len(y)) < 0.003).cumsum() % 2,
        np.where(DAYS > 50, 1, y),
    ]
    for labels in streams:
        assert find_maturity_frontier(DAYS, labels) is None
        assert find_maturity_frontier(DAYS, np.where(rng.random(len(y)) < 0.4, -1, labels)) is None
    for labels in streams[:4]:
        is_pending = DAYS + rng.exponential(5, len(y)) > 60
        assert find_maturity_frontier(DAYS, np.where(is_pending, NO_LABEL, labels)) is None


def test_class_delays_need_a_dependence():
    y, delays = make_labels(0), np.random.default_rng(1).exponential(5, len(DAYS))
    assert compute_class_delays(delays, y) == {}
    assert compute_class_delays(np.where(y, 3.0, 14.0), y) == {0: (14, 14), 1: (3, 3)}
