from types import SimpleNamespace

import pytest

from tuner.metrics.registry import METRICS
from tuner.search.budget_allocation import MIN_WEIGHT, BudgetAllocator, compute_budget_weights
from tuner.storage.trials import COMPLETE, Trial, get_trial_sort_key


def make_allocator(scores, metric="accuracy"):
    sign = METRICS[metric].sign
    trials = [Trial({}, {}, COMPLETE, [s], number=n, sign=sign) for n, s in enumerate(scores)]
    store = SimpleNamespace(scored=trials, best=min(trials, key=get_trial_sort_key, default=None))
    return BudgetAllocator(store, METRICS[metric])


@pytest.mark.parametrize(
    ("metric", "good", "bad"), [("accuracy", 0.9, 0.8), ("log-loss", 0.1, 0.2)]
)
def test_weight_of_trailing_study_decays_with_progress(metric, good, bad):
    allocators = {
        "good": make_allocator([good], metric),
        "bad": make_allocator([bad], metric),
        "new": make_allocator([], metric),
    }
    assert compute_budget_weights(allocators, 0.0, True) == {"good": 1, "bad": 1, "new": 1}
    assert compute_budget_weights(allocators, 0.5, True) == {
        "good": 1,
        "bad": pytest.approx(2**-2.5, 0.05),
        "new": 1,
    }
    assert compute_budget_weights(allocators, 0.5, False) == {"good": 1, "bad": 1, "new": 1}


@pytest.mark.parametrize("favor_leaders", [True, False])
def test_converged_study_gets_minimum_weight(favor_leaders):
    allocators = {
        "flat": make_allocator([0.9] * 200),
        "gaining": make_allocator([0.8] * 199 + [0.89]),
    }
    weights = compute_budget_weights(allocators, 0.5, favor_leaders)
    assert weights["flat"] == MIN_WEIGHT < weights["gaining"] / 10
