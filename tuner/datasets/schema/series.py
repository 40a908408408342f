"""Vectorized parsing of a column as text, numbers or categories."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tuner.core.arrays import Codes, Floats
from tuner.datasets.schema.columns import Column
from tuner.datasets.schema.spelling import Spelling, normalize_category
from tuner.io.decimal_marks import rewrite_numbers
from tuner.io.parsing.cells import MISSING_TOKENS, format_cell, is_placeholder, try_parse_number
from tuner.io.parsing.dates import DAY, NO_TIME

type Texts = pa.Array | pa.ChunkedArray

# Among more values than this, two spellings of a number are an accident of formatting.
MAX_WRITTEN_CODES = 40
_SAMPLE_SIZE, _PROBE_ROW_COUNT = 2_000, 50
_MISSING = pa.array(sorted(MISSING_TOKENS))


def has_number_type(cells: pd.Series) -> bool:
    """Return whether the column is stored as integers or floats."""
    return cells.dtype.kind in "iuf"


def has_collections(cells: pd.Series) -> bool:
    """Return whether the cells are lists, arrays or dicts."""
    if isinstance(cells.dtype, pd.ArrowDtype):
        return pa.types.is_nested(cells.dtype.pyarrow_dtype)
    return cells.dtype == object and any(map(pd.api.types.is_list_like, cells.dropna()[:1]))


def factorize_cells(cells: pd.Series) -> tuple[NDArray[np.intp], list[Any]]:
    """Return codes, and the values that they index. Mixed types are not deduplicated."""
    # Among objects, pandas takes True for 1, and cannot hash a list.
    is_mixed = cells.dtype == object and pd.api.types.infer_dtype(cells) not in ("string", "bytes")
    if is_mixed or has_collections(cells):
        return np.arange(len(cells)), cells.tolist()
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    return codes, distinct.tolist()


def parse_text_column(cells: pd.Series) -> pa.Array:
    """Return the cells as trimmed text, and null where they are missing."""
    if isinstance(cells.dtype, pd.StringDtype):
        texts = _mask_missing(pa.array(cells, pa.large_string(), from_pandas=True))
        return texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts
    codes, distinct = factorize_cells(cells)
    return _mask_missing(pa.array([*map(format_cell, distinct)], pa.large_string())).take(codes)


def sample_texts(cells: pd.Series) -> list[str]:
    """Return cells that are not missing, from all along the column."""
    present = parse_text_column(cells).drop_null()
    rows = np.random.default_rng(0).permutation(len(present))[:_SAMPLE_SIZE]
    return present.take(np.sort(rows)).to_pylist()


def cast_numbers(texts: Texts) -> Floats | None:
    """Return the texts as numbers, NaN where missing, or None if any is not a plain number."""
    # Arrow fails slowly, with a message for every word.
    if len(texts) > _SAMPLE_SIZE and cast_numbers(texts[:_PROBE_ROW_COUNT]) is None:
        return None
    try:
        numbers = pc.cast(texts, pa.float64())
    except pa.ArrowInvalid:  # Masking missing values costs more than parsing does.
        try:
            numbers = pc.cast(_mask_missing(texts), pa.float64())
        except pa.ArrowInvalid:
            return None
    return numbers.to_numpy(zero_copy_only=False)


def parse_number_column(cells: pd.Series, column: Column, *, strict: bool = True) -> NDArray[Any]:
    """Return a column's numbers, NaN where missing, and uncopied where possible.

    A word is an error, unless it is a placeholder, the column is open or `strict` is false.
    """
    if column.trend:
        times = column.parse_timestamps(cells).instants
        return np.where(times == NO_TIME, np.nan, times / DAY)
    if cells.dtype == object and pd.api.types.infer_dtype(cells) in ("floating", "string"):
        cells = cells.infer_objects()
    if cells.dtype.kind in "biuf":
        is_numpy_dtype = isinstance(cells.dtype, np.dtype)
        return cells.to_numpy() if is_numpy_dtype else cells.to_numpy(np.float64, na_value=np.nan)
    if cells.dtype.kind == "m":
        return cells.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
    if isinstance(cells.dtype, pd.StringDtype):
        texts = pa.array(cells, pa.large_string(), from_pandas=True)
        if column.decimal == ",":
            texts = rewrite_numbers(pc.utf8_trim_whitespace(texts), ",")
        if (numbers := cast_numbers(texts)) is not None:
            return numbers
    codes, distinct = factorize_cells(cells)
    values = [try_parse_number(cell, column.unit, column.decimal) for cell in distinct]
    for index, value in enumerate(values):
        if isinstance(value, str):
            if strict and column.kind != "open" and not is_placeholder(value):
                column.parse_number(distinct[index], int(np.argmax(codes == index)))
            values[index] = np.nan
    return np.array(values, np.float64)[codes]


def parse_category_column(cells: pd.Series, spelling: Spelling) -> tuple[Codes, list[str]]:
    """Return each cell's category code, and the categories in order of appearance."""
    codes, distinct = factorize_cells(cells)
    code_by_category: dict[str, int] = {}
    categories = (normalize_category(format_cell(cell), spelling) for cell in distinct)
    merged = [code_by_category.setdefault(name, len(code_by_category)) for name in categories]
    return np.array(merged, dtype=np.int32)[codes], list(code_by_category)


def _mask_missing(texts: Texts) -> Texts:
    trimmed = pc.utf8_trim_whitespace(texts)
    return pc.if_else(pc.is_in(trimmed, _MISSING), None, trimmed)
