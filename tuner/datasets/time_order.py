"""Sorting rows by time, and validating their timestamps."""

from string.templatelib import Template
from time import time_ns
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tuner.core.arrays import Codes
from tuner.core.errors import InputError, Option
from tuner.datasets.label_runs import describe_label_grouping
from tuner.datasets.schema.columns import Column
from tuner.datasets.schema.date_columns import (
    ParsedDates,
    describe_unparsed_dates,
    find_date_columns,
)
from tuner.datasets.schema.series import (
    cast_numbers,
    has_number_type,
    parse_number_column,
    parse_text_column,
)
from tuner.datasets.stream import Times
from tuner.io.parsing.cells import locate_cell, quote_text, truncate_text
from tuner.io.parsing.dates import DAY, NO_TIME, Microseconds, format_time
from tuner.io.parsing.time_zones import NAIVE, PER_ROW, get_zone
from tuner.io.selection import NO_TIME_COLUMN, Selection

Rows = NDArray[np.intp]
# The first and the latest timestamp that a model has learned.
type History = tuple[np.datetime64, np.datetime64]

# Pairs from the entire column are compared, not neighbors: in a table sorted by shop and then by
# date, nearly every row follows the one above it.
_MIN_ORDERED_FRACTION = 0.9
_SAMPLE_SIZE = 500
_MIN_TIMESTAMP_COUNT = 10

_YEAR = 365 * DAY
# An outlier is separated from the other timestamps by this many times their largest gap.
_MIN_GAP_RATIO = 10
_MIN_FUTURE_GAP, _MIN_PLACEHOLDER_GAP = _YEAR // 2, 10 * _YEAR
_MAX_OUTLIER_FRACTION, _MAX_PLACEHOLDER_COUNT = 0.01, 3
_MAX_FUTURE_HORIZON = 5 * _YEAR

_KEEP_ORDER = t"{Option('time', NO_TIME_COLUMN)} to keep the row order"


class TimeOrder(NamedTuple):
    column: str | None = None
    # The row indices from the oldest on, or None if the rows are sorted already.
    rows: Rows | None = None
    # Sorted, with missing ones filled in. None if the column holds numbers that are no dates.
    times: Microseconds | None = None
    notes: tuple[str, ...] = ()
    error: Template | str = ""
    # Instead of `times`, the sorted values of a numeric column or of a DataFrame's index.
    steps: NDArray[np.float64] | None = None


class _Direction(NamedTuple):
    """How many of the sampled pairs of rows are in each order."""

    ascending: int
    descending: int

    @property
    def is_clear(self) -> bool:
        return max(self) >= _MIN_ORDERED_FRACTION * sum(self) > 0

    @property
    def is_descending(self) -> bool:
        return self.is_clear and self.descending > self.ascending


def order_table(
    X: pd.DataFrame, codes: Codes, selection: Selection
) -> tuple[pd.DataFrame, dict[str, ParsedDates], TimeOrder]:
    """Return `X` with parsed dates and a default index, its dates, and the order of its rows."""
    X, index = X.reset_index(drop=True), X.index
    dates = find_date_columns(X, selection)
    for name, parsed in dates.items():
        # No dtype holds an offset for each row, so those cells stay as written.
        if (
            parsed.times is not None
            and parsed.time_zone != PER_ROW
            and not has_number_type(X[name])
        ):
            X[name] = _to_datetime_index(parsed.times, parsed.time_zone)
    # A label time depends on the label, so it must not break ties.
    ordering = X.drop(columns=[selection.label_time], errors="ignore")
    order = infer_time_order(ordering, dates, selection.time)
    if order.column is None and index.dtype.kind == "M":
        return X, dates, _order_by_index(ordering, index)
    if order.column is None and not order.error:
        problems = (describe_unparsed_dates(n, X[n], selection) for n in X if n not in dates)
        if problem := next(filter(None, problems), None):
            error = t"{problem} Write them as 2024-01-31 10:05, or pass {_KEEP_ORDER}."
            return X, dates, TimeOrder(error=error)
        order = TimeOrder(error=describe_label_grouping(codes, selection.time))
    return X, dates, order


def infer_time_order(X: pd.DataFrame, dates: dict[str, ParsedDates], time: str | None) -> TimeOrder:
    """Order the rows by the column `time`, or else by the date column that is best in order."""
    if time == NO_TIME_COLUMN:
        return TimeOrder(time)
    if time is not None and time not in dates:
        numbers = _parse_order_numbers(X[time], time)
        return _convert_to_steps(_sort_rows(X, time, numbers, np.isnan(numbers)))
    if time is None:
        present = {n: d.times[d.times != NO_TIME] for n, d in dates.items() if d.times is not None}
        directions = {name: _compute_direction(times) for name, times in present.items()}
        ordered = [name for name, direction in directions.items() if direction.is_clear]
        if not ordered:
            return TimeOrder(error=_describe_disorder(dates, directions))
        time = max(ordered, key=lambda name: _score_order(directions[name], len(present[name])))
    if (times := dates[time].times) is None:
        raise InputError(f"{_describe_ambiguity(time, dates[time])} Write the dates as 2024-01-31.")
    return sort_timestamps(times.view("M8[us]"), time, X)


def sort_timestamps(
    times: Times,
    column: str | None,
    tie_breakers: pd.DataFrame | None = None,
    history: History | None = None,
) -> TimeOrder:
    """Validate and sort `times`. A column of `tie_breakers` that rises with them orders ties."""
    validate_timestamp_range(times, column, history)
    values = _to_microseconds(times)
    return _sort_rows(tie_breakers, column, values, values == NO_TIME)


def validate_timestamp_range(
    times: Times, column: str | None, history: History | None = None
) -> None:
    """Refuse a timestamp that is far from the other `times`, or from a model's `history`.

    One such row would move the model's clock, and no delayed label would arrive again. A model may
    resume after a pause of any length, so against `history` only the far future is refused.
    """
    values = _to_microseconds(times)
    present = values[values != NO_TIME]
    if not len(present):
        return
    low, high = _find_inlier_range(present) if len(present) > 2 else (NO_TIME, -NO_TIME - 1)
    if history is not None:
        first, latest = _to_microseconds(np.array(history)).tolist()
        now = time_ns() // 1_000
        low = max(min(low, first), min(first, now) - _MIN_PLACEHOLDER_GAP)
        high = min(max(high, latest), max(latest, now) + _MAX_FUTURE_HORIZON)
    if low <= present.min() and present.max() <= high:
        return
    is_inlier = (low <= values) & (values <= high)
    row = int(np.argmax(~is_inlier & (values != NO_TIME)))
    others = np.concatenate([times[is_inlier], np.array(history or (), times.dtype)])
    raise InputError(
        t"{locate_cell(column or 'index', row)} holds {format_time(times[row])}, which is too far "
        t"from the other timestamps ({format_time(others.min())} to {format_time(others.max())}). "
        t"Correct it, or remove the row."
    )


def _find_inlier_range(times: Microseconds) -> tuple[int, int]:
    """Return the bounds of the timestamps that no outlying gap separates from the median."""
    distinct, counts = np.unique(times, return_counts=True)
    values = distinct.astype(np.float64)  # A difference of centuries, times a ratio, overflows.
    low, high, middle = NO_TIME, -NO_TIME - 1, len(values) // 2
    if len(values) < 3:
        return low, high
    typical_gap = np.quantile(np.diff(values), 0.5, method="lower")
    for step in (-1, 1):
        gaps = np.abs(np.diff(values[middle::step]))
        inner_gaps = np.maximum.accumulate(np.r_[typical_gap, gaps])[:-1]
        outer_row_counts = counts[middle::step][:0:-1].cumsum()[::-1]
        is_rare = outer_row_counts <= max(1, _MAX_OUTLIER_FRACTION * len(times))
        is_placeholder = np.arange(len(gaps), 0, -1) <= _MAX_PLACEHOLDER_COUNT
        is_far = (gaps > _MIN_PLACEHOLDER_GAP) & (is_rare | is_placeholder)
        if step == 1:  # An early row does no harm, unlike a late one.
            is_far |= is_rare & (gaps > np.maximum(_MIN_FUTURE_GAP, values[middle:-1] - values[0]))
        for index in np.flatnonzero(is_far & (gaps > _MIN_GAP_RATIO * inner_gaps))[:1]:
            bound = int(distinct[middle + step * index])
            low, high = (bound, high) if step == -1 else (low, bound)
    return low, high


def _to_microseconds(times: Times) -> Microseconds:
    return times.astype("M8[us]", copy=False).view(np.int64)


def _to_datetime_index(instants: Microseconds, time_zone: str) -> pd.DatetimeIndex:
    index = pd.DatetimeIndex(instants.view("M8[us]"))
    return index if time_zone == NAIVE else index.tz_localize("UTC").tz_convert(get_zone(time_zone))


def _convert_to_steps(order: TimeOrder) -> TimeOrder:
    return order._replace(times=None, steps=np.asarray(order.times, np.float64))


def _order_by_index(X: pd.DataFrame, index: pd.DatetimeIndex) -> TimeOrder:
    """The index is no column, so a model may not be given it: it only defines ties."""
    times = Column("index", "date").parse_timestamps(index.to_series()).instants
    direction = _compute_direction(times[times != NO_TIME])
    if direction.is_clear:
        return _convert_to_steps(sort_timestamps(times.view("M8[us]"), None, X))
    error = (
        t"The dates in the DataFrame's index are not in order, and a stream model learns from the "
        t"oldest row on. Call sort_index(), or pass {_KEEP_ORDER}."
    )
    return TimeOrder(error=error if any(direction) else "")


def _parse_order_numbers(cells: pd.Series, name: str) -> NDArray[Any]:
    if problem := describe_unparsed_dates(name, cells, Selection(time=name)):
        raise InputError(t"{problem} Write them as 2024-01-31 10:05.")
    numbers = parse_number_column(cells, Column(name, "numeric"), strict=False)
    if np.isnan(numbers).any():
        texts = parse_text_column(cells)
        for row in np.flatnonzero(np.isnan(numbers) & np.asarray(texts.is_valid()))[:1].tolist():
            raise InputError(
                t"{locate_cell(name, row)} holds {quote_text(texts[row])}, but "
                t"{Option('time', name)} needs dates such as 2024-01-31 10:05, or numbers. Name "
                t"another column, or pass {_KEEP_ORDER}."
            )
    return numbers


def _compute_direction(values: NDArray[Any]) -> _Direction:
    sample = values[_sample_rows(len(values))]
    is_earlier = sample[:, np.newaxis] < sample
    return _Direction(int(np.triu(is_earlier).sum()), int(np.tril(is_earlier).sum()))


def _sample_rows(n_rows: int) -> Rows:
    """The sample is symmetric, so a reversed table gives the same rows."""
    rows = np.random.default_rng(0).permutation(n_rows)[: _SAMPLE_SIZE // 2]
    return np.union1d(rows, n_rows - 1 - rows)


def _score_order(direction: _Direction, n_present: int) -> float:
    """Prefer the column with fewer inversions, fewer ties and fewer missing values."""
    n_sampled = len(_sample_rows(n_present))
    return abs(direction.ascending - direction.descending) / (n_sampled**2 - n_sampled) * n_present


def _describe_disorder(
    dates: dict[str, ParsedDates], directions: dict[str, _Direction]
) -> Template | str:
    for name, parsed in dates.items():
        if parsed.ambiguous:
            ambiguity = _describe_ambiguity(name, parsed)
            return t"{ambiguity} Write the dates as 2024-01-31, or pass {_KEEP_ORDER}."
    unordered = [quote_text(name) for name, direction in directions.items() if any(direction)]
    if not unordered:
        return ""
    return (
        t"The dates in {', '.join(unordered[:5])} are not in order, and a stream model learns from "
        t"the oldest row on. Pass {Option('time', 'COLUMN')} to sort by one, or {_KEEP_ORDER}."
    )


def _describe_ambiguity(name: str, dates: ParsedDates) -> str:
    return (
        f"The dates in {quote_text(name)} are ambiguous: nothing shows whether the day or the "
        f"month comes first in {quote_text(dates.ambiguous)}."
    )


def _sort_rows(
    X: pd.DataFrame | None, column: str | None, values: NDArray[Any], missing: NDArray[np.bool_]
) -> TimeOrder:
    name = column or "the index"
    if not missing.any() and (values[1:] > values[:-1]).all():
        return TimeOrder(column, None, values)
    direction = _compute_direction(values[~missing])
    if missing.all() or (missing.any() and any(direction) and not direction.is_clear):
        raise InputError(
            t"{locate_cell(name, int(missing.argmax()))} is empty, and the other rows do not show "
            t"where it belongs. Give it a timestamp, remove it, or pass {_KEEP_ORDER}."
        )
    rows = np.arange(len(values))[:: -1 if direction.is_descending else 1]
    # A row without a timestamp takes that of the previous row, or else the first.
    has_time = ~missing[rows]
    latest = np.maximum.accumulate(np.where(has_time, np.arange(len(rows)), has_time.argmax()))
    values = values[rows[latest]]
    ranks = np.argsort(values, kind="stable")
    rows, values = rows[ranks], values[ranks]
    if X is not None:
        rows = rows[_order_ties(X.drop(columns=[column], errors="ignore"), rows, values)]

    has_moved = bool((rows[1:] < rows[:-1]).any())
    cause = "newest first" if direction.is_descending else "out of order"
    notes = [f"Sorted by {truncate_text(name)}: the rows were {cause}"] if has_moved else []
    if missing.any():
        notes.append(f"Rows without a time, each given that of the row before: {missing.sum():,}")
    return TimeOrder(column, rows if has_moved else None, values, tuple(notes))


def _order_ties(X: pd.DataFrame, rows: Rows, times: NDArray[Any]) -> Rows | slice:
    """Break ties by a column that always increases with the time, such as a serial number."""
    starts = np.flatnonzero(times[1:] != times[:-1]) + 1
    early = starts[starts < len(rows) // 2]  # The held-out rows must not influence the choice.
    if len(starts) == len(times) - 1 or len(early) < _MIN_TIMESTAMP_COUNT:
        return slice(None)
    sample = rows[early[_sample_rows(len(early))]]
    for _, cells in X.items():
        if _is_increasing(cells.iloc[sample]):
            keys = _to_sort_keys(cells.iloc[rows])
            ranks = keys.rank(method="min", na_option="bottom").to_numpy()
            previous = np.maximum.accumulate(ranks)[early - 1]
            if np.mean(previous < ranks[early]) >= _MIN_ORDERED_FRACTION:
                return np.lexsort((ranks, times))
    return slice(None)


def _is_increasing(cells: pd.Series) -> bool:
    keys = _to_sort_keys(cells)
    return keys.is_monotonic_increasing and keys.is_unique


def _to_sort_keys(cells: pd.Series) -> pd.Series:
    if has_number_type(cells) or cells.dtype.kind in "mM":
        return cells
    texts = parse_text_column(cells)
    numbers = cast_numbers(texts)
    return texts.to_pandas() if numbers is None else pd.Series(numbers)
