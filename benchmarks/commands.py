"""Every command, and every stream model through Python, on a small and a large table of orders."""

import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import tuner
from tests.support.orders import make_orders
from tests.support.processes import TUNER
from tuner.estimators.model_spec import ModelSpec
from tuner.estimators.registry import list_stream_models
from tuner.evaluation.cost import estimate_resources
from tuner.evaluation.open_problem import open_problem
from tuner.reporting.tables import Table

SMALL_ROWS, LARGE_ROWS = 2000, 200_000
# A model that would take longer on the large table runs only as many of its rows as fit this.
MAX_RUN_SECONDS = 2.0
COMMANDS = [
    "list",
    "stream old.csv -o old.npz",
    "optimize old.csv --label-delay 3d --model online-linear --trials 2",
    "studies",
    "show old",
    "export old -o best.toml",
    "run old.csv --config best.toml --save model.tuner",
    "predict model.tuner new.csv -o scored.csv",
    "learn model.tuner new.csv",
    "compare old.csv old online-knn",
    "report old -o report.html",
]


def measure_commands():
    columns = [_time_commands(n_rows) for n_rows in (SMALL_ROWS, SMALL_ROWS, LARGE_ROWS)][
        1:
    ]  # The first compiles.
    rows = [[line.split()[0], *seconds] for line, *seconds in zip(COMMANDS, *columns, strict=True)]
    yield Table("Seconds", ["command", f"{SMALL_ROWS:,} rows", f"{LARGE_ROWS:,} rows"], rows)


def _time_commands(n_rows):
    table, seconds = make_orders(n_rows + n_rows // 2, n_rows // 10), []
    with TemporaryDirectory() as directory:
        table[:n_rows].to_csv(Path(directory, "old.csv"), index=False)
        table[n_rows:].to_csv(Path(directory, "new.csv"), index=False)
        for line in COMMANDS:
            started = time.perf_counter()
            subprocess.run([*TUNER, *line.split()], cwd=directory, check=True, capture_output=True)
            seconds.append(f"{time.perf_counter() - started:.1f}")
    return seconds


def measure_models():
    small, large = (tuner.open_stream(make_orders(n, n // 10)) for n in (SMALL_ROWS, LARGE_ROWS))
    rows = [
        [name, _measure_throughput(small, name), _measure_throughput(large, name)]
        for name in [*list_stream_models(), "blend"]
    ]
    columns = ["model", f"{SMALL_ROWS:,} rows", f"up to {LARGE_ROWS:,} rows"]
    yield Table("Rows a second, with the defaults and derived features", columns, rows)


def _measure_throughput(stream, name):
    """The defaults are those for the whole table, also where only its start is run."""
    model = ModelSpec.from_name(name)
    problem = open_problem(stream, [model])
    params, n_rows = problem.get_defaults(model), len(stream)
    shape = problem.get_profile(params["scale"]).shape
    min_rows = max(SMALL_ROWS, 4 * params.get("batch_size", 0))
    while (
        n_rows >= 2 * min_rows
        and estimate_resources(model, params, shape, range(n_rows), None).seconds > MAX_RUN_SECONDS
    ):
        n_rows //= 2
    return round(n_rows / tuner.run(stream, name, set=params, rows=n_rows).seconds)
