"""Any metric over a window that moves along a stream."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Codes, Floats
from tuner.core.batch import Batch
from tuner.datasets.stream import Stream
from tuner.evaluation.problem import Problem
from tuner.evaluation.trace import Trace
from tuner.metrics.accumulator import MetricAccumulator
from tuner.metrics.registry import METRICS, get_metric

# A window holds at least this many rows: of the positive class, on average, if the metric is of it.
_MIN_POSITIVE_COUNT = 120
_MIN_WINDOW_COUNT, _MAX_WINDOW_COUNT, _POINTS_PER_WINDOW = 4, 30, 6


@dataclass(frozen=True)
class RollingScore:
    y: NDArray[Any]
    metric: str = "accuracy"
    positive: int | None = None
    # That baseline's predictions, for kappa-temporal.
    last_label: Codes | None = None
    cost: str | None = None
    # Gives the rows' weights, times and classes.
    stream: Stream | None = None

    @classmethod
    def from_problem(cls, problem: Problem, stream: Stream) -> Self:
        protocol, positive = problem.protocol, problem.get_positive_code(stream)
        last_label = problem.predict_last_label(stream)
        return cls(stream.y, protocol.metric, positive, last_label, protocol.cost, stream)

    @property
    def needs_probabilities(self) -> bool:
        return self.y.dtype.kind != "f" and METRICS[self.metric].needs_probabilities

    def compute_curve(self, trace: Trace) -> tuple[NDArray[np.intp], Floats]:
        """Return numbers of rows seen, the first being the window, and the score at each."""
        n_rows, is_accuracy = len(self.y), self.metric == "accuracy"
        rate = 1 if self.positive is None or is_accuracy else np.mean(self.y == self.positive)
        min_rows = int(_MIN_POSITIVE_COUNT / max(rate, 1 / n_rows))
        window = max(
            1, min(max(n_rows // _MAX_WINDOW_COUNT, min_rows), n_rows // _MIN_WINDOW_COUNT)
        )
        ends = np.append(np.arange(window, n_rows, max(1, window // _POINTS_PER_WINDOW)), n_rows)
        if self.stream is None:
            labels = [*range(1 + max(self.y.max(), trace.predictions.max(), self.positive or 0))]
        else:
            labels = self.stream.classes.tolist()
        windows = (slice(end - window, end) for end in ends)
        return ends, np.array([self._compute_score(trace.select(w), w, labels) for w in windows])

    def _compute_score(self, trace: Trace, rows: slice, labels: list[Any]) -> float:
        metric = get_metric(self.metric, self.cost)
        if self.needs_probabilities and trace.probabilities is None:
            return np.nan
        accumulator = MetricAccumulator(len(labels), self.positive, metric, labels)
        last_label = None if self.last_label is None else self.last_label[rows]
        columns = (self.stream or Batch(self.y)).get_scoring_columns(rows)
        accumulator.add(self.y[rows], trace.predictions, last_label, trace.probabilities, **columns)
        try:
            return accumulator.compute_score(self.metric)
        except ValueError, ZeroDivisionError:  # A user's metric may be undefined on a window.
            return np.nan
