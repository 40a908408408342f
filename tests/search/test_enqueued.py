import optuna
import pytest

from tests.support.samples import make_drifting_stream
from tests.support.simulated import SimulatedPool, make_fake_outcome, optimize_simulated
from tuner.search.callback import Callback

ROWS = make_drifting_stream(300)


def run_enqueued(sqlite, values, trials=2):
    """Return the trial as Optuna reads it, the parameters that ran, and the notices."""
    callback, notices = Callback(), []
    callback.on_notice = notices.append
    options = {"storage": sqlite, "callback": callback, "set": {"ems": 3}}
    first = optimize_simulated(
        ROWS, "sea-mlp", SimulatedPool(make_fake_outcome(lambda _: 1)), trials=1, **options
    )
    study = optuna.load_study(study_name="data.sea-mlp", storage=sqlite)
    study.enqueue_trial(values(first.best_params) if callable(values) else values)
    pool = SimulatedPool(make_fake_outcome(lambda _: 1, lambda _: 2.0))
    result = optimize_simulated(ROWS, "sea-mlp", pool, trials=trials, **options)
    return study.trials[1], result.best_params, notices


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"layers": "12x7"}, {"layers": "12x7"}),
        ({"layers": [9, 8, 7, 6, 5, 4]}, {"layers": "9x8x7x6x5x4"}),
        ({"layers_depth": 2, "layers_width_1": 11}, {"layers": "11x11"}),
        (lambda best: best | {"epochs": 3, "threshold": 0.3}, {"epochs": 3, "threshold": 0.3}),
    ],
)
def test_parameters_and_dimensions_both_run(sqlite, values, expected):
    trial, params, _ = run_enqueued(sqlite, values)
    assert trial.state.name == "COMPLETE"
    assert params.items() >= expected.items()


def test_runs_out_of_range_value_like_optuna(sqlite):
    trial, params, _ = run_enqueued(sqlite, {"learning_rate": 1e-9})
    assert trial.params["learning_rate"] == params["learning_rate"] == 1e-9


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"epocs": 3}, "Did you mean 'epochs'"),
        ({"epochs": -1}, "epochs=-1 is not valid"),
        ({"ems": 4}, "holds ems fixed at 3, not 4"),
    ],
)
def test_invalid_enqueued_trial_fails_with_reason(sqlite, values, reason):
    trial, _, (notice,) = run_enqueued(sqlite, values)
    assert trial.state.name == "FAIL"
    assert reason in notice
    assert reason in trial.user_attrs["error"]


def test_reports_pending_enqueued_trial(sqlite):
    trial, _, (notice,) = run_enqueued(sqlite, {"epochs": 3}, trials=1)
    assert trial.state.name == "WAITING"
    assert "1 enqueued trial that did not fit. Raise trials=" in notice
