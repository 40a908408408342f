"""Choosing the metric in which a deployed model is scored."""

from typing import Any

import numpy as np

from tuner.api.serving import get_origin
from tuner.core.errors import InputError, Option
from tuner.evaluation.metric_options import is_user_metric, normalize_metric_name
from tuner.metrics.registry import COST, LOSS_SUFFIX, METRICS, Metric
from tuner.metrics.scored_rows import ScoredRows
from tuner.metrics.user_metrics import register_user_metric
from tuner.monitoring.scoring import get_model_metric, get_positive_code

_SAMPLE_ROW_COUNT = 200


def resolve_model_metric(model: Any, given: Any = None) -> Metric:
    """Return the `given` metric, or else the model's. A stored name is never imported."""
    task, stored = model.task, get_model_metric(model)
    if given is None:
        return stored
    if is_user_metric(given):
        if isinstance(given, str) and given == stored.name.removesuffix(LOSS_SUFFIX):
            given += LOSS_SUFFIX if stored.is_loss else ":max"
        return METRICS[register_user_metric(given, _build_sample(model))]
    metric = METRICS[normalize_metric_name(given)]
    if metric.name == stored.name:
        return stored
    if metric.task != task.name:
        raise InputError(t"{Option('metric', given)} is no metric of {task.name}. Name another.")
    if metric.name == COST or (metric.needs_positive and get_positive_code(model) is None):
        option = Option("cost" if metric.name == COST else "positive")
        raise InputError(t"{Option('metric', given)} needs a model that was trained with {option}.")
    return metric


def _build_sample(model: Any) -> ScoredRows:
    """Return perfect predictions, on which to try a user's metric."""
    labels = model.task.classes or get_origin(model).classes
    if not labels:
        y = np.arange(1.0, _SAMPLE_ROW_COUNT)
        return ScoredRows(y, y)
    codes = np.arange(max(_SAMPLE_ROW_COUNT, len(labels))) % len(labels)
    probabilities = 0.9 * np.eye(len(labels))[codes] + 0.1 / len(labels)
    return ScoredRows(codes, codes, probabilities, positive=get_positive_code(model), labels=labels)
