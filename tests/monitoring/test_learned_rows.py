import pickle
from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tuner.core.batch import Batch
from tuner.monitoring import learned_rows
from tuner.monitoring.learned_rows import LearnedRows, compute_source_keys

ROWS = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 1)), min_size=1, max_size=12)


def make_batch(cells, labels=0, ids=None, has_times=False):
    X = np.array(cells, np.float32).reshape(-1, 1)
    return Batch(
        X,
        np.broadcast_to(labels, len(X)).astype(np.int32),
        times=np.zeros(len(X), "M8[ns]") if has_times else None,
        ids=None if ids is None else np.array([*map(str, ids)], object),
    )


def find_repeats(learned, source):
    memory = LearnedRows()
    for row in range(len(learned)):
        memory.add(learned.take(slice(row, row + 1)))
    memory = pickle.loads(pickle.dumps(memory))
    return memory.find_repeats(compute_source_keys(source), source.times is not None)


@given(ROWS, ROWS)
def test_ids_decide_whatever_the_cells(learned, source):
    batches = [
        make_batch([0] * len(rows), [label for _, label in rows], [key for key, _ in rows])
        for rows in (learned, source)
    ]
    first_labels, expected = dict(reversed(learned)), []
    for key, label in source:
        expected.append((first_labels.get(key) == label, first_labels.get(key) == 1 - label))
        first_labels.setdefault(key, label)
    assert [*zip(*find_repeats(*batches), strict=True)] == expected


@given(ROWS, ROWS)
def test_equal_timed_rows_count_by_multiplicity(learned, source):
    batches = [make_batch(*zip(*rows, strict=True), has_times=True) for rows in (learned, source)]
    is_duplicate, is_corrected = find_repeats(*batches)
    assert is_duplicate.sum() == (Counter(learned) & Counter(source)).total()
    cells = [Counter(cell for cell, _ in rows) for rows in (learned, source)]
    assert (is_duplicate | is_corrected).sum() == (cells[0] & cells[1]).total()


def test_rows_are_recognized_when_ids_come_or_go():
    plain, with_ids = (make_batch([1, 2], ids=ids, has_times=True) for ids in (None, "ab"))
    assert find_repeats(plain, with_ids).is_duplicate.all()
    assert find_repeats(with_ids, plain).is_duplicate.all()


def test_only_rows_without_id_or_time_are_forgotten(monkeypatch):
    monkeypatch.setattr(learned_rows, "MAX_UNKEYED_ROWS", 60)
    for options in ({"ids": range(100)}, {"has_times": True}, {}):
        batch = make_batch(range(100), **options)
        n_repeats = find_repeats(batch, batch.take(slice(None, None, -1))).is_duplicate.sum()
        assert n_repeats == (100 if options else 60)


def test_new_rows_of_a_low_cardinality_stream_are_kept():
    rng = np.random.default_rng(0)
    for cells in (rng.integers(2, size=900), rng.integers(300, size=900), np.arange(900) % 10):
        batch = make_batch(cells)
        for n_rows in (1, 60, 300):
            repeats = find_repeats(batch.take(slice(600)), batch.take(slice(600, 600 + n_rows)))
            assert not np.any(repeats)
