"""ADWIN (Bifet and Gavaldà, 2007) on losses in [0, 1], reporting only increases.

The window is an exponential histogram. If an older and a newer part of it differ in mean by more
than Bernstein's bound, the older part is dropped.

The paper assumes independent losses. Here the variance between the older buckets replaces that of
single losses where it is larger, the difference that seasonality explains is discounted, and rows
with equal timestamps are averaged, since their order is arbitrary.
"""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Floats
from tuner.core.state import Dims, Range, require, stateful
from tuner.kernels.compilation import compiled
from tuner.monitoring.seasonality import MARGIN, OFFSET

# The window is tested whenever a bucket of the smallest size is full.
MIN_BUCKET_SIZE, BUCKETS_PER_SIZE, MAX_SIZE_COUNT = 4, 5, 48
_MAX_BUCKET_COUNT = BUCKETS_PER_SIZE * MAX_SIZE_COUNT
_COUNT, _SUM, _SQUARES, _OFFSET, _FIRST_ROW = range(5)


@stateful("monitor.adwin")
class Adwin:
    """Monitors several series of losses. An increase in any resets them all.

    `delta` is the level of each test. An increase must exceed the bound by the series' margin,
    in standard deviations of a loss.
    """

    _delta: Annotated[float, Range(0, 1)]
    _margins: Annotated[Floats, Dims("n_series")]
    # Oldest first. The last bucket of each series is being filled.
    _buckets: Annotated[Floats, Dims("n_series", _MAX_BUCKET_COUNT, 5)]
    _n_full: Annotated[NDArray[np.int64], Dims("n_series"), Range(0, _MAX_BUCKET_COUNT - 1)]
    # One bucket a series, for the rows of the latest timestamp.
    _tied: Annotated[Floats, Dims("n_series", 5), Range(-(2**40), 2**40)]

    def __init__(self, delta: float, margins: Sequence[float]) -> None:
        self._delta, self._margins = delta, np.array(margins, float)
        self._buckets = np.zeros((len(margins), _MAX_BUCKET_COUNT, 5))
        self._n_full = np.zeros(len(margins), np.int64)
        self._tied = np.zeros((len(margins), 5))

    @property
    def n_series(self) -> int:
        return len(self._margins)

    def validate_state(self, sizes: Any) -> None:
        # Buckets of other sizes would never merge, and so overflow the array.
        valid_sizes = MIN_BUCKET_SIZE * 2.0 ** np.arange(MAX_SIZE_COUNT - 1)
        for counts, n_full in zip(self._buckets[:, :, _COUNT], self._n_full, strict=True):
            full = counts[:n_full]
            require(
                np.isin(full, valid_sizes).all()
                and (full[:-1] >= full[1:]).all()
                and (full[:-BUCKETS_PER_SIZE] > full[BUCKETS_PER_SIZE:]).all()
                and counts[n_full] in range(MIN_BUCKET_SIZE)
                and not counts[n_full + 1 :].any(),
                "_buckets",
                "must hold `_n_full` buckets whose sizes are descending powers of two",
            )

    def update(
        self, losses: Floats, first_row: int, is_tied: NDArray[np.bool_], seasonal: Floats
    ) -> list[tuple[int, int]]:
        """Return, for each increase, the row that revealed it and an estimate of its first row.

        `losses` has shape (n_rows, n_series), with NaN where a row is not in a series. `is_tied`
        marks rows with the previous row's timestamp, and `seasonal` is from `Seasonality.update`.
        A row is tested when the next untied row comes, so a result may be `first_row - 1`.
        """
        increases, index = [], 0
        state = self._buckets, self._n_full, self._tied, self._delta, self._margins
        while index < len(losses):
            index, start = _scan_until_increase(state, losses, is_tied, seasonal, index, first_row)
            if start >= 0:
                increases.append((first_row + index - 1, start))
                self._buckets[:], self._n_full[:], self._tied[:] = 0, 0, 0
        return increases


@compiled(error_model="numpy")
def _scan_until_increase(
    state: Any, losses: Floats, is_tied: Any, seasonal: Floats, start: int, first_row: int
) -> tuple[int, int]:
    """Return the index of the first unprocessed row, and the first row of an increase or -1."""
    all_buckets, n_full, tied, delta, margins = state
    for row in range(start, len(losses)):
        for series in range(len(n_full)):
            group, buckets = tied[series], all_buckets[series]
            if not is_tied[row]:
                for _ in range(int(group[_COUNT])):
                    last = n_full[series]
                    if buckets[last, _COUNT] == 0:
                        buckets[last, _FIRST_ROW] = group[_FIRST_ROW]
                    for field in range(_FIRST_ROW):
                        buckets[last, field] += group[field] / group[_COUNT]
                    if buckets[last, _COUNT] == MIN_BUCKET_SIZE:
                        n_buckets = _merge_buckets(buckets, last + 1)
                        cut, is_increase = _find_best_cut(
                            buckets,
                            n_buckets,
                            delta,
                            margins[series],
                            seasonal[row, series, MARGIN],
                        )
                        if is_increase:
                            return row, int(buckets[cut, _FIRST_ROW])
                        n_full[series] = _remove_buckets(buckets, n_buckets, 0, cut)
                group[:] = 0.0
            loss = losses[row, series]
            if not np.isnan(loss):
                if group[_COUNT] == 0:
                    group[_FIRST_ROW] = first_row + row
                group[_COUNT] += 1
                group[_SUM] += loss
                group[_SQUARES] += loss * loss
                group[_OFFSET] += seasonal[row, series, OFFSET]
    return len(losses), -1


@compiled()
def _merge_buckets(buckets: Floats, n_buckets: int) -> int:
    """Merge the oldest two buckets of each overfull size, and return the new bucket count."""
    oldest = n_buckets - 1 - BUCKETS_PER_SIZE
    while oldest >= 0 and buckets[oldest, _COUNT] == buckets[oldest + BUCKETS_PER_SIZE, _COUNT]:
        for field in range(_FIRST_ROW):
            buckets[oldest, field] += buckets[oldest + 1, field]
        n_buckets = _remove_buckets(buckets, n_buckets, oldest + 1, 1)
        oldest -= BUCKETS_PER_SIZE
    return n_buckets


@compiled()
def _remove_buckets(buckets: Floats, n_buckets: int, first: int, count: int) -> int:
    for bucket in range(first, n_buckets - count):
        for field in range(buckets.shape[1]):
            buckets[bucket, field] = buckets[bucket + count, field]
    buckets[n_buckets - count : n_buckets] = 0.0
    return n_buckets - count


@compiled(error_model="numpy")
def _find_best_cut(
    buckets: Floats, n_buckets: int, delta: float, margin: float, seasonal_margin: float
) -> tuple[int, bool]:
    """Return the first bucket of the newer part, or 0 if there is no cut, and if the mean rose."""
    count = total = squares = offset = 0.0
    for bucket in range(n_buckets):
        count += buckets[bucket, _COUNT]
        total += buckets[bucket, _SUM]
        squares += buckets[bucket, _SQUARES]
        offset += buckets[bucket, _OFFSET]
    variance = max(0.0, squares / count - (total / count) ** 2)
    log_level = np.log(2 * np.log(count) / delta)
    cut, is_increase, best_ratio = 0, False, 1.0
    older_count = older_total = older_squares = older_offset = adjusted_squares = 0.0
    for bucket in range(1, n_buckets):
        older_count += buckets[bucket - 1, _COUNT]
        older_total += buckets[bucket - 1, _SUM]
        older_squares += buckets[bucket - 1, _SUM] ** 2 / buckets[bucket - 1, _COUNT]
        older_offset += buckets[bucket - 1, _OFFSET]
        adjusted = buckets[bucket - 1, _SUM] - buckets[bucket - 1, _OFFSET]
        adjusted_squares += adjusted**2 / buckets[bucket - 1, _COUNT]
        newer_count = count - older_count
        # The variance between the older buckets, less any that seasonality explains.
        between = min(
            older_squares - older_total**2 / older_count,
            adjusted_squares - (older_total - older_offset) ** 2 / older_count,
        ) / max(1, bucket - 1)
        increase = (total - older_total) / newer_count - older_total / older_count
        expected = (offset - older_offset) / newer_count - older_offset / older_count
        scale = log_level * (1 / older_count + 1 / newer_count)
        # The furthest that a loss can lie from the older mean, in the direction of the difference.
        loss_range = 1 - older_total / older_count if increase > 0 else 1.0
        bound = np.sqrt(2 * max(variance, between) * scale) + 2 / 3 * loss_range * scale
        bound += seasonal_margin + max(0.0, expected * np.sign(increase))
        if increase > 0:
            bound += margin * np.sqrt(variance)
        if abs(increase) > best_ratio * bound + 1e-9:
            cut, is_increase, best_ratio = bucket, increase > 0, abs(increase) / bound
    return cut, is_increase
