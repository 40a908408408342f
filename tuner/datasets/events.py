"""Parsing ids, time steps and label times, and detecting delayed feedback."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import NDArray

from tuner.core.arrays import Codes, Floats
from tuner.core.batch import Batch
from tuner.core.delay import NO_LABEL, Delay, Times
from tuner.core.durations import format_duration
from tuner.core.errors import DataRow, InputError, Option
from tuner.core.maturity import (
    ClassDelay,
    choose_hold_back,
    compute_class_delays,
    find_maturity_frontier,
)
from tuner.datasets.schema.columns import Column
from tuner.datasets.schema.integer_columns import is_identifier_name
from tuner.datasets.schema.rows import as_records, is_table
from tuner.datasets.schema.series import parse_number_column, parse_text_column
from tuner.datasets.time_order import validate_timestamp_range
from tuner.io.parsing.cells import (
    find_columns,
    locate_cell,
    normalize_column_name,
    quote_text,
    truncate_text,
    try_parse_number,
)
from tuner.io.parsing.date_arrays import infer_day_first
from tuner.io.parsing.dates import format_time
from tuner.io.selection import NO_ID_COLUMN, NO_TIME_COLUMN

type Ids = NDArray[np.object_]

_INTEGER = r"^(?:\+|(-))?0*(\d+)(?:\.0*)?$"
_UUID = r"^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$"
_SECOND = np.timedelta64(1, "s")


class DelayedFeedback(NamedTuple):
    """The result of `analyze_feedback`."""

    # The minimum label delay, fitted on the label times.
    hold_back: Delay
    # Selects the labeled rows after the maturity frontier.
    is_immature: NDArray[np.bool_]
    notes: tuple[str, ...]


def parse_ids(cells: pd.Series, name: str) -> Ids:
    """Return the ids as text that does not depend on how a reader typed them.

    >>> parse_ids(pd.Series(["007", 7.0, " a1", "0"], dtype=object), "id").tolist()
    ['7', '7', 'a1', '0']
    """
    if cells.dtype.kind == "f":
        values = cells.to_numpy(na_value=np.nan)
        for row in np.flatnonzero(np.spacing(np.abs(values)) > 1)[:1].tolist():
            raise InputError(
                t"{locate_cell(name, row)} holds the id {values[row]}, a floating-point number "
                t"that has lost digits. Read the column as text or as integers."
            )
    texts = parse_text_column(cells)
    for row in np.flatnonzero(texts.is_null())[:1].tolist():
        raise InputError(
            t"{locate_cell(name, row)} has no id. Give each row one, or pass "
            t"{Option('id', NO_ID_COLUMN)}."
        )
    texts = pc.replace_substring_regex(texts, _INTEGER, r"\1\2")
    texts = pc.if_else(pc.match_substring_regex(texts, _UUID), pc.ascii_lower(texts), texts)
    return texts.to_numpy(zero_copy_only=False)


def validate_unique_ids(ids: Ids, name: str) -> None:
    """Raise InputError for the first duplicate id."""
    for row in np.flatnonzero(pd.Index(ids, dtype=object).duplicated())[:1].tolist():
        raise InputError(
            t"{locate_cell(name, row)} repeats the id {quote_text(ids[row])} of data row "
            t"{DataRow(int(np.argmax(ids == ids[row])))}. Keep one row for each id, name another "
            t"column with {Option('id')}, or pass {Option('id', NO_ID_COLUMN)}."
        )


def infer_id_column(X: pd.DataFrame, columns: Sequence[Column]) -> tuple[str | None, Ids | None]:
    """Return the name and the ids of the only identifier column that is complete and unique.

    A counter must be named like an id, since a row number starts again in the next file.
    """
    candidates = []
    for column in columns:
        is_serial = column.reason == "a counter" and is_identifier_name(column.name)
        if is_serial or column.reason == "identifiers":
            try:
                validate_unique_ids(ids := parse_ids(X[column.name], column.name), column.name)
            except InputError:
                continue
            candidates.append((column.name, ids))
    return candidates[0] if len(candidates) == 1 else (None, None)


def parse_label_times(cells: pd.Series, name: str, time_column: Column | None) -> Times:
    """Return label times, NaT where missing. They are in the time zone of `time_column`."""
    if time_column is None:
        raise InputError(
            t"{Option('label_time', name)} needs each row's own timestamp too. Name a column of "
            t"dates with {Option('time')}."
        )
    day_first = infer_day_first(cells)[0] if cells.dtype.kind == "O" else None
    day_first = time_column.day_first if day_first is None else day_first
    column = Column(name, "date", day_first=day_first, time_zone=time_column.time_zone)
    return column.parse_timestamps(cells).instants.view("M8[us]").astype("M8[ns]")


def validate_label_times(
    label_times: Times, times: Times, is_labeled: NDArray[np.bool_], name: str
) -> None:
    """Raise InputError if a labeled row's label time is missing, too early or an outlier."""
    for row in np.flatnonzero(is_labeled & np.isnat(label_times))[:1].tolist():
        raise InputError(
            t"{locate_cell(name, row)} has no label time, but the row has a label. Give the time "
            t"at which the label became known, or remove the label."
        )
    for row in np.flatnonzero(is_labeled & (label_times < times))[:1].tolist():
        raise InputError(
            t"{locate_cell(name, row)} holds {format_time(label_times[row])}, which is before the "
            t"row's time, {format_time(times[row])}. Correct it, or name another column with "
            t"{Option('label_time')}."
        )
    validate_timestamp_range(np.where(is_labeled, label_times, np.datetime64("NaT", "ns")), name)


def parse_time_steps(X: Any, time: str | None) -> Floats | None:
    """Return `Batch.time_steps` for a model without a date column, or None if `X` has none.

    `time` is the model's `Selection.time`: a numeric column, or None for a DatetimeIndex.
    """
    if time is None:
        if not is_table(X) or X.index.dtype.kind != "M":
            return None
        return np.where(X.index.isna(), np.nan, X.index.as_unit("us").asi8)
    if time == NO_TIME_COLUMN:
        return None
    if is_table(X):
        (index,) = find_columns([time], [*map(normalize_column_name, X.columns)])
        if index is None:
            return None
        steps = parse_number_column(X.iloc[:, index], Column(time, "numeric"), strict=False)
        return steps.astype(np.float64)
    numbers = []
    for record in as_records(X) or ():
        (index,) = find_columns([time], [*map(normalize_column_name, record)])
        if index is None:
            return None
        number = try_parse_number([*record.values()][index])
        numbers.append(math.nan if isinstance(number, str) else number)
    return np.array(numbers) if numbers else None


def analyze_feedback(rows: Batch, classes: NDArray[Any]) -> DelayedFeedback:
    """Detect class-dependent label delays. `rows` are in time order."""
    is_labeled = rows.y != NO_LABEL
    hold_back: Delay = 0
    is_immature, notes = np.zeros(len(rows), bool), []
    if rows.label_times is not None and rows.times is not None:
        times, label_times = rows.times[is_labeled], rows.label_times[is_labeled]
        hold_back, class_delays = _fit_hold_back(times, label_times, rows.y[is_labeled])
        notes.append(_format_class_delays(class_delays, classes))
        if class_delays:
            now = max(label_times.max(), rows.times[-1])
            maturity = max(delay.maturity for delay in class_delays.values())
            # However long the delays, at least half of the labeled rows stay scored.
            frontier = max(now - round(maturity) * _SECOND, times[len(times) // 2])
            is_immature = is_labeled & (rows.times > frontier)
    elif (steps := rows.time_steps if rows.times is None else rows.times.view(int)) is not None:
        frontier = find_maturity_frontier(steps, rows.y)
        is_immature = is_immature if frontier is None else is_labeled & (steps > frontier)
    if len(np.unique(rows.y[is_labeled & ~is_immature])) < 2:
        is_immature[:] = False
    if is_immature.any():
        first = is_immature.argmax()
        since = "" if rows.times is None else f", from {format_time(rows.times[first])} on"
        notes.append(
            f"Held back, and not scored: the newest {is_immature.sum():,} labeled rows{since}, "
            "since a slower class's labels of that period have not all arrived"
        )
    return DelayedFeedback(hold_back, is_immature, tuple(notes))


def _fit_hold_back(
    times: Times, label_times: Times, y: Codes
) -> tuple[Delay, dict[int, ClassDelay]]:
    # The first half lies within the search rows, and its labels are the most mature.
    early = slice(-(-len(y) // 2))
    delays = (label_times[early] - times[early]) / _SECOND
    class_delays = compute_class_delays(delays, y[early])
    seconds = _round_seconds(choose_hold_back(delays, class_delays), upward=bool(class_delays))
    return format_duration(seconds) if seconds else 0, class_delays


def _round_seconds(seconds: float, upward: bool) -> int:
    """Round to days, hours or minutes, so that appending rows seldom changes the result."""
    unit = next((unit for unit in (86_400, 3600, 60) if seconds >= 5 * unit), 1)
    return unit * (math.ceil if upward else math.floor)(seconds / unit)


def _format_class_delays(class_delays: dict[int, ClassDelay], classes: NDArray[Any]) -> str:
    if not class_delays:
        return "Label delays do not depend on the class"
    fastest, *_, slowest = sorted(class_delays, key=lambda code: class_delays[code].maturity)
    delays = [
        f"{truncate_text(classes[code])} within "
        + format_duration(max(1, _round_seconds(class_delays[code].maturity, upward=True)))
        for code in (fastest, slowest)
    ]
    return f"Label delays depend on the class: {', '.join(delays)}"
