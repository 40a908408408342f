"""Default searches on real dated tables, beside the best peer's score on the held-out last third.

TUNER_TEST_DATA/tables holds NAME.csv.gz, index.tsv and peers.tsv. TUNER_TABLES names some of the
tables, such as "bike_demand house_sales". Each result is appended to
benchmarks/results/SECTION.tsv as soon as its search ends.
"""

import os
import sys
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.searches import PeakMemory
from benchmarks.suite import RESULTS, get_data_path
from benchmarks.timing import run_optimize_json
from tuner.evaluation.retrained_baseline import RETRAINED_BOOSTING
from tuner.reporting.tables import Table

CLASSIFICATION_TARGET, REGRESSION_TARGET, MAX_RATIO = 0.94, 0.90, 1.01
COLUMNS = ["table", "metric", "winner", "ours", "best peer", "loss ratio"]
COLUMNS += [RETRAINED_BOOSTING, "wall, s", "memory, GB"]


def measure_classification():
    tables = read_tables().query("task != 'regression'")
    yield from compare_with_peers("real-classification", tables, CLASSIFICATION_TARGET)


def measure_regression():
    tables = read_tables().query("task == 'regression'")
    yield from compare_with_peers("real-regression", tables, REGRESSION_TARGET)


def read_tables():
    index, peers = (
        pd.read_csv(get_data_path(f"tables/{name}.tsv"), sep="\t", index_col="name")
        for name in ("index", "peers")
    )
    return index.join(peers).loc[os.environ.get("TUNER_TABLES", "").split() or index.index]


def compute_loss_ratio(metric, score, peer_score):
    return (1 - score) / (1 - peer_score) if metric == "roc-auc" else score / peer_score


def measure_table(table):
    """Return the values of `COLUMNS` for one row of `read_tables`."""
    arguments = [get_data_path(f"tables/{table.Index}.csv.gz"), "--time", table.time_column]
    arguments += ["--label-delay", table.label_delay, "--metric", table.metric]
    with TemporaryDirectory() as directory, PeakMemory() as peak:
        seconds, result = run_optimize_json(directory, *arguments)
    winner = next(study for study in result["studies"] if study["name"] == result["best"])
    scores = winner["held_out"], table.best_peer
    ratio = round(compute_loss_ratio(table.metric, *scores), 3)
    baseline = winner["baselines"].get(RETRAINED_BOOSTING)
    costs = round(seconds), round(peak.bytes / 1e9, 2)
    return [table.Index, table.metric, winner["model"], *scores, ratio, baseline, *costs]


def compare_with_peers(section, tables, target):
    RESULTS.mkdir(exist_ok=True)
    rows = []
    for table in tables.itertuples():
        rows.append(measure_table(table))
        with (RESULTS / f"{section}.tsv").open("a", encoding="utf-8") as results:
            for file in results, sys.stderr:
                print(*rows[-1], sep="\t", file=file, flush=True)
    if ratios := [row[COLUMNS.index("loss ratio")] for row in rows]:
        note = f"Geometric mean of the loss ratios: {geometric_mean(ratios):.3f} (target {target})."
        note += f" Largest: {max(ratios):.3f} (target {MAX_RATIO})."
        yield Table(section, COLUMNS, rows, [note])
