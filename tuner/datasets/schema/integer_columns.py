"""Distinguishing integer measurements from counters, identifiers and codes."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tuner.datasets.schema.columns import Column
from tuner.datasets.schema.precision import MAX_EXACT_FLOAT32_INTEGER, is_integral
from tuner.datasets.schema.series import parse_number_column
from tuner.io.parsing.cells import format_cell

UNNAMED_INDEX_COLUMN = "Unnamed: 0"  # As pandas calls a first column that has no name.
MIN_INFERENCE_ROWS = 10  # In fewer, any column can look constant or unique by chance.

_PROBE_ROW_COUNT = 100
_MAX_LISTED_CODES = 24
# A table with more integer columns than this holds counts or pixels.
_MAX_CODE_COLUMNS = 20
# With more distinct values, the magnitude of an identifier is noise.
_MAX_ORDINAL_CODES = 1_000
_IDENTIFIER_NAME = re.compile(r"(^|[\W_])(?i:id|uuid)$|[a-z]I[dD]$|^(?i:id)[\W_]")


def is_identifier_name(name: str) -> bool:
    return bool(_IDENTIFIER_NAME.search(name))


def infer_integer_column(column: Column, values: NDArray[Any]) -> Column:
    """Return `column` unchanged, unless its `values` are a counter or identifiers."""
    name = column.name
    if column.unit or len(values) < MIN_INFERENCE_ROWS or not _is_integer_array(values):
        return column
    is_index = name == UNNAMED_INDEX_COLUMN
    has_id_name = is_index or is_identifier_name(name)
    if _is_counter(values):
        return Column(name, "set aside", reason="row names" if is_index else "a counter")
    span = float(values.max()) - float(values.min())
    could_be_shuffled_counter = _PROBE_ROW_COUNT <= len(values) <= span + 1 <= 2 * len(values)
    if not (has_id_name or could_be_shuffled_counter):
        return column
    n_distinct = len(pd.unique(values))
    if n_distinct >= (0.9 if has_id_name else 1) * len(values):
        return Column(name, "set aside", reason="row names" if is_index else "identifiers")
    if has_id_name and n_distinct > _MAX_ORDINAL_CODES:
        return Column(name, "many values", spelling="loose", hashed=True)
    return column


def mark_code_columns(columns: Sequence[Column], table: pd.DataFrame) -> tuple[Column, ...]:
    """Mark the numeric columns whose values may serve as categories too."""
    marked: dict[str, Column] = {}
    for column in columns:
        may_be_codes = len(marked) <= _MAX_CODE_COLUMNS or _IDENTIFIER_NAME.search(column.name)
        if column.kind == "numeric" and not column.unit and may_be_codes:
            marked |= _mark_codes(
                column, parse_number_column(table[column.name], column, strict=False)
            )
    if len(marked) > _MAX_CODE_COLUMNS:
        marked = {name: column for name, column in marked.items() if _IDENTIFIER_NAME.search(name)}
    return tuple(marked.get(column.name, column) for column in columns)


def _mark_codes(column: Column, numbers: NDArray[Any]) -> dict[str, Column]:
    present = numbers[numbers == numbers]
    distinct = pd.unique(present) if _is_integer_array(present) else present
    if not 2 < len(distinct) <= len(present) / 2:
        return {}
    has_id_name = is_identifier_name(column.name)
    if len(distinct) > _MAX_LISTED_CODES:
        return {column.name: replace(column, hashed=True, likely_codes=has_id_name)}
    is_sparse = float(distinct.max()) - float(distinct.min()) > 10 * len(distinct)
    categories = tuple(map(format_cell, distinct.tolist()))
    return {
        column.name: replace(column, categories=categories, likely_codes=has_id_name or is_sparse)
    }


def _is_integer_array(values: NDArray[Any]) -> bool:
    return (
        is_integral(values[:_PROBE_ROW_COUNT])
        and is_integral(values)
        and bool(np.isfinite(values).all())
    )


def _is_counter(values: NDArray[Any]) -> bool:
    """An odometer always rises too, but by uneven steps. Long numbers that do are timestamps."""
    if not ((values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all()):
        return False
    steps = np.diff(values.astype(np.float64))
    is_steady = np.unique(steps, return_counts=True)[1].max() >= len(steps) / 3
    return bool(is_steady or np.abs(values).min() > MAX_EXACT_FLOAT32_INTEGER)
