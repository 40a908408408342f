"""Our stream regressors beside River's and CapyMOA's, on the same rows and label schedule.

TUNER_TEST_DATA is the directory that holds tables/index.tsv. TUNER_TABLES names some of the tables,
and TUNER_ROWS limits the rows of each (default 3000; 0 for all). With TUNER_TIMEOUT, such as
2m, the winner of a search of that duration joins our untuned models.
"""

import os
import sys
from functools import partial
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd

import tuner
from benchmarks.peers import regressors
from benchmarks.suite import get_data_path
from benchmarks.timing import time_call
from tuner.estimators.model_spec import ModelSpec
from tuner.evaluation.open_problem import open_problem
from tuner.reporting.tables import Table

MODELS = ("online-linear", "online-knn", "online-forest", "gf-boost")
DEFAULT_ROW_COUNT, MIN_TIMESTAMP_COUNT = 3000, 50
MAX_ERROR_RATIO, MIN_SPEEDUP, COVERAGE_RANGE = 0.5, 2, "88% to 92%"


class Measurement(NamedTuple):
    name: str
    searched_rmse: float
    held_out_rmse: float
    seconds: float
    coverage: str | None = None


def measure():
    index = pd.read_csv(get_data_path("tables/index.tsv"), sep="\t", index_col="name")
    names = os.environ.get("TUNER_TABLES", "").split() or index.index[index.task == "regression"]
    n_rows, summary = int(os.environ.get("TUNER_ROWS", DEFAULT_ROW_COUNT)) or None, []
    for name, entry in index.loc[names].iterrows():
        frame = _read_table(name, entry, n_rows)
        options = {"target": entry.target, "time": entry.time_column, "task": "regression"}
        options["label_delay"] = entry.label_delay
        problem = open_problem(frame, [ModelSpec(MODELS[0])], **options)
        ours, peers = list(_measure_tuner(frame, options)), list(_measure_peers(frame, problem))
        columns = ["model", "searched RMSE", "held-out RMSE", "seconds", "coverage"]
        yield Table(f"{name}, {len(frame):,} rows", columns, ours + peers)
        best = min(ours, key=lambda result: result.searched_rmse)
        peer = min(peers, key=lambda result: result.held_out_rmse)
        ratios = (best.held_out_rmse / peer.held_out_rmse) ** 2, peer.seconds / best.seconds
        summary.append([name, best.name, peer.name, *(f"{r:.2f}" for r in ratios), best.coverage])
    summary.append(["goal", "", "", f"< {MAX_ERROR_RATIO}", f"> {MIN_SPEEDUP}", COVERAGE_RANGE])
    columns = ["table", "ours", "best peer", "squared error ratio", "speedup", "90% coverage"]
    note = (
        "Ours is selected on the searched rows, and the peer on the held-out ones. Peers are "
        "untuned, and get standardized columns, calendar fields and target, but no target lags. "
        "Our time includes the prediction intervals."
    )
    yield Table("regression", columns, summary, [note])


def _read_table(name, entry, n_rows):
    """Keep the first rows or, if those span too few timestamps, the first entities' rows."""
    frame = pd.read_csv(get_data_path(f"tables/{name}.csv.gz"))
    frame = frame.sort_values(entry.time_column, kind="stable")
    if frame[entry.time_column][:n_rows].nunique() < MIN_TIMESTAMP_COUNT:
        frame = frame.sort_values(entry.entity_columns.split(","), kind="stable")
    return frame[:n_rows].sort_values(entry.time_column, kind="stable", ignore_index=True)


def _measure_tuner(frame, options):
    contenders = {name: {"model": name} for name in MODELS}
    if timeout := os.environ.get("TUNER_TIMEOUT"):
        with TemporaryDirectory() as directory:
            storage = f"sqlite:///{directory}/studies.db"
            search = tuner.optimize(frame, timeout=timeout, storage=storage, **options)
        contenders[f"tuned {search.best.model}"] = {"config": search}
    for name, contender in contenders.items():
        # The first run may load kernels.
        runs = [tuner.run(frame, **contender, **options) for _ in range(2)]
        run = min(runs, key=lambda run: run.seconds)
        coverage = run.coverage and f"{run.coverage.fraction:.1%}"
        yield Measurement(name, run.searched, run.held_out, run.seconds, coverage)


def _measure_peers(frame, problem):
    stream, seen = problem.stream, slice(problem.searched.stop)
    assert np.array_equal(frame[stream.selection.target], stream.y)
    X = _encode_features(frame, stream)
    X = np.nan_to_num((X - X[seen].mean()) / X[seen].std().replace(0, 1))
    mean, scale = stream.y[seen].mean(), stream.y[seen].std()
    label_counts = problem.compute_label_counts(stream).tolist()
    for name, (predict, learn) in regressors.iter_peers(X, (stream.y - mean) / scale):
        seconds, scores = time_call(partial(_run_prequential, predict, learn, label_counts))
        # A peer without a finite prediction gets the mean.
        errors = mean + scale * np.where(np.isfinite(scores), scores, 0) - stream.y
        rmse = [np.sqrt(np.mean(errors[r] ** 2)) for r in (problem.searched, problem.held_out)]
        print(f"{name}: RMSE {rmse[1]:.4g} in {seconds:.1f} s", file=sys.stderr, flush=True)
        yield Measurement(name, *rmse, seconds)


def _encode_features(frame, stream):
    """Return numbers as they are, text as ordinal codes, and the time as calendar fields."""
    features = frame.drop(columns=[stream.selection.target, stream.selection.time])
    for name in features.select_dtypes(exclude=["number", "bool"]):
        features[name] = pd.factorize(features[name])[0]
    times = pd.DatetimeIndex(stream.times)
    return features.assign(
        time_of_day=times.hour + times.minute / 60,
        day_of_week=times.dayofweek,
        day_of_year=times.dayofyear,
    ).astype(float)


def _run_prequential(predict, learn, label_counts):
    """Predict each row after learning the first `label_counts[row]` rows."""
    predictions, n_learned = np.empty(len(label_counts)), 0
    for row, label_count in enumerate(label_counts):
        for labeled_row in range(n_learned, label_count):
            learn(labeled_row)
        predictions[row], n_learned = predict(row), label_count
    return predictions
