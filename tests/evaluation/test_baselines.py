from collections import Counter

import numpy as np
import pytest

from tuner.core.batch import Batch
from tuner.core.clock import count_arrived_labels
from tuner.evaluation.baselines import predict_last_label, predict_majority


def find_majority(known):
    counts, leader = Counter(), -1
    for label in known:
        counts[label] += 1
        if counts[label] > counts[leader]:
            leader = label
    return leader


@pytest.mark.parametrize("delay", [0, 1, 7, 500])
@pytest.mark.parametrize(("n_rows", "n_classes"), [(0, 2), (1, 2), (150, 2), (150, 5), (150, 1000)])
def test_baselines_respect_label_delay(n_rows, n_classes, delay):
    y = np.random.default_rng(1).integers(0, n_classes, n_rows, np.int32)
    known = [y[: max(0, row - delay)].tolist() for row in range(n_rows)]
    assert predict_last_label(y, count_arrived_labels(delay, Batch(y, y))).tolist() == [
        labels[-1] if labels else -1 for labels in known
    ]
    assert predict_majority(y, count_arrived_labels(delay, Batch(y, y))).tolist() == [
        find_majority(labels) for labels in known
    ]
    assert predict_majority(y, count_arrived_labels(delay, Batch(y, y))).dtype == np.int32
