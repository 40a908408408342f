"""Regression, weights, metrics and the output options in `predict` and `learn`."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tuner
from tests.support.orders import make_orders
from tuner.io import delimited
from tuner.metrics.registry import USER_FUNCTIONS

LOG = "sqlite:///predictions.db"
ORDERS = make_orders(1500, 50)


def make_demand(n_days=90, rows_per_day=48):
    random, n_rows = np.random.default_rng(0), n_days * rows_per_day
    hours = np.arange(n_rows) * 24 / rows_per_day
    heat = random.normal(size=n_rows).round(3)
    demand = 50 + 20 * np.sin(hours * np.pi / 12) + 8 * heat + random.normal(size=n_rows) * 3
    return pd.DataFrame(
        {
            "id": [f"r{row}" for row in range(n_rows)],
            "at": pd.Timestamp("2026-01-01") + pd.to_timedelta(hours, "h"),
            "heat": heat,
            "importance": random.choice([100.5, 900.0], n_rows),
            "demand": demand.round(2),
        }
    )


DEMAND = make_demand()
FIRST, REST = DEMAND[:2880], DEMAND[2880:]
OPTIONS = {"id": "id", "weight": "importance", "label_delay": "1d"}


@pytest.fixture(scope="module")
def trained():
    return {
        "regressor": tuner.run(FIRST, "online-linear", **OPTIONS).estimator(),
        "classifier": tuner.run(
            ORDERS[:700], "online-linear", id="order_id", positive=0
        ).estimator(),
    }


@pytest.fixture(autouse=True)
def saved_models(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 2**14)  # So that a file has several chunks.
    for name, model in trained.items():
        model.save(f"{name}.tuner")


def write_csv(table, **options):
    table.to_csv("rows.csv", index=False, **options)
    return "rows.csv"


def test_daily_replay_gives_the_held_out_score_and_coverage():
    run = tuner.run(DEMAND, "online-linear", **OPTIONS)
    model, days = tuner.load("regressor.tuner"), []
    for _, day in REST.groupby(REST["at"].dt.date):
        days.append(tuner.predict(model, day.drop(columns="demand"), interval=0.9, log=LOG))
        assert tuner.learn(model, day[["id", "demand"]], log=LOG).matched == len(day)
    scored, y = pd.concat(days), REST["demand"]
    rmse = np.average(np.square(scored["prediction"] - y), weights=REST["importance"]) ** 0.5
    assert rmse == pytest.approx(run.held_out, rel=0.001)
    assert 0.88 <= y.between(scored["lower"], scored["upper"]).mean() <= 0.92
    status, is_covered = tuner.status(model), y.between(scored["lower"], scored["upper"])
    assert (status.source, status.metric, status.coverage["rows"]) == ("log", "rmse", len(REST))
    first, weights = slice(status.periods[0]["rows"]), REST["importance"]
    errors = np.square(scored["prediction"] - y)
    expected = [
        np.average(values[first], weights=weights[first]) for values in (errors, is_covered)
    ]
    assert [status.periods[0]["score"] ** 2, status.periods[0]["coverage"]] == pytest.approx(
        expected
    )
    assert "90% prediction intervals covered" in tuner.report(model, "status.html").read_text()


@pytest.mark.parametrize("unit", [1e-4, 1e6])
def test_status_detects_larger_errors_in_any_unit(unit):
    rows = make_demand(60, 240).drop(columns="importance")
    noise = np.random.default_rng(1).normal(0, 8, len(rows)) * (rows.index >= 13_000)
    rows["demand"] = (rows["demand"] + noise) * unit
    model = tuner.run(rows[:9000], "online-linear", id="id").estimator()
    status = tuner.learn(model, rows[9000:13_000]).status
    assert (status.degraded, status.changes) == (False, [])
    assert status.coverage["rate"] == pytest.approx(0.9, abs=0.02)
    status = tuner.learn(model, rows[13_000:]).status
    assert status.degraded
    assert [13_000 < row < 13_500 for row in status.changes] == [True]


def test_files_and_the_log_train_the_same_regressor_as_partial_fit():
    expected = tuner.load("regressor.tuner").partial_fit(
        REST.drop(columns="demand"), REST["demand"]
    )
    shuffled = write_csv(REST.sample(frac=1, random_state=0), sep=";", decimal=",")
    result = tuner.learn("regressor.tuner", shuffled, output="file.tuner")
    assert (result.rows, result.metric) == (len(REST), "rmse")
    assert 2.8 < result.score < 4
    tuner.predict("regressor.tuner", shuffled, log=LOG)
    tuner.learn("regressor.tuner", write_csv(REST[["id", "demand"]]), log=LOG)
    for path in ("file.tuner", "regressor.tuner"):
        assert_array_equal(tuner.load(path).predict(REST[:50]), expected.predict(REST[:50]))


def test_numeric_labels_are_repeated_corrected_or_missing():
    rows = DEMAND[2860:2900].copy()
    rows.loc[2860:2862, "demand"] += 0.01
    rows.loc[2899, ["demand", "importance"]] = np.nan
    result = tuner.learn("regressor.tuner", write_csv(rows))
    assert [result[k] for k in ("rows", "repeated", "corrected", "unlabelled")] == [19, 17, 3, 1]


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("demand", "high", "1,?001"),
        ("demand", "inf", "1,?001"),
        ("importance", -1, "weight.* data row 1001 is -1"),
        ("importance", None, "weight.* data row 1001 is missing"),
    ],
)
def test_learn_rejects_bad_label_or_weight_by_row(column, value, message):
    rows = REST.astype({column: object})
    rows.loc[3880, column] = value
    with pytest.raises(tuner.InputError, match=message):
        tuner.learn("regressor.tuner", write_csv(rows))


def test_weight_column_may_be_renamed_but_not_absent(cli):
    rows = write_csv(REST[:200].rename(columns={"importance": "w"}))
    assert "lack the weight column" in cli("learn", "regressor.tuner", rows, status=2).err
    renamed = cli("learn", "regressor.tuner", rows, "--weight", "w", "-o", "w.tuner", "--json")
    assert renamed.json["score"] == tuner.learn("regressor.tuner", REST[:200]).score


@pytest.mark.parametrize(
    ("name", "rows", "column"),
    [("regressor", REST, "prediction"), ("classifier", ORDERS, "probability_0")],
)
def test_top_rows_are_the_head_of_the_sorted_output(name, rows, column):
    options = {"keep": rows.columns[0], "explain": 2}
    scored = tuner.predict(f"{name}.tuner", write_csv(rows), **options)
    expected = scored.sort_values(column, ascending=False, kind="stable")[:25]
    top = tuner.predict(f"{name}.tuner", "rows.csv", top=25, log=LOG, **options)
    pd.testing.assert_frame_equal(top, expected, check_index_type=False)
    assert tuner.learn(f"{name}.tuner", rows, log=LOG).matched == len(rows)


def test_reasons_are_the_largest_contributions(trained, cli):
    cli("predict", "regressor.tuner", write_csv(REST[:40]), "--explain", 9, "-o", "out.csv")
    scored, explained = pd.read_csv("out.csv"), trained["regressor"].explain(REST[:40])
    assert scored["reason_1"].tolist() == explained[["at", "heat"]].abs().idxmax(axis=1).tolist()
    total = scored["contribution_1"] + scored["contribution_2"] + scored["baseline"]
    assert_allclose(total, scored["prediction"])
    empty = tuner.predict("regressor.tuner", write_csv(REST[:0]), explain=9, top=3)
    assert (len(empty), [*empty]) == (0, [*scored])


def test_threshold_overrides_the_decision_without_changing_the_model(trained):
    model = trained["classifier"]
    before, scored = model.predict(ORDERS), tuner.predict(model, ORDERS, threshold=0.05)
    assert_array_equal(scored["prediction"] == 0, scored["probability_0"] >= 0.05)
    assert (scored["prediction"] != before).any()
    assert_array_equal(model.predict(ORDERS), before)


@pytest.mark.parametrize(
    ("name", "option", "value", "message"),
    [
        ("regressor", "--threshold", 0.5, "does not apply to a regression"),
        ("classifier", "--interval", 0.9, "does not apply to a classification"),
        ("regressor", "--interval", 90, "between 0 and 1"),
        ("classifier", "--threshold", "nan", "from 0 to 1"),
        ("classifier", "--top", 0, "from 1 up"),
    ],
)
def test_predict_rejects_invalid_option(cli, name, option, value, message):
    error = cli("predict", f"{name}.tuner", write_csv(REST), option, value, status=2).err
    assert option in error
    assert message in error


@pytest.mark.parametrize(
    "options", [{"cost": "false-negative=10,false-positive=1"}, {"metric": "precision-at-3"}]
)
def test_learn_scores_as_run_does(options):
    model = tuner.run(ORDERS[:1000], "online-linear", **options).estimator()
    run = tuner.run(ORDERS, "online-linear", **options)
    result = tuner.learn(model, ORDERS[1000:])
    assert result.metric == run.metric
    assert result.score == pytest.approx(run.held_out, abs=0.05)


def test_stored_metric_function_is_imported_only_when_named(tmp_path, monkeypatch):
    (tmp_path / "worst.py").write_text("def error(y, p):\n    return float(abs(y - p).max())\n")
    tuner.run(FIRST, "online-linear", metric="worst:error", save="m.tuner")
    del sys.modules["worst"], USER_FUNCTIONS["worst:error:min"]
    assert tuner.learn("m.tuner", REST[:50]).score is None
    assert "worst:error" in tuner.status("m.tuner").warnings[0]
    assert "worst" not in sys.modules
    assert 3 < tuner.learn("m.tuner", REST[50:], metric="worst:error").score < 20
    assert tuner.status("m.tuner", metric="worst:error").recent_score > 3
    del USER_FUNCTIONS["worst:error:min"]


def test_predict_command_imports_no_search_or_plot_library():
    code = (
        "import atexit, sys; from tuner.cli import main;"
        "atexit.register(lambda: print(*sys.modules)); main(sys.argv[1:])"
    )
    arguments = ["predict", "regressor.tuner", write_csv(REST[:5]), "--explain", "1", "--log", LOG]
    output = subprocess.check_output([sys.executable, "-c", code, *arguments], text=True)
    assert {"ray", "optuna", "matplotlib", "pandas"} & {*output.split()} == {"pandas"}
