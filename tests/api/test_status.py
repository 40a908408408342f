import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import tuner

N_DAILY_ROWS, LOG = 400, "sqlite:///log.db"


def generate_days(start, stop, noise=0.5):
    rng, n_rows = np.random.default_rng(start), (stop - start) * N_DAILY_ROWS
    x, days = rng.normal(size=n_rows), np.repeat(range(start, stop), N_DAILY_ROWS)
    return pd.DataFrame(
        {
            "id": [f"row-{start}-{index}" for index in range(n_rows)],
            "day": np.datetime64("2026-01-05") + days,
            "x": x,
            "label": np.where(x + noise * rng.normal(size=n_rows) > 0.5, "yes", "no"),
        }
    )


@pytest.fixture
def model(cli):
    options = {"id": "id", "time": "day", "metric": "roc-auc", "positive": "yes"}
    tuner.run(generate_days(0, 30), "online-nb", save="model.tuner", **options)
    return "model.tuner"


def test_scores_logged_predictions_by_day(model):
    rows = generate_days(30, 35)
    rows["p"] = tuner.predict(model, rows, log=LOG)["probability_yes"]
    expected = [roc_auc_score(day["label"], day["p"]) for _, day in rows.groupby("day")]
    # The fourth day has only its positive labels, and the fifth has none.
    is_known = (rows.index < 1200) | ((rows.index < 1600) & (rows["label"] == "yes"))
    tuner.learn(model, rows.loc[is_known, ["id", "label"]], log=LOG)
    status = tuner.status(model)
    assert (status.source, status.period, status.degraded) == ("log", "day", False)
    assert [period["state"] for period in status.periods] == ["complete"] * 3 + ["immature"] * 2
    assert [period["score"] for period in status.periods] == pytest.approx(
        [*expected[:3], None, None]
    )
    assert all(p["interval"][0] < p["score"] < p["interval"][1] for p in status.periods[:3])
    assert status.periods[4]["estimated_score"] == pytest.approx(expected[4], abs=0.04)
    assert (status.recent_score, status.recent_rows) == (pytest.approx(expected[2]), N_DAILY_ROWS)


def test_shows_input_drift_before_labels_arrive(model):
    rows = generate_days(30, 32)
    tuner.predict(model, rows.assign(x=rows["x"] + 2), log=LOG)
    status = tuner.status(model, log=LOG)
    assert ([*status.shifted_columns], status.degraded) == (["x"], None)
    assert tuner.status(model).shifted_columns == {}


def test_check_exits_3_after_degradation(model, cli):
    assert cli("status", model, "--check", "--json").json["degraded"] is None
    assert tuner.learn(model, generate_days(30, 40)).status.degraded is False
    cli("status", model, "--check")
    tuner.learn(model, generate_days(40, 44, noise=1.2))
    assert "Degraded" in cli("status", model, "--check", status=3).out
    assert cli("status", model, "--json").json["periods"][-1]["state"] == "incomplete"


def test_uses_blocks_without_time_column():
    rows = generate_days(0, 20)[["x", "label"]]
    model = tuner.run(rows[:6000], "online-nb").estimator()
    status = tuner.learn(model, rows[6000:7500]).status
    periods = [(period["start"], period["state"]) for period in status.periods[-3:]]
    assert periods == [(5000, "training"), (6000, "complete"), (7000, "incomplete")]


def test_warns_if_remembered_log_is_gone(model, tmp_path):
    rows = generate_days(30, 33)
    tuner.predict(model, rows, log=LOG)
    tuner.learn(model, rows[["id", "label"]], log=LOG)
    (tmp_path / "log.db").unlink()
    status = tuner.status(model)
    assert status.source == "prequential"
    assert "log.db" in status.warnings[0]


def test_report_shows_status_with_plots(model, cli, tmp_path):
    status = tuner.learn(model, generate_days(30, 34, noise=2)).status
    cli("report", model)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.count("<figure") == 2
    assert "Degraded" in page
    assert f"{status.recent_score:.4f}" in page
    assert "--log" in cli("report", "no-model", "--log", LOG, status=2).err
