"""Lag features: the most recent labels that have arrived."""

from collections.abc import Mapping
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import NO_PREDICTION, Codes, Matrix
from tuner.core.limits import MAX_CLASSES
from tuner.core.stages import EventBatch, Stage
from tuner.core.state import Dims, Range, require, stateful
from tuner.kernels.compilation import compiled


@stateful("label-lags")
class LabelLags(Stage[Matrix]):
    """Inserts a one-hot block of `width` columns per lag, before the last `n_hashed` columns.

    The width is fixed before all classes are known, so class c sets column c % width to
    1 / (1 + c // width).
    """

    _width: Annotated[int, Range(1, MAX_CLASSES + 1)]
    _n_hashed: Annotated[int, Range(0, "n_features + 1")]
    _recent_labels: Annotated[Codes, Dims(None), Range(NO_PREDICTION, "n_classes")]  # Oldest first.

    def __init__(self, n_lags: int, width: int, n_hashed: int = 0) -> None:
        self._width, self._n_hashed = width, n_hashed
        self._recent_labels = np.full(n_lags, NO_PREDICTION, np.int32)

    def validate_state(self, sizes: Mapping[str, int]) -> None:
        require(len(self._recent_labels), "_recent_labels", "must not be empty")

    def get_column_ranges(self, n_columns: int) -> tuple[tuple[int, int], ...]:
        """Return the (start, stop) of each lag's block, for input rows of `n_columns` columns."""
        first, width = n_columns - self._n_hashed, self._width
        starts = range(first, first + len(self._recent_labels) * width, width)
        return tuple((start, start + width) for start in starts)

    def get_output_width(self, n_features: int) -> int:
        return n_features + len(self._recent_labels) * self._width

    def predict_and_update(self, events: EventBatch, n_classes: int) -> Matrix:
        _, y, X, label_counts = events[:4]
        return _insert_lags(self._recent_labels, self._width, self._n_hashed, y, X, label_counts)


@compiled()
def _insert_lags(
    recent: Codes, width: int, n_hashed: int, y: Codes, X: Matrix, label_counts: NDArray[np.int64]
) -> Matrix:
    """Return `X` with its lag columns, and shift `y` into `recent`."""
    n_lags, n_dense = len(recent), X.shape[1] - n_hashed
    if len(X) and n_dense < 0:
        raise ValueError("X_query lacks the hashed columns of the label lag stage.")
    out = np.zeros((len(X), X.shape[1] + n_lags * width), np.float32)
    for row in range(len(X)):
        for column in range(X.shape[1]):
            out[row, column if column < n_dense else column + n_lags * width] = X[row, column]
        for lag in range(n_lags):
            index = label_counts[row] - 1 - lag
            label = y[index] if index >= 0 else recent[n_lags + index]
            if label >= 0:
                out[row, n_dense + lag * width + label % width] = 1 / (1 + label // width)
    for slot in range(n_lags if len(y) else 0):
        index = len(y) - n_lags + slot
        recent[slot] = y[index] if index >= 0 else recent[n_lags + index]
    return out
