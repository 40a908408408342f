import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tests.support.orders import make_orders
from tuner.core.errors import InputError
from tuner.datasets.source import compute_fingerprint, open_stream
from tuner.datasets.time_order import validate_timestamp_range

N = 240
RNG = np.random.default_rng(0)
TIMES = pd.Series(pd.date_range("2024-03-02 01:30", periods=N, freq="7h"))
TABLE = pd.DataFrame({"sent": TIMES, "x": RNG.normal(size=N), "y": RNG.integers(0, 2, N)})
CLEAN = compute_fingerprint(open_stream(TABLE))
UNIX = TIMES.astype("M8[s]").astype(int)


@pytest.mark.parametrize(
    "cells",
    [
        *(
            TIMES.dt.strftime(form)
            for form in (
                "%Y-%m-%dT%H:%M:%S.000Z",
                "%Y/%m/%d %H:%M",
                "%d/%m/%Y %H:%M",
                "%m/%d/%y %I:%M %p",
                "%d.%m.%Y, %H:%M:%S",
                "%d-%b-%Y %H:%M UTC",
                "%A, %B %d, %Y %H:%M",
                "%a %b %d %H:%M:%S +0000 %Y",
                "%Y%m%dT%H%M%SZ",
                "%d-%b-%y %I.%M.%S.%f %p",
                "%a %b %d %Y %H:%M:%S GMT+0000 (Coordinated Universal Time)",
                "%Y-%m-%d %H:%M:%S +0000 UTC",
                "%Y-%m-%d-%H.%M.%S.%f",
                "%Y-%m-%d %H:%M:%S Africa/Abidjan",
                "%d%b%Y:%H:%M:%S",
                "%B %d, %Y at %I:%M %p",
            )
        ),
        (TIMES - pd.Timedelta("5h")).dt.strftime("%d %b %Y %H:%M EST"),
        TIMES.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris"),
        TIMES.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris").astype("str"),
        TIMES.astype("timestamp[ms][pyarrow]"),
        TIMES.astype("str").astype("category"),
        TIMES.astype(object),
        UNIX,
        UNIX * 1000,
        UNIX / 86_400 + 25_569,
        TIMES.dt.strftime("%Y%m%d%H%M%S").astype(int),
        TIMES.dt.strftime("%Y%m%d%H%M").astype(int),
    ],
)
def test_sorts_newest_first_table_in_every_format(cells):
    stream = open_stream(TABLE.assign(sent=cells).rename(columns={"sent": "sentAt"})[::-1])
    assert_array_equal(stream.times, TIMES)
    assert (compute_fingerprint(stream), stream.selection.time) == (CLEAN, "sentAt")
    assert stream.notes == ("Sorted by sentAt: the rows were newest first",)
    assert_array_equal(stream.to_file_order(stream.X["x"].to_numpy()), TABLE["x"][::-1])


def test_sorts_slightly_late_rows():
    perturbed = TABLE.iloc[np.argsort(np.arange(N) + RNG.normal(0, 3, N))]
    assert {compute_fingerprint(open_stream(table)) for table in (perturbed, perturbed[::-1])} == {
        CLEAN
    }


@pytest.mark.parametrize("rows", [RNG.permutation(N), np.argsort(np.arange(N) % 3, kind="stable")])
def test_unordered_dates_fail_only_the_order_check(rows):
    table = TABLE.iloc[rows]
    with pytest.raises(InputError, match=r"'sent' are not in order.*time='COLUMN'.*time='none'"):
        open_stream(table).validate_time_order()
    for source in (table, open_stream(table)):
        unsorted = open_stream(source, time="none")
        unsorted.validate_time_order()
        assert (unsorted.times, unsorted.X["x"].tolist()) == (None, table["x"].tolist())
    assert compute_fingerprint(open_stream(table, time="SENT")) == CLEAN


def test_selects_finest_ordered_date_as_time():
    table = TABLE.assign(born=RNG.permutation(TIMES), day=TIMES.dt.normalize(), made="2025-01-01")
    assert open_stream(table.iloc[::-1, ::-1], target="y").selection.time == "sent"
    open_stream(table[["made", "x", "y"]]).validate_time_order()


def test_breaks_ties_by_serial_number_or_file_order():
    daily = TABLE.assign(sent=TIMES.dt.normalize())
    numbered = daily.assign(ref=[f"R{i:04}" for i in range(N)])
    for stream in (
        open_stream(daily),
        open_stream(daily[::-1]),
        open_stream(numbered.sort_values("sent", ascending=False, kind="stable"), target="y"),
        open_stream(numbered.sample(frac=1, random_state=0), target="y", time="sent"),
    ):
        assert stream.X["x"].tolist() == TABLE["x"].tolist()


def test_row_without_timestamp_keeps_its_index():
    incomplete = TABLE.assign(
        sent=TIMES.astype("str").mask(np.isin(np.arange(N), [0, 50]), "unknown")
    )
    for table in (incomplete, incomplete[::-1]):
        stream = open_stream(table)
        assert stream.X["x"].tolist() == TABLE["x"].tolist()
        assert_array_equal(stream.times[[0, 50]], TIMES[[1, 49]])
    with pytest.raises(InputError, match="do not show where it belongs"):
        open_stream(incomplete.sample(frac=1, random_state=0), time="sent")


def test_rejects_ambiguous_day_and_month():
    monthly = TABLE.assign(sent=pd.date_range("2001", periods=N, freq="MS").strftime("%d/%m/%Y"))
    with pytest.raises(InputError, match=r"ambiguous.*'01/02/2001'"):
        open_stream(monthly).validate_time_order()
    with pytest.raises(InputError, match="ambiguous"):
        open_stream(monthly, time="sent")
    mixed = TIMES.dt.strftime("%d/%m/%Y").mask(np.arange(N) == 7, "03/31/2024")
    with pytest.raises(InputError, match=r"row 8, column 'sent'.*the day comes first"):
        open_stream(TABLE.assign(sent=mixed))


def test_plain_numbers_order_rows_only_on_request():
    table = TABLE.assign(sent=np.arange(N) / N).rename(columns={"sent": "date"})[::-1]
    assert open_stream(table).X["x"].tolist() == table["x"].tolist()
    stream = open_stream(table, time="date")
    assert (stream.X["x"].tolist(), stream.times) == (TABLE["x"].tolist(), None)
    assert stream.columns[0].reason == "the time"
    with pytest.raises(InputError, match="'soon', but time='sent' needs dates"):
        open_stream(TABLE.assign(sent="soon"), time="sent")


def test_dates_in_the_index_order_the_rows():
    indexed = TABLE.set_index("sent")
    assert open_stream(indexed[::-1]).X["x"].tolist() == TABLE["x"].tolist()
    with pytest.raises(InputError, match="sort_index"):
        open_stream(indexed.sample(frac=1, random_state=0)).validate_time_order()


def test_dropped_time_column_still_orders_rows():
    stream = open_stream(TABLE[["x", "y", "sent"]][::-1], time="sent", drop="sent")
    assert_array_equal(stream.times, TIMES)
    assert (stream.selection.target, stream.columns[1].cycles) == ("y", ())


def test_error_names_row_in_file_order():
    table = TABLE[::-1].astype({"x": object})
    table.iloc[-2, 1] = "oops"
    with pytest.raises(InputError, match=f"row {N - 1}, column 'x'"):
        open_stream(table)


def test_separates_unlabeled_rows():
    has_label = (np.arange(N) % 5 != 1) & (np.arange(N) < 230)
    stream = open_stream(TABLE.assign(y=TABLE["y"].where(has_label))[::-1])
    assert compute_fingerprint(stream) == compute_fingerprint(open_stream(TABLE[has_label]))
    unlabeled = stream.unlabeled
    assert unlabeled.labeled_before[[0, 1, -1]].tolist() == [1, 5, len(stream)]
    assert_array_equal(unlabeled.times, TIMES[~has_label])
    everything = stream.to_file_order(stream.X["x"].to_numpy(), unlabeled.X["x"].to_numpy())
    assert_array_equal(everything, TABLE["x"][::-1])


def test_stored_selection_reproduces_stream():
    table = make_orders(300, 30)[::-1]
    stream = open_stream(table, categorical="DEPOT", drop="region")
    assert open_stream(table, **vars(stream.selection)).columns == stream.columns
    assert open_stream("stagger", replicate=3, rows=50).replicate == 3


def test_electricity_stream_keeps_file_order(shared_data):
    stream = open_stream(shared_data / "streams/elecNormNew.arff")
    assert (stream.file_rows, stream.times, stream.order_error) == (None, None, "")


@pytest.mark.parametrize(
    "cells",
    [
        *(
            TIMES.dt.strftime(pattern)
            for pattern in (
                "%Y年%m月%d日",
                "%d janvier %Y",
                "%b %d %H:%M:%S",
                "%G-W%V",
                "%F %R XYZ",
            )
        ),
        TIMES.astype(str).mask(np.arange(N) % 4 == 0, "see note 7"),
        TIMES.dt.strftime("%Y%m%d").astype(int).mask(np.arange(N) == 9, 20240231),
    ],
)
def test_rejects_unparsed_timestamp_column(cells):
    table = TABLE.assign(sent=cells)[::-1]
    with pytest.raises(InputError, match=r"'sent' looks like timestamps.*data row"):
        open_stream(table).validate_time_order()
    with pytest.raises(InputError, match="looks like timestamps"):
        open_stream(table, time="sent")
    open_stream(table, time="none").validate_time_order()


@pytest.mark.parametrize(
    "pattern", ["Marketing %Y", "INV-%Y-%m-%d", "%Y-%m-%d-%H", "%H:%M", "1.%m.%d"]
)
def test_accepts_text_that_contains_digits(pattern):
    open_stream(TABLE.assign(sent=TIMES.dt.strftime(pattern))[::-1]).validate_time_order()


@pytest.mark.parametrize("value", ["2099-01-01", "2025-03-02", "1970-01-01", "1900-01-01"])
@pytest.mark.parametrize("as_unix", [False, True])
def test_rejects_outlying_timestamp(value, as_unix):
    times = TIMES.mask(np.arange(N) == 100, pd.Timestamp(value))
    if as_unix and value < "2000":  # Unix time starts in 1973, and 0 is a missing value.
        times = times.mask(np.arange(N) == 100, pd.Timestamp(value := "1980-01-01"))
    cells = times.astype("M8[s]").astype(int) if as_unix else times
    with pytest.raises(InputError, match=f"row 101, column 'sent', holds {value}"):
        open_stream(TABLE.assign(sent=cells), time="sent")


def test_rejects_frequent_placeholder():
    times = TIMES.mask(np.arange(N) < 150, pd.Timestamp("1970")).to_numpy()
    with pytest.raises(InputError, match=r"row 1, .* 1970-01-01"):
        validate_timestamp_range(times, "sent")


@pytest.mark.parametrize(
    "days",
    [
        np.arange(20) * 3653,
        -np.geomspace(1, 90_000, 40),
        np.r_[-1500, np.arange(300)],
        np.r_[np.arange(200), 9000 + np.arange(100)],
    ],
)
def test_accepts_sparse_history(days):
    validate_timestamp_range(np.datetime64("1980-01-01") + days.astype(int).astype("m8[D]"), "sent")


def test_validates_new_timestamps_against_history():
    history = np.datetime64("2004-01-01", "ns"), np.datetime64("2004-06-01", "ns")
    after_pause = np.array(["2004-06-01", *TIMES.astype(str)], "M8[ns]")
    for times in (after_pause, after_pause[1:2], np.array(["NaT"], "M8[ns]")):
        validate_timestamp_range(times, "sent", history)
    for value in ("2199-01-01", "1970-01-01"):
        with pytest.raises(InputError, match=f"row 2, .* {value}"):
            validate_timestamp_range(np.array(["NaT", value], "M8[ns]"), "sent", history)


@pytest.mark.parametrize(
    "y",
    [
        np.sort(RNG.integers(0, 2, 3000)),
        np.sort(RNG.integers(0, 5, (6, 500))).ravel(),
        np.r_[np.sort(RNG.integers(0, 2, 2800)), RNG.integers(0, 2, 200)],
    ],
)
def test_rejects_rows_grouped_by_label(y):
    X = np.random.default_rng(0).normal(size=(len(y), 2))
    table = pd.DataFrame(X).assign(y=y)
    for source in ((X, y), table):
        with pytest.raises(InputError, match=r"grouped by label.*time='none'.*stationary"):
            open_stream(source).validate_time_order()
        open_stream(source, time="none").validate_time_order()
    times = pd.date_range("2024", periods=len(y), freq="h")
    open_stream(table.assign(sent=times), target="y").validate_time_order()


@pytest.mark.parametrize("y", [np.arange(3000) // 60 % 2, np.isin(np.arange(3000), [5, 900])])
def test_accepts_autocorrelated_and_rare_labels(y):
    open_stream((np.arange(3000.0)[:, np.newaxis], y)).validate_time_order()
