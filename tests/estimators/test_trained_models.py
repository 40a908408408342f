"""What a trained model accepts: labels, parameters and timestamps."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import tuner
from tests.support.samples import make_sales_table

TABLE = make_sales_table(400)
FIRST, LATER = TABLE[:300], TABLE[300:]
LEARNING_METHODS = {
    "learn": lambda model, rows: tuner.learn(model, rows),
    "partial_fit": lambda model, rows: model.partial_fit(rows, rows.churned),
    "learn_one": lambda model, rows: [
        model.learn_one(row, row["churned"]) for row in rows.to_dict("records")
    ],
}


@pytest.fixture
def model():
    options = {"target": "churned", "metric": "accuracy", "set": {"threshold": 0.3}}
    return tuner.run(FIRST, "online-linear", **options).estimator()


@pytest.mark.parametrize("learn", LEARNING_METHODS.values(), ids=LEARNING_METHODS)
def test_labels_are_matched_and_unknown_ones_refused(model, learn):
    expected = pickle.loads(pickle.dumps(model)).partial_fit(LATER[:50], LATER.churned[:50])
    learn(model, LATER[:50].assign(churned=" " + LATER.churned[:50].str.upper()))
    with pytest.raises(tuner.InputError, match="'pending' in data row 1 is not one of"):
        learn(model, LATER[50:].assign(churned="pending"))
    assert model.classes_.tolist() == ["no", "yes"]
    assert_array_equal(model.predict_proba(LATER[50:]), expected.predict_proba(LATER[50:]))


def test_named_class_is_accepted(model):
    rows = LATER.assign(churned=np.resize(["paused", "closed"], len(LATER)))
    with pytest.raises(tuner.InputError, match=r"'closed' in data row 2 .* new_class"):
        tuner.learn(model, rows, new_class="paused")
    assert tuner.learn(model, rows[:50:2], new_class="paused").new_labels == ["paused"]
    model.partial_fit(rows[50:], rows.churned[50:], classes=["closed"])
    assert model.classes_.tolist() == ["closed", "no", "paused", "yes"]


def test_untrained_export_accepts_only_the_classes_it_was_tuned_on(model):
    untrained = clone(model)
    LEARNING_METHODS["learn_one"](untrained, FIRST[:40])
    assert untrained.classes_.tolist() == ["no", "yes"]
    with pytest.raises(tuner.InputError, match="pending"):
        untrained.learn_one(FIRST.iloc[40].to_dict(), "pending")


def test_threshold_takes_effect_on_a_trained_model(model, tmp_path):
    probabilities = model.predict_proba(LATER)[:, model.classes_.tolist().index(model.positive)]
    model.set_params(threshold=0.8).save(tmp_path / "model.tuner")
    for one in (model, tuner.load(tmp_path / "model.tuner")):
        assert_array_equal(one.predict(LATER) == model.positive, probabilities >= 0.8)
    with pytest.raises(tuner.InputError, match="threshold=2"):
        model.set_params(threshold=2)
    with pytest.raises(tuner.InputError, match="maybe"):
        model.set_params(positive="maybe")


def test_other_parameters_need_a_new_fit(model):
    expected = model.predict(LATER)
    model.set_params(label_delay=5)
    with pytest.raises(tuner.InputError, match="restore label_delay=0"):
        model.partial_fit(LATER, LATER.churned)
    assert_array_equal(model.set_params(label_delay=0).predict(LATER), expected)
    assert model.set_params(label_delay=5).fit(FIRST, FIRST.churned).model_.clock.delay == 5


@pytest.mark.parametrize(
    "estimator",
    [
        tuner.SEA(tuner.NaiveBayes(threshold=0.2)),
        tuner.Blend([tuner.Online(tuner.Linear(), label_delay=3)]),
    ],
)
def test_parameter_without_effect_on_an_inner_estimator_is_refused(estimator):
    with pytest.raises(tuner.InputError, match="has no effect"):
        estimator.fit([[0.0], [1.0]], [0, 1])


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_rows_are_learned_in_time_order(model, method):
    forward, backward = (
        getattr(clone(model), method)(rows, rows.churned) for rows in (FIRST, FIRST[::-1])
    )
    assert_array_equal(backward.predict_proba(LATER), forward.predict_proba(LATER))


@pytest.mark.parametrize("learn", LEARNING_METHODS.values(), ids=LEARNING_METHODS)
def test_far_future_timestamp_is_refused(model, learn):
    with pytest.raises(tuner.InputError, match="2099"):
        learn(model, LATER[:1].assign(day=str(pd.Timestamp("2099-01-01"))))
    assert model.status().rows == len(FIRST)
