"""Sample weights as the kernels take them."""

import numpy as np

from tuner.core.arrays import Floats, as_read_only
from tuner.core.stages import EventBatch

_UNIT_WEIGHTS = as_read_only(np.empty(0))
# Kernels that store weights as float32 raise them to this, so that none rounds to zero.
MIN_STORED_WEIGHT = 1e-30


def as_kernel_weights(weights: Floats | None) -> Floats:
    """Return read-only weights. An empty array stands for ones."""
    return _UNIT_WEIGHTS if weights is None else as_read_only(np.ascontiguousarray(weights, float))


def drop_zero_weight_rows(events: EventBatch) -> EventBatch:
    """Return the events without the training rows of weight 0, and without `row_indices`."""
    if events.weights is None or events.weights.all():
        return events
    kept = np.flatnonzero(events.weights)
    arrays = events.X_train[kept], events.y[kept], events.X_query
    label_counts = as_read_only(kept.searchsorted(events.label_counts))
    X_train, y, X_query = map(as_read_only, arrays)
    return EventBatch(X_train, y, X_query, label_counts, None, events.weights[kept])
