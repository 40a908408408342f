"""What searches find within their budgets, through the command, on two cores."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import pyarrow as pa
from pyarrow import csv

from benchmarks.timing import (
    compute_search_seconds,
    deduplicate_passes,
    read_best_single_score,
    read_trials,
    run_optimize,
)
from tests.support import processes
from tuner.reporting.summaries import format_params
from tuner.reporting.tables import Table

SEEDS = range(5)
GOOD_SVM = 0.974
LARGE_ROWS, LARGE_COLUMNS = 5_000_000, 20


class PeakMemory:
    """Samples this process's descendants. Shared pages count once, but fully for a worker."""

    def __enter__(self):
        self.bytes, self.worker_bytes, self._done = 0, 0, threading.Event()
        self._thread = threading.Thread(target=self._sample)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()

    def _sample(self):
        while not self._done.wait(0.5):
            with suppress(psutil.Error):
                descendants = psutil.Process().children(recursive=True)
                self.bytes = max(self.bytes, sum(p.memory_full_info().pss for p in descendants))
                for process in descendants:
                    if "".join(process.cmdline()).startswith("ray::"):
                        self.worker_bytes = max(self.worker_bytes, process.memory_info().rss)


def _run_search(title, *arguments):
    with TemporaryDirectory() as directory:
        with PeakMemory() as peak:
            seconds, studies = run_optimize(directory, *arguments, "--workers", 2)
        time_ratios = [
            trial.seconds / trial.attributes["predicted_seconds"]
            for study in studies
            for trial in deduplicate_passes(read_trials(directory, study["name"]))
            if trial.state == "COMPLETE"
        ]
        within = np.mean([0.5 < ratio < 2 for ratio in time_ratios])
        keys = ["complete", "pruned", "failed", "best_value", "held_out", "best_seconds"]
        studies.sort(key=lambda study: -(study["best_value"] or 0))
        rows = [
            [s["model"], *map(s.get, keys), format_params(s["best_params"] or {})] for s in studies
        ]
        notes = [f"{seconds:.0f} s, {peak.bytes / 1e9:.2f} GB; {within:.0%} predicted within 2×."]
        if archive_directory := os.environ.get("TUNER_KEEP_STUDIES"):
            Path(directory, "storage/studies.db").rename(Path(archive_directory, f"{title}.db"))
    return Table(title, ["model", *keys, "parameters"], rows, notes)


def measure_default():
    yield _run_search("default", "mnist-abrupt")


def measure_srbm():
    yield _run_search("sea-srbm", "mnist-abrupt", "--model", "sea-srbm")


def measure_all_models():
    yield _run_search("all", "mnist-abrupt", "--model", "all", "--timeout", "15m")


def measure_covtype():
    path = Path(os.environ["TUNER_TEST_DATA"], "streams", "covtype_whole.csv.gz").resolve()
    yield _run_search("covtype", path, "--metric", "accuracy")


def measure_large():
    """A turning plane, an interaction and 5% noise, so that no one kind of model has it all."""
    with TemporaryDirectory() as directory:
        rng = np.random.default_rng(0)
        X = rng.standard_normal((LARGE_COLUMNS, LARGE_ROWS), np.float32).round(3)
        angle = np.linspace(0, 4 * np.pi, LARGE_ROWS)
        rule = X[0] * np.cos(angle) + X[1] * np.sin(angle) + X[2] * X[3] > 0
        columns = {f"x{index}": column for index, column in enumerate(X)}
        columns["label"] = (rule ^ (rng.random(LARGE_ROWS) < 0.05)).astype(np.int8)
        csv.write_csv(pa.table(columns), path := Path(directory, "large.csv"))
        del X, columns
        yield _run_search("large", path)


def measure_fresh():
    """With an empty cache of kernels, as after installing."""
    elec = Path(os.environ["TUNER_TEST_DATA"], "suite", "elec.csv.gz").resolve()
    rows = [
        [Path(source).name, round(_time_first_trial(source), 1)]
        for source in ("mnist-abrupt", elec)
    ]
    yield Table("fresh", ["stream", "seconds to the first finished trial"], rows)


def _time_first_trial(source):
    with TemporaryDirectory() as directory:
        started, environment = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": directory}
        search = processes.start_command("optimize", source, cwd=directory, env=environment)
        try:
            processes.wait_until(lambda: read_best_single_score(directory))
            return time.perf_counter() - started
        finally:
            search.terminate()
            search.communicate()


def measure_pruning():
    rows = []
    for seed in SEEDS:
        rows.append([seed])
        for options in ([], ["--no-prune"]):
            with TemporaryDirectory() as directory:
                options += [
                    "--model",
                    "sea-svm",
                    "--timeout",
                    "45s",
                    "--seed",
                    seed,
                    "--workers",
                    2,
                ]
                _, (study,) = run_optimize(directory, "mnist-abrupt", *options)
                rows[-1] += [study["best_value"], compute_search_seconds(directory, GOOD_SVM)]
    columns = ["seed", "best", f"seconds to {GOOD_SVM}", "best, --no-prune", "seconds, --no-prune"]
    yield Table("45 seconds of sea-svm", columns, rows)
