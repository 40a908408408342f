"""Prediction intervals by adaptive conformal inference on locally normalized residuals."""

from statistics import NormalDist
from typing import Annotated, Any

import numpy as np

from tuner.core.arrays import Floats, Matrix
from tuner.core.errors import InputError, Option
from tuner.core.stages import EventBatch, Stage
from tuner.core.state import Dims, Range, stateful
from tuner.features.target_scaling import NO_WEIGHTS
from tuner.kernels.compilation import compiled, inlined

# The coverage levels that are tracked. Others are interpolated.
LEVELS = np.array([0.1, 0.3, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999])
# The level whose coverage is monitored, unless another one is requested.
DEFAULT_LEVEL = 0.9

_KNOT_COUNT = 9
# The columns of the scale model's table, which has a row for each input column.
_MEAN, _VARIANCE, _FIRST_KNOT, _FIRST_COUNT = 0, 1, 2, 2 + _KNOT_COUNT
# Learning rates: of the intercept, and at first and at least of the prediction and of all features.
_INTERCEPT_RATE, _RATES = 0.002, np.array([[0.15, 0.001], [0.4, 0.004]])
_MAX_GRADIENT, _MAX_LOG_SCALE = 5.0, 80.0

# The histogram of log(residual / scale), and the number of rows that it remembers.
_MIN_LOG_SCORE, _BIN_WIDTH, _BIN_COUNT, _MEMORY_ROW_COUNT = -8.0, 0.1, 160, 3000
# The step of a quantile's level, as a fraction of the variance of its miss indicator.
_LEVEL_RATE = 0.005
# Past this many rows, steps shrink and the memory grows in proportion, up to this factor. A long
# stream has many rows in each label delay, and a shorter memory would follow only the last of them.
_SLOWDOWN_START_ROW_COUNT, _MAX_SLOWDOWN = 5_000, 40.0


@stateful("error-scale")
class ErrorScale(Stage[Floats]):
    """Predicts a row's absolute error from its prediction, in column 0, and its features.

    The logarithm of the scale is additive and piecewise linear in the columns, and is fitted by
    stochastic gradient descent on the Laplace likelihood. It is NaN until there has been an error.
    """

    _table: Annotated[Floats, Dims(None, _FIRST_COUNT + _KNOT_COUNT)]
    # The number of rows learned, and the intercept.
    _totals: Annotated[Floats, Dims(2)]

    def __init__(self, n_features: int) -> None:
        self._table = np.zeros((1 + n_features, _FIRST_COUNT + _KNOT_COUNT))
        self._totals = np.zeros(2)

    @property
    def n_features(self) -> int:
        return len(self._table) - 1

    def predict_and_update(self, events: EventBatch, n_classes: int) -> Floats:
        weights = NO_WEIGHTS if events.weights is None else events.weights
        return _process_scale_events(self._table, self._totals, weights, *events[:4])


@stateful("conformal-quantiles")
class ConformalQuantiles(Stage[Floats]):
    """Turns rows of a prediction and its error scale into half-widths, one for each of `LEVELS`.

    A half-width is the scale times a quantile of the recent normalized residuals. Those use the
    scale at prediction time, so they include the effect of late labels. Each quantile's level rises
    after a miss and falls after a hit (Gibbs and Candès, 2021).
    """

    _histogram: Annotated[Floats, Dims(_BIN_COUNT), Range(0)]
    _levels: Annotated[Floats, Dims(len(LEVELS)), Range(0, 1)]
    _n_rows: Annotated[int, Range(0, 2**62)]

    def __init__(self) -> None:
        # The prior is two rows of Laplace residuals.
        edges = np.exp(_MIN_LOG_SCORE + _BIN_WIDTH * np.arange(_BIN_COUNT + 1))
        self._histogram, self._levels = 2 * np.diff(-np.exp(-edges)), LEVELS.copy()
        self._n_rows = 0

    def predict_and_update(self, events: EventBatch, n_classes: int) -> Floats:
        weights = NO_WEIGHTS if events.weights is None else events.weights
        state = self._histogram, self._levels, self._n_rows
        self._n_rows += len(events.y)
        return _process_quantile_events(*state, weights, *events[:4])


def validate_level(level: Any) -> float:
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise InputError(
            t"{Option('interval', level)} is not valid: use a number between 0 and 1, such as 0.9."
        )
    return float(level)


def interpolate_margins(margins: Floats, level: float) -> Floats:
    """Return the half-widths for `level`, from those of shape (n_rows, len(LEVELS)).

    They are linear in the normal quantile between two levels, and proportional to it outside.
    """
    validate_level(level)
    *knots, z = (-NormalDist().inv_cdf((1 - one) / 2) for one in (*LEVELS, level))
    weights = np.array([np.interp(z, knots, unit) for unit in np.eye(len(knots))])
    return (margins * weights).sum(axis=1) * (z / np.clip(z, knots[0], knots[-1]))


@compiled(error_model="numpy")
def _process_scale_events(
    table: Floats,
    totals: Floats,
    weights: Floats,
    X_train: Matrix,
    y: Floats,
    X_query: Matrix,
    label_counts: Any,
) -> Floats:
    if (len(y) and X_train.shape[1] != len(table)) or (
        len(X_query) and X_query.shape[1] != len(table)
    ):
        raise ValueError("X does not have the columns that the error scale stage expects.")
    out, positions, n_learned = np.full(len(X_query), np.nan), np.empty(len(table)), 0
    for row in range(len(X_query) + 1):
        while n_learned < (label_counts[row] if row < len(X_query) else len(y)):
            error = abs(y[n_learned] - X_train[n_learned, 0])
            weight = weights[n_learned] if len(weights) else 1.0
            if weight > 0 and (error > 0 or (totals[0] and error == 0)):
                _update_scale(table, totals, X_train[n_learned], error, weight, positions)
            n_learned += 1
        if row < len(X_query) and totals[0]:
            out[row] = _compute_scale(table, totals, X_query[row], positions)
    return out


@inlined
def _compute_slowdown(n_rows: float) -> float:
    return min(max(n_rows / _SLOWDOWN_START_ROW_COUNT, 1.0), _MAX_SLOWDOWN)


@inlined
def _compute_scale(table: Floats, totals: Floats, x: Matrix, positions: Floats) -> float:
    """Also write each column's position among its knots, or -1 if it has been constant."""
    log_scale = totals[1]
    for column in range(len(table)):
        deviation = x[column] - table[column, _MEAN]
        z = deviation / np.sqrt(deviation**2 + 2 * table[column, _VARIANCE])
        positions[column] = -1.0
        if table[column, _VARIANCE] > 0 and abs(z) <= 1:
            positions[column] = position = (1 + z) / 2 * (_KNOT_COUNT - 1.001)
            knot, fraction = _FIRST_KNOT + int(position), position - int(position)
            log_scale += (1 - fraction) * table[column, knot] + fraction * table[column, knot + 1]
    return np.exp(min(max(log_scale, -_MAX_LOG_SCALE), _MAX_LOG_SCALE))


@inlined
def _update_scale(
    table: Floats, totals: Floats, x: Matrix, error: float, weight: float, positions: Floats
) -> None:
    if not totals[0]:
        totals[1] = np.log(error)
    totals[0] += 1
    gradient = weight * (error / _compute_scale(table, totals, x, positions) - 1)
    gradient = min(max(gradient, -_MAX_GRADIENT), _MAX_GRADIENT)
    slowdown = _compute_slowdown(totals[0])
    totals[1] += gradient * max(1 / (1 + totals[0]), _INTERCEPT_RATE / slowdown)
    n_varying = 3  # Damps the steps where there are few features.
    for column in range(1, len(table)):
        n_varying += 1 if positions[column] >= 0 else 0
    for column in range(len(table)):
        position = positions[column]
        if position >= 0:
            initial_rate, min_rate = _RATES[min(column, 1), 0], _RATES[min(column, 1), 1]
            step = gradient / n_varying if column else gradient
            for knot in range(int(position), int(position) + 2):
                basis = 1 - abs(position - knot)
                table[column, _FIRST_COUNT + knot] += basis
                rate = initial_rate / np.sqrt(25 + table[column, _FIRST_COUNT + knot])
                table[column, _FIRST_KNOT + knot] += basis * step * max(rate, min_rate / slowdown)
        deviation, alpha = x[column] - table[column, _MEAN], 1 / totals[0]
        table[column, _MEAN] += alpha * deviation
        table[column, _VARIANCE] = (1 - alpha) * (table[column, _VARIANCE] + alpha * deviation**2)


@compiled(error_model="numpy")
def _process_quantile_events(
    histogram: Floats,
    levels: Floats,
    n_previous: int,
    weights: Floats,
    X_train: Matrix,
    y: Floats,
    X_query: Matrix,
    label_counts: Any,
) -> Floats:
    if (len(y) and X_train.shape[1] != 2) or (len(X_query) and X_query.shape[1] != 2):
        raise ValueError("X must have two columns: the prediction and its error scale.")
    out, quantiles = np.empty((len(X_query), len(levels))), np.empty(len(levels))
    n_learned, is_stale = 0, True
    for row in range(len(X_query) + 1):
        while n_learned < (label_counts[row] if row < len(X_query) else len(y)):
            score = abs(y[n_learned] - X_train[n_learned, 0]) / X_train[n_learned, 1]
            weight = weights[n_learned] if len(weights) else 1.0
            if weight > 0 and score >= 0:
                slowdown = _compute_slowdown(n_previous + n_learned)
                _update_quantiles(histogram, levels, score, weight, slowdown)
                is_stale = True
            n_learned += 1
        if row < len(X_query):
            if is_stale:
                _compute_quantiles(histogram, levels, quantiles)
                is_stale = False
            for index in range(len(levels)):
                out[row, index] = X_query[row, 1] * quantiles[index]
    return out


@compiled(error_model="numpy")
def _update_quantiles(
    histogram: Floats, levels: Floats, score: float, weight: float, slowdown: float
) -> None:
    position = min(max((np.log(score) - _MIN_LOG_SCORE) / _BIN_WIDTH, 0.0), _BIN_COUNT - 0.001)
    index = int(position)
    rank = (histogram[:index].sum() + (position - index) * histogram[index]) / histogram.sum()
    for i in range(len(levels)):
        alpha = 1 - LEVELS[i]
        step = _LEVEL_RATE / slowdown * alpha * LEVELS[i] * weight * ((rank > levels[i]) - alpha)
        levels[i] = min(max(levels[i] + step, LEVELS[i] / 2), 1 - alpha / 50)
    histogram *= 1 - 1 / (_MEMORY_ROW_COUNT * slowdown)
    histogram[index] += weight


@inlined
def _compute_quantiles(histogram: Floats, levels: Floats, out: Floats) -> None:
    total, below, index, level = histogram.sum(), 0.0, 0, 0.0
    for i in range(len(levels)):
        level = max(level, levels[i])  # Intervals are nested.
        while index < _BIN_COUNT - 1 and below + histogram[index] < level * total:
            below, index = below + histogram[index], index + 1
        position = index + min((level * total - below) / histogram[index], 1.0)
        out[i] = np.exp(_MIN_LOG_SCORE + _BIN_WIDTH * position)
