"""Later data is parsed against the fitted schema, by `predict`, `learn` and the encoding."""

import io
from copy import deepcopy

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import tuner
from tuner.core.errors import InputError
from tuner.features.encoding import Encoding
from tuner.io import delimited

N_ROWS = 600
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "amount": RNG.uniform(1, 4000, N_ROWS).round(2),
        "ratio": RNG.normal(size=N_ROWS).round(3),
        "member": RNG.random(N_ROWS) < 0.5,
        "region": RNG.choice(["north", "south", "east"], N_ROWS),
        "rare": np.where(RNG.random(N_ROWS) < 0.9, np.nan, RNG.random(N_ROWS).round(2)),
    }
).assign(y=lambda table: np.where(table.amount < 900, "small", "large"))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A model for each decimal mark of the training file."""
    path, trained = tmp_path_factory.mktemp("schema") / "train.csv", {}
    for mark in ".,":
        TABLE.to_csv(path, sep=";", decimal=mark, index=False)
        trained[mark] = tuner.run(path, "online-linear").estimator()
    return trained


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 2**12)  # So that a file has several chunks.

    def write_csv(table, **options):
        table.to_csv(tmp_path / "later.csv", sep=";", index=False, **options)
        return tmp_path / "later.csv"

    return write_csv


def build_rows(amounts):
    return TABLE[: len(amounts)].assign(amount=amounts, ratio=1, rare=1)


def predict_probabilities(model, source, **options):
    return tuner.predict(model, source, **options).iloc[:, 1:].to_numpy()


def fit_encoding(cells, **options):
    table = pd.DataFrame({"c": cells * 30, "y": [0, 1] * (15 * len(cells))})
    return Encoding.from_stream(tuner.open_stream(table, **options), "none")


def assert_same_encoding(encoding, cells, expected_cells):
    expected = encoding.transform(pd.DataFrame({"c": expected_cells * 20}))
    assert_array_equal(encoding.transform(pd.DataFrame({"c": cells * 20})), expected)
    assert_array_equal(encoding.transform([{"c": cell} for cell in cells]), expected[: len(cells)])


@pytest.mark.parametrize(
    ("mark", "cells", "options", "numbers"),
    [
        (",", ["1.250", "3.500"], {}, [1250, 3500]),
        (",", ["1,250", "7"], {}, [1.25, 7]),
        (",", ["1.250,5", "1250.5", "1,5e2"], {}, [1250.5, 1250.5, 150]),
        (",", ["1.250", "3.500"], {"decimal": "."}, [1.25, 3.5]),
        (".", ["1.250", "3.500"], {}, [1.25, 3.5]),
        (".", ["1.250", "3.500"], {"decimal": ","}, [1250, 3500]),
        (".", ["1,250", "12,5"], {}, [1.25, 12.5]),
    ],
)
def test_numbers_use_stored_decimal_mark(models, write, mark, cells, options, numbers):
    model, rows, parsed = models[mark], build_rows(cells), build_rows(numbers)
    expected = model.predict_proba(parsed)
    assert_array_equal(predict_probabilities(model, write(rows), **options), expected)
    if not options:
        assert_array_equal(model.predict_proba(rows), expected)
        assert_array_equal(model.predict_proba(pd.concat([rows] * 20))[: len(rows)], expected)
    from_text, from_numbers = deepcopy(model), deepcopy(model)
    tuner.learn(from_text, write(rows), **options), tuner.learn(from_numbers, parsed)
    assert_array_equal(from_text.predict_proba(TABLE), from_numbers.predict_proba(TABLE))


@pytest.mark.parametrize(("trained", "later"), [".,", ",."])
def test_reads_file_that_proves_other_decimal_mark(models, write, trained, later):
    actual = predict_probabilities(models[trained], write(TABLE, decimal=later))
    assert_array_equal(actual, models[trained].predict_proba(TABLE))


@pytest.mark.parametrize("n_between", [0, 500])
def test_rejects_ambiguous_number_among_mixed_marks(models, write, n_between):
    rows = build_rows(["1.250", *["7"] * n_between, "950.5"])
    with pytest.raises(InputError, match=r"'1.250' in column 'amount' is ambiguous"):
        tuner.predict(models[","], write(rows))
    with pytest.raises(InputError, match=r"'1.250' in column 'amount' is ambiguous"):
        models[","].predict(rows)


BOOLEANS = [[False, True], [0, 1], [0.0, 1.0], ["FALSE", "TRUE"], ["no", "Yes"], ["N", "Y"]]


@pytest.mark.parametrize("trained", BOOLEANS, ids=str)
def test_boolean_spellings_are_equivalent(trained):
    encoding = fit_encoding(trained)
    for later in (*BOOLEANS, ["0", "1.0"], ["f", "t"]):
        assert_same_encoding(encoding, later, trained)


@pytest.mark.parametrize("n_codes", [4, 300])
@pytest.mark.parametrize("template", ["{}", "{:04}"])
def test_code_spellings_are_equivalent(n_codes, template):
    codes = [*range(7, 7 + n_codes)]
    texts = [*map(template.format, codes)]
    encoding = fit_encoding(texts, categorical="c")
    for later in (codes, [*map(float, codes)], [*map(str, codes)], [f"{c}.0" for c in codes]):
        assert_same_encoding(encoding, later[:4], texts[:4])


@pytest.mark.parametrize("word", ["Missing", "UNKNOWN", "n.a.", "-", "(not available)"])
def test_placeholder_is_missing_number(word):
    numbers = [*np.arange(29) / 4]
    for trained in ([*numbers, word], [*numbers, 9.5]):
        assert_same_encoding(fit_encoding(trained), [word, "2.5"], [None, 2.5])


@pytest.mark.parametrize("word", ["oops", "yes", "$"])
def test_rejects_other_word_among_numbers(word):
    with pytest.raises(InputError, match="Data row 30, column 'c'"):
        fit_encoding([*np.arange(29) / 4, word])


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, pa.table, pa.record_batch, lambda t: pl.from_pandas(t).lazy()]
)
def test_matches_other_frames_by_name(models, convert):
    model, frame = models["."], convert(TABLE.iloc[:, ::-1])
    assert_array_equal(model.predict_proba(frame), model.predict_proba(TABLE))
    assert_array_equal(predict_probabilities(model, frame), model.predict_proba(TABLE))
    stream = tuner.open_stream((convert(TABLE.drop(columns="y")), pl.from_pandas(TABLE.y)))
    assert (stream.selection.target, stream.columns) == ("y", tuner.open_stream(TABLE).columns)


def test_predict_keeps_index(models):
    rows = TABLE.sort_values("ratio").set_index("region", append=True, drop=False)
    assert tuner.predict(models["."], rows).index.equals(rows.index)
    assert tuner.predict(models["."], (rows, rows.y), rows=7).index.equals(rows.index[:7])


@pytest.mark.parametrize("empty", [TABLE[:0], pd.DataFrame()])
def test_empty_frame(models, empty):
    result, expected = (tuner.predict(models["."], rows) for rows in (empty, TABLE[:1]))
    assert len(result) == 0
    assert result.dtypes.equals(expected.dtypes)
    with pytest.raises(InputError, match="no rows"):
        tuner.run(empty, "online-linear")


@pytest.mark.parametrize(
    ("name", "cell"),
    [("amount", None), ("amount", "Missing"), ("region", ""), ("region", 3), ("member", "oui")],
)
def test_rejects_wholly_missing_column(models, write, name, cell):
    model, rows, output = models["."], TABLE.assign(**{name: cell}), io.BytesIO()
    with pytest.raises(InputError, match=f"All 600 rows .* column '{name}'"):
        tuner.predict(model, write(rows), output=output)
    assert output.getvalue() == b""
    with pytest.raises(InputError, match=f"column '{name}'"):
        model.encoding.validate_presence(rows[:8].to_dict("records"))
    assert len(tuner.predict(model, rows, allow_missing=name.upper())) == N_ROWS


def test_accepts_plausible_gaps(models, write):
    model, notes = models["."], []
    only_last = TABLE.assign(amount=TABLE.amount[-1:])
    assert len(tuner.predict(model, write(only_last))) == N_ROWS
    assert len(tuner.predict(model, TABLE[:50].assign(rare=None))) == 50
    assert len(tuner.predict(model, TABLE[:3].assign(amount=None), notify=notes.append)) == 3
    assert ["'amount'" in note for note in notes] == [True]
    with pytest.raises(InputError, match="column 'rare'"):
        tuner.predict(model, TABLE.assign(rare=None))


def test_rejects_columns_unknown_to_encoding(models):
    encoding = models["."].encoding
    encoding.validate_columns(TABLE.rename(columns=str.upper), ["y", None])
    with pytest.raises(InputError, match=r"learn from: 'added'\."):
        encoding.validate_columns(TABLE.assign(added=1), ["y"])


def test_predict_keeps_rows_of_empty_cells(models, write):
    rows = TABLE[:4].drop(columns="y").astype(object)
    rows.iloc[1:3] = None
    actual = predict_probabilities(models["."], write(rows))
    assert_array_equal(actual, models["."].predict_proba(rows))


def test_predict_reads_single_column_file(write):
    model = tuner.run(TABLE[["amount", "y"]], "online-linear").estimator()
    rows = pd.DataFrame({"amount": [5.5, None, 3000]})
    assert_array_equal(predict_probabilities(model, write(rows)), model.predict_proba(rows))
