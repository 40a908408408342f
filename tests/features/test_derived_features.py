import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit

import tuner
from tests.support.orders import make_orders
from tuner.core.arrays import as_read_only
from tuner.core.stages import EventBatch
from tuner.datasets.source import open_stream
from tuner.features import layout
from tuner.features.derived import DerivedFeatures
from tuner.features.encoding import Encoding
from tuner.features.layout import FeatureBlock

ORDERS = make_orders(1500, 320)
# Entities are for stream models only, and would substitute for the other features.
SWITCHES = tuple(name for name in layout.SWITCHES if name != "entities")
ALL_ON = dict.fromkeys(SWITCHES, "on")
BLOCKS = [
    FeatureBlock("many_values", "values", 1, 2),
    FeatureBlock("codes", "one-hot", 2, 4),
    FeatureBlock("text", "words", 4, 7),
]


def make_rows(seed, n_rows, n_classes):
    rng = np.random.default_rng(seed)
    X = rng.integers(1, [9, 900, 2, 2, 5, 5, 5], (n_rows, 7)).astype(np.float32)
    X[rng.random(n_rows) < 0.3, -1] = 0
    return X, rng.integers(0, n_classes, n_rows, np.int32)


def run_stage(stage, X_train, y, X_query, label_counts):
    return stage.predict_and_update(
        EventBatch(*map(as_read_only, (X_train, y, X_query, label_counts))), 0
    )


def compute_reference_encoding(X, y, row, width, half_life):
    weights = 0.5 ** (np.arange(len(y))[::-1] / half_life)
    is_class = (y[:, None] % width == np.arange(width))[:, int(width == 2) :]
    prior = (weights @ is_class + 0.5) / (weights.sum() + 1)
    strength = np.minimum(1 / (prior * (1 - prior)), 100)

    def compute_log_odds_ratio(matches):
        match_weights = weights * matches
        return logit(
            (match_weights @ is_class + strength * prior) / (match_weights.sum() + strength)
        ) - logit(prior)

    same = X[:, 1] == row[1]
    words = np.array(
        [compute_log_odds_ratio((X[:, 4:] == word).sum(axis=1)) for word in row[4:] if word]
    )
    strongest = np.take_along_axis(words, np.abs(words).argmax(axis=0)[None], 0)[0]
    count = np.log1p(weights @ same) / 4
    return [
        *compute_log_odds_ratio(same),
        count,
        *words.sum(axis=0) / len(words) ** 0.5,
        *strongest,
    ]


@settings(max_examples=10)
@given(seed=st.integers(0, 99), width=st.integers(2, 3), split=st.integers(0, 500))
def test_target_encoding_matches_reference_for_any_chunking(seed, width, split):
    (X, y), label_counts = make_rows(seed, 500, 4), np.maximum(np.arange(500) - 7, 0)
    stage, chunked_stage = (DerivedFeatures(BLOCKS, SWITCHES, False, width, 90) for _ in range(2))
    unchunked = run_stage(stage, X, y, X, label_counts)
    for i in range(0, 500, 23):
        expected = compute_reference_encoding(
            X[: label_counts[i]], y[: label_counts[i]], X[i], width, 90
        )
        assert_allclose(unchunked[i, 3:], expected, atol=1e-5)
    n_learned = max(0, split - 7)
    first = run_stage(chunked_stage, X[:n_learned], y[:n_learned], X[:split], label_counts[:split])
    chunked_stage = pickle.loads(pickle.dumps(chunked_stage))
    rest = run_stage(
        chunked_stage, X[n_learned:], y[n_learned:], X[split:], label_counts[split:] - n_learned
    )
    assert_array_equal(np.vstack([first, rest]), unchunked)


def test_drops_disabled_blocks_and_moves_hashed_features_last():
    X = make_rows(0, 5, 2)[0]
    stage = DerivedFeatures(BLOCKS, ["codes", "many_values"], accepts_hashed=True)
    assert_array_equal(stage.transform(X), X[:, [0, 2, 3, 1]])
    assert (stage.n_columns, stage.n_keys, stage.categories) == (4, 1, ((1, 3),))
    assert_array_equal(DerivedFeatures(BLOCKS, [], accepts_hashed=False).transform(X), X[:, :1])


def test_cross_fit_does_not_leak_the_rows_label():
    X, y = make_rows(0, 300, 2)
    flipped = np.r_[1 - y[:1], y[1:]]
    one, other = (
        DerivedFeatures(BLOCKS, SWITCHES, False).cross_fit(X, z, None, 0) for z in (y, flipped)
    )
    assert_array_equal(one[0], other[0])
    assert (one != other).any()


@pytest.mark.parametrize(
    ("days", "cycles"),
    [(1, ()), (5, ("hour",)), (30, ("hour", "weekday")), (600, ("hour", "weekday", "month"))],
)
def test_calendar_cycles_depend_on_the_time_span(days, cycles):
    times = pd.date_range("2024", pd.Timestamp("2024") + pd.Timedelta(days=days), len(ORDERS))
    assert open_stream(ORDERS.assign(placed_at=times)).columns[1].cycles == cycles


def test_held_out_rows_do_not_affect_the_encoding():
    other = make_orders(1500, 900, seed=1).assign(
        placed_at=ORDERS["placed_at"], depot=np.arange(1500)
    )
    changed = pd.concat([ORDERS[:1000], other[1000:].assign(note="a b c d e f g h i j k")])
    assert Encoding.from_stream(open_stream(changed), "pca") == Encoding.from_stream(
        open_stream(ORDERS), "pca"
    )


def test_age_is_relative_to_the_rows_timestamp():
    encoding = Encoding.from_stream(open_stream(ORDERS, entity="none"), "standard")
    row, later = ORDERS.iloc[0].to_dict(), pd.Timedelta(days=700)
    moved = row | {"placed_at": row["placed_at"] + later}
    rows = [row, moved | {"joined": row["joined"] + later}, moved, row | {"joined": None}]
    ages, is_missing = encoding.transform(rows)[:, -2:].T
    assert ages[0] == pytest.approx(ages[1])
    assert (ages[2] > ages[0], is_missing.tolist()) == (True, [0, 0, 0, 1])


@pytest.mark.parametrize("model", ["online-linear", "nb"])
def test_each_optional_feature_improves_the_score(model):
    def compute_score(**changes):
        params = ALL_ON | changes
        return tuner.run(stream, model, set=params, metric="roc-auc").searched

    stream = open_stream(make_orders(4500, 250), entity="none")
    full_score = compute_score()
    assert all(compute_score(**{switch: "off"}) < full_score - 0.01 for switch in SWITCHES)


def test_model_has_only_the_switches_that_apply_to_its_data():
    assert tuner.run(ORDERS, "gf-nb").params.items() >= ALL_ON.items()
    params = tuner.run(ORDERS[["total", "region", "returned"]], "gf-nb").params
    assert not params.keys() & {*SWITCHES, "rate_half_life"}


@pytest.mark.parametrize("model", ["online-linear", "gf-nb", "nb"])
def test_learns_from_a_text_only_table(model):
    for state in ("on", "off"):
        run = tuner.run(ORDERS[["note", "returned"]], model, set={"text": state}, metric="roc-auc")
        assert (run.searched > 0.6) == (state == "on")


@pytest.mark.parametrize("model", ["online-linear", "gf-nb"])
def test_pending_label_does_not_affect_predictions(model):
    flipped = ORDERS.assign(returned=ORDERS["returned"] ^ (ORDERS.index >= 700))
    one, other = (tuner.run(t, model, label_delay="3d").probabilities for t in (ORDERS, flipped))
    n_before = (ORDERS["placed_at"] < ORDERS["placed_at"][700] + pd.Timedelta("3D")).sum()
    assert_array_equal(one[:n_before], other[:n_before])
    assert (np.asarray(one)[n_before:] != np.asarray(other)[n_before:]).any()


@pytest.mark.parametrize("model", ["online-linear", "gf-nb"])
def test_loaded_model_reproduces_the_run_row_by_row(model, tmp_path):
    run = tuner.run(ORDERS, model, label_delay="3d")
    rows = ORDERS.astype({"placed_at": "str", "joined": "str"}).to_dict("records")
    due = ORDERS["placed_at"].searchsorted(ORDERS["placed_at"] - pd.Timedelta("3D"), "right")
    labels, n_learned = ORDERS["returned"].tolist(), due[1400]
    run.estimator().fit(rows[:n_learned], labels[:n_learned]).save(tmp_path / "model")
    loaded = tuner.load(tmp_path / "model")
    for i in range(1400, 1500):
        for index in range(n_learned, n_learned := due[i]):
            loaded.partial_fit(rows[index], [labels[index]])
        assert_array_equal(loaded.predict_proba(rows[i])[0], np.asarray(run.probabilities)[i])
