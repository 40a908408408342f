"""Rewriting the cells whose value depends on the other rows, which differ in the prediction log."""

import re
from datetime import datetime, timedelta, timezone
from typing import Any

import pandas as pd

from tuner.datasets.schema.columns import Column
from tuner.datasets.schema.series import parse_number_column, parse_text_column
from tuner.io.parsing.date_arrays import infer_day_first
from tuner.io.parsing.dates import NO_TIME, parse_text

_DECIMAL_MARK = re.compile("[.,]")
_YEAR_LAST_DATE = re.compile(r"(?:^|\D)\d\d?[-/.]\d\d?[-/.]\d\d")
_EPOCH = datetime(1970, 1, 1)


def get_ambiguity_pattern(column: Column) -> re.Pattern[str] | None:
    """Return the pattern of the cells that depend on, or settle, a decimal mark or a date order."""
    if column.kind == "date" or column.is_time:
        return _YEAR_LAST_DATE if column.day_first is None else None
    return _DECIMAL_MARK if column.kind in ("numeric", "open") else None


def resolve_ambiguous_cells(model: Any, X: Any) -> Any:
    """Return a chunk of `iter_model_chunks` with `1.250` as a float and `01/02/2024` in ISO 8601.

    The model parses the result as it parses `X`, whichever rows are later joined to it.
    """
    if model.encoding is None or not isinstance(X, pd.DataFrame):
        return X
    X = X.copy(deep=False)
    for column in model.encoding.columns or [Column(name, "numeric") for name in X]:
        pattern = get_ambiguity_pattern(column)
        if pattern is None or column.name not in X or X[column.name].dtype.kind not in "OU":
            continue
        cells = X[column.name]
        texts = pd.Series(parse_text_column(cells), cells.index, "str")
        if (is_match := texts.str.contains(pattern.pattern)).any():
            if pattern is _YEAR_LAST_DATE:
                resolved = _format_iso_dates(texts.where(is_match), infer_day_first(cells)[0])
            else:
                resolved = pd.Series(parse_number_column(cells, column), cells.index)
            # Words, other date formats and integer codes beyond float64 stay as they are.
            if column.kind != "numeric" or column.hashed or column.is_time:
                resolved = cells.astype(object).mask(is_match & resolved.notna(), resolved)
            X[column.name] = resolved
    return X


def _format_iso_dates(texts: pd.Series, day_first: bool | None) -> pd.Series:
    """Keep each wall-clock time and UTC offset. An invalid date gives a missing value."""
    formatted = {}
    for text in texts.dropna().unique():
        if (written := parse_text(text, day_first)) is not None:
            wall_clock, offset = written
            zone = None if offset == NO_TIME else timezone(timedelta(microseconds=offset))
            time = _EPOCH + timedelta(microseconds=wall_clock)
            formatted[text] = time.replace(tzinfo=zone).isoformat()
    return texts.map(formatted)
