"""`predict` and `learn`, on files."""

import io
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import tuner
from tests.conftest import ROOT
from tests.support.orders import make_orders
from tests.support.samples import make_drifting_stream
from tuner.estimators.configuration import Configuration
from tuner.estimators.model_spec import ModelSpec
from tuner.evaluation.open_problem import open_problem
from tuner.io import delimited
from tuner.monitoring import learned_rows

ORDERS = make_orders(2400, 100)
FIRST, REST = ORDERS[:1200], ORDERS[1200:]


@pytest.fixture(scope="module")
def trained():
    return tuner.run(FIRST, "online-linear", label_delay="3d", metric="average-precision")


@pytest.fixture
def model(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 2**14)  # So that a file has several chunks.
    trained.estimator().save("m.tuner")
    return tmp_path / "m.tuner"


def predict_sample(model):
    return tuner.load(model).predict_proba(ORDERS[::20])


def write_csv(table, name="rows.csv", **options):
    table.to_csv(name, index=False, **options)
    return name


def save_as(table, form):
    if form == "db":
        with closing(sqlite3.connect("rows.db")) as database:
            table.to_sql("orders", database, index=False)
        return "rows.db", {"query": "SELECT * FROM orders"}
    if form == "glob":
        write_csv(table[:30], "part-1.csv"), write_csv(table[30:], "part-2.csv")
        return "part-*.csv", {}
    write = {
        "csv": write_csv,
        "txt": lambda table, name: write_csv(table, name, sep=";", decimal=","),
        "parquet": pd.DataFrame.to_parquet,
        "jsonl": lambda t, name: t.to_json(name, orient="records", lines=True, date_format="iso"),
        "xlsx": lambda table, name: table.to_excel(name, index=False),
    }
    if form == "frame":
        return table, {}
    write[form](table, f"rows.{form}")
    return f"rows.{form}", {}


@pytest.mark.parametrize("form", ["csv", "txt", "parquet", "jsonl", "xlsx", "db", "glob", "frame"])
def test_every_source_matches_the_estimator(model, form):
    rows, loaded = REST[:100][::-1], tuner.load(model)
    source, options = save_as(rows, form)
    scored = tuner.predict(model, source, keep="order_id", **options)
    assert [*scored] == ["order_id", "prediction", "probability_0", "probability_1"]
    assert scored["order_id"].astype(int).tolist() == rows["order_id"].tolist()
    assert_array_equal(scored["prediction"], loaded.predict(rows))
    assert_array_equal(scored.iloc[:, 2:], loaded.predict_proba(rows))
    assert tuner.learn(model, source, **options).rows == 100
    loaded.partial_fit(REST[:100], REST["returned"][:100])
    assert_array_equal(predict_sample(model), loaded.predict_proba(ORDERS[::20]))


def test_command_needs_no_label_and_keeps_cells_as_written(model, cli):
    rows = REST.drop(columns="returned").assign(ref=["007", "=1+1", "NA"] * 400)
    before = model.read_bytes()
    arguments = (
        "predict",
        model,
        write_csv(rows, sep=";", decimal=","),
        "--keep=ref",
        "--keep=total",
    )
    printed = cli(*arguments).out
    scored = pd.read_csv(io.StringIO(printed), dtype=str, keep_default_na=False)
    assert scored["ref"][:3].tolist() == ["007", "'=1+1", "NA"]
    assert scored["total"][0] == str(rows["total"].iloc[0]).replace(".", ",")
    assert_array_equal(scored.iloc[:, 3:].map(float), tuner.load(model).predict_proba(rows))
    cli(*arguments, "-o", "scored.csv")
    cli(*arguments, "-o", "scored.parquet")
    assert (model.parent / "scored.csv").read_text() == printed
    assert pd.read_parquet("scored.parquet")["ref"][1] == "=1+1"
    assert model.read_bytes() == before
    assert len(cli("predict", model, write_csv(rows[:1])).out.splitlines()) == 2
    assert len(cli("predict", model, write_csv(rows[:0])).out.splitlines()) == 1


@pytest.mark.parametrize("name", ["gf-nb", "nb"])
def test_accepts_arrays_and_headerless_files(tmp_path, name):
    X, y = make_drifting_stream(300)
    model = tuner.run((X, y), name).estimator()
    np.savez(tmp_path / "bare.npz", X=X)
    np.savez(tmp_path / "pair.npz", X=X, y=y)
    np.savetxt(tmp_path / "labeled.csv", np.c_[X, y], delimiter=",")
    for source in (X, (X, y), *tmp_path.iterdir()):
        assert_array_equal(tuner.predict(model, source).iloc[:, 1:], model.predict_proba(X))
    assert model.status().rows == 300


@pytest.mark.parametrize(
    ("name", "delay"), [("online-linear", "3d"), ("sea-tree", 30), ("online-knn", 0)]
)
def test_incremental_learning_matches_single_run(model, name, delay):
    table = ORDERS.assign(returned=ORDERS["returned"] ^ (ORDERS.index >= 1700))
    table["returned"] = table["returned"].astype("Int64").mask(table.index % 11 == 0)
    newest_unlabeled = table[:1300].assign(returned=table["returned"][:1200])
    problem = open_problem(
        write_csv(newest_unlabeled), [ModelSpec.from_name(name)], label_delay=delay
    )
    configuration = problem.complete_configuration(Configuration(ModelSpec.from_name(name), {}))
    tuner.run("rows.csv", config=configuration, save=model)
    single_run = tuner.run(write_csv(table), config=configuration)
    correct, changes = 0, []
    for start, stop, step in ((1200, 1202, 1), (1202, 1750, -1), (1750, 2400, 1)):
        result = tuner.learn(model, write_csv(table[start:stop][::step]))
        correct += round(result.rows * result.score)
        changes += [range(start, stop)[::step][row] for row in result.changes]
    assert correct == (single_run.predictions == table["returned"])[1200:].sum()
    assert changes == single_run.changes != []
    assert_array_equal(predict_sample(model), single_run.estimator().predict_proba(ORDERS[::20]))
    for key in ("rows", "recent_score", "changes"):
        assert result.status[key] == single_run.estimator().status()[key]


def test_overlapping_files_are_learned_once(model):
    tuner.learn(model, REST, output="once.tuner")
    late = ORDERS[1100:1500].assign(returned=ORDERS["returned"][:1450])
    for rows, n_new in [
        (FIRST, 0),
        (late, 250),
        (ORDERS[1449:1600], 150),
        (ORDERS[:2000][::-1], 400),
        (ORDERS[500:510], 0),
        (ORDERS.sample(frac=1, random_state=0), 400),
    ]:
        result = tuner.learn(model, write_csv(rows))
        assert (result.rows, result.rows + result.repeated + result.unlabelled) == (
            n_new,
            len(rows),
        )
    assert_array_equal(predict_sample(model), predict_sample("once.tuner"))
    assert tuner.learn(model, REST[:60], again=True).rows == 60


def test_late_labels_are_learned_among_repeated_rows(model):
    tuner.learn(model, REST.assign(returned=REST["returned"].mask(REST.index % 4 == 0)))
    assert tuner.learn(model, REST).rows == 300


@pytest.mark.parametrize("capacity", [100_000, 400])
def test_low_cardinality_overlap_is_found_by_row_order(monkeypatch, capacity):
    monkeypatch.setattr(learned_rows, "MAX_UNKEYED_ROWS", capacity)
    stagger = tuner.open_stream("stagger", rows=3000)
    table = stagger.X.assign(label=stagger.classes[stagger.y])
    model = tuner.run(table[:1000], "gf-nb").estimator()
    pieces = (1000, 1001), (1001, 1600), (0, 1600), (1300, 1400), (1500, 2000), (0, 3000)
    learned = [tuner.learn(model, table[start:stop]).rows for start, stop in pieces]
    assert learned == [1, 599, 0, 0, 400, 1000]


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda rows: rows.drop(columns="returned"), "no column 'returned'"),
        (lambda rows: rows.drop(columns="total"), "lack column 'total'"),
        (
            lambda rows: rows.assign(returned=["yes", "no"] * 600),
            "label 'yes' in data row 1 is not",
        ),
        (lambda rows: rows.assign(total=["5"] * 1100 + ["abc"] * 100), "Data row 1101, col"),
    ],
)
def test_invalid_file_leaves_the_model_unchanged(model, cli, corrupt, message):
    before = model.read_bytes()
    assert message in cli("learn", model, write_csv(corrupt(REST)), status=2).err
    assert model.read_bytes() == before
    assert {path.name for path in model.parent.iterdir()} == {"m.tuner", "rows.csv"}


def test_rejects_invalid_arguments(model, cli):
    tuner.run(FIRST, "nb", save="stationary.tuner")
    rows = write_csv(REST)
    assert "stationary" in cli("learn", "stationary.tuner", rows, status=2).err
    assert "no model" in cli("predict", "absent.tuner", rows, status=2).err
    assert "no file" in cli("predict", model, "absent.csv", status=2).err
    assert "destroy" in cli("predict", model, rows, "-o", rows, status=2).err
    assert "Did you mean" in cli("predict", model, rows, "--keep", "totl", status=2).err


def test_concurrent_updates_are_all_kept(model):
    pieces = [REST[start : start + 100] for start in range(0, 400, 100)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda rows: tuner.learn(model, rows), pieces))
    assert tuner.status(model).rows == 1600


def test_kill_during_save_leaves_the_old_model(model):
    script = """
import os, sys, tuner
os.fsync = lambda _: os.kill(os.getpid(), 9)
tuner.learn(*sys.argv[1:])
"""
    before = model.read_bytes()
    assert subprocess.run([sys.executable, "-c", script, model, write_csv(REST)]).returncode == -9
    assert model.read_bytes() == before
    assert tuner.learn(model, "rows.csv").rows == len(REST)
    assert {path.name for path in model.parent.iterdir()} == {"m.tuner", "rows.csv"}


@pytest.mark.parametrize("columns", [[], ["order_id"]], ids=["id", "time"])
def test_corrected_label_is_counted_and_not_learned(model, columns):
    rows = ORDERS[1100:1300].drop(columns=columns)
    result = tuner.learn(model, rows.assign(returned=rows["returned"] ^ (rows.index < 1105)))
    assert (result.rows, result.repeated, result.corrected) == (100, 95, 5)


def test_estimator_methods_record_ids_and_skip_nothing(model):
    loaded, rows = tuner.load(model), REST[:30]
    loaded.partial_fit(rows[:10], rows["returned"][:10])
    for record in rows[5:20].to_dict("records"):
        loaded.learn_one(record, record["returned"])
    assert loaded.status().rows == 1225
    result = tuner.learn(loaded, rows.assign(total=1.0)[::-1])
    assert (result.rows, result.repeated) == (10, 20)


def test_predicts_a_builtin_stream_with_named_columns():
    model = tuner.run("stagger", "online-nb", rows=300).estimator()
    expected = model.predict(tuner.open_stream("stagger").X[:5])
    assert_array_equal(tuner.predict(model, "stagger", rows=5)["prediction"], expected)


def test_format_2_model_recognizes_its_rows():
    fixtures = ROOT / "tests/fixtures"
    model = tuner.load(fixtures / "format_2/models/payments-linear-threshold.tuner")
    table, n_learned = pd.read_csv(fixtures / "tables/payments.csv"), model.status().rows
    assert tuner.learn(model, table[20:30]).repeated == 10
    assert tuner.learn(model, table).repeated == n_learned
