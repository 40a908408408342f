"""The sample of learned rows that explanations compare a row with."""

from typing import Annotated

import numpy as np

from tuner.core.arrays import Matrix
from tuner.core.batch import Batch
from tuner.core.delay import NO_TIME, Counts
from tuner.core.state import Dims, Range, stateful

SAMPLE_ROW_COUNT, WINDOW_ROW_COUNT = 128, 20_000
# Its multiples are equidistributed modulo 1, so the sample cannot alias with a cycle in the rows.
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@stateful("background")
class BackgroundSample:
    """A reservoir of encoded rows, without labels, from about the latest `WINDOW_ROW_COUNT`.

    It is independent of how rows are split into calls.
    """

    n_rows: Annotated[int, Range(0)]
    _X: Annotated[Matrix, Dims(SAMPLE_ROW_COUNT, None)]
    _times: Annotated[Counts, Dims(SAMPLE_ROW_COUNT)]

    def __init__(self) -> None:
        self.n_rows = 0
        self._X = np.zeros((SAMPLE_ROW_COUNT, 0), np.float32)
        self._times = np.full(SAMPLE_ROW_COUNT, NO_TIME)

    @classmethod
    def from_unordered(cls, X: Matrix) -> BackgroundSample:
        """Sample a stationary model's rows evenly, since none is more recent than another."""
        sample = cls()
        sample.add(Batch(X[np.random.default_rng(0).permutation(len(X))[:SAMPLE_ROW_COUNT]]))
        return sample

    def get_rows(self, width: int) -> Batch:
        """Return the sample with `width` columns. Those added since a row was stored are 0."""
        times = self._times[: self.n_rows]
        X = np.zeros((len(times), width), np.float32)
        X[:, : self._X.shape[1]] = self._X[: self.n_rows, :width]
        return Batch(X, times=None if (times == NO_TIME).all() else times.view("M8[ns]"))

    def add(self, batch: Batch) -> None:
        first, self.n_rows = self.n_rows, self.n_rows + len(batch)
        if len(batch) == 1 and first >= SAMPLE_ROW_COUNT:  # Most single rows need no NumPy call.
            slot = first * _GOLDEN_RATIO % 1 * min(first + 1, WINDOW_ROW_COUNT)
            if slot >= SAMPLE_ROW_COUNT:
                return
        if (n_added := batch.X.shape[1] - self._X.shape[1]) > 0:
            self._X = np.pad(self._X, ((0, 0), (0, n_added)))
        indices = np.arange(first, self.n_rows)
        slots = indices * _GOLDEN_RATIO % 1 * np.minimum(indices + 1, WINDOW_ROW_COUNT)
        slots = np.where(indices < SAMPLE_ROW_COUNT, indices, slots.astype(np.int64))
        rows = np.flatnonzero(slots < SAMPLE_ROW_COUNT)[::-1]
        slots, latest = np.unique(slots[rows], return_index=True)
        self._X[slots, : batch.X.shape[1]] = batch.X[rows[latest]]
        keys = None if batch.times is None else batch.tie_keys
        self._times[slots] = NO_TIME if keys is None else keys[rows[latest]]
