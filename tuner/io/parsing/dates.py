"""Parsing one timestamp into its wall-clock time and UTC offset, both in microseconds.

A text is split into a day, a clock time and a time zone. Each part is parsed separately, so that
a column needs one call for each distinct part.
"""

import re
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, Literal
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from tuner.core.errors import InputError, Option
from tuner.io.parsing.cells import format_cell, locate_cell, parse_number, quote_text

if TYPE_CHECKING:
    from dateutil.parser import parser

Microseconds = NDArray[np.int64]
Cycle = Literal["hour", "weekday", "month"]
# The wall-clock time since 1970, and the UTC offset, which is NO_TIME if none is written.
type WrittenTime = tuple[int, int]

SECOND = 10**6
HOUR = 3_600 * SECOND
DAY = 24 * HOUR
NO_TIME = int(np.iinfo(np.int64).min)  # NumPy's NaT.
# datetime64[ns] covers 1678 to 2261. A date outside, such as 9999-12-31, is a missing value.
MAX_TIME = 9_200_000_000 * SECOND
EPOCH = datetime(1970, 1, 1)
MICROSECOND = timedelta(microseconds=1)
MIN_UNIX_TIME = 10**8

# Valid for both `re` and Arrow's RE2. As in `ctime`, the year may come last.
TIMESTAMP_PATTERN = (
    r"(?i)^(?P<day>.{6,40}?)(?:"
    r"(?P<clock>(?:(?:,? at |[t,:_ -]+)\d\d?[:.]\d\d(?:[:.]\d\d(?:[.,:]\d+)?)?"
    r"|[t_ ]\d{6}(?:[.,]\d+)?)(?:\s?[ap]\.?m\b\.?)?)"
    r" ?(?P<zone>[a-z+\[-].{0,70}?)?(?P<year> \d{4})?)?$"
)
_TIMESTAMP = re.compile(TIMESTAMP_PATTERN)
_CLOCK = re.compile(r"(?i)(\d\d?)[:.]?(\d\d)(?:[:.]?(\d\d)(?:[.,:](\d+))?)?\s?([ap])?")
_OFFSET = re.compile(r"(?i)[a-z]* ?([+-])(\d\d?)(?::?([0-5]\d))?(?: [a-z]+| ?\(.*\)|\[.*\])?")
_YEAR_FIRST = re.compile(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)")
_YEAR_AND_MONTH = re.compile(r"((?:19|20)\d\d)[-/](\d\d)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)")
_SPREADSHEET_EPOCH = 25_569
_POSIX_PIVOT_YEAR = 69  # 69 is 1969, and 68 is 2068.
# Abbreviations are not in the IANA database as zones.
_OFFSET_HOURS = {
    **{"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "eet": 2},
    **{"eest": 3, "ist": 5.5, "jst": 9, "aest": 10, "aedt": 11, "est": -5, "edt": -4},
    **{"cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
}


@lru_cache(maxsize=16)  # A single row's timestamp is parsed for its features and for the clock.
def parse_text(text: str, day_first: bool | None = None) -> WrittenTime | None:
    """Return the timestamp in `text`, or None. 01/02/2024 needs `day_first`.

    >>> parse_text("1970-01-01T00:00:01+01:00"), parse_text("2 Jan 1970") == (DAY, NO_TIME)
    ((1000000, 3600000000), True)
    """
    if text[4:5] == "-" == text[7:8] and text[10:11] in ("", " ", "T"):
        try:
            return _split_datetime(datetime.fromisoformat(text))
        except ValueError:
            pass
    if (match := _TIMESTAMP.match(text)) is None:
        return None
    day_text, clock_text, zone_text, year_text = match.groups("")
    if not clock_text and day_text.isdecimal():  # A number, which its column must show is a date.
        return None
    day, clock = parse_day(day_text + year_text, day_first), parse_clock(clock_text)
    zone = parse_zone(zone_text) if zone_text else None
    if day is None or clock is None or (zone_text and zone is None):
        return None
    if abs(day + clock) > MAX_TIME:
        return NO_TIME, NO_TIME
    return day + clock, NO_TIME if zone is None else get_offset_at_local(zone, day + clock)


def is_date(text: str) -> bool:
    """Return whether `text` is a timestamp with either the day or the month first."""
    return parse_text(text, True) is not None or parse_text(text, False) is not None


def parse_cell(cell: Any, name: str, row: int, day_first: bool | None = None) -> WrittenTime:
    """Parse a cell of date column `name`. A word such as "unknown" is a missing value."""
    if isinstance(cell, datetime) and cell == cell:
        return _split_datetime(cell)
    text = format_cell(cell)
    if (written := parse_text(text, day_first)) is not None:
        return written
    if not re.search("[1-9]", text):
        return NO_TIME, NO_TIME
    if (number := parse_number(text)) is not None:
        times, offsets = parse_numbers(np.array([number]))
        if times[0] != NO_TIME or number != number:
            return int(times[0]), int(offsets[0])
    if not is_date(text):
        problem = "the column holds dates"
    elif day_first is None:
        problem = "nothing shows whether the day or the month comes first"
    else:
        problem = f"in this column the {'day' if day_first else 'month'} comes first"
    raise InputError(
        t"{locate_cell(name, row)} holds {quote_text(text)}, but "
        t"{problem}. Write dates as 2024-01-31, or exclude the column with {Option('drop', name)}."
    )


def parse_numbers(numbers: NDArray[Any]) -> tuple[Microseconds, Microseconds]:
    """Return wall-clock times and offsets, by magnitude: spreadsheet days, 20240131 or Unix time.

    >>> parse_numbers(np.array([45_322.0, 20240131, 1706659200, 1706659200e3]))[0] // DAY
    array([19753, 19753, 19753, 19753])
    """
    values = numbers.astype(np.float64)
    times, offsets = np.full((2, len(values)), NO_TIME)
    if (rows := (values >= 10**4) & (values < 10**5)).any():
        times[rows] = np.rint((values[rows] - _SPREADSHEET_EPOCH) * (DAY // SECOND)) * SECOND
    for ticks in (1, 10**3, 10**6, 10**9):
        if (rows := (values >= MIN_UNIX_TIME * ticks) & (values < 5e9 * ticks)).any():
            times[rows], offsets[rows] = np.rint(values[rows] * (SECOND / ticks)), 0
    for scale in (1, 10**4, 10**6):  # yyyymmdd, and with hhmm or hhmmss.
        if (rows := (values >= 1900_01_01 * scale) & (values < 2101_01_01 * scale)).any():
            digits = values[rows].astype(np.int64) * (10**6 // scale)
            times[rows] = np.where(values[rows] % 1 == 0, _parse_compact_times(digits), NO_TIME)
            offsets[rows] = NO_TIME
    return times, offsets


@lru_cache(maxsize=2**16)
def parse_day(text: str, day_first: bool | None) -> int | None:
    """Return the day's midnight, or None if `text` is invalid or ambiguous."""
    if match := _YEAR_FIRST.fullmatch(text):
        return _compute_midnight(*match.group(1, 3, 4))
    if match := _YEAR_AND_MONTH.fullmatch(text):
        return _compute_midnight(match[1], match[2], "1")
    if re.fullmatch(r"(19|20)\d{6}", text):
        return _compute_midnight(text[:4], text[4:6], text[6:])
    if (match := _YEAR_LAST.fullmatch(text)) is None:
        return _parse_day_with_month_name(text)
    first, separator, second, year = match.groups()
    if separator == "." and len(year) == 2 and len(first + second) < 4:  # A version, like 1.2.10.
        return None
    orders = {True: (second, first), False: (first, second)}
    if day_first is not None or (separator == "." and int(second) <= 12):
        return _compute_midnight(year, *orders[day_first is not False])
    days = {_compute_midnight(year, *order) for order in orders.values()} - {None}
    return days.pop() if len(days) == 1 else None


def parse_clock(text: str) -> int | None:
    """Return the time since midnight in TIMESTAMP_PATTERN's `clock`, or None if it is invalid."""
    if (match := _CLOCK.search(text)) is None:
        return 0
    hour, minute, second = int(match[1]), int(match[2]), int(match[3] or 0)
    if match[5] and hour <= 12:
        hour = hour % 12 + 12 * (match[5] in "pP")
    elif match[5] in ("a", "A"):
        return None
    # ISO 8601 allows 24:00 and a leap second.
    if minute > 59 or second > 60 or (hour, minute, second) > (24, 0, 0):
        return None
    return hour * HOUR + (60 * minute + second) * SECOND + int((match[4] or "").ljust(6, "0")[:6])


@lru_cache(maxsize=2**10)
def parse_zone(text: str) -> tzinfo | None:
    """Return the zone of an offset, a common abbreviation or an IANA name, or else None."""
    try:
        if match := _OFFSET.fullmatch(text):
            offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
            return timezone(-offset if match[1] == "-" else offset)
        name = text.removesuffix("[UTC]").strip("[]")
        if name.lower() in _OFFSET_HOURS:
            return timezone(timedelta(hours=_OFFSET_HOURS[name.lower()]))
        return ZoneInfo(name) if "/" in name else None
    except KeyError, ValueError, OSError:
        return None


def get_offset_at_local(zone: tzinfo, local: int) -> int:
    """Return the UTC offset at a wall-clock time: within a transition, the offset before it."""
    return (zone.utcoffset(EPOCH + local * MICROSECOND) or timedelta()) // MICROSECOND


def get_offset_at_instant(zone: tzinfo, instant: int) -> int:
    timestamp = (EPOCH + instant * MICROSECOND).replace(tzinfo=UTC).astimezone(zone)
    return (timestamp.utcoffset() or timedelta()) // MICROSECOND


def compute_cycle_index(cycle: Cycle, times: Microseconds) -> NDArray[np.int64]:
    """Return each time's hour, weekday from Monday, or month, counting from 0."""
    if cycle == "month":
        return times.view("M8[us]").astype("M8[M]").view(np.int64) % 12
    return times // HOUR % 24 if cycle == "hour" else (times // DAY + EPOCH.weekday()) % 7


def format_time(time: np.datetime64) -> str:
    """Format `time` to the minute, or as a date at midnight.

    >>> format_time(np.datetime64("2024-01-31T10:05:07")), format_time(np.datetime64("2024-01-31"))
    ('2024-01-31 10:05', '2024-01-31')
    """
    return str(np.datetime_as_string(time, "m")).replace("T", " ").removesuffix(" 00:00")


def _split_datetime(timestamp: datetime) -> WrittenTime:
    # `combine` also turns a pandas Timestamp, whose arithmetic is slow, into a datetime.
    local = (datetime.combine(timestamp.date(), timestamp.time()) - EPOCH) // MICROSECOND
    if abs(local) > MAX_TIME:
        return NO_TIME, NO_TIME
    offset = timestamp.utcoffset()
    return local, NO_TIME if offset is None else offset // MICROSECOND


def _parse_compact_times(digits: NDArray[np.int64]) -> Microseconds:
    """Parse yyyymmddhhmmss, with NO_TIME for an invalid day or clock time."""
    month, day, hour, minute, second = (digits // 10**power % 100 for power in (8, 6, 4, 2, 0))
    months = ((digits // 10**10 - 1970) * 12 + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (day - 1).astype("m8[D]")
    is_valid = (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)
    is_valid &= (hour < 24) & (minute < 60) & (second <= 60)
    clock = hour * HOUR + (60 * minute + second) * SECOND
    return np.where(is_valid, days.view(np.int64) * DAY + clock, NO_TIME)


def _parse_day_with_month_name(text: str) -> int | None:
    # dateutil fills in whatever is absent, so require a month name, a year and at most a day.
    digit_counts = sorted(map(len, re.findall(r"\d+", text)))
    if digit_counts not in ([4], [1, 2], [2, 2], [1, 4], [2, 4]):
        return None
    day_parser, tokens = _build_day_parser(), re.findall(r"\d+|[^\d\s,./-]+", text)
    info = day_parser.info
    words = [
        t for t in tokens if not (t.isdecimal() or info.jump(t) or info.weekday(t) is not None)
    ]
    if len(words) != 1 or not info.month(words[0]):
        return None
    try:
        day = day_parser.parse(
            " ".join(t for t in tokens if t.isdecimal() or t in words), default=datetime.min
        )
    except ValueError, OverflowError:
        return None
    # dateutil would read 32-Jan-24 as 2032-01-24.
    years = [t for t in tokens if t.isdecimal() and len(t) == digit_counts[-1]]
    if day.year % 100 != int(years[-1]) % 100 or day.time() != datetime.min.time():
        return None
    return _compute_midnight(years[-1], str(day.month), str(day.day))


@cache
def _build_day_parser() -> parser:
    from dateutil.parser import parser

    return parser()


def _compute_midnight(year: str, month: str, day: str) -> int | None:
    century = 0 if len(year) > 2 else 2000 if int(year) < _POSIX_PIVOT_YEAR else 1900
    try:
        return (date(century + int(year), int(month), int(day)) - EPOCH.date()).days * DAY
    except ValueError:
        return None
