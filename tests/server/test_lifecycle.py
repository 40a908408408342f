"""Reloading, checkpoints, crashes and several servers."""

import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from copy import deepcopy
from threading import Event

import psutil
import pytest
from numpy.testing import assert_allclose

import tuner
from tests.server.support import (
    FIRST,
    LABELS,
    REST,
    ROWS,
    get_health,
    get_probabilities,
    post_labels,
    post_rows,
    run_command,
    run_server,
)
from tests.support.processes import wait_until
from tuner.server import learner


@pytest.fixture(scope="module")
def updated_model(orders_model):
    tuner.learn(model := deepcopy(orders_model), REST)
    return model


def wait_for_version(client, n_rows):
    wait_until(lambda: get_health(client)["model_version"] == len(FIRST) + n_rows)


def is_refusing(port):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) != 0


def test_swap_fails_no_request_and_damaged_file_keeps_the_model(
    model_path, orders_model, updated_model
):
    stopping, messages = Event(), []
    with run_server(model_path, notify=messages.append) as client, ThreadPoolExecutor(2) as pool:

        def send_requests():
            while not stopping.wait(0.005):
                post_rows(client, ROWS[:1])

        senders = [pool.submit(send_requests) for _ in range(2)]
        try:
            model_path.write_bytes(model_path.read_bytes()[:500])
            wait_until(lambda: "damaged" in get_health(client)["errors"].get("reload", ""))
            before = get_probabilities(post_rows(client, ROWS))
            updated_model.save(model_path)
            wait_for_version(client, len(REST))
            wait_until(lambda: not get_health(client)["errors"])
            after = get_probabilities(post_rows(client, ROWS))
        finally:
            stopping.set()
        for sender in senders:
            sender.result()
    assert "previous model is still serving" in messages[0]
    assert_allclose(before, orders_model.predict_proba(REST), atol=1e-6)
    assert_allclose(after, updated_model.predict_proba(REST), atol=1e-6)


def test_checkpoint_keeps_a_model_that_was_moved_in_meanwhile(model_path, log_url, monkeypatch):
    with run_server(model_path, log=log_url, learn=False) as client:
        post_rows(client, ROWS)
        post_labels(client, LABELS)
    (replacement := model_path.with_name("new")).write_bytes(b"new")
    learn = learner.learn_logged_labels

    def replace_and_learn(*arguments):
        replacement.replace(model_path)
        return learn(*arguments)

    monkeypatch.setattr(learner, "learn_logged_labels", replace_and_learn)
    learner.write_checkpoint(model_path, log_url, allow_pickle=False)
    assert model_path.read_bytes() == b"new"


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_feedback_survives_kill_and_sigterm_drains(model_path, log_url, updated_model):
    with run_command(model_path, "--log", log_url, "--checkpoint-seconds", 0.05) as (
        process,
        client,
    ):
        post_rows(client, ROWS[:30])
        post_labels(client, LABELS[:30])
        wait_for_version(client, 30)
        (child,) = psutil.Process(process.pid).children()
        child.suspend()  # As in an endless refit.
        try:
            post_rows(client, ROWS[30:60])
            assert post_labels(client, LABELS[30:60])["matched"] == 30
            post_rows(client, ROWS[60:])
        finally:
            process.kill()
            child.kill()
    assert tuner.status(model_path).rows == len(FIRST) + 30

    with run_command(model_path, "--log", log_url, "--checkpoint-seconds", 999) as (
        process,
        client,
    ):
        body, port = json.dumps({"labels": LABELS}).encode(), client.base_url.port
        head = f"POST /feedback HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
        with socket.create_connection(("127.0.0.1", port), 120) as connection:
            connection.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
            assert b"100 Continue" in connection.recv(100)
            process.send_signal(signal.SIGTERM)
            wait_until(lambda: is_refusing(port))
            connection.sendall(body)
            with connection.makefile("rb") as response:
                assert response.read().endswith(b'{"matched":40,"duplicate":60,"unknown":0}')
        assert (process.communicate(timeout=120), process.returncode) == (("", ""), 0)
    assert tuner.status(model_path).rows == len(FIRST) + len(REST)
    expected = updated_model.predict_proba(REST)
    assert_allclose(tuner.load(model_path).predict_proba(REST), expected, atol=1e-6)


def test_servers_share_a_postgres_log_with_one_learner(model_path, postgres, updated_model):
    options = {"log": postgres.create_database(), "checkpoint_seconds": 0.05}
    with ExitStack() as stack:
        first = stack.enter_context(run_server(model_path, **options))
        wait_until(lambda: get_health(first)["is_learner"])
        with run_server(model_path, **options) as second:
            post_rows(first, ROWS[::2])
            post_rows(second, ROWS[1::2])
            assert post_labels(second, LABELS)["matched"] == len(LABELS)
            assert post_labels(first, LABELS)["duplicate"] == len(LABELS)
            wait_for_version(second, len(REST))
            assert not get_health(second)["is_learner"]
            stack.close()
            wait_until(lambda: get_health(second)["is_learner"])
            served = get_probabilities(post_rows(second, ROWS))
    assert_allclose(served, updated_model.predict_proba(REST), atol=1e-6)
