"""A row is encoded to the same bits alone as in a batch, whatever its cells' types."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.io import arff
from sklearn.feature_extraction.text import HashingVectorizer

from tests.support.orders import make_orders
from tuner.core import limits
from tuner.core.errors import InputError
from tuner.datasets.source import open_stream
from tuner.features.encoding import Encoding
from tuner.features.layout import compute_bucket

N = 60
DAYS = pd.date_range("2024-01-01 03:00", periods=6, freq="1901h")
CELLS = {
    "bytes": ([b"red", b"blue", "é".encode(), b"\xff", None], object),
    "long codes": ([2**60, 2**60 + 1, 2**60 + 2, 5], "int64"),
    "unsigned": ([2**63 + 1, 2**63 + 2, 7, 8], "uint64"),
    "nullable codes": ([2**60, 2**60 + 1, None, 3], "Int64"),
    "small codes": ([1, 50, 900, 7], "int16"),
    "float32": ([0.1, 0.7, np.nan, 3.0], "float32"),
    "float categories": (np.float32([0.1, 0.7, np.nan, 3]), "category"),
    "categories": (["NA", "a", None, "A"], "category"),
    "truth": ([True, False, None], "boolean"),
    "words": (["Red ", "red.", "NA", "", None, "'=x", "3.10"], "str"),
    "arrow words": (["a b", "c d", None, "É f"], "string[pyarrow]"),
    "mixed": ([1, True, "1", 1.5, None, b"x", "word"], object),
    "decimals": ([Decimal("1.5"), Decimal("2.25"), None], object),
    "amounts": (["$1,200.50", "$3", "", "$7"], "str"),
    "durations": (pd.to_timedelta(["1s", "26h", None, "-90.5s"]), None),
    "clocks": ([DAYS[0].time(), DAYS[1].time(), None], object),
    "times": ([*DAYS, pd.NaT], "M8[ns]"),
    "zoned times": (DAYS.tz_localize("Asia/Kolkata"), None),
    "dates": ([*DAYS.date, None], object),
    "arrow dates": ([*DAYS.date, None], "date32[pyarrow]"),
    "written dates": ([*DAYS.strftime("%d/%m/%Y"), "never"], "str"),
}


def assert_alike(encoding, table):
    batch_output = encoding.transform(table)
    for rows in (table.to_dict("records"), table.to_numpy(object)):
        assert_array_equal(encoding.transform(rows), batch_output)
    alone = [encoding.transform(table.iloc[[i]]) for i in range(N - 8, N)]
    assert_array_equal(np.vstack(alone), batch_output[-8:])
    assert_array_equal(encoding.transform(table.to_numpy(object)[-8:].tolist()), batch_output[-8:])


@pytest.mark.parametrize("kind", CELLS)
@settings(max_examples=4)
@given(seed=st.integers(0, 99), n_early=st.integers(1, 7), max_categories=st.sampled_from([1, 200]))
def test_single_row_matches_batch_for_each_column_kind(kind, seed, n_early, max_categories):
    values, dtype = CELLS[kind]
    cells, rng = pd.Series(values, dtype=dtype), np.random.default_rng(seed)
    for early in (min(n_early, len(cells)), len(cells)):
        picks = np.r_[rng.integers(0, early, 40), np.arange(N - 40) % len(cells)]
        table = pd.DataFrame({"c": cells.iloc[picks].array, "x": rng.normal(size=N)})
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(limits, "MAX_ONE_HOT", max_categories)
            encoding = Encoding.fit(table, "standard", warm_up_end=6, search_end=40)
        assert_alike(encoding, table)


def test_distinguishes_long_codes_in_single_row():
    table = pd.DataFrame({"c": pd.Categorical([2**60, 2**60 + 1] * 30), "x": np.arange(N) / 7})
    encoding = Encoding.fit(table, "none", warm_up_end=N, search_end=N)
    assert encoding.transform(table.astype({"c": int})[1:2])[0, 1:3].tolist() == [0, 1]


def test_accepts_scipy_arff_records():
    header = "@relation r\n@attribute x real\n@attribute c {a,b}\n@data\n"
    records = arff.loadarff(io.StringIO(header + "1.5,a\n2.5,b\n" * 30))[0]
    encoding = Encoding.fit(records, "none", warm_up_end=N, search_end=N)
    assert encoding.transform(records[1:2])[0, :3].tolist() == [2.5, 0, 1]
    assert_alike(encoding, pd.DataFrame(records))


def test_model_accepts_rows_parsed_by_pandas(tmp_path):
    table = make_orders(900, 400).assign(
        zip=[f"{i % 300:05}" for i in range(900)], code=["07", "8"] * 450
    )
    table.to_csv(tmp_path / "a.csv", index=False)
    stream = open_stream(tmp_path / "a.csv", target="returned", categorical=["zip", "code"])
    encoding = Encoding.from_stream(stream, "minmax")
    assert Encoding.from_dict(encoding.to_dict()) == encoding
    batch_output = encoding.transform(stream.X)
    for raw in (pd.read_csv(tmp_path / "a.csv"), pd.read_csv(tmp_path / "a.csv", dtype=str)):
        for rows in (raw, raw.to_dict("records")):
            assert_array_equal(encoding.transform(rows), batch_output)
            assert_array_equal(encoding.parse_times(rows), stream.times)


def test_requires_only_columns_of_enabled_features():
    table = make_orders(900, 400)
    encoding = Encoding.from_stream(open_stream(table), "none")
    bare = table[["depot", "region", "total"]]
    first = encoding.blocks[0].start
    assert_array_equal(
        encoding.transform(bare, ())[:, :first], encoding.transform(table)[:, :first]
    )
    with pytest.raises(InputError, match="lack column 'note'"):
        encoding.transform(bare, ("text",))


@settings(max_examples=15)
@given(texts=st.lists(st.text("abÉİς1_-' \n\xa0", max_size=14), min_size=1, max_size=3))
def test_tokens_match_scikit_learn_vectorizer(texts):
    notes = [f"call number {i}" for i in range(N)]
    encoding = Encoding.fit(pd.DataFrame({"c": notes}), "none", warm_up_end=N, search_end=N)
    table = pd.DataFrame({"c": notes[len(texts) :] + texts})
    assert_alike(encoding, table)
    expected = HashingVectorizer(strip_accents="unicode", alternate_sign=False).transform(texts)
    for keys, words in zip(encoding.transform(table)[-len(texts) :], expected, strict=True):
        assert set(keys) - {0} == {compute_bucket(int(word), 0) for word in words.indices}
