"""External estimators: nesting, third-party libraries, and parameter name collisions."""

import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from river import compose, ensemble, linear_model, optim, preprocessing
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from xgboost import XGBClassifier

import tuner
from tests.support import simulated
from tuner.core.errors import InputError
from tuner.estimators import external
from tuner.estimators.configuration import Configuration
from tuner.estimators.model_spec import ModelSpec

EXAMPLES = Path(__file__).parents[2] / "search_spaces" / "examples"
X = np.random.default_rng(0).normal(size=(240, 3)).astype(np.float32)
y = (X[:, 0] > 0).astype(int)
TREE, SVC = "sklearn.tree.DecisionTreeClassifier", "sklearn.svm.SVC"
BAGGING = {"class": "sklearn.ensemble.BaggingClassifier", "estimator": TREE}
BAYES, LOGISTIC = "river.naive_bayes.GaussianNB", "river.linear_model.LogisticRegression"


class Cut(ClassifierMixin, BaseEstimator):
    def __init__(self, threshold=0.0, label_lags=0, layers=1):
        self.threshold, self.label_lags, self.layers = threshold, label_lags, layers

    def fit(self, X, y):
        assert X.shape[1] == 3
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        return self.classes_[(X[:, 0] > self.threshold).astype(int)]


def build_external(naming, model, **params):
    model = ModelSpec.from_name(model, external.as_text(naming))
    return model.build_learner_settings(model.validate_params(params)).estimator


def test_passes_nested_parameters_to_subestimators():
    bagging = build_external(BAGGING, "custom", max_features=0.5, estimator__max_features=2)
    assert (bagging.max_features, bagging.estimator.max_features) == (0.5, 2)
    assert build_external(["sklearn.decomposition.PCA", SVC], "gf-custom", svc__C=3)["svc"].C == 3
    voting = {"class": "sklearn.ensemble.VotingClassifier", "estimators": {"a": SVC, "b": TREE}}
    assert build_external(voting, "custom", a__C=4).get_params()["a__C"] == 4
    assert build_external(LOGISTIC, "river", optimizer__lr=0.3).optimizer.learning_rate == 0.3
    assert ModelSpec.from_name("river", LOGISTIC).parameters["optimizer__lr"].default == 0.01
    voting = {"class": "river.ensemble.VotingClassifier", "models": {"a": BAYES, "b": LOGISTIC}}
    assert build_external(voting, "river", b__l2=2.0)[1].l2 == 2.0


def test_nested_river_model_matches_standalone_model():
    space = tomllib.loads((EXAMPLES / "river_bagging.toml").read_text())
    space["params"] = {"n_models": 2, "model__SoftmaxRegression__optimizer__lr": 0.05}
    ours = tuner.run((X, y), "river", space=space, set={"scale": "none"}, seed=3).predictions
    steps = preprocessing.StandardScaler(), linear_model.SoftmaxRegression(optim.Adam(0.05))
    alone, theirs = ensemble.BaggingClassifier(compose.Pipeline(*steps), 2, seed=3), []
    for row, label in zip(X.tolist(), y.tolist(), strict=True):
        theirs.append(alone.predict_one(dict(enumerate(row))))
        alone.learn_one(dict(enumerate(row)), label)
    assert list(ours[10:]) == theirs[10:]


@pytest.mark.parametrize(
    ("name", "model"), [("river_bagging", "river"), ("xgboost_pipeline", "custom")]
)
def test_export_contains_nested_estimators(name, model, sqlite, tmp_path):
    space = EXAMPLES / f"{name}.toml"
    options = {"validation": "holdout"} if model == "custom" else {}
    best = simulated.optimize_simulated(
        (X, y), model, space=space, trials=2, storage=sqlite, **options
    ).best
    with pytest.raises(InputError, match="space="):
        tuner.export("data", storage=sqlite)
    text = tuner.export("data", tmp_path / "best.toml", space=space, storage=sqlite)
    assert tomllib.loads(text)["estimator"] == tomllib.loads(space.read_text())["estimator"]
    assert tuner.run((X, y), config=tmp_path / "best.toml").held_out == best.held_out
    assert (
        tuner.load(tmp_path / "best.toml", allow_pickle=True).fit(X, y).predict(X) == y
    ).mean() > 0.8


def test_accepts_river_pipeline():
    naming = ["river.preprocessing.StandardScaler", LOGISTIC]
    pipeline = build_external(naming, "river", LogisticRegression__optimizer__lr=0.2)
    assert pipeline["LogisticRegression"].optimizer.learning_rate == 0.2
    assert (tuner.River(pipeline).fit(X, y).predict(X) == y).mean() > 0.9


@pytest.mark.parametrize(
    ("naming", "message"),
    [
        (BAGGING | {"estimator": "subprocess.Popen"}, "not a scikit-learn or River class"),
        (BAGGING | {"estimater": TREE}, "Did you mean 'estimator'"),
        (BAGGING | {"n_estimators": 5}, r"under \[params\]"),
        ([SVC, "sklearn.decomposition.PCA"], "ends in one"),
        (["sklearn.decomposition.PCA", BAYES], "cannot mix"),
        ([], "names no estimator"),
        (LogisticRegression(), "Give its class"),
    ],
)
def test_rejects_invalid_estimator_spec(naming, message):
    with pytest.raises(InputError, match=message):
        build_external(naming, "custom")


def test_creates_one_study_per_estimator(sqlite):
    def search(estimator, trials):
        space = {"estimator": estimator}
        best = simulated.optimize_simulated(
            (X, y), "river", space=space, trials=trials, storage=sqlite
        ).best
        return best.name, best.complete + best.pruned

    second = "data.river-logisticregression"
    assert [search(BAYES, 1), search(LOGISTIC, 1)] == [("data.river", 1), (second, 1)]
    assert search(["river.preprocessing.StandardScaler", LOGISTIC], 1) == (f"{second}-2", 1)
    assert [search(LOGISTIC, 2), search(BAYES, 2)] == [(second, 2), ("data.river", 2)]


def test_stored_estimator_name_is_never_imported(sqlite, tmp_path, monkeypatch):
    (tmp_path / "own_part.py").write_text("from sklearn.svm import SVC as Part")
    monkeypatch.syspath_prepend(tmp_path)
    space = {"estimator": ["sklearn.decomposition.PCA", "own_part.Part"]}
    simulated.optimize_simulated((X, y), "custom", space=space, trials=1, storage=sqlite)
    del sys.modules["own_part"]
    external.parse_estimator_spec.cache_clear()
    simulated.optimize_simulated(
        (X, y), "custom", space={"estimator": TREE}, trials=1, storage=sqlite
    )
    assert "own_part.Part" in str(tuner.show("data.custom", storage=sqlite))
    assert "own_part" not in sys.modules


@pytest.mark.parametrize(
    "learner",
    [XGBClassifier(n_estimators=5), LGBMClassifier(n_estimators=9, min_child_samples=3)],
    ids=["xgboost", "lightgbm"],
)
@pytest.mark.parametrize("names", [["up", "down", "flat"], [7, 3, 5]])
def test_boosting_libraries_learn_batches_with_missing_class(learner, names, capfd):
    labels = np.array(names)[np.where(np.arange(240) < 120, y, 2 * y)]
    model = tuner.Online(learner, batch_size=120, window=120).fit(X, labels)
    assert (model.predict(X[120:]) == labels[120:]).mean() > 0.95
    assert (model.classes_[model.predict_proba(X[120:]).argmax(1)] == labels[120:]).mean() > 0.9
    assert not capfd.readouterr().out


@pytest.mark.parametrize("kind", [LogisticRegression, LGBMClassifier])
@pytest.mark.parametrize(("names", "key"), [(["b", "a"], "a"), ([5, 2], 2), ([5, 2], "2")])
def test_class_weight_is_keyed_by_original_labels(kind, names, key):
    labels = np.array(names)[np.arange(240) % 2]
    model = tuner.SEA(kind(class_weight={key: 1000, "absent": 2}), batch_size=240).fit(X, labels)
    assert (model.predict(X) == names[1]).mean() > 0.9


def test_estimator_keeps_format_1_names(sqlite):
    params = {"threshold": 1.5, "label_lags": 3, "estimator__layers": 2}
    path = f"{__name__}.Cut"
    export = {"format_version": 1, "model": "sea-custom", "estimator": path, "params": params}
    run = tuner.run((X, y), config=Configuration.from_dict(export), set={"scale": "none"})
    assert list(run.predictions[-50:]) == list((X[-50:, 0] > 1.5).astype(int))
    assert run.estimator().learner.get_params() == {"threshold": 1.5, "label_lags": 3, "layers": 2}

    space = {"estimator": path, "threshold": {"low": -2.0, "high": 2.0}}
    options = {"space": space, "trials": 4, "metric": "average-precision", "storage": sqlite}
    result = simulated.optimize_simulated((X, y), "sea-custom", **options)
    assert result.estimator().learner.threshold == result.best_params["threshold"]
    assert result.estimator().threshold is None
    assert "label_lags" not in result.best_params
