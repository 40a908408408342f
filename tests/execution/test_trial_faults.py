"""Trials that go wrong cost the search nothing but their time."""

import pytest

import tuner
from tests.support.faulty import write_faulty_space
from tests.support.processes import read_trials
from tests.support.samples import make_drifting_stream
from tuner.execution.pool import MAX_ATTEMPTS

pytestmark = pytest.mark.usefixtures("ray")
ROWS = make_drifting_stream(300)
CHOICES_WITH_FAULT = "{ choices = [0.0, 0.1, 0.9] }"


def run_search(tmp_path, sqlite, trials=3, trial_timeout=None, **faults):
    space = write_faulty_space(tmp_path, **faults)
    return tuner.optimize(
        ROWS, "custom", space=space, trials=trials, trial_timeout=trial_timeout, storage=sqlite
    )


def read_errors(storage):
    return [trial.attributes["error"] for trial in read_trials(storage) if trial.state == "FAIL"]


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("raise", "ArithmeticError: the real cause"),
        ("exhaust memory", "MemoryError"),
        ("hang", "stopped after its limit of 1 s"),
        ("die", f"worker died {MAX_ATTEMPTS} times"),
    ],
)
def test_meets_budget_despite_faulty_trial(tmp_path, sqlite, fault, error):
    result = run_search(
        tmp_path,
        sqlite,
        trial_timeout=1 if fault == "hang" else None,
        x=CHOICES_WITH_FAULT,
        fault=fault,
    )
    assert result.best.complete == 3
    (recorded,) = read_errors(sqlite)
    assert error in recorded
    if fault == "die":
        assert (tmp_path / "0.9").read_text() == "x" * MAX_ATTEMPTS


def test_retries_trial_after_worker_crash(tmp_path, sqlite):
    result = run_search(tmp_path, sqlite, x=CHOICES_WITH_FAULT, fault="die once")
    assert (tmp_path / "0.9").exists()
    assert (result.best.complete, result.best.failed) == (3, 0)


def test_failing_model_stops_early_with_original_error(tmp_path, sqlite):
    with pytest.raises(tuner.Failure, match="ArithmeticError: the real cause"):
        run_search(tmp_path, sqlite, trials=500, fault="raise", above=-1)
    assert len(read_errors(sqlite)) < 12


def test_divergence_fails_trial(sqlite):
    divergent_params = {
        "learning_rate": 10,
        "weight_decay": 1,
        "momentum": 0.99,
        "epochs": 200,
        "layers": "8",
    }
    with pytest.raises(tuner.Failure, match="FloatingPointError"):
        tuner.optimize(ROWS, "sea-srbm", set=divergent_params, trials=3, storage=sqlite)
