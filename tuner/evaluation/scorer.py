"""Scoring one variant chunk by chunk, and choosing its threshold on the way."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import NO_PREDICTION, Codes, Floats
from tuner.learners.settings import Params
from tuner.metrics.accumulator import MetricAccumulator
from tuner.metrics.confusion_scores import compute_class_metric
from tuner.metrics.registry import Metric

# Few enough not to fit the noise, and dense near the ends, where a rare class has its best one.
_SMALL = np.outer([1e-4, 1e-3, 1e-2], [1, 1.2, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8, 9]).ravel()
THRESHOLDS = np.concatenate([_SMALL, np.arange(0.1, 0.901, 0.02), 1 - _SMALL[::-1]]).round(6)
# Probabilities are calibrated, so accuracy is best near one half. A threshold far from it could
# gain only from a transient, such as the rows just after a change.
_IS_FAR_FROM_HALF = abs(THRESHOLDS - 0.5) > 0.21


class Scorer:
    def __init__(self, metric: Metric, accumulator: MetricAccumulator, tunes: bool) -> None:
        """If it `tunes`, the labels are 0 and 1, and the best threshold replaces the vote."""
        self.accumulator, self._metric, self._tunes = accumulator, metric, tunes
        self.tuned_params: Params = {}
        # For each label, the predicted rows by how many thresholds their probability reaches.
        self._histogram = np.zeros((2, len(THRESHOLDS) + 1))

    def add(
        self,
        y: NDArray[Any],
        predicted: NDArray[Any],
        probabilities: Floats,
        last_label: Codes | None = None,
        **columns: Any,
    ) -> None:
        needed = probabilities if self._metric.needs_probabilities else None
        self.accumulator.add(y, predicted, last_label, needed, **columns)
        if self._tunes:
            bins = THRESHOLDS.searchsorted(
                probabilities[:, self.accumulator.positive], side="right"
            )
            weights = (predicted != NO_PREDICTION) * columns.get("weights", 1.0)
            cells = y * self._histogram.shape[1] + bins
            self._histogram += np.bincount(cells, weights, self._histogram.size).reshape(2, -1)

    def compute_score(self) -> float:
        accumulator, goal = self.accumulator, self._metric.threshold_for
        if not (self._tunes and goal and (positive := accumulator.positive) is not None):
            return accumulator.compute_score(self._metric.name)
        voted = accumulator.weighted_confusion
        confusions = np.tile(voted, (len(THRESHOLDS), 1, 1))
        below = self._histogram.cumsum(axis=1).T
        confusions[:, :2, 1 - positive] = below[:-1]
        confusions[:, :2, positive] = below[-1] - below[:-1]
        scores = compute_class_metric(goal, confusions, positive)
        if goal == "accuracy":
            scores[_IS_FAR_FROM_HALF] = -np.inf
        ties = np.flatnonzero(scores == scores.max())
        best = ties[len(ties) // 2]
        is_better = scores[best] > compute_class_metric(goal, voted, positive)
        self.tuned_params = {"threshold": float(THRESHOLDS[best])} if is_better else {}
        accumulator.weighted_confusion = confusions[best] if is_better else voted
        score, accumulator.weighted_confusion = accumulator.compute_score(self._metric.name), voted
        return score
