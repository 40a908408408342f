"""Reordering rows by the time at which their labels are released.

Under a label delay H, a label is released at max(label time, time + H). A row's *entry time* is
that minus H: a row that passes the `LabelClock` then has its label learned exactly at its release.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import CHUNK_ROW_COUNT, Codes, Floats, Matrix, iter_slices
from tuner.core.batch import Batch
from tuner.core.clock import LabelClock
from tuner.core.delay import Counts, Delay, Times, to_timedelta
from tuner.core.maturity import find_maturity_frontier
from tuner.core.state import Dims, Range, require, stateful

# How many of the latest released rows show the usual class frequencies and row rate.
HISTORY_ROW_COUNT = 5_000


@stateful("label-buffer.run")
class _Run(NamedTuple):
    """Labeled rows, sorted by their entry times in nanoseconds."""

    X: Annotated[Matrix, Dims("n_rows", None)]
    y: Annotated[NDArray[Any], Dims("n_rows")]
    times: Annotated[Counts, Dims("n_rows")]
    weights: Annotated[Floats, Dims("n_rows"), Range(0, np.inf)]

    def take(self, rows: Any) -> _Run:
        return _Run(*(column[rows] for column in self))


@stateful("label-buffer")
class LabelBuffer:
    """A priority queue of pending rows by entry time; equal ones leave in insertion order.

    It keeps O(log n) sorted runs of decreasing length, so a row is copied O(log n) times.
    """

    runs: list[_Run]
    # The latest released rows, without their features.
    history: _Run

    def __init__(self) -> None:
        self.runs = []
        self.history = _make_history(np.empty(0, np.int32), np.empty(0, int))

    def __len__(self) -> int:
        return sum(len(run.y) for run in self.runs)

    def validate_state(self, sizes: dict[str, Any]) -> None:
        validate_labels(self.history.y, np.int32, sizes["n_classes"], "history")
        for run in self.runs:
            validate_labels(run.y, sizes["label_dtype"], sizes["n_classes"], "runs")
            require((run.times[1:] >= run.times[:-1]).all(), "runs", "must be sorted by time")
            width = sizes["n_features"]
            require(run.X.shape[1] == width, "runs", f"must have {width} columns")

    def push(self, batch: Batch, delay: Delay) -> None:
        """Add labeled rows that have timestamps."""
        if not len(batch):
            return
        times = compute_entry_times(batch, delay).view(np.int64)
        weights = np.ones(len(batch)) if batch.weights is None else batch.weights
        self.runs.append(_merge_runs([_Run(batch.X, batch.y, times, weights)]))
        while len(self.runs) > 1 and len(self.runs[-2].y) <= 2 * len(self.runs[-1].y):
            self.runs[-2:] = [_merge_runs(self.runs[-2:])]

    def pop(self, until: np.datetime64 | None) -> Batch | None:
        """Remove the rows up to `until`, or all, and return them at their entry times."""
        limit = np.iinfo(np.int64).max if until is None else until.astype("M8[ns]").astype(np.int64)
        counts = [(run, run.times.searchsorted(limit, side="right")) for run in self.runs]
        if not (due := [run.take(slice(count)) for run, count in counts if count]):
            return None
        self.runs = [run.take(slice(count, None)) for run, count in counts if count < len(run.y)]
        X, y, times, weights = _merge_runs(due)
        return Batch(
            X, y, times=times.view("M8[ns]"), weights=weights if (weights != 1).any() else None
        )

    def interleave(self, batch: Batch, delay: Delay) -> tuple[Batch, NDArray[np.bool_]]:
        """Return a stream's next rows as the clock takes them, and a mask of those of `batch`.

        A row with a late label is unlabeled in its own turn. It comes again with its label, before
        the first row that is later than its entry time.
        """
        assert batch.times is not None
        is_late = (compute_entry_times(batch, delay) > batch.times) & batch.is_labeled
        self.push(batch.take(is_late), delay)
        y = np.where(is_late, batch.missing_label, batch.y)
        rows = Batch(batch.X, y, times=batch.times, weights=batch.weights)
        is_batch_row = np.ones(len(batch), bool)
        if (due := self.pop(batch.times[-1] - np.timedelta64(1, "ns"))) is None:
            return rows, is_batch_row
        assert due.times is not None
        indices = batch.times.searchsorted(due.times, side="right")
        if (rows.weights is None) != (due.weights is None):
            rows, due = (
                replace(part, weights=np.ones(len(part))) if part.weights is None else part
                for part in (rows, due)
            )
        return rows.insert(indices, due), np.insert(is_batch_row, indices, False)

    def find_frontier(
        self, rows: Batch, delay: Delay, now: np.datetime64 | None = None
    ) -> np.datetime64 | None:
        """Return the latest entry time that has matured, or None if all have.

        `rows` are all that a deployed model is given at once, labeled or not, in any order.
        """
        if rows.times is None:
            return None
        if now is None and rows.label_times is not None:
            known = rows.label_times[rows.is_labeled & ~np.isnat(rows.label_times)]
            now = known.max() if len(known) else None
        if now is not None:
            return now - to_timedelta(delay)
        if rows.y.dtype.kind == "f":  # The test compares classes.
            return None
        # Both ends of each run are enough, and bound the time.
        ends = slice(HISTORY_ROW_COUNT), slice(-HISTORY_ROW_COUNT, None)
        parts = [self.history]
        for run in self.runs:
            parts += map(run.take, ends) if len(run.y) > 2 * HISTORY_ROW_COUNT else [run]
        earlier = np.concatenate([p.times for p in parts]), np.concatenate([p.y for p in parts])
        has_time = ~np.isnat(rows.times)
        times = rows.times[has_time].astype("M8[ns]").view(np.int64)
        frontier = find_maturity_frontier(times, rows.y[has_time], earlier)
        return None if frontier is None else np.datetime64(int(frontier), "ns")

    def iter_released(
        self, batches: Iterable[Batch], delay: Delay, frontier: np.datetime64 | None
    ) -> Iterator[Batch]:
        """Add labeled batches, oldest first, and yield all pending rows up to `frontier`."""
        for batch in batches:
            if len(batch):
                assert batch.times is not None
                self.push(batch, delay)
                until = batch.times[-1] if frontier is None else min(batch.times[-1], frontier)
                yield from self._iter_due(until)
        yield from self._iter_due(frontier)

    def record_history(self, y: Codes, times: Times) -> None:
        """Remember the labels and the times of the latest released rows."""
        if y.dtype.kind == "f":
            return
        latest = slice(-HISTORY_ROW_COUNT, None)
        y = np.append(self.history.y, y[latest])[latest]
        values = np.append(self.history.times, times[latest].view(np.int64))[latest]
        self.history = _make_history(y, values)

    def _iter_due(self, until: np.datetime64 | None) -> Iterator[Batch]:
        if (due := self.pop(until)) is not None:
            assert due.times is not None
            self.record_history(due.y, due.times)
            yield from map(due.take, iter_slices(len(due), CHUNK_ROW_COUNT))


class LabelSchedule(NamedTuple):
    """When row i is predicted, the labels `y[order][: counts[i]]` have arrived."""

    order: NDArray[Any] | slice
    counts: Counts


def compute_label_schedule(delay: Delay, rows: Batch) -> LabelSchedule:
    """Return the order in which a pipeline learns a stream's first `rows`, and when.

    >>> compute_label_schedule(2, Batch(np.eye(5), np.zeros(5))).counts.tolist()
    [0, 0, 0, 1, 2]
    """
    clock = LabelClock(delay)
    if rows.label_times is None or not len(rows):
        arrivals = clock.advance(rows)
        return LabelSchedule(arrivals.labeled, arrivals.label_counts)
    indices = Batch(np.arange(len(rows)), rows.y, times=rows.times, label_times=rows.label_times)
    buffer = LabelBuffer()
    events, is_batch_row = buffer.interleave(indices, delay)
    arrivals = clock.advance(events)
    order = np.concatenate([events.X[arrivals.labeled], *(run.X for run in buffer.runs)])
    return LabelSchedule(order, arrivals.label_counts[is_batch_row])


def compute_entry_times(batch: Batch, delay: Delay) -> Times:
    """A missing timestamp counts as the previous row's, and a missing label time as on time."""
    assert batch.times is not None
    times = batch.times.astype("M8[ns]", copy=False)
    times = np.where(np.isnat(times), np.fmax.accumulate(times), times)
    if batch.label_times is None:
        return times
    return np.fmax(times, batch.label_times - to_timedelta(delay))


def validate_labels(y: NDArray[Any], dtype: type, n_classes: int, field: str) -> None:
    """Require loaded labels to be class codes, or finite numbers."""
    require(y.dtype == dtype and y.ndim == 1, field, f"must be a vector of {dtype.__name__}")
    is_valid = np.isfinite(y) if y.dtype.kind == "f" else (y >= 0) & (y < n_classes)
    require(is_valid.all(), field, "must be class codes, or finite under regression")


def _make_history(y: Codes, times: Counts) -> _Run:
    return _Run(np.empty((len(y), 0), np.float32), y, times, np.ones(len(y)))


def _merge_runs(runs: list[_Run]) -> _Run:
    merged = _Run(*map(np.concatenate, zip(*runs, strict=True)))
    return merged.take(merged.times.argsort(kind="stable"))
