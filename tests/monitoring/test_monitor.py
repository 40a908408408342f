import pickle

import numpy as np
from numpy.testing import assert_array_equal

from tuner.core.arrays import iter_slices
from tuner.core.batch import Batch
from tuner.monitoring.monitor import MIN_RECENT_ROWS, Monitor


def test_single_rows_give_the_state_of_one_batch():
    y = np.random.default_rng(0).integers(2, size=700, dtype=np.int32)
    predicted = np.where(np.arange(700) < 400, y, 1 - y)
    batch, probabilities = Batch(y, y, times=np.arange(700).astype("M8[ns]")), np.eye(2)[predicted]
    expected, monitor = Monitor(None), Monitor(None)
    expected.update(batch, predicted, probabilities)
    for row in iter_slices(700, 1):
        monitor.update(batch.take(row), predicted[row], probabilities[row])
    for actual in (pickle.loads(pickle.dumps(monitor)), monitor):
        assert actual.detector.changes == expected.detector.changes != []
        for name in ("X", "y", "times"):
            assert_array_equal(
                getattr(actual.recent.rows, name), getattr(expected.recent.rows, name)
            )


def test_keeps_fewer_rows_with_many_classes():
    y, monitor = np.arange(6000, dtype=np.int32) % 100, Monitor(None)
    monitor.update(Batch(y, y), y, np.eye(100)[y])
    assert (len(monitor.recent.rows), monitor.recent.first_row) == (MIN_RECENT_ROWS, 1000)
