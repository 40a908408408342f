"""Regression, sample weights and the parametrized metrics, in results and reports."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tuner
from tests.reporting.test_html_report import (
    check_layout,
    check_reproduces,
    get_captions,
    get_facts,
)
from tests.support.samples import make_sales_table
from tests.support.simulated import optimize_simulated
from tuner.api.compare import RaySession
from tuner.core.batch import Batch
from tuner.ensembles.stacking import BlendSettings
from tuner.evaluation.member_weights import compute_member_weights
from tuner.execution.local import run_requests
from tuner.metrics.registry import USER_FUNCTIONS
from tuner.pipeline.regression import Regression
from tuner.reporting.note import update_note_summary
from tuner.storage.database import Database
from tuner.storage.studies import find_study


@pytest.fixture(autouse=True)
def isolate_and_run_without_ray(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TUNER_STORAGE", raising=False)
    monkeypatch.setattr(
        RaySession, "execute", lambda _, problem, requests, **__: run_requests(problem, requests)
    )


def write_load_table(n_rows=900, unit=1.0, path="load.csv"):
    """The target depends on `heat` alone, has skewed noise, and may be negative."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(n_rows, 2)), columns=["heat", "noise"]).round(3)
    table.insert(0, "time", pd.date_range("2024-01-01", periods=n_rows, freq="h"))
    table["importance"] = random.integers(0, 4, n_rows)
    table["load"] = unit * (3 * table["heat"] + random.exponential(size=n_rows))
    table.to_csv(path, index=False)
    return table


def test_run_reports_weighted_coverage_and_writes_numbers():
    table = write_load_table()
    options = {"weight": "importance", "predictions": "out.csv", "plot": "out.svg"}
    result = tuner.run("load.csv", "online-linear", label_delay="3h", **options)
    written = pd.read_csv("out.csv", names=["load"], skip_blank_lines=False)["load"]
    assert written.min() < 0
    assert written.to_numpy() == pytest.approx(result.predictions, nan_ok=True)
    held_out = pd.concat([table, result.intervals], axis=1)[600:]
    is_covered = held_out["load"].between(held_out["lower"], held_out["upper"])
    expected = np.average(is_covered, weights=held_out["importance"])
    values = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert values["coverage"]["fraction"] == pytest.approx(expected)
    assert 0.8 < expected < 0.97
    assert (values["task"], values["accuracy"], values["stretches"]) == ("regression", None, [])
    assert "weighted by the column importance" in str(result)
    assert "seasonal naive" in Path("out.svg").read_text()


def test_run_detects_regression_drift():
    table = write_load_table(2000)
    assert tuner.run(table, "online-linear").changes == []
    table.loc[1200:, "load"] *= -5
    assert 1200 <= tuner.run(table, "online-linear").changes[0] < 1400


@pytest.mark.parametrize("model", ["online-linear", "linear"])
def test_intervals_include_unlabeled_rows(model):
    table = write_load_table(400)
    table.loc[397:, "load"] = np.nan
    result = tuner.run(table, model)
    lower, upper = result.intervals[397:].to_numpy().T
    assert (lower < result.predictions[397:]).all()
    assert (result.predictions[397:] < upper).all()


def test_regression_report_shows_residuals_intervals_columns_and_weights(cli, page):
    write_load_table(unit=1e5)
    models = ["online-linear", "online-knn", "blend"]
    result = optimize_simulated("load.csv", models, trials=2, label_delay="3h", rows=600)
    cli("report", "load.blend")
    check_layout(page)
    for expected in ("against actual", "Residuals by", "90% interval", "weights over time"):
        assert expected in get_captions(page)
    assert "relies most on heat" in page.inner_text("main")
    assert re.match(r"90% prediction intervals cover [89]\d", get_facts(page)["Intervals"])
    check_reproduces(cli, page)
    with Database(None) as database:
        notes = {m: update_note_summary("", find_study(database, f"load.{m}")) for m in models}
    assert "**Members**" in notes["blend"]
    assert "studies: this study**" in notes.pop(result.best.model)
    assert all(f"studies: {result.best.name}**" in note for note in notes.values())


def test_stationary_report_reruns_with_the_metrics_loss():
    write_load_table(400)
    result = optimize_simulated("load.csv", "linear", trials=1, metric="mae", weight="importance")
    text = tuner.report("load").read_text()
    assert f"<strong>{result.held_out:.4f}</strong>" in text
    assert "relies most on heat" in text
    assert "absolute error rises" in text


def test_stored_runs_are_not_shared_between_losses():
    write_load_table(400)
    for metric in ("rmse", "mae"):
        result = tuner.compare("load.csv", "online-linear", "online-knn", metric=metric)
        best = result.standings[0]
        assert best.mean == pytest.approx(tuner.run("load.csv", best.name, metric=metric).held_out)


def test_stored_folds_are_not_shared_between_parametrized_metrics():
    table = make_sales_table(300)
    for metric in ("precision-at-2", "precision-at-3"):
        options = {"target": "churned", "validation": "2-fold", "metric": metric}
        assert tuner.compare(table, "nb", "linear", **options).metric == metric


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"cost": "false-negative=10,false-positive=1"}, "Mean cost: what its errors cost"),
        ({"metric": "precision-at-5"}, "Precision at 5: the share of each period"),
        ({"weight": "visits"}, "weighted by the column visits"),
    ],
)
def test_report_explains_the_score(options, expected):
    make_sales_table(450).to_csv("sales.csv", index=False)
    result = optimize_simulated("sales.csv", "online-nb", trials=1, target="churned", **options)
    text = tuner.report("sales").read_text()
    assert expected in text
    assert f"<strong>{result.held_out:.4f}</strong>" in text


def test_report_imports_a_user_metric_only_if_it_is_named():
    write_load_table(400)
    Path("load_metrics.py").write_text("def worst(y, predicted): return max(abs(y - predicted))")
    optimize_simulated("load.csv", "online-linear", trials=1, metric="load_metrics:worst")
    del USER_FUNCTIONS["load_metrics:worst:min"], sys.modules["load_metrics"]
    notices = []
    text = tuner.report("load", notify=notices.append).read_text()
    assert "load_metrics" not in sys.modules
    assert "--metric load_metrics:worst:min" in notices[0]
    assert ("your own metric, where lower is better" in text, "Residuals" in text) == (True, False)
    with pytest.raises(tuner.InputError, match="is not the metric of"):
        tuner.report("load", metric="mae")
    assert "Residuals" in tuner.report("load", metric="load_metrics:worst").read_text()


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_regression_member_weights_follow_the_accurate_member(unit):
    y, guesses = unit * np.random.default_rng(0).normal(size=(2, 4000))
    is_early = np.arange(4000) < 2000
    scores = np.where([is_early, ~is_early], y + guesses / 10, guesses)[..., None]
    arguments = scores.astype(np.float32), Batch(y, y), Regression()
    weights = compute_member_weights(*arguments, BlendSettings(adaptation=0.01)).weights
    assert weights.sum(axis=0) == pytest.approx(1)
    assert min(weights[0, 3:11].min(), weights[1, 15:].min()) > 0.9
