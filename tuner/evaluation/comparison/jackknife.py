"""A run's score on consecutive rows, whole and without each block of them in turn.

Two runs' lists are all that a test between them needs, so a search stores them with its results.
"""

from collections.abc import Sequence
from typing import Any

from tuner.core.arrays import Codes
from tuner.core.label_buffer import compute_label_schedule
from tuner.evaluation.baselines import predict_last_label
from tuner.evaluation.dataset import Dataset
from tuner.evaluation.trace import Trace
from tuner.metrics.accumulator import MetricAccumulator
from tuner.metrics.registry import METRICS, Metric
from tuner.metrics.statistics import split_into_blocks


def compute_jackknife_scores(
    trace: Trace,
    y: Codes,
    n_classes: int,
    metric: str | Metric,
    positive: int | None = None,
    last_label: Codes | None = None,
    labels: Sequence[Any] = (),
    **columns: Any,
) -> list[float]:
    """Return the whole score, then that without each block. `columns` are weights and times.

    >>> import numpy as np
    >>> trace, y = Trace(np.array([0, 0, 1])), np.array([0, 1, 0])
    >>> compute_jackknife_scores(trace, y, 2, "accuracy")[1:]
    [0.0, 0.5, 0.5]
    """
    metric = METRICS[metric] if isinstance(metric, str) else metric
    trace = trace if metric.needs_probabilities else Trace(trace.predictions)

    def compute_score_without(block: slice) -> float:
        accumulator = MetricAccumulator(n_classes, positive, metric, labels)
        for kept in (slice(block.start), slice(block.stop, None)):
            baseline = None if last_label is None else last_label[kept]
            selected = trace.select(kept)
            accumulator.add(
                y[kept],
                selected.predictions,
                baseline,
                selected.probabilities,
                **{k: v[kept] for k, v in columns.items()},
            )
        return accumulator.compute_score(metric.name)

    return [compute_score_without(block) for block in (slice(0, 0), *split_into_blocks(len(y)))]


def compute_dataset_jackknife_scores(data: Dataset, trace: Trace, scored: range) -> list[float]:
    """Return `compute_jackknife_scores` for these rows of a run that began at the first row."""
    rows, protocol = slice(scored.start, scored.stop), data.protocol
    order, counts = compute_label_schedule(protocol.label_delay, data)
    baseline = predict_last_label(data.y[order], counts)
    scoring = len(data.classes), data.metric, data.positive, baseline[rows], data.classes.tolist()
    return compute_jackknife_scores(
        trace.select(rows), data.y[rows], *scoring, **data.get_scoring_columns(rows)
    )
