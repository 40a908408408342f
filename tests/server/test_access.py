"""Loopback, the bearer token, and the Host and Origin checks."""

import json
import subprocess
import sys

import pytest

import tuner
from tests.server.support import run_server
from tests.support.processes import ISOLATED

# Runs in a network namespace. Prints the statuses, and the heavy libraries that were imported.
REMOTE_CLIENT = """
import json, os, subprocess, sys, threading, httpx
from tuner.server.serve import bind_socket, build_application, build_server
subprocess.run("ip address add 10.9.8.7/32 dev lo".split(), check=True)
without_token = build_application(sys.argv[1])
os.environ["TUNER_TOKEN"] = "secret"
statuses = []
for application, header_sets in [
    (without_token, [{"Host": "localhost"}]),
    (build_application(sys.argv[1], log=sys.argv[2]), [{}, {"Authorization": "Bearer secret"}]),
]:
    listener = bind_socket("0.0.0.0", 0)
    url = f"http://10.9.8.7:{listener.getsockname()[1]}/status"
    threading.Thread(target=build_server(application).run, args=[[listener]], daemon=True).start()
    for headers in header_sets:
        statuses.append(httpx.get(url, headers=headers, timeout=60, trust_env=False).status_code)
print(json.dumps([statuses, [*sys.modules.keys() & {"ray", "optuna", "matplotlib"}]]))
"""


def test_remote_client_needs_the_token_and_imports_stay_light(model_path, log_url, isolation):
    command = [*ISOLATED, sys.executable, "-c", REMOTE_CLIENT, model_path, log_url]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=300).stdout
    assert json.loads(output) == [[403, 401, 200], []]


def test_other_host_needs_a_token(model_path, cli, monkeypatch):
    monkeypatch.setenv("TUNER_TOKEN", " ")
    monkeypatch.delattr("socket.create_server")  # A broken check must not listen.
    assert "TUNER_TOKEN" in cli("serve", model_path, "--host", "0.0.0.0", status=2).err


def test_checks_host_and_origin(model_path):
    refused = {"Host": "rebound.example"}, {"Origin": "null"}, {"Sec-Fetch-Site": "cross-site"}
    with run_server(model_path) as client:
        accepted = {"Host": "localhost:1"}, {"Origin": str(client.base_url)}
        statuses = [
            client.post("/predict", json={"rows": []}, headers=headers).status_code
            for headers in refused + accepted
        ]
    assert statuses == [403, 403, 403, 200, 200]


def test_token_protects_every_endpoint(model_path, monkeypatch):
    monkeypatch.setenv("TUNER_TOKEN", "secret")
    with run_server(model_path) as client:
        schema = client.get("/openapi.json", headers={"Authorization": "bearer secret"}).json()
        for route, (method,) in (schema["paths"] | {"/openapi.json": ["get"]}).items():
            for value in (b"", b"Bearer secre", b"Basic secret", b"Bearer \xff"):
                response = client.request(method, route, headers={"Authorization": value})
                assert response.status_code == 401


@pytest.mark.parametrize(
    "options", [{"port": 70_000}, {"interval": 1}, {"checkpoint_seconds": 0}, {"log": ""}], ids=str
)
def test_rejects_invalid_option(model_path, options):
    with pytest.raises(tuner.InputError, match=next(iter(options))):
        tuner.serve(model_path, **{"port": 0} | options)
