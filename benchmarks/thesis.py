"""The thesis's experiments on MNIST. Finished runs are stored, so the same command resumes.

python -m benchmarks.thesis [svm] [tuned] [default]
"""

import argparse
from pathlib import Path

import numpy as np

from tuner.api.compare import open_ray_executor
from tuner.estimators.configuration import Configuration, read_configuration
from tuner.estimators.model_spec import ModelSpec
from tuner.evaluation.open_problem import open_problem
from tuner.evaluation.trace import RunRequest
from tuner.execution.ray_session import open_ray_session
from tuner.execution.stored_runs import load_or_execute_runs
from tuner.metrics.statistics import estimate_from_replicates
from tuner.reporting.tables import Table, render_tables
from tuner.storage.database import Database

HERE = Path(__file__).parent
STREAMS = [f"mnist-{d}{s}" for s in ("", "-2") for d in ("abrupt", "recurring", "gradual")]
# The tuned network was searched on replicate 0, so it is judged on others.
REPLICATES = {"svm": range(30), "tuned": range(1, 6), "default": range(1)}
PARTS = list(REPLICATES)
NAMES = {"svm": "SEA-SVM", "tuned": "tuned SEA-SRBM", "default": "default SEA-SRBM"}
ROWS_AFTER_CHANGE = 1000


def load_contender(part):
    if part == "tuned":
        return read_configuration(HERE / "tuned_srbm.toml")
    return Configuration(ModelSpec("sea-svm" if part == "svm" else "sea-srbm"), {})


def run_part(database, part, name):
    """Return each replicate's accuracy, seconds, and accuracy just after each change."""
    problem = open_problem(name, [load_contender(part).model])
    configuration = problem.complete_configuration(load_contender(part))
    requests = [RunRequest(configuration, r, None) for r in REPLICATES[part]]
    with open_ray_executor(None, None) as session:
        stored = load_or_execute_runs(
            database, problem, requests, lambda jobs: session.execute(problem, jobs)
        )
    results = {}
    for replicate, trace in zip(REPLICATES[part], stored, strict=True):
        stream = problem.load_replicate(replicate)
        is_correct = trace.predictions == stream.y
        after = [is_correct[row : row + ROWS_AFTER_CHANGE].mean() for row in stream.changes]
        results[replicate] = is_correct.mean(), trace.seconds, after
    return results


def format_error(results):
    errors = [100 * (1 - accuracy) for accuracy, _, _ in results.values()]
    return f"{np.mean(errors):.2f}" + (f" ± {np.std(errors, ddof=1):.2f}" if errors[1:] else "")


def format_gain(gains):
    text = f"{100 * np.mean(gains):+.2f}"
    if len(gains) == 1:
        return text
    low, high = estimate_from_replicates(100 * np.array(gains)).compute_interval()
    return f"{text} ({low:+.2f} to {high:+.2f})"


def build_tables(results):
    parts = list(results)
    rows = [[name, *(format_error(results[part][name]) for part in parts)] for name in STREAMS]
    seconds = [[run[1] for runs in results[p].values() for run in runs.values()] for p in parts]
    rows.append(["quickest run, seconds", *(f"{min(times):.3g}" for times in seconds)])
    columns = [f"{NAMES[part]} × {len(REPLICATES[part])}" for part in parts]
    yield Table("Error in %, mean ± standard deviation", ["stream", *columns], rows)

    def format_improvement(part, name):
        svm = results["svm"][name]
        return format_gain([run[0] - svm[r][0] for r, run in results[part][name].items()])

    if "svm" in parts and (networks := parts[1:]):
        rows = [[name, *(format_improvement(part, name) for part in networks)] for name in STREAMS]
        title = "Lead over SEA-SVM on the same replicates, in points (95% interval)"
        yield Table(title, ["stream", *map(NAMES.get, networks)], rows)

    # The five changes lead to D1, D2, D0, D1 and D2: the last two repeat the first two.
    rows = [
        [
            NAMES[part],
            name,
            format_gain([np.mean(a[3:]) - np.mean(a[:2]) for _, _, a in runs.values()]),
        ]
        for part in parts
        for name, runs in results[part].items()
        if "recurring" in name
    ]
    title = f"Second visit minus first, in the {ROWS_AFTER_CHANGE:,} rows after a change"
    yield Table(title, ["model", "stream", "points (95% interval)"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS)
    parser.add_argument("--storage", default=f"sqlite:///{HERE}/results/thesis.db")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()}: choose from {', '.join(PARTS)}")
    parts = [part for part in PARTS if part in options.parts]
    with Database(options.storage) as database, open_ray_session(None, options.workers):
        results = {
            part: {name: run_part(database, part, name) for name in STREAMS} for part in parts
        }
    print(render_tables(build_tables(results), "markdown"))


if __name__ == "__main__":
    main()
