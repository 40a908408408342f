"""The empirical coverage of prediction intervals."""

from dataclasses import dataclass

import numpy as np

from tuner.datasets.stream import Stream
from tuner.evaluation.trace import Trace


@dataclass(frozen=True)
class IntervalCoverage:
    """Weighted means over the rows whose interval is finite."""

    fraction: float
    mean_width: float


def compute_coverage(stream: Stream, trace: Trace, rows: range) -> IntervalCoverage | None:
    """Return None if none of `rows` has a finite interval and a positive weight."""
    if trace.bounds is None:
        return None
    indices = rows.start + np.flatnonzero(np.isfinite(trace.bounds[rows]).all(axis=1))
    weights = np.ones(len(indices)) if stream.weights is None else stream.weights[indices]
    if not weights.any():
        return None
    y, (lower, upper) = stream.y[indices], trace.bounds[indices].T
    means = np.average([(lower <= y) & (y <= upper), upper - lower], axis=1, weights=weights)
    return IntervalCoverage(*means.tolist())
