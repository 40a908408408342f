"""The prediction log: whether a deployment delivers the held-out score, and how the log scales.

TUNER_TEST_DATA names the directory that holds `tables/`. TUNER_ROWS sets the rows to log, and
TUNER_LOG a database to log them in, in place of a temporary SQLite file.
"""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import tuner
from tests.support.payments import make_payments
from tuner.reporting.tables import Table

TABLES = "medical_no_shows", "cab_cancellations", "hotel_cancellations"
MODEL = "online-linear"
LOGGED_ROWS = int(os.environ.get("TUNER_ROWS", 1_000_000))
BLOCK_ROWS = 100_000
DAY = pd.Timedelta(days=1)


def measure_replay():
    rows = []
    if directory := os.environ.get("TUNER_TEST_DATA"):
        index = pd.read_csv(Path(directory, "tables", "index.tsv"), sep="\t", index_col="name")
        for name in TABLES:
            entry = index.loc[name]
            table = pd.read_csv(next(Path(directory, "tables").glob(f"{name}.*")))
            times = pd.to_datetime(table[entry.time_column])
            table = table.assign(row_id=[f"r{row}" for row in range(len(table))])
            options = {"target": entry.target, "time": entry.time_column}
            arrivals = times + pd.Timedelta(entry.label_delay.replace("d", "D"))
            rows.append(
                [name, *replay(table, times, arrivals, label_delay=entry.label_delay, **options)]
            )
    table = make_payments(day_count=120, rows_per_day=200).rename(columns={"payment_id": "row_id"})
    times, arrivals = table["paid_at"], table["closed_at"]
    name, options = "fraud after 3 days, others after 14", {"target": "label", "time": "paid_at"}
    rows.append([name, *replay(table, times, arrivals, label_time="closed_at", **options)])
    table = table.drop(columns="closed_at")
    rows.append(
        ["the same, no label times", *replay(table, times, arrivals, label_delay="3d", **options)]
    )
    columns = ["data", "days", "held out", "replay", "mean probability", "true rate"]
    yield Table(f"ROC AUC of {MODEL} on the last third, replayed day by day", columns, rows)


def replay(table, times, arrivals, **options):
    """Train on the labels known when the held-out rows begin, and then deploy for those rows."""
    target, options = options["target"], options | {"id": "row_id", "metric": "roc-auc"}
    reference_run = tuner.run(table, MODEL, **options)
    start = 2 * len(table) // 3
    days = times.dt.floor("D")
    is_deployed = days >= days[start]
    # Rows whose label is still to come are logged too, as the previous days would have done.
    is_known = ~is_deployed & (arrivals <= days[start])
    history = table[~is_deployed].assign(**{target: table[target].astype(object).where(is_known)})
    model = tuner.run(history, MODEL, **options).estimator()
    label_columns = ["row_id", target, *filter(None, [options.get("label_time")])]
    inputs, scored = table.drop(columns=label_columns[1:]), []
    with TemporaryDirectory() as directory:
        log = f"sqlite:///{directory}/predictions.db"
        tuner.predict(model, inputs[~is_deployed & ~is_known], log=log)
        for day in days[is_deployed].unique():
            if (has_arrived := ~is_known & (arrivals <= day)).any():
                outcomes = table.loc[has_arrived, label_columns].sample(frac=1, random_state=0)
                tuner.learn(model, outcomes, log=log)
                is_known |= has_arrived
            scored.append(tuner.predict(model, inputs[days == day], log=log))
    positive = table[target].value_counts().idxmin()
    probabilities = pd.concat(scored)[f"probability_{positive}"].loc[start:]
    is_positive = table[target][start:] == positive
    figures = reference_run.held_out, roc_auc_score(is_positive, probabilities)
    figures += probabilities.mean(), is_positive.mean()
    return [len(scored), *(f"{figure:.4f}" for figure in figures)]


def measure_scale():
    """Log blocks of unlabeled rows, and time the other operations at each power of ten."""
    table = make_payments(day_count=100, rows_per_day=BLOCK_ROWS // 100).drop(columns="closed_at")
    model = tuner.run(table[:5000], MODEL, id="payment_id").estimator()
    rows, logging_seconds = [], 0.0
    with TemporaryDirectory() as directory:
        path = Path(directory, "predictions.db")
        log = os.environ.get("TUNER_LOG") or f"sqlite:///{path}"
        n_logged = 0
        for total in sorted({10**k for k in range(4, 9) if 10**k < LOGGED_ROWS} | {LOGGED_ROWS}):
            while n_logged < total:
                block = table[: min(BLOCK_ROWS, total - n_logged)]
                block = block.assign(
                    payment_id=[f"Q{n_logged + row}" for row in range(len(block))],
                    paid_at=table["paid_at"].iloc[-1]
                    + pd.to_timedelta(n_logged + block.index, "s"),
                )
                started = time.perf_counter()
                tuner.predict(model, block, log=log)
                logging_seconds += time.perf_counter() - started
                n_logged += len(block)
            labels = block[["payment_id", "label"]]
            singles = [_time_learning(model, labels[row : row + 1], log) for row in range(9)]
            rows.append(
                [
                    f"{total:,}",
                    f"{total / logging_seconds:,.0f}",
                    f"{1000 * np.median(singles):.0f}",
                    f"{_time_learning(model, labels[9:5009], log):.2f}",
                    f"{path.stat().st_size / total:.0f}" if path.exists() else "",
                ]
            )
    columns = ["logged rows", "predict, rows/s", "one label, ms", "5,000 labels, s", "bytes a row"]
    yield Table("predict --log and learn --log, with all other rows pending", columns, rows)


def _time_learning(model, labels, log):
    started = time.perf_counter()
    if tuner.learn(model, labels, log=log).matched != len(labels):
        raise RuntimeError("Some labels did not match a logged row.")
    return time.perf_counter() - started
