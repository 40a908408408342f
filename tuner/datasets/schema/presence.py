"""Detecting a column that had values in training and arrives without any."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.errors import InputError, Option
from tuner.datasets.schema.columns import Column
from tuner.io.parsing.cells import MISSING_TOKENS, format_cell, is_placeholder, quote_text

# In fewer rows, an empty column is indistinguishable from ordinary missing cells.
MIN_ROWS_TO_REJECT = 5
_FALSE_ALARM_PROBABILITY = 1e-6


def has_value(cell: Any, column: Column) -> bool:
    """Return whether the cell is neither missing nor a placeholder for a number or a date."""
    text = format_cell(cell)
    if column.kind == "date":
        return bool(re.search("[1-9]", text))
    return text not in MISSING_TOKENS and not (column.kind == "numeric" and is_placeholder(text))


def compute_null_run_limit(is_missing: NDArray[np.bool_]) -> int:
    """Return the shortest implausible run of missing cells in this column, or 0 for no limit.

    Missing values come in runs, so the limit also exceeds twice the longest run. Rows before the
    first value do not count, and a column that has already ended has no limit.

    >>> [compute_null_run_limit(np.array(mask * 50, bool)) for mask in ([0], [1, 0], [1])]
    [5, 20, 0]
    """
    present = np.flatnonzero(~is_missing)
    if len(present) < 2:
        return 0
    missing_rate = 1 - len(present) / (present[-1] - present[0] + 1)
    statistical_limit = math.log(_FALSE_ALARM_PROBABILITY, missing_rate) if missing_rate else 0
    limit = max(MIN_ROWS_TO_REJECT, math.ceil(statistical_limit), 2 * int(np.diff(present).max()))
    n_trailing = len(is_missing) - 1 - present[-1]
    return 0 if n_trailing >= limit else limit


class PresenceCheck:
    """Follows the chunks of one source, until each column has shown a value.

    `limits` has each column's `compute_null_run_limit`, and `find_empty(X, names)` returns those of
    the columns `names` that have no value in the rows `X`.
    """

    def __init__(
        self, limits: Mapping[str, int], find_empty: Callable[[Any, Iterable[str]], list[str]]
    ) -> None:
        self._empty, self._find_empty, self._n_rows = dict(limits), find_empty, 0

    def update(self, X: Any) -> None:
        self._n_rows += len(X)
        if self._empty:
            self._empty = {name: self._empty[name] for name in self._find_empty(X, self._empty)}

    def validate(self) -> list[str]:
        """Refuse the columns that are empty beyond their limit, and return the doubtful ones."""
        if rejected := [name for name, limit in self._empty.items() if limit <= self._n_rows]:
            raise InputError(
                t"All {self._n_rows:,} rows are missing or unparseable in "
                t"{'columns' if rejected[1:] else 'column'} "
                t"{', '.join(map(quote_text, rejected[:10]))}, which had values in training. "
                t"Restore the values, or give predict {Option('allow_missing', rejected[0])} to go "
                t"without them."
            )
        if self._n_rows <= 1:
            return []
        return [name for name, limit in self._empty.items() if limit == MIN_ROWS_TO_REJECT]
