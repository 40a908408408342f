"""The overhead of `predict` over the work that it must do.

TUNER_ROWS sets the rows that `predict` scores.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import tuner
from benchmarks.ratio import Ratio
from benchmarks.timing import time_call
from tuner.core.arrays import CHUNK_ROW_COUNT, iter_slices

PREDICTED_ROWS = int(os.environ.get("TUNER_ROWS", 1_000_000))
TRAINING_ROWS = 20_000


def predict():
    """The command, from start to end, beside reading and encoding the file and the model alone."""
    with tempfile.TemporaryDirectory() as directory:
        file, saved = Path(directory, "rows.csv"), Path(directory, "model.tuner")
        table = _table(PREDICTED_ROWS)
        table.to_csv(file, index=False)
        for name in ("online-linear", "online-forest", "gf-boost"):
            model = tuner.run(table[:TRAINING_ROWS], name, save=saved).estimator()
            model.predict(table[:100])
            reading, X = time_call(lambda model=model: model.encode(pd.read_csv(file)))
            arithmetic, _ = time_call(lambda model=model, X=X: _answer(model.model_, X))
            start_up, _ = _command(
                "predict", saved, file, "--rows", 1, "-o", f"{directory}/one.csv"
            )
            seconds, peak = _command(
                "predict", saved, file, "--keep=id", "-o", f"{directory}/all.csv"
            )
            note = f"{start_up:.1f} s of ours is start-up; the model takes {arithmetic:.1f} s; "
            note += f"peak memory {peak / 1e6:,.0f} MB"
            work, peer = f"predict, {name}, {len(X):,} rows", "pandas.read_csv, encoding, the model"
            yield Ratio(work, peer, seconds, reading + arithmetic, 0.5, note)


def _answer(pipeline, X):
    for rows in iter_slices(len(X), CHUNK_ROW_COUNT):
        pipeline.predict(X.take(rows))


def _table(n_rows):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(n_rows, 12)).round(4)).add_prefix("x")
    table.insert(0, "id", np.arange(n_rows))
    table["shop"] = rng.choice(["north", "south", "east", "west"], n_rows)
    return table.assign(label=(table["x0"] + (table["shop"] == "west") > table["x1"]).astype(int))


def _command(*arguments):
    """Return the wall time and the peak resident memory."""
    started, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", "tuner", *map(str, arguments)]
    with psutil.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
    if process.returncode:
        raise RuntimeError(f"{command} failed.")
    return time.perf_counter() - started, peak
