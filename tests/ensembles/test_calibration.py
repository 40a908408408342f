import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_auc_score

import tuner
from tuner.core.arrays import as_read_only
from tuner.core.stages import EventBatch
from tuner.ensembles.calibration import Calibrator, build_calibrator_inputs


def make_imbalanced_data(n_rows):
    """Return rows with duplicate columns, which mislead naive Bayes, and true probabilities."""
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, 2)).repeat(3, axis=1)
    true_probabilities = 1 / (1 + np.exp(3 - 1.5 * X[:, 0] - X[:, 3]))
    return X, (random.random(n_rows) < true_probabilities).astype(int), true_probabilities


@pytest.mark.parametrize(
    "model",
    [
        tuner.SEA(tuner.SVM(gamma=0.05), batch_size=300),
        tuner.DWM(tuner.NaiveBayes()),
        tuner.GradualForgetting(tuner.Tree(min_samples_leaf=20), batch_size=500, window=3000),
        tuner.SVM(gamma=0.05, C=1),
        tuner.NaiveBayes(),
        tuner.Online(tuner.Linear()),
        tuner.Online(tuner.KNN()),
        tuner.Online(tuner.Forest()),
        tuner.Linear(),
        tuner.Boost(),
    ],
    ids=repr,
)
def test_probabilities_are_calibrated_and_rank_rows(model):
    X, y, true_probabilities = make_imbalanced_data(14_000)
    probabilities = model.fit(X[:6000], y[:6000]).predict_proba(X[6000:])[:, 1]
    observed, predicted = calibration_curve(y[6000:], probabilities, n_bins=10, strategy="quantile")
    assert np.abs(observed - predicted).mean() < 0.05
    assert (
        roc_auc_score(y[6000:], probabilities)
        > roc_auc_score(y[6000:], true_probabilities[6000:]) - 0.12
    )


def test_stacking_weights_track_the_currently_accurate_model():
    random = np.random.default_rng(0)
    y = random.integers(3, size=3000, dtype=np.int32)
    informative, noise = (
        np.eye(3)[y] * 0.7 + 0.1,
        np.eye(3)[random.integers(3, size=3000)] * 0.7 + 0.1,
    )
    is_early = (np.arange(3000) < 1500)[:, None]
    inputs = build_calibrator_inputs(
        np.array([np.where(is_early, informative, noise), np.where(is_early, noise, informative)])
    )
    calibrator = Calibrator(2, adaptation=1e-3)
    probabilities = calibrator.predict_and_update(
        EventBatch(*map(as_read_only, (inputs, y, inputs, np.arange(3000)))), 3
    )
    is_correct = probabilities.argmax(axis=1) == y
    assert is_correct[100:1500].all()
    assert is_correct[1800:].mean() > 0.99


def test_probabilities_follow_sample_weights():
    y = np.arange(3000, dtype=np.int32) % 3
    inputs, weights = np.full((3000, 3), 1 / 3, np.float32), np.array([0.6, 2.4, 0.0])[y]
    events = EventBatch(*map(as_read_only, (inputs, y, inputs, np.arange(3000))), None, weights)
    probabilities = Calibrator(1).predict_and_update(events, 3)
    assert probabilities[-1] == pytest.approx([0.2, 0.8, 0.0], abs=0.01)


def test_shrinkage_holds_the_weights_near_equal():
    random = np.random.default_rng(0)
    y = random.integers(2, size=300, dtype=np.int32)
    informative, noise = 0.3 + 0.4 * np.eye(2)[y], random.dirichlet([5, 5], len(y))
    X = as_read_only(build_calibrator_inputs(np.array([informative, noise])))
    events = EventBatch(X, as_read_only(y), X, as_read_only(np.arange(len(y))))
    differences = []
    for shrinkage in (1.0, 1e4):
        calibrator = Calibrator(2, shrinkage=shrinkage)
        calibrator.predict_and_update(events, 2)
        differences.append(np.ptp(calibrator.compute_logit_terms(np.ones((2, 1, 1)))))
    assert differences[1] < 0.1 * differences[0]
