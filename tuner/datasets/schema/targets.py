"""Inferring whether a label is a class or a number, and parsing numeric labels."""

import re
from typing import Any

import numpy as np

from tuner.core import limits
from tuner.core.arrays import Floats
from tuner.core.delay import NO_LABEL
from tuner.core.errors import DataRow, Option
from tuner.core.task import CLASSIFICATION, REGRESSION
from tuner.datasets.schema.labels import LabelError, ParsedLabels, parse_labels
from tuner.datasets.schema.spelling import has_significant_zeros
from tuner.io.parsing.cells import MISSING_TOKENS, format_cell, parse_number
from tuner.io.selection import NO_TIME_COLUMN, Selection

# The largest magnitude of a numeric label, whose sums must stay finite in float32.
MAX_TARGET = 1e30
# Up to the first count of distinct values a label is a class, whatever their frequencies. Up to the
# second it is never taken for a number by them alone. Beyond the third it is never taken for codes.
_MAX_ALWAYS_CLASSES, _MAX_LIKELY_CLASSES, _MAX_CODES = 5, 10, 20
_CLASS_WORDS = re.compile(r"class(es)?|category|type|code|digit|group|cluster|id")
_NUMBER_WORDS = re.compile(
    r"cnt|counts?|num|qty|quantity|units|sales|demand|score|rating|price|amount|total|age"
)
# The frequencies of a count change smoothly with its value, and have a thin tail.
_MIN_NEIGHBOR_CORRELATION, _MIN_FREQUENCY_RATIO = 0.5, 10


def parse_target(cells: Any, selection: Selection, is_text_file: bool = False) -> ParsedLabels:
    """Return the labels as classes or as numbers, by `selection.task` or else by their values."""
    is_exact, task = selection.target in selection.categorical, selection.task
    is_declared = is_exact or str(getattr(cells, "dtype", "")) == "category"
    if task == REGRESSION or (task is None and not is_declared):
        numbers = parse_numbers(cells, selection, is_text_file)
        if numbers is not None and (task or infer_task(numbers, selection.target)) == REGRESSION:
            _validate_numbers(numbers, is_complete=selection.rows is None)
            codes = np.where(np.isnan(numbers), NO_LABEL, 0).astype(np.int32)
            return ParsedLabels(codes, np.empty(0), numbers=numbers)
    return parse_labels(
        cells, written=is_text_file, exact=is_exact, is_complete=selection.rows is None
    )


def infer_task(numbers: Floats, name: str | None = None) -> str:
    """Counts and scores are numbers, and small sets of codes are classes. Refuse to guess.

    >>> infer_task(np.arange(90.0) % 3), infer_task(np.arange(90) / 7)
    ('classification', 'regression')
    """
    values, counts = np.unique_counts(numbers[np.isfinite(numbers)])
    n_values = len(values)
    if n_values <= 2:
        return CLASSIFICATION
    is_fractional, is_rarely_repeated = (values % 1 != 0).any(), n_values > counts.sum() / 2
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name or "").lower())
    if words and _CLASS_WORDS.fullmatch(words[-1]) and not is_fractional:
        return CLASSIFICATION
    if (
        any(map(_NUMBER_WORDS.fullmatch, words))
        or n_values > limits.MAX_CLASSES
        or (is_fractional and (n_values > _MAX_ALWAYS_CLASSES or is_rarely_repeated))
        or (is_rarely_repeated and n_values > _MAX_CODES)
    ):
        return REGRESSION
    is_count = n_values > _MAX_ALWAYS_CLASSES and _has_smooth_frequencies(counts)
    if is_count and n_values > _MAX_LIKELY_CLASSES:
        return REGRESSION
    if not is_count and n_values <= _MAX_CODES:
        return CLASSIFICATION
    raise LabelError(
        t"has {n_values} distinct integers from {values[0]:g} to {values[-1]:g}, which may be "
        t"quantities or class codes. Pass {Option('task', REGRESSION)} or "
        t"{Option('task', CLASSIFICATION)}."
    )


def _has_smooth_frequencies(counts: Any) -> bool:
    logs = np.log(counts)
    # For independent frequencies, the mean squared step is twice the variance.
    is_smooth = np.square(np.diff(logs)).mean() < 2 * (1 - _MIN_NEIGHBOR_CORRELATION) * logs.var()
    return bool(is_smooth and counts.max() >= _MIN_FREQUENCY_RATIO * min(counts[0], counts[-1]))


def parse_numbers(cells: Any, selection: Selection, is_text_file: bool) -> Floats | None:
    """Return NaN for a missing label, or None if the labels are not numbers."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "iuf":
        return cells.astype(np.float64)

    import pandas as pd

    from tuner.datasets.schema.columns import Column
    from tuner.datasets.schema.inference import infer_schema
    from tuner.datasets.schema.series import parse_number_column

    name, is_required = selection.target or "y", selection.task == REGRESSION
    series = pd.Series(cells).infer_objects()
    if series.dtype.kind in "iuf":
        return series.to_numpy(np.float64, na_value=np.nan)
    if not (is_required or is_text_file):
        return None
    options = Selection(use=(name,), time=NO_TIME_COLUMN, decimal=selection.decimal)
    (column,) = infer_schema(series.to_frame(name), options)
    if column.kind != "numeric" and not is_required:
        return None
    column = column if column.kind == "numeric" else Column(name, "numeric")
    # Among few values, a word is more likely a class than a mistake, and 01 is a code.
    if not is_required and series.nunique() <= _MAX_CODES:
        texts = [format_cell(cell) for cell in series.unique()]
        texts = [text for text in texts if text not in MISSING_TOKENS]
        if any(has_significant_zeros(text) or parse_number(text) is None for text in texts):
            return None
    return parse_number_column(series, column).astype(np.float64)


def _validate_numbers(numbers: Floats, is_complete: bool) -> None:
    for row in np.flatnonzero(np.abs(numbers) > MAX_TARGET)[:1].tolist():
        raise LabelError(
            t"is {numbers[row]} in data row {DataRow(row)}, and must be a finite number of at most "
            t"{MAX_TARGET:g} in magnitude. Correct it, or leave the cell empty."
        )
    if not len(given := numbers[~np.isnan(numbers)]):
        raise LabelError("is missing in every row. Give rows a label.")
    if is_complete and not np.ptp(given):
        raise LabelError(f"is {given[0]:g} in every row, so there is nothing to learn.")
