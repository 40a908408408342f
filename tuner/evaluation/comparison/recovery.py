"""Accuracy drop and recovery after concept drift. `hits` marks the correct predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Hits = NDArray[np.bool_]

WINDOW = 100
# The fraction of a drop that must be recovered. With all of it, noise would decide the result.
RECOVERY_FRACTION = 0.8
_FALSE_ALARM_RATE = 0.05


@dataclass(frozen=True)
class RowRange:
    """The rows from `start` up to, but without, `end`."""

    start: int
    end: int
    accuracy: float


@dataclass(frozen=True)
class Recovery:
    """What the change at row `change` cost.

    `drop` is how far accuracy fell below `before`, and `rows` how long it took to come back.
    Both are 0 if the drop is insignificant. If accuracy was not `recovered`, `rows` is the
    length of the whole segment.
    """

    change: int
    before: float
    drop: float
    rows: int
    recovered: bool


def compute_segment_accuracies(hits: Hits, changes: Sequence[int]) -> list[RowRange]:
    """Return the accuracy between changes. Changes outside the rows are ignored.

    >>> compute_segment_accuracies(np.array([True, True, False, True]), changes=[2, 9])
    [RowRange(start=0, end=2, accuracy=1.0), RowRange(start=2, end=4, accuracy=0.5)]
    """
    edges = sorted({0, len(hits), *(int(row) for row in changes if 0 < row < len(hits))})
    return [RowRange(start, end, float(hits[start:end].mean())) for start, end in pairwise(edges)]


def compute_recoveries(hits: Hits, changes: Sequence[int]) -> list[Recovery]:
    """Measure each change against the second half of the segment before it."""
    return [
        _compute_recovery(
            new.start, hits[(old.start + old.end) // 2 : old.end], hits[new.start : new.end]
        )
        for old, new in pairwise(compute_segment_accuracies(hits, changes))
    ]


def _compute_recovery(change: int, settled: Hits, hits: Hits) -> Recovery:
    before = float(settled.mean())
    window = max(1, min(WINDOW, len(hits) // 4))
    sums = _compute_window_sums(hits, window)
    trough = int(sums.argmin())
    drop = before - int(sums[trough]) / window
    if drop <= 0 or _is_insignificant(sums, window, settled):
        return Recovery(change, before, drop=0.0, rows=0, recovered=True)

    # The summed shortfall peaks where accuracy passes the target for good, so neither a lucky
    # run before that row nor an unlucky one after it moves the result far.
    target = before - (1 - RECOVERY_FRACTION) * drop
    rows = trough + int(np.cumsum(target - hits[trough:]).argmax()) + 1
    recovered = len(hits) - rows >= max(window, len(hits) // 10)
    return Recovery(change, before, drop, rows if recovered else len(hits), recovered)


def _is_insignificant(sums: NDArray[np.intp], window: int, settled: Hits) -> bool:
    """Return whether the worst of so many windows could be this bad at the settled accuracy."""
    from scipy.special import bdtr  # Slow to import, and most runs have no change to measure.

    # A faultless record does not prove that errors are impossible.
    accuracy = (settled.sum() + 1) / (len(settled) + 2)
    return bool(bdtr(sums.min(), window, accuracy) * len(sums) > _FALSE_ALARM_RATE)


def _compute_window_sums(hits: Hits, window: int) -> NDArray[np.intp]:
    total = np.concatenate([[0], np.cumsum(hits)])
    return total[window:] - total[:-window]
