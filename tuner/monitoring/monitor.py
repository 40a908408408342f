"""The bounded state that a deployed model keeps about the rows that it has learned."""

from itertools import groupby
from typing import Any

import numpy as np

from tuner.core.arrays import NO_PREDICTION, Codes, Floats
from tuner.core.batch import Batch
from tuner.core.delay import Delay, Times
from tuner.core.ring_buffer import RingBuffer
from tuner.core.state import Transient, get_state, require, stateful
from tuner.features.encoding import Encoding
from tuner.monitoring.degradation import Baseline, measure_baseline
from tuner.monitoring.drift_detection import ChangeDetector
from tuner.monitoring.feature_drift import FeatureDriftMonitor
from tuner.monitoring.periods import Span
from tuner.monitoring.scoring import Scorer, build_outcomes

# The prequential predictions that are kept: fewer with many classes, but at least MIN_RECENT_ROWS.
MIN_RECENT_ROWS, MAX_RECENT_ROWS, _MAX_PROBABILITY_COUNT = 5_000, 100_000, 400_000
_MAX_PENDING_ROWS = 256

# Labels, predictions, probabilities, timestamps and weights.
type _Columns = tuple[Codes, Codes, Floats, Times | None, Floats | None]


@stateful("monitor")
class Monitor:
    """`n_rows` were learned before it was created, and are only counted. `dtype` is the task's."""

    columns: FeatureDriftMonitor
    baseline: Baseline | None
    _detector: ChangeDetector
    _y: RingBuffer
    _predicted: RingBuffer
    # `Task.get_details` of each row.
    _probabilities: RingBuffer
    _times: RingBuffer
    _weights: RingBuffer
    # Single-row updates, which are processed together.
    _pending: Transient[list[_Columns]]

    def __init__(
        self, encoding: Encoding | None, delay: Delay = 0, n_rows: int = 0, dtype: type = np.int32
    ) -> None:
        self._pending, self.baseline = [], None
        self._detector = ChangeDetector(delay, n_rows)
        self.columns = FeatureDriftMonitor(encoding)
        self._y = RingBuffer(MAX_RECENT_ROWS, np.empty(0, dtype))
        self._predicted = RingBuffer(MAX_RECENT_ROWS, np.empty(0, dtype))
        self._probabilities = RingBuffer(MAX_RECENT_ROWS, np.empty((0, 0), np.float32))
        self._times = RingBuffer(MAX_RECENT_ROWS, np.empty(0, np.int64))
        self._weights = RingBuffer(MAX_RECENT_ROWS, np.empty(0, np.float32))

    def __getstate__(self) -> dict[str, Any]:
        self._flush_pending()
        return get_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _pending=[])

    def validate_state(self, sizes: Any) -> None:
        require(self._times.has_layout(np.int64, 1), "_times", "must hold int64 values")
        require(self._weights.has_layout(np.float32, 1), "_weights", "must hold float32 values")
        require(self._probabilities.has_layout(np.float32, 2), "_probabilities", "must be float32")
        n_rows, n_classes = self._probabilities.rows.shape
        if self._y.has_layout(np.float64, 1):
            is_valid = self._predicted.has_layout(np.float64, 1) and (n_classes == 2 or not n_rows)
            is_valid = is_valid and len(self._y.rows) == len(self._predicted.rows) == n_rows
            require(is_valid, "_predicted", "must hold a float64 value and details for each label")
            return
        for name, first_code in (("_y", 0), ("_predicted", NO_PREDICTION)):
            buffer = getattr(self, name)
            require(
                buffer.has_layout(np.int32, 1)
                and len(buffer.rows) == n_rows
                and ((buffer.rows >= first_code) & (buffer.rows < n_classes)).all(),
                name,
                "must hold an int32 class code for each row of `_probabilities`",
            )

    @property
    def detector(self) -> ChangeDetector:
        self._flush_pending()
        return self._detector

    @property
    def recent(self) -> Span:
        """The latest prequential predictions."""
        self._flush_pending()
        y, times, weights = self._y.rows, self._times.rows.view("M8[ns]"), self._weights.rows
        rows = Batch(
            y,
            y,
            times=times if len(times) == len(y) > 0 else None,
            weights=weights.astype(float) if len(weights) == len(y) > 0 else None,
        )
        first_row = self._detector.n_rows - len(y)
        outcomes = build_outcomes(rows, self._predicted.rows, self._probabilities.rows)
        return Span(outcomes, first_row, is_truncated=first_row > 0)

    def set_baseline(self, n_held_out: int, scorer: Scorer) -> None:
        """Mark the deployment. The latest `n_held_out` rows gave the held-out score."""
        rows = self.recent.rows.take(slice(-n_held_out, None))
        self.baseline = measure_baseline(
            Span(rows, self._detector.n_rows - len(rows), True), scorer
        )

    def update(self, batch: Batch, predicted: Any, probabilities: Floats | None) -> None:
        """Add the next labeled rows and their prequential predictions, with details if known."""
        probabilities = np.full((len(batch), 2), np.nan) if probabilities is None else probabilities
        y, times, weights = batch.y, batch.times, batch.weights
        if len(y) != 1:
            self._flush_pending()
            self._add_rows(y, predicted, probabilities, times, weights)
            return
        times = None if times is None else times.copy()
        weights = None if weights is None else weights.copy()
        self._pending.append((y.copy(), predicted.copy(), probabilities.copy(), times, weights))
        if len(self._pending) >= _MAX_PENDING_ROWS:
            self._flush_pending()

    def _flush_pending(self) -> None:
        pending, self._pending = self._pending, []
        # A new class widens the probabilities.
        for _, group in groupby(pending, lambda r: (r[2].shape, r[3] is None, r[4] is None)):
            columns: list[Any] = [*zip(*group, strict=True)]
            joined: list[Any] = [None if c[0] is None else np.concatenate(c) for c in columns]
            self._add_rows(*joined)

    def _add_rows(
        self,
        y: Codes,
        predicted: Codes,
        probabilities: Floats,
        times: Times | None,
        weights: Floats | None,
    ) -> None:
        self._detector.update(y, predicted, probabilities, times)
        capacity = _MAX_PROBABILITY_COUNT // max(1, probabilities.shape[1])
        for buffer, values in (
            (self._y, y),
            (self._predicted, predicted),
            (self._probabilities, probabilities),
            (self._times, None if times is None else times.astype("M8[ns]").view(np.int64)),
            (self._weights, np.ones(len(y)) if weights is None else weights),
        ):
            if values is not None:
                buffer.capacity = min(MAX_RECENT_ROWS, max(MIN_RECENT_ROWS, capacity))
                buffer.add(values)
