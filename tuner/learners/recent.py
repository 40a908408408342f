"""A sliding window over the labeled rows of a stream."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Codes, Matrix
from tuner.core.state import Dims, Range, require, stateful
from tuner.features.layout import validate_width
from tuner.learners.base import Targets

# Class codes, or numbers under regression.
type SavedTargets = Annotated[Codes, Range(0, "n_classes")] | NDArray[np.float32]


@stateful("recent-rows")
class RecentRows:
    """Keeps at least the last `window` rows, contiguous and oldest first.

    Targets of a floating-point dtype are stored as float32, and others as int32 class codes.
    """

    _window: Annotated[int, Range(0)]
    _X: Annotated[Matrix, Dims("_end", None)]
    _y: Annotated[SavedTargets, Dims("_end")]
    _end: int  # The number of rows in use.

    def __init__(self, window: int) -> None:
        self._window = window
        self._X = np.empty((0, 0), np.float32)
        self._y = np.empty(0, np.int32)
        self._end = 0

    def __getstate__(self) -> dict[str, Any]:
        X, y = self.get_latest(min(self._end, self._window))
        return vars(self) | {"_X": X, "_y": y, "_end": len(y)}

    def validate_state(self, sizes: Mapping[str, int]) -> None:
        width = sizes.get("n_features", self._X.shape[1])
        require(not self._end or self._X.shape[1] == width, "_X", f"must have {width} columns")
        require(np.isfinite(self._X).all(), "_X", "must be finite")
        require(np.isfinite(self._y).all(), "_y", "must be finite")

    @property
    def n_rows(self) -> int:
        return self._end

    @property
    def max_label(self) -> int:
        """The largest class code, or -1 if there is none."""
        return -1 if self._y.dtype.kind == "f" else int(self._y[: self._end].max(initial=-1))

    def add(self, X: Matrix, y: Targets) -> None:
        if self._end + len(y) > len(self._y) or X.shape[1] != self._X.shape[1]:
            self._reserve(X, y)
        end = self._end + len(y)
        self._X[self._end : end] = X
        self._y[self._end : end] = y
        self._end = end

    def get_latest(self, n_rows: int) -> tuple[Matrix, Targets]:
        """Return the last `n_rows` rows as views, which are valid until the next `add`."""
        if n_rows > self._end:
            raise ValueError(f"n_rows={n_rows} exceeds the {self._end} rows in the window.")
        rows = slice(self._end - n_rows, self._end)
        return self._X[rows], self._y[rows]

    def _reserve(self, X: Matrix, y: Targets) -> None:
        """Discard the rows that `X` pushes out of the window, and make space for it."""
        if self._end:
            validate_width(self._X.shape[1], X)
        n_kept = min(self._end, max(0, self._window - len(X)))
        kept_X, kept_y = self.get_latest(n_kept)
        # With as many spare rows as kept ones, each row is copied about once.
        capacity = 2 * n_kept + len(X)
        if capacity > len(self._y) or not self._end:
            self._X = np.zeros((capacity, X.shape[1]), np.float32)
            target_dtype: Any = np.float32 if y.dtype.kind == "f" else np.int32
            self._y = np.zeros(capacity, target_dtype)
        if n_kept:
            self._X[:n_kept], self._y[:n_kept] = kept_X, kept_y
        self._end = n_kept
