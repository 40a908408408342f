import json
from contextlib import closing
from http.client import HTTPConnection

import optuna
import pytest

from tests.support.dashboard import serve_dashboard
from tuner.core.errors import InputError


@pytest.fixture
def storage(sqlite):
    storage = optuna.storages.RDBStorage(sqlite)
    optuna.create_study(storage=storage, study_name="kept")
    yield storage
    storage.engine.dispose()


@pytest.fixture
def server(storage, sqlite):
    with serve_dashboard(sqlite) as server:
        yield server


def send_request(server, method, path, headers):
    with closing(HTTPConnection("127.0.0.1", server.server_port, timeout=30)) as connection:
        body = "{}" if method == "DELETE" else None
        connection.request(method, path, body, {"Content-Type": "application/json", **headers})
        response = connection.getresponse()
        return response.status, response.read()


@pytest.mark.parametrize("host", ["localhost:9999", "LOCALHOST", "127.0.0.1:80", "[::1]:8080"])
def test_serves_any_loopback_name_quietly(server, host, capfd):
    _, body = send_request(server, "GET", "/api/studies", {"Host": host})
    assert json.loads(body)["study_summaries"][0]["study_name"] == "kept"
    assert server.server_address[0] == "127.0.0.1"
    assert "GET" not in capfd.readouterr().err


def test_allows_same_origin_delete(server, storage):
    same_origin = {
        "Host": "localhost:1",
        "Origin": "http://localhost:1",
        "Sec-Fetch-Site": "same-origin",
    }
    send_request(server, "DELETE", "/api/studies/1", same_origin)
    assert storage.get_all_studies() == []


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "site.example", "Origin": "http://site.example"},
        {"Host": "localhost.site.example"},
        {"Host": "127.0.0.1.site.example:80"},
        {"Host": ""},
        {"Origin": "http://site.example"},
        {"Origin": "null"},
        {"Host": "localhost:1", "Origin": "http://localhost:2"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
    ],
)
def test_rejects_cross_site_delete(server, storage, headers):
    assert send_request(server, "DELETE", "/api/studies/1", headers)[0] == 403
    assert len(storage.get_all_studies()) == 1


@pytest.mark.parametrize(("use", "status"), [("document", 200), ("iframe", 403), ("empty", 403)])
def test_allows_only_cross_site_navigation(server, use, status):
    headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": use}
    assert send_request(server, "GET", "/dashboard", headers)[0] == status


def test_rejects_busy_and_invalid_ports(server, sqlite):
    for port in (server.server_port, 70000):
        with pytest.raises(InputError, match=f"{port}.*port="), serve_dashboard(sqlite, port):
            pass


def test_serves_external_study_unchanged(server, storage):
    study = optuna.load_study(storage=storage, study_name="kept")
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=4)
    detail = json.loads(send_request(server, "GET", "/api/studies/1", {})[1])
    assert (detail["note"]["body"], len(detail["trials"])) == ("", 4)
    result = json.loads(send_request(server, "GET", "/api/studies/1/param_importances", {})[1])
    assert [bar["name"] for bar in result["param_importances"][0]] == ["x"]
    assert send_request(server, "GET", "/api/studies/2", {})[0] == 404
