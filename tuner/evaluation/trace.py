"""What is kept of an evaluation whose individual predictions are needed."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Floats
from tuner.estimators.configuration import Configuration
from tuner.evaluation.base import Evaluation
from tuner.metrics.measures import PredictionMetrics


class RunRequest(NamedTuple):
    # With nothing left open.
    configuration: Configuration
    replicate: int
    # None means all rows that the replicate allows.
    scored: range | None


class ColumnImportance(NamedTuple):
    """Rises are in units of the model's own mean loss over all periods."""

    columns: NDArray[np.str_]
    # Each period's first row, and then the end of the last.
    edges: NDArray[np.intp]
    # By column and period: the rise, and the standard error that sampling leaves in it.
    rises: Floats
    errors: Floats

    @property
    def overall(self) -> tuple[Floats, Floats]:
        """Each column's rise over all periods, and its standard error."""
        fractions = np.diff(self.edges) / np.ptp(self.edges)
        return self.rises @ fractions, np.sqrt(self.errors**2 @ fractions**2)


class MemberWeights(NamedTuple):
    # Each period's first row, and then the end of the last.
    edges: NDArray[np.intp]
    # By member and period. A period's sum to 1, or are all 0 while the blend has no predictions.
    weights: Floats


@dataclass(frozen=True)
class Trace:
    predictions: NDArray[Any]
    seconds: float = 0.0
    # A column for each class, if they were requested. A row without a prediction has zeros.
    probabilities: Floats | None = None
    # The first and last row on which each expert of a stream model had a vote.
    lifespans: list[tuple[int, int]] = field(default_factory=list)
    # Each validation fold of a stationary model.
    folds: list[PredictionMetrics] = field(default_factory=list)
    # Of a report's run, where they apply.
    importance: ColumnImportance | None = None
    weights: MemberWeights | None = None
    # Under regression, if requested: prediction intervals, of shape (n_rows, 2).
    bounds: Floats | None = None

    @classmethod
    def from_evaluation(cls, evaluation: Evaluation) -> Trace:
        return cls(
            evaluation.predictions[0],
            evaluation.seconds,
            evaluation.probabilities[0] if evaluation.probabilities.size else None,
            list(getattr(evaluation, "lifespans", {}).values()),
            getattr(evaluation, "runs", []),
            bounds=evaluation.bounds,
        )

    def select(self, rows: Any) -> Trace:
        """Return the trace of a slice of rows, or of those that an array picks."""
        probabilities = None if self.probabilities is None else self.probabilities[rows]
        bounds = None if self.bounds is None else self.bounds[rows]
        return replace(
            self, predictions=self.predictions[rows], probabilities=probabilities, bounds=bounds
        )
