import gzip
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tests.support.sales import CLEAN, HEADER, ROWS, SALES, fit_encoding, join_lines, read_raw_cells
from tuner.core import limits
from tuner.core.errors import InputError
from tuner.datasets import column_buffer as buffer
from tuner.datasets.source import compute_fingerprint, open_stream
from tuner.io import delimited
from tuner.io.selection import Selection
from tuner.io.sources import filter_reader_options, open_table


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 4096)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES_PER_COLUMN", 0)
    monkeypatch.setattr(buffer, "_LARGE_TABLE_CELLS", 0)


DIALECTS = {
    "clean": CLEAN,
    "tabs": SALES.to_csv(index=False, sep="\t"),
    "categories typed in other ways": CLEAN.replace("Lyon", "LYON.", 3).replace("ü", "u\u0308", 2),
    "spaces": SALES.to_csv(index=False, sep=" "),
    "decimal commas": SALES.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": SALES.to_csv(index=False, decimal=","),
    "grouped thousands": re.sub(
        r"(\d)(\d{3},)", r"\1.\2", SALES.to_csv(index=False, sep=";", decimal=",")
    ),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "blank rows": join_lines("", HEADER, "", *ROWS[:9], ",,,", "  ", *ROWS[9:], ""),
    "title": join_lines("Sales 2024", "", HEADER, *ROWS),
    "padded title": join_lines("Sales,,,", ",,,", HEADER, *ROWS),
    "title with commas": join_lines("Sales, north, final", HEADER, *ROWS),
    "units": join_lines(HEADER, "EUR,a month,,", *ROWS),
    "totals": join_lines(HEADER, *ROWS, "Total:,240,,", ""),
    "two totals": join_lines(HEADER, *ROWS, "Subtotal,240,,", ",,,", "Grand total,240,,"),
    "total and statistics": join_lines(HEADER, *ROWS, "Total,240,,", "Total (net),9,,", "Mean,4,,"),
    "repeated header": join_lines(HEADER, *ROWS[:9], HEADER, *ROWS[9:], HEADER),
    "concatenated exports": join_lines("\ufeff" + HEADER, *ROWS[:9], "\ufeff" + HEADER, *ROWS[9:]),
    "terminating semicolons": CLEAN.replace("\n", ";\n"),
    "terminating semicolons after quotes": SALES.to_csv(
        index=False, quoting=1, lineterminator=";\r\n"
    ),
    "terminating delimiters": SALES.to_csv(index=False, sep=";").replace("\n", ";\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no header": join_lines(*ROWS),
    "years as names": join_lines("2022,2023,2024,churned", *ROWS),
    "spaces after commas": CLEAN.replace(",", ", "),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "trailing commas in the data": join_lines(HEADER, *(row + "," for row in ROWS)),
    "R row names": join_lines(HEADER, *(f'"{i}",{row}' for i, row in enumerate(ROWS, 1))),
    "pandas index": SALES.to_csv(),
}


@pytest.mark.parametrize("spelling", DIALECTS)
def test_dialects_give_same_table(read, spelling):
    stream = read(DIALECTS[spelling])
    assert stream.X.iloc[:, -3].tolist() == SALES["amount"].tolist()
    assert stream.classes[stream.y].tolist() == SALES["churned"].tolist()
    assert compute_fingerprint(stream) == compute_fingerprint(open_stream(SALES))


def test_reads_text_table_without_header(read):
    rows = ["red,round,a", "blue,flat,b", "red,flat,b", "blue,round,a"]
    assert len(read(join_lines(*rows))) == len(read(join_lines("colour,shape,kind", *rows))) == 4


def test_target_drop_and_rows(read):
    stream = read(CLEAN, target="city", drop=["visits"], rows=7)
    assert list(stream.X.columns) == ["amount", "churned"]
    assert stream.classes[stream.y].tolist() == SALES["city"][:7].tolist()
    with pytest.raises(InputError, match="Did you mean 'churned'"):
        read(CLEAN, target="churn")


INVALID_FILES = [
    (
        "a.csv",
        join_lines(HEADER, *ROWS[:3], "oops,1,Lyon,no", *ROWS[3:]),
        "row 4, column 'amount'.*oops",
    ),
    ("a.csv", join_lines(HEADER, *ROWS, "1,oops,Lyon,no"), "row 61, column 'visits'.*oops"),
    ("a.csv", DIALECTS["decimal commas"] + "oops;1;Lyon;no\n", "row 61, column 'amount'.*oops"),
    (
        "a.csv",
        join_lines("a;b", *(f"{i + 1},250;{i % 2}" for i in range(30))),
        "'1,250'.*plain number",
    ),
    ("a.csv", CLEAN + "-inf,1,Lyon,no\n", "row 61, column 'amount'.*finite"),
    ("a.csv", CLEAN + "1e39,1,Lyon,no\n", "row 61, column 'amount'.*finite"),
    ("a.csv", CLEAN + "1,1,Lyon\n", "Row 62 of the file has 3 fields"),
    ("a.csv", join_lines(HEADER, *ROWS, '1,1,Lyon,"no', *ROWS), "quotation mark"),
    ("a.csv", join_lines(*["1,2,"] * 400, "1,2,yes"), "starts empty"),
    ("a.csv", CLEAN.replace("yes", "no"), "one class"),
    (
        "a.csv",
        SALES.assign(note=[f"n{i}" for i in range(len(SALES))]).to_csv(index=False),
        "must repeat.*target=.*churned",
    ),
    ("a.csv", CLEAN.replace("yes", "1").replace("no", "0") + "1,1,Lyon,O\n", "but data row 61"),
    ("a.csv", CLEAN.encode("latin-1"), "UTF-8"),
    ("a.csv", CLEAN.encode("utf-16"), "UTF-8"),
    ("a.csv", CLEAN + "visits,amount,city,churned\n", "row 61 repeats the header.*another order"),
    ("a.csv", HEADER, "no rows"),
    ("a.csv", "", "no table"),
    ("a.csv.gz", gzip.compress(CLEAN.encode())[:-40], "truncated"),
    ("a.pdf", "", "not a known format"),
    ("a.parquet", CLEAN, "not a valid Parquet"),
    ("a.npz", CLEAN, "not a valid .npz"),
]


@pytest.mark.parametrize(
    ("name", "contents", "message"), INVALID_FILES, ids=[r[2] for r in INVALID_FILES]
)
def test_rejects_invalid_file_and_names_cause(read, name, contents, message):
    with pytest.raises(InputError, match=message):
        read(contents, name)


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet"])
def test_rows_option_reads_head_of_oversized_file(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "MAX_ROWS", 30)
    write = SALES.to_parquet if name.endswith("parquet") else SALES.to_csv
    write(tmp_path / name, index=False)
    with pytest.raises(InputError, match="at most 30 rows"):
        open_stream(tmp_path / name)
    assert len(open_stream(tmp_path / name, rows=30)) == 30


@pytest.mark.usefixtures("small_blocks")
def test_large_file_uses_float32_and_encodes_like_raw_rows(read):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(
        {
            "plain": rng.normal(size=3000),
            "far": 1e9 + rng.integers(0, 800, 3000) / 8,
            "doors": ["02", "4"] * 700 + ["more", "4"] * 800,
            "y": rng.integers(0, 2, 3000),
        }
    )
    stream = read(table.to_csv(index=False))
    assert stream.X.dtypes.tolist()[:2] == [np.float32, np.float64]
    assert stream.X["doors"].tolist() == table["doors"].tolist()
    encoding = fit_encoding(stream)
    assert_array_equal(encoding.transform(stream.X), encoding.transform(table))
    assert len(np.unique(encoding.transform(table)[:, 1])) == table["far"].nunique()
    assert compute_fingerprint(stream) == compute_fingerprint(open_stream(table))


@pytest.mark.parametrize(
    ("name", "n_rows", "width", "classes", "read_csv_options"),
    [
        ("elec.csv", 45_312, 6, [1, 0], {}),
        ("elecNormNew.arff", 45_312, 62, ["UP", "DOWN"], None),
        ("noaa_weather.csv", 18_159, 8, [0, 1], {}),
        ("ozone_eighthr.data", 2_534, 81, [0, 1], {"header": None}),
        ("occupancy_datatest2.txt", 9_752, 8, [1, 0], {}),
    ],
)
def test_published_streams(shared_data, name, n_rows, width, classes, read_csv_options):
    stream = open_stream(shared_data / "streams" / name)
    encoding = fit_encoding(stream)
    encoded = encoding.transform(stream.X)
    assert (encoded.shape, stream.classes.tolist()) == ((n_rows, width), classes)
    if read_csv_options is not None:
        raw = pd.read_csv(shared_data / "streams" / name, **read_csv_options)
        assert_array_equal(encoding.transform(raw), encoded)


def test_matches_column_names_case_insensitively(read):
    clean = read(CLEAN, target="city", drop="visits")
    capitals = read(join_lines(HEADER.upper(), *ROWS), target="city", drop="visits")
    assert compute_fingerprint(capitals) == compute_fingerprint(clean)
    assert_array_equal(
        fit_encoding(clean).transform(capitals.X), fit_encoding(clean).transform(clean.X)
    )
    with pytest.raises(InputError, match="Unknown column 'city'"):
        read(join_lines("amount,City,CITY,churned", *ROWS), target="city")


def test_rejects_class_with_two_spellings(read):
    with pytest.raises(InputError, match="both 'yes' and, in data row 61, 'Yes'"):
        read(CLEAN + "1,2,Lyon,Yes\n")


def test_parses_spreadsheet_serial_dates(read):
    days = 45_000 + np.arange(60) // 2 / 4
    table = SALES.assign(day=days, salary=days[np.random.default_rng(0).permutation(60)])
    *_, day, salary = fit_encoding(read(table.to_csv(index=False), target="churned")).columns
    assert (day.kind, salary.kind) == ("date", "numeric")


def format_columns(delimiter=";", **cells):
    table = pd.DataFrame({name: values * (60 // len(values)) for name, values in cells.items()})
    return table.assign(y=SALES["churned"]).to_csv(index=False, sep=delimiter)


PRICES, TAGS = ["10.000", "11.137", "12.274"], ["0,0", "1,2", "2,3"]


@pytest.mark.parametrize(
    ("delimiter", "cells", "beside", "options", "numbers"),
    [
        (",", PRICES, TAGS, {}, [10, 11.137, 12.274]),
        (";", PRICES, TAGS, {"drop": "b"}, [10, 11.137, 12.274]),
        (";", PRICES, TAGS, {"categorical": "b"}, [10, 11.137, 12.274]),
        (";", PRICES, TAGS, {"decimal": "."}, [10, 11.137, 12.274]),
        (";", PRICES, TAGS, {"decimal": ","}, [10_000, 11_137, 12_274]),
        (";", ["3.1", "11.137", "2"], TAGS, {"decimal": ","}, [3.1, 11.137, 2]),
        (";", ["987", "1.230", "11.137"], TAGS, {}, [987, 1230, 11_137]),
        (";", ["1.234.567", "5", "11.137"], ["1", "2"], {"decimal": ","}, [1_234_567, 5, 11_137]),
        (";", PRICES, ["1.234,5", "0,25"], {}, [10_000, 11_137, 12_274]),
        (",", ["1,250", "2,125", "3,500"], ["1,234.5", "0.25"], {}, [1250, 2125, 3500]),
        (";", ["1,250", "2,125", "3,500"], TAGS, {}, [1.25, 2.125, 3.5]),
        (";", ["1,5", "2,25", "1.000,5"], ["3.1", "3.25"], {}, [1.5, 2.25, 1000.5]),
        (";", ["3.1", "11.137", "2"], TAGS, {}, [3.1, 11.137, 2]),
        (",", ["1,250", "2,125", "3"], ["1", "2"], {"decimal": "."}, [1250, 2125, 3]),
    ],
)
def test_infers_decimal_mark_per_column(tmp_path, delimiter, cells, beside, options, numbers):
    contents = format_columns(delimiter, a=cells, b=beside)
    assert read_raw_cells(tmp_path / "a.csv", contents, "y", **options)["a"][:3] == numbers


def test_rejects_ambiguous_decimal_mark(read):
    with pytest.raises(InputError, match=r"column 'a' is unclear.*'10.000'.*decimal="):
        read(format_columns(a=PRICES, b=TAGS))


def test_target_does_not_determine_decimal_mark(read):
    stream = read(format_columns(a=PRICES, b=TAGS), target="b")
    assert (stream.X["a"][1], stream.classes.tolist()) == (11.137, TAGS)


def test_keeps_row_that_resembles_totals_or_units(read):
    assert len(read(format_columns(a=["part", "total"], b=["1", "2", "3"]))) == 60
    assert len(read(join_lines(HEADER, "?,?,Paris,", *ROWS), target="city", drop="churned")) == 61


@pytest.mark.parametrize(
    ("rows", "middle"),
    [
        (["  a   b y", "  9  15 x", " 10   5 z", "", "100 200 x"], [15, 5, 200]),
        (["a b y", "9  15 x", "10  5 z", "100 200 x"], [15, 5, 200]),
        (["a b y", "9  x", "10 5 z", "100 200 x"], [None, 5, 200]),
        (["a b y", "9  x", "10  z"], [None, None]),
    ],
)
def test_distinguishes_aligned_columns_from_empty_cells(tmp_path, rows, middle):
    assert read_raw_cells(tmp_path / "a.data", join_lines(*rows))["b"] == middle


def test_filters_stored_options_by_reader(tmp_path):
    stored = Selection(target="y", sheet="a", query="SELECT 1", delimiter=";", header=True)
    (tmp_path / "a.csv").write_text(CLEAN)
    for source, kept in [
        (tmp_path, {"delimiter": ";", "header": True}),
        ("a.xlsx", {"sheet": "a", "header": True}),
        ("sqlite:///a.db", {"query": "SELECT 1"}),
        ("a.parquet", {}),
        (SALES, {}),
    ]:
        assert filter_reader_options(source, stored) == Selection(target="y", **kept)


def test_options_override_inferred_dialect(read):
    assert read(CLEAN.replace(",", "^"), delimiter="^").X.equals(read(CLEAN).X)
    assert len(read(DIALECTS["tabs"], delimiter=r"\t")) == 60
    years = join_lines("2022,2023,2024", *(f"{i % 7},{i % 5},{i % 2}" for i in range(60)))
    assert (len(read(years)), read(years, header=True).selection.target) == (61, "2024")
    words = join_lines("mauve,oval,a", *["red,round,a", "blue,flat,b"] * 3)
    assert (len(read(words)), len(read(words, header=False))) == (6, 7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delimiter": ";"}, "separated by ';'"),
        ({"delimiter": "||"}, "one ASCII character"),
        ({"decimal": "comma"}, "a point or a comma"),
        ({"encoding": "zip"}, "encoding='zip' is not a text encoding"),
        ({"header": 0}, "True or False"),
        ({"sheet": "a"}, "sheet= is only for an Excel"),
        ({"query": "SELECT 1"}, "query= is only for a database"),
    ],
)
def test_rejects_invalid_option(read, options, message):
    with pytest.raises(InputError, match=message):
        read(CLEAN, **options)


@pytest.mark.usefixtures("small_blocks")
def test_codes_beyond_float32_precision_stay_distinct():
    numbers = buffer.NumberBuffer(n_columns=1)
    for block in (np.arange(3000.0), 2**24 + np.arange(3.0)):
        numbers.extend(block)
    assert numbers.to_array()[-4:].tolist() == [2999, 2**24, 2**24 + 1, 2**24 + 2]


def read_for_prediction(path, contents, columns):
    path.write_text(contents)
    with open_table(path, Selection(header=True), True, columns) as table:
        return [
            [*row.values()] for block in table.iter_blocks(columns) for row in block.to_pylist()
        ]


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        ("a,b\n,\n1,2\n\n,\n", [["", ""], ["1", "2"], ["", ""]]),
        ("a,b\n,\n", [["", ""]]),
        ("a,b\n1,2\n,\nTotal,2\n", [["1", "2"]]),
        ("a,b\npart,2\ntotal,2\n", [["part", "2"], ["total", "2"]]),
        ("a\nSales\nb,a\n1,2\n3,4\n", [["2", "1"], ["4", "3"]]),
    ],
)
def test_keeps_empty_rows_on_request(tmp_path, contents, expected):
    assert read_for_prediction(tmp_path / "a.csv", contents, ["a", "b"]) == expected


@pytest.mark.parametrize(
    "cells", [["1.5", "", "-2"], ["1,5", "2,5", "3,5"], ["New York", "San Jose", "Le Mans"], []]
)
def test_reads_single_column(tmp_path, cells):
    rows = read_for_prediction(tmp_path / "a.csv", join_lines("net value", *cells), ["net value"])
    assert rows == [[cell] for cell in cells]


@pytest.mark.usefixtures("small_blocks")
def test_skips_footer_that_spans_blocks(read):
    footer = ["Subtotal,1,,", *[",,,"] * 3000, "Total,1,,"]
    assert compute_fingerprint(read(join_lines(HEADER, *ROWS, *footer))) == compute_fingerprint(
        read(CLEAN)
    )
