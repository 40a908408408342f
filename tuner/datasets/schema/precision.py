"""Which numbers float32 can hold."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.errors import InputError
from tuner.io.parsing.cells import locate_cell

MAX_FLOAT32 = float(np.finfo(np.float32).max)
# Up to this many, a Python loop is faster than two NumPy reductions.
_MAX_LOOP_VALUES = 32
# Only a column's first rows decide its precision, so a reader can narrow it as it goes.
PRECISION_SAMPLE_ROWS = 1_000
MAX_EXACT_FLOAT32_INTEGER = 2**24
_MAX_OFFSET_RATIO = 10_000  # Magnitude / range. Below it, float32 resolves 800 steps or more.


def needs_float64(column: NDArray[Any]) -> bool:
    """Return whether float32 would lose precision: long integers, or small steps far from zero.

    >>> needs_float64(np.array([0.1, 250.7])), needs_float64(np.array([1e6 + 0.01, 1e6 + 0.02]))
    (False, True)
    """
    if column.dtype == np.float32:
        return False
    sample = column[:PRECISION_SAMPLE_ROWS].astype(np.float64)
    sample = sample[np.abs(sample) <= MAX_FLOAT32]
    if not len(sample):
        return False
    magnitude = np.abs(sample).max()
    has_long_integers = magnitude >= MAX_EXACT_FLOAT32_INTEGER and is_integral(sample)
    return bool(has_long_integers or 0 < _MAX_OFFSET_RATIO * np.ptp(sample) < magnitude)


def is_integral(values: NDArray[Any]) -> bool:
    """Return whether every value is an integer."""
    return bool((values == np.floor(values)).all())


def is_finite(values: NDArray[Any]) -> bool:
    """Return whether every value is a finite float32, without a temporary of their size."""
    if values.size <= _MAX_LOOP_VALUES:
        return all(-MAX_FLOAT32 <= value <= MAX_FLOAT32 for value in values.ravel().tolist())
    return -MAX_FLOAT32 <= float(values.min()) <= float(values.max()) <= MAX_FLOAT32


def validate_range(rows: NDArray[Any], names: Sequence[str] = (), first_row: int = 0) -> None:
    """Refuse infinities and numbers beyond float32. NaN, a missing cell, is fine."""
    if is_finite(rows):
        return
    is_out_of_range = (rows > np.float64(MAX_FLOAT32)) | (rows < np.float64(-MAX_FLOAT32))
    if is_out_of_range.any():
        row, column = map(int, np.unravel_index(is_out_of_range.argmax(), rows.shape))
        raise InputError(
            t"{locate_cell(names[column] if names else str(column), first_row + row)} holds "
            t"{rows[row, column]}, but numbers must be finite and within ±{MAX_FLOAT32:.1e}. "
            t"Correct the cell, or leave it empty."
        )
