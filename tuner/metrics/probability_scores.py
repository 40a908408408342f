"""Scores of probabilities, as scikit-learn defines them, without its checks and its import."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Floats
from tuner.metrics.scored_rows import ScoredRows


def compute_log_loss(rows: ScoredRows) -> float:
    of_label, epsilon = rows.probabilities[np.arange(len(rows.y)), rows.y], np.finfo(float).eps
    return -rows.compute_mean(np.log(of_label.clip(epsilon, 1 - epsilon)))


def compute_brier_score(rows: ScoredRows) -> float:
    """With two classes, only one of the two equal squares counts."""
    y, probabilities = rows.y, rows.probabilities
    codes = np.flatnonzero(probabilities.any(axis=0) | np.isin(range(probabilities.shape[1]), y))
    squares = np.square(probabilities[:, codes] - (y[:, None] == codes))
    return rows.compute_mean(squares.sum(axis=1)) / (2 if len(codes) <= 2 else 1)


def compute_roc_auc(rows: ScoredRows) -> float:
    def compute_area(true_positives: Floats, false_positives: Floats) -> float:
        n_pairs = true_positives[-1] * false_positives[-1]
        return float(np.trapezoid(true_positives, false_positives) / n_pairs) if n_pairs else 0.5

    return _average_one_vs_rest(compute_area, rows)


def compute_average_precision(rows: ScoredRows) -> float:
    def compute_area(true_positives: Floats, false_positives: Floats) -> float:
        precisions = true_positives[1:] / (true_positives + false_positives)[1:]
        n_positives = true_positives[-1]
        return (
            float((np.diff(true_positives) * precisions).sum() / n_positives)
            if n_positives
            else 0.0
        )

    return _average_one_vs_rest(compute_area, rows)


def compute_precision_at_k(k: int, period: np.timedelta64, rows: ScoredRows) -> float:
    """Return the fraction of positives among each period's `k` most probable rows.

    Periods start at midnight UTC, and weeks on Monday. Without timestamps there is one period.
    Rows that tie for the last ranks share them.
    """
    scores, periods = rows.probabilities[:, rows.positive], np.zeros(len(rows.y), np.int64)
    if rows.times is not None:
        periods = (rows.times - np.datetime64("1970-01-05")) // period
    order = np.lexsort((-scores, periods))
    scores, periods = scores[order], periods[order]
    is_tie_start = np.append(True, (np.diff(scores) != 0) | (np.diff(periods) != 0))
    starts = np.flatnonzero(is_tie_start)
    ranks, sizes = (
        starts - periods.searchsorted(periods[starts]),
        np.diff(starts, append=len(order)),
    )
    selected = np.repeat(((k - ranks) / sizes).clip(0, 1), sizes)
    weights = selected if rows.weights is None else selected * rows.weights[order]
    return float(np.average(rows.y[order] == rows.positive, weights=weights))


def count_by_threshold(
    is_positive: NDArray[np.bool_], scores: Floats, weights: Floats | None = None
) -> tuple[Floats, Floats]:
    """Return the true and the false positives as the threshold falls past each distinct score.

    >>> count_by_threshold(np.array([True, False, True]), np.array([0.9, 0.4, 0.4]))
    (array([0., 1., 2.]), array([0., 0., 1.]))
    """
    order = (-scores).argsort()
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
    is_positive, row_weights = is_positive[order], 1 if weights is None else weights[order]
    true_positives, false_positives = (
        np.append(0.0, (mask * row_weights).cumsum()[ends]) for mask in (is_positive, ~is_positive)
    )
    return true_positives, false_positives


def _average_one_vs_rest(
    compute_area: Callable[[Floats, Floats], float], rows: ScoredRows
) -> float:
    codes = np.flatnonzero(np.bincount(rows.y)) if rows.positive is None else [rows.positive]
    counts = (
        count_by_threshold(rows.y == c, rows.probabilities[:, c], rows.weights) for c in codes
    )
    return float(np.mean([compute_area(*pair) for pair in counts]))
