import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import tuner
from tests.support.simulated import optimize_simulated
from tuner.metrics.accumulator import MetricAccumulator
from tuner.metrics.registry import METRICS, USER_FUNCTIONS, get_metric

RANDOM = np.random.default_rng(0)
x = RANDOM.normal(size=1500)
CLASSES = pd.DataFrame({"x": x, "y": np.where(x + RANDOM.logistic(size=1500) > 2, "yes", "no")})
NUMBERS = pd.DataFrame({"x": x, "y": np.exp(x + RANDOM.normal(size=1500) / 3)})


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_integer_weights_equal_repeated_rows(n_classes):
    weights, probabilities = RANDOM.integers(0, 4, 200), None
    y, predicted, last_label = RANDOM.random((3, 200))
    if n_classes:
        y, predicted, last_label = RANDOM.integers(n_classes, size=(3, 200))
        probabilities = RANDOM.dirichlet(np.ones(n_classes), 200)
    metric = get_metric("cost", "false-negative=7") if n_classes == 2 else None
    weighted, repeated = (MetricAccumulator(n_classes, metric and 1, metric) for _ in range(2))
    weighted.add(y, predicted, last_label, probabilities, weights / 8)
    columns = y, predicted, last_label, probabilities
    repeated.add(*(c if c is None else c.repeat(weights, axis=0) for c in columns))
    assert weighted.compute_metrics() == pytest.approx(repeated.compute_metrics())
    assert len(weighted.compute_metrics()) == {0: 3, 2: 14, 3: 13}[n_classes]


def test_regression_metrics_match_scikit_learn():
    (y, predicted), accumulator = RANDOM.random((2, 50)), MetricAccumulator(0)
    accumulator.add(y, predicted)
    assert accumulator.compute_metrics() == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(y, predicted),
            "mae": metrics.mean_absolute_error(y, predicted),
            "rmsle": metrics.root_mean_squared_log_error(y, predicted),
        }
    )


def test_precision_at_k_selects_within_each_period_and_shares_ties():
    times = np.array(["2024-01-01"] * 3 + ["2024-01-02"] * 3, "datetime64[ns]")
    y, scores = np.array([1, 0, 0, 0, 1, 0]), np.array([0.9, 0.8, 0.7, 0.1, 0.2, 0.2])
    accumulator = MetricAccumulator(2, positive=1)
    accumulator.add(y, y, None, np.column_stack([1 - scores, scores]), times=times)
    assert accumulator.compute_score("precision-at-1") == 0.75
    assert accumulator.compute_score("precision-at-1/7d") == 1


def test_cost_sets_the_threshold_and_lowers_the_mean_cost():
    cost = "false-negative=9,false-positive=1"
    result = tuner.run(CLASSES, "online-linear", cost=cost)
    even = tuner.run(CLASSES, "online-linear", cost=cost, set={"threshold": 0.5})
    labels, predicted = CLASSES["y"][1000:], result.predictions[1000:]
    expected = np.mean((labels != predicted) * np.where(labels == "yes", 9, 1))
    assert (result.metric, result.params["threshold"]) == ("cost", 0.1)
    assert result.held_out == pytest.approx(expected)
    assert result.held_out < 0.8 * even.held_out


@pytest.mark.parametrize(
    ("table", "metric", "builtin", "factor", "is_loss"),
    [
        (NUMBERS, "sklearn.metrics:mean_absolute_error", "mae", 1, True),
        (NUMBERS, lambda y, predicted: np.abs(y - predicted).mean(), "mae", 1, True),
        (NUMBERS, metrics.get_scorer("neg_mean_absolute_error"), "mae", -1, False),
        (CLASSES, metrics.average_precision_score, "average-precision", 1, False),
        (CLASSES, metrics.get_scorer("roc_auc"), "roc-auc", 1, False),
        (CLASSES, metrics.accuracy_score, "accuracy", 1, False),
    ],
)
def test_user_metric_has_its_value_and_direction(table, metric, builtin, factor, is_loss):
    result = tuner.run(table, "linear", metric=metric)
    assert result.score == pytest.approx(factor * result.measures[builtin])
    assert METRICS[result.metric].is_loss == is_loss


def test_user_metric_is_imported_only_when_named_and_pickles_by_value(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "local_metric.py").write_text("def worst(y, p):\n    return abs(y - p).max()\n")
    options = {"trials": 2, "storage": f"sqlite:///{tmp_path}/studies.db"}
    optimize_simulated(NUMBERS, "online-linear", metric="local_metric:worst", **options)
    pickled = pickle.dumps(USER_FUNCTIONS.pop("local_metric:worst:min").__reduce__()[1])
    del sys.modules["local_metric"]
    with pytest.raises(tuner.InputError, match="importing it would run code"):
        optimize_simulated(NUMBERS, "online-linear", **options)
    assert "local_metric" not in sys.modules
    (tmp_path / "local_metric.py").unlink()
    code = "import pickle, sys; print(pickle.loads(*pickle.load(sys.stdin.buffer)).__name__)"
    output = subprocess.run([sys.executable, "-c", code], input=pickled, capture_output=True)
    assert output.stdout.strip() == b"worst"


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (CLASSES, {"cost": "false-negative=-1"}, "two positive numbers"),
        (CLASSES, {"metric": "cost"}, "go together"),
        (CLASSES, {"metric": "rmse"}, "Data row 1"),
        (NUMBERS, {"metric": "accuracy"}, "looks continuous"),
        (NUMBERS, {"set": {"threshold": 0.3}}, "does not apply to regression"),
        (NUMBERS.assign(y=x), {"metric": "rmsle"}, "data row 2 has -"),
        (NUMBERS.assign(w=x), {"weight": "w"}, "data row 2 is -"),
        (NUMBERS, {"metric": lambda y, predicted: 1.0}, "direction is unknown"),
    ],
)
def test_rejects_invalid_options(table, options, message):
    with pytest.raises(tuner.InputError, match=message):
        tuner.run(table, "online-linear", **options)


def test_weight_column_is_no_feature():
    table = NUMBERS.assign(w=NUMBERS["y"])
    model = tuner.run(table, "linear", target="y", weight="w").estimator()
    assert model.encoding.used_names == {"x"}
