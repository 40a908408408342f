"""Parsing a column of timestamps, vectorized, with the same results as `dates.parse_cell`."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tuner.io.parsing.cells import format_cell
from tuner.io.parsing.dates import (
    MAX_TIME,
    NO_TIME,
    TIMESTAMP_PATTERN,
    Microseconds,
    parse_cell,
    parse_clock,
    parse_day,
    parse_numbers,
    parse_zone,
)
from tuner.io.parsing.time_zones import compute_local_offsets

# Wall-clock times, and UTC offsets, which are NO_TIME where none is written.
type WrittenTimes = tuple[Microseconds, Microseconds]

_YEAR_LAST = r"^(?P<day>\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d))(?:\D|$)"
_ISO_OFFSET = r"(Z|[+-]\d\d(:?\d\d)?)$"
_IANA_NAME = re.compile(r"[A-Za-z]+(/[A-Za-z][\w+-]*)+")
_PROBE_ROW_COUNT = 50


def parse_column(cells: pd.Series, name: str, day_first: bool | None = None) -> WrittenTimes:
    """Parse date column `name`. If `day_first` is None, it is inferred from `cells`."""
    if cells.dtype.kind == "M":
        return _split_datetimes(cells)
    if cells.dtype.kind in "iuf":
        numbers = cells.to_numpy(np.float64, na_value=np.nan)
        (times, offsets), is_present = parse_numbers(numbers), np.abs(numbers) > 0
        values = cells.array
    else:
        values = _to_texts(cells)
        if day_first is None:
            day_first = _infer_day_first(values)[0]
        times, offsets = _parse_texts(values, day_first)
        is_present = np.asarray(values.is_valid())
    rows = np.flatnonzero((times == NO_TIME) & is_present)
    parsed: dict[object, tuple[int, int]] = {}
    for row, cell in zip(rows.tolist(), values.take(rows).tolist(), strict=True):
        if cell not in parsed:
            parsed[cell] = parse_cell(cell, name, row, day_first)
        times[row], offsets[row] = parsed[cell]
    return times, offsets


def infer_day_first(cells: pd.Series) -> tuple[bool | None, str]:
    """Return whether the day precedes the month, or else None and an ambiguous date, if any."""
    return _infer_day_first(_to_texts(cells))


def find_declared_zone(cells: pd.Series) -> str:
    """Return the IANA name in the column's type or in its first timestamp, or else ""."""
    for cell in cells.iloc[np.flatnonzero(cells.notna())[:1]].tolist():
        if match := _IANA_NAME.search(str(cell.tzinfo if isinstance(cell, datetime) else cell)):
            return match[0]
    return ""


def _infer_day_first(texts: pa.Array) -> tuple[bool | None, str]:
    days = pc.unique(pc.struct_field(pc.extract_regex(texts, _YEAR_LAST).drop_null(), "day"))
    is_valid = {
        day: (parse_day(day, True) is not None, parse_day(day, False) is not None)
        for day in days.tolist()
    }
    orders = list(is_valid.values())
    day_first_count, month_first_count = orders.count((True, False)), orders.count((False, True))
    if day_first_count or month_first_count:
        return day_first_count >= month_first_count, ""
    ambiguous = (day for day in is_valid if any(is_valid[day]) and parse_day(day, None) is None)
    return None, next(ambiguous, "")


def _to_texts(cells: pd.Series) -> pa.Array:
    if not isinstance(cells.dtype, pd.StringDtype):
        cells = pd.Series([*map(format_cell, cells.tolist())], dtype="str")
    texts = pc.utf8_trim_whitespace(pa.array(cells, pa.large_string(), from_pandas=True))
    texts = pc.if_else(pc.equal(texts, ""), None, texts)
    return texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts


def _split_datetimes(cells: pd.Series) -> WrittenTimes:
    timestamps = pa.array(cells, from_pandas=True)
    instants = _to_microseconds(timestamps)
    if not (zone_name := getattr(timestamps.type, "tz", None)):
        return instants, np.full(len(cells), NO_TIME)
    index = pd.DatetimeIndex(instants.view("M8[us]"), tz="UTC")
    local = index.tz_convert(zone_name).tz_localize(None).asi8
    return local, np.where(instants == NO_TIME, NO_TIME, local - instants)


def _parse_texts(texts: pa.Array, day_first: bool | None) -> WrittenTimes:
    """Return NO_TIME for the cells that `parse_cell` must decide."""
    for parse in (_parse_numeric_texts, _parse_naive_iso, _parse_aware_iso):
        with suppress(pa.ArrowInvalid):
            parse(texts[:_PROBE_ROW_COUNT])  # Arrow fails slowly, with a message for every cell.
            return parse(texts)
    parts = pc.extract_regex(texts, TIMESTAMP_PATTERN)
    day_texts, clock_texts, zone_texts, year_texts = (p.fill_null("") for p in parts.flatten())
    day_texts = pc.binary_join_element_wise(day_texts, year_texts, pa.scalar("", day_texts.type))
    days = _map_distinct(day_texts, lambda text: parse_day(text, day_first))
    clocks = _map_distinct(clock_texts, parse_clock)
    is_valid = (days != NO_TIME) & (clocks != NO_TIME) & (np.abs(days + clocks) <= MAX_TIME)
    times, offsets = np.where(is_valid, days + clocks, NO_TIME), np.full(len(texts), NO_TIME)
    zones = zone_texts.dictionary_encode()
    zone_indices = np.asarray(zones.indices)
    for index, text in enumerate(zones.dictionary.tolist()):
        if text:
            if (zone := parse_zone(text)) is None:
                times[zone_indices >= index] = NO_TIME
                break
            rows = is_valid & (zone_indices == index)
            offsets[rows] = compute_local_offsets(zone, times[rows])
    return times, offsets


def _parse_numeric_texts(texts: pa.Array) -> WrittenTimes:
    return parse_numbers(pc.cast(texts, pa.float64()).to_numpy(zero_copy_only=False))


def _parse_naive_iso(texts: pa.Array) -> WrittenTimes:
    return _to_microseconds(pc.cast(texts, pa.timestamp("ns"))), np.full(len(texts), NO_TIME)


def _parse_aware_iso(texts: pa.Array) -> WrittenTimes:
    instants = _to_microseconds(pc.cast(texts, pa.timestamp("ns", "UTC")))
    local = _parse_naive_iso(pc.replace_substring_regex(texts, _ISO_OFFSET, ""))[0]
    is_missing = (instants == NO_TIME) | (local == NO_TIME)
    return np.where(is_missing, NO_TIME, local), np.where(is_missing, NO_TIME, local - instants)


def _map_distinct(texts: pa.Array, parse: Callable[[str], int | None]) -> Microseconds:
    encoded = texts.dictionary_encode()
    values = pa.array(map(parse, encoded.dictionary.tolist()), pa.int64()).fill_null(NO_TIME)
    return np.asarray(values.take(encoded.indices))


def _to_microseconds(timestamps: pa.Array | pa.ChunkedArray) -> Microseconds:
    times = timestamps.to_numpy(zero_copy_only=False).astype("M8[us]").view(np.int64)
    return np.where(np.abs(times) <= MAX_TIME, times, NO_TIME)
