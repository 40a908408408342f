"""How long `tuner report` takes: after a default search, and on a large study of simulated trials.

TUNER_PAYMENTS names a table of payments to search, if there is one.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.driver import SleepingPool, run_driver
from benchmarks.timing import run_optimize_json, time_call
from tuner.reporting.tables import Table

TRIALS = 5000


def measure():
    rows = []
    if payments := os.environ.get("TUNER_PAYMENTS"):
        with TemporaryDirectory() as directory:
            _, result = run_optimize_json(
                directory, Path(payments).resolve(), "--label-delay", "3d"
            )
            winner = next(study for study in result["studies"] if study["name"] == result["best"])
            n_members = len(winner["best_params"].get("members", ()))
            name = f"payments: {winner['model']}" + f" of {n_members}" * bool(n_members)
            rows.append(
                [name, winner["best_seconds"], *_time_two_reports(directory, winner["name"])]
            )
    with TemporaryDirectory() as directory:
        storage = f"sqlite:///{directory}/studies.db"
        run_driver(storage, SleepingPool(8, 0), TRIALS, "random", stream="mnist-abrupt")
        seconds = _time_two_reports(directory, "mnist-abrupt", "--storage", storage)
        rows.append([f"{TRIALS:,} simulated trials", "", *seconds])
    yield Table("tuner report", ["study", "best trial, s", "first call, s", "second, s"], rows)


def _time_two_reports(directory, *arguments):
    """The first runs the winner, and the second finds that run stored."""
    command = [sys.executable, "-m", "tuner", "report", *arguments]

    def run_report():
        subprocess.run(command, cwd=directory, check=True, capture_output=True)

    return [time_call(run_report)[0] for _ in range(2)]
