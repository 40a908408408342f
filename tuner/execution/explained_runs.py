"""The report's run: predictions with permutation importance and member weights."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import joblib
import numpy as np

from tuner.core.batch import Batch
from tuner.core.errors import Failure, InputError
from tuner.core.task import CLASSIFICATION
from tuner.datasets.stream import Stream
from tuner.estimators.configuration import Configuration
from tuner.evaluation.base import EvaluationOptions
from tuner.evaluation.cost import build_evaluation
from tuner.evaluation.dataset import Dataset
from tuner.evaluation.member_weights import compute_member_weights
from tuner.evaluation.permutation import PermutedRows
from tuner.evaluation.problem import Problem
from tuner.evaluation.trace import RunRequest, Trace
from tuner.metrics.registry import METRICS
from tuner.pipeline.pipeline import group_shared_passes
from tuner.storage import schema
from tuner.storage.database import Database
from tuner.storage.runs import describe_runs, load_run, save_run

# A blend whose trial was quicker than this gains less from other processes than they take to start.
MIN_PARALLEL_SECONDS = 3.5
# A run with more probabilities than this exceeds a database cell, and is not stored.
MAX_STORED_PROBABILITIES = 20_000_000


def load_or_run_explained(
    database: Database,
    problem: Problem,
    stream: Stream,
    request: RunRequest,
    announce: Callable[[], None],
) -> Trace:
    """Load the run from the database, or else call `announce`, run it and store it."""
    database.create_schema(schema.create_tuner_tables)
    (description,) = describe_runs(problem, [request], explained=True)
    if stored := load_run(database, description):
        return stored
    announce()
    try:
        trace = _run_explained(problem, stream, request.configuration)
    except InputError:
        raise
    except Exception as error:
        if not (request.configuration.model.estimator or isinstance(error, FloatingPointError)):
            raise
        raise Failure(t"The model failed. {type(error).__name__}: {error}") from error
    if len(stream) * len(stream.classes) <= MAX_STORED_PROBABILITIES:
        save_run(database, description, trace)
    return trace


def _run_explained(problem: Problem, stream: Stream, configuration: Configuration) -> Trace:
    model, encoding = configuration.model, configuration.encoding
    assert encoding
    data = problem.build_dataset(encoding, stream)
    if permuted := PermutedRows.sample(problem, stream, encoding, configuration.origin.seconds):
        data = permuted.insert_into(data)
    blend = model.build_blend_settings(configuration.params)
    # A regressor's intervals need the features, which a replay of recorded scores lacks.
    is_replayed = bool(blend) and stream.task == CLASSIFICATION
    scores = _compute_member_scores(problem, configuration, data) if is_replayed else None
    options = EvaluationOptions(
        probabilities=True,
        keep_scores=bool(blend) and not is_replayed,
        trace=not blend,
        recorded=scores,
    )
    first_row = 0 if problem.is_ordered else problem.held_out.start
    evaluation = _run_evaluation(configuration, data, first_row, options)
    trace = Trace.from_evaluation(evaluation)
    if permuted:
        trace, importance = permuted.split(trace)
        trace = replace(trace, importance=importance)
    if blend:
        scores = np.concatenate(evaluation.raw_scores, axis=1) if scores is None else scores
        rows = Batch(stream.y, stream.y, **stream.get_metadata() | {"ids": None})
        task, delay = evaluation.model.task, problem.protocol.label_delay
        weights = compute_member_weights(scores[:, data.is_labeled], rows, task, blend, delay)
        trace = replace(trace, weights=weights)
    return trace


def _compute_member_scores(problem: Problem, blend: Configuration, data: Dataset) -> Any:
    """Return the members' class scores. They are independent, so passes run in parallel."""
    shape = problem.get_profile(blend.params["scale"], blend.encoding).shape
    members, parts, seconds = iter(blend.params["members"]), [], []
    for member_config, variants in group_shared_passes(
        blend.model.build_member_configs(blend.params)
    ):
        pass_members = [next(members) for _ in range(1 + len(variants))]
        parts.append(replace(blend, params=blend.params | {"members": pass_members}))
        seconds.append(member_config.estimate_resources(shape, len(data.y), variants).seconds)
    is_long = (blend.origin.seconds or 0) > MIN_PARALLEL_SECONDS
    n_jobs = min(len(parts), joblib.cpu_count()) if is_long else 1
    # The slowest go first, so that none is left to run alone at the end.
    order = np.argsort(seconds)[::-1]
    calls = (joblib.delayed(_compute_pass_scores)(parts[index], data) for index in order)
    scores = joblib.Parallel(n_jobs, batch_size=1, max_nbytes=None)(calls)
    return np.concatenate([scores[rank] for rank in order.argsort()])


def _compute_pass_scores(blend: Configuration, data: Dataset) -> Any:
    return np.concatenate(
        _run_evaluation(blend, data, 0, EvaluationOptions(keep_scores=True)).raw_scores, axis=1
    )


def _run_evaluation(
    configuration: Configuration, data: Dataset, first_row: int, options: EvaluationOptions
) -> Any:
    # The score is unused, so choose the cheapest metric.
    data = replace(data, metric=METRICS["accuracy" if data.task == CLASSIFICATION else "mae"])
    evaluation = build_evaluation(configuration, data, range(first_row, len(data.y)), options)
    with warnings.catch_warnings(action="ignore"):
        for _ in evaluation.iter_steps():
            pass
    return evaluation
