"""Validating the options that select a metric, against a stream."""

from typing import Any

import numpy as np

from tuner.core.errors import DataRow, InputError, Option
from tuner.datasets.stream import Stream
from tuner.metrics.confusion_scores import Costs
from tuner.metrics.registry import COST, METRICS, can_compute, make_unnamed_metric_error
from tuner.metrics.scored_rows import ScoredRows
from tuner.metrics.user_metrics import register_user_metric

_SAMPLE_ROW_COUNT = 2000


def is_user_metric(given: Any) -> bool:
    return callable(given) or ":" in str(given)


def normalize_metric_name(given: Any) -> str:
    return str(given) if is_user_metric(given) else str(given).lower().replace("_", "-")


def import_user_metric(given: Any, stream: Stream) -> str:
    """Return the name of a function that the user has just given, after trying it on `stream`."""
    rows = np.unique(np.linspace(0, stream.search_end - 1, _SAMPLE_ROW_COUNT).astype(np.intp))
    rows = np.union1d(rows, np.unique(stream.y, return_index=True)[1][: len(stream.classes)])
    y, n_classes = stream.y[rows], len(stream.classes)
    probabilities = 0.9 * np.eye(n_classes)[y] + 0.1 / n_classes if n_classes else None
    sample = ScoredRows(y, y, probabilities, **stream.get_scoring_columns(rows))
    sample = sample._replace(positive=1 if n_classes == 2 else None, labels=stream.classes.tolist())
    return register_user_metric(given, sample)


def resolve_metric(given: Any, cost: Any, stream: Stream) -> tuple[str, str | None]:
    """Return the canonical metric name and costs. This imports nothing."""
    metric = METRICS[normalize_metric_name(given)]
    if not can_compute(metric.name):
        raise make_unnamed_metric_error(metric.name)
    if metric.task not in (None, stream.task):
        names = ", ".join(name for name, other in METRICS.items() if other.task == stream.task)
        raise InputError(
            t"{Option('metric', metric.name)} is for {metric.task}, but the task is {stream.task}. "
            t"Choose from: {names}."
        )
    if (metric.name == COST) != (cost is not None):
        raise InputError(
            t"{Option('metric', COST)} and {Option('cost', 'false-negative=10,false-positive=1')} "
            t"go together. Give {Option('cost')} alone, or neither."
        )
    if metric.loss == "squared-log" and stream.y.min() < 0:
        row = int((stream.y < 0).argmax())
        raise InputError(
            t"{Option('metric', metric.name)} needs labels from 0 up, but data row "
            t"{DataRow(row if stream.file_rows is None else int(stream.file_rows[row]))} has "
            t"{stream.y[row]:g}. Correct such rows, or use rmse or mae."
        )
    return metric.name, None if cost is None else str(Costs.parse(cost))
