import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tuner
from tuner.core.batch import Batch
from tuner.core.label_buffer import LabelBuffer, compute_label_schedule

START, DAY = np.datetime64("2026-01-01", "ns"), np.timedelta64(1, "D")
# For each row, the days since the previous one and the days until its label.
EVENTS = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 9)), min_size=1, max_size=30)


def make_rows(events):
    gaps, delays = np.array(events).T
    times = START + gaps.cumsum() * DAY
    X = np.arange(len(gaps), dtype=np.float32)[:, np.newaxis]
    return Batch(X, np.zeros(len(X), np.int32), times=times, label_times=times + delays * DAY)


@given(EVENTS, st.integers(0, 5))
def test_label_is_released_at_its_time_or_after_the_hold_back(events, days):
    rows = make_rows(events)
    order, counts = compute_label_schedule(f"{days}d" if days else 0, rows)
    releases = np.maximum(rows.label_times, rows.times + days * DAY)
    for time, count in zip(rows.times, counts, strict=True):
        is_released = releases <= time if days else releases < time
        assert sorted(order[:count]) == np.flatnonzero(is_released).tolist()


@given(EVENTS, st.integers(0, 5))
def test_daily_feedback_releases_each_row_when_evaluation_does(events, days):
    rows, delay, buffer = make_rows(events), f"{days}d" if days else 0, LabelBuffer()
    releases, released = np.maximum(rows.label_times, rows.times + days * DAY), []
    for now in np.unique(np.append(rows.label_times, releases)):
        arrived = rows.take(rows.label_times == now)
        for batch in buffer.iter_released(
            [arrived], delay, buffer.find_frontier(arrived, delay, now)
        ):
            released += batch.X[:, 0].tolist()
        assert sorted(released) == np.flatnonzero(releases <= now).tolist()


def test_run_count_is_logarithmic():
    rows, buffer = make_rows([(1, index * 7 % 10) for index in range(1000)]), LabelBuffer()
    for index in range(1000):
        buffer.push(rows.take(slice(index, index + 1)), 0)
        assert len(buffer.runs) <= 10
    assert (buffer.pop(None).times == np.sort(rows.label_times)).all()


@pytest.mark.parametrize("model", ["online-linear", "dwm-nb"])
@settings(max_examples=4, deadline=None)
@given(row=st.integers(60, 200), delay=st.sampled_from(["1h", "30h"]))
def test_label_changes_no_prediction_before_its_label_time(model, row, delay):
    rng = np.random.default_rng(0)
    time = pd.date_range("2026-01-01", periods=300, freq="h")
    closed_at = time + pd.to_timedelta(rng.integers(60, size=300), "h")
    table = pd.DataFrame({"time": time, "closed_at": closed_at, "x": rng.normal(size=300)})
    y = table.x + rng.normal(size=300) > 0

    def predict(labels):
        options = {"label_time": "closed_at", "label_delay": delay, "metric": "roc-auc"}
        return tuner.run(table.assign(y=labels), model, **options).probabilities.fillna(0)

    is_changed = (predict(y) != predict(y ^ (table.index == row))).any(axis=1)
    assert is_changed.any()
    assert time[is_changed].min() >= max(closed_at[row], time[row] + pd.Timedelta(delay))
