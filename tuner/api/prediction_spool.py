"""Holding a source's predictions back from the log until all of its rows have been validated."""

import pickle
from collections.abc import Iterable, Iterator
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tuner.api.arguments import Notify
from tuner.api.serving import validate_ids
from tuner.core.delay import Times
from tuner.datasets.chunks import Chunk
from tuner.datasets.time_order import validate_timestamp_range
from tuner.datasets.weights import parse_weights
from tuner.estimators.event_columns import find_cells
from tuner.estimators.label_parser import parse_number_chunks
from tuner.io.parsing.cells import quote_text
from tuner.io.selection import Selection
from tuner.pipeline.intervals import DEFAULT_LEVEL

if TYPE_CHECKING:
    from tuner.storage.prediction_log import PredictionLog

# The level of the interval that is logged when none is requested, for `status`.
LOGGED_INTERVAL = DEFAULT_LEVEL
# A chunk, and its output columns.
type ScoredChunk = tuple[Chunk, dict[str, Any]]


def log_predictions(
    model: Any,
    log: PredictionLog,
    scored: Iterable[ScoredChunk],
    selection: Selection,
    notify: Notify,
    interval: float | None,
) -> Iterator[ScoredChunk]:
    """Yield the chunks, and log them after the last one, since a logged prediction is final."""
    chunk_times: list[Times | None] = []
    with TemporaryFile() as spool:
        for chunk, outputs in scored:
            validate_ids(chunk, selection)
            with chunk.offset_error_rows():
                chunk_times.append(model.parse_times(chunk.X, is_required=True))
                inputs = select_inputs(model, chunk.X, selection)
            table = pd.DataFrame(
                outputs | {"interval": interval} if "lower" in outputs else outputs
            )
            pickle.dump((chunk.ids, inputs, table), spool)
            yield chunk, outputs
        times, version = fill_times(model, chunk_times), model.model_.clock.n_labeled
        spool.seek(0)
        n_rows = n_logged = 0
        for _ in chunk_times:
            ids, inputs, table = pickle.load(spool)
            part = None if times is None else times[n_rows:][: len(ids)]
            n_logged += log.record_predictions(ids, part, inputs, table, version)
            n_rows += len(ids)
    notify(f"Logged {n_logged:,} predictions in {log.name}.")
    if n_rows and selection.weight and selection.weight not in inputs:
        notify(f"The rows lack {quote_text(selection.weight)}, so they will get the mean weight.")
    if n_logged < n_rows:
        notify(f"{n_rows - n_logged:,} ids were logged before, and keep their first predictions.")


def select_inputs(model: Any, X: Any, selection: Selection) -> pd.DataFrame:
    """Return the columns that learning needs, with validated weights where the rows have them."""
    columns = model.encoding.columns if model.encoding else ()
    excluded = [c.name for c in columns if not (c.is_used or c.is_time or c.name == selection.time)]
    inputs = pd.DataFrame(X).drop(columns=excluded, errors="ignore")
    if (name := selection.weight) and (cells := find_cells(X, name)) is not None:
        inputs[name] = numbers = parse_number_chunks([cells], name, selection.decimal)
        parse_weights(np.where(np.isnan(numbers), 1, numbers), len(numbers), name)
    return inputs


def fill_times(model: Any, chunk_times: list[Any]) -> Times | None:
    """Return valid timestamps, since a logged row can no longer be corrected."""
    if not chunk_times or chunk_times[0] is None:
        return None
    times, history = np.concatenate(chunk_times), model.time_range
    validate_timestamp_range(times, model.time_column, history)
    filled = pd.Series(times).ffill().bfill()
    return (filled.fillna(history[1]) if history else filled).to_numpy()
