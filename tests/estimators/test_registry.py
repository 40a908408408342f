from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pytest
from annotated_types import Ge, doc

import tuner
from tests.support.samples import make_drifting_stream
from tuner.estimators import estimators, registry
from tuner.estimators.model_spec import ModelSpec
from tuner.learners.base import Cost, Learner, LearnerSettings
from tuner.learners.recent import RecentRows
from tuner.learners.settings import make_log_range


@pytest.fixture
def registered_learner(restore_registry):
    """Defined here, the classes reach a worker by value, as a notebook's would."""

    class Centroids(Learner):
        def __init__(self, window, context):
            self._window, self._recent = window, RecentRows(context.window)

        def observe(self, rows, y):
            self._recent.add(rows, y)

        def train(self, n_rows, weights=None, previous=None):
            X, y = self._recent.get_latest(min(n_rows, self._window))
            return np.unique(y), np.array([X[y == codes].mean(axis=0) for codes in np.unique(y)])

        def predict(self, experts, rows):
            gaps = [np.square(rows[:, None] - means).sum(axis=2) for _, means in experts]
            return np.array(
                [codes[gap.argmin(axis=1)] for (codes, _), gap in zip(experts, gaps, strict=True)]
            )

    @dataclass(eq=False, repr=False)
    class NearestMeanSettings(LearnerSettings):
        name = "nearest-mean"
        description = "the nearest class mean"

        window: Annotated[int, Ge(1), doc("The latest rows that count.")] = 300

        @classmethod
        def ranges(cls, profile, method):
            return {"window": make_log_range(50, profile.rows)}

        def learner(self, context):
            return Centroids(self.window, context)

        def cost(self, shape, batch_size, train_rows):
            return Cost(0, 1e-4, 0, 1e-5, 1e3, 1e5)

    registry.register(NearestMeanSettings)
    return NearestMeanSettings


@pytest.mark.usefixtures("ray", "registered_learner")
def test_searches_registered_learner_under_each_method(sqlite):
    names = [f"{method}-nearest-mean" for method in registry.METHODS]
    X, y = make_drifting_stream(400)
    result = tuner.optimize((X, y), names, trials=3, set={"batch_size": 20}, storage=sqlite)
    assert [study.model for study in result.studies] == names
    assert all(study.held_out > 0.7 for study in result.studies)
    assert result.estimator().fit(X, y).score(X[-50:], y[-50:]) > 0.7
    assert type(result.estimator().learner).__name__ == "NearestMean"


@pytest.mark.usefixtures("registered_learner")
def test_saves_registered_learner_without_pickle(tmp_path):
    X, y = make_drifting_stream(100)
    model = tuner.SEA(estimators.NearestMean(), batch_size=20).fit(X, y)
    model.save(path := tmp_path / "model")
    assert (tuner.load(path, allow_pickle=False).predict(X) == model.predict(X)).all()
    for name in [name for name in registry.MODELS if name.endswith("nearest-mean")]:
        del registry.MODELS[name]
    with pytest.raises(tuner.InputError, match=r"learner 'nearest-mean'.*tuner\.register"):
        tuner.load(path)


@pytest.mark.usefixtures("registered_learner")
def test_prefixes_parameter_shared_by_method_and_learner():
    (config,) = ModelSpec("gf-nearest-mean").build_member_configs(
        {"window": 70, "learner__window": 9}
    )
    assert (config.method.window, config.learner.window) == (70, 9)
    assert ModelSpec("sea-nearest-mean").build_member_configs({"window": 9})[0].learner.window == 9


@pytest.mark.parametrize(
    ("name", "message"), [("svm", "taken by"), ("sea-svm", "Two models"), ("A b", "cannot name")]
)
def test_rejects_duplicate_or_malformed_names(registered_learner, name, message):
    before = dict(registry.MODELS)
    with pytest.raises(tuner.InputError, match=message):
        registry.register(type("OtherSettings", (registered_learner,), {"name": name}))
    assert before == registry.MODELS
