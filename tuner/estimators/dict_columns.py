"""Dicts as rows, for a model without an encoding."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any
from zlib import crc32

import numpy as np

from tuner.core.arrays import Matrix
from tuner.core.batch import Batch
from tuner.core.errors import InputError
from tuner.core.label_buffer import validate_labels
from tuner.core.ring_buffer import RingBuffer
from tuner.core.state import Range, require, stateful
from tuner.datasets.schema.rows import as_rows, is_table
from tuner.io.parsing.cells import normalize_column_name, quote_text

Record = Mapping[Any, Any]

# Features beyond this count are hashed into the existing columns.
MAX_COLUMNS = 1024
# A key's further values are ignored, since it is more likely an identifier than a category.
MAX_CATEGORIES = 100
# A learner's width is fixed, so a wider feature is retrained on this many of the latest rows.
REPLAY_ROW_COUNT = 2_000
_FLOAT32_MAX = float(np.finfo(np.float32).max)


@stateful("dict-columns")
class DictColumns:
    """Gives each number's key, and each value of a key that holds text, the next free column.

    What is absent, None or NaN is 0, as in River. Given `names`, there are those columns only.
    """

    width: Annotated[int, Range(0)]
    is_fixed: bool
    # By key and text, which is None for a number.
    _indices: dict[tuple[Any, str | None], int]
    _n_categories: dict[Any, int]
    _X: RingBuffer
    _y: RingBuffer
    # Those of the latest buffered rows. None until a weight has been given.
    _weights: RingBuffer | None

    def __init__(self, names: Iterable[Hashable] = (), dtype: type = np.int32) -> None:
        self._indices = {(name, None): index for index, name in enumerate(names)}
        self.width = len(self._indices)
        self.is_fixed = bool(self._indices)
        self._n_categories = {}
        self._X = RingBuffer(REPLAY_ROW_COUNT, np.empty((0, 0), np.float32))
        self._y = RingBuffer(REPLAY_ROW_COUNT, np.empty(0, dtype))
        self._weights = None

    def validate_state(self, sizes: Mapping[str, Any]) -> None:
        n_used, X, y = len(self._indices), self._X.rows, self._y.rows
        require([*self._indices.values()] == [*range(n_used)], "_indices", "must count from 0")
        is_bounded = n_used <= self.width <= max(n_used, MAX_COLUMNS)
        require(is_bounded, "width", f"must be from {n_used} to {MAX_COLUMNS}")
        is_matrix = self._X.has_layout(np.float32, 2) and X.shape[1] <= self.width
        require(is_matrix, "_X", "must be a float32 matrix of at most `width` columns")
        require(y.shape == (len(X),), "_y", "must have a label for each row")
        validate_labels(y, sizes["label_dtype"], sizes["n_classes"], "_y")
        if self._weights:
            weights = self._weights.rows
            is_valid = self._weights.has_layout(np.float64, 1) and len(weights) <= len(y)
            require(is_valid and (weights >= 0).all(), "_weights", "must be float64 values >= 0")

    @property
    def keys(self) -> list[Hashable]:
        """In order of first appearance."""
        return list(dict.fromkeys([*self._n_categories, *(key for key, _ in self._indices)]))

    @property
    def sources(self) -> list[Hashable]:
        """The key of each column, or None if it is unused."""
        return [key for key, _ in self._indices] + [None] * (self.width - len(self._indices))

    @property
    def buffered_rows(self) -> Batch:
        X, weights = self._X.rows, None
        if self._weights:
            weights = np.append(np.ones(len(X) - len(self._weights.rows)), self._weights.rows)
        X = np.pad(X, ((0, 0), (0, self.width - X.shape[1])))
        return Batch(X, self._y.rows, weights=weights)

    def as_records(self, X: Any) -> list[Record]:
        """Return the rows of a table or an array. An array's columns are the `keys`, in order."""
        keys = self.keys
        if is_table(X):
            keys_by_name = {normalize_column_name(key): key for key in keys}
            return X.rename(columns=lambda name: keys_by_name.get(name, name)).to_dict("records")
        if (rows := as_rows(X)).shape[1] != len(keys):
            raise InputError(f"X has {rows.shape[1]} columns, but the model has {len(keys)} keys.")
        return [dict(zip(keys, row, strict=True)) for row in rows.tolist()]

    def buffer_rows(self, batch: Batch) -> None:
        if not self.is_fixed and self.width < MAX_COLUMNS:
            self._X.add(batch.X)
            self._y.add(batch.y)
            if batch.weights is not None or self._weights:
                self._weights = self._weights or RingBuffer(REPLAY_ROW_COUNT, np.empty(0))
                self._weights.add(np.ones(len(batch)) if batch.weights is None else batch.weights)

    def has_columns_for(self, record: Record) -> bool:
        is_full = len(self._indices) == MAX_COLUMNS
        return is_full or all(feature in self._indices for feature, _ in _iter_features(record))

    def add_columns(self, records: Sequence[Record]) -> bool:
        """Assign columns to new features, and return whether the width has grown."""
        if self.is_fixed:
            return False
        indices, previous_width = self._indices, self.width
        new = [
            feature
            for record in records
            for feature, _ in _iter_features(record)
            if feature not in indices
        ]
        accepted: list[tuple[Hashable, str | None]] = []
        for key, text in dict.fromkeys(new):
            n_categories = self._n_categories.get(key, 0) + (text is not None)
            if len(indices) + len(accepted) < MAX_COLUMNS and n_categories <= MAX_CATEGORIES:
                accepted.append((key, text))
                self._n_categories[key] = n_categories
        # Sorted, so that the order of a dict's keys changes no result.
        for feature in sorted(accepted, key=_get_sort_key):
            indices[feature] = len(indices)
        if len(indices) > previous_width or not previous_width:  # Doubling makes it rare.
            self.width = min(MAX_COLUMNS, max(len(indices), 2 * previous_width, 1))
        return self.width > previous_width

    def transform(self, records: Sequence[Record]) -> Matrix:
        X, indices = np.zeros((len(records), self.width), np.float32), self._indices
        is_full = not self.is_fixed and len(indices) == MAX_COLUMNS
        for row, record in zip(X, records, strict=True):
            for feature, value in _iter_features(
                self._match_keys(record) if self.is_fixed else record
            ):
                if (index := indices.get(feature)) is not None:
                    row[index] += value
                elif is_full:
                    row[crc32(repr(feature).encode()) % self.width] += value
                elif self.is_fixed and (feature[0], None) in indices:
                    raise InputError(
                        f"{quote_text(feature[0])} is {quote_text(feature[1])}, but the model was "
                        "trained on numbers there. Give a number."
                    )
        return X

    def _match_keys(self, record: Record) -> Record:
        if not record or any((key, None) in self._indices for key in record):
            return record
        if len(record) == self.width and (0, None) in self._indices:  # An array had no names.
            return dict(enumerate(record.values()))
        raise InputError(
            f"The row has the keys {list(record)[:10]}, but the model was trained on "
            f"{self.keys[:10]}. Give those."
        )


def _get_sort_key(feature: tuple[Hashable, str | None]) -> tuple[int, str]:
    """Integer keys keep the order of an array's columns."""
    return feature[0] if isinstance(feature[0], int) else 0, repr(feature)


def _iter_features(record: Record) -> Iterator[tuple[tuple[Hashable, str | None], float]]:
    for key, value in record.items():
        if isinstance(value, str):
            yield (key, value), 1.0
        elif value is not None and not math.isnan(number := _parse_number(key, value)):
            yield (key, None), number


def _parse_number(key: Hashable, value: Any) -> float:
    try:
        number = float(value)
    except TypeError, ValueError, OverflowError:
        number = math.inf
    if abs(number) > _FLOAT32_MAX:
        raise InputError(
            f"{quote_text(key)} is {quote_text(value)}, but must be text or a finite number. "
            "Convert it, or use a model from `tuner run --save`, which parses cells as in a file."
        )
    return number
