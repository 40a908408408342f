"""`explain` in `POST /predict`."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

import tuner
from tests.server.support import REST, ROWS, post_rows, run_server
from tuner.api.serving import open_log
from tuner.server.payloads import MAX_EXPLAINED_ROWS
from tuner.server.served_model import ServedModel


def test_reasons_equal_those_of_predict(model_path, orders_model, log_url):
    expected = tuner.predict(orders_model, REST[:3], explain=2).to_dict("records")
    with run_server(model_path, log=log_url, learn=False) as client:
        body = client.post("/predict", json={"rows": ROWS[:3], "explain": 2}).json()
        for explain, rows, status in [
            *((count, ROWS[3:4], 422) for count in (0, True, 1.5, "2")),
            (1, [ROWS[3], ROWS[4] | {"total": "many"}], 422),
            (1, ROWS[3:4] * (MAX_EXPLAINED_ROWS + 1), 413),
        ]:
            response = client.post("/predict", json={"rows": rows, "explain": explain})
            assert response.status_code == status
        operation = client.get("/openapi.json").json()["paths"]["/predict"]["post"]
    for prediction, row in zip(body["predictions"], expected, strict=True):
        assert prediction["baseline"] == pytest.approx(row["baseline"], abs=1e-5)
        assert prediction["reasons"] == [
            {
                "column": row[f"reason_{rank}"],
                "contribution": pytest.approx(row[f"contribution_{rank}"], abs=1e-5),
            }
            for rank in (1, 2)
        ]
    request = operation["requestBody"]["content"]["application/json"]["schema"]
    assert "explain" in request["properties"]
    with open_log(orders_model, log_url) as log:
        assert log.count_rows() == (3, 0)


def test_explanation_does_not_block_predictions(model_path, log_url, monkeypatch):
    started, released, explain_rows = Event(), Event(), ServedModel.explain_rows

    def explain_after_release(*arguments):
        started.set()
        assert released.wait(60)
        return explain_rows(*arguments)

    monkeypatch.setattr(ServedModel, "explain_rows", explain_after_release)
    with run_server(model_path, log=log_url, learn=False) as client, ThreadPoolExecutor() as pool:
        response = pool.submit(client.post, "/predict", json={"rows": ROWS[:1], "explain": 1})
        assert started.wait(60)
        assert "reasons" not in post_rows(client, ROWS[1:2])[0]
        released.set()
        assert response.result().status_code == 200
