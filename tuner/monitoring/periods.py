"""Splitting predictions into calendar periods or blocks of rows, and scoring each."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.core.batch import Batch
from tuner.core.delay import Times
from tuner.metrics.statistics import Estimate
from tuner.monitoring.scoring import Scorer

# A calendar unit, or a number of rows.
type PeriodUnit = str | int
type PeriodState = Literal["complete", "incomplete", "immature", "too small", "training"]

CALENDAR_UNITS = "day", "week", "month"
# A unit suits the data if its median period has this many rows, and this many effective rows.
MIN_PERIOD_ROWS, MAX_PERIOD_ROWS, TYPICAL_EFFECTIVE_ROWS = 200, 25_000, 30
MIN_EFFECTIVE_ROWS = 10
_BLOCK_ROW_STEP, _BLOCK_EFFECTIVE_ROWS = 1_000, 100
# A period is mature with this share of its labels, or at this age: some labels never arrive.
MATURE_LABEL_SHARE, MIN_MATURITY_AGE = 0.98, np.timedelta64(30, "D")


class Span(NamedTuple):
    """Consecutive predictions from `build_outcomes`. `first_row` numbers the first of them."""

    rows: Batch
    first_row: int
    # Whether earlier predictions have been dropped.
    is_truncated: bool


@dataclass(frozen=True)
class Period:
    # Consecutive periods have consecutive indices.
    index: int
    rows: Batch
    state: PeriodState
    score: Estimate | None


def choose_unit(rows: Batch, scorer: Scorer) -> PeriodUnit:
    """Return the shortest calendar unit with enough rows a period, or else a block size."""
    if has_times(rows):
        for unit in CALENDAR_UNITS:
            periods = [period for _, period in _iter_periods(rows, 0, unit)]
            n_rows = np.median([len(period) for period in periods])
            if n_rows > MAX_PERIOD_ROWS or len(periods) < 2:
                break
            n_effective = np.median([scorer.count_effective_rows(period) for period in periods])
            if n_rows >= MIN_PERIOD_ROWS and n_effective >= TYPICAL_EFFECTIVE_ROWS:
                return unit
    n_needed = _BLOCK_EFFECTIVE_ROWS * len(rows) / max(1, scorer.count_effective_rows(rows))
    n_steps = np.clip(np.ceil(n_needed / _BLOCK_ROW_STEP), 1, MAX_PERIOD_ROWS // _BLOCK_ROW_STEP)
    return int(n_steps) * _BLOCK_ROW_STEP


def has_times(rows: Batch) -> bool:
    return rows.times is not None and len(rows) > 0 and not np.isnat(rows.times).all()


def compute_period_indices(times: Times, unit: str) -> NDArray[np.int64]:
    """Weeks start on Monday.

    >>> compute_period_indices(np.array(["1970-01-04", "1970-01-05"], "M8[ns]"), "week").tolist()
    [0, 1]
    """
    indices = times.astype("M8[M]" if unit == "month" else "M8[D]").view(np.int64)
    return (indices + 3) // 7 if unit == "week" else indices


def get_period_start(index: int, unit: PeriodUnit) -> str | int:
    """Return a period's first date in ISO 8601, or a block's first row."""
    if isinstance(unit, int):
        return index * unit
    if unit == "month":
        return str(np.datetime64(index, "M").astype("M8[D]"))
    return str(np.datetime64(7 * index - 3 if unit == "week" else index, "D"))


def score_periods(
    span: Span,
    unit: PeriodUnit,
    scorer: Scorer,
    first_index: int | None = None,
    maturity_age: np.timedelta64 = MIN_MATURITY_AGE,
) -> list[Period]:
    """Return the periods, oldest first. Those before `first_index` began before deployment."""
    groups, periods = list(_iter_periods(span.rows, span.first_row, unit)), []
    latest_time: Any = None if span.rows.times is None else np.fmax.reduce(span.rows.times)
    for position, (index, rows) in enumerate(groups):
        if isinstance(unit, int):
            is_partial = len(rows) < unit
        else:
            is_partial = position == len(groups) - 1 or (position == 0 and span.is_truncated)
        is_old = rows.times is not None and latest_time - rows.times.max() > maturity_age
        score = scorer.estimate_score(rows)
        state: PeriodState = "complete"
        if rows.is_labeled.mean() < MATURE_LABEL_SHARE and not is_old:
            state = "immature"
        elif is_partial:
            state = "incomplete"
        elif score is None or scorer.count_effective_rows(rows) < MIN_EFFECTIVE_ROWS:
            state = "too small"
        elif first_index is not None and index < first_index:
            state = "training"
        periods.append(Period(index, rows, state, score))
    return periods


def _iter_periods(rows: Batch, first_row: int, unit: PeriodUnit) -> Iterator[tuple[int, Batch]]:
    if isinstance(unit, int):
        indices = (first_row + np.arange(len(rows))) // unit
    else:
        assert rows.times is not None
        rows = rows.take(~np.isnat(rows.times))
        indices = compute_period_indices(np.asarray(rows.times), unit)
    order = indices.argsort(kind="stable")
    unique, starts = np.unique(indices[order], return_index=True)
    for index, (start, stop) in zip(unique.tolist(), pairwise([*starts, len(order)]), strict=True):
        yield index, rows.take(order[start:stop])
