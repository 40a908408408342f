"""Data, and servers in a thread or a process, for the server's tests."""

import json
import re
from contextlib import contextmanager
from threading import Thread

import httpx

from tests.support.orders import make_orders
from tests.support.processes import start_command
from tuner.server.application import build_application
from tuner.server.serve import bind_socket, build_server

ORDERS = make_orders(900, 30)
FIRST, REST = ORDERS[:800], ORDERS[800:]


def to_rows(table):
    return json.loads(table.to_json(orient="records", date_format="iso"))


ROWS = to_rows(REST.drop(columns="returned"))
LABELS = to_rows(REST[["order_id", "returned"]].set_axis(["id", "label"], axis="columns"))


def open_client(port):
    return httpx.Client(
        base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False, verify=False
    )


@contextmanager
def run_server(path, **options):
    """Yield a client of a server in a thread."""
    server = build_server(build_application(path, **options))
    with bind_socket("127.0.0.1", 0) as listener:
        port, thread = listener.getsockname()[1], Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            with open_client(port) as client:
                client.get("/health")
                yield client
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def run_command(path, *arguments):
    """Yield the process of `tuner serve`, and a client."""
    with start_command("serve", path, "--port", 0, *arguments) as process:
        try:
            line = process.stderr.readline()
            with open_client(re.search(r"http://127.0.0.1:(\d+)$", line)[1]) as client:
                yield process, client
        finally:
            process.kill()


def post_rows(client, rows):
    response = client.post("/predict", json={"rows": rows})
    assert response.status_code == 200, response.text
    return response.json()["predictions"]


def post_labels(client, labels):
    response = client.post("/feedback", json={"labels": labels})
    assert response.status_code == 200, response.text
    return response.json()


def get_probabilities(predictions):
    return [[*prediction["probabilities"].values()] for prediction in predictions]


def get_health(client):
    return client.get("/health").json()
