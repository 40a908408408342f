"""Daily and weekly cycles in a model's losses, estimated once a day."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Floats
from tuner.core.clock import NO_TIME
from tuner.core.state import Dims, Range, stateful
from tuner.kernels.compilation import compiled

# The fields of an estimate: the seasonal part of the expected loss, and a margin for its error.
OFFSET, MARGIN = range(2)
_COUNT, _SUM, _SQUARES = range(3)
_DAY_COUNT, _NANOSECONDS_PER_HOUR = 14, 3_600_000_000_000
# The margin until a whole working day, or a whole weekend day, has been observed.
PRIOR_MARGIN = 0.2
# A cycle counts if its chi-squared statistic is this many standard deviations above its mean.
_MIN_Z_SCORE = 3.0
_MARGIN_STANDARD_ERRORS = 1.0


@stateful("monitor.seasonality")
class Seasonality:
    """Keeps each series' hourly loss statistics for the last 14 days."""

    # By series, day modulo _DAY_COUNT, hour and field.
    _hourly: Annotated[Floats, Dims("n_series", _DAY_COUNT, 24, 3), Range(0)]
    # The estimates for the current day, by series, hour and field.
    _estimates: Annotated[Floats, Dims("n_series", 24, 2), Range(-10, 10)]
    # The first and the latest hour since the epoch, or NO_TIME.
    _hours: Annotated[NDArray[np.int64], Dims(2)]

    def __init__(self, n_series: int) -> None:
        self._hourly = np.zeros((n_series, _DAY_COUNT, 24, 3))
        self._estimates = np.zeros((n_series, 24, 2))
        self._hours = np.full(2, NO_TIME)

    @property
    def n_series(self) -> int:
        return len(self._estimates)

    def update(self, losses: Floats, nanoseconds: NDArray[np.int64]) -> Floats:
        """Return each row's estimates from earlier days, with shape (n_rows, n_series, 2).

        `losses` has shape (n_rows, n_series). A row without a timestamp gets zeros.
        """
        output = np.zeros((*losses.shape, 2))
        _track_cycles((self._hourly, self._estimates, self._hours), losses, nanoseconds, output)
        return output


@compiled(error_model="numpy")
def _track_cycles(state: Any, losses: Floats, nanoseconds: Any, output: Floats) -> None:
    hourly, estimates, hours = state
    for row in range(len(losses)):
        if nanoseconds[row] == NO_TIME:
            continue
        hour = max(nanoseconds[row] // _NANOSECONDS_PER_HOUR, hours[1])
        if hours[0] == NO_TIME:
            hours[0] = hours[1] = hour
            estimates[:, :, MARGIN] = PRIOR_MARGIN
        today, previous_day = hour // 24, hours[1] // 24
        is_new_hour, hours[1] = hour > hours[1], hour
        if today > previous_day:
            for day in range(max(previous_day + 1, today - _DAY_COUNT), today):
                hourly[:, day % _DAY_COUNT] = 0.0
            for series in range(len(hourly)):
                _estimate_day(hourly[series], today, estimates[series])
            hourly[:, today % _DAY_COUNT] = 0.0
        if is_new_hour and not _has_observed_day_type(hours[0] // 24, today):
            for series in range(len(hourly)):
                estimates[series, hour % 24, MARGIN] = PRIOR_MARGIN
                estimates[series, hour % 24, OFFSET] = _compute_day_offset(hourly[series], today)
        for series in range(len(hourly)):
            for field in range(2):
                output[row, series, field] = estimates[series, hour % 24, field]
            loss = losses[row, series]
            if not np.isnan(loss):
                cell = hourly[series, today % _DAY_COUNT, hour % 24]
                cell[_COUNT] += 1
                cell[_SUM] += loss
                cell[_SQUARES] += loss * loss


@compiled()
def _is_weekend(day: int) -> bool:
    return (day + 3) % 7 >= 5  # Day 0 was a Thursday.


@compiled()
def _has_observed_day_type(first_day: int, today: int) -> bool:
    """The first day may be partial, so it does not count."""
    count = 0
    for day in range(first_day + 1, min(today, first_day + 8)):
        count += _is_weekend(day) == _is_weekend(today)
    return count > 0


@compiled(error_model="numpy")
def _compute_day_offset(hourly: Floats, today: int) -> float:
    """Return today's mean loss so far less that of the earlier days, in [0, PRIOR_MARGIN]."""
    totals = np.zeros((2, 2))
    for day in range(_DAY_COUNT):
        for hour in range(24):
            for field in range(2):
                totals[int(day == today % _DAY_COUNT), field] += hourly[day, hour, field]
    offset = totals[1, _SUM] / totals[1, _COUNT] - totals[0, _SUM] / totals[0, _COUNT]
    return min(float(offset), PRIOR_MARGIN) if offset > 0 else 0.0


@compiled(error_model="numpy")
def _estimate_day(hourly: Floats, today: int, estimates: Floats) -> None:
    """Write one series' `estimates` from its `hourly` statistics of the days before `today`."""
    by_hour, by_age = np.zeros((24, 2)), np.zeros((_DAY_COUNT, 2))
    count = total = squares = 0.0
    for age in range(_DAY_COUNT):
        day = hourly[(today - 1 - age) % _DAY_COUNT]
        for hour in range(24):
            by_age[age, _COUNT] += day[hour, _COUNT]
            by_age[age, _SUM] += day[hour, _SUM]
            squares += day[hour, _SQUARES]
        count += by_age[age, _COUNT]
        total += by_age[age, _SUM]
        mean = by_age[age, _SUM] / max(1.0, by_age[age, _COUNT])
        for hour in range(24):
            # Residuals from the day's mean, so that a trend is not taken for a cycle.
            by_hour[hour, _COUNT] += day[hour, _COUNT]
            by_hour[hour, _SUM] += day[hour, _SUM] - mean * day[hour, _COUNT]
    estimates[:] = 0.0
    variance = squares / count - (total / count) ** 2
    if not variance > 0:
        return
    if _is_heterogeneous(by_hour, variance):
        for hour in range(24):
            _add_estimate(by_hour[hour, _COUNT], by_hour[hour, _SUM], variance, estimates[hour])
    # A cycle shows in both weeks, and an abrupt change in one.
    has_two_weeks = by_age[-1, _COUNT] > 0
    if _is_heterogeneous(by_age[:7], variance) and (
        not has_two_weeks or _is_heterogeneous(by_age[7:], variance)
    ):
        n_rows = residual = 0.0
        for age in range(_DAY_COUNT):
            is_same_type = _is_weekend(today - 1 - age) == _is_weekend(today)
            if age % 7 == 6 or (is_same_type and by_age[6, _COUNT] == 0):
                n_rows += by_age[age, _COUNT]
                residual += by_age[age, _SUM] - by_age[age, _COUNT] * total / count
        for hour in range(24):
            _add_estimate(n_rows, residual, variance, estimates[hour])


@compiled(error_model="numpy")
def _add_estimate(n_rows: float, residual_sum: float, variance: float, estimate: Floats) -> None:
    if n_rows > 0:
        estimate[OFFSET] += residual_sum / n_rows
        estimate[MARGIN] += _MARGIN_STANDARD_ERRORS * np.sqrt(variance / n_rows)


@compiled(error_model="numpy")
def _is_heterogeneous(groups: Floats, variance: float) -> bool:
    """Test whether the groups' means differ. `groups` has a count and a sum for each."""
    count = total = squares = 0.0
    degrees_of_freedom = -1
    for group in range(len(groups)):
        if groups[group, _COUNT] > 0:
            degrees_of_freedom += 1
            count += groups[group, _COUNT]
            total += groups[group, _SUM]
            squares += groups[group, _SUM] ** 2 / groups[group, _COUNT]
    if degrees_of_freedom < 1:
        return False
    chi_squared = (squares - total**2 / count) / variance
    return bool(chi_squared > degrees_of_freedom + _MIN_Z_SCORE * np.sqrt(2 * degrees_of_freedom))
