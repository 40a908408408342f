"""The estimator checks of scikit-learn and River."""

import itertools
from functools import partial

import pytest
import river.checks
from sklearn.utils.estimator_checks import check_estimator

import tuner

# Weights are relative, and a stream's order matters, so a weight is no count of shuffled copies.
EXPECTED_FAILURES = {"check_sample_weight_equivalence_on_dense_data": "Weights are not counts."}
RIVER_ROW_COUNT = 60


@pytest.mark.parametrize(
    "estimator",
    [
        tuner.SVM(gamma=0.5),
        tuner.NaiveBayes(),
        tuner.Tree(),
        tuner.MLP(),
        tuner.Linear(),
        tuner.KNN(),
        tuner.SEA(tuner.SVM(gamma=0.5)),
        tuner.DWM(tuner.NaiveBayes()),
        tuner.GradualForgetting(tuner.Tree()),
        tuner.LinearRegressor(),
        tuner.TreeRegressor(),
        tuner.OnlineRegressor(tuner.Linear()),
        tuner.GradualForgettingRegressor(tuner.Tree()),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore")
def test_passes_scikit_learn_checks(estimator):
    check_estimator(estimator, expected_failed_checks=EXPECTED_FAILURES)


@pytest.mark.parametrize(
    "model",
    [
        tuner.Online(tuner.Linear()),
        tuner.SEA(tuner.Tree(), batch_size=20),
        tuner.OnlineRegressor(tuner.Linear()),
    ],
    ids=repr,
)
def test_passes_river_checks(model):
    """This is `river.checks.check_estimator`, on the first rows of each of its data sets."""
    for check in river.checks.yield_checks(model):
        if check.__name__ not in model._unit_test_skips():
            if isinstance(check, partial):
                rows = list(itertools.islice(check.keywords["dataset"], RIVER_ROW_COUNT))
                check = partial(check, dataset=rows)
            check(model.clone())
