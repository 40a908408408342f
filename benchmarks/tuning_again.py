"""Tuning again on a grown file, in a quarter of the time, beside a fresh search of it.

The fresh searches are those that the section `suite` has exported. TUNER_STREAMS names the streams.
"""

import os
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.suite import RESULTS, get_data_path
from benchmarks.timing import run_optimize_json
from tuner.reporting.tables import Table

STREAMS = "elec noaa insects"
# The old file is this fraction of the grown one.
OLD_FRACTION = 0.8
OLD_SECONDS, RETUNE_SECONDS = 60, 30


def measure():
    rows = []
    for name in os.environ.get("TUNER_STREAMS", STREAMS).split():
        fresh = tomllib.loads((RESULTS / "suite" / f"{name}.toml").read_text())
        table = pd.read_csv(get_data_path(f"suite/{name}.csv.gz"), dtype=str)
        with TemporaryDirectory() as directory:
            _run_search(directory, table[: int(OLD_FRACTION * len(table))], OLD_SECONDS)
            wall, retuned = _run_search(directory, table, RETUNE_SECONDS)
        scores = retuned["best_value"], fresh["score"], retuned["held_out"], fresh["held_out"]
        rows.append([name, wall, *scores, (retuned["previous_winner"] or {}).get("held_out")])
    columns = [f"{part}: {kind}" for part in ("search", "held out") for kind in ("again", "fresh")]
    yield Table("tuning-again", ["stream", "wall, s", *columns, "held out: old winner"], rows)


def _run_search(directory, table, seconds):
    table.to_csv(path := Path(directory, "rows.csv"), index=False)
    options = ["--metric", "accuracy", "--timeout", f"{seconds}s", "--workers", 2]
    wall, result = run_optimize_json(directory, path, *options)
    return wall, next(study for study in result["studies"] if study["name"] == result["best"])
