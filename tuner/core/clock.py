"""Which labels have arrived when each row of a stream is predicted."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Floats
from tuner.core.batch import Batch
from tuner.core.delay import NO_LABEL, NO_TIME, Counts, Delay, Times, to_timedelta, validate_delay
from tuner.core.errors import InputError, Option
from tuner.core.row_queue import RowQueue
from tuner.core.state import Range, require, stateful


class Arrivals(NamedTuple):
    """The label events of one batch. Counts and indices are of labeled rows, from the first."""

    # Selects the batch's labeled rows, whose labels are `y`.
    labeled: slice | NDArray[np.bool_]
    y: NDArray[Any]
    # For each row: its index, or NO_LABEL, and the labels that have arrived when it is predicted.
    row_indices: Counts
    label_counts: Counts
    n_arrived_before: int
    weights: Floats | None = None


@stateful("clock")
class LabelClock:
    """Labels arrive `delay` after their rows, and never before the timestamp has changed."""

    delay: Delay
    n_labeled: Annotated[int, Range(0, 2**62)]
    n_arrived: Annotated[int, Range(0, "n_labeled + 1")]
    # The latest of `Batch.tie_keys`, and the labeled rows before the first that had it.
    time: Annotated[int, Range(NO_TIME, 2**63)]
    n_labeled_before_time: Annotated[int, Range(0, "n_labeled + 1")]
    has_ties: bool
    # Under a duration, when each pending label arrives.
    arrival_times: RowQueue

    def __init__(self, delay: Delay) -> None:
        self.delay, self.time, self.has_ties = delay, NO_TIME, False
        self.n_labeled = self.n_arrived = self.n_labeled_before_time = 0
        self.arrival_times = RowQueue(np.empty(0, np.int64))

    def validate_state(self, sizes: dict[str, Any]) -> None:
        times = self.arrival_times
        require(times.has_layout(np.int64, 1), "arrival_times", "must be a vector of int64")
        require((np.diff(times.rows) >= 0).all(), "arrival_times", "must not decrease")
        if isinstance(validate_delay(self.delay), str):
            n_pending = self.n_labeled - self.n_arrived
            require(len(times) == n_pending, "arrival_times", f"must have {n_pending} rows")
        is_valid = self.time == NO_TIME or self.n_arrived <= self.n_labeled_before_time
        require(is_valid, "n_arrived", "must not include labels of the latest timestamp")

    def advance(self, batch: Batch) -> Arrivals:
        """Pass the next rows of the stream."""
        y, n_arrived_before = batch.y, self.n_arrived
        is_labeled = batch.is_labeled
        n_new = int(is_labeled.item() if len(y) == 1 else np.count_nonzero(is_labeled))
        labeled: slice | NDArray[np.bool_]
        if n_new == len(y):
            labeled = slice(None)
            n_before = row_indices = np.arange(self.n_labeled, self.n_labeled + n_new)
        else:
            labeled, n_before = is_labeled, self.n_labeled + is_labeled.cumsum() - is_labeled
            row_indices = np.where(is_labeled, n_before, NO_LABEL)
        self.n_labeled += n_new
        if not len(y):
            label_counts = n_before
        elif isinstance(self.delay, str):
            label_counts = self._advance_by_time(batch.times, labeled, n_before)
        else:
            label_counts = (
                np.maximum(n_before - self.delay, self.n_arrived) if self.delay else n_before
            )
            self.n_arrived = max(self.n_labeled - self.delay, self.n_arrived)
            if (keys := batch.tie_keys) is not None:
                n_visible = self._count_labels_before_ties(keys, n_before)
                label_counts = np.minimum(label_counts, n_visible)
                if self.time != NO_TIME:
                    self.n_arrived = min(self.n_arrived, self.n_labeled_before_time)
            else:
                self.time = NO_TIME
        weights = None if batch.weights is None else batch.weights[labeled]
        return Arrivals(labeled, y[labeled], row_indices, label_counts, n_arrived_before, weights)

    def is_tied(self, keys: Counts) -> NDArray[np.bool_]:
        """Say which rows share the latest timestamp, whose labels they must not see.

        While all timestamps have been distinct, such a row is the latest one, predicted again.
        """
        return (keys == self.time) & (self.has_ties and self.time != NO_TIME)

    def count_arrivals(self, times: Times) -> Counts:
        """Return how many labels will have arrived at each time, under a duration."""
        return self.n_arrived + self.arrival_times.rows.searchsorted(_as_integers(times), "right")

    def _count_labels_before_ties(self, times: Counts, n_before: Counts) -> Counts:
        """Return, for each row, the labeled rows before its run of equal timestamps."""
        if len(times) == 1 and (time := int(times[0])) != self.time:
            self.time, self.n_labeled_before_time = time, int(n_before[0])
            return n_before
        is_first = times == NO_TIME
        is_first[0] |= times[0] != self.time
        is_first[1:] |= times[1:] != times[:-1]
        counts = np.maximum.accumulate(np.where(is_first, n_before, self.n_labeled_before_time))
        self.has_ties = self.has_ties or not is_first.all()
        self.time, self.n_labeled_before_time = int(times[-1]), int(counts[-1])
        return counts

    def _advance_by_time(
        self, times: Times | None, labeled: slice | NDArray[np.bool_], n_before: Counts
    ) -> Counts:
        if times is None:
            raise InputError(
                t"{Option('label_delay', self.delay)} is a duration, but the rows have no time "
                t"column. Name one with {Option('time')}, or give the delay as a number of rows."
            )
        # A timestamp that is missing or decreases counts as the latest one so far.
        now = np.maximum.accumulate(np.maximum(_as_integers(times), max(self.time, NO_TIME + 1)))
        self._count_labels_before_ties(now, n_before)
        duration = to_timedelta(self.delay).astype(np.int64)
        pending = self.arrival_times.append(now[labeled] + duration)
        label_counts = self.n_arrived + pending.searchsorted(now, side="right")
        self.n_arrived = int(label_counts[-1])
        self.arrival_times.retain(self.n_labeled - self.n_arrived)
        return label_counts


def count_arrived_labels(delay: Delay, rows: Batch) -> Counts:
    """Return how many labels have arrived when each of a stream's first `rows` is predicted.

    >>> count_arrived_labels(2, Batch(np.eye(5), np.zeros(5))).tolist()
    [0, 0, 0, 1, 2]
    """
    return LabelClock(delay).advance(rows).label_counts


def _as_integers(times: Times) -> Counts:
    return times.astype("datetime64[ns]", copy=False).view(np.int64)
