"""Converting Arrow and Python types to the few column types that tables use."""

from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tuner.io.parsing.cells import MAX_EXACT_INTEGER

_COLLECTION_TYPES = (list, tuple, set, dict, np.ndarray)
_ARROW_SCALAR_TYPES = (str, bytes, date, timedelta, bool, np.bool_)
_NULLABLE_DTYPES = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
_NULLABLE_DTYPES |= {pa.bool_(): pd.BooleanDtype()}


def build_column(values: Sequence[Any]) -> pa.Array:
    """Return Python values as a column of their common type, or else as text.

    >>> build_column([1, None, 2.5]).to_pylist(), build_column([1.0, None, "a"]).to_pylist()
    ([1.0, None, 2.5], ['1', None, 'a'])
    """
    types = set(map(type, values)) - {type(None)}
    if any(issubclass(cls, _COLLECTION_TYPES) for cls in types):
        return pa.nulls(len(values), pa.list_(pa.null()))  # Only the type of these is ever used.
    if types == {date, datetime}:  # Arrow would take the first one's type, and lose the hours.
        return pa.array([datetime.combine(v, time()) if type(v) is date else v for v in values])
    if types and all(issubclass(cls, datetime) for cls in types):
        times = [None if pd.isna(value) else value for value in values]
        # Arrow would convert all to the first one's zone, and lose their wall-clock times.
        if len({str(value.tzinfo) for value in times if value}) > 1:
            return pa.array([value and value.isoformat() for value in times], pa.string())
    are_numbers = all(issubclass(cls, Real) and cls is not bool for cls in types)
    is_homogeneous = len(types) == 1 and all(issubclass(cls, _ARROW_SCALAR_TYPES) for cls in types)
    if are_numbers or is_homogeneous:
        try:
            return pa.array(values, from_pandas=True)
        except OverflowError, pa.ArrowInvalid:  # Integers too long for the type.
            pass
    if types == {Decimal}:
        return _cast_decimals(pa.array(map(format_value, values), pa.string()))
    return pa.array(map(format_value, values), pa.string())


def transpose_rows(rows: Sequence[Any], fields: list[str], names: list[str]) -> pa.RecordBatch:
    """Return the columns `names` of `rows`, each of which has a value for every field."""
    columns = dict(zip(fields, zip(*rows, strict=True), strict=True))
    return pa.record_batch({name: build_column(columns[name]) for name in names})


def format_value(value: Any) -> str | None:
    """Return a value as a text file would hold it."""
    if isinstance(value, float):
        return repr(float(value)).removesuffix(".0")
    return None if value is None else str(value)


def _cast_decimals(decimals: pa.Array) -> pa.Array:
    """Return decimals, given as text, as floats. Long codes stay as they are."""
    numbers = decimals.cast(pa.float64())
    return decimals if has_long_integers(numbers) else numbers


def has_long_integers(numbers: pa.Array) -> bool:
    """Return whether float64 could merge two of these numbers that are distinct integers."""
    low, high = (bound.as_py() or 0 for bound in pc.min_max(numbers).values())
    return max(-low, high) >= MAX_EXACT_INTEGER


def is_number(dtype: pa.DataType) -> bool:
    """Return whether the type is one of integers or floats."""
    return pa.types.is_integer(dtype) or pa.types.is_floating(dtype)


def simplify_column(cells: pa.Array) -> pa.Array | None:
    """Return numbers, booleans, timestamps, text or categories; None for lists and raw bytes."""
    dtype = cells.type
    if is_number(dtype) or dtype in (pa.string(), pa.bool_(), pa.null()):
        return cells
    if pa.types.is_timestamp(dtype) or pa.types.is_duration(dtype):
        return cells
    if pa.types.is_dictionary(dtype):
        values = simplify_column(cells.dictionary)
        return None if values is None else pa.DictionaryArray.from_arrays(cells.indices, values)
    if pa.types.is_date(dtype):
        return cells.cast(pa.timestamp("us"))
    if pa.types.is_decimal(dtype):
        return _cast_decimals(cells.cast(pa.string()))
    if isinstance(dtype, pa.BaseExtensionType):
        return simplify_column(build_column(cells.to_pylist()))
    try:
        return cells.cast(pa.string())
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        return None


def concatenate_chunks(chunks: list[pa.Array]) -> pa.ChunkedArray:
    """Return the chunks as one column of their common type, or else as text."""
    chunks = [pa.nulls(len(chunk)) if chunk.null_count == len(chunk) else chunk for chunk in chunks]
    schemas = [pa.schema({"cells": dtype}) for dtype in {chunk.type for chunk in chunks}]
    try:
        (dtype,) = pa.unify_schemas(schemas, promote_options="permissive").types
        dtype = pa.float64() if dtype == pa.null() else dtype
        return pa.chunked_array([chunk.cast(dtype) for chunk in chunks], dtype)
    except pa.ArrowInvalid, pa.ArrowTypeError, ValueError:
        return pa.chunked_array([_as_text(chunk) for chunk in chunks], pa.string())


def _as_text(cells: pa.Array) -> pa.Array:
    if pa.types.is_floating(cells.type):  # Arrow writes long integers with an exponent.
        return pa.array(map(format_value, cells.to_pylist()), pa.string())
    return cells.cast(pa.string())


def to_series(column: pa.ChunkedArray) -> pd.Series:
    """Convert to pandas, with nullable dtypes for integers and booleans that have nulls."""
    return column.to_pandas(types_mapper=_NULLABLE_DTYPES.get if column.null_count else None)
