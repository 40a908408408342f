"""Detecting delayed feedback that depends on the class.

If one class is labeled sooner than another, the newest labeled rows are a biased sample. The
*maturity frontier* is the latest time up to which they are not.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Codes, Floats
from tuner.core.delay import NO_LABEL

_MIN_Z_SCORE = 5.0
_MAX_P_VALUE = 1e-6
_MIN_CLASS_SIZE = 5
_MIN_BLOCK_COUNT = 8
# The fraction of the slowest class's labels that has arrived when a period counts as matured.
_MATURE_QUANTILE = 0.98
# Under drift, waiting for the last labels of a long tail costs more than their bias.
_HOLD_BACK_QUANTILE = 0.9
# Without a dependence on the class, only this fraction of labels waits longer than it must.
_SHORT_QUANTILE = 0.05


class ClassDelay(NamedTuple):
    # Most labels of the class arrive within this delay.
    hold_back: float
    # Nearly all of the class's labels arrive within this delay.
    maturity: float


def compute_class_delays(delays: Floats, y: Codes) -> dict[int, ClassDelay]:
    """Return each class's label delays, or nothing if they do not depend on the class.

    The test is on each class's mean rank of `delays`, as Kruskal and Wallis's is.
    """
    sizes = np.bincount(y)
    codes = np.flatnonzero(sizes >= _MIN_CLASS_SIZE)
    _, inverse, counts = np.unique(delays, return_inverse=True, return_counts=True)
    if len(codes) < 2 or len(counts) < 2:
        return {}
    ranks = (counts.cumsum() - counts / 2)[inverse]
    sums, sizes = np.bincount(y, ranks - ranks.mean())[codes], sizes[codes]
    if (np.abs(sums) < _MIN_Z_SCORE * ranks.std() * np.sqrt(sizes * (1 - sizes / len(y)))).all():
        return {}
    levels = _HOLD_BACK_QUANTILE, _MATURE_QUANTILE
    return {int(c): ClassDelay(*np.quantile(delays[y == c], levels).tolist()) for c in codes}


def choose_hold_back(delays: Floats, class_delays: dict[int, ClassDelay]) -> float:
    """Return the minimum time for which a row waits to be learned, in the unit of `delays`.

    If classes were learned at different ages, any feature that follows the time would reveal them.
    """
    by_class = (delay.hold_back for delay in class_delays.values())
    return max(by_class, default=float(np.quantile(delays, _SHORT_QUANTILE)))


def find_maturity_frontier(
    times: NDArray[Any], y: Codes, earlier: tuple[NDArray[Any], Codes] | None = None
) -> Any:
    """Return the maturity frontier as one of the numeric `times`, or None if no row is immature.

    `y` has NO_LABEL for unlabeled rows. `earlier` holds the times and labels of rows given before.

    >>> y = np.tile([0, 0, 0, 1], 100)
    >>> y[300:][y[300:] == 0] = NO_LABEL
    >>> int(find_maturity_frontier(np.arange(400), y))
    299
    """
    order = times.argsort(kind="stable")
    if (frontier := _find_censored_tail(times[order], y[order])) is not None:
        return frontier
    if earlier is not None:
        times, y = np.concatenate([earlier[0], times]), np.concatenate([earlier[1], y])
        order = times.argsort(kind="stable")
    order = order[y[order] != NO_LABEL]
    return _find_absent_class(times[order], y[order])


def _find_censored_tail(times: NDArray[Any], y: Codes) -> Any:
    """Find the point after which more labels are missing, and the others have other classes."""
    is_missing, n_rows = y == NO_LABEL, len(y)
    if not is_missing.any() or is_missing.all():
        return None
    # A first estimate of the change point, by CUSUM, gives the missing rate of matured rows.
    start = int(np.cumsum(is_missing - is_missing.mean()).argmin()) + 1
    if start == n_rows:
        return None
    # Under gradual delays the rate rises earlier, so refine it with a threshold near the baseline.
    baseline, tail_rate = is_missing[: -(-start // 2)].mean(), is_missing[start:].mean()
    noise = np.sqrt(is_missing.var() * (1 / start + 1 / (n_rows - start)))
    if tail_rate - is_missing[:start].mean() < _MIN_Z_SCORE * noise:
        return None
    threshold = baseline + (tail_rate - baseline) / 20
    onset = int(np.cumsum(is_missing[:start] - threshold).argmin()) + 1
    # Rows that share a timestamp mature together.
    onset = int(times.searchsorted(times[onset]))
    before, after = y[:onset][~is_missing[:onset]], y[start:][~is_missing[start:]]
    # The bias is largest in the newest rows.
    suffixes = (after[-max(1, len(after) >> halvings) :] for halvings in range(5))
    return times[onset - 1] if any(_has_label_shift(before, s) for s in suffixes) else None


def _has_label_shift(before: Codes, after: Codes) -> bool:
    """Test class frequencies, with the variance that blocks of `before` show under drift."""
    n_blocks = max(_MIN_BLOCK_COUNT, len(before) // max(1, len(after)))
    size = len(before) // n_blocks
    if not len(after) or not size:
        return False
    for code in np.union1d(before, after):
        blocks = (before[-n_blocks * size :] == code).reshape(n_blocks, size).mean(axis=1)
        rate, n_found = blocks.mean(), np.count_nonzero(after == code)
        pooled = (rate * len(before) + n_found) / (len(before) + len(after))
        sampling = pooled * (1 - pooled) * (1 / len(before) + 1 / len(after))
        drift = max(0, blocks.var(ddof=1) - rate * (1 - rate) / size)
        # With a continuity correction, so that one row of a rare class is no evidence.
        difference = abs(n_found / len(after) - rate) - 1 / len(after)
        if difference > _MIN_Z_SCORE * np.sqrt(sampling + drift):
            return True
    return False


def _find_absent_class(times: NDArray[Any], y: Codes) -> Any:
    """Find a class whose rows have stopped, and have taken their part of the row rate with them.

    A run of equal labels in an ordinary stream keeps the row rate, or has had similar runs before.
    """
    frontiers = []
    for code in np.flatnonzero(np.bincount(y) >= _MIN_CLASS_SIZE):
        indices = np.flatnonzero(y == code)
        frontier = times[indices[-1]]
        n_before = int(times.searchsorted(frontier, side="right"))
        n_after, gaps = len(y) - n_before, np.diff(indices, prepend=-1) - 1
        if n_after <= 2 * gaps.max() or frontier == times[0]:
            continue
        # The probability that a Markov chain stays among the other classes for one more row.
        persistence = (gaps.sum() - np.count_nonzero(gaps) + 1) / (gaps.sum() + 2)
        expected = n_before * float(times[-1] - frontier) / float(frontier - times[0])
        has_lower_rate = n_after < expected * (1 - len(indices) / n_before / 2)
        if has_lower_rate and persistence**n_after < _MAX_P_VALUE:
            frontiers.append(frontier)
    return min(frontiers, default=None)
