"""How late labels arrive."""

from datetime import timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.durations import format_duration, parse_duration
from tuner.core.errors import InputError, Option

# A number of labelled rows, or a length of time such as "3d".
Delay = int | str
Times = NDArray[np.datetime64]
Counts = NDArray[np.int64]

# The code of a row whose label will never come.
NO_LABEL = -1
# NaT as an integer.
NO_TIME = int(np.iinfo(np.int64).min)
MAX_DELAY = "36500d"


def validate_delay(delay: Any) -> Delay:
    """
    >>> validate_delay("500"), validate_delay("72h")
    (500, '3d')
    """
    text = f"{delay.total_seconds():f}s" if isinstance(delay, timedelta) else str(delay).strip()
    if text.isdecimal():
        return int(text)
    if not text[-1:].isalpha() or not isinstance(delay, str | timedelta):
        raise InputError(
            t"{Option('label_delay', delay)} is not valid: use a whole number of rows from 0 up, "
            t"or a length of time such as 3d."
        )
    if (seconds := parse_duration(text, "label_delay")) > parse_duration(MAX_DELAY, ""):
        raise InputError(t"{Option('label_delay', delay)} is not valid: use at most {MAX_DELAY}.")
    return format_duration(seconds)


def to_timedelta(delay: Delay) -> np.timedelta64:
    """Return a duration in nanoseconds, or 0 for a delay in rows."""
    if not isinstance(delay, str):
        return np.timedelta64(0, "ns")
    return np.timedelta64(max(1, round(1e9 * parse_duration(delay, "label_delay"))), "ns")


def format_delay(delay: Delay) -> str:
    return delay if isinstance(delay, str) else f"{delay:,} rows"
