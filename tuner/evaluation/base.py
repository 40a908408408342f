"""An evaluation in progress, which its caller can watch and abandon."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from tuner.core.arrays import Codes
from tuner.estimators.configuration import Configuration
from tuner.evaluation.dataset import Dataset
from tuner.evaluation.scorer import Scorer
from tuner.learners.settings import Params
from tuner.metrics.accumulator import MetricAccumulator
from tuner.pipeline.task import Predictions

CHECKPOINTS = 20
# The nominal coverage of the prediction intervals that an evaluation keeps.
INTERVAL_LEVEL = 0.9


@dataclass(frozen=True)
class EvaluationOptions:
    """What an evaluation does besides scoring one configuration."""

    # Other values of the parameters that can share its pass.
    variants: Sequence[Params] = ()
    # Choose each variant's threshold, where the metric and the classes call for one.
    threshold: bool = False
    # Keep probabilities, even if the metric needs none, or under regression the intervals.
    probabilities: bool = False
    # Keep the scores before calibration, from which a blend can be judged.
    keep_scores: bool = False
    # Keep experts' lifespans and each fold's measures.
    trace: bool = False
    # For a blend, the scores that its members gave in their separate trials, so that they need not
    # run again. Of shape (n_members, n_rows, n_classes).
    recorded: Any = field(default=None, repr=False)


class Evaluation(ABC):
    def __init__(
        self, configuration: Configuration, data: Dataset, n_rows: int, options: EvaluationOptions
    ) -> None:
        metric, shape = data.metric, (1 + len(options.variants), n_rows)
        tunes = (
            options.threshold
            and metric.threshold_for is not None
            and configuration.model.has_threshold
            and "threshold" not in configuration.params
            and data.positive in (0, 1)
            and data.y[:n_rows].max() == 1
        )
        needs_probabilities = metric.needs_probabilities and not data.is_regression
        self._needs_probabilities = tunes or options.probabilities or needs_probabilities
        self._data = data
        self._scorers = [Scorer(metric, data.build_accumulator(), tunes) for _ in range(shape[0])]
        self.predictions = np.full(shape, data.missing_label, data.y.dtype)
        # Without columns unless they are requested or needed.
        self.probabilities = np.zeros((*shape, len(data.classes) * self._needs_probabilities))
        # The first variant's lower and upper bounds, if they are requested under regression.
        has_bounds = options.probabilities and not len(data.classes)
        self.bounds = np.full((n_rows, 2), np.nan) if has_bounds else None
        self.fraction = 0.0
        self.seconds = 0.0
        # Each variant's score so far, at fixed counts of rows or of folds.
        self.curve: dict[int, list[float]] = {}

    @property
    def scores(self) -> list[float]:
        return self.curve[max(self.curve)]

    @property
    def tuned_params(self) -> list[Params]:
        """For each variant, the parameters that were chosen on the way, and that its score has."""
        return [scorer.tuned_params for scorer in self._scorers]

    @property
    def accumulator(self) -> MetricAccumulator:
        return self._scorers[0].accumulator

    def iter_steps(self) -> Iterator[None]:
        """Work, pausing after each checkpoint and, where possible, a few times a second."""
        # A float32 product can change with the thread count.
        with ThreadpoolController().limit(limits=1):
            started = perf_counter()
            for _ in self._run_steps():
                self.seconds += perf_counter() - started
                yield
                started = perf_counter()

    @abstractmethod
    def _run_steps(self) -> Iterator[None]: ...

    def _count_predictions(self, rows: NDArray[np.intp], last_label: Codes | None = None) -> None:
        for variant, scorer in enumerate(self._scorers):
            outputs = self.predictions[variant, rows], self.probabilities[variant, rows]
            scorer.add(
                self._data.y[rows], *outputs, last_label, **self._data.get_scoring_columns(rows)
            )

    def _record_bounds(self, rows: Any, task: Any, outputs: Predictions) -> None:
        if self.bounds is not None and outputs.margins is not None:
            bounds = task.compute_interval(outputs.values[0], outputs.margins[0], INTERVAL_LEVEL)
            self.bounds[rows] = bounds.T

    def _record_scores(self, step: int) -> None:
        self.curve[step] = [scorer.compute_score() for scorer in self._scorers]


def compute_checkpoints(span: range) -> list[int]:
    """
    >>> compute_checkpoints(range(10, 13))
    [11, 12, 13]
    """
    steps = range(1, CHECKPOINTS + 1)
    return sorted({span.start + -(-len(span) * step // CHECKPOINTS) for step in steps})
