import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import tuner
from tests.support.samples import make_sales_table


@pytest.fixture
def sales_file(tmp_path):
    make_sales_table().to_csv(tmp_path / "sales.csv", index=False)
    return ["sales.csv", "--target", "churned"]


def test_json_and_predictions_agree(cli, sales_file, tmp_path):
    result = cli("run", *sales_file, "--model", "gf-nb", "--predictions", "p.txt", "--json")
    predicted = np.array((tmp_path / "p.txt").read_text().splitlines())
    is_correct = predicted == make_sales_table().churned.to_numpy()
    batch_size = result.json["params"]["batch_size"]
    assert set(predicted[:batch_size]) == {""}
    assert (result.json["rows"], result.json["correct"]) == (900, is_correct.sum())
    assert result.json["searched"] == pytest.approx(is_correct[90:600].mean())
    assert result.json["held_out"] == pytest.approx(is_correct[600:].mean())
    assert "customer" in result.err  # Listed as excluded.


def test_written_stream_scores_like_builtin_stream(cli):
    builtin = cli("run", "mnist-gradual-2", "--replicate", 3, "--rows", 900, "--json").json
    cli("stream", "mnist-gradual-2", "--replicate", 3, "--rows", 900, "-o", "rows.npz")
    settings = [
        word for pair in builtin["params"].items() for word in ("--set", "{}={}".format(*pair))
    ]
    assert cli("run", "rows.npz", *settings, "--json").json["correct"] == builtin["correct"] > 800


def test_reports_baseline_that_beats_model(cli, tmp_path):
    noise = np.random.default_rng(0).random(600)
    pd.DataFrame({"x": noise, "y": np.arange(600) // 25 % 2}).to_csv("spells.csv", index=False)
    assert "A naive baseline wins" in cli("run", "spells.csv", "--time", "none").out
    late = cli("run", "spells.csv", "--time", "none", "--label-delay", 12, "--json").json
    assert late["baselines"]["last label"] == pytest.approx(0.48)


def test_saved_model_resumes_learning_exactly(cli, sales_file):
    cli("run", *sales_file, "--model", "dwm-mlp", "--set", "batch_size=7", "--save", "model.pkl")
    saved, table, later = tuner.load("model.pkl"), make_sales_table(), make_sales_table(seed=1)
    fresh = pickle.loads(pickle.dumps(saved)).fit(table, table.churned)
    for model in (saved, fresh):
        model.partial_fit(later, later.churned)
    assert (saved.predict_proba(table) == fresh.predict_proba(table)).all()


def test_load_imports_neither_ray_nor_database(cli, sales_file):
    cli("run", *sales_file, "--save", "model.pkl")
    script = """
import sys, tuner
row = {"day": "2020-03-01", "plan": "pro", "spend": 900, "visits": 2}
print(tuner.load("model.pkl").predict(row)[0])
print({"ray", "optuna", "sqlalchemy"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "no\nset()\n"


def test_saves_plot(cli, tmp_path):
    cli("run", "stagger", "--model", "dwm-nb", "--plot", "accuracy.svg")
    assert "<svg" in (tmp_path / "accuracy.svg").read_text()


def test_prints_notice_before_long_run(cli, rows_file, monkeypatch):
    monkeypatch.setattr("tuner.api.run.LONG_RUN_SECONDS", 0)
    assert "Estimated time: about 0:0" in cli("run", rows_file).err


@pytest.mark.parametrize(
    ("written", "classes"),
    [
        (["TRUE", "false"], [False, True]),
        ([" up", " down"], ["down", "up"]),
        (["1.", "0."], [0, 1]),
        (["0.5", "1.5"], [0.5, 1.5]),
    ],
)
def test_saved_model_accepts_labels_parsed_by_pandas(cli, tmp_path, written, classes):
    lines = [f"{np.sin(row):.3f},{written[row % 2]}\n" for row in range(100)]
    (tmp_path / "rows.csv").write_text("x,y\n" + "".join(lines))
    cli("run", "rows.csv", "--model", "gf-nb", "--save", "model.pkl")
    rows = pd.read_csv("rows.csv")
    assert tuner.load("model.pkl").partial_fit(rows, rows.y).classes_.tolist() == classes
