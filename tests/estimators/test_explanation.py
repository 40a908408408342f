"""Shapley contributions of the user's columns."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import tuner
from tests.conftest import ROOT
from tuner.core.batch import Batch
from tuner.estimators import shapley
from tuner.estimators.background import SAMPLE_ROW_COUNT, BackgroundSample


def make_table(n_rows=3000):
    """The amount depends on `size`, `plan` and the entity `shop`, and on no other column."""
    random = np.random.default_rng(0)
    shops = random.integers(0, 150, n_rows)
    table = pd.DataFrame(
        {
            "at": pd.Timestamp("2026-01-01") + pd.to_timedelta(np.arange(n_rows) * 37, "min"),
            "size": random.normal(size=n_rows),
            "noise": random.normal(size=n_rows),
            "plan": random.choice(["free", "paid"], n_rows),
            "color": random.choice(["red", "green", "blue"], n_rows),
            "shop": [f"shop-{shop}" for shop in shops],
        }
    )
    effects = {
        "size": 2 * table["size"],
        "plan": 3.0 * (table["plan"] == "paid") - 1.5,
        "shop": random.normal(0, 2, 150)[shops],
    }
    return table, pd.DataFrame(effects)


TABLE, EFFECTS = make_table()
AMOUNT = 100 + EFFECTS.sum(axis=1) + np.random.default_rng(1).normal(0, 0.3, len(TABLE))
TARGETS = {
    "number": AMOUNT,
    "binary": np.where(AMOUNT > 101, "high", "low"),
    "multiclass": pd.cut(AMOUNT, [0, 98, 102, 999], labels=["a", "b", "c"]).astype(str),
}
ROWS = TABLE[-200:]


def train(name, target="number", columns=TABLE.columns, **options):
    return tuner.run(TABLE[columns].assign(y=TARGETS[target]), name, **options).estimator()


def get_output(model, rows, target):
    if target == "number":
        return model.predict(rows)
    labels = model.predict(rows) if target == "multiclass" else [model.positive] * len(rows)
    return model.predict_proba(rows)[np.arange(len(rows)), model.classes_.searchsorted(labels)]


@pytest.mark.parametrize(
    ("name", "target", "params"),
    [
        ("online-linear", "number", {}),
        ("online-linear", "number", {"scale": "pca"}),
        ("blend", "number", {}),
        ("blend", "binary", {}),
        ("online-linear", "multiclass", {}),
        ("linear", "binary", {}),
    ],
)
def test_contributions_add_up_and_find_the_causes(name, target, params, tmp_path):
    model = train(name, target, set=params)
    model.save(tmp_path / "before.tuner")
    explained = model.explain(ROWS)
    assert explained.index.equals(ROWS.index)
    assert_allclose(explained.sum(axis=1), get_output(model, ROWS, target), atol=1e-9)
    magnitudes = explained.drop(columns="baseline").abs().mean()
    assert magnitudes[EFFECTS.columns].min() > 2 * magnitudes.drop(EFFECTS.columns).max()
    if target == "number":
        errors = explained[EFFECTS.columns] - EFFECTS[-200:]
        assert (np.sqrt(np.square(errors).mean()) < 0.35 * EFFECTS.std()).all()
    # A row's explanation depends neither on the other rows nor on earlier explanations.
    assert_allclose(model.explain(ROWS.iloc[7].to_dict()), explained[7:8], atol=1e-5)
    assert_array_equal(
        tuner.load(tmp_path / "before.tuner").explain(ROWS[:9]), model.explain(ROWS[:9])
    )


def compute_exact_values(predict, row, references):
    values, orders = np.zeros(len(row)), [*permutations(range(len(row)))]
    for order in orders:
        mixed = references.copy()
        for column in order:
            before = predict(mixed).mean()
            mixed[:, column] = row[column]
            values[column] += (predict(mixed).mean() - before) / len(orders)
    return values


@pytest.mark.parametrize("n_columns", [1, 3, 4])
def test_few_columns_get_exact_shapley_values(n_columns):
    X = np.random.default_rng(0).normal(size=(400, n_columns)).astype(np.float32)
    model = tuner.ForestRegressor(n_estimators=5).fit(X, X.prod(axis=1) + X[:, 0])
    expected = compute_exact_values(model.predict, X[0], model.build_explainer().references.X)
    assert_allclose(model.explain(X[:1]).iloc[0, :-1], expected, atol=1e-6)


@given(st.integers(1, 40), st.integers(1, 128))
def test_design_is_exact_for_pairwise_interactions(n_columns, n_background):
    random, design = np.random.default_rng(0), shapley.build_design(n_columns, n_background)
    row, matrix = random.normal(size=n_columns), random.normal(size=(n_columns, n_columns))
    references = random.normal(size=design.reference_weights.shape)

    def predict(X):
        return ((X @ matrix) * X).sum(axis=-1) - row @ matrix @ row

    mixed = np.where(design.members, row, references[design.references])
    values = predict(mixed) @ design.weights - predict(references) @ design.reference_weights
    # For a quadratic form, they equal the integrated gradients.
    expected = (row - references) * ((row + references) / 2 @ (matrix + matrix.T))
    assert_allclose(values, expected.mean(axis=0), atol=1e-9)


def test_late_category_counts_for_its_column():
    model = train("online-linear", columns=["size", "plan", "color"])
    late = TABLE[:600].assign(color=["pink", "red", "green"] * 200)[["size", "plan", "color"]]
    model.partial_fit(late, AMOUNT[:600] + 30 * (late["color"] == "pink"))
    explained = model.explain(late[:1].assign(plan="trial"))
    assert explained["color"].item() > 20 > 3 * abs(explained["plan"].item())


def test_dict_keys_are_the_columns():
    model = tuner.OnlineRegressor(learner=tuner.LinearRegressor())
    records = TABLE[["size", "plan"]].assign(baseline=0.0)[:500].to_dict("records")
    for record, y in zip(records, EFFECTS["size"] + EFFECTS["plan"], strict=False):
        model.learn_one(record, y)
    explained = model.explain([{"size": 1.0, "plan": "paid"}])
    expected = {"size": 2, "plan": 1.5, "baseline": 0, "baseline_": 0}
    assert explained.iloc[0].to_dict() == pytest.approx(expected, abs=0.3)


def test_format_2_model_is_compared_with_an_empty_row():
    model = tuner.load(ROOT / "tests/fixtures/format_2/models/payments-blend-time-delay.tuner")
    empty = dict.fromkeys(model.column_names)
    explained = model.explain([empty, empty | {"amount": 900.0}])
    assert explained["amount"][0] == pytest.approx(0, abs=1e-7)
    assert explained.drop(columns="baseline").iloc[1].abs().idxmax() == "amount"


@given(st.lists(st.integers(0, 400), max_size=6))
def test_background_is_independent_of_chunking(cuts):
    X = np.arange(400, dtype=np.float32)[:, None]
    whole, pieces = BackgroundSample(), BackgroundSample()
    whole.add(Batch(X))
    for part in np.split(X, sorted([*cuts, *range(300, 330)])):
        pieces.add(Batch(part))
    assert_array_equal(pieces.get_rows(1).X, whole.get_rows(1).X)
    assert len(np.unique(whole.get_rows(1).X)) == SAMPLE_ROW_COUNT
