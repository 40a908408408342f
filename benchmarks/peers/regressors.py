"""River's and CapyMOA's stream regressors, as functions that predict or learn a row by index."""

from functools import partial

import capymoa.regressor
from capymoa.stream import NumpyStream
from river import forest, linear_model, neighbors, rules, tree

RIVER_MODELS = {
    "linear": linear_model.LinearRegression,
    "kNN": neighbors.KNNRegressor,
    "Hoeffding adaptive tree": partial(tree.HoeffdingAdaptiveTreeRegressor, seed=0),
    "AMRules": rules.AMRules,
    "adaptive random forest": partial(forest.ARFRegressor, seed=0),
}
CAPYMOA_MODELS = {
    "kNN": capymoa.regressor.KNNRegressor,
    "FIMT-DD": capymoa.regressor.FIMTDD,
    "adaptive random forest": capymoa.regressor.AdaptiveRandomForestRegressor,
    "SOKNL": capymoa.regressor.SOKNL,
    "gradient boosting": capymoa.regressor.StreamingGradientBoostedRegression,
}


def iter_peers(X, y):
    """Yield each name and (predict, learn). Rows are converted here, outside the timed calls."""
    rows, labels = [dict(enumerate(row)) for row in X.tolist()], y.tolist()
    for name, build_model in RIVER_MODELS.items():
        yield f"River {name}", _bind_river(build_model(), rows, labels)
    source = NumpyStream(X, y, target_type="numeric")
    examples = [instance.java_instance for instance in source]
    for name, build_model in CAPYMOA_MODELS.items():
        yield f"CapyMOA {name}", _bind_moa(build_model(source.get_schema()).moa_learner, examples)


def _bind_river(model, rows, labels):
    return lambda i: model.predict_one(rows[i]), lambda i: model.learn_one(rows[i], labels[i])


def _bind_moa(learner, examples):
    """Call Java directly, which is faster than CapyMOA's wrapper."""

    def predict(index):
        return next(iter(learner.getVotesForInstance(examples[index]) or ()), 0.0)

    return predict, lambda index: learner.trainOnInstance(examples[index])
