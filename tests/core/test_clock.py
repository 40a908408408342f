from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuner.core.batch import Batch
from tuner.core.clock import LabelClock
from tuner.core.delay import NO_LABEL, validate_delay
from tuner.core.errors import InputError

# For each row, the hours since the previous one and whether it has a label.
STREAMS = st.lists(st.tuples(st.integers(0, 3), st.booleans()), min_size=1)


def count_labels_in_chunks(delay, rows, chunk_size):
    hours, is_labeled = np.cumsum([gap for gap, _ in rows]), np.array([has for _, has in rows])
    batch = Batch(hours, np.where(is_labeled, 0, NO_LABEL), times=hours.astype("datetime64[h]"))
    clock, counts = LabelClock(delay), []
    for start in range(0, len(batch), chunk_size):
        counts += clock.advance(batch.take(slice(start, start + chunk_size))).label_counts.tolist()
        clock.validate_state({})
    return counts, hours, is_labeled


@given(STREAMS, st.integers(1, 9))
def test_label_arrives_after_its_duration(rows, chunk_size):
    counts, hours, is_labeled = count_labels_in_chunks("4h", rows, chunk_size)
    assert counts == [np.sum(is_labeled & (hours + 4 <= now)) for now in hours]


@given(STREAMS, st.integers(1, 9), st.integers(0, 3))
def test_label_arrives_after_its_row_delay_and_its_timestamp(rows, chunk_size, delay):
    counts, hours, is_labeled = count_labels_in_chunks(delay, rows, chunk_size)
    assert counts == [
        min(max(is_labeled[:row].sum() - delay, 0), np.sum(is_labeled & (hours < now)))
        for row, now in enumerate(hours)
    ]


def test_normalizes_duration_spelling():
    assert {validate_delay(delay) for delay in ("3d", "72 H", timedelta(days=3))} == {"3d"}


@pytest.mark.parametrize("delay", [-1, 1.5, True, "soon", "3 parsecs", "0d", "99999d", None])
def test_rejects_invalid_delay(delay):
    with pytest.raises(InputError, match="label_delay="):
        validate_delay(delay)
