"""Default searches on standard streams, beside the best stream learners' held-out scores.

TUNER_STREAMS names some of the streams, such as "elec noaa"; TUNER_OPTIONS adds to each command.
Each winner is exported to benchmarks/results/SECTION/STREAM.toml.
"""

import os
import shlex
import sys
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import pandas as pd

import tuner
from benchmarks.searches import PeakMemory
from benchmarks.timing import run_optimize_json
from tuner.reporting.tables import Table, format_cell

RESULTS = Path(__file__).parent / "results"
DELAY, CREDIT_DELAY = 200, 2000
# One stream that is nearly solved must not carry the mean.
MIN_ERROR_RATIO = 0.25
# scikit-learn's untuned boosting, refitted every 5,000 rows: ROC AUC and log loss.
BOOSTING_ON_CREDIT = 0.8675, 0.1769
COSTS = ["wall, s", "largest worker, MB"]


def get_data_path(name):
    return Path(os.environ["TUNER_TEST_DATA"], name).resolve()


def read_peer_results():
    """Return a row for each chosen stream, with its `path`."""
    table = pd.read_csv(get_data_path("suite/peers.tsv"), sep="\t", index_col="stream")
    table["path"] = [get_data_path(f"suite/{name}.csv.gz") for name in table.index]
    return table.loc[os.environ.get("TUNER_STREAMS", "").split() or table.index]


def get_fixed_params(stream):
    """Where labels repeat in a fixed order, the latest labels or rows leak the next one."""
    return {"label_lags": 0, "moving_average": 0} if stream.labels_cycle == "yes" else {}


def measure_undelayed():
    yield _compare_with_peers("suite", "best_peer")


def measure_delayed():
    yield _compare_with_peers("suite-delayed", f"best_peer_delay_{DELAY}", "--label-delay", DELAY)


def measure_credit():
    path, export = get_data_path("streams/gmsc.arff.gz"), RESULTS / "credit/gmsc.toml"
    winner, costs = _run_search(path, export, "--label-delay", CREDIT_DELAY, "--metric", "roc-auc")
    loss = tuner.run(path, config=export, metric="log-loss")
    rows = [
        [winner["model"], winner["held_out"], loss.held_out, *costs],
        ["boosting, refitted every 5,000 rows", *BOOSTING_ON_CREDIT, None, None],
    ]
    notes = [f"Log loss of the baseline {name}: {x:.4f}." for name, x in loss.baselines.items()]
    yield Table("credit", ["winner", "ROC AUC", "log loss", *COSTS], rows, notes)


def _run_search(path, export, *options):
    options = [*options, "--workers", 2, *shlex.split(os.environ.get("TUNER_OPTIONS", ""))]
    export.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as directory:
        with PeakMemory() as peak:
            seconds, result = run_optimize_json(directory, path, *options)
        tuner.export(result["best"], export, storage=f"sqlite:///{directory}/storage/studies.db")
        if archive_directory := os.environ.get("TUNER_KEEP_STUDIES"):
            name = f"{export.parent.name}-{export.stem}.db"
            Path(directory, "storage/studies.db").rename(Path(archive_directory, name))
    winner = next(study for study in result["studies"] if study["name"] == result["best"])
    if winner["held_out"] is None:
        winner["held_out"] = tuner.run(path, config=export).held_out
        winner["model"] += " (not confirmed in time)"
    return winner, [round(seconds), round(peak.worker_bytes / 1e6)]


def _compare_with_peers(section, column, *options):
    rows, ratios = [], []
    for name, stream in read_peer_results().dropna(subset=column).iterrows():
        fixed_args = [f"--set={key}={value}" for key, value in get_fixed_params(stream).items()]
        export = RESULTS / section / f"{name}.toml"
        winner, costs = _run_search(
            stream.path, export, "--metric", "accuracy", *options, *fixed_args
        )
        accuracy, peer = winner["held_out"], stream[column] / 100
        ratios.append(max((1 - accuracy) / (1 - peer), MIN_ERROR_RATIO))
        rows.append([name, winner["model"], accuracy, peer, f"{ratios[-1]:.2f}", *costs])
        print(*map(format_cell, rows[-1]), sep=" | ", file=sys.stderr, flush=True)
    columns = ["stream", "winner", "held out", "best peer", "error ratio", *COSTS]
    note = f"Geometric mean of the error ratios: {geometric_mean(ratios):.3f}."
    return Table(section, columns, rows, [note])
