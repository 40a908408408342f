"""From a source of rows and a user's options to a problem."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from os import PathLike
from typing import Any

from tuner.core.errors import InputError, Option, make_unknown_name_error
from tuner.datasets.builtin.catalog import STREAMS
from tuner.datasets.schema.rows import is_table, to_pandas
from tuner.datasets.source import open_stream
from tuner.datasets.stream import Stream
from tuner.estimators.configuration import TASKS, Origin
from tuner.estimators.model_spec import ModelSpec
from tuner.estimators.protocol import EvaluationProtocol
from tuner.evaluation.metric_options import (
    import_user_metric,
    is_user_metric,
    normalize_metric_name,
)
from tuner.evaluation.problem import Problem
from tuner.evaluation.stationary_problem import StationaryProblem
from tuner.evaluation.stream_problem import StreamProblem
from tuner.io.selection import Selection
from tuner.io.sources import filter_reader_options
from tuner.metrics.registry import COST, METRICS

_READING, _SCORING = Selection.__dataclass_fields__, EvaluationProtocol.__dataclass_fields__


def open_problem(
    source: Any, models: Sequence[ModelSpec], origin: Origin | None = None, **options: Any
) -> Problem:
    """`options` are `Selection` and `EvaluationProtocol` fields, and default to `origin`."""
    stream, protocol = open_data(source, origin or Origin(), options)
    return build_problem(stream, models, protocol)


def open_data(
    source: Any, origin: Origin, options: Mapping[str, Any]
) -> tuple[Stream, EvaluationProtocol]:
    """Return the stream and the protocol as given, for a caller that has yet to choose models."""
    for name in options.keys() - _READING.keys() - _SCORING.keys():
        raise make_unknown_name_error("option", name, [*_READING, *_SCORING])
    source = to_pandas(source)
    given = {name: value for name, value in options.items() if value is not None}
    protocol = origin.protocol
    if not (isinstance(source, str) and source == origin.stream) or "replicate" in given:
        protocol = replace(protocol, replicate=0, replicates=1)
    if "cost" in given:
        given.setdefault("metric", COST)
    elif "metric" in given and given["metric"] != COST:
        protocol = replace(protocol, cost=None)
    protocol = replace(protocol, **_select(given, _SCORING))
    reading = _get_inherited_options(origin.selection, source) | _select(given, _READING)
    if not reading.get("task") and ("metric" in given or origin.stream is not None):
        reading["task"] = origin.selection.task or _get_metric_task(protocol.metric)
    stream = open_stream(source, replicate=protocol.replicate, **reading)
    if given.get("task", stream.task) != stream.task:
        raise InputError(
            t"{Option('task', given['task'])} is given, but {stream.name} is already a stream for "
            t"{stream.task}. Leave it out."
        )
    if "metric" not in given and _get_metric_task(protocol.metric) not in (None, stream.task):
        protocol = replace(protocol, metric=TASKS[stream.task].default_metric, cost=None)
    elif is_user_metric(given.get("metric")):
        protocol = replace(protocol, metric=import_user_metric(given["metric"], stream))
    if "positive" not in given and protocol.positive not in [*map(str, stream.classes)]:
        protocol = replace(protocol, positive=None)
    return stream, replace(protocol, replicate=stream.replicate)


def build_problem(
    stream: Stream, models: Sequence[ModelSpec], protocol: EvaluationProtocol
) -> Problem:
    kinds = {StationaryProblem if model.is_stationary else StreamProblem for model in models}
    if len(kinds) > 1:
        raise InputError(
            f"{', '.join(model.name for model in models)} mix stream models with stationary "
            "ones, whose scores do not compare. Give each kind a command of its own."
        )
    return kinds.pop()(stream, protocol)


def _get_metric_task(metric: Any) -> str | None:
    return None if is_user_metric(metric) else METRICS[normalize_metric_name(metric)].task


def _get_inherited_options(selection: Selection, source: Any) -> dict[str, Any]:
    """Return the options that carry over to `source`. A model tuned on few rows runs on all."""
    is_file = isinstance(source, str | PathLike) and source not in STREAMS
    has_columns = is_table(source) or (is_file and not str(source).lower().endswith(".npz"))
    return (
        asdict(replace(filter_reader_options(source, selection), rows=None)) if has_columns else {}
    )


def _select(options: Mapping[str, Any], names: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name in names}
