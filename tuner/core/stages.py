"""The interface of everything that learns as labels arrive: features, methods and calibration."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Floats, Matrix


class EventBatch(NamedTuple):
    """Rows to learn and rows to predict, interleaved. Any of the arrays may be empty.

    Row i of `X_query` is predicted after the first `label_counts[i]` rows of `X_train` have been
    learned, and `label_counts` never decreases. All of `X_train` is learned by the end of the
    call. The arrays are read-only and belong to the caller.
    """

    X_train: Matrix
    # int32 class codes, or float32 numbers for regression.
    y: NDArray[Any]
    X_query: Matrix
    label_counts: NDArray[np.int64]
    # The index that each query row will have in `X_train`, counting on into later calls, or a
    # negative number if it has no label. None for queries that must leave no trace.
    row_indices: NDArray[np.int64] | None = None
    # The sample weight of each row of `X_train`. None stands for ones.
    weights: Floats | None = None


class Stage[Output](ABC):
    """An output depends only on the rows learned and on the query row, however calls are chunked.

    Without `X_train` and `row_indices`, `predict_and_update` changes no state. A class that has
    not been learned leaves no trace: `n_classes` only sets the width of the output.
    """

    # Objects that a look-ahead copy of this stage must share with it.
    shared: Sequence[Any] = ()

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Arrays that come through shared memory are read-only, and a stage goes on learning.
        for name, value in state.items():
            is_frozen = isinstance(value, np.ndarray) and not value.flags.writeable
            vars(self)[name] = value.copy() if is_frozen else value

    @abstractmethod
    def predict_and_update(self, events: EventBatch, n_classes: int) -> Output: ...
