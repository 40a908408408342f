"""Opening any supported source as a `Stream`."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from tuner.core.errors import InputError, Option, make_unknown_name_error
from tuner.datasets.assembly import build_stream_from_pair, build_stream_from_table
from tuner.datasets.builtin.catalog import STREAMS, load_builtin_stream
from tuner.datasets.fingerprint import compute_fingerprint
from tuner.datasets.schema.rows import is_table, to_pandas
from tuner.datasets.stream import Stream
from tuner.datasets.writing import write_stream
from tuner.io.files import add_source_to_errors, validate_reader_options
from tuner.io.npz import read_npz
from tuner.io.selection import Selection
from tuner.io.sources import is_multi_file, is_pairs, open_table, redact_source, resolve_location
from tuner.io.suffixes import get_format

__all__ = ["compute_fingerprint", "open_stream", "write_stream"]

_BUILTIN_NAME = re.compile(r"[\w -]*")


def open_stream(source: Any, *, replicate: int = 0, **options: Any) -> Stream:
    """Read labeled rows and put them in time order.

    Parameters
    ----------
    source : str, path, DataFrame, tuple (X, y), River data set or Stream
        A built-in name, a file, a directory, a pattern, or a database URL, which needs `query`.
    replicate : int
        The seed of a built-in stream's random sampling.
    **options
        The reading options of `tuner optimize`, such as `target`, `time`, `drop`, `weight` and
        `task`. A table's label is by default its last column.

    Returns
    -------
    Stream
        `X` is an array or a DataFrame of shape (n_rows, n_features), and `labels` has shape
        (n_rows,). `y` holds int32 codes that index `classes` or, under regression, float64 labels.

    Examples
    --------
    >>> open_stream(([[0.5], [1.5], [0.7]], ["low", "high", "low"])).y
    array([0, 1, 0], dtype=int32)
    """
    source, selection = to_pandas(source), Selection.from_options(**options)
    is_builtin = isinstance(source, str) and source in STREAMS
    is_stored = isinstance(source, str | os.PathLike) and not is_builtin
    if not is_stored:
        validate_reader_options(selection)
    if is_builtin:
        selection.reject_column_options(f"{source} is a built-in stream")
        return _apply_row_limit(load_builtin_stream(source, replicate), selection)
    if isinstance(source, str) and _BUILTIN_NAME.fullmatch(source) and not os.path.exists(source):
        raise make_unknown_name_error("stream", source, STREAMS)
    if replicate != 0:
        raise InputError(
            t"{Option('replicate', replicate)} is given, but only built-in streams are drawn at "
            t"random. Leave it out."
        )
    if isinstance(source, Stream):
        selection.reject_column_options("this stream is already built")
        return _apply_row_limit(source, selection)
    if is_stored:
        return _read_source(source, selection)
    if is_table(source):
        return build_stream_from_table("data", source, selection)
    if is_pairs(source):
        from tuner.datasets.table_loading import build_stream_from_raw
        from tuner.io.river import read_pairs

        return build_stream_from_raw(read_pairs(source, selection), selection)
    if isinstance(source, tuple) and len(source) == 2:
        return build_stream_from_pair("data", source[0], source[1], selection)
    raise InputError(
        f"Cannot make a stream of a {type(source).__name__}. "
        "Give a built-in name, a path, a DataFrame, a River data set, or the tuple (X, y)."
    )


def _read_source(source: str | os.PathLike[str], selection: Selection) -> Stream:
    """Return the stream in a file, a directory, the files of a pattern, or a database."""
    location = resolve_location(source, selection)
    with add_source_to_errors(redact_source(location)):
        is_file = isinstance(location, Path) and not is_multi_file(location)
        if is_file and get_format(path := Path(location)) == "npz":
            validate_reader_options(selection)
            return build_stream_from_pair(path.stem, *read_npz(path), selection)

        from tuner.datasets.table_loading import build_stream_from_raw  # It imports pandas.

        with open_table(location, selection) as table:
            return build_stream_from_raw(table, selection)


def _apply_row_limit(stream: Stream, selection: Selection) -> Stream:
    if selection.time and stream.order_error:
        with_time = replace(stream.selection, time=selection.time)
        stream = replace(stream, selection=with_time, order_error="")
    if selection.rows is None or selection.rows >= len(stream):
        return stream
    shortened = replace(stream.selection, rows=selection.rows)
    head = replace(stream.head(selection.rows), selection=shortened, columns=())
    # Parsed numbers no longer show the source's decimal mark.
    marks = {column.name: column.decimal for column in stream.columns}
    columns = (replace(c, decimal=marks[c.name]) if c.is_scaled else c for c in head.columns)
    return replace(head, columns=tuple(columns))
