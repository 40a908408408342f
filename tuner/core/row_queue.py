"""A first-in, first-out queue of array rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.state import Transient, stateful


@stateful("row-queue")
class RowQueue:
    """Appending takes amortized constant time a row. If rows widen, earlier ones get zeros.

    >>> queue = RowQueue(np.array([1, 2]))
    >>> queue.push(np.array([3, 4]), n_retained=1).tolist(), queue.rows.tolist()
    ([1, 2, 3, 4], [4])
    """

    rows: NDArray[Any]
    # If `rows` is a view of a buffer: that buffer, and the index after the last row.
    _buffer: Transient[NDArray[Any] | None] = None
    _stop: Transient[int] = 0

    def __init__(self, rows: NDArray[Any]) -> None:
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    def has_layout(self, dtype: type, ndim: int) -> bool:
        return self.rows.dtype == dtype and self.rows.ndim == ndim

    def get_rows(self, rows: slice) -> NDArray[Any]:
        """Return a read-only view of some queued rows."""
        view = self.rows[rows]
        view.setflags(write=False)
        return view

    def push(self, rows: NDArray[Any], n_retained: int) -> NDArray[Any]:
        """Return the queued rows followed by `rows`, and keep the last `n_retained` of them."""
        if len(self.rows):
            rows = self.append(rows)
            self.rows = rows[len(rows) - n_retained :]
        elif n_retained:  # The others pass through without a copy.
            self.append(rows[-n_retained:])
        return rows

    def append(self, rows: NDArray[Any]) -> NDArray[Any]:
        """Add `rows`, and return all queued rows."""
        buffer, n_queued, shape = self._buffer, len(self.rows), rows.shape[1:]
        n_new = len(rows)
        if buffer is None or self._stop + n_new > len(buffer) or buffer.shape[1:] != shape:
            # With this much spare capacity, a row is copied about once.
            buffer = np.zeros((2 * n_queued + n_new + 64, *shape), self.rows.dtype)
            if n_queued:
                buffer[*map(slice, self.rows.shape)] = self.rows
            self._buffer, self._stop = buffer, n_queued
        start, self._stop = self._stop, self._stop + n_new
        buffer[start : self._stop] = rows
        self.rows = buffer[start - n_queued : self._stop]
        return self.rows

    def retain(self, n_rows: int) -> None:
        """Drop all but the last `n_rows` rows."""
        self.rows = self.rows[len(self.rows) - n_rows :]
