import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.naive_bayes import GaussianNB

from tests.support.reference_methods import run_reference_dwm, run_reference_sea
from tests.support.samples import make_drifting_stream, predict_unscaled, run_model
from tuner.core.arrays import as_read_only, iter_slices
from tuner.core.batch import Batch
from tuner.ensembles.dwm import DWMSettings
from tuner.ensembles.sea import SEASettings
from tuner.estimators.model_spec import ModelSpec
from tuner.learners.adapter import CustomSettings
from tuner.learners.base import Context
from tuner.pipeline.classification import Classification
from tuner.pipeline.labels import LabelEncoder
from tuner.pipeline.member import HistorySettings, MemberConfig
from tuner.pipeline.pipeline import Pipeline


class NearestNeighbor(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.X_, self.y_ = X, y
        return self

    def predict(self, X):
        return self.y_[np.square(X[:, None] - self.X_).sum(axis=2).argmin(axis=1)]


def run_pipeline(member_config, X, y, delay=0, variants=()):
    context = Context(n_columns=X.shape[1], probabilities=True)
    pipeline = Pipeline(
        [member_config], context, Classification(LabelEncoder(range(y.max() + 1))), delay, variants
    )
    # Chunk boundaries fall inside batches.
    return [
        pipeline.predict_and_update(Batch(X[rows], y[rows])) for rows in iter_slices(len(y), 47)
    ]


def predict_stream(method, X, y, delay=0):
    chunks = run_pipeline(
        MemberConfig(method, CustomSettings(NearestNeighbor()), HistorySettings()), X, y, delay
    )
    return np.hstack([chunk.values[0] for chunk in chunks])


@given(st.integers(1, 30), st.integers(1, 6), st.integers(2, 4), st.integers(0, 99))
def test_sea_matches_reference(batch_size, ems, n_classes, seed):
    X, y = make_drifting_stream(157, n_classes, seed=seed)
    actual = predict_stream(SEASettings(batch_size, ems), X, y)
    assert (actual == run_reference_sea(NearestNeighbor, X, y, batch_size, ems)).all()


@settings(max_examples=30)
@given(
    batch_size=st.integers(1, 9),
    beta=st.sampled_from([0, 0.5, 0.75]),
    theta=st.sampled_from([0, 0.1, 0.6]),
    period=st.integers(1, 12),
    max_experts=st.integers(1, 5),
    window=st.integers(2, 30),
    delay=st.sampled_from([0, 0, 3, 20]),
)
def test_dwm_matches_reference(delay, **params):
    X, y = make_drifting_stream(113, 3)
    actual = predict_stream(DWMSettings(**params), X, y, delay)
    assert (actual == run_reference_dwm(NearestNeighbor, X, y, **params, delay=delay)).all()


@pytest.mark.parametrize("delay", [0, 13])
def test_dwm_with_incremental_experts(delay):
    X, y = make_drifting_stream(400)
    params = {"batch_size": 20, "beta": 0.5, "theta": 0.1, "period": 45, "max_experts": 4}
    actual = predict_unscaled(X, y, "dwm-nb", params, label_delay=delay)
    assert (actual == run_reference_dwm(GaussianNB, X, y, **params, window=400, delay=delay)).all()


@pytest.mark.parametrize("name", ["sea-svm", "sea-srbm", "sea-tree"])
def test_variant_matches_a_separate_model(name):
    X, y = map(as_read_only, make_drifting_stream(400, 3))
    params = {"batch_size": 10, "gamma": 2.0, "layers": "12x6", "epochs": 2, "cg_iterations": 5}

    def predict_variants(ems, *others):
        (member_config,) = ModelSpec(name).build_member_configs(params | {"ems": ems})
        chunks = run_pipeline(member_config, X, y, variants=[{"ems": size} for size in others])
        return np.hstack([np.dstack([chunk.values, chunk.probabilities]) for chunk in chunks])

    together = predict_variants(4, 1, 9)
    assert (
        together == np.vstack([predict_variants(4), predict_variants(1), predict_variants(9)])
    ).all()
    assert (together[0] != together[2]).any()


def test_ensemble_never_exceeds_ems_members():
    lifespans = run_model(
        make_drifting_stream(400), "sea-nb", {"batch_size": 10, "ems": 3}, trace=True
    ).trace.lifespans
    member_counts = [sum(first <= row <= last for first, last in lifespans) for row in range(400)]
    assert member_counts[:20] == [0] * 20
    assert set(member_counts[40:]) == {3}
    assert len(lifespans) > 5
