"""Tied timestamps, shared features and single rows, through the estimators."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import clone

import tuner
from tests.support.samples import make_drifting_stream

ROWS_PER_DAY, DAY_COUNT = 20, 45
BLEND = {
    "members": [
        {"model": "online-linear", "label_lags": 2},
        {"model": "online-knn", "label_lags": 2},
        {"model": "dwm-nb", "batch_size": 7, "period": 3, "moving_average": 5},
    ]
}


def make_daily_table():
    """Each day has its own label rate, which only that day's labels reveal."""
    random, days = np.random.default_rng(0), np.arange(DAY_COUNT).repeat(ROWS_PER_DAY)
    x = random.normal(size=len(days)).round(3)
    y = random.random(len(days)) < expit(x + 2.5 * random.normal(size=DAY_COUNT)[days])
    dates = pd.Timestamp("2026-01-01") + pd.to_timedelta(days, unit="D")
    return pd.DataFrame({"date": dates.strftime("%Y-%m-%d"), "x": x, "y": y})


TABLE = make_daily_table()


def make_untrained_blend(label_delay):
    result = tuner.run(TABLE, "blend", set=BLEND, label_delay=label_delay, metric="accuracy")
    return clone(result.estimator()), result.estimator()


@pytest.mark.parametrize("label_delay", [0, 3, "1d"])
def test_labels_never_reach_rows_of_the_same_timestamp(label_delay):
    model, _ = make_untrained_blend(label_delay)
    model.partial_fit(TABLE[:400], TABLE.y[:400])
    today, tomorrow = TABLE[400:420], TABLE[420:440]
    before = model.predict_proba(today), model.predict_proba(tomorrow)
    model.partial_fit(today[:15], today.y[:15])
    both = model.predict_proba(pd.concat([tomorrow, today]))
    assert_array_equal(both[20:], before[0])
    assert not np.allclose(both[:20], before[1])


def test_held_out_score_is_that_of_daily_use():
    result = tuner.run(TABLE, "blend", set=BLEND, metric="accuracy")
    model = clone(result.estimator()).partial_fit(TABLE[:600], TABLE.y[:600])
    correct_count = 0
    for _, rows in TABLE[600:].groupby("date"):
        correct_count += np.sum(model.predict(rows) == rows.y)
        tuner.learn(model, rows)
    assert correct_count / 300 == pytest.approx(result.held_out)


@pytest.mark.parametrize("label_delay", [0, 30, "2d"])
def test_single_rows_give_the_model_of_a_whole_run(label_delay):
    model, expected = make_untrained_blend(label_delay)
    for index, row in enumerate(TABLE.to_dict("records")):
        if index % 3 != 1:
            model.predict_one(row)
        model.learn_one(row, row["y"])
    later = TABLE[:50].assign(date="2026-03-01")
    assert_allclose(model.predict_proba(later), expected.predict_proba(later), atol=1e-6)


def test_members_with_equal_feature_settings_share_their_stages():
    X, y = make_drifting_stream(200)
    settings = [{"label_lags": 2, "moving_average": 5}] * 3 + [{"moving_average": 5}]
    members = [tuner.DWM(tuner.NaiveBayes(), period=2 + i, **s) for i, s in enumerate(settings)]
    blend = tuner.Blend(members, label_delay=9).fit(X, y)
    assert [node.source for node in blend.model_.members] == [2, 2, 2, 1]
