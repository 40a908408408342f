"""The resolution of a stream's timestamps, and the seasonal periods that they can show."""

from typing import NamedTuple

import numpy as np

from tuner.core.arrays import Floats
from tuner.core.delay import Times

SECONDS_PER_DAY = 86_400
_HOUR, _DAY, _WEEK = 3600, SECONDS_PER_DAY, 7 * SECONDS_PER_DAY
# The mean Gregorian month.
_MONTH = 2_629_746
_REGULAR_STEPS = (300, 600, 900, 1800, *(_HOUR * n for n in (1, 2, 3, 4, 6, 8, 12)))
_COARSE_STEPS = (_DAY, _WEEK, _MONTH, 3 * _MONTH)
_MIN_PAIR_COUNT = 10


class Seasonality(NamedTuple):
    # The width of a bin in seconds, and the mean number of rows in one that has any.
    time_step: int = _DAY
    rows_per_step: float = 1.0
    # In days, shortest first.
    periods: tuple[int, ...] = ()


def infer_seasonality(times: Times | None) -> Seasonality:
    """Keep the periods that are longer than the resolution, and shorter than the sorted `times`.

    >>> infer_seasonality(np.arange("2020-01", "2020-03", dtype="datetime64[h]"))
    Seasonality(time_step=3600, rows_per_step=1.0, periods=(1, 7))
    """
    if times is None:
        return Seasonality()
    seconds = times.astype("datetime64[s]").view(np.int64)
    if not len(gaps := np.diff(np.unique(seconds))):
        return Seasonality()
    gap = np.median(gaps)
    # Irregular events need wider bins, so that few are empty.
    steps = _REGULAR_STEPS if np.mean(gaps == gap) > 0.5 else (_HOUR,)
    step = next((s for s in (*steps, *_COARSE_STEPS) if s > 0.9 * gap), None)
    if step is None:
        return Seasonality()
    # 52 weeks keep the weekday.
    periods = (1, 7, 364 if step <= _WEEK else 365)
    return Seasonality(
        step,
        len(seconds) / len(np.unique((seconds + step // 2) // step)),
        tuple(days for days in periods if step < days * _DAY < np.ptp(seconds) / 1.1),
    )


def compute_lag_correlation(times: Times, y: Floats, time_step: int, period: int) -> float:
    """Return the correlation of a label with the mean label `period` days before it, or else 0."""
    seconds = times.astype("datetime64[s]").view(np.int64) + time_step // 2
    bins, indices = np.unique(seconds // time_step, return_inverse=True)
    expected = (seconds - period * _DAY) // time_step
    found = bins.searchsorted(expected)
    has_lag = bins[found] == expected
    lags = (np.bincount(indices, y) / np.bincount(indices))[found[has_lag]]
    if len(lags) < _MIN_PAIR_COUNT or not (lags.std() and y[has_lag].std()):
        return 0.0
    return float(np.corrcoef(lags, y[has_lag])[0, 1])
