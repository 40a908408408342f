"""A date column's time zone, which turns written timestamps into instants and local times.

The zone is stored as an IANA name, a fixed offset such as "+10:00", or one of the constants here.
"""

from collections import defaultdict
from datetime import timezone, tzinfo
from typing import Any, NamedTuple
from zoneinfo import available_timezones

import numpy as np

from tuner.core.errors import InputError
from tuner.io.parsing.cells import locate_cell
from tuner.io.parsing.dates import (
    DAY,
    HOUR,
    MICROSECOND,
    NO_TIME,
    Microseconds,
    get_offset_at_instant,
    get_offset_at_local,
    parse_zone,
)

# The fitted column had no offsets. Its timestamps are wall-clock times, and offsets are ignored.
NAIVE = "naive"
# The fitted column's offsets fit no single zone. Each timestamp is local to its own offset.
PER_ROW = "per row"

_WEEK = 7 * DAY


class Timestamps[T: (int, Microseconds)](NamedTuple):
    """Microseconds since 1970, or NO_TIME: `instants` for order, `local` for the calendar."""

    instants: T
    local: T


def localize[T: (int, Microseconds)](
    written: T, offsets: T, time_zone: str, name: str, first_row: int = 0
) -> Timestamps[T]:
    """Interpret one timestamp of column `name`, or an array of them, in `time_zone`.

    `offsets` is NO_TIME where none is written.
    """
    if time_zone == NAIVE:
        return Timestamps(written, written)
    is_missing, is_naive = written == NO_TIME, offsets == NO_TIME
    if time_zone == PER_ROW:
        for index in np.flatnonzero(is_naive != is_missing)[:1]:
            raise InputError(
                t"{locate_cell(name, first_row + int(index))} has no UTC offset, but the column "
                t"holds timestamps from several time zones. Write each with its offset, as in "
                t"2024-01-31 10:05+01:00."
            )
        return Timestamps(_select(is_missing, NO_TIME, written - offsets), written)
    zone = get_zone(time_zone)
    written = _select(is_missing, 0, written)
    instants = written - _select(is_naive, compute_local_offsets(zone, written), offsets)
    zone_offsets = _compute_instant_offsets(zone, instants)
    is_local = is_naive
    if isinstance(zone, timezone) and zone.utcoffset(None):
        # Rows of one season do not show the zone's daylight saving time, but later offsets do.
        is_local = is_local | ((offsets != 0) & (abs(offsets - zone_offsets) <= HOUR))
    local = _select(is_local, written, instants + zone_offsets)
    return Timestamps(_select(is_missing, NO_TIME, instants), _select(is_missing, NO_TIME, local))


def get_zone(time_zone: str) -> tzinfo:
    if (zone := parse_zone(time_zone)) is None:
        raise ValueError(f"time_zone {time_zone!r} is neither a UTC offset nor an IANA time zone")
    return zone


def infer_time_zone(written: Microseconds, offsets: Microseconds, declared: str = "") -> str:
    """Return the time zone that explains all `offsets`: the `declared` IANA name if it does."""
    has_offset = (written != NO_TIME) & (offsets != NO_TIME)
    if not has_offset.any():
        return NAIVE
    instants, offsets = (written - offsets)[has_offset], offsets[has_offset]
    # Rows in UTC among local ones may be another notation, and not another time zone.
    for rows in (slice(None), offsets != 0):
        if time_zone := _find_zone(instants[rows], offsets[rows], declared):
            return time_zone
    return PER_ROW


def compute_local_offsets(zone: tzinfo, local: Any) -> Any:
    """Return the UTC offset at one wall-clock time, or at each of an array."""
    if isinstance(local, int) or isinstance(zone, timezone):
        return get_offset_at_local(zone, local if isinstance(local, int) else 0)

    import pandas as pd

    index = pd.DatetimeIndex(local.view("M8[us]"))
    instants = index.tz_localize(zone, ambiguous="NaT", nonexistent="NaT").asi8
    offsets, in_transition = local - instants, instants == NO_TIME
    offsets[in_transition] = [get_offset_at_local(zone, t) for t in local[in_transition].tolist()]
    return offsets


def _compute_instant_offsets(zone: tzinfo, instants: Any) -> Any:
    if isinstance(instants, int) or isinstance(zone, timezone):
        return get_offset_at_instant(zone, instants if isinstance(instants, int) else 0)

    import pandas as pd

    index = pd.DatetimeIndex(instants.view("M8[us]"), tz="UTC")
    return index.tz_convert(zone).tz_localize(None).asi8 - instants


def _select(condition: Any, if_true: Any, if_false: Any) -> Any:
    """`np.where`, without its overhead for one timestamp."""
    if isinstance(condition, bool):
        return if_true if condition else if_false
    return np.where(condition, if_true, if_false)


def _find_zone(instants: Microseconds, offsets: Microseconds, declared: str) -> str:
    order = np.argsort(instants, kind="stable")
    instants, offsets = instants[order], offsets[order]
    # The rows on both sides of each change of offset, and of week, determine the others.
    changes = np.flatnonzero((np.diff(offsets) != 0) | (np.diff(instants // _WEEK) != 0))
    rows = np.unique(np.r_[0, changes, changes + 1, len(instants) - 1])
    samples = list(zip(instants[rows].tolist(), offsets[rows].tolist(), strict=True))

    def is_consistent(name: str) -> bool:
        zone = parse_zone(name) if "/" in name else None
        return zone is not None and all(get_offset_at_instant(zone, t) == o for t, o in samples)

    if is_consistent(declared):
        return declared
    if offsets.min() == offsets.max():
        name = str(timezone(int(offsets[0]) * MICROSECOND)).removeprefix("UTC") or "UTC"
        return name if parse_zone(name) else ""
    # Zones that agree so far may differ later: take the rules that most of them follow.
    next_year = range(int(instants[-1]), int(instants[-1]) + 366 * DAY, _WEEK)
    names_by_rules = defaultdict(list)
    for name in filter(is_consistent, sorted(available_timezones())):
        rules = tuple(get_offset_at_instant(get_zone(name), instant) for instant in next_year)
        names_by_rules[rules].append(name)
    return max(names_by_rules.values(), key=len, default=[""])[0]
