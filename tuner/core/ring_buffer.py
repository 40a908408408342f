"""The last rows of a growing array."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.state import Dims, Range, Transient, require, stateful

_MAX_CHUNK_COUNT = 512


@stateful("ring-buffer")
class RingBuffer:
    """Keeps the last `capacity` rows. If rows widen, the earlier ones are padded with zeros.

    >>> buffer = RingBuffer(3, np.empty((0, 0)))
    >>> buffer.add(np.ones((4, 1)))
    >>> buffer.add(np.full((1, 2), 2.0))
    >>> buffer.rows.tolist()
    [[1.0, 0.0], [1.0, 0.0], [2.0, 2.0]]
    """

    capacity: Annotated[int, Range(1)]
    # Concatenating them on every call would cost more than learning a row. One chunk is saved.
    _chunks: Annotated[list[NDArray[Any]], Dims(1)]
    _n_added: Transient[int] = 0

    def __init__(self, capacity: int, empty: NDArray[Any]) -> None:
        self.capacity, self._chunks = capacity, [empty]

    def __getstate__(self) -> dict[str, Any]:
        return {"capacity": self.capacity, "_chunks": [self.rows]}

    def validate_state(self, sizes: Any) -> None:
        require(len(self.rows) <= self.capacity, "_chunks", "must have at most `capacity` rows")

    def has_layout(self, dtype: Any, ndim: int) -> bool:
        return self.rows.dtype == dtype and self.rows.ndim == ndim

    @property
    def rows(self) -> NDArray[Any]:
        if len(self._chunks) > 1:
            self._concatenate_chunks()
        return self._chunks[0]

    def add(self, rows: NDArray[Any]) -> None:
        self._chunks.append(rows[-self.capacity :].astype(self._chunks[0].dtype))
        self._n_added += len(rows)
        if len(self._chunks) > _MAX_CHUNK_COUNT or self._n_added > self.capacity:
            self._concatenate_chunks()

    def _concatenate_chunks(self) -> None:
        shape = self._chunks[-1].shape[1:]
        chunks = [
            c if c.shape[1:] == shape else np.pad(c, ((0, 0), (0, shape[0] - c.shape[1])))
            for c in self._chunks
        ]
        self._chunks, self._n_added = [np.concatenate(chunks)[-self.capacity :]], 0
