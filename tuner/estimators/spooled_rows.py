"""A source's rows, validated and encoded, spooled to disk until they are learned in time order.

Only each row's label, id, times and hashes stay in memory, and any column of serial numbers, which
orders rows of equal timestamps.
"""

import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from tempfile import TemporaryFile
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tuner.core.batch import Batch
from tuner.core.delay import Times
from tuner.core.errors import InputError, Option
from tuner.datasets.chunks import Chunk
from tuner.datasets.events import validate_label_times
from tuner.datasets.schema.date_columns import find_date_columns
from tuner.datasets.schema.rows import is_table
from tuner.datasets.time_order import TimeOrder, infer_time_order, sort_timestamps
from tuner.datasets.weights import parse_weights
from tuner.estimators.event_columns import parse_model_label_times
from tuner.estimators.label_parser import build_label_parser, parse_number_chunks
from tuner.io.parsing.cells import find_columns, quote_text
from tuner.io.selection import NO_TIME_COLUMN, Selection


class SpooledRows:
    def __init__(self, model: Any, selection: Selection, new_classes: Sequence[Any]) -> None:
        self._model, self._labels = model, build_label_parser(model, selection, new_classes)
        self._selection, self._weights = selection, list[Any]()
        self._label_time = str(selection.label_time)
        self._order_column = selection.time or model.time_column
        if selection.time == NO_TIME_COLUMN:
            self._order_column = None
        # Of each chunk, the fields other than the features and the labels.
        self._batches: list[Batch] = []
        self._sort_keys: list[pd.DataFrame] = []
        # For each chunk: the offset of its raw rows in their file, its first row, and its length.
        self._chunks: list[tuple[int, int, int]] = []
        self._width = 0

    def __enter__(self) -> Self:
        self._encoded, self._raw = TemporaryFile(), TemporaryFile()
        return self

    def __exit__(self, *_: object) -> None:
        self._encoded.close()
        self._raw.close()

    def add(self, chunk: Chunk) -> None:
        """The chunk keeps the weight column, if there is one, and no other."""
        with chunk.offset_error_rows():
            batch = replace(self._model.encode(chunk.X), ids=chunk.ids)
            if (cells := chunk.label_times) is not None:
                times = parse_model_label_times(self._model.encoding, cells, self._label_time)
                batch = replace(batch, label_times=times)
        self._encoded.write(batch.X.tobytes())
        n_rows, self._width = batch.X.shape
        self._chunks.append((self._raw.tell(), chunk.first_row, n_rows))
        pickle.dump(chunk.X, self._raw, pickle.HIGHEST_PROTOCOL)
        self._labels.add(chunk.labels)
        self._weights += [cells.to_pandas() for cells in chunk.kept.values()]
        self._batches.append(replace(batch, X=chunk.first_row + np.arange(n_rows)))
        if self._order_column and is_table(chunk.X):
            self._sort_keys.append(chunk.X[self._find_sort_columns(chunk.X)])

    def sort_by_time(self, notify: Callable[[str], None]) -> tuple[Batch, list[Any]]:
        """Return the rows, whose `X` is their indices in the source, and the labels by code."""
        self._encoded.flush()
        source = rows = _concatenate_batches(self._batches)
        if self._sort_keys:
            order = self._find_time_order(pd.concat(self._sort_keys, ignore_index=True), rows.times)
            rows = rows if order.rows is None else rows.take(order.rows)
            for note in order.notes:
                notify(f"{note}.")
            if self._order_column == self._model.time_column:  # With the missing ones filled in.
                assert order.times is not None
                rows = replace(rows, times=order.times.view("M8[us]").astype("M8[ns]"))
        y, labels = self._labels.parse(rows.X)
        rows = replace(rows, y=y)
        is_labeled = rows.is_labeled[rows.X.argsort()]
        if source.label_times is not None and source.times is not None:
            validate_label_times(source.label_times, source.times, is_labeled, self._label_time)
        if name := self._selection.weight:
            numbers = parse_number_chunks(self._weights, name, self._selection.decimal)
            weights = parse_weights(np.where(is_labeled, numbers, 1), len(rows), name)
            rows = replace(rows, weights=weights[rows.X])
        return rows, labels

    def read_encoded(self, rows: Batch) -> Batch:
        """Return some rows of `sort_by_time` with their features in place of their indices."""
        # Mapped anew each time, so that pages that have been read leave this process's memory.
        features = np.memmap(self._encoded, np.float32, "r").reshape(-1, self._width)
        return replace(rows, X=np.array(features[rows.X]))

    def iter_raw_chunks(self, indices: NDArray[np.intp]) -> Iterator[Any]:
        """Yield these raw rows chunk by chunk, as nearly in this order as that allows."""
        ranks = np.full(sum(length for _, _, length in self._chunks), -1)
        ranks[indices] = np.arange(len(indices))
        chunks = [(ranks[first:][:length], offset) for offset, first, length in self._chunks]
        for chunk_ranks, offset in sorted(chunks, key=lambda chunk: chunk[0].max()):
            if len(rows := chunk_ranks.argsort()[(chunk_ranks < 0).sum() :]):
                self._raw.seek(offset)
                yield pickle.load(self._raw).take(rows, axis=0)

    def _find_sort_columns(self, X: pd.DataFrame) -> list[str]:
        if self._sort_keys:
            return [*self._sort_keys[0].columns]
        (index,) = find_columns([str(self._order_column)], [*X.columns])
        if index is None:
            raise InputError(
                t"The rows lack column {quote_text(self._order_column)}, which puts them in order. "
                t"Give it, or give {Option('time', 'none')} to take the rows as they stand."
            )
        self._order_column = name = X.columns[index]
        columns = self._model.encoding.columns if self._model.encoding else ()
        serials = [c.name for c in columns if not c.is_used and c.name in X and X[c.name].is_unique]
        # The model has parsed its own time column already.
        return [*dict.fromkeys(serials + [name] * (name != self._model.time_column))]

    def _find_time_order(self, table: pd.DataFrame, times: Times | None) -> TimeOrder:
        name = self._order_column
        if name == self._model.time_column and times is not None:
            return sort_timestamps(times, name, table, self._model.time_range)
        return infer_time_order(table, find_date_columns(table[[name]], Selection(time=name)), name)


def _concatenate_batches(batches: list[Batch]) -> Batch:
    if not batches:
        return Batch(np.empty(0, np.intp))
    names = [name for name, column in vars(batches[0]).items() if column is not None]
    return Batch(**{name: np.concatenate([vars(b)[name] for b in batches]) for name in names})
