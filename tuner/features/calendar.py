"""Hour, weekday and month, and the age of a date."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from tuner.core.arrays import Floats, Matrix
from tuner.datasets.schema.columns import Column
from tuner.features.encoder import Encoder
from tuner.features.layout import compute_bucket, hash_text
from tuner.features.scaling import Scaling
from tuner.io.parsing.dates import DAY, NO_TIME, Cycle, Microseconds, compute_cycle_index

if TYPE_CHECKING:
    import pandas as pd

_PERIODS: dict[Cycle, int] = {"hour": 24, "weekday": 7, "month": 12}


class _DateEncoder(Encoder):
    switch = "calendar"
    _clock: ClassVar[Literal["instants", "local"]]

    def __init__(self, columns: Sequence[Column]) -> None:
        self.names, self._columns = tuple(column.name for column in columns), columns

    def write(self, table: Mapping[str, pd.Series], out: Matrix) -> None:
        parsed = (column.parse_timestamps(table[column.name]) for column in self._columns)
        self._write_times(np.array([getattr(times, self._clock) for times in parsed]), out)

    def write_row(self, cells: Mapping[str, Any], out: Matrix, row: int) -> None:
        parsed = (column.parse_timestamp(cells[column.name], row) for column in self._columns)
        times = np.array([[getattr(time, self._clock)] for time in parsed])
        self._write_times(times, out[row : row + 1])

    @abstractmethod
    def _write_times(self, times: Microseconds, out: Matrix) -> None:
        """`times` has a row for each of the columns."""


class CalendarEncoder(_DateEncoder):
    """Each cycle of the local time as its sine and cosine, and as a hashed feature."""

    _clock = "local"

    def __init__(self, column: Column, position: int, start: int, first_key: int) -> None:
        super().__init__([column])
        self._tables = []
        for i, cycle in enumerate(column.cycles):
            period = _PERIODS[cycle]
            angles = 2 * np.pi * np.arange(period) / period
            keys = [compute_bucket(hash_text(f"{cycle} {n}"), position) for n in range(period)]
            # Rounded, so that machines agree. The last row is for a missing date.
            circle = np.round((1 + np.c_[np.sin(angles), np.cos(angles)]) / 2, 6)
            table = np.vstack([np.c_[circle, keys], [0.5, 0.5, 0]]).astype(np.float32)
            slots = np.array([start + 2 * i, start + 2 * i + 1, first_key + i])
            self._tables.append((cycle, table, slots))

    def write_row(self, cells: Mapping[str, Any], out: Matrix, row: int) -> None:
        time: Any = np.int64(self._columns[0].parse_timestamp(cells[self.names[0]], row).local)
        encoded = out[row]
        for cycle, table, slots in self._tables:
            encoded[slots] = table[-1 if time == NO_TIME else compute_cycle_index(cycle, time)]

    def _write_times(self, times: Microseconds, out: Matrix) -> None:
        is_missing = times[0] == NO_TIME
        for cycle, table, slots in self._tables:
            indices = compute_cycle_index(cycle, times[0])
            indices[is_missing] = -1
            out[:, slots] = table[indices]


class AgeEncoder(_DateEncoder):
    """Each date's scaled age at the row's time, and then whether each is missing."""

    _clock = "instants"

    def __init__(self, time: Column, dates: Sequence[Column], scaling: Scaling, start: int) -> None:
        super().__init__([time, *dates])
        self._scaling, self._start = scaling, start

    def _write_times(self, times: Microseconds, out: Matrix) -> None:
        ages, start, n_dates = compute_log_ages(times).T, self._start, len(times) - 1
        out[:, start : start + n_dates] = self._scaling.transform(ages)
        out[:, start + n_dates : start + 2 * n_dates] = np.isnan(ages)


def read_times(table: Mapping[str, pd.Series], columns: Sequence[Column]) -> Microseconds:
    """Return the instants, with shape (n_columns, n_rows)."""
    return np.array([column.parse_timestamps(table[column.name]).instants for column in columns])


def compute_log_ages(times: Microseconds) -> Floats:
    """Return how long before the first row of `times` the others are, NaN where one is missing.

    A day matters in the age of a week-old account, and hardly in that of a ten-year-old one.
    """
    days = np.where(times == NO_TIME, np.nan, times / DAY)
    return np.arcsinh(days[0] - days[1:])
