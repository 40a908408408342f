import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import tuner
from tuner.core.arrays import as_read_only
from tuner.core.batch import Batch
from tuner.core.errors import InputError
from tuner.core.stages import EventBatch
from tuner.datasets.fingerprint import compute_fingerprint
from tuner.datasets.source import open_stream
from tuner.features import entity_history
from tuner.features.encoding import Encoding, format_encoding_summary
from tuner.features.entity_history import EntityHistory
from tuner.features.layout import FeatureBlock

DAY = 86_400
BLOCKS = [
    FeatureBlock("entities", "time", 0, 2),
    FeatureBlock("entities", "series", 2, 5),
    FeatureBlock("entities", "roles", 5, 9),
]
# The input, and then the ten features of all rows together.
FIRST_ENTITY_COLUMN = 9 + 10


def make_rows(seed, n_rows, n_keys=5):
    rng = np.random.default_rng(seed)
    X = np.zeros((n_rows, 9), np.float32)
    X[:, 0], X[:, 4] = np.arange(n_rows) // 3, rng.normal(size=n_rows)
    X[:, [3, 6, 8]] = rng.integers(0, n_keys, (n_rows, 3))
    return X, rng.integers(0, 2, n_rows, np.int32)


def run_stage(stage, X_train, y, X_query, label_counts, weights=None):
    arrays = map(as_read_only, (X_train, y, X_query, np.asarray(label_counts, np.int64)))
    weights = None if weights is None else as_read_only(weights)
    return stage.predict_and_update(EventBatch(*arrays, weights=weights), 2)


def make_matches(n_rows=1500, seed=0):
    rng = np.random.default_rng(seed)
    home, strengths = rng.integers(0, 150, n_rows), 3 * rng.normal(size=150)
    away = (home + rng.integers(1, 150, n_rows)) % 150
    margin = strengths[home] - strengths[away] + rng.logistic(size=n_rows)
    columns = {
        "date": pd.date_range("2024-01-01", periods=n_rows, freq="6h"),
        "host": [f"club-{i}" for i in home],
        "guest": [f"club-{i}" for i in away],
        "age": rng.integers(18, 80, n_rows),
    }
    return pd.DataFrame(columns | {"won": (margin > 0).astype(int)})


def make_sales(n_days=70, seed=0):
    rng = np.random.default_rng(seed)
    day, store, department = np.indices((n_days, 4, 5)).reshape(3, -1)
    weekly = rng.normal(size=(4, 5, 7))[store, department, day % 7]
    sales = 100 + 30 * rng.normal(size=(4, 5))[store, department] + 10 * weekly
    columns = {
        "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, unit="D"),
        "store": store,
        "department": department,
        "price": rng.random(len(day)),
    }
    return pd.DataFrame(columns | {"sales": sales + rng.normal(size=len(day))})


def find_entity_line(table, **options):
    stream = open_stream(table, **options)
    lines = format_encoding_summary(stream, Encoding.from_stream(stream, "none")).splitlines()
    return next((line.strip() for line in lines if "Entities:" in line), None)


def test_aggregates_match_their_definitions():
    X, y = make_rows(0, 200)
    weights = np.random.default_rng(0).integers(0, 3, 200).astype(float)
    out = run_stage(EntityHistory(BLOCKS, 9, half_life=120), X, y, X[-1:], [150], weights)
    X_seen, y, weights = (a[:150][weights[:150] > 0] for a in (X, y, weights))
    is_same = X_seen[:, 3] == X[-1, 3]
    slow, fast = (weights * 0.5 ** (np.arange(len(y))[::-1] / h) for h in (120, 10))
    rate = (slow @ y + 0.5) / (slow.sum() + 1)
    count, recent_count = slow @ is_same, fast @ is_same
    mean = (slow @ (y * is_same) + 4 * rate) / (count + 4)
    recent_mean = (fast @ (y * is_same) + 2 * mean) / (recent_count + 2)
    expected = {
        0: 2 * count / (count + 5),
        1: np.log((recent_count + 1) / (count / slow.sum() * fast.sum() + 1)),
        3: 2 - np.log1p(1440 * (X[-1, 0] - X_seen[is_same, 0][-1])) / 10,
        5: y[is_same][-1] - rate,
        6: y[is_same][-2] - rate,
        7: (mean - rate) / np.sqrt(rate * (1 - rate)),
        8: (recent_mean - rate) / np.sqrt(rate * (1 - rate)),
    }
    assert_allclose(out[0, FIRST_ENTITY_COLUMN:][[*expected]], [*expected.values()], atol=1e-5)


def test_deviation_is_relative_to_the_entity():
    X, y = make_rows(0, 300, n_keys=2)
    X[:, 4] = np.where(X[:, 3], 1000, 10) * np.exp(0.1 * X[:, 4])
    queries = X[:2].copy()
    queries[:, 3:5] = [[0, 100], [1, 100]]
    out = run_stage(EntityHistory(BLOCKS, 9), X, y, queries, [300, 300])
    assert_allclose(out[:, FIRST_ENTITY_COLUMN + 10], [1, -1], atol=0.01)


@settings(max_examples=15, deadline=None)
@given(st.integers(0, 99), st.integers(1, 199), st.sampled_from([None, "log"]))
def test_eviction_bounds_the_state_for_any_chunking(seed, split, transform):
    X, y = make_rows(seed, 200, n_keys=40)
    y = y + X[:, 4].astype(float) if transform else y
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(entity_history, "MAX_ENTITY_COUNT", 32)
        patch.setattr(entity_history, "MAX_BIN_COUNT", 32)
        single, chunked = (EntityHistory(BLOCKS, 9, 2, 50, transform, [DAY], DAY) for _ in "ab")
    expected = run_stage(single, X, y, X, np.arange(200))
    first = run_stage(chunked, X[:split], y[:split], X[:split], np.arange(split))
    chunked = pickle.loads(pickle.dumps(chunked))
    run_stage(chunked, X[:0], y[:0], X, np.zeros(200))
    second = run_stage(chunked, X[split:], y[split:], X[split:], np.arange(200 - split))
    assert_array_equal(np.vstack([first, second]), expected)
    assert len(single._entities) <= 32
    assert len(single._bins) <= 32
    counts = run_stage(single, X[:0], y[:0], X, np.zeros(200))[:, FIRST_ENTITY_COLUMN]
    assert counts[-4:].all()
    assert not counts.all()


def test_detects_roles_and_series_but_no_quantity():
    assert find_entity_line(make_matches()) in (
        "Entities: host; guest; host or guest (rated)",
        "Entities: guest; host; host or guest (rated)",
    )
    expected = "Entities: store × department (series); store; department"
    assert find_entity_line(make_sales()) == expected
    assert find_entity_line(make_matches()[["date", "age", "won"]]) is None


def test_declared_entities_replace_detection_and_change_the_fingerprint():
    table = make_matches()
    line = find_entity_line(table, entity=["club=Host, guest", "age"])
    assert line == "Entities: host; guest; age; club in host or guest (rated)"
    assert find_entity_line(table, entity="none") is None
    streams = (open_stream(table, entity=entity) for entity in (None, "none", "host", "guest"))
    assert len({*map(compute_fingerprint, streams)}) == 4


@pytest.mark.parametrize("entity", ["hots", "club=host,", "date", "won"])
def test_rejects_an_entity_that_is_no_feature_column(entity):
    with pytest.raises(InputError):
        find_entity_line(make_matches(300), entity=entity, time="date")


def test_keys_are_equal_by_row_and_by_column():
    table = make_matches(400)
    encoding = Encoding.from_dict(Encoding.from_stream(open_stream(table), "none").to_dict())
    table.loc[3, ["date", "host"]] = None
    expected = encoding.transform(table)
    assert encoding.entities
    assert len(encoding.sources) == encoding.width
    assert_array_equal(encoding.transform(table[:9].to_dict("records")), expected[:9])


@pytest.mark.parametrize(
    ("table", "metric"), [(make_matches(), "log-loss"), (make_sales(), "rmse")]
)
def test_lowers_the_loss_and_a_saved_model_reproduces_the_run(table, metric, tmp_path):
    options = {"label_delay": "1d", "metric": metric}
    run = tuner.run(table, "online-linear", **options)
    without = tuner.run(table, "online-linear", set={"entities": "off"}, **options)
    assert run.params["entities"] == "on"
    assert run.searched < 0.95 * without.searched
    X, y, row = table.iloc[:, :-1], table.iloc[:, -1], len(table) - 1
    stop = X["date"].searchsorted(X["date"][row] - pd.Timedelta("1D"), "right")
    run.estimator().fit(X[:stop], y[:stop]).save(tmp_path / "model")
    loaded = tuner.load(tmp_path / "model")
    if metric == "rmse":
        assert loaded.predict(X[row:])[0] == np.asarray(run.predictions)[row]
    else:
        assert_array_equal(loaded.predict_proba(X[row:])[0], np.asarray(run.probabilities)[row])


@pytest.fixture(scope="module", params=["classification", "regression"])
def replay(request):
    """Return a table with every kind of feature, and a function that predicts such a table."""
    table, rng = make_sales(30), np.random.default_rng(0)
    table.insert(1, "payer", [f"a{i}" for i in rng.integers(0, 300, len(table))])
    table.insert(1, "payee", [f"a{i}" for i in rng.integers(0, 300, len(table))])
    table.insert(
        1, "note", [f"w{i % 41} w{j}" for i, j in enumerate(rng.integers(0, 9, len(table)))]
    )
    if request.param == "classification":
        table["sales"] = (table["sales"] > 100).astype(int)
    entities = ["store", "department", "account=payer,payee"]
    run = tuner.run(table, "online-linear", entity=entities, label_delay="2d")
    switches = dict.fromkeys(("calendar", "codes", "many_values", "text", "entities"), "on")
    estimator = run.estimator().set_params(label_lags=2, moving_average=5, **switches)
    estimator.fit(table.iloc[:1, :-1], table["sales"][:1])
    initial = pickle.dumps(estimator.model_)

    def predict(rows):
        batch = estimator.encode(rows.iloc[:, :-1])
        model = pickle.loads(initial)
        y = model.task.encode(rows["sales"].tolist())
        return model.predict_and_update(Batch(batch.X, y, times=batch.times)).scores[0]

    return table, predict, predict(table)


@settings(max_examples=10, deadline=None)
@given(row=st.integers(100, 500), seed=st.integers(0, 99))
def test_later_rows_and_pending_labels_change_no_prediction(replay, row, seed):
    table, predict, expected = replay
    changed, rng = table.copy(), np.random.default_rng(seed)
    first_pending = table["date"].searchsorted(table["date"][row] - pd.Timedelta("2D"), "right")
    for name in table.columns.drop("date"):
        start = first_pending if name == "sales" else row + 1
        changed.loc[start:, name] = rng.choice(table[name], len(table) - start)
    actual = predict(changed)
    assert_array_equal(actual[: row + 1], expected[: row + 1])
    assert not np.array_equal(actual[row + 1 :], expected[row + 1 :])
