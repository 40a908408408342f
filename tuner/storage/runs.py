"""A SQL cache of full runs, so that `compare` resumes and `report` computes nothing twice."""

import hashlib
import io
import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from sqlalchemy import select

from tuner.estimators.configuration import Origin
from tuner.evaluation.problem import Problem
from tuner.evaluation.trace import ColumnImportance, MemberWeights, RunRequest, Trace
from tuner.metrics.measures import PredictionMetrics
from tuner.metrics.registry import METRICS
from tuner.storage import schema
from tuner.storage.code_digest import compute_code_digest
from tuner.storage.database import Database
from tuner.storage.redaction import digest_categories

# The fields of a trace that are tuples of arrays.
_ARRAY_TUPLE_FIELDS: dict[str, Any] = {"importance": ColumnImportance, "weights": MemberWeights}


def describe_runs(
    problem: Problem, runs: Sequence[RunRequest], explained: bool = False
) -> list[str]:
    """Return each run's cache key: a JSON description of all that determines its result."""
    stream = problem.stream
    # A fingerprint leaves out the columns' names, by which an encoding finds them.
    names_digest = _hash_text(json.dumps([str(name) for name in getattr(stream.X, "columns", ())]))
    # It may also leave out the timestamps, which decide when labels arrive.
    arrivals_digest = hashlib.sha256(problem.compute_label_counts(stream).tobytes()).hexdigest()
    data = (
        [problem.fingerprint, names_digest, arrivals_digest]
        if stream.kind == "user"
        else stream.name
    )
    configurations = {_get_code_key(run): run.configuration for run in runs}
    code = {
        key: compute_code_digest(configuration) for key, configuration in configurations.items()
    }

    def describe(run: RunRequest) -> str:
        protocol = replace(problem.protocol, replicate=run.replicate, replicates=1)
        origin = Origin(selection=problem.stream.selection, protocol=protocol)
        encoding = run.configuration.encoding
        if encoding and encoding.columns:  # So that digested and plain encodings match.
            encoding = digest_categories(encoding, problem.fingerprint)
        values = replace(run.configuration, encoding=encoding, origin=origin).to_dict()
        values["encoding"] = _hash_text(json.dumps(values["encoding"]))
        # A run is valid for every fixed metric with the same training loss and outputs. Its folds
        # are scored by those metrics, and by no other but its own.
        metric = problem.metric
        values["metric"] = metric.loss if metric.name in METRICS else metric.name
        values["probabilities"] = metric.needs_probabilities
        values["explained"] = explained
        scored = run.scored and [run.scored.start, run.scored.stop]
        values |= {"data": data, "scored": scored, "code": code[_get_code_key(run)]}
        return json.dumps(values, default=str)

    return list(map(describe, runs))


def load_run(database: Database, description: str) -> Trace | None:
    query = select(schema.runs).where(schema.runs.c.key == _hash_text(description))
    row = database.read(lambda connection: connection.execute(query).first())
    if row is None:
        return None
    result, arrays = json.loads(row.result_json), np.load(io.BytesIO(row.predictions))
    return Trace(
        arrays["predictions"],
        result["seconds"],
        arrays.get("probabilities"),
        [(first, last) for first, last in result["lifespans"]],
        [PredictionMetrics(**fold) for fold in result["folds"]],
        bounds=arrays.get("bounds"),
        **{
            name: tuple_type(*(arrays[f"{name}.{part}"] for part in tuple_type._fields))
            for name, tuple_type in _ARRAY_TUPLE_FIELDS.items()
            if f"{name}.edges" in arrays
        },
    )


def save_run(database: Database, description: str, run: Trace) -> None:
    arrays = {name: getattr(run, name) for name in ("predictions", "probabilities", "bounds")}
    for name in _ARRAY_TUPLE_FIELDS:
        if parts := getattr(run, name):
            arrays |= {f"{name}.{part}": array for part, array in parts._asdict().items()}
    buffer, folds = io.BytesIO(), [asdict(fold) for fold in run.folds]
    np.savez_compressed(
        buffer, **{name: array for name, array in arrays.items() if array is not None}
    )
    result = {"seconds": run.seconds, "lifespans": run.lifespans, "folds": folds}
    row = {
        "key": _hash_text(description),
        "description": description,
        "result_json": json.dumps(result),
        "predictions": buffer.getvalue(),
    }
    database.write(lambda connection: schema.upsert_rows(connection, schema.runs, [row]))


def _get_code_key(run: RunRequest) -> tuple[Any, str]:
    """Runs that differ only in seeds or values share their code, which is slow to read."""
    return run.configuration.model, str(run.configuration.params.get("members"))


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
