"""Target leakage, private cell values, old scoring rules, ignored arguments and default metrics."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from optuna.pruners import MedianPruner

import tuner
from tests.conftest import ROOT
from tests.support.simulated import SimulatedPool, optimize_simulated
from tuner.estimators.configuration import read_configuration
from tuner.execution.jobs import JobReport
from tuner.execution.local import run_requests
from tuner.reporting.comparison import FORMATS, render_comparison
from tuner.reporting.note import update_note_summary
from tuner.storage.database import Database
from tuner.storage.studies import find_study

FORMAT_2 = ROOT / "tests/fixtures/format_2/studies"
FORMAT_2_OPTIONS = {"target": "churned", "metric": "accuracy", "seed": 0, "prune": False}


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_table(class_weights=(0.5, 0.5), n_rows=600):
    rng = np.random.default_rng(0)
    y = rng.choice(len(class_weights), n_rows, p=class_weights)
    return pd.DataFrame({"a": (y + rng.normal(size=n_rows)).round(3), "y": y})


@pytest.fixture
def format_2_storage(tmp_path, sqlite):
    with closing(sqlite3.connect(tmp_path / "studies.db")) as database:
        database.executescript((FORMAT_2 / "studies.sql").read_text())
    for path in FORMAT_2.glob("*.csv"):
        shutil.copy(path, path.name)
    return sqlite


def test_every_output_names_all_target_leakage(sqlite, monkeypatch):
    monkeypatch.setattr(
        "tuner.api.compare.RaySession.execute",
        lambda _, problem, requests, progress: run_requests(problem, requests),
    )
    table, names = make_table(), [f"refund{letter}" for letter in "ABCDEFGHIJKL"]
    for name in names:
        table.insert(0, name, np.where(table.y, "R1", "R0"))
    result = optimize_simulated(table, "gf-nb", trials=1, storage=sqlite)
    comparison = tuner.compare(table, "gf-nb", "dwm-nb", storage=sqlite)
    results = [result, comparison, tuner.run(table, "gf-nb")]
    results += [tuner.show("data", storage=sqlite), tuner.studies(sqlite)]
    outputs = [f(one) for one in results for f in (str, repr, lambda r: r._repr_html_())]
    outputs += [str(one.to_dict()) for one in results]
    outputs += [render_comparison(comparison, format) for format in FORMATS]
    outputs += [tuner.export("data", format=f, storage=sqlite) for f in ("toml", "json", "csv")]
    outputs.append(tuner.report("data", storage=sqlite).read_text())
    with Database(sqlite) as database:
        outputs.append(update_note_summary("", find_study(database, "data")))
    outputs.append(results[2].figure().get_suptitle())
    for output in outputs:
        assert "Target leakage" in " ".join(output.split())
        assert all(name in output for name in names)
    tuner.export("data", "best.toml", storage=sqlite)
    assert sorted(read_configuration(Path("best.toml")).origin.target_leakage) == names


def test_database_holds_no_cell_values_and_export_predicts_the_same(tmp_path, sqlite):
    table = make_table()
    indices = 5 * table.y + np.random.default_rng(1).integers(10, size=len(table))
    table.insert(0, "customer", [f"user{index}@example.org" for index in indices])
    table.insert(0, "tenant", ["tenant@example.org"] * 550 + ["late@example.org"] * 50)
    result = optimize_simulated(table, "online-linear", trials=1, storage=sqlite)
    tuner.report("data", data=table, storage=sqlite)
    assert b"example.org" not in (tmp_path / "studies.db").read_bytes()
    assert "example.org" not in tuner.export("data", "best.toml", storage=sqlite)
    exported = tuner.run(table, config="best.toml")
    in_clear = tuner.run(table, "online-linear", set=result.best_params)
    pd.testing.assert_frame_equal(exported.probabilities, in_clear.probabilities)


def test_stored_errors_quote_no_cell(tmp_path, sqlite):
    error = "InputError: Data row 7, column 'age', holds 'ann@example.org'."
    pool = SimulatedPool(lambda *_: JobReport("failed", error=error))
    with pytest.raises(tuner.Failure):
        optimize_simulated(make_table(), "gf-nb", pool, trials=1, storage=sqlite)
    content = (tmp_path / "studies.db").read_bytes()
    assert b"Data row 7, column 'age'" in content
    assert b"example.org" not in content


def test_export_keeps_the_file_encoding(sqlite, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_table().rename(columns={"a": "âge"}).to_csv("ages.csv", index=False, encoding="cp1252")
    result = optimize_simulated("ages.csv", "gf-nb", trials=1, encoding="cp1252", storage=sqlite)
    tuner.export("ages", "best.toml", storage=sqlite)
    assert tuner.run("ages.csv", config="best.toml").held_out == result.held_out


def test_study_with_tied_timestamps_continues_as_a_new_generation(tmp_path, format_2_storage):
    storage = format_2_storage
    before = tuner.show("daily", storage=storage).to_dict()
    assert "share a timestamp" in tuner.export("daily", storage=storage)
    notices = []
    report = tuner.report("daily", data="daily.csv", storage=storage, notify=notices.append)
    assert "only its stored scores" in notices[0]
    assert f"{before['held_out']:.4f}" in report.read_text()
    for n_trials in (1, 2):
        new = optimize_simulated(
            "daily.csv", "online-linear", trials=n_trials, storage=storage, **FORMAT_2_OPTIONS
        ).best
        assert (new.name, new.complete, new.warnings) == ("daily.online-linear", n_trials, [])
    after = tuner.show("daily@1", storage=storage).to_dict()
    assert after == before | {"name": "daily@1.online-linear"}
    assert "predicted together" in str(tuner.show("daily", storage=storage)).replace("\n", " ")
    content = (tmp_path / "studies.db").read_bytes()
    assert not any(f'"{plan}"'.encode() in content for plan in pd.read_csv("daily.csv").plan)


@pytest.mark.parametrize(("zone", "n_studies"), [("Australia/Sydney", 2), ("UTC", 1), (None, 1)])
def test_study_with_utc_calendar_starts_a_generation_only_if_it_changes(
    tmp_path, sqlite, zone, n_studies
):
    table = make_table()
    table.insert(0, "time", pd.date_range("2025-05-01", periods=600, freq="5h", tz=zone))
    optimize_simulated(table, "gf-nb", trials=1, storage=sqlite)
    with closing(sqlite3.connect(tmp_path / "studies.db")) as database, database:
        database.execute(
            "UPDATE study_user_attributes SET value_json = "
            "json_remove(value_json, '$.columns[0].time_zone') WHERE key LIKE 'tuner:encoding:%'"
        )
    for _ in range(2):
        optimize_simulated(table, "gf-nb", trials=1, storage=sqlite)
        assert len(tuner.studies(sqlite).to_frame()) == n_studies


def test_study_with_unique_timestamps_continues_unchanged(format_2_storage):
    result = optimize_simulated(
        "hourly.csv", "gf-nb", trials=5, storage=format_2_storage, **FORMAT_2_OPTIONS
    )
    assert (result.best.complete, result.best.warnings) == (5, [])
    assert "hourly@1" not in str(tuner.studies(format_2_storage))


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("prune", lambda: tuner.optimize(make_table(), prune=MedianPruner())),
        ("pareto", lambda: tuner.optimize(make_table(), pareto="no")),
        ("callback", lambda: tuner.optimize(make_table(), callback=[])),
        ("trials", lambda: tuner.optimize(make_table(), trials=True)),
        ("tuned", lambda: tuner.compare(make_table(), "a.toml", "b.toml", tuned=True)),
        ("one_sided", lambda: tuner.compare(make_table(), "nb", "svm", one_sided="less")),
        ("replicates", lambda: tuner.compare(["a.csv", "b.csv"], "nb", "svm", replicates=3)),
        ("space", lambda: tuner.run(make_table(), "nb", space={"estimator": "a.B"})),
        ("top", lambda: tuner.show("data", top=-1)),
        ("trial", lambda: tuner.export("data", trial="3")),
    ],
)
def test_rejects_argument_that_would_be_ignored(name, call):
    with pytest.raises(tuner.InputError, match=name):
        call()


def test_export_imports_its_estimator_only_if_allowed():
    Path("model.tuner").write_text('model = "custom"\nestimator = "absent_module.Model"')
    with pytest.raises(tuner.InputError, match="allow_pickle=True"):
        read_configuration(Path("model.tuner"), allow_import=False)


@pytest.mark.parametrize(
    ("class_weights", "expected"),
    [
        ((0.55, 0.45), "accuracy"),
        ((0.79, 0.21), "average-precision"),
        ((0.35, 0.35, 0.3), "accuracy"),
        ((0.75, 0.15, 0.1), "f-measure"),
    ],
)
def test_default_metric_follows_class_balance(class_weights, expected, sqlite):
    result = optimize_simulated(make_table(class_weights), "gf-nb", trials=1, storage=sqlite)
    assert result.best.metric == expected
