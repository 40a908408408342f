"""Collecting a large table's column in little memory."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tuner.core.arrays import Floats
from tuner.datasets.schema.precision import (
    MAX_EXACT_FLOAT32_INTEGER,
    PRECISION_SAMPLE_ROWS,
    is_integral,
    needs_float64,
)
from tuner.datasets.schema.series import MAX_WRITTEN_CODES, cast_numbers
from tuner.datasets.schema.spelling import has_numeric_collision, is_long_integer
from tuner.io import arrow_types
from tuner.io.parsing.cells import ESCAPED_FORMULA, MAX_EXACT_INTEGER

_LARGE_TABLE_CELLS = 2_000_000


class ColumnBuffer:
    """An appendable column, stored as numbers until a cell is not one, then as Arrow chunks.

    `untyped` text may spell numbers. A `verbatim` column is never parsed or rounded.
    """

    def __init__(self, n_columns: int, untyped: bool, verbatim: bool) -> None:
        self._untyped = untyped
        self._numbers = None if verbatim else NumberBuffer(n_columns)
        self._chunks: list[pa.Array] = []
        self._has_late_text = False
        self._spellings: set[str] | None = set()  # Of its numbers, for as long as they are few.
        self.is_unusable = False

    @property
    def has_lost_spellings(self) -> bool:
        """Whether it must be read again: it has text after numbers, or codes like 3.1 and 3.10."""
        has_codes = self._numbers is not None and has_numeric_collision(self._spellings or ())
        return self._has_late_text or has_codes

    def extend(self, block: pa.Array) -> None:
        """Add the next rows."""
        cells = arrow_types.simplify_column(block)
        self.is_unusable |= cells is None
        if self.is_unusable or self._has_late_text:
            return
        if self._numbers is not None:
            if (numbers := self._parse_numbers(cells)) is not None:
                self._numbers.extend(numbers)
                return
            if len(earlier := self._numbers.to_array()):
                self._has_late_text = self._untyped
                self._chunks.append(_to_arrow(earlier))
            self._numbers = None
        self._chunks.append(_unescape_formulas(cells) if self._untyped else cells)

    def to_column(self) -> Any:
        """Return the column as an array or a Series."""
        if self._numbers is not None:
            return self._numbers.to_array()
        return arrow_types.to_series(arrow_types.concatenate_chunks(self._chunks))

    def _parse_numbers(self, cells: pa.Array) -> Floats | None:
        if pa.types.is_integer(cells.type) and arrow_types.has_long_integers(cells):
            return None
        if arrow_types.is_number(cells.type) or cells.type == pa.null():
            return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
        if not self._untyped or cells.type != pa.string():
            return None
        if (numbers := cast_numbers(cells)) is None:
            return None
        if self._spellings is not None:
            self._spellings.update(cells.unique().drop_null()[: MAX_WRITTEN_CODES + 1].to_pylist())
            if len(self._spellings) > MAX_WRITTEN_CODES:
                self._spellings = None
        is_long = np.abs(numbers) >= MAX_EXACT_INTEGER
        if is_long.any() and is_long_integer(cells[int(is_long.argmax())].as_py().strip()):
            return None
        return numbers


def _to_arrow(numbers: NDArray[Any]) -> pa.Array:
    cells = pa.array(numbers, from_pandas=True)
    are_integers = is_integral(np.nan_to_num(numbers)) and not arrow_types.has_long_integers(cells)
    return cells.cast(pa.int64()) if are_integers else cells


def _unescape_formulas(cells: pa.Array) -> pa.Array:
    if cells.type == pa.string() and pc.any(pc.starts_with(cells, "'")).as_py():
        return pc.replace_substring_regex(cells, ESCAPED_FORMULA, r"\1")
    return cells


class NumberBuffer:
    """Appendable numbers. A large table's are stored as float32 if the encoding uses float32."""

    def __init__(self, n_columns: int) -> None:
        # The rows that decide the precision must all be among the searched two thirds.
        self._rows_until_large = max(2 * PRECISION_SAMPLE_ROWS, _LARGE_TABLE_CELLS // n_columns)
        self._dtype: type[np.floating[Any]] = np.float64
        self._bytes = bytearray()  # Grows in place. Concatenating would double the memory.
        self._has_long_integers = False

    def extend(self, numbers: Floats) -> None:
        """Add the next rows."""
        # Codes and counters can outgrow float32 at any row, and must stay distinct.
        large = numbers[np.abs(numbers) > MAX_EXACT_FLOAT32_INTEGER]
        if len(large) and is_integral(large) and not self._has_long_integers:
            self._has_long_integers = True
            self._convert(np.float64)
        self._append(numbers)
        becomes_large = 0 < self._rows_until_large <= len(numbers)
        self._rows_until_large -= len(numbers)
        if becomes_large and not self._has_long_integers and not needs_float64(self.to_array()):
            self._convert(np.float32)

    def to_array(self) -> NDArray[Any]:
        """Return the column so far, uncopied."""
        return np.frombuffer(self._bytes, self._dtype)

    def _convert(self, dtype: type[np.floating[Any]]) -> None:
        old, self._dtype, self._bytes = self.to_array(), dtype, bytearray()
        self._append(old)

    def _append(self, numbers: Floats) -> None:
        with np.errstate(over="ignore"):  # The infinity is refused later, if the column is used.
            self._bytes += numbers.astype(self._dtype, copy=False).tobytes()
