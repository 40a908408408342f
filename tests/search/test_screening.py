"""Successive halving, on a simulated pool and a stream that counts as long."""

from dataclasses import replace

import numpy as np
import optuna
import pytest

import tuner
from tests.support.samples import make_drifting_stream
from tests.support.simulated import SimulatedPool, optimize_simulated, run_real_job
from tuner.estimators.model_spec import ModelSpec
from tuner.evaluation.open_problem import open_problem
from tuner.search import screening

N_ROWS, SEARCHED = 3000, 2000
ROWS = make_drifting_stream(N_ROWS)


@pytest.fixture(autouse=True)
def small_rungs(monkeypatch):
    monkeypatch.setattr(screening, "MIN_RUNG_SIZE", 100)
    monkeypatch.setattr(screening, "MIN_MINORITY_ROWS", 10)


def run_slow_job(job, datasets):
    """Run the job, and report one second per thousand rows."""
    return replace(run_real_job(job, datasets), seconds=0 if job.probe else job.scored.stop / 1000)


def run_search(sqlite, rows=ROWS, **options):
    pool = SimulatedPool(run_slow_job)
    options = {"timeout": 40, "sampler": "random"} | options
    best = optimize_simulated(rows, "gf-nb", pool, storage=sqlite, **options).best
    trials = optuna.load_study(study_name=best.name, storage=sqlite).trials
    return best, [trial for trial in trials if not trial.user_attrs.get("cut_off")], pool


def filter_by_rung(rung_size, trials):
    return [trial for trial in trials if trial.user_attrs.get("stretch") == rung_size]


def test_promotes_best_trials_and_completes_only_full_passes(sqlite):
    best, trials, _ = run_search(sqlite)
    assert len(filter_by_rung(106, trials)) > 2 * len(filter_by_rung(425, trials)) > 0
    for shorter, longer in [(106, 425), (425, None)]:
        assert {trial.state.name for trial in filter_by_rung(shorter, trials)} == {"PRUNED"}
        first = filter_by_rung(longer, trials)[0]
        earlier = [
            t for t in filter_by_rung(shorter, trials) if t.datetime_complete < first.datetime_start
        ]
        assert first.params == max(earlier, key=lambda t: t.intermediate_values[shorter]).params
    rerun = tuner.run(ROWS, "gf-nb", set=best.best_params)
    assert (rerun.searched, rerun.held_out) == (best.best_value, best.held_out)


def test_rung_reads_only_latest_search_rows(sqlite, tmp_path):
    X, y = ROWS
    changed = y.copy()
    changed[500:1200], changed[SEARCHED:] = 1 - y[500:1200], 1 - y[SEARCHED:]
    first_trials = [
        run_search(storage, rows, timeout=15, label_delay=5)[1][0]
        for storage, rows in [(sqlite, ROWS), (f"sqlite:///{tmp_path}/b.db", (X, changed))]
    ]
    assert first_trials[0].intermediate_values == first_trials[1].intermediate_values
    assert first_trials[0].intermediate_values[106] > 0.8


@pytest.mark.parametrize("options", [{"trials": 6}, {"prune": False}, {"pareto": True}])
def test_options_disable_successive_halving(sqlite, options):
    _, trials, _ = run_search(sqlite, timeout=15, **options)
    assert trials == filter_by_rung(None, trials) != []


def test_enqueued_trial_runs_on_all_rows(sqlite):
    name = run_search(sqlite, trials=1)[0].name
    optuna.load_study(study_name=name, storage=sqlite).enqueue_trial({"window": 77})
    enqueued = run_search(sqlite, timeout=15)[1][1]
    assert (enqueued.params["window"], enqueued.state.name) == (77, "COMPLETE")


def test_rung_requires_minority_rows():
    X, y = ROWS
    rare = (np.arange(N_ROWS) % 30 == 1).astype(int)
    rung_sizes = [
        screening.compute_rung_sizes(open_problem((X, labels), [ModelSpec("gf-nb")]))
        for labels in (y, rare)
    ]
    assert rung_sizes == [[106, 425], []]


def test_promoted_trials_run_after_space_is_exhausted(sqlite):
    space = {"batch_size": {"choices": [10, 20]}, "window": 100, "forgetting": 0.5}
    space |= {"label_lags": 0, "moving_average": 0, "var_smoothing": 1e-9}
    best, trials, _ = run_search(sqlite, space=space)
    assert (len(filter_by_rung(106, trials)), best.complete) == (2, 2)
