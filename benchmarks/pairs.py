"""Every pair with their defaults, and how time grows with the rows."""

from benchmarks.timing import time_tuner_run
from tuner.estimators.configuration import Configuration
from tuner.estimators.model_spec import ModelSpec
from tuner.estimators.registry import list_stream_models
from tuner.evaluation.cost import estimate_resources
from tuner.evaluation.open_problem import open_problem
from tuner.learners.settings import DataShape
from tuner.reporting.tables import Table

MAX_RUN_SECONDS = 4


def measure():
    rows = []
    for name in list_stream_models():
        model, n_rows = ModelSpec(name), 54_210
        params = (
            open_problem("mnist-abrupt", [model])
            .complete_configuration(Configuration(model, {}))
            .params
        )
        while n_rows > 200:
            estimate = estimate_resources(
                model, params, DataShape(784, 150, 2), range(n_rows), None
            )
            if estimate.seconds < MAX_RUN_SECONDS:
                break
            n_rows //= 2
        run = time_tuner_run("mnist-abrupt", name, n_rows, repeats=1, **params)
        speed = round(n_rows / run.measured.seconds)
        rows.append([name, n_rows, speed, f"{run.measured.correct / n_rows:.2%}"])
    yield Table(
        "Defaults on mnist-abrupt", ["model", "rows run", "rows a second", "accuracy"], rows
    )

    rows = []
    for name in ("sea-svm", "gf-nb", "sea-mlp", "dwm-nb"):
        short_seconds, long_seconds = (
            time_tuner_run("hyperplane", name, n).measured.seconds for n in (5000, 50_000)
        )
        rows.append([name, f"{long_seconds / short_seconds:.1f}"])
    yield Table("Ten times the rows of hyperplane", ["model", "times as long"], rows)
