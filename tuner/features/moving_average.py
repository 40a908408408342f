"""The deviation of each numeric feature from its exponential moving average."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Floats, Matrix
from tuner.core.stages import EventBatch, Stage
from tuner.core.state import Dims, Range, stateful
from tuner.kernels.compilation import compiled

_FLOAT32_MAX = float(np.finfo(np.float32).max)


@stateful("moving-average")
class MovingAverageDeviations(Stage[Matrix]):
    """Inserts each of `columns` minus its moving average, before the last `n_hashed` columns.

    The average covers the rows whose labels have arrived, with the smoothing factor 1 / `span`.
    """

    _columns: Annotated[NDArray[np.int64], Dims("n_averaged"), Range(0, "n_features")]
    _means: Annotated[Floats, Dims("n_averaged")]
    _span: Annotated[int, Range(1, 2**62)]
    _n_hashed: Annotated[int, Range(0, "n_features + 1")]
    _n_rows: Annotated[int, Range(0, 2**62)]

    def __init__(self, columns: list[int], span: int, n_hashed: int = 0) -> None:
        self._columns = np.array(columns, np.int64)
        self._span, self._n_hashed = span, n_hashed
        self._means, self._n_rows = np.zeros(len(columns)), 0

    def get_output_width(self, n_features: int) -> int:
        return n_features + len(self._columns)

    def predict_and_update(self, events: EventBatch, n_classes: int) -> Matrix:
        X_train, _, X_query, label_counts = events[:4]
        state = self._columns, self._means, self._n_rows, self._span, self._n_hashed
        out = _insert_deviations(X_train, X_query, label_counts, *state)
        self._n_rows += len(X_train)
        return out


@compiled()
def _insert_deviations(
    X_train: Matrix,
    X_query: Matrix,
    label_counts: NDArray[np.int64],
    columns: NDArray[np.int64],
    means: Floats,
    n_previous: int,
    span: int,
    n_hashed: int,
) -> Matrix:
    (n_queries, n_features), min_width = X_query.shape, n_hashed
    for column in columns:
        min_width = max(min_width, column + 1 + n_hashed)
    if (n_queries and n_features < min_width) or (len(X_train) and X_train.shape[1] < min_width):
        raise ValueError("X has fewer features than the moving average stage expects.")
    n_dense, n_learned = n_features - n_hashed, 0
    out = np.zeros((n_queries, n_features + len(columns)), np.float32)
    for row in range(n_queries + 1):
        while n_learned < (label_counts[row] if row < n_queries else len(X_train)):
            alpha = 1 / min(n_previous + n_learned + 1, span)
            for index, column in enumerate(columns):
                means[index] += alpha * (X_train[n_learned, column] - means[index])
            n_learned += 1
        if row == n_queries:
            break
        for column in range(n_features):
            out[row, column if column < n_dense else column + len(columns)] = X_query[row, column]
        if n_previous + n_learned:
            for index, column in enumerate(columns):
                deviation = X_query[row, column] - means[index]
                out[row, n_dense + index] = min(max(deviation, -_FLOAT32_MAX), _FLOAT32_MAX)
    return out
