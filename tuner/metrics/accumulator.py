"""Collecting predictions chunk by chunk, and computing metrics from them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Codes, Floats
from tuner.core.delay import Times
from tuner.core.task import CLASSIFICATION, REGRESSION
from tuner.metrics.confusion_scores import CLASS_MEASURES, compute_class_metric
from tuner.metrics.registry import COST, METRICS, Metric
from tuner.metrics.scored_rows import ScoredRows


class MetricAccumulator:
    """Every built-in score is finite: 0 / 0 counts as 0. `n_classes` is 0 under regression.

    Precision, recall, F-measure, the rates and the ranking metrics are those of the class
    `positive`, or else macro averages. `metric` is computed besides the fixed ones, and a user's
    metric gets the `labels` of the codes.

    >>> accumulator = MetricAccumulator(n_classes=2, positive=1)
    >>> accumulator.add(np.array([0, 1, 1, 1]), np.array([-1, 1, 1, 0]))
    >>> accumulator.compute_score("accuracy"), accumulator.compute_score("precision")
    (0.5, 1.0)
    """

    def __init__(
        self,
        n_classes: int,
        positive: int | None = None,
        metric: Metric | None = None,
        labels: Sequence[Any] = (),
    ) -> None:
        self.positive, self.rows = positive, 0
        self._task, self._labels = CLASSIFICATION if n_classes else REGRESSION, labels
        self._extra_metrics = {metric.name: metric} if metric else {}
        # Row counts and sums of weights. NO_PREDICTION, being -1, indexes the extra column.
        self.confusion: NDArray[np.int64] = np.zeros((n_classes, n_classes + 1), np.int64)
        self.weighted_confusion: Floats = np.zeros(self.confusion.shape)
        self._n_baseline_rows, self._baseline_correct = 0, 0.0
        self._chunks: list[ScoredRows] = []

    @property
    def correct(self) -> int:
        return int(self.confusion.trace())

    def add(
        self,
        y: NDArray[Any],
        predicted: NDArray[Any],
        last_label: Codes | None = None,
        probabilities: Floats | None = None,
        weights: Floats | None = None,
        times: Times | None = None,
    ) -> None:
        """Add rows. Kappa-temporal needs `last_label`, that baseline's predictions for them."""
        self.rows += len(y)
        if probabilities is not None or self._task == REGRESSION:
            self._chunks.append(ScoredRows(y, predicted, probabilities, weights, times))
        if self._task == REGRESSION:
            return
        width, row_weights = self.confusion.shape[1], 1.0 if weights is None else weights
        cells = y * width + predicted % width
        np.add.at(self.confusion.reshape(-1), cells, 1)
        np.add.at(self.weighted_confusion.reshape(-1), cells, row_weights)
        if last_label is not None:
            self._n_baseline_rows += len(y)
            self._baseline_correct += float(((y == last_label) * row_weights).sum())

    def compute_score(self, name: str) -> float:
        """Return a metric for the rows so far."""
        metric, confusion = self._extra_metrics.get(name) or METRICS[name], self.weighted_confusion
        if not self._can_score(metric):
            raise ValueError(f"{name} needs another task, costs, `last_label` or `probabilities`.")
        if metric.function:
            rows = self._concatenate_chunks() if self.rows else None
            return metric.function(rows.fill_missing()) if rows and len(rows.y) else 0.0
        if metric.costs and self.positive is not None:
            return float(metric.costs.compute_mean(confusion, self.positive))
        if name == "kappa-temporal":
            # A faultless baseline is given one error to divide by, so that models still rank.
            baseline, total = self._baseline_correct, confusion.sum()
            errors = max(total / max(1, self.rows), total - baseline)
            return float((confusion.trace() - baseline) / errors) if errors else 0.0
        return float(compute_class_metric(name, confusion, self.positive))

    def compute_metrics(self) -> dict[str, float]:
        """Return both rates, and each metric for which the rows came with what it needs."""
        measures = {
            name: float(compute_class_metric(name, self.weighted_confusion, self.positive))
            for name in CLASS_MEASURES * (self._task == CLASSIFICATION)
        }
        for name, metric in (METRICS | self._extra_metrics).items():
            if name not in measures and self._can_score(metric):
                measures[name] = self.compute_score(name)
        return measures

    def _concatenate_chunks(self) -> ScoredRows:
        """Return the rows of positive weight."""
        columns: list[Any] = [*zip(*self._chunks, strict=True)][:5]
        arrays: Any = [None if c[0] is None else np.concatenate(c) for c in columns]
        if (weights := ScoredRows(*arrays).weights) is not None and not weights.all():
            arrays = [None if array is None else array[weights > 0] for array in arrays]
        return ScoredRows(*arrays)._replace(positive=self.positive, labels=self._labels)

    def _can_score(self, metric: Metric) -> bool:
        if metric.task not in (None, self._task) or (metric.name == COST and not metric.costs):
            return False
        if metric.task == REGRESSION and metric.loss == "squared-log":
            return all((chunk.y >= 0).all() for chunk in self._chunks)
        if metric.function:
            return sum(len(chunk.y) for chunk in self._chunks) == self.rows
        return metric.name != "kappa-temporal" or self._n_baseline_rows == self.rows
