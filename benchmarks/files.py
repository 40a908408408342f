"""A million-row CSV up to its first trial, and a deployed model row by row beside River."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from pyarrow import csv
from river.forest import ARFClassifier

import tuner
from benchmarks.ratio import Ratio
from benchmarks.searches import PeakMemory
from benchmarks.timing import time_call
from tests.support import processes
from tests.support.samples import make_sales_table
from tuner.reporting.export import format_export
from tuner.reporting.tables import Table

ROWS, COLUMNS = 1_000_000, 50


def measure_first_trial(directory):
    X = np.random.default_rng(0).normal(size=(COLUMNS, ROWS)).round(6)
    columns = {f"x{index}": column for index, column in enumerate(X)}
    csv.write_csv(
        pa.table(columns | {"label": (X[0] + X[1] > 0).astype(int)}), directory / "big.csv"
    )
    storage = f"sqlite:///{directory}/big.db"
    with PeakMemory() as peak:
        started = time.perf_counter()
        search = processes.start_command("optimize", directory / "big.csv", "--storage", storage)
        processes.wait_until(lambda: processes.read_trials(storage))
        seconds, memory = time.perf_counter() - started, peak.bytes
        processes.wait_until(lambda: processes.read_trial_states(storage)["COMPLETE"])
        search.terminate()
        search.communicate()
    rows = [
        ["seconds to the first trial", round(seconds, 1)],
        ["peak memory until then, all processes, × the float64 data", round(memory / X.nbytes, 2)],
        ["the same until a trial is complete", round(peak.bytes / X.nbytes, 2)],
    ]
    return Table(f"A CSV of {ROWS:,} × {COLUMNS}", ["", "value"], rows)


def measure_single_rows(directory):
    table = make_sales_table(5000).drop(columns=["day", "customer"]).dropna()
    labels = table.pop("churned").tolist()
    records = table.to_dict("records")

    def run_prequential(predict, learn, first=0):
        n_correct = 0
        for index, (record, label) in enumerate(zip(records, labels, strict=True)):
            n_correct += index >= first and predict(record) == label
            learn(record, label)
        return n_correct / len(labels)

    forest = ARFClassifier(seed=0, nominal_attributes=["plan"])
    peer_seconds, peer_accuracy = time_call(
        lambda: run_prequential(forest.predict_one, forest.learn_one)
    )
    for name in ("gf-svm", "dwm-mlp", "dwm-nb"):
        result = tuner.optimize(
            (table, labels), name, trials=1, storage=f"sqlite:///{directory}/a.db"
        )
        (directory / "best.toml").write_text(format_export([result.configuration], "toml"))
        tuner.load(directory / "best.toml").fit(table[:200], labels[:200]).predict(table[:1])
        model = tuner.load(directory / "best.toml")
        seconds, accuracy = time_call(
            lambda model=model: run_prequential(
                lambda row: model.predict(row)[0],
                lambda row, label: model.partial_fit(row, [label]),
                model.batch_size,
            )
        )
        note = f"{1e6 * seconds / len(labels):.0f} µs a row; "
        note += f"accuracy {accuracy:.2%}, peer {peer_accuracy:.2%}"
        yield Ratio(f"{name} row by row", "River's forest", seconds, peer_seconds, 2, note)


def measure():
    with TemporaryDirectory() as directory:
        yield measure_first_trial(Path(directory))
        yield from measure_single_rows(Path(directory))
