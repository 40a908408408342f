import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sqlalchemy import event

from tuner.storage import prediction_log
from tuner.storage.database import DatabaseFailure
from tuner.storage.prediction_log import LabelCounts, PredictionLog

START = np.datetime64("2026-01-01", "ns")
DAY = np.timedelta64(1, "D")


def record_rows(log, numbers, version=0):
    """Log row N under the id "rN", on day N, with a numeric output."""
    numbers = np.array(numbers)
    inputs, outputs = (
        pd.DataFrame({"x": numbers}),
        pd.DataFrame({"prediction": numbers / 3 + version}),
    )
    ids = [f"r{number}" for number in numbers]
    return log.record_predictions(ids, START + numbers * DAY, inputs, outputs, version)


def read_labeled_ids(log, after=0):
    chunks = log.iter_labeled_rows(after, log.get_label_cursor()[1])
    return [row_id for rows in chunks for row_id in rows.ids]


@pytest.fixture
def log(storage):
    with PredictionLog(storage, "model") as log:
        yield log


def test_first_prediction_stands(log):
    assert record_rows(log, [2, 1, 1]) == 2
    assert record_rows(log, [1, 3], version=9) == 1
    rows = log.read_rows()
    assert rows.ids.tolist() == ["r1", "r2", "r3"]
    assert rows.outputs["prediction"].tolist() == [1 / 3, 2 / 3, 10.0]
    assert rows.model_versions.tolist() == [0, 0, 9]


def test_reads_by_time_range(log):
    record_rows(log, range(6))
    log.record_labels(["r3"], [2.5], np.array([START + 9 * DAY]))
    rows = log.read_rows(START + DAY, START + 4 * DAY, limit=2, with_inputs=True)
    assert (rows.inputs["x"].tolist(), rows.labels.tolist()) == ([2, 3], [None, 2.5])
    assert rows.label_times[1] == START + 9 * DAY
    assert log.count_rows(START + DAY) == (5, 1)
    assert log.get_time_range() == (START, START + 5 * DAY)


def test_cells_survive_a_change_of_columns(log):
    cells = {"code": [2**60 + 1], "text": ["007\0é"], "empty": [np.nan], "large": [np.inf]}
    log.record_predictions(
        ["a"], None, pd.DataFrame(cells), pd.DataFrame({"prediction": [True]}), 0
    )
    record_rows(log, [0])
    rows = log.read_rows(with_inputs=True)
    first = rows.inputs.iloc[rows.ids.tolist().index("a")]
    assert first[[*cells]].tolist() == [2**60 + 1, "007\0é", None, np.inf]


def test_counts_labels_and_learns_a_correction_once(log):
    record_rows(log, range(3))
    counts = log.record_labels(["r2", "r9", "r0", "r2"], ["a", "a", "a", "a"])
    assert counts == LabelCounts(matched=2, duplicate=1, unknown=1)
    sequence = log.get_label_cursor()[1]
    assert log.record_labels(["r0", "r1"], ["b", "b"]) == LabelCounts(matched=1, corrected=1)
    assert log.read_rows().labels.tolist() == ["b", "b", "a"]
    assert (read_labeled_ids(log), read_labeled_ids(log, after=sequence)) == (
        ["r0", "r1", "r2"],
        ["r1"],
    )


def test_older_label_does_not_undo_a_correction(log):
    record_rows(log, [0])
    log.record_labels(["r0", "r0"], ["new", "old"], START + np.array([5, 2]) * DAY)
    assert log.read_rows().labels.tolist() == ["new"]


def test_lineages_do_not_mix(log, storage):
    record_rows(log, [0, 1])
    with PredictionLog(storage, "other") as other:
        assert (len(other.read_rows()), other.get_time_range()) == (0, None)
        assert record_rows(other, [1]) == 1
        assert other.record_labels(["r0", "r1"], [1, 1]) == LabelCounts(matched=1, unknown=1)
    assert log.count_rows() == (2, 0)


def test_retention_keeps_unlearned_labels(log, monkeypatch):
    monkeypatch.setattr(prediction_log, "MAX_LOGGED_ROWS", 3)
    record_rows(log, range(3))
    log.record_labels(["r0"], [0])
    log.acknowledge_labels(*log.get_label_cursor())
    log.record_labels(["r1"], [1])
    record_rows(log, range(3, 7))
    assert log.read_rows().ids.tolist() == ["r1", "r4", "r5", "r6"]
    log.acknowledge_labels(*log.get_label_cursor())
    assert log.count_rows() == (3, 0)


def test_concurrent_writers_match_each_label_once(storage):
    def write(_):
        with PredictionLog(storage, "model") as log:
            n_logged = record_rows(log, range(20))
            return n_logged, log.record_labels([f"r{n}" for n in range(20)], [1] * 20).matched

    with ThreadPoolExecutor(4) as threads:
        assert np.sum([*threads.map(write, range(4))], axis=0).tolist() == [20, 20]


def test_work_for_one_label_does_not_grow_with_pending_rows(sqlite):
    def count_instructions(number):
        steps = []

        def watch(connection, *_):
            connection.set_progress_handler(lambda: steps.append(1), 1)

        event.listen(log._database.engine, "checkout", watch)
        after = log.get_label_cursor()[1]
        log.record_labels([f"r{number}"], [1])
        assert read_labeled_ids(log, after) == [f"r{number}"]
        assert log.get_label_bounds(after, 2**62)[0] == START + number * DAY
        assert len(log.sample_rows(START, START + 5 * DAY)) == 6
        log.acknowledge_labels(*log.get_label_cursor())
        event.remove(log._database.engine, "checkout", watch)
        return len(steps)

    with PredictionLog(sqlite, "model") as log:
        record_rows(log, range(10))
        n_with_few = count_instructions(0)
        record_rows(log, range(10, 3000))
        assert 0 < count_instructions(1) < 1.2 * n_with_few


def test_reading_creates_no_database(sqlite, tmp_path):
    with PredictionLog(sqlite, "model") as log:
        assert (log.get_label_cursor(), log.count_rows()) == (None, (0, 0))
    assert [*tmp_path.iterdir()] == []


def test_error_hides_the_password(postgres):
    url = postgres.create_database().replace(postgres.password, "wrong-secret")
    with PredictionLog(url, "model") as log, pytest.raises(DatabaseFailure) as error:
        record_rows(log, [0])
    assert "wrong-secret" not in f"{error.value} {log.name}"


def test_imports_neither_optuna_nor_ray():
    script = "import sys, tuner.storage.prediction_log\n"
    script += "sys.exit('optuna' in sys.modules or 'ray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
