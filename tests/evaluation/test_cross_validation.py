import numpy as np
import pytest
from sklearn.model_selection import cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from tests.support.samples import make_drifting_stream, run_model
from tuner.evaluation.splits import ValidationScheme


@pytest.mark.parametrize("scheme", ["5-fold", "loo"])
@pytest.mark.parametrize(
    ("name", "params", "twin"),
    [("svm", {"C": 2, "gamma": 0.5}, SVC(C=2, gamma=0.5)), ("nb", {}, GaussianNB())],
)
def test_scaling_is_fitted_inside_each_fold(scheme, name, params, twin):
    X, y = make_drifting_stream(120, 3)
    X[::17] *= 6  # Outliers, so that each fold scales differently.
    result = run_model((X, 7 - y), name, params, validation=scheme)
    pipeline = make_pipeline(StandardScaler(), twin)
    splits = list(ValidationScheme.parse(scheme).make_splits(y[:80], seed=0))
    expected = cross_val_predict(pipeline, X[:80], 7 - y[:80], cv=splits)
    assert result.searched == pytest.approx(np.mean(expected == 7 - y[:80]))
    assert result.held_out == pytest.approx(
        pipeline.fit(X[:80], 7 - y[:80]).score(X[80:], 7 - y[80:])
    )
    assert (result.estimator().predict(X) == pipeline.fit(X, 7 - y).predict(X)).all()
