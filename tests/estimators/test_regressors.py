import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression

import tuner

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(6000, 3)).astype(np.float32)
IS_NOISY = X[:, 1] > 0
y = 100 + 10 * X[:, 0] + np.where(IS_NOISY, 4, 0.5) * RANDOM.normal(size=len(X))


def make_online(**params):
    return tuner.OnlineRegressor(tuner.Linear(random_features=0), **params)


def make_hourly_table(n_days=60):
    times = pd.date_range("2024-01-01", periods=24 * n_days, freq="h")
    random = np.random.default_rng(1)
    weekly = random.normal(size=24 * 7)[np.arange(len(times)) % (24 * 7)]
    load = 50 + 10 * weekly + random.normal(size=len(times))
    return pd.DataFrame({"time": times, "x": random.normal(size=len(times)), "load": load})


MODELS = {
    "online": lambda: make_online(label_lags=2, label_delay=7, target_baseline="level"),
    "batched": lambda: tuner.GradualForgettingRegressor(
        tuner.Tree(), batch_size=50, window=400, target_transform="log"
    ),
    "blend": lambda: tuner.BlendRegressor(
        [make_online(), tuner.SEARegressor(tuner.Tree(), batch_size=60)],
        objective="squared-log",
        label_delay=3,
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_chunking_predicting_and_saving_change_nothing(name, tmp_path):
    weights = np.where(np.arange(500) < 100, 1, RANDOM.integers(0, 4, 500))
    unchunked, chunked = MODELS[name]().partial_fit(X[:500], y[:500], weights), MODELS[name]()
    for rows in np.split(np.arange(500), [1, 2, 77, 255, 257, 400]):
        chunked.partial_fit(X[rows], y[rows], weights[rows] if rows[-1] >= 100 else None)
        chunked.predict(X[:5])
        chunked.save(tmp_path / "model.tuner")
        chunked = tuner.load(tmp_path / "model.tuner")
    assert_array_equal(chunked.predict_interval(X[:99]), unchunked.predict_interval(X[:99]))
    assert unchunked.score(X[500:], y[500:]) > 0.75


@pytest.mark.parametrize("make_model", [make_online, tuner.LinearRegressor])
def test_intervals_cover_and_are_narrow_where_the_noise_is_low(make_model):
    model, labels = make_model().fit(X[:4000], y[:4000]), y[4000:]
    for level in (0.5, 0.77, 0.9):
        lower, upper = model.predict_interval(X[4000:], level).T
        assert np.mean((lower <= labels) & (labels <= upper)) == pytest.approx(level, abs=0.05)
    assert np.mean((upper - lower)[IS_NOISY[4000:]]) > 4 * np.mean(
        (upper - lower)[~IS_NOISY[4000:]]
    )


def test_intervals_keep_coverage_under_drift_and_late_labels():
    noise = np.repeat([1, 6, 2, 0.5], 1500) * np.random.default_rng(2).normal(size=len(X))
    labels, model, is_covered = 5 * X[:, 0] + noise, make_online(label_delay=100), []
    model.fit(X[:300], labels[:300])
    for start in range(400, len(X), 50):
        rows, arrived = slice(start, start + 50), slice(start - 100, start - 50)
        lower, upper = model.predict_interval(X[rows]).T
        is_covered += [*(lower <= labels[rows]) & (labels[rows] <= upper)]
        model.partial_fit(X[arrived], labels[arrived])
    assert np.mean(is_covered) == pytest.approx(0.9, abs=0.025)


def test_level_baseline_lets_trees_follow_a_trend():
    trend = np.arange(2000.0) + 5 * X[:2000, 0]
    errors = {}
    for baseline in ("none", "level"):
        model = tuner.GradualForgettingRegressor(
            tuner.Tree(), batch_size=400, window=1600, target_baseline=baseline, level_span=2
        )
        model.fit(X[:1999], trend[:1999])
        errors[baseline] = abs(model.predict(X[1999:2000])[0] - trend[-1])
    assert errors["level"] < 25 < errors["none"]


def test_weights_decide_between_conflicting_labels_in_any_unit():
    labels, weights = np.tile([0.0, 10.0], 1000), np.tile([3.0, 1.0], 1000)
    for make_model in (make_online, tuner.LinearRegressor):
        small, large = (
            make_model().fit(X[:2000], labels, weights * unit).predict(X) for unit in (1e-6, 1e6)
        )
        assert small.mean() == pytest.approx(2.5, abs=0.4)
        assert_allclose(small, large, atol=1e-2)


def test_labels_of_weight_zero_have_no_effect():
    weights = np.arange(600) % 3 > 0
    first, second = (
        make_online(label_lags=1).fit(X[:600], np.where(weights, y[:600], label), weights)
        for label in (0, 1e9)
    )
    assert_array_equal(first.predict_interval(X[:50]), second.predict_interval(X[:50]))


def test_seasonal_lags_use_only_labels_that_have_arrived():
    table, options = make_hourly_table(), {"time": "time", "label_delay": "1d"}
    params = {"calendar": "off", "random_features": 0}
    result = tuner.run(table, "online-linear", set=params, **options)
    assert (result.metric, result.params["seasonal_lags"]) == ("rmse", "1d,7d")
    assert result.held_out < result.baselines["seasonal naive"] < 1.6 < result.baselines["mean"]
    table.loc[1000:, "load"] += 100
    changed = tuner.run(table, "online-linear", set=params, **options).predictions
    np.testing.assert_array_equal(changed[:1024], result.predictions[:1024])
    assert changed[1024] != result.predictions[1024]


def test_trained_model_predicts_what_the_run_scored(tmp_path):
    table = make_hourly_table(30).assign(
        shop=lambda rows: [f"s{row % 300}" for row in rows.index], w=lambda rows: 1 + rows.index % 3
    )
    options = {"target": "load", "label_delay": "1d", "weight": "w", "metric": "mae"}
    result = tuner.run(table, "online-knn", set={"target_baseline": "seasonal"}, **options)
    result.estimator().save(tmp_path / "model.tuner")
    model = tuner.load(tmp_path / "model.tuner")
    model.fit(table.drop(columns="load")[:600], table["load"][:600])
    assert model.predict(table[623:624])[0] == pytest.approx(result.predictions[623])
    errors = np.abs(result.predictions[480:] - table["load"][480:]).astype(float)
    assert result.held_out == pytest.approx(np.average(errors, weights=table["w"][480:]))


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (tuner.OnlineRegressor(tuner.NaiveBayes()), (y,), "nb cannot be used for regression, bec"),
        (tuner.SEARegressor(LogisticRegression()), (y,), "not a regressor"),
        (make_online(objective="squared-log"), (-y,), "data row 1 is -"),
        (make_online(), (np.where(np.arange(len(y)) == 4, np.nan, y),), "data row 5 is NaN"),
        (make_online(), (y, 2 - np.arange(len(y))), "weight in data row 4 is -1"),
        (tuner.Linear(), (y > 100, np.full(len(y), np.inf)), "weight in data row 1 is inf"),
    ],
)
def test_rejects_invalid_input(model, arguments, message):
    with pytest.raises(tuner.InputError, match=message):
        model.fit(X, *arguments)
