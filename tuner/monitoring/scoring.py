"""Scoring a deployed model's predictions: all of monitoring that depends on the task."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import NO_PREDICTION, Floats
from tuner.core.batch import Batch
from tuner.core.clock import count_arrived_labels
from tuner.core.delay import NO_LABEL, Delay
from tuner.core.task import CLASSIFICATION, REGRESSION
from tuner.metrics.accumulator import MetricAccumulator
from tuner.metrics.registry import METRICS, Metric, can_compute
from tuner.metrics.statistics import Estimate, estimate_by_jackknife, split_into_blocks

if TYPE_CHECKING:
    import pandas as pd

# Labels are simulated until there are this many, within these numbers of draws a row.
_SIMULATED_LABEL_COUNT, _MIN_DRAW_COUNT, _MAX_DRAW_COUNT = 40_000, 4, 20


class Coverage(NamedTuple):
    """The fraction of `rows` whose label lay in its prediction interval of the nominal `level`."""

    rate: float
    level: float
    rows: int


def build_outcomes(rows: Batch, predicted: NDArray[Any], details: Floats) -> Batch:
    """Return `rows` with the prediction in column 0 of `X`, and `Task.get_details` after it."""
    weights = None if rows.weights is None or (rows.weights == 1).all() else rows.weights
    return replace(rows, X=np.column_stack([predicted, details]), weights=weights)


def build_scorer(model: Any, metric: Metric | None = None) -> Scorer:
    """Return the scorer of the model's task, for `metric` or else the model's."""
    task, clock = model.task, getattr(getattr(model, "model_", None), "clock", None)
    scorer = {CLASSIFICATION: ClassScorer, REGRESSION: NumberScorer}[task.name]
    metric, delay = metric or get_model_metric(model), clock.delay if clock else 0
    return scorer(metric, list(task.classes), get_positive_code(model), delay)


def get_model_metric(model: Any) -> Metric:
    """Return the metric that the model was tuned for, or else its task's default."""
    return (
        model.origin.protocol.get_metric() if model.origin else METRICS[model.task.default_metric]
    )


def get_positive_code(model: Any) -> int | None:
    positive, labels = getattr(model, "positive", None), [*map(str, model.task.classes)]
    return labels.index(str(positive)) if positive is not None and str(positive) in labels else None


@dataclass(frozen=True)
class Scorer(ABC):
    """Its methods take batches from `build_outcomes`."""

    metric: Metric
    labels: list[Any]
    positive: int | None
    delay: Delay = 0

    @abstractmethod
    def parse_logged_rows(self, rows: Batch, outputs: pd.DataFrame) -> Batch:
        """Encode the labels `rows.y`, which are None while pending, and `predict`'s `outputs`."""

    @abstractmethod
    def count_effective_rows(self, rows: Batch) -> int:
        """Return the number of labeled rows that limits a score's precision."""

    def compute_score(self, rows: Batch) -> float | None:
        """Return the metric of labeled rows, or None if there are none or it is unavailable."""
        if len(rows) and can_compute(self.metric.name):
            accumulator = MetricAccumulator(
                len(self.labels), self.positive, self.metric, self.labels
            )
            columns: dict[str, Any] = {"weights": rows.weights, "times": rows.times}
            accumulator.add(rows.y, *self._split_outcomes(rows), **columns)
            with suppress(ValueError, ZeroDivisionError):  # Such as a user's metric on one class.
                return accumulator.compute_score(self.metric.name)
        return None

    def estimate_score(self, rows: Batch) -> Estimate | None:
        """Return the score with its block jackknife error, or None if the rows are too few."""
        rows = rows.take(rows.is_labeled)
        if not self.count_effective_rows(rows) or (score := self.compute_score(rows)) is None:
            return None
        indices = np.arange(len(rows))
        if rows.times is not None:  # Tied rows may be sorted by a feature, so they are shuffled.
            indices = np.lexsort((np.random.default_rng(0).random(len(rows)), rows.times))
        partial_scores: list[Any] = [
            self.compute_score(rows.take(np.sort(np.delete(indices, block))))
            for block in split_into_blocks(len(rows))
        ]
        return None if None in partial_scores else estimate_by_jackknife(score, partial_scores)

    def compute_expected_score(self, rows: Batch) -> float | None:
        """Return an estimate that needs no labels, if the task has one."""
        return None

    def compute_coverage(self, rows: Batch) -> Coverage | None:
        """Return None unless labeled rows have prediction intervals."""
        return None

    @abstractmethod
    def _split_outcomes(self, rows: Batch) -> tuple[Any, ...]:
        """Return the arguments of `MetricAccumulator.add` that follow the labels."""


class NumberScorer(Scorer):
    def parse_logged_rows(self, rows: Batch, outputs: pd.DataFrame) -> Batch:
        y, names = rows.y.astype(np.float64), ["prediction", "lower", "upper", "interval"]
        predicted, lower, upper, levels = outputs.reindex(columns=names).to_numpy(float).T
        details = np.column_stack([(lower <= y) & (y <= upper), levels])
        return build_outcomes(replace(rows, y=y), predicted, details)

    def count_effective_rows(self, rows: Batch) -> int:
        return int(rows.is_labeled.sum())

    def compute_coverage(self, rows: Batch) -> Coverage | None:
        rows = rows.take(rows.is_labeled & ~np.isnan(rows.X[:, -1]))
        if not len(rows) or (rows.weights is not None and not rows.weights.any()):
            return None
        rate, level = np.average(rows.X[:, 1:], axis=0, weights=rows.weights).tolist()
        return Coverage(rate, round(level, 4), len(rows))

    def _split_outcomes(self, rows: Batch) -> tuple[Any, ...]:
        return (rows.X[:, 0],)


class ClassScorer(Scorer):
    def parse_logged_rows(self, rows: Batch, outputs: pd.DataFrame) -> Batch:
        codes = {label: code for code, label in enumerate(self.labels)}
        y = np.array([codes.get(label, NO_LABEL) for label in rows.y], np.int32)
        predicted = np.array([codes.get(label, NO_PREDICTION) for label in outputs["prediction"]])
        probabilities = outputs.reindex(columns=[f"probability_{label}" for label in self.labels])
        return build_outcomes(
            replace(rows, y=y), predicted, probabilities.fillna(0).to_numpy(float)
        )

    def count_effective_rows(self, rows: Batch) -> int:
        """They are those outside the majority class."""
        counts = np.bincount(rows.y[rows.is_labeled], minlength=1)
        return int(counts.sum() - counts.max())

    def compute_expected_score(self, rows: Batch) -> float | None:
        """Return the mean score over labels drawn from the predicted probabilities."""
        if self.metric.name == "kappa-temporal":  # Independent draws have no autocorrelation.
            return None
        cumulative, rng = rows.X[:, 1:].cumsum(axis=1), np.random.default_rng(0)
        scores: list[Any] = []
        for _ in range(
            np.clip(_SIMULATED_LABEL_COUNT // len(rows), _MIN_DRAW_COUNT, _MAX_DRAW_COUNT)
        ):
            thresholds = rng.random((len(rows), 1)) * cumulative[:, -1:]
            y = (cumulative < thresholds).sum(axis=1, dtype=np.int32)
            scores.append(self.compute_score(replace(rows, y=y)))
        return None if None in scores else float(np.mean(scores))

    def _split_outcomes(self, rows: Batch) -> tuple[Any, ...]:
        last_labels = probabilities = None
        if self.metric.name == "kappa-temporal":
            delay = 0 if rows.times is None and isinstance(self.delay, str) else self.delay
            last_labels = np.append(NO_PREDICTION, rows.y)[count_arrived_labels(delay, rows)]
        if self.metric.needs_probabilities:
            n_new_classes = len(self.labels) + 1 - rows.X.shape[1]
            probabilities = np.pad(rows.X[:, 1:], ((0, 0), (0, n_new_classes))).astype(np.float64)
        return rows.X[:, 0].astype(np.int32), last_labels, probabilities
