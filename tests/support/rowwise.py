"""Helpers that run a stage on a stream, and a reference implementation of robust scaling."""

import numpy as np

from tuner.core.arrays import as_read_only
from tuner.core.stages import EventBatch

# The scaling of a stream of under 1,024 rows is final from this row on.
N_SCALING_ROWS = 256


def build_events(X_train, y, X_query, label_counts):
    arrays = np.float32(X_train), np.int32(y), np.float32(X_query), np.array(label_counts, np.int64)
    return EventBatch(*map(as_read_only, map(np.ascontiguousarray, arrays)))


def replay_stream(stage, X, y, delay=0):
    label_counts = np.maximum(np.arange(len(y)) - delay, 0)
    return stage.predict_and_update(build_events(X, y, X, label_counts), int(y.max()) + 1)


def scale_reference(X, n_rows=N_SCALING_ROWS):
    scaled = np.zeros(X.shape)
    for index, column in enumerate(X.astype(float).T):
        deviations = column - np.quantile(column[:n_rows], 0.5, method="higher")
        magnitudes = np.abs(deviations[:n_rows])
        scaled[:, index] = deviations / np.quantile(
            magnitudes[magnitudes > 0], 0.75, method="higher"
        )
    scaled = scaled.clip(-1000, 1000)
    return scaled / (1 + scaled**2 / 16) ** (3 / 8)
