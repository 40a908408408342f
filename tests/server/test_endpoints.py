"""Requests and responses, over HTTP."""

import socket

import numpy as np
import pandas as pd
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from prometheus_client.parser import text_string_to_metric_families
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

import tuner
from tests.server.support import (
    FIRST,
    LABELS,
    REST,
    ROWS,
    get_probabilities,
    post_labels,
    post_rows,
    run_server,
    to_rows,
)
from tuner.api.serving import open_log
from tuner.server.learner import write_checkpoint
from tuner.server.payloads import MAX_BODY_BYTES, MAX_ROWS


@pytest.fixture(scope="module")
def directory(tmp_path_factory, orders_model):
    directory = tmp_path_factory.mktemp("server")
    orders_model.save(directory / "model.tuner")
    return directory


@pytest.fixture(scope="module")
def client(directory):
    url = f"sqlite:///{directory}/log.db"
    with run_server(directory / "model.tuner", log=url, learn=False) as client:
        yield client


@pytest.fixture
def log(orders_model, directory):
    with open_log(orders_model, f"sqlite:///{directory}/log.db") as log:
        yield log


def test_predictions_equal_those_of_predict(client, orders_model):
    predictions, expected = post_rows(client, ROWS), tuner.predict(orders_model, REST)
    assert [p["id"] for p in predictions] == REST["order_id"].tolist()
    assert [p["prediction"] for p in predictions] == expected["prediction"].tolist()
    assert_allclose(get_probabilities(predictions), expected.iloc[:, 1:], atol=1e-6)
    respelled = {name.upper(): str(cell) for name, cell in reversed(ROWS[0].items())}
    assert_allclose(
        get_probabilities(post_rows(client, [respelled])), expected.iloc[:1, 1:], atol=1e-6
    )
    assert post_rows(client, []) == []


def test_feedback_counts_outcomes_by_generated_or_given_id(client):
    first, second = post_rows(client, [ROWS[0] | {"order_id": None}, ROWS[1] | {"order_id": "07"}])
    labels = [{"id": first["id"], "label": 1}, {"id": 7, "label": "0"}, {"id": "x", "label": 0}]
    assert second["id"] == "07"
    assert post_labels(client, labels) == {"matched": 2, "duplicate": 0, "unknown": 1}
    assert post_labels(client, labels) == {"matched": 0, "duplicate": 2, "unknown": 1}
    assert post_labels(client, [{"id": 7, "label": 1}])["corrected"] == 1


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ("total", "many"),
        ("total", 10**400),
        ("total", [1]),
        ("placed_at", "2025-13-45"),
        ("placed_at", "2200-01-01"),
        ("order_id", True),
        ("order_id", ""),
        ("order_id", "x" * 501),
        ("region", ...),
    ],
    ids=lambda value: str(value)[:10],
)
def test_bad_row_is_named_and_nothing_is_logged(client, log, column, cell):
    bad = {name: value for name, value in (ROWS[1] | {column: cell}).items() if value is not ...}
    before = log.count_rows()
    response = client.post("/predict", json={"rows": [ROWS[0] | {"order_id": "new"}, bad]})
    assert response.status_code == 422
    assert "row 2" in response.json()["error"]
    assert f"column '{column}'" in response.json()["error"]
    assert log.count_rows() == before


@pytest.mark.parametrize(
    "change",
    [
        {"label": "maybe"},
        {"label": None},
        {"label": "NA"},
        {"id": None},
        {"x": 1},
        {"label_time": "2025-13-45"},
    ],
    ids=str,
)
def test_bad_label_is_named_and_nothing_is_logged(client, log, change):
    post_rows(client, ROWS[:2])
    first, second = (label | {"label_time": "2025-07-01"} for label in LABELS[:2])
    before = log.count_rows()
    response = client.post("/feedback", json={"labels": [first, second | change]})
    assert response.status_code == 422
    assert "row 2" in response.json()["error"]
    assert log.count_rows() == before


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"", 400),
        (b'{"rows": [{"note": "\xff"}]}', 400),
        (b"[" * 100_000, 400),
        (b'{"rows": {}}', 422),
        (b'{"rows": [1]}', 422),
        (b'{"rows": [{"total": NaN}]}', 422),
        (b'{"rows": [], "top": 1}', 422),
        (b'{"rows": [' + b"{}," * MAX_ROWS + b"{}]}", 413),
        ([b" " * MAX_BODY_BYTES, b" "], 413),
    ],
    ids=lambda value: str(value)[:20],
)
def test_rejects_malformed_or_oversized_body(client, body, status):
    response = client.post("/predict", content=body)
    assert (response.status_code, [*response.json()]) == (status, ["error"])


def test_rejects_declared_size_before_the_body_arrives(client):
    with socket.create_connection(("127.0.0.1", client.base_url.port), 60) as connection:
        head = "POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999999999\r\n\r\n"
        connection.sendall(head.encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_status_and_metrics(model_path, log_url):
    with run_server(model_path, log=log_url, learn=False) as client:
        post_rows(client, ROWS[:3])
        post_labels(client, LABELS[:2])
        assert client.get("/status").json() == tuner.status(model_path, log=log_url).to_dict()
        families = text_string_to_metric_families(client.get("/metrics").text)
    samples = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert samples["tuner_request_seconds_count", "/predict", "200"] == 1
    assert samples["tuner_batch_rows_sum",] == 3
    assert samples["tuner_labels_total", "matched"] == 2
    assert samples["tuner_model_version",] == len(FIRST)


def test_regression_has_intervals_and_learns(tmp_path, log_url):
    table, path = FIRST.drop(columns="returned"), tmp_path / "model.tuner"
    model = tuner.run(table, "online-linear", id="order_id", target="total").estimator()
    model.save(path)
    with run_server(path, log=log_url, learn=False, interval=0.8) as client:
        predictions = pd.DataFrame(post_rows(client, ROWS))
        labels = [{"id": row["order_id"], "label": row["total"]} for row in ROWS]
        bad = client.post("/feedback", json={"labels": [labels[0] | {"label": "many"}]})
        assert (bad.status_code, post_labels(client, labels)["matched"]) == (422, len(ROWS))
    assert [*predictions] == ["id", "prediction", "lower", "upper"]
    assert_allclose(predictions[["lower", "upper"]], model.predict_interval(REST, 0.8), rtol=1e-5)
    write_checkpoint(path, log_url, allow_pickle=False)
    tuner.learn(model, REST)
    assert_allclose(tuner.load(path).predict(REST), model.predict(REST), rtol=1e-5)


@pytest.mark.parametrize("kind", ["array", "frame", "dicts"])
def test_serves_and_trains_models_without_an_encoding(tmp_path, log_url, kind):
    table = pd.DataFrame(np.random.default_rng(0).random((60, 2)).round(3))
    table = table if kind == "array" else table.add_prefix("x")
    X = {"array": table.to_numpy(), "frame": table, "dicts": to_rows(table)}[kind]
    model, path = tuner.Online(tuner.NaiveBayes()), tmp_path / "model.tuner"
    model.fit(X, table.iloc[:, 0] > 0.5).save(path)
    with run_server(path, log=log_url, learn=False) as client:
        predictions = post_rows(client, to_rows(table[:5] / 2 + 0.1) + to_rows(table))
        post_labels(client, [{"id": p["id"], "label": True} for p in predictions[:5]])
    assert_allclose(get_probabilities(predictions[5:]), model.predict_proba(X), atol=1e-6)
    write_checkpoint(path, log_url, allow_pickle=False)
    assert tuner.status(path).rows == 65


def test_logged_weights_are_learned(tmp_path, log_url):
    first, rest = (table.assign(cost=1 + table["order_id"] % 5) for table in (FIRST, REST))
    model = tuner.run(first, "online-linear", id="order_id", weight="cost").estimator()
    model.save(path := tmp_path / "model.tuner")
    with run_server(path, log=log_url, learn=False) as client:
        assert client.post("/predict", json={"rows": [ROWS[0] | {"cost": -1}]}).status_code == 422
        post_rows(client, to_rows(rest))
        post_labels(client, LABELS)
    write_checkpoint(path, log_url, allow_pickle=False)
    tuner.learn(model, rest)
    assert_allclose(tuner.load(path).predict_proba(REST), model.predict_proba(REST), atol=1e-6)


def test_stationary_model_serves_without_feedback(tmp_path, log_url):
    model, path = tuner.run(FIRST, "nb").estimator(), tmp_path / "model.tuner"
    model.save(path)
    with run_server(path) as client:
        served = get_probabilities(post_rows(client, ROWS))
        assert client.post("/feedback", json={"labels": LABELS}).status_code == 409
    assert_allclose(served, model.predict_proba(REST), atol=1e-6)
    with pytest.raises(tuner.InputError, match="needs a trained stream model"):
        tuner.serve(path, log=log_url, port=0)


@pytest.mark.parametrize("route", ["/predict", "/feedback", "/status", "/health", "/metrics"])
def test_conforms_to_its_openapi_schema(client, route):
    document = client.get("/openapi.json").json()
    schema = schemathesis.openapi.from_dict(document)
    schema.validate()
    (method,) = document["paths"][route]
    operation, mode_type = schema[route][method], schemathesis.GenerationMode
    modes = [*mode_type] if method == "post" else [mode_type.POSITIVE]
    conformance = [checks.status_code_conformance, checks.response_schema_conformance]

    @settings(max_examples=20, suppress_health_check=list(HealthCheck))
    @given(st.one_of(operation.as_strategy(mode) for mode in modes))
    def check(case):
        case.call_and_validate(
            base_url=str(client.base_url), checks=[not_a_server_error, *conformance]
        )

    check()


def test_schema_requires_the_used_columns(client):
    request = client.get("/openapi.json").json()["paths"]["/predict"]["post"]["requestBody"]
    row = request["content"]["application/json"]["schema"]["properties"]["rows"]["items"]
    assert {*row["required"]} == ROWS[0].keys() - {"order_id"}
