"""Which columns and members a run rests on, on streams where the answer is known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from tuner.core.batch import Batch
from tuner.ensembles.stacking import BlendSettings
from tuner.estimators.configuration import Configuration
from tuner.estimators.model_spec import ModelSpec
from tuner.evaluation.member_weights import compute_member_weights
from tuner.evaluation.open_problem import open_problem
from tuner.evaluation.permutation import PermutedRows
from tuner.evaluation.trace import RunRequest, Trace
from tuner.execution.explained_runs import load_or_run_explained
from tuner.execution.local import run_full_stream
from tuner.pipeline.classification import Classification
from tuner.storage.database import Database

N_ROWS = 2000
MEMBERS = [
    {"model": "sea-nb", "batch_size": 30, "ems": 2, "label_lags": 1},
    {"model": "sea-nb", "batch_size": 30, "ems": 5, "label_lags": 1},
    {"model": "gf-nb", "window": 100, "moving_average": 20},
]


def make_switching_table():
    """The label follows a number for 55% of the rows, and then a category."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "id": np.arange(N_ROWS),
            "when": pd.date_range("2024-01-01", periods=N_ROWS, freq="min"),
            "amount": rng.normal(size=N_ROWS),
            "noise": rng.normal(size=N_ROWS),
            "channel": rng.choice(["web", "app"], N_ROWS),
        }
    )
    rule = np.where(table.id < 0.55 * N_ROWS, table.amount > 0, table.channel == "web")
    return table.assign(label=rule ^ (rng.random(N_ROWS) < 0.05))


def build_problem(name, params=(), rows=None, **options):
    model = ModelSpec.from_name(name)
    problem = open_problem(make_switching_table() if rows is None else rows, [model], **options)
    configuration = problem.complete_configuration(Configuration(model, dict(params)))
    # Taken for slow, so that it gets the fewest copies.
    return problem, replace(configuration, origin=replace(configuration.origin, seconds=3.0))


def run_explained(storage, problem, configuration, announce=lambda: None):
    with Database(storage) as database:
        request = RunRequest(configuration, 0, problem.held_out)
        return load_or_run_explained(database, problem, problem.stream, request, announce)


def test_stored_importance_follows_concept_drift(storage):
    problem, configuration = build_problem("gf-nb", {"window": 100, "batch_size": 10})
    importance = run_explained(storage, problem, configuration).importance
    rises = dict(zip(importance.columns, importance.rises, strict=True))
    assert "id" not in rises
    before, after = importance.edges[1:] < 1100, importance.edges[:-1] > 1100
    assert min(rises["amount"][before].min(), rises["channel"][after].min()) > 1
    idle = [*rises["amount"][after], *rises["channel"][before], *rises["noise"]]
    assert np.abs(idle).max() < 0.15
    stored = run_explained(storage, problem, configuration, announce=pytest.fail).importance
    np.testing.assert_equal(stored, importance)


@pytest.mark.parametrize(
    ("name", "params", "options"),
    [
        ("blend", {"members": MEMBERS}, {"label_delay": "30m"}),
        ("dwm-nb", {"label_lags": 2, "batch_size": 7}, {"label_delay": 11}),
        ("nb", {}, {}),
    ],
)
def test_permuted_rows_do_not_change_predictions(sqlite, name, params, options):
    problem, configuration = build_problem(name, params, **options)
    rows = problem.held_out if name == "nb" else slice(None)
    plain = run_full_stream(problem, configuration).trace.select(rows)
    trace = run_explained(sqlite, problem, configuration).select(rows)
    assert np.array_equal(trace.predictions, plain.predictions)
    assert np.array_equal(trace.probabilities, plain.probabilities)
    assert all(0 <= first <= last < N_ROWS for first, last in trace.lifespans)


def test_parallel_members_match_sequential_run(tmp_path, monkeypatch):
    problem, configuration = build_problem("blend", {"members": MEMBERS})
    serial = run_explained(f"sqlite:///{tmp_path}/a.db", problem, configuration)
    monkeypatch.setattr("tuner.execution.explained_runs.MIN_PARALLEL_SECONDS", 0)
    parallel = run_explained(f"sqlite:///{tmp_path}/b.db", problem, configuration)
    np.testing.assert_equal(vars(parallel) | {"seconds": 0}, vars(serial) | {"seconds": 0})


def test_oversampling_rare_class_keeps_importance_unbiased():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 2))

    def predict_proba(X):
        probabilities = 1 / (1 + np.exp(4 - 1.5 * X[:, 0]))
        return np.c_[1 - probabilities, probabilities]

    y = (rng.random(len(X)) < predict_proba(X)[:, 1]).astype(int)
    problem, configuration = build_problem("gf-nb", {"scale": "none"}, (X, y))
    permuted = PermutedRows.sample(problem, problem.stream, configuration.encoding, 0.01)
    data = permuted.insert_into(problem.build_dataset(configuration.encoding))
    _, importance = permuted.split(Trace(data.y, probabilities=predict_proba(data.X)))
    (rise, nothing), (error, _) = importance.overall
    X, y = X[3000:], y[3000:]
    shuffled = np.mean([log_loss(y, predict_proba(rng.permutation(X))) for _ in range(5)])
    assert rise == pytest.approx(shuffled / log_loss(y, predict_proba(X)) - 1, abs=3 * error)
    assert (error < rise / 20, nothing) == (True, 0)


def test_member_weight_follows_accuracy_not_confidence():
    rng = np.random.default_rng(0)
    y, guesses = rng.integers(0, 2, (2, 6000), np.int32)
    is_early, is_right = np.arange(6000) < 3000, rng.random(6000) < 0.9
    votes = np.where([is_early & is_right, ~is_early & is_right], y, guesses)
    scores = (
        np.array([[0.6], [0.999]])[..., None] * (2 * np.eye(2)[votes] - 1) + 1 - np.eye(2)[votes]
    )
    arguments = scores.astype(np.float32), Batch(y, y), Classification()
    weights = compute_member_weights(*arguments, BlendSettings(adaptation=0.01)).weights
    assert weights.sum(axis=0) == pytest.approx(1)
    assert min(weights[0, 6:11].min(), weights[1, 18:].min()) > 0.7
