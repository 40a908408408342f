import numpy as np
import pytest

from tuner.core.batch import Batch
from tuner.metrics.statistics import Estimate
from tuner.monitoring.degradation import Baseline, detect_degradation
from tuner.monitoring.periods import Period

ROWS = Batch(np.empty(1000))


def find_first_alarm(seed, decline, sign=1, n_periods=40):
    """Test after each period. Periods vary by twice their sampling error."""
    rng = np.random.default_rng(seed)
    reference = 0.8 + rng.normal(0, 0.01, 10)
    baseline = Baseline("day", 0, reference.std(ddof=1) / 10**0.5, reference, np.full(10, 0.005**2))
    scores = 0.8 + rng.normal(0, 0.01, n_periods) - sign * decline * (np.arange(n_periods) >= 20)
    periods = [Period(i, ROWS, "complete", Estimate(s, 0.005, 6)) for i, s in enumerate(scores)]
    verdicts = (
        detect_degradation(periods[: index + 1], reference.mean(), baseline, sign)
        for index in range(n_periods)
    )
    return next((index for index, verdict in enumerate(verdicts) if verdict.is_degraded), None)


def test_false_alarm_rate_holds_over_repeated_looks():
    assert sum(find_first_alarm(seed, 0) is not None for seed in range(60)) <= 3


@pytest.mark.parametrize("sign", [1, -1])
def test_flags_decline_but_not_improvement(sign):
    assert find_first_alarm(0, 0.06, sign) in (20, 21)
    assert find_first_alarm(0, -0.06, sign) is None


@pytest.mark.parametrize("state", ["incomplete", "immature", "too small", "training"])
def test_only_complete_periods_are_tested(state):
    baseline = Baseline("day", 0, 0.01, np.linspace(0.79, 0.81, 6), np.zeros(6))
    assert (
        detect_degradation([Period(0, ROWS, state, Estimate(0, 0.01, 6))], 0.8, baseline, 1) is None
    )
