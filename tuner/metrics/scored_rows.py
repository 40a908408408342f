"""The input of a metric."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Floats
from tuner.core.delay import Times


class ScoredRows(NamedTuple):
    """Labels and predictions, as class codes or as numbers. Each array has one entry per row."""

    y: NDArray[Any]
    predicted: NDArray[Any]
    probabilities: Any = None
    # None stands for ones.
    weights: Floats | None = None
    times: Times | None = None
    # The positive class's code, and the label of each code.
    positive: int | None = None
    labels: Sequence[Any] = ()

    def compute_mean(self, values: NDArray[Any]) -> float:
        return float(np.average(values, weights=self.weights))

    def fill_missing(self) -> ScoredRows:
        """Give rows without a prediction the mean label, or uniform probabilities."""
        if self.y.dtype.kind == "f":
            mean = self.compute_mean(self.y)
            return self._replace(predicted=np.where(np.isnan(self.predicted), mean, self.predicted))
        probabilities = self.probabilities
        if probabilities is None or (is_predicted := probabilities.any(axis=1)).all():
            return self
        occurs = np.bincount(self.y, minlength=probabilities.shape[1]) > 0
        uniform = occurs / occurs.sum()
        return self._replace(probabilities=np.where(is_predicted[:, None], probabilities, uniform))
