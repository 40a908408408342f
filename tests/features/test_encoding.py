import io
import json
import pickle
import tomllib

import numpy as np
import pandas as pd
import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tuner.core import limits
from tuner.core.errors import InputError
from tuner.datasets.source import open_stream
from tuner.features.encoding import Encoding, format_encoding_summary
from tuner.features.scaling import SCALES

N, WARM_UP_END, SEARCH_END = 180, 18, 120


def make_table(seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "day": pd.date_range("2024-01-01", periods=N),
            "price": rng.normal(50, 9, N),
            "plan": rng.choice(["1", "2", "trial", None], N),
            "age": np.where(rng.random(N) < 0.2, np.nan, rng.integers(18, 70, N)),
            "member": rng.random(N) < 0.5,
            "late": np.where(np.arange(N) < 40, 0.0, rng.random(N)),
        }
    )


TABLE = make_table()


def fit(X, scale="standard"):
    return Encoding.fit(X, scale, warm_up_end=WARM_UP_END, search_end=SEARCH_END)


def test_one_hot_columns_follow_numeric_columns():
    rows = [{"c": "b", "x": 1}, {"c": "a", "x": 3}, {"c": None, "x": 5}]
    encoding = Encoding.fit(rows, "minmax", warm_up_end=3, search_end=3)
    assert (encoding.width, encoding.categories) == (52, ((1, 4), (4, 52)))
    encoded = encoding.transform([*rows, {"c": "new", "x": "?"}])
    assert encoded[:, :4].tolist() == [[0, 1, 0, 0], [0.5, 0, 1, 0], [1, 0, 0, 1], [0.5, 0, 0, 0]]
    assert np.linalg.norm(encoded[:, 4:], axis=1).tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("scale", SCALES)
def test_single_row_matches_batch_in_any_container(scale):
    encoding = fit(TABLE, scale)
    batch_output = encoding.transform(TABLE)
    assert (batch_output.dtype, batch_output.flags.c_contiguous) == (np.float32, True)
    shuffled = TABLE.assign(label=1).iloc[:, ::-1]
    for batch in (shuffled, shuffled.convert_dtypes(), TABLE.to_numpy(), TABLE.to_dict("records")):
        assert encoding.transform(batch).tobytes() == batch_output.tobytes()
    for i in range(0, N, 7):
        for row in (shuffled.iloc[[i]], TABLE.iloc[i].to_dict(), TABLE.to_numpy()[[i]]):
            assert encoding.transform(row).tobytes() == batch_output[i].tobytes()


def test_wide_pca_does_not_depend_on_the_batch():
    X = np.random.default_rng(0).normal(size=(400, 300))
    scaling = Encoding.fit(X, "pca", warm_up_end=400, search_end=400).scaling
    assert_array_equal(scaling.transform(X), np.vstack([scaling.transform(row[None]) for row in X]))


@pytest.mark.parametrize("chunk", [1, 50])
def test_encoding_is_independent_of_pandas_dtypes(chunk):
    encoding = fit(TABLE)
    text = TABLE.to_csv(index=False, na_rep="?")
    with pd.read_csv(io.StringIO(text), chunksize=chunk) as chunks:
        encoded = np.vstack([encoding.transform(rows) for rows in chunks])
    assert_array_equal(encoded, encoding.transform(TABLE))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(seed=st.integers(1, 999), scale=st.sampled_from(SCALES), junk=st.text() | st.floats())
def test_encoding_ignores_held_out_rows(seed, scale, junk):
    late = make_table(seed)[SEARCH_END:].astype(object)
    late.iloc[0] = junk
    assert fit(pd.concat([TABLE[:SEARCH_END], late]), scale) == fit(TABLE, scale)


def test_schema_inference_ignores_held_out_rows(tmp_path):
    def fit_with_late_cells(late_cells):
        early = pd.DataFrame({"x": TABLE["price"], "void": "", "doors": ["2", "4", "5+"] * 60})
        early.loc[SEARCH_END:, ["void", "doors"]] = late_cells
        early.assign(y=[0, 1] * 90).to_csv(tmp_path / "a.csv", index=False)
        return Encoding.from_stream(open_stream(tmp_path / "a.csv"), "standard")

    assert fit_with_late_cells("7") == fit_with_late_cells("word") == fit_with_late_cells("")


def test_arrays_keep_every_column_and_pixels_are_not_copied():
    assert fit(np.ones((N, 3))).width == 3
    pixels = np.random.default_rng(0).random((N, 784), dtype=np.float32)
    encoding = fit(pixels, "none")
    assert encoding.transform(pixels) is pixels
    assert len(json.dumps(encoding.to_dict())) < 100
    assert not encoding.transform(np.full((1, 784), np.nan)).any()


@pytest.mark.parametrize("scale", SCALES)
def test_fits_on_single_row(scale):
    encoding = Encoding.fit(TABLE[:1].assign(plan="trial"), scale, warm_up_end=1, search_end=1)
    assert np.isfinite(encoding.transform(TABLE)).all()


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("X", [TABLE, TABLE[["plan"]], TABLE[["price", "age"]].to_numpy()])
def test_encoding_round_trips_through_toml_json_and_pickle(X, scale):
    encoding = fit(X, scale)
    for restored in (
        Encoding.from_dict(tomllib.loads(tomli_w.dumps(encoding.to_dict()))),
        Encoding.from_dict(json.loads(json.dumps(encoding.to_dict(), allow_nan=False))),
        pickle.loads(pickle.dumps(encoding)),
    ):
        assert restored == encoding
        assert_array_equal(restored.transform(X), encoding.transform(X))


@pytest.mark.parametrize(
    "change",
    [
        {"scale": "log"},
        {"scale": "pca"},
        {"n_columns": 2},
        {"spread": [1, 0, 1]},
        {"centre": [0, float("nan"), 0]},
        {"fill": "abc"},
        {"precise": [3]},
        {"colour": "red"},
    ],
)
def test_rejects_malformed_encoding(change):
    values = fit(TABLE).to_dict()
    values["scaling"] |= change
    with pytest.raises(InputError, match="malformed"):
        Encoding.from_dict(values)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (TABLE.drop(columns="age"), "lack column 'age'"),
        ({"price": 1}, "lack column 'age' and 4 more"),
        (np.ones((1, 2)), "X has 2 columns"),
        (np.ones(6), "Reshape"),
        (TABLE.assign(age=["1"] * 179 + ["old"]), "row 180, column 'age', holds 'old'"),
        (TABLE[:1].assign(age=np.inf), "row 1, column 'age', holds inf"),
    ],
)
def test_rejects_rows_that_violate_schema(rows, message):
    with pytest.raises(InputError, match=message):
        fit(TABLE).transform(rows)


def test_limits_name_the_column_to_drop(monkeypatch):
    table = TABLE.drop(columns="age").assign(y=[0, 1] * 90)
    monkeypatch.setattr(limits, "MAX_CELLS", 30 * N)
    assert Encoding.from_stream(open_stream(table), "none").spare == 8
    monkeypatch.setattr(limits, "MAX_CELLS", 7 * N)
    with pytest.raises(InputError, match="drop='plan'"):
        Encoding.from_stream(open_stream(table), "none")
    monkeypatch.setattr(limits, "MAX_ONE_HOT", 2)
    monkeypatch.setattr(limits, "MAX_CATEGORIES", 2)
    with pytest.raises(InputError, match="'plan' has 3 categories"):
        open_stream(table)


def test_encodes_empty_input():
    encoding = fit(TABLE)
    assert encoding.transform(TABLE[:0]).shape == (0, encoding.width)


def test_rejects_table_without_usable_features():
    with pytest.raises(InputError, match="'day': dates or times"):
        fit(TABLE[:20].assign(day=pd.date_range("2024", periods=20, freq="min"))[["day"]])


def test_summary_lists_all_columns_and_escapes_control_characters():
    table = TABLE.rename(columns={"age": "a\x1b[2Jge"}).assign(y=["up", "up", "do\nwn"] * 60)
    stream = open_stream(table, drop=["late"])
    assert format_encoding_summary(stream, Encoding.from_stream(stream, "none")).splitlines() == [
        "data: 180 rows",
        r"  Label: y, 2 classes (up 66.7%, do\nwn 33.3%)",
        "  Time: day, 2024-01-01 to 2024-06-28; the last third starts on 2024-04-30",
        r"  Numeric: 2 columns (price, a\x1b[2Jge)",
        "  Categorical: 2 columns (plan with 4 values, member with 2 values)",
        "  Optional features: weekday of day; a\\x1b[2Jge as categories",
        "  Dropped on request: late",
    ]
