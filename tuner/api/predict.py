"""`predict`: a saved model's predictions for new rows."""

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from shutil import copyfileobj
from tempfile import TemporaryFile
from typing import IO, Any, cast

import pandas as pd
import pyarrow as pa

from tuner.api import arguments
from tuner.api.ambiguous_cells import resolve_ambiguous_cells
from tuner.api.arguments import FilePath, Notify, filter_paths, parse_path
from tuner.api.output_rows import OutputBuilder
from tuner.api.prediction_spool import LOGGED_INTERVAL, ScoredChunk, log_predictions
from tuner.api.serving import iter_model_chunks, load_model, open_log, resolve_selection
from tuner.core.errors import InputError, make_unknown_name_error
from tuner.datasets.chunks import Chunk
from tuner.datasets.schema.rows import is_table, to_pandas
from tuner.io import arrow_types
from tuner.io.atomic import validate_output_path
from tuner.io.parsing.cells import find_columns, normalize_column_name, quote_text
from tuner.reporting.scored_rows import validate_output_format, write_delimited, write_scored


def predict(
    model: Any,
    stream: Any,
    *,
    top: int | None = None,
    threshold: float | None = None,
    interval: float | None = None,
    explain: int | None = None,
    keep: str | Iterable[str] | None = None,
    allow_missing: str | Iterable[str] | None = None,
    log: str | None = None,
    output: FilePath | IO[bytes] | None = None,
    allow_pickle: bool = False,
    notify: Notify = arguments.log,
    **options: Any,
) -> pd.DataFrame | None:
    """Score each row, in the source's order. Nothing is learned.

    Parameters
    ----------
    model : path or estimator
        A saved or trained model.
    stream : data source
        See `open_stream`. It needs no label.
    top : int, optional
        Return only the rows with the highest positive probability or value, highest first.
    threshold : float, optional
        Classification: the probability from which to predict the positive class.
    interval : float, optional
        Regression: add "lower" and "upper", which cover this fraction of labels.
    explain : int, optional
        Add this many pairs "reason_N" and "contribution_N", and then "baseline". They are the
        largest terms of `model.explain`.
    keep : str or list of str, optional
        Columns to copy to the output.
    allow_missing : str or list of str, optional
        Columns that may be empty in every row although they had values in training.
    log : str, optional
        The URL of a prediction log, in which to record each row's id, time, inputs and output.
    output : path or binary file, optional
        Where to write the rows, whole or not at all.
    allow_pickle : bool, default False
        Open a model that holds a pickle, which can run code.
    notify : callable, optional
        Receives each message as a str. Defaults to the logger "tuner", at level INFO.
    **options
        The reading options, which default to the model's.

    Returns
    -------
    DataFrame or None
        Without `output`: the `keep` columns, "prediction", and "probability_LABEL" for each class
        or the bounds, with the index of a `stream` that is a DataFrame.

    Examples
    --------
    >>> model = tuner.run("stagger", "online-nb", rows=600).estimator()
    >>> tuner.predict(model, "stagger", rows=5).shape
    (5, 3)
    >>> tuner.predict(model, "stagger", rows=50, top=5, explain=1).columns[3:].tolist()
    ['reason_1', 'contribution_1', 'baseline']
    """
    path = None if hasattr(output, "write") else parse_path("output", output)
    if path:
        validate_output_path(path, keep=filter_paths(model, stream))
        validate_output_format(path)
    estimator = load_model(model, allow_pickle)
    if not estimator.can_predict:
        raise InputError(
            "The model has not learned enough rows to predict. Train it with `tuner run STREAM "
            "--config FILE --save MODEL`, or give it more with `tuner learn`."
        )
    writer = OutputBuilder(estimator, top, threshold, interval, explain)
    kept, stream = _parse_names(keep), to_pandas(stream)
    selection = resolve_selection(estimator, stream, options)
    chunks = _read_ahead(
        iter_model_chunks(estimator, stream, selection, kept, needs_ids=log is not None)
    )
    valid_chunks = _validate_presence(estimator, chunks, _parse_names(allow_missing), notify)
    if log is not None:
        valid_chunks = _resolve_chunks(estimator, valid_chunks)
    level = interval or (None if log is None else LOGGED_INTERVAL)
    scored = _score_chunks(estimator, valid_chunks, level, threshold)
    with ExitStack() as stack:
        stack.enter_context(estimator.lock)  # All rows are scored by one state of the model.
        if log is not None:
            prediction_log = stack.enter_context(open_log(estimator, log, notify))
            scored = log_predictions(estimator, prediction_log, scored, selection, notify, level)
        blocks = writer.iter_blocks(scored, kept)
        if path:
            n_rows = write_scored(blocks, path)
            notify(f"Wrote {n_rows:,} rows to {path}.")
        elif output is not None:
            with TemporaryFile() as draft:  # An error in a late chunk must leave no partial output.
                write_delimited(blocks, draft)
                draft.seek(0)
                copyfileobj(draft, cast(IO[bytes], output))
        else:
            frame, source = _build_frame([*blocks]), stream[0] if type(stream) is tuple else stream
            rows = pd.RangeIndex(len(frame)) if top is None else writer.top_rows
            return frame.set_axis(source.index[rows] if is_table(source) else rows)
    return None


def _parse_names(names: str | Iterable[str] | None) -> list[str]:
    return [*map(normalize_column_name, [names] if isinstance(names, str | int) else names or ())]


def _build_frame(blocks: list[pa.RecordBatch]) -> pd.DataFrame:
    columns = {}
    for name in blocks[0].schema.names:
        parts = [block[name] for block in blocks]
        column = (
            arrow_types.concatenate_chunks(parts) if len(blocks[0]) else pa.chunked_array(parts)
        )
        columns[name] = arrow_types.to_series(column)
    return pd.DataFrame(columns)


def _validate_presence(
    model: Any, chunks: Iterable[Chunk], allowed: list[str], notify: Notify
) -> Iterator[Chunk]:
    """Yield the chunks, and then refuse a column that had no value in any of them."""
    names = model.column_names
    ignored = []
    for name, index in zip(allowed, find_columns(allowed, names), strict=True):
        if index is None:
            raise make_unknown_name_error("column", name, names)
        ignored.append(names[index])
    if model.encoding is None:
        yield from chunks
        return
    check = model.encoding.build_presence_check(model.model_.switches, ignored)
    for chunk in chunks:
        check.update(chunk.X)
        yield chunk
    for name in check.validate():
        notify(
            f"Column {quote_text(name)} has no value in any row, but always had one in training."
        )


def _read_ahead(chunks: Generator[Chunk]) -> Iterator[Chunk]:
    """Read the next chunk meanwhile. One thread does all reading, as SQLite insists."""
    with ThreadPoolExecutor(1) as reader:
        try:
            next_chunk = reader.submit(next, chunks, None)
            while (chunk := next_chunk.result()) is not None:
                next_chunk = reader.submit(next, chunks, None)
                yield chunk
        finally:
            reader.submit(chunks.close)


def _resolve_chunks(model: Any, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    for chunk in chunks:
        with chunk.offset_error_rows():
            X = resolve_ambiguous_cells(model, chunk.X)
        yield chunk._replace(X=X)


def _score_chunks(
    model: Any, chunks: Iterable[Chunk], interval: float | None, threshold: float | None
) -> Iterator[ScoredChunk]:
    for chunk in chunks:
        with chunk.offset_error_rows():
            outputs = model.predict_columns(chunk.X, interval, threshold)
        yield chunk, outputs
