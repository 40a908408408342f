"""Categories as one-hot columns, as spare columns if they come late, or hashed if they are many."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

import numpy as np

from tuner.core.arrays import Matrix
from tuner.datasets.schema.category_digests import CategoryMap
from tuner.datasets.schema.columns import Column
from tuner.datasets.schema.spelling import normalize_category, normalize_open_category
from tuner.features.encoder import Encoder
from tuner.features.layout import Switch, compute_bucket, hash_text
from tuner.io.parsing.cells import (
    BOOLEAN_WORDS,
    MISSING_TOKENS,
    format_cell,
    parse_boolean,
    parse_number,
    try_parse_number,
)

if TYPE_CHECKING:
    import pandas as pd

# A late category sets this many spare columns, at the value that gives it a one-hot's length.
SPARE_BITS = 4
_SPARE_VALUE = 1 / math.sqrt(SPARE_BITS)

_ONLY_MISSING = MISSING_TOKENS - {"NA", "None"}
_PLAIN_INTEGER = re.compile(r"(0|[1-9]\d*)(\.0+)?")

Indices = tuple[int, ...]


class OneHotEncoder(Encoder):
    """A known category sets its own column, and any other a few of the `spare` ones."""

    def __init__(
        self, column: Column, position: int, start: int, spare: range, switch: Switch | None = None
    ) -> None:
        self.names, self.switch = (column.name,), switch
        self._column, self._position, self._spare = column, position, spare
        known: dict[str, Indices] = {
            category: (index,) for index, category in enumerate(column.categories, start)
        }
        if column.kind == "open":
            known[column.usual] = ()
        self._known = CategoryMap[Indices](known)
        self._n_values = len({*column.categories} - MISSING_TOKENS)
        self._booleans = self._find_booleans()
        self._find_text_indices = lru_cache(maxsize=1024)(self._find_indices)

    def write(self, table: Mapping[str, pd.Series], out: Matrix) -> None:
        from tuner.datasets.schema.series import factorize_cells

        codes, distinct = factorize_cells(table[self._column.name])
        indices = [self._find_indices(cell) for cell in distinct]
        sizes = np.array([*map(len, indices)])[codes]
        for size, value in ((1, 1.0), (SPARE_BITS, _SPARE_VALUE)):
            if len(rows := np.flatnonzero(sizes == size)):
                columns = np.array([item if len(item) == size else (0,) * size for item in indices])
                out[rows[:, np.newaxis], columns[codes[rows]]] = value

    def write_row(self, cells: Mapping[str, Any], out: Matrix, row: int) -> None:
        cell = cells[self._column.name]
        indices = self._find_text_indices(cell) if type(cell) is str else self._find_indices(cell)
        for index in indices:
            out[row, index] = 1.0 if len(indices) == 1 else _SPARE_VALUE

    def find_index(self, cell: Any) -> int | None:
        """Return the output column of the known category that a cell spells, if there is one."""
        indices = self._find_known(cell, _normalize_cell(cell, self._column))
        return indices[0] if indices else None

    def can_parse(self, cell: Any) -> bool:
        """Return whether a cell has this column's type. A new category may have it too."""
        if self.find_index(cell) is not None:
            return True
        is_boolean = bool(self._booleans) and self._n_values == 2
        return not is_boolean and (
            parse_number(format_cell(cell)) is None or self._column.digits > 0
        )

    def _find_indices(self, cell: Any) -> Indices:
        category = _normalize_cell(cell, self._column)
        if (indices := self._find_known(cell, category)) is not None:
            return indices
        return _compute_spare_indices(category, self._position, self._spare) if self._spare else ()

    def _find_known(self, cell: Any, category: str) -> Indices | None:
        indices = self._known.get(category)
        if indices is not None or self._column.kind == "open":
            return indices
        if self._may_be_retyped(cell, category):
            indices = self._known.get_by_loose_spelling(normalize_category(category, "loose"))
        if indices is None and "," in category:  # A file's reader gave the known numbers points.
            indices = self._known.get(
                normalize_category(category.replace(",", "."), self._column.spelling)
            )
        if indices is None and self._booleans and (value := parse_boolean(category)) is not None:
            indices = self._booleans[value]
        return indices

    def _may_be_retyped(self, cell: Any, category: str) -> bool:
        """pandas reads 07 as 7 and NA as missing, and other tools write NA for an empty cell."""
        if category in MISSING_TOKENS:
            return not category or self._column.spelling != "exact"
        if not isinstance(cell, str | bytes):
            return True
        # 7 and 7.0 stand for 07, and 07 for 7, but 007 and 07 are two codes.
        is_padded = (
            category.isdecimal()
            and self._known.get(normalize_category(category, "loose")) is not None
        )
        return is_padded or bool(_PLAIN_INTEGER.fullmatch(category))

    def _find_booleans(self) -> tuple[Indices, ...]:
        """Return the indices of false and true, if two categories spell them."""
        for words in (*BOOLEAN_WORDS, ("0", "1")):
            indices = [self._known.get_by_loose_spelling(word) for word in words]
            upper = [self._known.get(word.upper()) for word in words]
            false, true = indices[0] or upper[0], indices[1] or upper[1]
            # Among other categories, N and Y or 0 and 1 may mean something else.
            if false and true and (len(words[1]) > 2 or self._n_values == 2):
                return false, true
        return ()


class HashingEncoder(Encoder):
    """Each value's bucket. A missing cell is a value too."""

    def __init__(self, column: Column, position: int, index: int, switch: Switch) -> None:
        self.names, self.switch = (column.name,), switch
        self._column, self._position, self._index = column, position, index

    def write(self, table: Mapping[str, pd.Series], out: Matrix) -> None:
        from tuner.datasets.schema.series import factorize_cells

        codes, distinct = factorize_cells(table[self._column.name])
        out[:, self._index] = np.fromiter(map(self._compute_bucket, distinct), np.float32)[codes]

    def write_row(self, cells: Mapping[str, Any], out: Matrix, row: int) -> None:
        out[row, self._index] = self._compute_bucket(cells[self._column.name])

    def _compute_bucket(self, cell: Any) -> int:
        return compute_bucket(hash_category(cell, self._column), self._position)


def hash_category(cell: Any, column: Column) -> int:
    """Return a hash that is equal for all spellings of a cell's category."""
    category = _normalize_cell(cell, column)
    if column.digits and (integer := _PLAIN_INTEGER.fullmatch(category)):
        category = integer[1].zfill(column.digits)
    if category in _ONLY_MISSING and column.spelling != "exact":
        category = ""
    return hash_text(category)


def _normalize_cell(cell: Any, column: Column) -> str:
    if column.kind == "open":
        return normalize_open_category(cell, column.decimal)
    if column.kind == "numeric":
        number = try_parse_number(cell, column.unit, column.decimal)
        return "" if isinstance(number, str) else format_cell(number)
    return normalize_category(format_cell(cell), column.spelling)


@lru_cache(maxsize=4096)
def _compute_spare_indices(category: str, position: int, spare: range) -> Indices:
    digest = blake2b(f"{position} {category}".encode(errors="backslashreplace")).digest()
    free = list(spare)
    return tuple(free.pop(byte % len(free)) for byte in digest[:SPARE_BITS])
