import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tuner.core.errors import InputError
from tuner.datasets.source import compute_fingerprint, open_stream
from tuner.features.encoding import Encoding, format_encoding_summary

N = 600
RNG = np.random.default_rng(0)
SHUFFLED = RNG.permutation(N)
TABLE = pd.DataFrame({"x": RNG.normal(size=N), "y": RNG.integers(0, 2, N)})


def repeat_values(*cells):
    return [cells[i % len(cells)] for i in range(N)]


def make_stream(cells, name="c", **options):
    return open_stream(TABLE.assign(**{name: cells}), target="y", **options)


@pytest.fixture
def open_column(tmp_path):
    def write_and_open(cells, **options):
        TABLE.assign(c=cells).to_csv(tmp_path / "a.csv", index=False)
        return open_stream(tmp_path / "a.csv", target="y", **options)

    return write_and_open


def get_summary(stream):
    return format_encoding_summary(stream, Encoding.from_stream(stream, "none"))


@pytest.mark.parametrize(
    ("name", "cells", "outcome"),
    [
        ("c", 3.5, "open"),
        ("c", "same", "open"),
        ("c", np.nan, "open"),
        ("c", "?", "open"),
        ("c", 20240101 + np.arange(N) // 25, "date"),
        ("c", np.arange(N) * 3, "a counter"),
        ("c", SHUFFLED, "identifiers"),
        ("customerId", SHUFFLED * 977, "identifiers"),
        ("c", [f"u{i}" for i in SHUFFLED], "identifiers"),
        ("Unnamed: 0", np.arange(N), "row names"),
        ("Unnamed: 7", np.nan, "empty and without a name"),
        ("c", [[1, 2]] * N, "lists"),
        ("c", pd.array([[1, 2]] * N, pd.ArrowDtype(pa.list_(pa.int64()))), "lists"),
        ("paid", SHUFFLED * 977, "numeric"),
        ("store_id", SHUFFLED % 150, "numeric"),
        ("store_id", [f"s{i % 150}" for i in SHUFFLED], "categorical"),
        ("route", [f"r{i % 300}" for i in SHUFFLED], "many values"),
        ("c", [f"call number {i}" for i in SHUFFLED], "text"),
        ("odometer", 35_000 + RNG.random(N).cumsum().round(1), "numeric"),
        ("odometer", 35_000 + RNG.integers(1, 20, N).cumsum(), "numeric"),
        ("c", pd.to_timedelta(SHUFFLED, unit="s"), "numeric"),
        ("c", pd.Categorical(SHUFFLED % 5), "categorical"),
        ("c", repeat_values("10-19", "20-29", "30-39"), "categorical"),
        ("c", repeat_values("1.2.10", "1.3.11"), "categorical"),
        ("c", repeat_values("0,0", "1,2", "1,20"), "categorical"),
    ],
)
def test_infers_column_kind(name, cells, outcome):
    column = make_stream(cells, name).columns[-1]
    assert (column.reason or column.kind) == outcome


@pytest.mark.parametrize(
    "cells",
    [
        ["3.1", "3.10", "beta"],
        ["3.1", "3.10", "3.9"],
        ["01", "001", "1"],
        ["NA", "", "EU"],
        ["None", "", "mild"],
        [str(2**60), str(2**60 + 1), "5"],
    ],
)
def test_distinct_values_stay_distinct(open_column, cells):
    declared = pd.Categorical(repeat_values(*cells))
    for stream in (
        open_column(repeat_values(*cells)),
        make_stream(repeat_values(*cells)),
        make_stream(declared),
    ):
        assert stream.columns[-1].categories == tuple(cells)


def test_reports_merged_spellings_unless_categorical(open_column):
    units = repeat_values("mWh", "MWh", "kWh")
    assert "Merged spellings in c: mWh = MWh (--categorical c" in get_summary(open_column(units))
    for stream in (open_column(units, categorical="c"), make_stream(pd.Categorical(units))):
        assert stream.columns[-1].categories == ("mWh", "MWh", "kWh")
        assert "Merged" not in get_summary(stream)


def test_integer_categories_are_independent_of_dtype(open_column):
    codes = SHUFFLED % 4
    streams = [
        open_column(codes, categorical="c"),
        make_stream(codes, categorical="c"),
        make_stream(codes * 1.0, categorical="c"),
        open_stream((np.c_[TABLE["x"], codes], TABLE["y"]), categorical=1),
    ]
    assert len({(compute_fingerprint(s), s.columns[-1].categories) for s in streams}) == 1


def test_use_option_includes_excluded_column():
    assert make_stream(np.arange(N), use="c").columns[-1].kind == "numeric"
    assert make_stream([f"u{i}" for i in SHUFFLED], use="c").columns[-1].kind == "many values"
    dated = make_stream(pd.date_range("2024", periods=N, freq="s"), use="c")
    assert (np.diff(Encoding.from_stream(dated, "standard").transform(dated.X)[:, 1]) > 0).all()
    with pytest.raises(InputError, match="holds lists"):
        make_stream([[1]] * N, use="c")


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,651.43", "12.5", "1,200"], [1651.43, 12.5, 1200]),
        (["$12", "-$1,234", "($3.50)"], [12, -1234, -3.5]),
        (["5%", "7 %", "-0.5%"], [0.05, 0.07, -0.005]),
        (["1.234,5 €", "12,25 €", "1.000 €"], [1234.5, 12.25, 1000]),
        (["6\xa0011", "1 234.5", "1,234,567"], [6011, 1234.5, 1234567]),
        (["\uff12\uff0e\uff15", "1", "3.25"], [2.5, 1, 3.25]),
        (["0:01:30", "26:00:00", "1 days 00:00:05"], [90, 93_600, 86_405]),
        (["5:30", "1:05:30", "59:59"], [330, 3930, 3599]),
    ],
)
def test_parses_amounts_and_durations_in_training_and_prediction(open_column, cells, numbers):
    assert open_column(repeat_values(*cells)).X["c"][:3].tolist() == numbers
    encoding = Encoding.from_stream(make_stream(repeat_values(*cells)), "none")
    rows = TABLE.assign(c=repeat_values(*cells))
    for given in (rows, rows[:3].to_dict("records")):
        assert encoding.transform(given)[:3, 1].tolist() == np.float32(numbers).tolist()


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,234", "5,678"], "'1,234'.*decimal="),
        (["$12", "€12", "$3"], "row 2.*amounts in \\$"),
        (["5%", "0.05"], "percentages and also '0.05'"),
        (["1,234.5", "1.234,5"], "row 2.*decimal mark is '.'"),
    ],
)
def test_rejects_ambiguous_amounts(cells, message):
    with pytest.raises(InputError, match=message):
        make_stream(repeat_values(*cells))


@pytest.mark.parametrize(
    "cells",
    [
        TABLE["y"] * RNG.gamma(2, 50, N),
        TABLE["x"].where(TABLE["y"] == 1),
        np.where(TABLE["y"], "lost", RNG.choice(["won", "open"], N)),
        pd.Series(pd.Timestamp("2024") + pd.to_timedelta(SHUFFLED, "D")).where(TABLE["y"] == 1),
    ],
)
def test_reports_target_leakage(cells):
    expected_summary = get_summary(make_stream(cells, "refund"))
    assert "use --drop refund" in expected_summary
    assert expected_summary.count("Target leakage") == 1


def test_slow_drift_and_held_out_leakage_are_not_reported():
    runs = np.arange(N) // 50 % 2
    leak = np.where(np.arange(N) < 400, TABLE["x"], runs)
    table = TABLE.assign(wear=np.arange(N) / 7, leak=leak, y=runs)
    assert "leakage" not in get_summary(open_stream(table, target="y"))


@pytest.mark.parametrize(
    ("name", "outcome"),
    [
        ("label_codes", "3 classes (1.2 34.8%, 1.10 33.2%, 1.1 32.1%)"),
        ("version_codes", "ver with 4 values"),
        ("region_na", "region with 3 values"),
        ("unit_case", "MWh = mWh"),
        ("store_id", "store_id with 101 values"),
        ("odometer", "Numeric: 2 columns (odometer, n)"),
        ("quoted_commas", "tags with 12 values"),
    ],
)
def test_reads_irregular_files(shared_data, name, outcome):
    assert outcome in get_summary(open_stream(shared_data / "faults" / f"{name}.csv"))
