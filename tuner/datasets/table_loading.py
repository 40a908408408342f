"""Loading a `RawTable` into a stream, with selection, size limits and compact columns."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import pandas as pd
import pyarrow as pa

from tuner.core import limits
from tuner.core.errors import InputError, Option
from tuner.datasets.assembly import split_label
from tuner.datasets.column_buffer import ColumnBuffer
from tuner.datasets.schema.columns import Column
from tuner.datasets.schema.series import has_number_type
from tuner.datasets.stream import Stream
from tuner.io.decimal_marks import normalize_decimal_marks
from tuner.io.parsing.cells import find_columns, quote_text, truncate_text
from tuner.io.raw_table import RawTable
from tuner.io.selection import Selection


def build_stream_from_raw(table: RawTable, selection: Selection) -> Stream:
    """Return the stream of the selected rows and columns."""
    target = selection.get_label_column(table.names)
    if selection.target is None and target in table.incomplete:
        raise InputError(
            t"Many rows lack the last column, {quote_text(target)}, so it is unclear which is the "
            t"label. Name it with {Option('target')}."
        )
    marks: dict[str, str] = {}
    frame = read_frame(table, selection, target, marks)
    stream = split_label(table.name, frame, target, selection, written=table.written_labels)
    columns = tuple(_store_mark(column, stream, marks, selection) for column in stream.columns)
    return replace(stream, columns=columns, notes=(*dict.fromkeys(table.notes), *stream.notes))


def _store_mark(
    column: Column, stream: Stream, marks: dict[str, str], selection: Selection
) -> Column:
    """Return the column with the source's decimal mark, which its parsed cells no longer show."""
    if column.kind not in ("numeric", "open") or not has_number_type(stream.X[column.name]):
        return column
    # The option skips only the columns that prove the other mark.
    mark = marks.get(column.name) or column.decimal or ("." if selection.decimal == "," else "")
    return replace(column, decimal=mark)


def read_frame(
    table: RawTable, selection: Selection, target: str | None, marks: dict[str, str] | None = None
) -> pd.DataFrame:
    """Return the selected rows and columns as one frame. Adds their decimal marks to `marks`."""
    names = selection.filter_columns(table.names)
    n_features = len(names) - (target is not None)
    limits.validate_size(0, n_features)
    max_rows = limits.compute_max_rows(n_features)
    if selection.rows is None or selection.rows > max_rows:
        limits.validate_size(selection.count_rows(table.count_rows(max_rows)), n_features)

    def fill(buffers: dict[str, ColumnBuffer]) -> None:
        n_rows = 0
        for block in iter_selected_blocks(table, selection, target, marks):
            n_rows += len(block)
            limits.validate_size(n_rows, n_features)
            for name, buffer in buffers.items():
                buffer.extend(block[name])

    verbatim = _match_names(names, [target, *_list_verbatim_columns(selection)])
    buffers = {name: ColumnBuffer(len(names), table.untyped, name in verbatim) for name in names}
    fill(buffers)
    if lossy := [name for name in names if buffers[name].has_lost_spellings]:
        reread = {name: ColumnBuffer(len(names), table.untyped, verbatim=True) for name in lossy}
        fill(reread)
        buffers |= reread
    if unusable := [name for name in names if buffers[name].is_unusable]:
        needed = verbatim | _match_names(names, selection.use)
        _exclude_columns(unusable, needed if len(unusable) < n_features else unusable, table.notes)
    columns = {name: buffers.pop(name).to_column() for name in names if name not in unusable}
    pa.default_memory_pool().release_unused()
    return pd.DataFrame(columns, copy=False)


def iter_selected_blocks(
    table: RawTable, selection: Selection, target: str | None, marks: dict[str, str] | None = None
) -> Iterator[pa.RecordBatch]:
    """Yield the selected rows and columns block by block, with points as decimal marks."""
    names = selection.filter_columns(table.names)
    blocks = table.iter_blocks(names)
    if table.untyped:
        verbatim = _match_names(names, _list_verbatim_columns(selection))
        marks = {} if marks is None else marks
        blocks = normalize_decimal_marks(blocks, table, selection, verbatim, target, marks)
    n_rows = 0
    for block in blocks:
        block = block[: selection.count_rows(n_rows + len(block)) - n_rows]
        n_rows += len(block)
        if len(block):
            yield block
        if n_rows == selection.rows:
            return


def _list_verbatim_columns(selection: Selection) -> list[str | None]:
    return [selection.time, *selection.event_columns, *selection.categorical]


def _match_names(names: list[str], requested: Collection[str | None]) -> set[str]:
    indices = find_columns([name for name in requested if name is not None], names)
    return {names[index] for index in indices if index is not None}


def _exclude_columns(unusable: list[str], needed: Collection[str], notes: list[str]) -> None:
    for name in unusable:
        if name in needed:
            raise InputError(
                t"Column {quote_text(name)} holds lists or raw bytes, but a cell must be one "
                t"number, time or text. Give each item a column of its own, or leave it out with "
                t"{Option('drop', name)}."
            )
    notes.append(f"Left out as lists or raw bytes: {', '.join(map(truncate_text, unusable))}")
