"""`tuner serve` against River's forest: throughput, latency and memory, with one row a request.

Each measurement ends after TUNER_REQUESTS requests or TUNER_SECONDS seconds. TUNER_MODELS names
tuner's models, separated by commas. The load is a closed loop on loopback.
"""

import asyncio
import json
import os
import pickle
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil
from river.forest import ARFClassifier

import tuner
from tuner.reporting.tables import Table

MODELS = os.environ.get("TUNER_MODELS", "online-linear,online-forest").split(",")
MAX_SECONDS = float(os.environ.get("TUNER_SECONDS", 0))
MAX_REQUESTS = int(os.environ.get("TUNER_REQUESTS", 0))
CONNECTION_COUNT, TRAINING_ROWS, FEATURE_COUNT = 64, 5_000, 10


def make_table(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, FEATURE_COUNT)).round(4)
    margin = X[:, 0] + X[:, 1] * X[:, 2] + np.abs(X[:, 3]) - 0.8 + rng.logistic(0, 0.3, n_rows)
    return pd.DataFrame(X).add_prefix("x").assign(label=np.where(margin > 0, "yes", "no"))


def measure_throughput():
    table, rows = make_table(TRAINING_ROWS, seed=0), []
    forest = ARFClassifier(seed=0)
    for record in table.to_dict("records"):
        label = record.pop("label")
        forest.learn_one(record, label)
    estimators = {name: tuner.run(table, name).estimator() for name in MODELS}
    limits = MAX_REQUESTS or 200_000, MAX_SECONDS or 10
    for has_feedback in (False, True):
        servers = {"River's forest": start_peer(forest)}
        for name, estimator in estimators.items():
            if not has_feedback:
                servers[name] = start_tuner(estimator, has_log=False)
            servers[f"{name} --log"] = start_tuner(estimator, has_log=True)
        peer_rate = None
        for name, server in servers.items():
            with server as (_, port):
                load = LoadGenerator(port, has_feedback)
                load.run(*(limit / 5 for limit in limits))  # Warm-up.
                rate, latencies = load.run(*limits)
            peer_rate = peer_rate or rate
            figures = [f"{1000 * seconds:.1f}" for seconds in np.quantile(latencies, [0.5, 0.99])]
            traffic = "a label for each row" if has_feedback else "none"
            rows.append([traffic, name, f"{rate:,.0f}", f"{rate / peer_rate:.2f}", *figures])
    columns = ["feedback", "server", "requests/s", "ratio", "/predict p50, ms", "p99, ms"]
    yield Table(f"One row a request, on {CONNECTION_COUNT} connections", columns, rows)


def measure_memory():
    estimator, rows = tuner.run(make_table(TRAINING_ROWS, seed=0), MODELS[0]).estimator(), []
    for has_feedback in (False, True):
        with start_tuner(estimator, has_log=has_feedback) as (process, port):
            load = LoadGenerator(port, has_feedback)
            for _ in range(5):
                load.run((MAX_REQUESTS or 1_000_000) / 5, (MAX_SECONDS or 900) / 5)
                sizes = [
                    sum(p.memory_info().rss for p in ps) for ps in ([process], process.children())
                ]
                figures = [f"{size / 2**20:.0f}" for size in sizes]
                rows.append(["yes" if has_feedback else "no", f"{load.n_requests:,}", *figures])
    columns = ["log and feedback", "requests", "server, MiB", "learner, MiB"]
    yield Table(f"Resident memory of {MODELS[0]}", columns, rows)


@contextmanager
def start_tuner(estimator, has_log):
    with TemporaryDirectory() as directory:
        estimator.save(path := Path(directory, "model.tuner"))
        log = ["--log", f"sqlite:///{directory}/predictions.db"] * has_log
        with start_server("tuner", "serve", path, "--port", "0", *log) as server:
            yield server


@contextmanager
def start_peer(forest):
    with TemporaryDirectory() as directory:
        (path := Path(directory, "forest.pkl")).write_bytes(pickle.dumps(forest))
        with start_server("benchmarks.peers.river_server", path) as server:
            yield server


@contextmanager
def start_server(*arguments):
    """Yield the process and its port."""
    command = [sys.executable, "-m", *arguments]
    environment = os.environ | {"TUNER_TOKEN": ""}
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            if not (match := re.search(r"127.0.0.1:(\d+)$", line := process.stderr.readline())):
                raise RuntimeError(f"The server did not start: {line}")
            yield process, int(match[1])
        finally:
            process.terminate()
            sys.stderr.write(process.communicate()[1])


class LoadGenerator:
    """Writes HTTP to sockets directly, since a client library costs more than either server."""

    def __init__(self, port, has_feedback):
        self.n_requests, self._port, self._has_feedback = 0, port, has_feedback
        table = make_table(20_000, seed=1)
        self._labels = table.pop("label").tolist()
        self._cells = [json.dumps(record)[1:] for record in table.to_dict("records")]
        self._ids = count()

    def run(self, max_requests, max_seconds):
        """Return the requests a second, and the seconds of each /predict."""
        first, started, latencies = self.n_requests, time.perf_counter(), []

        async def run_client():
            streams = await asyncio.open_connection("127.0.0.1", self._port)
            while self.n_requests - first < max_requests:
                if (sent := time.perf_counter()) - started > max_seconds:
                    break
                index = (row_id := next(self._ids)) % len(self._labels)
                row = f'{{"id": {row_id}, {self._cells[index]}'
                await self._post(*streams, "/predict", f'{{"rows": [{row}]}}', b'"prediction"')
                latencies.append(time.perf_counter() - sent)
                if self._has_feedback:
                    body = f'{{"labels": [{{"id": {row_id}, "label": "{self._labels[index]}"}}]}}'
                    await self._post(*streams, "/feedback", body, b'"matched":1')
            streams[1].close()

        async def run_clients():
            await asyncio.gather(*(run_client() for _ in range(CONNECTION_COUNT)))

        asyncio.run(run_clients())
        return (self.n_requests - first) / (time.perf_counter() - started), latencies

    async def _post(self, reader, writer, route, body, expected):
        head = f"POST {route} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n"
        writer.write((head + body).encode())
        async with asyncio.timeout(60):
            headers = await reader.readuntil(b"\r\n\r\n")
            response = await reader.readexactly(int(re.search(rb"length: (\d+)", headers)[1]))
        if expected not in response:
            raise RuntimeError(f"{route} returned {response!r}.")
        self.n_requests += 1
