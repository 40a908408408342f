"""Searches under a time limit, the default mode, on a simulated pool and its clock."""

import optuna
import pytest

import tuner
from tests.support.samples import make_drifting_stream
from tests.support.simulated import (
    SimulatedPool,
    is_confirmation_job,
    make_fake_outcome,
    optimize_simulated,
)
from tuner.estimators.model_spec import ModelSpec
from tuner.execution.jobs import JobReport
from tuner.search.callback import Callback
from tuner.search.loop import IncompleteSearchError

N_ROWS = 300
ROWS = make_drifting_stream(N_ROWS)
MODELS = ["sea-nb", "gf-nb", "dwm-nb"]


def run_search(sqlite, outcome, models=MODELS, timeout=20):
    pool = SimulatedPool(outcome)
    return optimize_simulated(
        ROWS, models, pool, timeout=timeout, sampler="random", storage=sqlite
    ), pool


def make_timed_outcome(trial, rerun):
    return make_fake_outcome(lambda job: rerun if is_confirmation_job(job, N_ROWS) else trial)


def test_search_uses_timeout_and_confirms_winners_within_it(sqlite):
    result, pool = run_search(sqlite, make_timed_outcome(trial=0.8, rerun=0.8))
    assert 14 < pool.now <= 20
    assert all(study.held_out is not None and study.failed == 0 for study in result.studies)
    assert result.best.held_out_defaults is not None
    assert list(result.best.baselines) == ["majority class", "last label", "retrained boosting"]
    assert sum(job.is_baseline for job, _ in pool.jobs) == 1


def test_confirms_cheap_winners_despite_slow_workers(sqlite):
    result, pool = run_search(sqlite, make_timed_outcome(trial=0.5, rerun=9))
    assert pool.now > 20
    assert all(study.held_out is not None for study in result.studies)


def test_winner_and_runner_up_are_confirmed_past_timeout(sqlite):
    result, _ = run_search(sqlite, make_timed_outcome(trial=5, rerun=30))
    ranked = sorted(result.studies, key=lambda study: -study.best_value)
    assert [study.held_out is not None for study in ranked] == [True, True, False]
    assert "did not fit the time" in str(result)


def test_notice_explains_missing_baseline(sqlite, monkeypatch):
    monkeypatch.setattr("tuner.search.confirmation.estimate_retrained_seconds", lambda _: 25.0)
    callback, notices = Callback(), []
    callback.on_notice = notices.append
    pool = SimulatedPool(make_timed_outcome(1, 1))
    optimize_simulated(ROWS, "gf-nb", pool, timeout=6, storage=sqlite, callback=callback)
    assert "retrained boosting has no score: it needs about 25 s more" in notices[-1]


def test_trial_cut_off_by_timeout_is_pruned_and_retried(sqlite):
    seconds = iter([100])  # The defaults come first.
    pool = SimulatedPool(make_fake_outcome(lambda _: next(seconds, 1)))
    first = optimize_simulated(ROWS, "gf-nb", pool, timeout=10, storage=sqlite).best
    assert (first.failed, first.default_value) == (0, None)
    trials = optuna.load_study(study_name=first.name, storage=sqlite).trials
    assert (trials[0].state.name, trials[0].user_attrs["cut_off"]) == ("PRUNED", True)
    resumed = optimize_simulated(
        ROWS, "gf-nb", SimulatedPool(make_timed_outcome(1, 1)), timeout=6, storage=sqlite
    ).best
    assert resumed.default_value is not None


def test_reports_crash_on_held_out_rows(sqlite):
    def outcome(job, datasets):
        crash = JobReport("failed", error="ArithmeticError: the real cause")
        return (
            crash if is_confirmation_job(job, N_ROWS) else make_timed_outcome(1, 1)(job, datasets)
        )

    result, _ = run_search(sqlite, outcome, "gf-nb", timeout=8)
    assert result.best.held_out_error == "ArithmeticError: the real cause"
    for shown in (result, tuner.show("data", storage=sqlite)):
        assert "crashed on the held-out data. ArithmeticError" in str(shown)
        assert "did not fit the time" not in str(shown)


def test_ray_failure_raises_with_partial_result(sqlite):
    class FailingPool(SimulatedPool):
        def poll(self, timeout):
            if self.now > 3:
                raise tuner.Failure("Ray's scheduler (raylet) has died.")
            return super().poll(timeout)

    with pytest.raises(IncompleteSearchError, match="raylet") as failure:
        optimize_simulated(
            ROWS, "gf-nb", FailingPool(make_timed_outcome(1, 1)), timeout=20, storage=sqlite
        )
    assert failure.value.result.best.complete >= 4
    assert failure.value.result.best.was_stopped
    trials = optuna.load_study(study_name="data.gf-nb", storage=sqlite).trials
    assert {trial.state.name for trial in trials} == {"COMPLETE", "FAIL"}


def test_allocates_most_time_to_leading_study(sqlite, monkeypatch):
    scores = {"sea-nb": 0.9, "gf-nb": 0.89, "dwm-nb": 0.7}
    monkeypatch.setattr("tuner.api.optimize.choose_models", lambda *_: [*map(ModelSpec, scores)])
    outcome = make_fake_outcome(lambda _: 0.5, lambda job: scores[job.configuration.model.name])
    _, pool = run_search(sqlite, outcome, models=None, timeout=30)
    leader, close, far = (
        sum(job.configuration.model.name == name for job, _ in pool.jobs) for name in scores
    )
    assert leader > close > 2 * far
