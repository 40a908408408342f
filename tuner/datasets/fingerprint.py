"""Recognizing the same data under another name or in another format."""

import hashlib
import json
import unicodedata
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tuner.datasets.schema.columns import Column
from tuner.datasets.schema.precision import needs_float64
from tuner.datasets.schema.spelling import ANY_NUMBER, normalize_category, normalize_open_category
from tuner.datasets.stream import Stream
from tuner.io.parsing.cells import format_cell

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS_AT_ONCE = 16


def compute_fingerprint(stream: Stream, columns: Iterable[Column] | None = None) -> str:
    """Return a digest of what a model can see: the labels, and the used columns' values.

    Names, excluded columns and digits that the encoding rounds away do not count.
    `columns` reads the table in another way than the stream's own.
    """
    labels = [normalize_category(format_cell(label), "loose") for label in stream.classes.tolist()]
    digest = hashlib.sha256(_encode_texts(labels))
    digest.update(stream.y.astype("<i4").tobytes() if labels else _encode_numbers(stream.y))
    if stream.weights is not None:
        digest.update(_encode_numbers(stream.weights))
    if stream.label_times is not None:
        digest.update(stream.label_times.astype("<i8").tobytes())
    names = [column.name for column in stream.columns if column.is_used]
    if (entities := stream.selection.resolve_entities(names)) is not None:
        groups = ([*map(names.index, group)] for group in entities.values())
        digest.update(_encode_texts([*map(str, groups)]))
    for part in _iter_column_bytes(stream, list(stream.columns if columns is None else columns)):
        digest.update(part)
    return digest.hexdigest()[:32]


def _iter_column_bytes(stream: Stream, columns: list[Column]) -> Iterator[bytes]:
    if isinstance(stream.X, np.ndarray):
        # Adjacent columns share cache lines, so they are copied out together.
        for start in range(0, stream.X.shape[1], _COLUMNS_AT_ONCE):
            yield from map(_encode_numbers, stream.X[:, start : start + _COLUMNS_AT_ONCE].copy().T)
        return
    has_several_dates = sum(column.kind == "date" for column in columns) > 1
    for column in columns:
        if column.is_used:
            yield from _iter_cell_bytes(stream.X[column.name], column)
            yield b"time" * (column.is_time and has_several_dates)


def _iter_cell_bytes(cells: pd.Series, column: Column) -> Iterator[bytes]:
    from tuner.datasets.schema import series

    if column.is_scaled:
        yield _encode_numbers(series.parse_number_column(cells, column))
    if column.kind == "date":
        yield column.parse_timestamps(cells).instants.astype("<i8").tobytes()
    elif column.kind == "text":
        text = "\0".join(series.parse_text_column(cells).fill_null("").tolist())
        yield unicodedata.normalize("NFKC", text).lower().encode()
    elif column.kind in ("categorical", "many values"):
        codes, categories = series.parse_category_column(cells, column.spelling)
        # The codes say what is distinct, so 7 may stand for 07, and an empty cell for NA.
        if column.spelling != "loose":
            categories = [normalize_category(category, "loose") for category in categories]
        yield _encode_texts(categories) + codes.astype("<i4").tobytes()
    elif column.kind == "open" and not series.has_number_type(cells):
        indices, distinct = series.factorize_cells(cells)
        words = [
            word if word != ANY_NUMBER else "" for word in map(normalize_open_category, distinct)
        ]
        yield "\0".join(np.array(words, object)[indices]).encode() * any(words)


def _encode_numbers(column: NDArray[Any]) -> bytes:
    values = column.astype("<f8" if needs_float64(column) else "<f4")
    # Zero and NaN each have several bit patterns.
    values += 0
    values[np.isnan(values)] = np.nan
    return values.tobytes()


def _encode_texts(texts: list[str]) -> bytes:
    return json.dumps(texts).encode()
