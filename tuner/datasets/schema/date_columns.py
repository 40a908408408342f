"""Finding a table's date columns, and fitting their format and time zone."""

import re
from collections import Counter
from string.templatelib import Template
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tuner.core.errors import DataRow
from tuner.datasets.schema.columns import Column
from tuner.datasets.schema.series import (
    cast_numbers,
    has_collections,
    has_number_type,
    parse_number_column,
    parse_text_column,
    sample_texts,
)
from tuner.io.parsing.cells import format_cell, quote_text
from tuner.io.parsing.date_arrays import find_declared_zone, infer_day_first, parse_column
from tuner.io.parsing.dates import (
    DAY,
    NO_TIME,
    Cycle,
    Microseconds,
    compute_cycle_index,
    is_date,
    parse_numbers,
)
from tuner.io.parsing.time_zones import NAIVE, infer_time_zone, localize
from tuner.io.selection import Selection

# A cycle is a feature once the search rows span this many days.
_MIN_DAYS_BY_CYCLE: dict[Cycle, int] = {"hour": 2, "weekday": 14, "month": 365}
_MIN_DATE_FRACTION = 0.9
_PROBE_ROW_COUNT = 50
_RECENT_RANGE = np.array(["1985", "2065"], "M8[us]").view(np.int64)
_MIN_DAY_NUMBER, _MAX_DAY_NUMBER = 10**4, 10**5
_DATE_NAME = re.compile(
    r"(^|[\W_])(date|day|time|datetime|(time)?stamp|ts|dt|epoch|unix|created|updated|when"
    r"|fecha|datum|data|zeit|jour)($|[\W_])|_(at|on)$"
)
_TIMESTAMP_LIKE = re.compile(
    r"""\W?([^\W\d]+\.?,?\ +){0,2}(                         # A weekday or a month, and then:
        (19|20)\d\d\ ?[-/.年년]\ ?\d\d?\ ?[-/.月월]\ ?\d\d?(?!\d|[-.]\d+$)
        | \d\d?\ ?[-/.]\ ?\d\d?\ ?[-/.]\ ?(19|20)\d\d(?!\d)
        | \d\d?\.?[-/\ ](de\ )?[^\W\d]{3,}\.?,?[-/\ ](de\ )?(19|20)\d\d(?!\d)
        | (?<=\ )\d\d?,\ (19|20)\d\d(?!\d)
        | \d.{0,24}[\ T_]\d\d?[:h]\d\d                      # Any day with a clock time.
        | (19|20)\d{6}T\d\d
        | (19|20)\d\d[-\ ]?(W\d\d|Q[1-4]|M\d\d)\b | Q[1-4][-\ /](19|20)\d\d$
        | Date\(\d{10}
    ).{0,60}$""",
    re.VERBOSE,
)


class ParsedDates(NamedTuple):
    """A column's instants and local times, or else a cell whose day and month are ambiguous."""

    times: Microseconds | None
    local_times: Microseconds | None = None
    day_first: bool | None = None
    time_zone: str = NAIVE
    ambiguous: str = ""

    def select_rows(self, rows: NDArray[np.intp]) -> ParsedDates:
        if self.times is None or self.local_times is None:
            return self
        return self._replace(times=self.times[rows], local_times=self.local_times[rows])


def find_date_columns(table: pd.DataFrame, selection: Selection) -> dict[str, ParsedDates]:
    """Return the dates in each column that holds dates, unless `selection` gives it another use."""
    parsed = {
        name: _find_dates(name, cells, name == selection.time)
        for name, cells in table.items()
        if _may_hold_dates(name, cells, selection)
    }
    return {name: dates for name, dates in parsed.items() if dates is not None}


def describe_unparsed_dates(name: str, cells: pd.Series, selection: Selection) -> Template | None:
    """Name the first invalid cell of a column that resembles timestamps, or return None."""
    if not _may_hold_dates(name, cells, selection) or cells.dtype.kind in "bmM":
        return None
    is_time = name == selection.time
    if (numbers := _get_numbers(name, cells, is_time)) is not None:
        if not _is_date_like(name, numbers, is_time):
            return None
        row = int(np.argmax(_find_invalid_numbers(numbers)))
    else:
        if has_collections(cells):
            return None
        counts = Counter(sample_texts(cells))
        similar = [text for text in counts if _TIMESTAMP_LIKE.match(text) or is_date(text)]
        if len(similar) < 2 or 2 * sum(counts[text] for text in similar) <= counts.total():
            return None
        texts = enumerate(parse_text_column(cells).tolist())
        if (row := next((i for i, text in texts if text and not is_date(text)), -1)) < 0:
            return None
    return (
        t"Column {quote_text(name)} looks like timestamps, but "
        t"{quote_text(format_cell(cells.iloc[row]))} in data row {DataRow(row)} is not a valid one "
        t"in a known format."
    )


def is_constant(dates: ParsedDates) -> bool:
    """Return whether the column holds one date, or none."""
    return dates.times is not None and (dates.times == dates.times[0]).all()


def build_date_column(
    name: str, dates: ParsedDates, selection: Selection, has_time: bool
) -> Column:
    """Give calendar features to the time column or, without one, to every date column."""
    if (local := dates.local_times) is None:
        return Column(name, "set aside", reason="ambiguous dates")
    is_time, trend = name == selection.time, name in selection.use
    is_dropped = name.casefold() in map(str.casefold, selection.drop)
    has_calendar_features = (is_time or not has_time) and not is_dropped
    cycles = _select_cycles(local[local != NO_TIME]) if has_calendar_features else ()
    if not (has_time or cycles or trend):
        return Column(name, "set aside", reason="dates or times")
    return Column(
        name,
        "date",
        day_first=dates.day_first,
        time_zone=dates.time_zone,
        is_time=is_time,
        cycles=cycles,
        trend=trend,
    )


def _may_hold_dates(name: str, cells: pd.Series, selection: Selection) -> bool:
    if name in selection.event_columns:
        return name == selection.time
    is_number = name in selection.use and has_number_type(cells)
    return name == selection.time or not (name in selection.categorical or is_number)


def _select_cycles(times: Microseconds) -> tuple[Cycle, ...]:
    """Local midnights written in UTC have two hours, so a cycle needs three distinct values."""
    span = int(np.ptp(times)) if len(times) else 0
    return tuple(
        cycle
        for cycle, days in _MIN_DAYS_BY_CYCLE.items()
        if span >= days * DAY
        and np.count_nonzero(np.bincount(compute_cycle_index(cycle, times))) > 2
    )


def _find_dates(name: str, cells: pd.Series, is_time: bool) -> ParsedDates | None:
    if cells.dtype.kind == "M":
        return _fit_dates(name, cells)
    if cells.dtype.kind in "bm" or has_collections(cells) or _starts_with_text(cells):
        return None
    if (numbers := _get_numbers(name, cells, is_time)) is not None:
        if _is_date_like(name, numbers, is_time) and not _find_invalid_numbers(numbers).any():
            return _fit_dates(name, pd.Series(numbers))
        return None
    counts = Counter(sample_texts(cells))
    if sum(n for text, n in counts.items() if is_date(text)) <= _MIN_DATE_FRACTION * counts.total():
        return None
    day_first, ambiguous = infer_day_first(cells)
    return (
        ParsedDates(None, ambiguous=ambiguous) if ambiguous else _fit_dates(name, cells, day_first)
    )


def _fit_dates(name: str, cells: pd.Series, day_first: bool | None = None) -> ParsedDates:
    written, offsets = parse_column(cells, name, day_first)
    time_zone = infer_time_zone(written, offsets, find_declared_zone(cells))
    return ParsedDates(*localize(written, offsets, time_zone, name), day_first, time_zone)


def _starts_with_text(cells: pd.Series) -> bool:
    """Avoid a pass over a long column whose first cells are neither dates nor numbers."""
    first = () if has_number_type(cells) else sample_texts(cells.iloc[:_PROBE_ROW_COUNT])
    words = {text for text in set(first) if not is_date(text) and not text[0].isdigit()}
    return len(words) > _PROBE_ROW_COUNT * (1 - _MIN_DATE_FRACTION)


def _get_numbers(name: str, cells: pd.Series, is_time: bool) -> NDArray[Any] | None:
    if has_number_type(cells):
        return parse_number_column(cells, Column(name, "numeric"))
    is_declared = isinstance(cells.dtype, pd.CategoricalDtype) and not is_time
    return None if is_declared or has_collections(cells) else cast_numbers(parse_text_column(cells))


def _find_invalid_numbers(numbers: NDArray[Any]) -> NDArray[np.bool_]:
    """NaN and 0 are missing values."""
    return (parse_numbers(numbers)[0] == NO_TIME) & (np.abs(numbers) > 0)


def _is_date_like(name: str, numbers: NDArray[Any], is_time: bool) -> bool:
    """An odometer can resemble spreadsheet days, so magnitude alone does not make a date."""
    if np.mean(numbers[:_PROBE_ROW_COUNT] < _MIN_DAY_NUMBER) > 0.5:
        return False
    present = numbers[numbers == numbers].astype(np.float64)
    times, offsets = parse_numbers(present)
    is_date_like = (times != NO_TIME) & (offsets == NO_TIME) & (present >= _MAX_DAY_NUMBER)
    is_named = is_time or _DATE_NAME.search(re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower())
    if len(present) and (is_named or _has_integer_seconds(present)):
        is_date_like |= (_RECENT_RANGE[0] <= times) & (times < _RECENT_RANGE[1])
    return bool(is_date_like.sum() > _MIN_DATE_FRACTION * len(present))


def _has_integer_seconds(days: NDArray[Any]) -> bool:
    """Return whether the fractions are times of day. Any number with two decimals would pass."""

    def are_integers(values: NDArray[Any]) -> bool:
        return bool((np.abs(values - np.rint(values)) < 0.01).all())

    is_in_range = _MIN_DAY_NUMBER <= days.min() <= days.max() < _MAX_DAY_NUMBER
    return is_in_range and are_integers(days * 86_400) and not are_integers(days * 100)
