"""The rows that pass between layers."""

from dataclasses import KW_ONLY, dataclass, fields, replace
from operator import attrgetter
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tuner.core.delay import NO_LABEL, NO_TIME, Counts, Times

_TIME_DTYPE = np.dtype("datetime64[ns]")


@dataclass(frozen=True, eq=False)
class Batch:
    """Consecutive rows of a stream. Each field is None or has one entry for each row.

    >>> batch = Batch(np.eye(3), np.array([0, 1, 0]))
    >>> len(batch), batch.take(slice(1, None)).y.tolist()
    (3, [1, 0])
    """

    X: Any
    # Class codes or float64 numbers. NO_LABEL or NaN marks a row that is only predicted.
    y: Any = None
    _: KW_ONLY
    times: Times | None = None
    # In place of `times`, numbers that order the rows but are no dates. They only define ties.
    time_steps: NDArray[np.float64] | None = None
    # When each label became known.
    label_times: Times | None = None
    # Text that identifies each row.
    ids: NDArray[np.object_] | None = None
    # Finite and non-negative sample weights. None stands for ones.
    weights: NDArray[np.float64] | None = None

    def __len__(self) -> int:
        return len(self.X)

    @property
    def missing_label(self) -> float:
        return np.nan if self.y.dtype.kind == "f" else NO_LABEL

    @property
    def is_labeled(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.y) if self.y.dtype.kind == "f" else self.y != NO_LABEL

    @property
    def tie_keys(self) -> Counts | None:
        """Integers that are equal for rows of one time, and NO_TIME where it is missing."""
        if self.times is not None:
            return self.times.astype(_TIME_DTYPE, copy=False).view(np.int64)
        if (steps := self.time_steps) is None:
            return None
        return np.where(np.isnan(steps), NO_TIME, (steps + 0.0).view(np.int64))

    def get_metadata(self) -> dict[str, Any]:
        """Return the fields other than `X` and `y`, as keywords for another batch."""
        return dict(zip(_ROW_FIELDS[2:], _get_metadata_values(self), strict=True))

    def get_scoring_columns(self, rows: Any) -> dict[str, Any]:
        """Return the `weights` and the `times` of some rows, as keywords for a metric."""
        columns = {"weights": self.weights, "times": self.times}
        return {name: column[rows] for name, column in columns.items() if column is not None}

    def take(self, rows: Any) -> Self:
        """Return the rows that a slice, a mask or an array of indices selects."""
        columns = self._get_columns().items()
        return replace(self, **{name: getattr(c, "iloc", c)[rows] for name, c in columns})

    def insert(self, indices: Any, other: Batch) -> Self:
        """Return a batch with the rows of `other` before `indices`, as `numpy.insert` does."""
        columns = {
            name: np.insert(column, indices, getattr(other, name), axis=0)
            for name, column in self._get_columns().items()
        }
        return replace(self, **columns)

    def _get_columns(self) -> dict[str, Any]:
        return {name: column for name in _ROW_FIELDS if (column := getattr(self, name)) is not None}


_ROW_FIELDS = tuple(field.name for field in fields(Batch))
_get_metadata_values = attrgetter(*_ROW_FIELDS[2:])
