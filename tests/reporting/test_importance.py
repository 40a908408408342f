from math import log10

import pytest

from tests.support.known_function import IMPORTANCES, run_synthetic_search
from tuner.reporting.importance import compute_parameter_importances
from tuner.storage.database import Database
from tuner.storage.studies import find_study


def compute_importances(storage, **options):
    with Database(storage) as database:
        return compute_parameter_importances(find_study(database, "data"), **options)


@pytest.mark.parametrize(("sampler", "error"), [("random", 0.02), ("tpe", 0.08)])
def test_recovers_known_importances_despite_pruning(sqlite, sampler, error):
    result = run_synthetic_search(sqlite, 60, sampler=sampler, seed=1).best
    assert result.pruned >= 15
    actual = compute_importances(sqlite)
    assert dict.fromkeys(IMPORTANCES, 0) | actual == pytest.approx(IMPORTANCES, abs=error)
    assert list(actual.values()) == sorted(actual.values(), reverse=True)
    assert compute_importances(sqlite, of_seconds=True)["epochs"] > 0.95


def test_detects_peak_and_interaction_in_subsampled_study(sqlite, monkeypatch):
    def compute_peak(params):
        rate, sign = log10(params["learning_rate"]) / 1.5 + 1, params["activation"] == "tanh"
        return 0.9 - 0.3 * rate**2 + 0.1 * (2 * sign - 1) * (params["momentum"] / 0.45 - 1)

    monkeypatch.setattr("tuner.reporting.surrogate.MAX_POINTS", 60)
    run_synthetic_search(sqlite, 100, compute_peak, sampler="random")
    peak, product = 0.3**2 * 4 / 45, 0.1**2 / 3
    effects = {"learning_rate": peak, "momentum": product, "activation": product}
    fractions = {name: effects.get(name, 0) / sum(effects.values()) for name in IMPORTANCES}
    assert compute_importances(sqlite) == pytest.approx(fractions, abs=0.03)


@pytest.mark.parametrize(("trials", "formula"), [(4, lambda p: p["momentum"]), (8, lambda _: 0.5)])
def test_is_empty_for_few_trials_or_constant_scores(sqlite, trials, formula):
    run_synthetic_search(sqlite, trials, formula)
    assert compute_importances(sqlite) == {}
