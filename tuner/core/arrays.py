"""Names for the kinds of array that pass between layers."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from numpy.typing import NDArray

# Encoded rows: shape (n_rows, n_features), C order, finite. May be read-only.
Matrix = NDArray[np.float32]
# Class numbers from 0.
Codes = NDArray[np.int32]
Floats = NDArray[np.float64]
# What a learner minimizes. The last two are those of regression.
Loss = Literal["log", "squared", "absolute"]

# The code of a row that came before any model existed.
NO_PREDICTION = -1
# Rows go through a model in chunks, so that working memory does not grow with their number.
CHUNK_ROW_COUNT = 4096


def as_read_only[Element: np.generic](array: NDArray[Element]) -> NDArray[Element]:
    """Return a view that cannot be written, so that Numba compiles a kernel once, not twice."""
    view = array.view()
    view.setflags(write=False)
    return view


def iter_slices(n_rows: int, size: int) -> Iterator[slice]:
    """
    >>> list(iter_slices(5, 3))
    [slice(0, 3, None), slice(3, 6, None)]
    """
    return (slice(start, start + size) for start in range(0, n_rows, size))
