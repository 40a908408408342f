"""Measuring on raw rows what an encoding needs beside its columns."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tuner.core import limits
from tuner.core.errors import InputError, Option
from tuner.datasets.schema.columns import Column
from tuner.datasets.schema.precision import is_finite, validate_range
from tuner.datasets.schema.presence import compute_null_run_limit, has_value
from tuner.datasets.schema.spelling import ANY_NUMBER
from tuner.features.calendar import compute_log_ages, read_times
from tuner.features.plan import get_age_columns
from tuner.features.scaling import Scale, Scaling
from tuner.io.parsing.cells import quote_text

if TYPE_CHECKING:
    import pandas as pd

# All columns' late categories share these. Constant numbers and truth values seldom need any.
SPARE_COLUMNS, MIN_SPARE_COLUMNS = 48, 8
# An unscaled array this wide and without gaps is taken for images: a later gap is filled with 0.
_IMAGE_WIDTH = 256
# A frequent placeholder is among a column's first distinct cells.
_MAX_JUDGED = 1_000


def fit_array(rows: NDArray[Any], scale: Scale, warm_up_end: int, open_ended: bool) -> Scaling:
    if scale == "none" and rows.shape[1] >= _IMAGE_WIDTH and is_finite(rows):
        return Scaling("none", rows.shape[1])
    validate_range(rows)
    return Scaling.fit(rows.T, scale, warm_up_end, open_ended)


def fit_numbers(
    table: Mapping[str, pd.Series],
    columns: Sequence[Column],
    scale: Scale,
    warm_up_end: int,
    open_ended: bool,
) -> Scaling:
    from tuner.datasets.schema.series import parse_number_column

    numbers = {c.name: parse_number_column(table[c.name], c) for c in columns if c.is_scaled}
    for name, values in numbers.items():
        validate_range(values[:, np.newaxis], [name])
    return Scaling.fit(list(numbers.values()), scale, warm_up_end, open_ended)


def fit_ages(
    table: Mapping[str, pd.Series], columns: Sequence[Column], scale: Scale, warm_up_end: int
) -> Scaling | None:
    time, dates = get_age_columns(columns)
    if not dates:
        return None
    ages = compute_log_ages(read_times(table, time + dates))
    return Scaling.fit(ages, "minmax" if scale == "minmax" else "standard", warm_up_end)


def fit_gap_limits(table: Mapping[str, pd.Series], columns: Sequence[Column]) -> tuple[int, ...]:
    """Return `compute_null_run_limit` of each used column. One that never varied has no limit."""
    from tuner.datasets.schema.series import parse_text_column

    def fit_limit(column: Column) -> int:
        if column.kind == "open" or column.name not in table:
            return 0
        cells = table[column.name]
        if cells.dtype.kind != "O":
            return compute_null_run_limit(cells.isna().to_numpy())
        texts = parse_text_column(cells).dictionary_encode()
        is_value = [has_value(text, column) for text in texts.dictionary[:_MAX_JUDGED].to_pylist()]
        is_value += [True] * (len(texts.dictionary) - len(is_value)) + [False]
        return compute_null_run_limit(~np.array(is_value)[texts.indices.fill_null(-1).to_numpy()])

    return tuple(fit_limit(column) for column in columns if column.is_used)


def compute_spare_width(columns: Sequence[Column]) -> int:
    def compute_capacity(column: Column) -> int:
        if column.kind not in ("categorical", "open"):
            return 0
        is_settled = column.usual == ANY_NUMBER or {*column.categories} == {"true", "false"}
        return MIN_SPARE_COLUMNS if is_settled else SPARE_COLUMNS

    return max(map(compute_capacity, columns))


def validate_usable_columns(columns: Sequence[Column]) -> None:
    has_ages = bool(get_age_columns(columns)[1])
    if not has_ages and not any(
        c.is_used and (c.kind != "date" or c.cycles or c.trend) for c in columns
    ):
        reasons = "; ".join(f"{quote_text(c.name)}: {c.reason or 'the time'}" for c in columns[:10])
        raise InputError(
            t"No column is left to learn from ({reasons}). Add one, or name one with "
            t"{Option('use')}."
        )


def validate_cell_count(columns: Sequence[Column], n_rows: int, width: int) -> None:
    if columns and n_rows * width > limits.MAX_CELLS:
        widest = max(columns, key=lambda column: len(column.categories) + column.words)
        raise InputError(
            t"With columns for its categories and words, the data would take {n_rows:,} × "
            t"{width:,} cells, and the limit is {limits.MAX_CELLS:,}. Keep fewer rows, or use "
            t"{Option('drop', widest.name)} on the column that takes the most."
        )
