"""Errors of numeric predictions."""

import numpy as np

from tuner.metrics.scored_rows import ScoredRows


def compute_rmse(rows: ScoredRows) -> float:
    return rows.compute_mean(np.square(rows.predicted - rows.y)) ** 0.5


def compute_mae(rows: ScoredRows) -> float:
    return rows.compute_mean(np.abs(rows.predicted - rows.y))


def compute_rmsle(rows: ScoredRows) -> float:
    """A negative prediction counts as 0. Labels must not be negative."""
    errors = np.log1p(np.maximum(rows.predicted, 0)) - np.log1p(rows.y)
    return rows.compute_mean(np.square(errors)) ** 0.5
