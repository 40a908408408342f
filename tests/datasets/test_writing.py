import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tests.support.sales import SALES, fit_encoding, get_labels
from tuner.core.errors import InputError
from tuner.datasets.source import compute_fingerprint, open_stream, write_stream


@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz", "out.npz"])
@pytest.mark.parametrize("source", ["table", "sea-concepts", "stagger"])
def test_round_trips_stream(tmp_path, name, source):
    with_missing = SALES.assign(amount=SALES["amount"].mask(SALES["visits"] == 0))
    stream = open_stream(with_missing if source == "table" else source, rows=200)
    write_stream(stream, tmp_path / name)
    restored = open_stream(tmp_path / name)
    assert restored.classes[restored.y].tolist() == stream.classes[stream.y].tolist()
    encoding = fit_encoding(stream)
    assert_array_equal(encoding.transform(restored.X), encoding.transform(stream.X))
    assert compute_fingerprint(restored) == compute_fingerprint(stream)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(text=st.text("ab,;\t\n\"'=+@-é ", min_size=1, max_size=6), number=st.floats(width=32))
def test_csv_round_trips_any_cell(tmp_path_factory, text, number):
    table = SALES.assign(city=["Lyon", text] * 30)
    table.loc[5, "amount"] = number if np.isfinite(number) else np.nan
    path = tmp_path_factory.mktemp("csv") / "out.csv"
    write_stream(open_stream(table), path)
    assert compute_fingerprint(open_stream(path)) == compute_fingerprint(open_stream(table))


def test_escapes_formulas(tmp_path):
    table = pd.DataFrame({"=name": ["@a", "+b"], "x": [-1.5, 2], "y": ["=1+1", "-"]})
    write_stream(open_stream(table), tmp_path / "out.csv")
    raw = pd.read_csv(tmp_path / "out.csv")
    assert raw.to_dict("list") == {"'=name": ["'@a", "'+b"], "x": [-1.5, 2], "y": ["'=1+1", "'-"]}
    restored = open_stream(tmp_path / "out.csv")
    assert (restored.X["=name"].tolist(), restored.classes.tolist()) == (
        ["@a", "+b"],
        ["=1+1", "-"],
    )


def test_rejects_unknown_output_format(tmp_path):
    with pytest.raises(InputError, match="End it in"):
        write_stream(open_stream(SALES), tmp_path / "out.xlsx")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": np.eye(2, dtype=object), "y": [0, 1]}, "Python objects"),
        ({"data": np.eye(2)}, "needs the arrays X and y"),
        ({"X": np.eye(2), "y": [0, 1, 0]}, "X has 2 rows and y has 3"),
    ],
)
def test_rejects_invalid_archive(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        open_stream(tmp_path / "a.npz")


@pytest.mark.parametrize("column", ["city", "churned"])
def test_long_cell_does_not_inflate_archive(tmp_path, column):
    table = pd.concat([SALES] * 100, ignore_index=True).assign(code=[2**60, 2**60 + 1] * 3000)
    table.loc[5, column] = "long" * 250
    stream = open_stream(table, target="churned", categorical="code")
    write_stream(stream, tmp_path / "out.npz")
    assert (tmp_path / "out.npz").stat().st_size < 3 * table.size * 32
    restored = open_stream(tmp_path / "out.npz", categorical="code")
    assert (restored.X["city"].tolist(), get_labels(restored)) == (
        table["city"].tolist(),
        get_labels(stream),
    )
    assert [*map(int, restored.X["code"])] == table["code"].tolist()
