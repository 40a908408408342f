import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

import tuner
from tests.support.reference_methods import run_reference_forgetting
from tests.support.samples import make_drifting_stream, predict_unscaled
from tuner.core.arrays import as_read_only
from tuner.learners.svm import learner
from tuner.learners.svm.rbf_kernel import compute_rbf_kernel, pack_batch


def compute_kernel_matrix(stored, queries, gamma):
    rows, panels = pack_batch(as_read_only(stored))[0], pack_batch(as_read_only(queries))[1]
    blocks = [np.empty((len(stored), panels.shape[2]), np.float32) for _ in panels]
    for panel, block in zip(panels, blocks, strict=True):
        compute_rbf_kernel(rows, panel, gamma, block, np.empty(len(block), np.int64))
    return np.hstack(blocks)[:, : len(queries)]


@given(
    st.integers(1, 150), st.sampled_from([1, 7, 900]), st.sampled_from([0, 1e4]), st.floats(0, 1)
)
def test_rbf_kernel_matches_definition_at_any_batch_size(n_rows, n_features, offset, density):
    rng = np.random.default_rng(n_rows)
    X = rng.random((n_rows + 5, n_features)) * (rng.random((n_rows + 5, n_features)) < density)
    X = (X + offset).astype(np.float32)
    gamma = 3 / n_features
    actual = compute_kernel_matrix(X[:5], X[5:], gamma)
    assert actual == pytest.approx(np.exp(-gamma * cdist(X[:5], X[5:], "sqeuclidean")), abs=2e-5)
    assert (compute_kernel_matrix(X[:5], X[-1:], gamma)[:, 0] == actual[:, -1]).all()


@pytest.mark.parametrize("max_gram_rows", [12_000, 10])
@pytest.mark.parametrize(
    ("n_classes", "C", "gamma"), [(2, 1, 2), (2, 300, 8), (2, 0.01, 1), (6, 5, 3)]
)
def test_predictions_match_svc(n_classes, C, gamma, max_gram_rows, monkeypatch):
    monkeypatch.setattr(learner, "MAX_GRAM_ROWS", max_gram_rows)
    X, y = make_drifting_stream(1400, n_classes)
    X, y = X[::-1], -y[::-1]  # Labels that do not appear in their sorted order.
    actual = tuner.SVM(C=C, gamma=gamma).fit(X[500:900], y[500:900]).predict(X)
    assert np.mean(actual == SVC(C=C, gamma=gamma).fit(X[500:900], y[500:900]).predict(X)) > 0.995


@pytest.mark.parametrize("max_gram_rows", [12_000, 10])
@pytest.mark.parametrize(
    ("n_classes", "batch_size", "window"), [(2, 1, 30), (2, 70, 100), (4, 7, 90)]
)
def test_warm_started_solution_matches_refitting(
    n_classes, batch_size, window, max_gram_rows, monkeypatch
):
    monkeypatch.setattr(learner, "MAX_GRAM_ROWS", max_gram_rows)
    X, y = make_drifting_stream(400, n_classes)
    params = {"batch_size": batch_size, "window": window, "forgetting": 0.8}
    actual = predict_unscaled(X, y, "gf-svm", params | {"C": 3, "gamma": 2})
    assert (
        np.mean(actual == run_reference_forgetting(lambda: SVC(C=3, gamma=2), X, y, **params))
        > 0.99
    )


def test_duplicate_rows_with_conflicting_labels_predict_majority():
    model = tuner.SVM(C=1e6).fit(np.ones((9, 2)), list("aababaaba"))
    assert model.predict([[1, 1]]).tolist() == ["a"]
