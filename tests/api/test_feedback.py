"""`predict` and `learn` with a prediction log."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import tuner
from tests.conftest import ROOT
from tests.support.orders import make_orders
from tests.support.payments import make_payments
from tuner.api.serving import open_log
from tuner.io import delimited

ORDERS = make_orders(1200, 50)
FIRST, REST = ORDERS[:800], ORDERS[800:]
INPUTS, OUTCOMES = REST.drop(columns="returned"), REST[["order_id", "returned"]]
LOG = "sqlite:///predictions.db"


@pytest.fixture(scope="module")
def trained():
    return tuner.run(FIRST, "online-linear", id="order_id", label_delay="3d").estimator()


@pytest.fixture
def model(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 2**14)  # So that a file has several chunks.
    trained.save("m.tuner")
    return tmp_path / "m.tuner"


@pytest.fixture
def expected(model):
    """The probabilities of the model after it has learned the whole rows, without a log."""
    tuner.learn(model, REST, output="expected.tuner")
    return predict_sample("expected.tuner")


def predict_sample(model):
    return tuner.load(model).predict_proba(ORDERS[::20])


def write_csv(table, name="rows.csv", **options):
    table.to_csv(name, index=False, **options)
    return name


def read_log(model, url=LOG):
    with open_log(tuner.load(model), url) as log:
        return log.read_rows(with_inputs=True)


def get_counts(result):
    return [result[key] for key in ("matched", "duplicate", "corrected", "unknown", "rows")]


def test_ids_and_labels_train_the_same_model_as_whole_rows(model, expected, storage, cli):
    before = model.read_bytes()
    inputs = write_csv(INPUTS, sep=";", decimal=",")
    scored = cli("predict", model, inputs, "--log", storage)
    assert scored.out == cli("predict", model, inputs).out
    assert model.read_bytes() == before
    outcomes = write_csv(OUTCOMES.sample(frac=1, random_state=0))
    learned = cli("learn", model, outcomes, "--log", storage, "--json")
    assert get_counts(learned.json) == [400, 0, 0, 0, 400]
    assert_array_equal(predict_sample(model), expected)
    if "@" in storage:
        password = storage.split(":")[2].partition("@")[0]
        assert password not in f"{scored}{learned}{tuner.load(model).log_url}"


def test_log_holds_inputs_outputs_and_model_version(model):
    scored = tuner.predict(model, INPUTS, log=LOG)
    rows = read_log(model)
    assert rows.ids.tolist() == REST["order_id"].astype(str).tolist()
    assert_array_equal(rows.times, REST["placed_at"])
    assert_array_equal(rows.outputs, scored)
    assert rows.inputs["total"].tolist() == REST["total"].tolist()
    assert {*rows.model_versions} == {800}


def test_reports_each_kind_of_label(model):
    tuner.predict(model, INPUTS[:300], log=LOG)
    assert get_counts(tuner.learn(model, OUTCOMES[:100], log=LOG)) == [100, 0, 0, 0, 100]
    labels = OUTCOMES["returned"].astype("Int64") ^ (OUTCOMES.index < 807)
    result = tuner.learn(model, OUTCOMES.assign(returned=labels.mask(labels.index == 900)), log=LOG)
    assert (get_counts(result), result.unlabelled) == ([199, 93, 7, 100, 199], 1)
    assert result.status.rows == 800 + 299
    assert "199 matched, 93 duplicate, 100 with an unknown id" in str(result)


def test_row_learned_without_the_log_is_not_learned_from_it(model):
    tuner.predict(model, INPUTS, log=LOG)
    tuner.learn(model, REST[:100])
    result = tuner.learn(model, OUTCOMES, log=LOG)
    assert (result.matched, result.repeated, result.rows) == (400, 100, 300)


def test_models_do_not_share_rows(model):
    tuner.run(FIRST, "gf-nb", id="order_id", save="other.tuner")
    tuner.predict(model, INPUTS, log=LOG)
    tuner.predict("other.tuner", INPUTS[:10], log=LOG)
    assert get_counts(tuner.learn("other.tuner", OUTCOMES, log=LOG)) == [10, 0, 0, 390, 10]
    assert get_counts(tuner.learn(model, OUTCOMES, log=LOG)) == [400, 0, 0, 0, 400]


def test_restored_model_catches_up(model, expected):
    shutil.copy(model, "backup.tuner")
    tuner.predict(model, INPUTS, log=LOG)
    tuner.learn(model, OUTCOMES, log=LOG)
    assert tuner.learn("backup.tuner", log=LOG).rows == 400
    assert_array_equal(predict_sample("backup.tuner"), expected)


@pytest.mark.parametrize("is_restored", [False, True])
def test_replaced_log_loses_no_label(model, is_restored):
    tuner.predict(model, INPUTS, log=LOG)
    shutil.copy("predictions.db", "backup.db")
    tuner.learn(model, OUTCOMES[:100], log=LOG)
    Path("predictions.db").unlink()
    if is_restored:
        shutil.copy("backup.db", "predictions.db")
    tuner.predict(model, INPUTS, log=LOG)
    assert tuner.learn(model, OUTCOMES[90:], log=LOG).rows == 300


def test_format_2_model_keeps_its_lineage(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fixtures = ROOT / "tests/fixtures"
    shutil.copy(fixtures / "format_2/models/payments-linear-threshold.tuner", "m.tuner")
    table = pd.read_csv(fixtures / "tables/payments.csv")[-20:].assign(key=range(20))
    target = tuner.load("m.tuner").origin.selection.target
    tuner.predict("m.tuner", table, log=LOG, id="key")
    outcomes = table[["key", target]].dropna()
    assert tuner.learn("m.tuner", outcomes[:5], log=LOG, id="key").matched == 5
    assert tuner.learn("m.tuner", outcomes, log=LOG, id="key").matched == len(outcomes) - 5


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (INPUTS.drop(columns="order_id"), "lack column 'order_id'"),
        (INPUTS.assign(order_id=INPUTS["order_id"].mask(INPUTS.index == 1190)), "Data row 391,"),
        (INPUTS.assign(total=[5] * 399 + ["abc"]), "Data row 400,"),
        (INPUTS.assign(total=None), "'total'"),
        (INPUTS.assign(placed_at=[*INPUTS["placed_at"][1:], pd.Timestamp(2099, 1, 1)]), "2099"),
    ],
)
def test_invalid_rows_log_nothing(model, cli, rows, message):
    assert message in cli("predict", model, write_csv(rows), "--log", LOG, status=2).err
    assert not Path("predictions.db").exists()


def test_invalid_label_logs_nothing(model):
    tuner.predict(model, INPUTS, log=LOG)
    outcomes = OUTCOMES.assign(returned=[*OUTCOMES["returned"][:-1], 7])
    with pytest.raises(tuner.InputError, match="data row 400"):
        tuner.learn(model, outcomes, log=LOG)
    assert not read_log(model).is_labeled.any()
    assert tuner.learn(model, outcomes, log=LOG, new_class=7).new_labels == ["7"]


def test_row_without_a_timestamp_is_learned(model):
    tuner.predict(model, INPUTS.assign(placed_at=INPUTS["placed_at"][1:]), log=LOG)
    assert tuner.learn(model, OUTCOMES[:1], log=LOG).rows == 1
    assert tuner.load(model).time_range[1] == REST["placed_at"].iloc[1]


@pytest.mark.parametrize("has_label_times", [True, False])
def test_early_positive_labels_wait_for_their_period(sqlite, has_label_times):
    table = make_payments(day_count=120)
    is_known, today = table["closed_at"] < "2026-04-01", table["paid_at"] < "2026-04-01"
    options = {"label_time": "closed_at"} if has_label_times else {"label_delay": "3d"}
    rows = table if has_label_times else table.drop(columns="closed_at")
    model = tuner.run(rows[:3100], "online-linear", **options).estimator()
    tuner.predict(model, rows[3100:][today[3100:]], log=sqlite)
    outcomes = rows[3100:].drop(columns=["paid_at", "amount", "risk", "channel"])
    result = tuner.learn(model, outcomes[is_known[3100:]], log=sqlite)
    n_early = (is_known & (table["paid_at"] >= "2026-03-18")).sum()
    assert result.held_back == pytest.approx(n_early, abs=10)
    mean = model.predict_proba(table[~today])[:, 0].mean()
    assert mean == pytest.approx((table["label"] == "fraud").mean(), abs=0.03)
    tuner.predict(model, rows[~today], log=sqlite)
    tuner.learn(model, outcomes, log=sqlite)
    assert (model.status().rows, model.n_held_back) == (len(table), 0)


# Forks a child for each step, and kills it just before that step's commit or file replacement.
KILL_SCRIPT = """
import itertools, os, shutil, signal, sys
import tuner
from sqlalchemy import Engine, event
from tuner.storage import prediction_log

prediction_log._TRANSACTION_ROW_COUNT = 200
tuner.learn(tuner.load("m.tuner"), "whole.csv")  # Loads the kernels once.

for step in itertools.count():
    os.mkdir(f"step-{step}")
    model, log = shutil.copy("m.tuner", f"step-{step}"), f"sqlite:///step-{step}/log.db"
    if os.fork() == 0:
        steps = itertools.count()

        def kill_at_step(*_):
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        def on_commit(connection):
            if connection.info.pop("is_writing", False):
                kill_at_step()

        def on_execute(connection, cursor, statement, *_):
            connection.info["is_writing"] = statement.startswith(("CREATE", "INSERT", "UPDATE"))

        event.listen(Engine, "before_cursor_execute", on_execute)
        event.listen(Engine, "commit", on_commit)
        sys.addaudithook(lambda name, _: name == "os.rename" and kill_at_step())
        tuner.predict(model, "inputs.csv", log=log, output=f"step-{step}/scored.csv")
        tuner.learn(model, "outcomes.csv", log=log)
        os._exit(0)
    if (status := os.waitstatus_to_exitcode(os.wait()[1])) != -signal.SIGKILL:
        sys.exit(status)
"""


def test_commands_finish_the_job_after_a_kill_at_each_step(model, expected):
    for name, table in {"whole": REST, "inputs": INPUTS, "outcomes": OUTCOMES}.items():
        write_csv(table, f"{name}.csv")
    subprocess.run([sys.executable, "-c", KILL_SCRIPT], check=True, timeout=120)
    first_outputs, states = tuner.predict(model, "inputs.csv"), set()
    for directory in Path().glob("step-*"):
        copy, url = directory / "m.tuner", f"sqlite:///{directory}/log.db"
        rows = read_log(copy, url)
        states.add((len(rows), int(rows.is_labeled.sum()), tuner.status(copy).rows - 800))
        tuner.predict(copy, "inputs.csv", log=url)
        tuner.learn(copy, "outcomes.csv", log=url)
        assert_array_equal(predict_sample(copy), expected)
        assert_array_equal(read_log(copy, url).outputs, first_outputs)
        assert np.all(read_log(copy, url).labels == REST["returned"])
    logged, labeled = [0, 200, *[400] * 4], [0, 0, 0, 200, 400, 400]
    assert sorted(states) == [*zip(logged, labeled, [0] * 5 + [400], strict=True)]
