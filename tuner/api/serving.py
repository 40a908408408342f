"""What `predict`, `learn` and `status` share: opening a model, and reading rows as it did."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tuner.api.arguments import Notify, validate_type
from tuner.core.arrays import Floats
from tuner.core.errors import DataRow, InputError, Option
from tuner.datasets.builtin.catalog import STREAMS
from tuner.datasets.chunks import Chunk, ColumnRequest, read_chunks
from tuner.datasets.schema.columns import Column
from tuner.datasets.schema.decimal_resolution import DecimalResolver
from tuner.datasets.schema.rows import is_table
from tuner.datasets.weights import MAX_WEIGHT
from tuner.estimators.base import Estimator
from tuner.estimators.configuration import Origin
from tuner.estimators.event_columns import find_cells
from tuner.estimators.stream_estimator import StreamEstimator
from tuner.io.parsing.cells import quote_text
from tuner.io.selection import Selection
from tuner.io.sources import filter_reader_options
from tuner.persistence.loading import load

if TYPE_CHECKING:
    from tuner.storage.prediction_log import PredictionLog

# PostgreSQL limits the size of an index entry.
_MAX_ID_LENGTH = 500


def load_model(given: Any, allow_pickle: bool = False) -> Any:
    validate_type(
        "model", given, str | PathLike | Estimator, "a saved model's path, or a tuner model"
    )
    if isinstance(given, Estimator):
        return given
    path = Path(given).expanduser()
    if not path.is_file():
        raise InputError(f"There is no model {path}. Save one with `tuner run --save`.")
    return load(path, allow_pickle)


def open_log(model: Any, url: str, notify: Notify = lambda _: None) -> PredictionLog:
    """Return the model's part of the prediction log at `url`, as a context manager."""
    from tuner.storage.prediction_log import PredictionLog  # SQLAlchemy is slow to import.

    if not isinstance(model, StreamEstimator) or not hasattr(model, "model_"):
        raise InputError(
            t"{Option('log')} needs a trained stream model, which can learn the logged rows. "
            t"Train one, such as online-linear, with `tuner run --save`."
        )
    return PredictionLog(url, model.lineage, notify)


def validate_ids(chunk: Chunk, selection: Selection, allow_missing: bool = False) -> None:
    """Refuse rows that the prediction log cannot identify."""
    if chunk.ids is None:
        column = f"column {quote_text(selection.id)}" if selection.id_column else "an id column"
        raise InputError(
            t"{Option('log')} identifies rows by id, but the rows lack {column}. Name the column "
            t"with {Option('id')}."
        )
    for row, row_id in enumerate(chunk.ids):
        if not (row_id or allow_missing) or len(row_id) > _MAX_ID_LENGTH or "\0" in row_id:
            raise InputError(
                t"Data row {DataRow(chunk.first_row + row)}, column {quote_text(selection.id)}, "
                t"holds {quote_text(row_id)}, but {Option('log')} needs an id of 1 to "
                t"{_MAX_ID_LENGTH} characters, without NUL. Correct it, or remove the row."
            )


def read_weights(model: Any, inputs: pd.DataFrame) -> Floats | None:
    """Return logged rows' weights. A row that was logged without one gets the mean so far."""
    if (name := get_origin(model).selection.weight) is None:
        return None
    cells, pipeline = find_cells(inputs, name), model.model_
    weights = np.full(len(inputs), np.nan) if cells is None else pd.to_numeric(cells, "coerce")
    mean = pipeline.weight_total / pipeline.n_weighted if pipeline.weight_total else 1.0
    return np.where((weights >= 0) & (weights <= MAX_WEIGHT), weights, mean)


def get_origin(model: Any) -> Origin:
    return model.origin or Origin()


def resolve_selection(model: Any, source: Any, options: Mapping[str, Any]) -> Selection:
    """Return the options with which the model's own rows were read, under those given now."""
    stored = replace(get_origin(model).selection, rows=None)
    if _get_columns(model):  # They hold the decimal marks, which only a new option overrides.
        stored = replace(stored, decimal=None)
    is_builtin = isinstance(source, str) and source in STREAMS
    if not (is_builtin or all(name.isdecimal() for name in model.column_names)):
        stored = replace(stored, header=True)  # A few rows would be too few to guess it from.
    given = {name: value for name, value in options.items() if value is not None}
    return Selection.from_options(**asdict(filter_reader_options(source, stored)) | given)


def iter_model_chunks(
    model: Any,
    source: Any,
    selection: Selection,
    keep: Sequence[str] = (),
    labeled: bool = False,
    needs_ids: bool = False,
) -> Generator[Chunk]:
    encoding = model.encoding
    width = encoding.scaling.n_columns if encoding else getattr(model, "n_features_in_", 0)
    request = ColumnRequest(
        model.column_names,
        width,
        keep,
        labeled,
        labeled or needs_ids,
        encoding is not None,
        bool(_get_columns(model)),
    )
    resolver = DecimalResolver(_get_columns(model), selection.decimal)
    for chunk in read_chunks(source, selection, request):
        if not is_table(chunk.X):
            yield chunk
        elif encoding or request.features:
            with chunk.offset_error_rows():
                for name, numbers in resolver.parse_ambiguous(chunk.X).items():
                    chunk.X[name] = numbers
            yield chunk
        else:  # scikit-learn warns of names where it saw none.
            yield chunk._replace(X=chunk.X.to_numpy())


def _get_columns(model: Any) -> list[Column]:
    """Return the model's columns. Those of formats 1 and 2 have their mark only as an option."""
    columns = model.encoding.columns if model.encoding else ()
    mark = get_origin(model).selection.decimal
    return [replace(c, decimal=mark) if mark and (c.unit or not c.decimal) else c for c in columns]
