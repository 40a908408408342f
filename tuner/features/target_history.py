"""Lag, level and seasonal features of a numeric target, from the labels that have arrived."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Floats, Matrix, as_read_only
from tuner.core.delay import Times
from tuner.core.stages import EventBatch, Stage
from tuner.core.state import Dims, Range, require, stateful
from tuner.features.seasonality import SECONDS_PER_DAY
from tuner.features.target_scaling import NO_WEIGHTS, TargetScaler, apply_log
from tuner.kernels.compilation import compiled, inlined

TargetBaseline = Literal["none", "level", "seasonal", "entity"]

# A timestamp takes two float32 columns, which hold it exactly: the day, and the second within it.
N_TIME_COLUMNS = 2
MAX_BIN_COUNT = 2**18
# A seasonal mean covers this many periods, among the latest `_MAX_PERIOD_COUNT`.
_AVERAGED_PERIOD_COUNT, _MAX_PERIOD_COUNT = 4, 64
# The seasonal baseline uses the longest period up to this one.
MAX_BASELINE_PERIOD = 7 * SECONDS_PER_DAY
# The slow level's span, as a multiple of the fast level's.
_SLOW_SPAN_RATIO = 8


@stateful("target-history")
class TargetHistory(Stage[Matrix]):
    """Replaces the time columns by the baseline, and adds features before the hashed columns.

    The features are the latest labels and, if there is any other feature or a baseline, a fast and
    a slow moving average. Each period adds the latest label at the same phase, the mean of the
    latest few, and the first corrected by how much recent labels exceeded theirs. Features are
    standardized, and relative to the baseline. The baseline is NaN until a label has arrived.
    """

    _is_log: bool
    _has_history: bool
    _baseline_column: Annotated[int | None, Range(0, "self._count_features()")]
    # The input columns whose sum is the standardized baseline, in place of `_baseline_column`.
    _entity_columns: Annotated[NDArray[np.int64], Dims(None), Range(0, "n_features")]
    _span: Annotated[int, Range(1, 2**58)]
    _n_hashed: Annotated[int, Range(0, "n_features - 1")]
    _scaler: TargetScaler
    _recent_labels: Annotated[Floats, Dims(None)]  # Newest first.
    # For each level, and then each period's correction: the moving average and its row count.
    _averages: Annotated[Floats, Dims("2 + len(_periods)", 2)]
    # Both in seconds.
    _periods: Annotated[NDArray[np.int64], Dims(None), Range(1, 2**40)]
    _time_step: Annotated[int, Range(1, 2**40)]
    # A ring buffer indexed by timestamp: each bin's number, label sum and label count.
    _bins: Annotated[Floats, Dims(None, 3)]

    def __init__(
        self,
        n_lags: int,
        span: int,
        periods: Sequence[int],
        time_step: int,
        baseline: TargetBaseline,
        is_log: bool,
        n_hashed: int,
        n_features: int,
        entity_columns: Sequence[int] = (),
    ) -> None:
        """Without `entity_columns`, the baseline "entity" is the same as "level"."""
        self._entity_columns = np.array(entity_columns if baseline == "entity" else (), np.int64)
        self._is_log, self._span, self._n_hashed = is_log, span, n_hashed
        self._scaler, self._recent_labels = TargetScaler(), np.full(n_lags, np.nan)
        self._periods, self._time_step = np.array(sorted(periods), np.int64), time_step
        self._averages = np.zeros((2 + len(periods), 2))
        horizon = max((_compute_horizon(period) for period in periods), default=0)
        self._bins = np.zeros((min(MAX_BIN_COUNT, 1 + horizon // time_step), 3))
        # A learner needs at least one numeric column.
        has_no_features = n_features == N_TIME_COLUMNS + n_hashed
        self._has_history = bool(n_lags or periods or baseline != "none" or has_no_features)
        self._baseline_column = None if baseline == "none" else n_lags + 1
        if baseline == "seasonal" and periods:
            index = max(1, sum(period <= MAX_BASELINE_PERIOD for period in periods)) - 1
            self._baseline_column = n_lags + 3 + 3 * index

    def validate_state(self, sizes: Mapping[str, int]) -> None:
        require(len(self._bins), "_bins", "must not be empty")

    @property
    def n_added_columns(self) -> int:
        return self._count_features() * self._has_history

    def get_output_width(self, n_features: int) -> int:
        return n_features - N_TIME_COLUMNS + 1 + self.n_added_columns

    def predict_and_update(self, events: EventBatch, n_classes: int) -> Matrix:
        X, n_added = events.X_query, self.n_added_columns
        if not n_added:
            out = X[:, N_TIME_COLUMNS - 1 :].copy()
            out[:, :1] = 0
            return out
        y = as_read_only(apply_log(events.y)) if self._is_log else events.y
        features = np.empty((len(X), n_added))
        _process_events(
            self._recent_labels,
            self._averages,
            self._bins,
            self._periods,
            self._time_step,
            self._span,
            events.X_train,
            y,
            NO_WEIGHTS if events.weights is None else events.weights,
            X,
            events.label_counts,
            features,
        )
        moments = self._scaler.update(y, events.weights)
        if not len(X):
            return X
        scores = moments.standardize(features.T, events.label_counts)
        baselines = np.zeros(len(X))
        if len(self._entity_columns):
            forecasts = X[:, self._entity_columns].sum(axis=1, dtype=np.float64)
            baselines = moments.restore(forecasts, events.label_counts)
            baselines[np.isnan(features[:, len(self._recent_labels)])] = np.nan
        elif self._baseline_column is not None:
            baselines = features[:, self._baseline_column]
            # The slow level stays absolute, since it would otherwise be lost, or constant.
            scores[np.arange(n_added) != len(self._recent_labels) + 1] -= scores[
                self._baseline_column
            ]
        scores[np.isnan(scores)] = 0
        n_dense = X.shape[1] - self._n_hashed
        parts = baselines[:, None], X[:, N_TIME_COLUMNS:n_dense], scores.T, X[:, n_dense:]
        return np.ascontiguousarray(np.concatenate(parts, axis=1, dtype=np.float32))

    def _count_features(self) -> int:
        return len(self._recent_labels) + 2 + 3 * len(self._periods)


def prepend_time_columns(X: Matrix, times: Times | None) -> Matrix:
    """Return the rows that `TargetHistory` takes. A missing timestamp is NaN."""
    out = np.empty((len(X), N_TIME_COLUMNS + X.shape[1]), np.float32)
    out[:, :N_TIME_COLUMNS], out[:, N_TIME_COLUMNS:] = np.nan, X
    if times is not None:
        seconds = times.astype("datetime64[s]").view(np.int64)
        out[:, 0], out[:, 1] = np.divmod(seconds, SECONDS_PER_DAY)
        out[np.isnat(times), :N_TIME_COLUMNS] = np.nan
    return out


def _compute_horizon(period: int) -> int:
    """Return the seconds of history that a period needs. A long one keeps a single cycle."""
    return period * (_MAX_PERIOD_COUNT if period <= SECONDS_PER_DAY else 1) + min(
        period * 3 * _AVERAGED_PERIOD_COUNT, 100 * SECONDS_PER_DAY
    )


@compiled(error_model="numpy")
def _process_events(
    recent: Floats,
    averages: Floats,
    bins: Floats,
    periods: NDArray[np.int64],
    time_step: int,
    span: int,
    X_train: Matrix,
    y: Floats,
    weights: Floats,
    X_query: Matrix,
    label_counts: Any,
    out: Floats,
) -> None:
    """Write the query rows' features to `out`, in the target's units."""
    n_lags, n_learned = len(recent), 0
    for row in range(len(X_query) + 1):
        while n_learned < (label_counts[row] if row < len(X_query) else len(y)):
            if not len(weights) or weights[n_learned] > 0:
                label, time = y[n_learned], _get_seconds(X_train, n_learned)
                for lag in range(n_lags - 1, -1, -1):
                    recent[lag] = recent[lag - 1] if lag else label
                _update_average(averages, 0, label, span)
                _update_average(averages, 1, label, span * _SLOW_SPAN_RATIO)
                for index, period in enumerate(periods):
                    latest, _ = _find_seasonal_values(bins, time_step, time, period, 1)
                    if not np.isnan(latest):
                        _update_average(averages, 2 + index, label - latest, span)
                if not np.isnan(time):
                    number = _get_bin_number(time, time_step)
                    slot = number % len(bins)
                    if not bins[slot, 2] or bins[slot, 0] < number:
                        bins[slot, 0], bins[slot, 1], bins[slot, 2] = number, 0.0, 0.0
                    if bins[slot, 0] == number:
                        bins[slot, 1] += label
                        bins[slot, 2] += 1
            n_learned += 1
        if row == len(X_query):
            break
        latest = mean = averages[1, 0] if averages[1, 1] else np.nan
        out[row, n_lags], out[row, n_lags + 1] = averages[0, 0] if averages[0, 1] else np.nan, mean
        for lag in range(n_lags):
            out[row, lag] = recent[lag]
        time, corrected = _get_seconds(X_query, row), latest
        for index, period in enumerate(periods):
            found = _find_seasonal_values(bins, time_step, time, period, _AVERAGED_PERIOD_COUNT)
            # A period without a label repeats the features of the shorter one.
            if not np.isnan(found[0]):
                latest, mean, corrected = found[0], found[1], found[0] + averages[2 + index, 0]
            column = n_lags + 2 + 3 * index
            out[row, column], out[row, column + 1], out[row, column + 2] = latest, mean, corrected


@inlined
def _get_seconds(X: Matrix, row: int) -> Any:
    return np.float64(X[row, 0]) * SECONDS_PER_DAY + np.float64(X[row, 1])


@inlined
def _get_bin_number(seconds: float, time_step: int) -> int:
    """Rounding, unlike truncation, keeps months of unequal length in separate bins."""
    return (int(seconds) + time_step // 2) // time_step


@inlined
def _update_average(averages: Floats, index: int, value: float, span: int) -> None:
    averages[index, 1] += 1
    averages[index, 0] += (value - averages[index, 0]) / min(averages[index, 1], span)


@compiled(error_model="numpy")
def _find_seasonal_values(
    bins: Floats, time_step: int, time: float, period: int, max_count: int
) -> tuple[float, float]:
    """Return the latest value at a multiple of `period` before `time`, and the mean of several."""
    latest, total, count = np.nan, 0.0, 0
    n_periods = 0 if np.isnan(time) else min(_MAX_PERIOD_COUNT, len(bins) * time_step // period)
    for multiple in range(1, n_periods + 1):
        number = _get_bin_number(time - multiple * period, time_step)
        slot = number % len(bins)
        if bins[slot, 2] and bins[slot, 0] == number:
            value = bins[slot, 1] / bins[slot, 2]
            latest, total, count = latest if count else value, total + value, count + 1
            if count == max_count:
                break
    return latest, total / count if count else np.nan
