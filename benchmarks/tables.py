"""A warehouse export with many merchants up to its first trial, and how that grows with rows."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.searches import PeakMemory
from tests.support import processes
from tests.support.orders import make_orders
from tuner.reporting.tables import Table

ROWS, ROWS_PER_MERCHANT = 1_000_000, 10
MAX_SECONDS, MAX_GB, MAX_GROWTH = 30, 2, 12


def measure_first_trial(directory, n_rows):
    """Return the seconds and the peak gigabytes of all processes until a trial has started."""
    path, storage = directory / f"orders_{n_rows}.csv", f"sqlite:///{directory}/{n_rows}.db"
    make_orders(n_rows, n_rows // ROWS_PER_MERCHANT)[::-1].to_csv(path, index=False)
    with PeakMemory() as peak:
        started = time.perf_counter()
        search = processes.start_command(
            "optimize", path, "--label-delay", "3d", "--storage", storage
        )
        try:
            processes.wait_until(lambda: processes.read_trials(storage))
            return time.perf_counter() - started, peak.bytes / 1e9
        finally:
            search.terminate()
            search.communicate()


def measure(n_rows=ROWS):
    with TemporaryDirectory() as directory:
        tenth_seconds, _ = measure_first_trial(Path(directory), n_rows // 10)
        seconds, gigabytes = measure_first_trial(Path(directory), n_rows)
    rows = [
        ["seconds to the first trial", round(seconds, 1), MAX_SECONDS],
        ["peak memory until then, all processes, GB", round(gigabytes, 2), MAX_GB],
        ["× the seconds for a tenth of the rows", round(seconds / tenth_seconds, 1), MAX_GROWTH],
    ]
    title = f"{n_rows:,} orders, newest first, with {n_rows // ROWS_PER_MERCHANT:,} merchants"
    yield Table(title, ["", "value", "at most"], rows)
