"""A stage raises on rows that do not fit its state, where its kernel would read out of bounds."""

import numpy as np
import pytest

from tests.support.rowwise import build_events
from tuner.ensembles.dwm import DWMSettings
from tuner.ensembles.online import OnlineSettings
from tuner.ensembles.sea import SEASettings
from tuner.features.lags import LabelLags
from tuner.features.moving_average import MovingAverageDeviations
from tuner.learners.base import Context
from tuner.learners.knn.learner import KNNSettings
from tuner.learners.linear.learner import LinearSettings
from tuner.learners.naive_bayes import NaiveBayesSettings
from tuner.learners.trees.forest import ForestSettings
from tuner.learners.trees.tree import TreeSettings

STAGES = {
    "dwm-nb": lambda: DWMSettings(1).build_method(NaiveBayesSettings(), Context()),
    "sea-tree": lambda: SEASettings(20).build_method(TreeSettings(), Context()),
    "knn": lambda: OnlineSettings().build_method(KNNSettings(), Context()),
    "linear": lambda: OnlineSettings().build_method(LinearSettings(), Context()),
    "forest": lambda: OnlineSettings().build_method(ForestSettings(n_estimators=2), Context()),
    "lags": lambda: LabelLags(2, 2, n_hashed=2),
    "moving-average": lambda: MovingAverageDeviations([3], 5),
}


@pytest.mark.parametrize("name", STAGES)
def test_rejects_queries_with_too_few_features(name):
    X = np.random.default_rng(0).normal(size=(40, 4))
    y, stage = X[:, 3] > 0, STAGES[name]()
    stage.predict_and_update(build_events(X, y, X[:0], []), 2)
    stage.predict_and_update(build_events(X[:0], y[:0], X[:1], [0]), 2)
    with pytest.raises(ValueError, match=r"^X(_query)? (has|lacks) "):
        stage.predict_and_update(build_events(X[:0], y[:0], X[:1, :1], [0]), 2)
