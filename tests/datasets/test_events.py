import numpy as np
import pandas as pd
import pytest

import tuner
from tuner.datasets.events import parse_ids, parse_time_steps
from tuner.datasets.source import compute_fingerprint, open_stream
from tuner.datasets.summary import format_data_summary
from tuner.estimators.protocol import EvaluationProtocol
from tuner.evaluation.stream_problem import StreamProblem

DAY = pd.Timedelta(days=1)


def make_payments(day_count=100, fraud_delay=2, valid_delay=10):
    """20 rows a day, of which about a quarter are fraud."""
    rng, n_rows = np.random.default_rng(0), 20 * day_count
    time = pd.Timestamp("2026-01-01") + pd.to_timedelta(72 * np.arange(n_rows), unit="min")
    amount = rng.normal(size=n_rows)
    is_fraud = amount + rng.logistic(size=n_rows) > 1.4
    return pd.DataFrame(
        {
            "payment_id": np.arange(n_rows) + 1000,
            "time": time,
            "amount": amount,
            "y": np.where(is_fraud, "fraud", "valid"),
            "closed_at": time + pd.to_timedelta(np.where(is_fraud, fraud_delay, valid_delay), "D"),
        }
    )


def censor(table):
    is_known = table.closed_at <= table.time.max()
    return table.assign(y=table.y.where(is_known), closed_at=table.closed_at.where(is_known))


def test_id_and_label_time_are_not_features(tmp_path):
    table = make_payments()
    table[::-1].to_csv(path := tmp_path / "payments.csv", index=False)
    stream = open_stream(path, label_time="CLOSED_AT")
    assert (stream.selection.id, stream.selection.target) == ("payment_id", "y")
    assert [column.name for column in stream.columns if column.is_used] == ["time", "amount"]
    assert stream.ids.tolist() == table.payment_id.astype(str).tolist()
    assert (stream.label_times == table.closed_at).all()
    assert (stream.head(7).label_times == table.closed_at[:7]).all()
    summary = format_data_summary(stream, stream.columns)
    assert "Id: payment_id" in summary
    assert "depend on the class: fraud within 2d, valid within 10d" in summary


def test_default_id_is_unambiguous_and_keeps_fingerprint():
    table = make_payments().drop(columns="closed_at")
    stream, without = open_stream(table), open_stream(table, id="none")
    assert without.ids is None
    assert compute_fingerprint(stream) == compute_fingerprint(without)
    assert open_stream(table.rename(columns={"payment_id": "row"})).ids is None
    assert open_stream(table.assign(other_id=table.payment_id), target="y").ids is None


@pytest.mark.parametrize(
    "cells",
    [[7, 0], [7.0, 0.0], ["007", "0"], ["7.0", " 00"], pd.array([7, 0], "Int8"), [b"7", "+0"]],
)
def test_ids_are_equal_across_types(cells):
    assert parse_ids(pd.Series(cells), "id").tolist() == ["7", "0"]


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("payment_id", 1001, "row 6.* repeats the id '1001' of data row 2"),
        ("payment_id", np.nan, "row 6.* has no id"),
        ("payment_id", 2.0**60, "row 6.* lost digits"),
        ("closed_at", pd.Timestamp("2025-12-31"), "row 6.* before the row's time"),
        ("closed_at", pd.NaT, "row 6.* has no label time"),
        ("closed_at", pd.Timestamp("2099-01-01"), "row 6.* too far"),
    ],
)
def test_rejects_invalid_event_cell(column, value, message):
    table = make_payments().astype({"payment_id": float})
    table.loc[5, column] = value
    with pytest.raises(tuner.InputError, match=message):
        open_stream(table, id="payment_id", label_time="closed_at")


@pytest.mark.parametrize("has_label_time", [True, False])
@pytest.mark.parametrize("has_unlabeled_rows", [True, False])
def test_immature_tail_is_held_back(has_label_time, has_unlabeled_rows, tmp_path):
    table = censor(make_payments())
    frontier = table.time.max() - 10 * DAY
    table = table if has_unlabeled_rows else table.dropna()
    options = {"label_time": "closed_at"} if has_label_time else {"drop": "closed_at"}
    stream = open_stream(table, **options)
    assert abs(stream.times[-1] - frontier) < DAY / 2
    assert len(stream) + len(stream.held_back) == table.y.count()
    tuner.run(stream, "online-nb").estimator().save(tmp_path / "model.tuner")
    model = tuner.load(tmp_path / "model.tuner")
    assert len(model.model_.buffer) == len(stream.held_back)
    assert model.model_.clock.n_labeled == len(stream)
    assert model.label_delay == ("10d" if has_label_time else 0)
    assert model.origin.selection == stream.selection


def test_model_predicts_file_without_event_columns(tmp_path):
    table = make_payments()
    model = tuner.run(table, "online-nb", label_time="closed_at").estimator()
    assert model.model_.clock.n_labeled == len(table)
    table[["time", "amount"]][-20:].to_csv(tmp_path / "today.csv", index=False)
    assert len(tuner.predict(model, tmp_path / "today.csv")) == 20


@pytest.mark.parametrize(("given", "expected"), [(0, "10d"), ("2d", "10d"), ("12d", "12d")])
def test_classes_are_learned_at_the_same_age(given, expected):
    """Otherwise the weekday would predict the class among the rows that are learned together."""
    result = tuner.run(
        make_payments(40),
        "online-linear",
        label_time="closed_at",
        label_delay=given,
        metric="roc-auc",
    )
    assert result.estimator().label_delay == expected
    assert result.held_out > 0.65


def test_baselines_use_labels_in_order_of_arrival():
    table = make_payments()
    table["closed_at"] = table.time + (1 + table.index * 7 % 5) * DAY
    stream = open_stream(table, label_time="closed_at")
    problem = StreamProblem(stream, EvaluationProtocol())
    predicted = stream.classes[problem.predict_baselines()["last label"]]
    for row in range(500, 560):
        arrived = table[table.closed_at <= table.time[row]].sort_values("closed_at", kind="stable")
        assert predicted[row] == arrived.y.iloc[-1]


@pytest.mark.parametrize("source", ["column", "index"])
def test_tied_time_steps_hide_labels(source):
    rng, days = np.random.default_rng(0), np.repeat(np.arange(150), 10)
    table = pd.DataFrame({"x": rng.normal(size=1500), "y": rng.integers(2, size=150)[days]})
    if source == "column":
        table, time = table.assign(day=days), "day"
    else:
        table, time = table.set_axis(pd.Timestamp("2026-01-01") + days * DAY), None
    stream = open_stream(table, time=time)
    assert stream.times is None
    assert (parse_time_steps(table, time) == stream.time_steps).all()
    result = tuner.run(stream, "online-linear", metric="accuracy", set={"label_lags": 1})
    assert result.held_out < 0.7


def test_head_keeps_decimal_mark(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("x;y\n" + "".join(f"{i * 7 % 31},5;{i % 2}\n" for i in range(60)))
    assert open_stream(open_stream(path), rows=30).columns[0].decimal == ","
