import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from river import dummy, linear_model, preprocessing, stats

from tuner.core.arrays import NO_PREDICTION, as_read_only, iter_slices
from tuner.core.stages import EventBatch, Stage
from tuner.core.state import StateError
from tuner.ensembles.dwm import DWMSettings
from tuner.ensembles.forgetting import GradualForgettingSettings
from tuner.ensembles.online import OnlineMethod
from tuner.ensembles.river import RiverSettings
from tuner.ensembles.sea import SEASettings
from tuner.learners.adapter import CustomSettings
from tuner.learners.base import Context, Learner

METHODS = {
    "gf": GradualForgettingSettings(10, 30, 0.5),
    "sea": SEASettings(10, 3),
    "dwm": DWMSettings(10, period=3, window=30),
}


class ConstantLearner(Learner):
    """Predicts the weighted mean or the class of most weight. It is its own settings."""

    expert_types = (list,)

    def __init__(self, incremental=False):
        self.incremental, self.y = incremental, []

    def learner(self, context):
        self.is_regression = context.is_regression
        return self

    def observe(self, rows, y):
        self.y += y.tolist()

    def train(self, n_rows, weights=None, previous=None):
        assert weights is None or weights.any()
        self.update(expert := [], n_rows, weights)
        return expert

    def update(self, expert, n_rows, weights=None):
        expert += zip(self.y[-n_rows:], [1] * n_rows if weights is None else weights, strict=True)

    def predict(self, experts, rows):
        values = [
            np.average(y, weights=weights)
            if self.is_regression
            else np.int32(np.bincount(y, weights).argmax())
            for y, weights in (zip(*expert, strict=True) for expert in experts)
        ]
        return np.repeat(np.array(values)[:, None], len(rows), axis=1)


def build_method(settings, loss="squared", incremental=False, variants=()):
    return settings.build_method(ConstantLearner(incremental), Context(loss=loss), variants)


def run_method(method, y, weights=None, chunk_size=10**6, X=None):
    """Return the first variant's values, with NaN for no prediction, or its class codes."""
    is_regression, size, outputs = y.dtype.kind == "f", method.batch_size, []
    y = y.astype(np.float32 if is_regression else np.int32)
    X = np.zeros((len(y), 1), np.float32) if X is None else X
    for rows in iter_slices(len(y), chunk_size):
        indices = np.arange(len(y[rows]))
        arrays = X[rows], y[rows], X[rows], indices // size * size, indices
        events = EventBatch(*map(as_read_only, arrays), None if weights is None else weights[rows])
        classes, scores = method.predict_and_update(events, 1 if is_regression else 3)
        if is_regression:
            classes = np.where(classes == NO_PREDICTION, np.nan, scores[:, :, 0])
        outputs.append(classes[0])
        method = pickle.loads(pickle.dumps(method))
    return np.concatenate(outputs)


def test_gradual_forgetting_multiplies_age_weights_by_sample_weights():
    y, weights = np.random.default_rng(0).random((2, 100))
    weights[:70] = 1
    expected = np.average(y[60:90], weights=weights[60:90] * np.linspace(0.5, 1.5, 30))
    predictions = run_method(build_method(METHODS["gf"]), y, weights)
    assert np.isnan(predictions[:10]).all()
    assert_allclose(predictions[90:], expected, rtol=1e-6)


@pytest.mark.parametrize(("loss", "combine"), [("squared", np.mean), ("absolute", np.median)])
def test_sea_regression_matches_reference(loss, combine):
    y, weights = np.random.default_rng(0).exponential(size=(2, 300))
    members, candidate, expected = [], None, []
    for rows in iter_slices(300, 10):
        expected.append(np.nan if candidate is None else combine(members or [candidate]))
        if candidate is not None:
            members.append(candidate)
            errors = np.abs(np.subtract.outer(members, y[rows])) ** (2 if loss == "squared" else 1)
            if len(members) > 3:
                del members[(errors @ weights[rows]).argmax()]
        candidate = np.average(y[rows], weights=weights[rows])
    method = build_method(METHODS["sea"], loss, variants=[{"ems": 5}])
    assert_allclose(run_method(method, y, weights)[::10], expected, rtol=1e-5)


def test_additive_experts_match_reference():
    y = np.float32(np.random.default_rng(0).normal(size=200) + 8 * (np.arange(200) > 100))
    starts, weights, error_sums, expected = [0], np.ones(1), np.zeros(2), [np.nan]
    for row in range(1, 200):
        values = np.array([y[start:row].mean(dtype=float) for start in starts])
        expected.append(np.average(values, weights=weights))
        error = abs(expected[-1] - y[row])
        max_error = 4 * (error_sums[0] / error_sums[1] if row > 1 else error)
        error_sums = 0.98 * error_sums + [min(error, max_error), 1]
        losses = np.minimum(np.abs(values - y[row]) / max_error, 1)
        weights = weights * 0.5**losses
        if error > 0.6 * max_error:
            starts, weights = [*starts, row], np.append(weights, 0.25 * weights @ losses)
    settings = DWMSettings(1, theta=0, period=1, max_experts=200)
    predictions = run_method(build_method(settings, incremental=True), y)
    assert_allclose(predictions, expected, atol=1e-5)
    assert predictions[-1] == pytest.approx(8, abs=0.5)


def test_additive_experts_are_judged_on_their_values_at_prediction_time():
    method = build_method(DWMSettings(1, period=1), incremental=True)
    X, y = np.zeros((4, 1), np.float32), np.float32([0, 4, 4, 4])
    events = EventBatch(*map(as_read_only, (X, y, X, np.array([0, 1, 1, 1]), np.arange(4))))
    method.predict_and_update(events, 1)
    assert method._error_sums[0] / method._error_sums[1] == pytest.approx(4)


@pytest.mark.parametrize("loss", ["log", "squared"])
@pytest.mark.parametrize(
    ("name", "incremental"), [*((name, False) for name in METHODS), ("dwm", True)]
)
def test_targets_of_weight_zero_and_chunk_size_have_no_effect(name, incremental, loss):
    rng = np.random.default_rng(0)
    weights = rng.choice([0, 0.5, 1, 2.5], 300)
    weights[:10] = weights[100:150] = 0
    y = rng.integers(3, size=300).astype(int if loss == "log" else float)
    expected = run_method(build_method(METHODS[name], loss, incremental), y, weights)
    y[weights == 0] = 2
    actual = run_method(build_method(METHODS[name], loss, incremental), y, weights, chunk_size=20)
    assert_array_equal(actual, expected)
    assert (expected[20:] >= 0).all()
    assert not (expected[:20] >= 0).any()


def test_online_method_marks_rows_without_a_value():
    class FixedStage(Stage):
        def predict_and_update(self, events, n_classes):
            return np.float32([[[np.nan], [-2], [0]]])

    classes, scores = OnlineMethod(FixedStage(), 1, 1, True).predict_and_update(None, 1)
    assert (classes.tolist(), scores.ravel().tolist()) == ([[NO_PREDICTION, 0, 0]], [0, -2, 0])


def build_river_method(estimator):
    return RiverSettings().build_method(CustomSettings(estimator), Context(loss="squared"))


def test_river_regressor_receives_sample_weights():
    X, y, weights = np.random.default_rng(0).random((3, 50, 1), np.float32)
    y, weights, expected = y.ravel(), np.float64(weights.ravel()), []
    model = preprocessing.StandardScaler() | linear_model.LinearRegression()
    predictions = run_method(build_river_method(model), y, weights, X=X)
    for x, target, weight in zip(X.tolist(), y.tolist(), weights, strict=True):
        expected.append(model.predict_one({0: x[0]}))
        model.learn_one({0: x[0]}, target, w=weight)
    assert_allclose(predictions, [np.nan, *expected[1:]], rtol=1e-5)


def test_river_model_without_a_weight_parameter_gets_resampled_rows():
    y = np.arange(400.0) % 2
    method = build_river_method(dummy.StatisticRegressor(stats.Mean()))
    assert run_method(method, y, 0.3 + 1.4 * y)[-1] == pytest.approx(0.85, abs=0.02)


@pytest.mark.parametrize("name", METHODS)
def test_rejects_expert_of_another_learner(name):
    method = build_method(METHODS[name])
    run_method(method, np.arange(30.0))
    method.validate_state({})
    method._learner.expert_types = (dict,)
    with pytest.raises(StateError, match="must be of type dict for ConstantLearner, not list"):
        method.validate_state({})
