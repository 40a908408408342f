"""Parsing and validating sample weights."""

from typing import Any

import numpy as np

from tuner.core.arrays import Floats
from tuner.core.errors import DataRow, InputError, Option
from tuner.io.parsing.cells import quote_text

# Sums of weights, and their products with squared errors, stay finite.
MAX_WEIGHT = 1e100


def parse_weights(values: Any, n_rows: int, column: str | None = None) -> Floats:
    """Return one weight for each row, from `sample_weight` or from the cells of a `column`.

    >>> parse_weights([1, 2], 2).tolist()
    [1.0, 2.0]
    """
    source = t" ({Option('weight', column)})" if column else t""
    try:
        weights = np.array(np.asarray(values), np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            t"The weights{source} must be numbers: {quote_text(str(error))}."
        ) from None
    if weights.shape not in ((), (n_rows,)):
        raise InputError(
            f"sample_weight has shape {weights.shape}, but X has {n_rows} rows. Give one a row."
        )
    weights = np.broadcast_to(weights, n_rows).copy()
    if not (is_valid := (weights >= 0) & (weights <= MAX_WEIGHT)).all():
        row = int(is_valid.argmin())
        value = "missing" if np.isnan(weights[row]) else weights[row]
        raise InputError(
            t"The weight{source} in data row {DataRow(row)} is {value}. It must be a finite number "
            t"from 0 up."
        )
    return weights


def validate_total_weight(weights: Floats | None) -> None:
    if weights is not None and not weights.any():
        raise InputError("All sample weights are zero. Give some rows a positive weight.")
