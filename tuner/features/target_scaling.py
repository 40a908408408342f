"""Online transformation and standardization of a numeric target."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Floats, as_read_only
from tuner.core.state import Range, stateful

# What a kernel takes in place of None.
NO_WEIGHTS = as_read_only(np.empty(0))
# The moments are frozen after this many labels, so that what a learner has learned stays valid.
_WARM_UP_ROW_COUNT = 256
# Standardized values are clipped here, so that their squares stay finite in float32.
_MAX_STANDARD_SCORE = 1e6


class Moments(NamedTuple):
    """The mean and the standard deviation after each number of a call's labels, from 0 to all."""

    means: Floats
    scales: Floats

    def standardize(
        self, values: NDArray[np.floating], label_counts: NDArray[np.int64] | slice
    ) -> Floats:
        """Rows are on the last axis of `values`."""
        scores = (values - self.means[label_counts]) / self.scales[label_counts]
        return scores.clip(-_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE)

    def standardize_labels(self, y: Floats) -> NDArray[np.float32]:
        return as_read_only(self.standardize(y, slice(1, None)).astype(np.float32))

    def restore(self, scores: Floats, label_counts: NDArray[np.int64]) -> Floats:
        return self.means[label_counts] + self.scales[label_counts] * scores


@stateful("target-scaler")
class TargetScaler:
    """Estimates the moments from the first labels, or until they vary. Weight 0 skips a row.

    >>> moments = TargetScaler().update(np.array([1.0, 5.0]))
    >>> moments.means.tolist(), moments.scales.tolist()
    ([0.0, 1.0, 3.0], [1.0, 1.0, 2.0])
    """

    n_rows: Annotated[int, Range(0, 2**62)]
    _mean: float
    _variance: Annotated[float, Range(0)]

    def __init__(self) -> None:
        self.n_rows, self._mean, self._variance = 0, 0.0, 0.0

    def update(self, y: Floats, weights: Floats | None = None, batch_size: int = 1) -> Moments:
        """Learn complete batches. Each label gets the moments at the end of its batch."""
        moments = np.empty((2, len(y) + 1))
        moments[:, 0], start = self._get_moments(), 0
        while start < len(y) and not (self.n_rows >= _WARM_UP_ROW_COUNT and self._variance):
            rows = slice(start, start + batch_size)
            self._add_labels(y[rows] if weights is None else y[rows][weights[rows] > 0])
            moments.T[start + 1 : rows.stop + 1], start = self._get_moments(), rows.stop
        moments.T[start + 1 :] = self._get_moments()
        return Moments(*moments)

    def _get_moments(self) -> tuple[float, float]:
        return self._mean, self._variance**0.5 or 1.0

    def _add_labels(self, y: Floats) -> None:
        if len(y):
            self.n_rows += len(y)
            # Relative to the first label, a constant batch has a variance of exactly 0.
            deviations, fraction = y - y[0], len(y) / self.n_rows
            shift = float(y[0] + deviations.mean()) - self._mean
            self._mean += fraction * shift
            self._variance = (1 - fraction) * (self._variance + fraction * shift**2)
            self._variance += fraction * float(deviations.var())


def apply_log(y: Floats) -> Floats:
    """Return log(1 + y), extended to negative values as an odd function."""
    return np.copysign(np.log1p(np.abs(y)), y)


def invert_log(values: Floats) -> Floats:
    return np.copysign(np.expm1(np.abs(values)), values)
