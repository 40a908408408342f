"""From `optimize` to `export`, `run`, `compare`, `report` and the dashboard."""

import csv
import json
import re
import sqlite3
import tomllib
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tuner
from tests.conftest import ROOT
from tests.support import processes
from tests.support.samples import make_sales_table

pytestmark = pytest.mark.usefixtures("ray")


def run_optimize(cli, *arguments):
    return cli("optimize", *arguments, "--json").json["studies"]


@pytest.mark.parametrize("name", ["best.toml", "best.json"])
def test_export_reproduces_its_score(cli, name):
    options = ["--replicate", 2, "--replicates", 2, "--seed", 7, "--metric", "kappa"]
    (study,) = run_optimize(cli, "hyperplane", "--model", "sea-nb", "--trials", 3, *options)
    cli("export", "hyperplane", "-o", name)
    again = cli("run", "hyperplane", "--config", name, "--json").json
    assert (again["score"], again["params"]) == (study["best_value"], study["best_params"])
    assert not {2, 3} & set(study["held_out_replicates"])


@pytest.mark.parametrize(
    "options",
    [
        ["--model", "gf-svm"],
        ["--model", "dwm-mlp", "--label-delay", 9],
        ["--model", "mlp", "--validation", "3-fold"],
    ],
)
def test_run_matches_search_and_held_out_scores(cli, tmp_path, options):
    make_sales_table().to_csv("sales.csv", index=False)
    (tmp_path / "space.toml").write_text('[params]\nscale = { choices = ["pca", "minmax"] }')
    common = ["--target", "churned", "--trials", 3, "--space", "space.toml", "--metric", "recall"]
    (study,) = run_optimize(cli, "sales.csv", *common, *options)
    cli("export", "sales", "-o", "best.toml")
    again = cli("run", "sales.csv", "--config", "best.toml", "--json").json
    assert (again["searched"], again["held_out"]) == (study["best_value"], study["held_out"])


@pytest.mark.parametrize(
    ("name", "delay"), [("sea-svm", 0), ("sea-nb", 47), ("dwm-nb", 47), ("dwm-svm", 9)]
)
def test_loaded_configuration_matches_run_on_raw_rows(cli, tmp_path, name, delay):
    make_sales_table(240).to_csv("sales.csv", index=False)
    options = ["--model", name, "--label-delay", delay, "--set", "batch_size=30"]
    options += ["--set", "period=2"] * name.startswith("dwm")
    run_optimize(cli, "sales.csv", "--target", "churned", "--trials", 2, *options)
    cli("export", "sales", "-o", "best.toml")
    cli("run", "sales.csv", "--config", "best.toml", "--predictions", "p.txt")
    model, table = tuner.load("best.toml"), pd.read_csv("sales.csv")
    predicted = [""] * (30 + delay)
    model.partial_fit(table[:29], table.churned[:29])
    for row in range(30 + delay, len(table)):
        arrived = table[row - delay - 1 : row - delay]
        model.partial_fit(arrived, arrived.churned)
        if row % 30 == 0:
            model.predict(table[::7])  # An extra call, which must not change the state.
        predicted += list(model.predict(table[row : row + 1]))
    assert predicted == (tmp_path / "p.txt").read_text().splitlines()


def test_name_prefix_selects_best_study(cli, rows_file):
    studies = run_optimize(
        cli,
        rows_file,
        "--model",
        "sea-nb",
        "--model",
        "gf-nb",
        "--trials",
        4,
        "--study",
        "=a.b",
        "--no-prune",
    )
    best = max(studies, key=lambda study: study["best_value"])
    assert cli("show", "=a.b", "--json").json["name"] == best["name"]
    rows = list(
        csv.DictReader(cli("export", "=a.b", "--top", 3, "--format", "csv").out.splitlines())
    )
    assert [row["study"] for row in rows] == ["'" + best["name"]] * 3
    assert sorted(rows, key=lambda row: -float(row["score"])) == rows
    assert tomllib.loads(cli("export", "=a.b.gf-nb", "--trial", 2).out)["trial"] == 2
    assert "no such trial" in cli("export", "=a.b", "--trial", 99, status=2).err
    assert "would destroy" in cli("export", "=a.b", "-o", "storage/studies.db", status=2).err


def test_exports_pareto_front(cli, rows_file):
    (study,) = run_optimize(cli, rows_file, "--model", "gf-svm", "--trials", 14, "--pareto")
    assert (study["name"], study["complete"]) == ("rows.gf-svm.pareto", 14)
    exported = json.loads(cli("export", study["name"], "--format", "json").out)
    front = [(one["score"], one["seconds"]) for one in np.atleast_1d(exported)]
    everything = {tuple(t.values) for t in processes.read_trials("sqlite:///storage/studies.db")}
    beaten = {a for a in everything for b in everything if a != b and b[0] >= a[0] and b[1] <= a[1]}
    assert front == sorted(everything - beaten, reverse=True)
    assert front[0][0] == study["best_value"]


@pytest.mark.parametrize(
    ("example", "models"),
    [
        ("logistic_regression", ["sea-custom", "dwm-custom", "gf-custom"]),
        ("river_forest", ["river"]),
    ],
)
def test_external_estimator_is_imported_only_from_space_file(cli, rows_file, example, models):
    space = ["--space", ROOT / f"search_spaces/examples/{example}.toml"]
    studies = run_optimize(cli, rows_file, *space, "--trials", 2, "--set", "batch_size=20")
    assert [study["model"] for study in studies] == models
    for command in (
        ["export", "rows"],
        ["report", "rows"],
        ["compare", rows_file, "rows", "sea-nb"],
    ):
        assert "--space" in cli(*command, status=2).err
    cli("export", "rows", *space, "-o", "best.toml")
    again = cli("run", rows_file, "--config", "best.toml", "--json").json
    assert again["searched"] == max(study["best_value"] for study in studies)
    with np.load(rows_file) as rows:
        model = tuner.load("best.toml", allow_pickle=True)
        assert set(model.fit(rows["X"], rows["y"]).predict(rows["X"])) <= {0, 1}


def test_compare_skips_tuned_replicates_and_resumes(cli):
    run_optimize(cli, "sea-concepts", "--model", "gf-nb", "--trials", 1, "--replicate", 1)
    command = ["compare", "sea-concepts", "sea-concepts.gf-nb", "sea-nb", "dwm-nb", "--json"]
    first = cli(*command, "--replicates", 2)
    assert "tuned on: replicate 1" in first.err
    assert "paired t-test over 2 replicates, with Holm" in first.json["test"]
    cli(*command, "--replicates", 3)
    assert cli(*command, "--replicates", 2).json == first.json  # With the same seconds.
    with closing(sqlite3.connect("storage/studies.db")) as database:
        runs = database.execute("SELECT description FROM tuner_runs").fetchall()
    assert sorted(json.loads(run)["replicate"] for (run,) in runs) == [0, 0, 0, 2, 2, 2, 3, 3, 3]


def test_compare_selects_statistical_test_for_file(cli, rows_file):
    blocks = cli("compare", rows_file, "sea-nb", "gf-nb", "--json").json
    scores = {ranked["name"]: ranked["mean"] for ranked in blocks["standings"]}
    assert scores["gf-nb"] == cli("run", rows_file, "--model", "gf-nb", "--json").json["held_out"]
    assert "block" in blocks["test"]
    folds = cli("compare", rows_file, "nb", "svm", "--validation", "2x5-fold", "--json").json
    assert "corrected resampled t-test over 10 splits" in folds["test"]
    cli("compare", rows_file, "sea-nb", "gf-nb", "-o", "table.tex")
    assert r"\toprule" in Path("table.tex").read_text()


def test_report_notes_moved_data(cli, rows_file, tmp_path):
    run_optimize(cli, rows_file, "--model", "nb", "--trials", 2)
    Path(rows_file).rename("moved.npz")
    assert "--data" in cli("report", "rows").err
    cli("report", "rows", "--data", "moved.npz")
    assert "confusion matrix" in (tmp_path / "report.html").read_text()


def test_dashboard_shows_history_importances_and_intermediate_values(cli, rows_file, page):
    run_optimize(
        cli, rows_file, "--model", "sea-svm", "--model", "sea-srbm", "--trials", 8, "--no-prune"
    )
    with processes.start_command("dashboard", "--port", 0) as server:
        try:
            address = re.search(r"http://\S+", server.stdout.readline())[0]
            for name in ("rows.sea-svm", "rows.sea-srbm"):
                page.goto(address)
                page.get_by_text(name).click()
                for title, marks in [
                    ("plot-history", ".point"),
                    ("graph-intermediate-values", ".js-line"),
                    ("graph-hyperparameter-importances", ".bars .point"),
                ]:
                    plot = page.locator(f"[id^={title}] {marks}")
                    processes.wait_until(lambda plot=plot: plot.count() >= 2, 30)
        finally:
            server.terminate()
