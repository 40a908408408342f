"""`tuner.mlflow`, with a tracking store in a temporary directory."""

import subprocess
import sys

import pandas as pd
import pytest

import tuner
from tests.support.orders import make_orders
from tests.support.simulated import SimulatedPool, make_fake_outcome, optimize_simulated

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:mlflow")

ORDERS = make_orders(500, 30)
LOADER = """
import sys, mlflow.pyfunc, pandas as pd
model = mlflow.pyfunc.load_model(sys.argv[1])
model.predict(pd.read_parquet("rows.parquet")).to_parquet("scored.parquet")
"""


@pytest.fixture
def mlflow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    return pytest.importorskip("mlflow")


def test_logged_model_predicts_in_another_process(mlflow):
    model, rows = tuner.run(ORDERS, "online-linear").estimator(), ORDERS.drop(columns="returned")
    with mlflow.start_run():
        info = tuner.mlflow.log_model(model)
    rows.to_parquet("rows.parquet")
    subprocess.run([sys.executable, "-c", LOADER, info.model_uri], check=True, timeout=300)
    pd.testing.assert_frame_equal(pd.read_parquet("scored.parquet"), tuner.predict(model, rows))


def test_callback_logs_each_new_trial_once(mlflow, sqlite):
    options = {"storage": sqlite, "sampler": "random", "callback": tuner.mlflow.TrialCallback()}
    with mlflow.start_run() as parent:
        for n_trials in (2, 4):  # The second search resumes the first.
            pool = SimulatedPool(make_fake_outcome(lambda _: 1.0))
            result = optimize_simulated(ORDERS, "online-linear", pool, trials=n_trials, **options)
    runs = mlflow.search_runs(filter_string=f"tags.mlflow.parentRunId = '{parent.info.run_id}'")
    assert sorted(runs["tags.mlflow.runName"]) == [f"{result.best.name}-{n}" for n in range(4)]
    best = runs.loc[runs["metrics.score"].idxmax()]
    assert (best["status"], best["metrics.score"]) == ("FINISHED", result.best.best_value)
    assert best["params.scale"] == result.best.best_params["scale"]
