"""Converting Python inputs (arrays, frames, records) to arrays and DataFrames."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from os import PathLike
from types import NoneType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core import limits
from tuner.core.errors import InputError
from tuner.io.parsing.cells import normalize_column_name, quote_text

_PLAIN_TYPES = (np.ndarray, dict, list, tuple, str, PathLike, NoneType)


def is_table(value: Any) -> bool:
    """Return whether the value is a DataFrame, without importing pandas."""
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def to_pandas(value: Any) -> Any:
    """Return a frame or series of polars, Arrow or the like as pandas', and anything else as it is.

    >>> import pyarrow as pa
    >>> to_pandas(pa.table({"a": [1, None]}))["a"].tolist(), to_pandas([1])
    ([1, <NA>], [1])
    """
    if isinstance(value, _PLAIN_TYPES) or type(value).__module__.startswith("pandas"):
        return value

    import narwhals as nw
    import pandas as pd
    import pyarrow as pa

    from tuner.io.arrow_types import to_series

    native = pa.table(value) if isinstance(value, pa.RecordBatch) else value
    frame = nw.from_native(native, pass_through=True, allow_series=True)
    if isinstance(frame, nw.Series):
        return to_series(pa.chunked_array(frame.to_arrow())).rename(frame.name or None)
    if not isinstance(frame, nw.DataFrame | nw.LazyFrame):
        return value
    table = (frame.collect() if isinstance(frame, nw.LazyFrame) else frame).to_arrow()
    # Arrow stores a pandas index that has no name as a last column, which would be the label.
    names = [name for name in table.column_names if not name.startswith("__index_level_")]
    return pd.DataFrame({name: to_series(table[name]) for name in names}, copy=False)


def as_records(X: Any) -> list[Mapping[Any, Any]] | None:
    """Return a dict or a list of dicts as a list of them, and None for anything else."""
    if type(X) is dict or isinstance(X, Mapping):  # The ABC check is slow for one row.
        return [X]
    if isinstance(X, np.ndarray) and X.dtype.names:  # As `scipy.io.arff` gives.
        return [dict(zip(X.dtype.names, row, strict=True)) for row in X.ravel().tolist()]
    if isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
        return list(X)
    return None


def as_rows(X: Any) -> Any:
    """Return an array, nested lists or a sparse matrix as a two-dimensional array of any type."""
    if hasattr(X, "toarray"):
        limits.validate_size(*X.shape)
        X = X.toarray()
    try:
        rows = np.asarray(X)
        if not isinstance(X, np.ndarray) and rows.dtype.kind in "USf" and _is_coerced(rows):
            rows = np.asarray(X, dtype=object)
    except ValueError as error:
        raise InputError("The rows of X differ in length. Give each the same columns.") from error
    if rows.ndim != 2 or rows.dtype.kind == "c":
        raise InputError(
            f"X has shape {rows.shape} and type {rows.dtype}, but must be rows × columns of real "
            "numbers or text. Reshape your data: X.reshape(1, -1) for one row, "
            "X.reshape(len(X), -1) for one column or for images."
        )
    return rows.astype(object) if rows.dtype.kind == "S" else rows


def _is_coerced(rows: NDArray[Any]) -> bool:
    """Return whether one type for all cells may have turned numbers into text, or rounded codes."""
    return rows.dtype.kind != "f" or bool((np.abs(rows) >= 2**53).any())


def as_features(X: Any, n_rows: int | None = None) -> Any:
    """Return the first raw rows as a numeric array if they are one, or else as a DataFrame."""
    if not is_table(X := to_pandas(X)):
        records = as_records(X)
        X = records or as_rows(X)
        if records or X.dtype.kind not in "biuf":
            import pandas as pd

            X = pd.DataFrame(X, dtype=object).apply(_infer_dtype)
    if n_rows is not None:
        X = X.iloc[:n_rows] if is_table(X) else X[:n_rows]
    if 0 in X.shape:
        raise InputError(
            f"The data has no {'columns beside the label' if len(X) else 'rows'}. "
            "Give at least one."
        )
    limits.validate_size(*X.shape)
    return normalize_column_names(X) if is_table(X) else X


def _infer_dtype(cells: Any) -> Any:
    """Give a column its type, unless floats would merge the long codes in it."""
    typed = cells.infer_objects()
    return cells if typed.dtype.kind == "f" and _is_coerced(typed.to_numpy()) else typed


def take_rows(X: Any, rows: NDArray[np.intp]) -> Any:
    """Return these rows of an array or a DataFrame, uncopied if they are contiguous."""
    is_contiguous = len(rows) > 0 and (np.diff(rows) == 1).all()
    indexer = slice(rows[0], rows[-1] + 1) if is_contiguous else rows
    return X.iloc[indexer].reset_index(drop=True) if is_table(X) else X[indexer]


def _normalize_unique_names(labels: Iterable[Any]) -> list[str]:
    """Return the names that columns with these labels go by, which must be distinct."""
    names = [normalize_column_name(label) for label in labels]
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(
                f"{count} columns are named {quote_text(name)}. Give each a unique name."
            )
    return names


def normalize_column_names(table: Any) -> Any:
    """Return the DataFrame with its columns under their normalized names."""
    return table.set_axis(_normalize_unique_names(table.columns), axis="columns")
