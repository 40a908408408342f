import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import CategoricalNB, GaussianNB

import tuner
from tests.support.reference_methods import run_reference_forgetting
from tests.support.samples import make_drifting_stream, predict_unscaled
from tuner.core.batch import Batch
from tuner.features.encoding import Encoding


def predict_scores(model, X):
    """Return the uncalibrated scores, with columns in sorted label order."""
    raw = model.model_.predict(Batch(X.astype(np.float32))).scores[0]
    return model.task.labels.sort_columns(raw)


@pytest.mark.parametrize("n_features", [3, 400])
def test_matches_gaussian_nb(n_features):
    X, y = make_drifting_stream(500, 3, n_features)
    X *= 100
    actual, reference = tuner.NaiveBayes().fit(X, y), GaussianNB().fit(X.astype(float), y)
    assert (actual.predict(X) == reference.predict(X)).all()
    assert predict_scores(actual, X) == pytest.approx(
        reference.predict_proba(X.astype(float)), abs=1e-6
    )


def test_applies_sample_weights():
    X, y = make_drifting_stream(400, 3)
    params = {"batch_size": 50, "window": 150, "forgetting": 0.9}
    assert (
        predict_unscaled(X, y, "gf-nb", params)
        == run_reference_forgetting(GaussianNB, X, y, **params)
    ).all()


def test_matches_categorical_nb():
    random = np.random.default_rng(0)
    codes = random.integers(3, size=(200, 2))
    y = (codes.sum(axis=1) + random.integers(2, size=200)) > 2
    table = pd.DataFrame(np.array(["red", "green", "blue"])[codes], columns=["a", "b"])
    encoding = Encoding.fit(table, "standard", warm_up_end=200, search_end=200)
    actual = predict_scores(
        tuner.NaiveBayes(encoding=encoding).fit(table, y), encoding.transform(table)
    )
    assert actual == pytest.approx(CategoricalNB().fit(codes, y).predict_proba(codes))
