"""Reading any source piece by piece, for a model that already knows its columns."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZipFile, is_zipfile

import numpy as np
import pandas as pd
import pyarrow as pa

from tuner.core import limits
from tuner.core.arrays import iter_slices
from tuner.core.errors import InputError, Option, make_unknown_name_error
from tuner.datasets.builtin.catalog import STREAMS
from tuner.datasets.column_buffer import ColumnBuffer
from tuner.datasets.optional_ids import parse_optional_ids
from tuner.datasets.schema.rows import as_features, is_table, normalize_column_names, to_pandas
from tuner.datasets.source import open_stream
from tuner.datasets.stream import Stream
from tuner.datasets.table_loading import iter_selected_blocks
from tuner.io import arrow_types
from tuner.io.files import add_source_to_errors, validate_reader_options
from tuner.io.parsing.cells import find_columns, quote_text, truncate_text
from tuner.io.raw_table import RawTable, compute_block_row_count
from tuner.io.selection import NO_TIME_COLUMN, Selection
from tuner.io.sources import is_pairs, open_table, redact_source, resolve_location
from tuner.io.suffixes import get_format

# Begins the name of a kept column's second copy, whose decimal marks stay as they are.
_AS_WRITTEN = "\0"


@dataclass(frozen=True)
class ColumnRequest:
    """The columns to read."""

    # Those that the model was set up with. If it had no names, it gets all that are left over.
    # None reads no features.
    features: Sequence[str] | None = ()
    n_features: int = 0
    keep: Sequence[str] = ()
    needs_label: bool = False
    # Whether to read the id and the label time, where the source has them.
    needs_events: bool = False
    # Whether text stays text, for an encoding to read.
    as_text: bool = True
    # Whether the model has stored the features' decimal marks, so that none is guessed.
    has_schema: bool = False


class Chunk(NamedTuple):
    first_row: int
    # The features. Those of a source without names stay an array.
    X: Any
    labels: Any
    kept: dict[str, pa.Array]
    # None if the source lacks the column.
    ids: Any = None
    label_times: Any = None

    @contextmanager
    def offset_error_rows(self) -> Iterator[None]:
        """Let errors about this chunk's cells name the source's row."""
        try:
            yield
        except InputError as error:
            error.shift_rows(self.first_row)
            raise


@dataclass
class _Columns:
    """A source's names for the requested columns."""

    # By the model's name.
    features: dict[str, str] = field(default_factory=dict)
    label: str | None = None
    kept: list[str] = field(default_factory=list)
    id: str | None = None
    label_time: str | None = None


def read_chunks(source: Any, selection: Selection, request: ColumnRequest) -> Iterator[Chunk]:
    """Yield the rows in the source's order."""
    if not isinstance(source, str | os.PathLike):
        validate_reader_options(selection)
        source = to_pandas(source)
        rows = to_pandas(source[0]) if isinstance(source, tuple) and source else source
        is_empty = (is_table(rows) or isinstance(rows, list | np.ndarray)) and not len(rows)
        if request.needs_label or not is_empty:
            yield from _iter_memory_chunks(
                *_split_rows_and_labels(source, selection), selection, request
            )
        return
    location = None if source in STREAMS else resolve_location(source, selection)
    if location is None or (isinstance(location, Path) and get_format(location) == "npz"):
        validate_reader_options(selection)
        yield from _iter_memory_chunks(*_load_arrays(source, selection), selection, request)
        return
    # Such columns may be absent by now.
    opening = replace(selection, drop=(), time=None, id=None, label_time=None, weight=None)
    keep_empty_rows = not request.needs_label
    with (
        add_source_to_errors(redact_source(location)),
        open_table(location, opening, keep_empty_rows, request.features or ()) as table,
    ):
        yield from _iter_table_chunks(table, selection, request)


def _iter_table_chunks(
    table: RawTable, selection: Selection, request: ColumnRequest
) -> Iterator[Chunk]:
    columns = _match_columns(table.names, selection, request)
    copies = {
        _AS_WRITTEN + name: name for name in (*columns.kept, columns.id, columns.label_time) if name
    }
    used = {*columns.features.values(), columns.label} - {None}

    def iter_blocks(names: list[str]) -> Iterator[pa.RecordBatch]:
        originals = [name for name in table.names if name in used or name in copies.values()]
        for block in table.iter_blocks(originals):
            yield pa.record_batch({name: block[copies.get(name, name)] for name in names})

    both = replace(
        table, names=[n for n in table.names if n in used] + [*copies], iter_blocks=iter_blocks
    )
    verbatim = (*selection.categorical, *copies, *filter(None, [selection.time]))
    verbatim += tuple(columns.features.values()) if request.has_schema else ()
    reading = replace(selection, target=None, drop=(), time=None, categorical=verbatim)
    reading = replace(reading, id=None, label_time=None)
    first_row = 0
    for block in iter_selected_blocks(both, reading, columns.label):
        cells = {
            name: _convert_cells(block[source_name], table.untyped, request.as_text)
            for name, source_name in columns.features.items()
        }
        X = pd.DataFrame({k: v for k, v in cells.items() if v is not None}, range(len(block)))
        labels = columns.label and _convert_cells(block[columns.label], table.untyped, as_text=True)
        kept = {name: block[_AS_WRITTEN + name] for name in columns.kept}
        ids, label_times = (
            name and _convert_cells(block[_AS_WRITTEN + name], table.untyped, as_text=True)
            for name in (columns.id, columns.label_time)
        )
        yield _parse_ids(Chunk(first_row, X, labels, kept, ids, label_times), columns)
        first_row += len(block)


def _convert_cells(block: pa.Array, untyped: bool, as_text: bool) -> Any:
    """Return None for lists and raw bytes."""
    buffer = ColumnBuffer(1, untyped, verbatim=as_text)
    buffer.extend(block)
    return None if buffer.is_unusable else buffer.to_column()


def _iter_memory_chunks(
    X: Any, y: Any, selection: Selection, request: ColumnRequest
) -> Iterator[Chunk]:
    n_rows = selection.count_rows(len(X))
    if y is not None and len(y) != len(X):
        raise InputError(f"X has {len(X):,} rows and y has {len(y):,}. Give each row one label.")
    if y is None and request.needs_label and not is_table(X):
        raise InputError("The rows have no labels. Give the pair (X, y), or a table with a label.")
    table = X if is_table(X) else normalize_column_names(pd.DataFrame(X, copy=False))
    is_labeled = request.needs_label and y is None
    columns = _match_columns([*table.columns], selection, replace(request, needs_label=is_labeled))
    labels = table[columns.label] if is_labeled else y
    for rows in iter_slices(n_rows, compute_block_row_count(table.shape[1])):
        rows = slice(rows.start, min(rows.stop, n_rows))
        part = table.iloc[rows]
        chunk = Chunk(
            rows.start,
            part[[*columns.features.values()]].set_axis([*columns.features], axis="columns")
            if is_table(X)
            else X[rows],
            None if labels is None else labels.iloc[rows],
            {name: arrow_types.build_column(_to_values(part[name])) for name in columns.kept},
            columns.id and part[columns.id],
            columns.label_time and part[columns.label_time],
        )
        yield _parse_ids(chunk, columns)


def _parse_ids(chunk: Chunk, columns: _Columns) -> Chunk:
    if chunk.ids is None:
        return chunk
    with chunk.offset_error_rows():
        return chunk._replace(ids=parse_optional_ids(chunk.ids, str(columns.id)))


def _to_values(cells: pd.Series) -> list[Any]:
    return cells.astype(object).where(cells.notna(), None).tolist()


def _split_rows_and_labels(source: Any, selection: Selection) -> tuple[Any, pd.Series | None]:
    if is_pairs(source):
        # With `rows`, one class is enough. A data set must still say if it has no end.
        rows = selection.rows or (None if hasattr(source, "n_samples") else limits.MAX_ROWS)
        source = open_stream(source, rows=rows, time=NO_TIME_COLUMN)
    if isinstance(source, Stream):
        X, y = source.X, pd.Series(source.labels, dtype=object)
        labeled, extra = np.arange(len(source)), None
        if source.unlabeled is not None:
            parts = [X, source.unlabeled.X]
            X = pd.concat(parts) if is_table(X) else np.concatenate(parts)
            extra = np.arange(len(source), len(X))
        order = source.to_file_order(labeled, extra)
        return X.take(order, axis=0), y.reindex(order)
    if isinstance(source, tuple) and len(source) == 2:
        return as_features(source[0]), pd.Series(np.ravel(np.asarray(source[1], object)))
    return as_features(source), None


def _load_arrays(source: Any, selection: Selection) -> tuple[Any, pd.Series | None]:
    path = Path(source).expanduser()
    if source not in STREAMS and is_zipfile(path):
        with add_source_to_errors(path), ZipFile(path) as archive:
            if archive.namelist() == ["X.npy"]:
                with archive.open("X.npy") as file:
                    try:
                        return as_features(np.lib.format.read_array(file)), None
                    except ValueError as error:
                        raise InputError(
                            f"X cannot be read ({truncate_text(error, 200)})."
                        ) from None
    time = None if source in STREAMS else NO_TIME_COLUMN
    return _split_rows_and_labels(open_stream(source, rows=limits.MAX_ROWS, time=time), selection)


def _match_columns(names: list[str], selection: Selection, request: ColumnRequest) -> _Columns:
    def find_name(name: str | None) -> str | None:
        index = None if name is None else find_columns([name], names)[0]
        return None if index is None else names[index]

    kept = [
        find_name(name) or _raise_unknown_column(name, names, selection)
        for name in dict.fromkeys(request.keep)
    ]
    label, row_id, label_time = map(
        find_name, (selection.target, selection.id_column, selection.label_time)
    )
    is_numbered = names == [*map(str, range(len(names)))]
    if request.features is None:
        features = {}
    elif request.features and not (is_numbered and len(names) == len(request.features)):
        ordering = [] if selection.time in (None, *request.features) else [str(selection.time)]
        asked = [*request.features, *ordering]
        indices = zip(asked, find_columns(asked, names), strict=True)
        features = {name: names[index] for name, index in indices if index is not None}
        if not features:
            raise InputError(
                f"The rows lack column {quote_text(request.features[0])} and all others of the "
                f"model; they have {', '.join(map(quote_text, names[:10]))}. Give rows like those "
                "it learned."
            )
    elif request.features:  # Neither a header nor a label, so numbers may have moved up.
        features, label = dict(zip(request.features, names, strict=True)), None
    else:
        excluded = label, row_id, label_time, *map(find_name, (selection.weight, *selection.drop))
        left = [name for name in names if name not in excluded]
        if len(left) > request.n_features:
            left = [name for name in left if name not in kept]
        if label is None and len(left) == request.n_features + 1:
            label = left.pop()
        features = dict(zip(left, left, strict=True))
    if not request.needs_label:
        return _Columns(features, None, kept, *(row_id, label_time) * request.needs_events)
    others = [n for n in names if n not in (*features.values(), *kept, row_id, label_time)]
    if label is None and selection.target is None and len(others) == 1:
        label = others[0]
    if label is None:
        column = f" column {quote_text(selection.target)}" if selection.target else " clear label"
        raise InputError(
            t"The rows have no{column}, and a model learns from labels. Name the label's column "
            t"with {Option('target')}; those left over are "
            t"{', '.join(map(quote_text, others[:10])) or 'none'}."
        )
    return _Columns(features, label, kept, row_id, label_time)


def _raise_unknown_column(name: str, names: list[str], selection: Selection) -> str:
    if name == selection.weight:
        raise InputError(
            t"The rows lack the weight column {quote_text(name)}. Add it, or name another column "
            t"with {Option('weight')}."
        )
    raise make_unknown_name_error("column", name, map(truncate_text, names))
