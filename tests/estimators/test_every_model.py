"""Each invariant once, for every pair of a method and a learner, and for a blend."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.support.samples import (
    get_small_params,
    make_drifting_stream,
    predict_unscaled,
    run_model,
)
from tuner.core.batch import Batch
from tuner.core.errors import InputError
from tuner.estimators.configuration import Configuration, Origin
from tuner.estimators.model_spec import ModelSpec
from tuner.estimators.protocol import EvaluationProtocol
from tuner.estimators.registry import list_stream_models
from tuner.io.selection import Selection
from tuner.persistence.loading import build_estimator
from tuner.pipeline.classification import Classification

pytestmark = pytest.mark.parametrize("name", [*list_stream_models(), "blend"])
X, y = make_drifting_stream(205, 3)
X.flags.writeable = y.flags.writeable = False


def build_params(name, **more):
    if name == "blend":
        members = ["sea-svm", "dwm-nb", "gf-tree", "online-mlp"]
        return {
            "members": [{"model": member, **build_params(member, **more)} for member in members]
        }
    return get_small_params(name) | ({"gamma": 2.0} if name.endswith("svm") else {}) | more


def build_model(name, delay=0, **more):
    origin = Origin(protocol=EvaluationProtocol(label_delay=delay))
    return build_estimator(
        Configuration(ModelSpec.from_name(name), build_params(name, **more), origin=origin)
    )


def predict_stream(name, X, y, delay):
    """Return each row's class and probabilities, as a search computes them."""
    model = build_model(name, delay, label_lags=2, moving_average=3)._build_pipeline(
        X, Classification()
    )
    actual = model.predict_and_update(Batch(X, model.task.encode(y.tolist())))
    return actual.values[0], actual.probabilities[0]


def test_beats_chance_accuracy(name):
    strong = build_params(name) | ({"epochs": 20, "minibatch": 1} if name.endswith("mlp") else {})
    assert np.mean(predict_unscaled(X, y, name, strong)[50:100] == y[50:100]) > 0.6


def test_seed_reproduces_predictions(name):
    assert_array_equal(
        *(predict_unscaled(X, y, name, build_params(name), seed=3) for _ in range(2))
    )


@pytest.mark.parametrize("delay", [0, 14])
def test_future_rows_do_not_change_predictions(name, delay):
    later = np.arange(len(y)) >= 109
    classes, probabilities = predict_stream(name, X, y, delay)
    relabeled = predict_stream(name, X, np.where(later, (y + 1) % 4, y), delay)  # With a new class.
    moved = predict_stream(name, np.where(later[:, None], 1 - X, X), y, delay)
    for (other_classes, others), first_changed in ((relabeled, 110 + delay), (moved, 109)):
        assert_array_equal(classes[:first_changed], other_classes[:first_changed])
        assert_array_equal(probabilities[:first_changed], others[:first_changed, :3])
        assert (probabilities != others[:, :3]).any()


@pytest.mark.parametrize("delay", [0, 14])
def test_row_by_row_predictions_match_evaluation(name, delay):
    classes, probabilities = predict_stream(name, X[:90], y[:90], delay)
    model = build_model(name, delay, label_lags=2, moving_average=3).partial_fit(
        X[:10], y[:10], classes=[0, 1, 2]
    )
    for row in range(10 + delay, 90):
        assert model.predict(X[[row]]) == classes[row]
        assert_array_equal(model.predict_proba(X[[row]])[0], probabilities[row])
        model.partial_fit(X[[row - delay]], y[[row - delay]])


@pytest.mark.parametrize("delay", [0, 14])
def test_state_is_independent_of_chunking_and_predict_calls(name, delay):
    single_call, many_calls = build_model(name, delay).partial_fit(X, y), build_model(name, delay)
    for rows in np.split(np.arange(len(y)), [13, 14, 20, 77, 79, 160]):
        many_calls.partial_fit(X[rows], y[rows]).predict(X[::-1])
    assert_array_equal(single_call.predict_proba(X), many_calls.predict_proba(X))


def test_concurrent_predictions_match_a_consistent_state(name):
    alone, shared = (
        build_model(name, delay=3).partial_fit(X[:20], y[:20], [0, 1, 2]) for _ in range(2)
    )
    steps = [slice(start, start + 20) for start in range(20, 100, 20)]
    states = [alone.predict_proba(X).tobytes()]
    states += [alone.partial_fit(X[rows], y[rows]).predict_proba(X).tobytes() for rows in steps]
    with ThreadPoolExecutor(4) as threads:
        seen = []
        for rows in steps:
            seen += [threads.submit(shared.predict_proba, X) for _ in range(3)]
            shared.partial_fit(X[rows], y[rows])
    assert {answer.result().tobytes() for answer in seen} <= set(states)
    assert shared.predict_proba(X).tobytes() == states[-1]


def test_accepts_arbitrary_text_labels(name):
    words = np.array(["zebra", "=ant", "a much longer label"])
    numbered, spelled = build_model(name).fit(X, y), build_model(name).fit(X, words[y])
    assert_array_equal(spelled.predict(X), words[numbered.predict(X)])
    assert_array_equal(spelled.classes_, np.sort(words))
    assert_array_equal(spelled.predict_proba(X), numbered.predict_proba(X)[:, words.argsort()])
    assert spelled.predict_proba(X).sum(axis=1) == pytest.approx(1)


def test_learns_classes_that_appear_late(name):
    model = build_model(name).partial_fit(X[:30], ["first"] * 30)
    assert set(model.predict(X)) == {"first"}
    for _ in range(3):
        model.partial_fit(X[:100], ["much later"] * 100)
    assert set(model.predict(X[:100])) == {"much later"}


def test_rows_without_prediction_count_as_errors(name):
    assert run_model((X[:7], y[:7]), name, build_params(name)).measured.correct == 0
    predicted = predict_unscaled(X, y, name, build_params(name))
    assert (predicted[:10] == -1).all()
    assert (predicted[10:] >= 0).all()  # The short last batch too.


def test_regressor_is_independent_of_chunking_or_is_refused(name):
    origin = Origin(
        selection=Selection(task="regression"), protocol=EvaluationProtocol(metric="rmse")
    )
    given = build_params(name, label_lags=1, target_baseline="level")
    configuration = Configuration(ModelSpec.from_name(name), given, origin=origin)
    unchunked, chunked = build_estimator(configuration), build_estimator(configuration)
    numbers, weights = 50 + 10.0 * X[:, 0], 1 + np.arange(len(y)) % 3
    if name.endswith(("-nb", "blend")):  # This blend has a naive Bayes member.
        with pytest.raises(InputError, match="cannot be used for regression"):
            unchunked.fit(X, numbers)
        return
    unchunked.partial_fit(X, numbers, weights)
    for rows in np.split(np.arange(len(y)), [1, 14, 20, 77, 79, 160]):
        chunked.partial_fit(X[rows], numbers[rows], weights[rows]).predict(X[:3])
    assert np.isfinite(unchunked.predict_interval(X)).all()
    assert_array_equal(unchunked.predict_interval(X), chunked.predict_interval(X))
