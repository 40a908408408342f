"""Target leakage: columns that alone predict the label almost perfectly."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Codes
from tuner.datasets.schema.rows import take_rows
from tuner.datasets.stream import Stream
from tuner.io.parsing.cells import truncate_text
from tuner.io.parsing.dates import NO_TIME

_MIN_BALANCED_ACCURACY = 0.98
_MAX_ROWS, _MAX_CELLS = 40_000, 2_000_000
_MIN_ROWS_PER_CLASS = 10
_QUANTILE_COUNT = 5


def format_leakage_warnings(columns: Iterable[str]) -> list[str]:
    """Return one warning that names all these columns, or none if there are none."""
    if not (names := [*map(truncate_text, columns)]):
        return []
    subject, pronoun = ("each of ", "one") if names[1:] else ("", "it")
    return [
        f"Target leakage: {subject}{', '.join(names)} alone predicts the label almost perfectly. "
        f"If {pronoun} is recorded after the outcome, production will not reach these scores: "
        f"use {' '.join(f'--drop {name}' for name in names)}."
    ]


def find_target_leakage(stream: Stream) -> tuple[str, ...]:
    """Return the names of the leaking columns, using only the search rows.

    The earlier half of the rows predicts the later half. A random split would flag any slowly
    drifting column when labels are autocorrelated.
    """
    n_rows = min(_MAX_ROWS, _MAX_CELLS // stream.X.shape[1], stream.search_end)
    rows = np.sort(np.random.default_rng(0).permutation(stream.search_end)[:n_rows])
    y = stream.y[rows]
    if stream.is_regression:  # Quantile bins serve as classes.
        edges = np.unique(np.quantile(y, np.arange(1, _QUANTILE_COUNT) / _QUANTILE_COUNT))
        y = edges.searchsorted(y)
    n_later = np.bincount(y[n_rows // 2 :])
    is_frequent = n_later >= _MIN_ROWS_PER_CLASS
    if is_frequent.sum() < 2:
        return ()
    scores = {
        name: float(
            (
                _count_correct(values, y)[: len(is_frequent)][is_frequent] / n_later[is_frequent]
            ).mean()
        )
        for name, values in _iter_columns(stream, rows)
    }
    return tuple(name for name, score in scores.items() if score >= _MIN_BALANCED_ACCURACY)


def _iter_columns(stream: Stream, rows: NDArray[np.intp]) -> Iterator[tuple[str, NDArray[Any]]]:
    X = take_rows(stream.X, rows)
    if isinstance(X, np.ndarray):
        yield from ((str(index), values) for index, values in enumerate(X.T))
        return

    from tuner.datasets.schema.series import (
        parse_category_column,
        parse_number_column,
        parse_text_column,
    )

    for column in stream.columns:
        cells = X[column.name]
        if column.kind == "numeric":
            yield column.name, parse_number_column(cells, column)
        elif column.kind in ("categorical", "many values"):
            yield column.name, parse_category_column(cells, column.spelling)[0]
        elif column.kind == "date" and not column.is_time:
            yield column.name, column.parse_timestamps(cells).instants == NO_TIME
        elif column.kind in ("text", "open"):
            yield column.name, np.asarray(parse_text_column(cells).is_valid())


def _count_correct(column: NDArray[Any], y: Codes) -> NDArray[np.intp]:
    """Count, by class, the later rows that have the modal label of the nearest earlier value."""
    values, half, n_classes = column.astype(np.float64), len(y) // 2, int(y.max()) + 1
    values[np.isnan(values)] = 1e300
    known, indices = np.unique(values[:half], return_inverse=True)
    counts = np.bincount(indices * n_classes + y[:half], minlength=len(known) * n_classes)
    nearest = ((known[1:] + known[:-1]) / 2).searchsorted(values[half:])
    is_correct = counts.reshape(-1, n_classes).argmax(axis=1)[nearest] == y[half:]
    return np.bincount(y[half:][is_correct], minlength=n_classes)
