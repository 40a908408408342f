"""Concept drift detection from a model's prequential errors."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import NO_PREDICTION, Codes, Floats, iter_slices
from tuner.core.batch import Batch
from tuner.core.clock import NO_TIME, LabelClock
from tuner.core.delay import Delay, Times
from tuner.core.limits import MAX_CLASSES
from tuner.core.state import Dims, Range, require, stateful
from tuner.kernels.compilation import compiled
from tuner.monitoring.adwin import Adwin
from tuner.monitoring.seasonality import Seasonality

# The series: all errors, those of the even and of the odd predictions, and rare classes' losses.
_ALL, _BY_PREDICTION, _RARE_CLASSES, _N_SERIES = 0, 1, 3, 4
DELTA = 0.002
# Refitting alone moves a mean loss a little, and that of a rare class most.
MARGINS = 0.02, 0.02, 0.02, 0.3
# A class is rare below this fraction of a uniform share: 15% of the rows, if there are two.
RARE_SHARE = 0.3
# Below this count, a class's probabilities are still converging to its prior.
MIN_CLASS_COUNT = 30
# ADWIN's bound holds on [0, 1]. A rare class's log loss, less that of its mean probability, is
# clipped to this range and rescaled. The subtraction cancels the noise in a model's base rate.
MIN_EXCESS_LOG_LOSS, MAX_EXCESS_LOG_LOSS = -1.5, 0.5
_AVERAGED_ROWS = 200
# A regression loss is log2(absolute error / initial mean absolute error), clipped to this range and
# rescaled. The unit is fixed, since one that followed the errors would hide or fake an increase.
MIN_LOG_ERROR, MAX_LOG_ERROR, _INITIAL_ERROR_COUNT = -8.0, 4.0, 200
# An increase that starts within this many rows of a reported change is part of that change.
COOLDOWN_ROWS = 2_000
MAX_CHANGE_COUNT = 10_000
_CHUNK_ROW_COUNT = 16_384


@stateful("monitor.change")
class Change(NamedTuple):
    """Rows are indices among the labeled rows."""

    # The first row predicted after the arrival of the label that revealed the change.
    row: Annotated[int, Range(0)]
    # An estimate of the first row with increased errors.
    began: int
    # The time of `row`, in ISO 8601, if rows have times.
    time: str | None = None


@stateful("monitor.detector")
class ChangeDetector:
    """The result is independent of how rows are split into calls.

    A moving decision boundary causes errors on one side only, so errors are also monitored by
    predicted class. Errors on a rare class mostly count its rows, so its log loss is monitored.
    """

    delay: Delay
    n_rows: Annotated[int, Range(0)]
    changes: list[Change]
    _adwin: Adwin
    _seasonality: Seasonality
    _class_counts: Annotated[NDArray[np.int64], Dims("n_classes"), Range(0)]
    # The exponential moving average of each class's predicted probability.
    _mean_probabilities: Annotated[Floats, Dims("n_classes"), Range(0)]
    # Under regression, the number and the sum of the initial absolute errors.
    _initial_errors: Annotated[Floats, Dims(2), Range(0)]
    # The previous row's timestamp in nanoseconds.
    _time: Annotated[int, Range(NO_TIME, 2**63)]
    # Increases whose last label has not arrived: a clock from that row on, and their first row.
    _pending_increases: list[tuple[LabelClock, int]]

    def __init__(self, delay: Delay = 0, n_rows: int = 0) -> None:
        self.delay, self.n_rows = delay, n_rows
        self.changes = []
        self._adwin = Adwin(DELTA, MARGINS)
        self._class_counts = np.zeros(MAX_CLASSES, np.int64)
        self._mean_probabilities = np.zeros(MAX_CLASSES)
        self._initial_errors = np.zeros(2)
        self._seasonality, self._time = Seasonality(_N_SERIES), NO_TIME
        self._pending_increases = []

    def validate_state(self, sizes: Any) -> None:
        require(self._adwin.n_series == _N_SERIES, "_adwin", f"must have {_N_SERIES} series")
        is_valid = self._seasonality.n_series == _N_SERIES
        require(is_valid, "_seasonality", f"must have {_N_SERIES} series")

    def update(
        self, y: Any, predicted: Any, probabilities: Floats, times: Times | None = None
    ) -> list[Change]:
        """Add the next labeled rows and their prequential predictions. Return all changes."""
        if (n_new := probabilities.shape[1] - len(self._class_counts)) > 0:
            self._class_counts = np.pad(self._class_counts, (0, n_new))
            self._mean_probabilities = np.pad(self._mean_probabilities, (0, n_new))
        state = self._class_counts, self._mean_probabilities
        for rows in iter_slices(len(y), _CHUNK_ROW_COUNT):
            if y.dtype.kind == "f":
                losses = _compute_error_losses(abs(y[rows] - predicted[rows]), self._initial_errors)
            else:
                losses = _compute_losses(y[rows], predicted[rows], probabilities[rows], state)
            self._update_losses(losses, None if times is None else times[rows])
        return self.changes

    def _update_losses(self, losses: Floats, times: Times | None) -> None:
        # Index 0 is the previous row, which ADWIN has yet to test.
        nanoseconds = np.full(len(losses) + 1, NO_TIME)
        if times is not None:
            nanoseconds[0], nanoseconds[1:] = self._time, times.astype("M8[ns]").view(np.int64)
        is_tied = (nanoseconds[1:] == nanoseconds[:-1]) & (nanoseconds[1:] != NO_TIME)
        seasonal = self._seasonality.update(losses, nanoseconds[1:])
        labels = np.zeros(len(nanoseconds), np.int32)
        rows = Batch(labels, labels, times=None if times is None else nanoseconds.view("M8[ns]"))

        increases = [(1, clock, began) for clock, began in self._pending_increases]
        for row, began in self._adwin.update(losses, self.n_rows, is_tied, seasonal):
            increases.append((row - self.n_rows + 1, LabelClock(self.delay), began))
        self._pending_increases = []
        for start, clock, began in increases:
            label_counts = clock.advance(rows.take(slice(start, None))).label_counts
            if (arrival := start + int(label_counts.searchsorted(1))) == len(rows):
                self._pending_increases.append((clock, began))
            elif not self.changes or began > self.changes[-1].row + COOLDOWN_ROWS:
                time = None if rows.times is None else str(rows.times[arrival].astype("M8[s]"))
                self.changes.append(Change(self.n_rows + arrival - 1, began, time))
        del self.changes[:-MAX_CHANGE_COUNT]
        self.n_rows, self._time = self.n_rows + len(losses), int(nanoseconds[-1])


@compiled()
def _compute_error_losses(errors: Floats, initial: Floats) -> Floats:
    losses = np.full((len(errors), _N_SERIES), np.nan)
    for row, error in enumerate(errors):
        if not np.isfinite(error):
            continue
        if initial[0] < _INITIAL_ERROR_COUNT or initial[1] == 0:
            initial[0], initial[1] = initial[0] + 1, initial[1] + error
            continue
        log_error = np.log2(max(error * initial[0] / initial[1], 2.0**MIN_LOG_ERROR))
        losses[row, _ALL] = min(1.0, (log_error - MIN_LOG_ERROR) / (MAX_LOG_ERROR - MIN_LOG_ERROR))
    return losses


@compiled()
def _compute_losses(y: Codes, predicted: Codes, probabilities: Floats, state: Any) -> Floats:
    class_counts, means = state
    losses = np.full((len(y), _N_SERIES), np.nan)
    n_rows, n_classes = class_counts.sum(), np.count_nonzero(class_counts)
    for row in range(len(y)):
        label = y[row]
        if predicted[row] == NO_PREDICTION:
            continue
        n_rows, n_classes = n_rows + 1, n_classes + (class_counts[label] == 0)
        class_counts[label] += 1
        for code in range(probabilities.shape[1]):
            means[code] += (probabilities[row, code] - means[code]) / _AVERAGED_ROWS
        rare_below = RARE_SHARE * n_rows / n_classes
        # A low threshold flags more rows as confidence grows, which is not drift.
        decision = label if probabilities[row, label] > 0.5 else predicted[row]
        if MIN_CLASS_COUNT < class_counts[label] < rare_below:
            excess = np.log(max(means[label], 1e-12) / max(probabilities[row, label], 1e-12))
            scaled = (excess - MIN_EXCESS_LOG_LOSS) / (MAX_EXCESS_LOG_LOSS - MIN_EXCESS_LOG_LOSS)
            losses[row, _RARE_CLASSES] = min(1.0, max(0.0, scaled))
        elif not MIN_CLASS_COUNT < class_counts[decision] < rare_below:
            losses[row, _ALL] = losses[row, _BY_PREDICTION + decision % 2] = decision != label
    return losses
