import numpy as np
import pytest
from river import linear_model, optim, tree
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import tuner
from tests.support.samples import make_drifting_stream

X, y = make_drifting_stream(200)


def test_sets_nested_parameters():
    model = clone(tuner.SEA(tuner.SRBM(layers="9"), ems=3)).set_params(learner__epochs=2)
    assert repr(model) == "SEA(ems=3, learner=SRBM(epochs=2, layers='9'))"


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (tuner.SEA(ems=0), "ems=0 is not valid"),
        (tuner.SEA(tuner.SVM(C=float("nan"))), "C=nan is not valid"),
        (tuner.SRBM(layers="10xx3"), "as in 1000x500"),
        (tuner.MLP(activation="tan"), "Did you mean 'tanh'"),
        (tuner.GradualForgetting(window=5), "below batch_size"),
        (tuner.DWM("svm"), "not a classifier"),
    ],
)
def test_rejects_invalid_parameters(model, message):
    with pytest.raises(tuner.InputError, match=message):
        model.fit(X, y)


def test_invalid_rows_raise_and_leave_state_unchanged():
    model = tuner.SEA(tuner.SVM(gamma=2)).partial_fit(X[:90], y[:90])
    before = model.predict_proba(X)
    for rows, labels, message in [
        (X[:, :2], y, "features"),
        (np.full_like(X, np.nan), y, "NaN"),
        (X, y[:5], "y has 5"),
        (X, y.astype(str), "mix text and numbers"),
        (X, np.where(y, np.nan, 0), "missing"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(rows, labels)
    assert (model.predict_proba(X) == before).all()


def test_partial_first_batch_is_not_fitted():
    with pytest.raises(NotFittedError, match="5 rows of its first batch of 40"):
        tuner.SEA().partial_fit(X[:5], y[:5]).predict(X)


def test_pending_rows_are_copied():
    rows = X[:100].copy()
    model = tuner.GradualForgetting(tuner.SVM(gamma=2)).partial_fit(rows, y[:100])
    rows[:] = 0
    expected = clone(model).partial_fit(X, y).predict(X)
    assert (model.partial_fit(X[100:], y[100:]).predict(X) == expected).all()


@pytest.mark.parametrize("method", [tuner.SEA, tuner.DWM, tuner.GradualForgetting])
@pytest.mark.parametrize(
    "learner", [LogisticRegression(alpha=0.01), KNeighborsClassifier(3)], ids=repr
)
def test_accepts_external_classifier_as_learner(method, learner):
    assert method(learner, batch_size=20).fit(X[:80], y[:80]).score(X[80:100], y[80:100]) > 0.8


def test_river_wrapper_matches_wrapped_classifier():
    alone = tree.HoeffdingTreeClassifier(grace_period=20)
    model_under_test = tuner.River(alone).fit(X, y)
    rows = [dict(enumerate(row)) for row in X.tolist()]
    for row, label in zip(rows, y.tolist(), strict=True):
        alone.learn_one(row, label)
    assert model_under_test.predict(X).tolist() == [alone.predict_one(row) for row in rows]


@pytest.mark.parametrize("labels", [(0, 1), ("no", "yes")])
def test_external_estimator_gets_original_labels(labels):
    text_labels = np.array(labels)[1 - y]  # The second label comes first.
    weighted = LogisticRegression(class_weight={labels[0]: 1, labels[1]: 20})
    model_under_test = tuner.GradualForgetting(weighted, batch_size=200, forgetting=0).fit(
        X, text_labels
    )
    assert (model_under_test.predict(X) == weighted.fit(X, text_labels).predict(X)).all()


@pytest.mark.parametrize(("labels", "positive"), [((0, 1), None), (("no", "yes"), "yes")])
def test_river_model_gets_the_positive_class(labels, positive):
    alone = linear_model.LogisticRegression(loss=optim.losses.Log(weight_pos=20))
    model_under_test = tuner.River(alone, positive=positive).fit(X, np.array(labels)[1 - y])
    rows = [dict(enumerate(row)) for row in X.tolist()]
    for row, label in zip(rows, (y == 0).tolist(), strict=True):
        alone.learn_one(row, label)
    assert model_under_test.predict(X).tolist() == [labels[alone.predict_one(row)] for row in rows]


def test_declared_classes_define_probability_columns():
    model = tuner.SEA(batch_size=10).partial_fit(X[:10], [7] * 10, classes=[9, 3, 7])
    assert model.classes_.tolist() == [3, 7, 9]
    assert model.predict_proba(X[:1]).tolist() == [[0, 1, 0]]
    assert model.partial_fit(X[:10], [3] * 10).predict_proba(X[:1]).shape == (1, 3)


def test_label_lags_capture_autocorrelated_labels():
    spells = np.arange(200) // 20 % 2
    model = tuner.GradualForgetting(tuner.NaiveBayes(), batch_size=10, label_lags=1)
    assert set(model.fit(X[:190], spells[:190]).predict(X)) == {1}
    assert set(model.fit(X[:170], spells[:170]).predict(X)) == {0}
