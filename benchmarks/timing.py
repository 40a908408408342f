"""Timing our side the way `tuner run` does, and any peer."""

import json
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress

from threadpoolctl import threadpool_limits

from tuner.estimators.configuration import Configuration
from tuner.estimators.model_spec import ModelSpec
from tuner.evaluation.open_problem import open_problem
from tuner.execution.local import run_full_stream
from tuner.storage.database import Database
from tuner.storage.studies import find_study


def time_tuner_run(source, name, rows=None, repeats=3, **params):
    """Return the quickest of a few runs, each from nothing."""
    problem = open_problem(source, [ModelSpec(name)], rows=rows)
    configuration = problem.complete_configuration(Configuration(ModelSpec(name), params))
    runs = (run_full_stream(problem, configuration, problem.stream) for _ in range(repeats))
    return min(runs, key=lambda run: run.measured.seconds)


def time_call(work):
    """Return the seconds that `work` takes on one thread, and its result."""
    with threadpool_limits(1):
        started = time.perf_counter()
        result = work()
        return time.perf_counter() - started, result


def format_accuracies(run, peer_accuracy):
    return f"accuracy {run.measured.measures['accuracy']:.2%}, peer {peer_accuracy:.2%}"


def run_optimize(directory, *arguments):
    """Run the command in `directory`; return its wall time and its studies."""
    seconds, result = run_optimize_json(directory, *arguments)
    return seconds, result["studies"]


def run_optimize_json(directory, *arguments):
    """Run the command in `directory`; return its wall time and all that it prints."""
    command = [sys.executable, "-m", "tuner", "optimize", *map(str, arguments), "--json"]
    started = time.perf_counter()
    finished = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    if finished.returncode:
        raise RuntimeError(finished.stderr)
    return time.perf_counter() - started, json.loads(finished.stdout)


def read_trials(directory, name):
    with Database(f"sqlite:///{directory}/storage/studies.db") as database:
        return list(find_study(database, name).trials.by_id.values())


def deduplicate_passes(trials):
    """Keep one trial of each pass that reached a score."""
    scored = (trial for trial in trials if trial.has_score)
    return [t for t in scored if t.attributes.get("shared_pass", t.number) == t.number]


def compute_search_seconds(directory, score=None):
    """From the first trial's start to the last one's end, or until one reached `score`."""
    end = "SELECT MAX(datetime_complete) FROM trials"
    if score is not None:
        end = "SELECT MIN(datetime_complete) FROM trials JOIN trial_values USING (trial_id)"
        end += f" WHERE value >= {score}"
    query = f"SELECT 86400 * (julianday(({end})) - julianday(MIN(datetime_start))) FROM trials"
    with closing(sqlite3.connect(f"{directory}/storage/studies.db")) as database:
        return database.execute(query).fetchone()[0]


def read_best_single_score(directory):
    """Return the highest score so far of a search that is running in `directory`, or else 0."""
    query = "SELECT MAX(value) FROM trial_values JOIN trials USING (trial_id)"
    query += " JOIN studies USING (study_id) WHERE study_name NOT LIKE '%.blend'"
    address = f"file:{directory}/storage/studies.db?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as database:
        return database.execute(query).fetchone()[0] or 0.0
    return 0.0
