from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tuner.core.errors import InputError
from tuner.datasets.schema.columns import Column
from tuner.datasets.source import open_stream
from tuner.features.encoding import Encoding
from tuner.io.parsing.dates import is_date

# Daylight saving time ends on 2025-04-06 and starts on 2025-10-05.
TIMES = pd.Series(pd.date_range("2025-03-01", periods=900, freq="7h", tz="Australia/Sydney"))
NAIVE = TIMES.dt.tz_localize(None)
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"at": TIMES, "x": RNG.normal(size=900), "y": RNG.integers(0, 2, 900)})
LOCAL_SPELLINGS = {
    "dtype": TIMES,
    "arrow": TIMES.astype("timestamp[us, tz=Australia/Sydney][pyarrow]"),
    "iso": TIMES.astype(str),
    "objects": pd.Series([time.to_pydatetime() for time in TIMES], dtype=object),
    "name": TIMES.dt.strftime("%d %b %Y %H:%M Australia/Sydney"),
    "abbreviation": TIMES.dt.strftime("%d %b %Y %H:%M %Z"),
}
OTHER_SPELLINGS = [
    NAIVE,
    NAIVE.astype(str),
    TIMES.dt.tz_convert("UTC"),
    TIMES.dt.tz_convert("America/New_York").astype(str),
    TIMES.astype(str).where(TIMES.index % 2 == 0, NAIVE.astype(str)),
    TIMES.dt.as_unit("s").astype(int),
]


def fit_encoding(cells, row_count=300):
    return Encoding.from_stream(open_stream(TABLE.assign(at=cells)[:row_count]), "standard")


EXPECTED = fit_encoding(NAIVE).transform(TABLE.assign(at=NAIVE))


@pytest.mark.parametrize("spelling", LOCAL_SPELLINGS)
def test_every_spelling_of_an_instant_gives_the_local_calendar(spelling):
    encoding = Encoding.from_dict(fit_encoding(LOCAL_SPELLINGS[spelling]).to_dict())
    for cells in [*LOCAL_SPELLINGS.values(), *OTHER_SPELLINGS]:
        table = TABLE.assign(at=cells)
        assert_array_equal(encoding.transform(table), EXPECTED)
        assert_array_equal(encoding.transform(table[::50].to_dict("records")), EXPECTED[::50])
        assert_array_equal(encoding.parse_times(table), TIMES.dt.tz_convert(None))


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_files_keep_their_time_zone(suffix, tmp_path):
    path = tmp_path / f"rows.{suffix}"
    if suffix == "jsonl":
        TABLE[:300].astype({"at": str}).to_json(path, orient="records", lines=True)
    else:
        getattr(TABLE[:300], f"to_{suffix}")(path, index=False)
    stream = open_stream(path)
    encoded = Encoding.from_stream(stream, "standard").transform(stream.X)
    np.testing.assert_allclose(encoded, EXPECTED[:300], atol=1e-6)


def test_offsets_of_a_later_season_are_local():
    encoding = fit_encoding(TIMES.astype(str), 100)
    assert encoding.columns[0].time_zone == "+11:00"
    assert_array_equal(
        encoding.transform(TABLE.astype({"at": str})), encoding.transform(TABLE.assign(at=NAIVE))
    )


def test_naive_column_ignores_later_offsets():
    assert_array_equal(fit_encoding(NAIVE).transform(TABLE), EXPECTED)


def test_rows_from_several_zones_keep_local_calendar():
    new_york = TIMES.dt.tz_convert("America/New_York")
    is_sydney = TIMES.index % 2 == 0
    mixed = TABLE.assign(at=TIMES.astype(str).where(is_sydney, new_york.astype(str)))
    local = TABLE.assign(at=NAIVE.where(is_sydney, new_york.dt.tz_localize(None)))
    stream = open_stream(mixed[:300])
    encoding = Encoding.from_stream(stream, "standard")
    assert_array_equal(stream.times, TIMES.dt.tz_convert(None)[:300])
    assert_array_equal(encoding.transform(stream.X), fit_encoding(NAIVE).transform(local[:300]))
    with pytest.raises(InputError, match="row 1, column 'at', has no UTC offset"):
        encoding.transform(local)


def test_column_without_stored_zone_uses_utc():
    parsed = Column("at", "date").parse_timestamps(TIMES.astype(str))
    assert_array_equal(parsed.local.view("M8[us]"), TIMES.dt.tz_convert(None))


def test_later_rows_may_show_that_the_day_comes_first():
    encoding, cells = fit_encoding(NAIVE), NAIVE.dt.strftime("%d/%m/%Y %H:%M")
    assert_array_equal(encoding.transform(TABLE.assign(at=cells)), EXPECTED)
    with pytest.raises(InputError, match="whether the day or the month"):
        encoding.transform(TABLE.assign(at=cells)[:35])


@pytest.mark.parametrize(
    "text",
    [
        *("Marketing 2024", "Decoy 5, 2024", "Room 5 May 2024", "May 45", "32-Jan-24", "1.2.10"),
        *("30 Feb 2024", "2024-02-31", "20240231", "20240231T101010", "2024-13", "29:30"),
        *(f"2024-01-31 {clock}" for clock in ("29:30", "24:30", "10:61", "10:05:69", "13:00 AM")),
        *(f"2024-01-31 10:05 {zone}" for zone in ("Mars/Olympus", "+25:00", "XYZ")),
    ],
)
def test_rejects_invalid_timestamp(text):
    column = Column("at", "date")
    assert not is_date(text)
    with pytest.raises(InputError, match="row 2, column 'at'"):
        column.parse_timestamps(pd.Series(["2024-01-31", text]))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.datetimes(datetime(1975, 1, 1), datetime(2060, 1, 1))
    | st.sampled_from([datetime(2025, 3, 30, 2, 30), datetime(2025, 10, 26, 2, 30)]),
    st.sampled_from([None, UTC, timezone(timedelta(hours=-3.5)), ZoneInfo("Europe/Paris")]),
    st.sampled_from(["%Y-%m-%dT%H:%M:%S.%f%z", "%b %d, %Y %I:%M:%S.%f %p %z"]),
    st.sampled_from(["", "naive", "UTC", "+01:00", "Europe/Paris"]),
)
def test_columns_and_cells_parse_alike(timestamp, zone, pattern, time_zone):
    timestamp, column = timestamp.replace(tzinfo=zone), Column("at", "date", time_zone=time_zone)
    cells = [timestamp.strftime(pattern), None]
    expected = [column.parse_timestamp(cell, 0) for cell in (timestamp, None)]
    assert [column.parse_timestamp(cell, 0) for cell in cells] == expected
    assert list(zip(*column.parse_timestamps(pd.Series(cells)), strict=True)) == expected
