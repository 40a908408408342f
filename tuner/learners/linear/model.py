"""The Kalman filter's state, and the kernel that interleaves learning and prediction.

The features are the scaled columns, an intercept, and random ReLU units. Under the log loss this is
an extended Kalman filter, whose classes share one covariance matrix and so one curvature.
Regression is least squares with one output. The absolute loss weights a row by its inverse error.
"""

from collections.abc import Mapping
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Floats, Loss, Matrix
from tuner.core.stages import EventBatch
from tuner.core.state import (
    Bind,
    Dims,
    MaybeUnset,
    Range,
    require,
    stateful,
)
from tuner.kernels.compilation import compiled
from tuner.learners.base import Targets
from tuner.learners.linear.covariance import (
    N_PENDING,
    get_variance,
    multiply_covariance,
    subtract_pending,
)
from tuner.learners.linear.hashed import HashedWeights, add_hashed_scores, update_hashed_weights
from tuner.learners.linear.steps import (
    CLASS_LANES,
    DRIFT,
    MAX_VARIANCE,
    UNIT_LANES,
    adapt_drift,
    append_random_features,
    compute_scores,
    compute_softmax,
    normalize_scores,
    update_weights,
)
from tuner.learners.robust_scaling import LINEAR_RANGE, scale_row
from tuner.learners.rowwise import Probabilities, RowwiseModel, get_kernel_events

MAX_RANDOM_FEATURES = 4096
# The full covariance of this many features still fits in a core's cache.
MAX_COVARIANCE_SIZE = 400
# The intercept must be able to reach the log odds of a rare class.
_INTERCEPT_VARIANCE = 4.0
_UNIT_SCALE = 2.0
# A query's own variance would double its cost, so a moving average over training rows is used.
_VARIANCE_DECAY = 0.02
# In spreads. A numeric target is often proportional to a feature far from its initial range.
_REGRESSION_LINEAR_RANGE = 16.0
# Under the absolute loss, errors below this fraction of the median error are treated as squared.
_HUBER_FRACTION = 0.25
# Reweighting overstates the absolute loss's curvature about fourfold, which slows convergence.
_ABSOLUTE_CURVATURE = 0.25
# Each row moves the estimate of the median error up or down by this factor.
_MEDIAN_ERROR_FACTOR, _MIN_MEDIAN_ERROR = 1.02, 1e-6


@stateful("linear")
class KalmanModel(RowwiseModel):
    """Above `max_covariance_size` features, only the diagonal of the covariance is kept."""

    _is_logistic: bool
    _n_units: Annotated[int, Range(0, MAX_RANDOM_FEATURES + 1)]
    _max_covariance_size: Annotated[int, Range(0, MAX_COVARIANCE_SIZE + 1)]
    _prior_variance: float
    _drift: float
    _adaptation: float
    _hashed_drift: float
    _seed: int
    _median_error: Annotated[float, Range(_MIN_MEDIAN_ERROR)]
    _projection: Annotated[Matrix | None, Dims(None, None)]
    # The rest are set with the first training row.
    _weights: MaybeUnset[Annotated[Matrix, Dims("n_weights", "n_outputs")]]
    _traces: MaybeUnset[Annotated[Matrix, Dims("n_weights", "n_outputs")]]
    _is_seen: MaybeUnset[Annotated[NDArray[np.bool_], Dims("n_outputs")]]
    _noise: MaybeUnset[Annotated[Floats, Dims(4, "n_weights")]]
    _covariance: MaybeUnset[Annotated[Floats, Dims(None, "n_weights")]]
    _pending: MaybeUnset[Annotated[Floats, Dims(N_PENDING, None)]]
    _hashed_weights: MaybeUnset[Annotated[HashedWeights, Bind(n_outputs="len(self._is_seen)")]]
    _n_rows: MaybeUnset[Annotated[int, Range(0, 2**62)]]
    _mean_variance: MaybeUnset[float]

    def __init__(
        self,
        *,
        loss: Loss,
        is_logistic: bool,
        n_units: int,
        max_covariance_size: int,
        prior_variance: float,
        drift: float,
        adaptation: float,
        hashed_drift: float,
        n_hashed: int,
        seed: int,
    ) -> None:
        super().__init__(loss, n_hashed=n_hashed)
        self._is_logistic, self._adaptation = is_logistic, adaptation
        self._hashed_drift = hashed_drift
        self._n_units, self._max_covariance_size = n_units, max_covariance_size
        self._prior_variance, self._drift = prior_variance, drift
        self._seed, self._median_error = seed, 1.0
        self._projection = None

    def validate_state(self, sizes: Mapping[str, int]) -> None:
        super().validate_state(sizes)
        if self._scaling is None:
            require(self._projection is None, "_projection", "must be None without _scaling")
            return
        n_columns, n_units = self._scaling.shape[1], self._n_units
        n_weights, n_outputs = self._weights.shape
        is_full = n_weights <= self._max_covariance_size
        shapes = {
            "_projection": (n_columns + 1, n_units + -n_units % UNIT_LANES),
            "_weights": (
                n_columns + 1 + n_units,
                max(1, -(-n_outputs // CLASS_LANES)) * CLASS_LANES,
            ),
            "_covariance": (n_weights if is_full else 1, n_weights),
            "_pending": (N_PENDING, n_weights * is_full),
        }
        for name, shape in shapes.items():
            require(getattr(self, name).shape == shape, name, f"must have shape {shape}")
        padding = np.asarray(self._projection)[:, n_units:]
        require(not padding.any(), "_projection", "must be zero in its padding columns")
        is_valid = self._hashed_weights.gains.shape[1] == self._n_hashed
        require(is_valid, "_hashed_weights", "must have a gain for each hashed column")

    def _reset(self, n_columns: int, y: Targets) -> None:
        if self._projection is None:
            self._projection = build_random_projection(n_columns, self._n_units, self._seed)
        n_features = n_columns + 1 + self._n_units
        self._noise = np.zeros((4, n_features))
        self._noise[DRIFT] = self._drift
        variances = self._noise[MAX_VARIANCE]
        variances[:] = self._prior_variance
        variances[n_columns] = max(self._prior_variance, _INTERCEPT_VARIANCE)
        is_full = n_features <= self._max_covariance_size
        self._covariance = np.diag(variances) if is_full else variances[None].copy()
        self._pending = np.zeros((N_PENDING, n_features * is_full))
        self._weights = np.zeros((n_features, 0), np.float32)
        self._traces = np.zeros((n_features, 0), np.float32)
        self._is_seen = np.zeros(0, bool)
        self._add_classes()
        self._is_seen[0 if self.is_regression else y] = True
        self._hashed_weights = HashedWeights(self._n_hashed)
        self._n_rows, self._mean_variance, self._median_error = 0, 0.0, 1.0

    def _process_events(self, events: EventBatch, out: Probabilities, offset: int) -> None:
        table = self._hashed_weights
        if len(self._is_seen) < self.n_known_classes:
            self._add_classes()
        if self._n_hashed and len(events.y):
            table.reserve(len(events.y))
        table.n_records, self._mean_variance, self._median_error = _process_events(
            self._weights,
            self._covariance,
            self._pending,
            self._noise,
            self._traces,
            self._is_seen,
            self._n_rows,
            self._mean_variance,
            self._median_error,
            table.records,
            table.index,
            table.n_records,
            table.gains,
            self._scaling,
            self._projection,
            self._is_logistic,
            self.is_regression,
            self._is_absolute,
            self._adaptation,
            self._hashed_drift,
            *get_kernel_events(events),
            out,
            offset,
        )
        self._n_rows += len(events.y)

    def _add_classes(self) -> None:
        def pad_classes(old: NDArray[np.generic]) -> NDArray:
            new = np.zeros((*old.shape[:-1], width), old.dtype)
            new[..., : old.shape[-1]] = old
            return new

        width = self.n_known_classes + -self.n_known_classes % CLASS_LANES
        self._weights, self._traces = pad_classes(self._weights), pad_classes(self._traces)
        self._is_seen = pad_classes(self._is_seen)


def build_random_projection(n_columns: int, n_units: int, seed: int) -> Matrix:
    """Return one row per column, then the biases. Padding units are zero.

    The units range from two inputs to all columns, since either extreme can suit a stream.
    """
    projection = np.zeros((n_columns + 1, n_units + -n_units % UNIT_LANES), np.float32)
    if n_units and n_columns:
        rng = np.random.default_rng(seed)
        n_inputs = np.geomspace(min(2, n_columns), n_columns, n_units).round()
        ranks = rng.permuted(np.tile(np.arange(n_columns)[:, None], n_units), axis=0)
        directions = rng.normal(size=ranks.shape) * (ranks < n_inputs)
        directions /= np.linalg.norm(directions, axis=0)
        projection[:, :n_units] = _UNIT_SCALE * np.vstack([directions, rng.normal(size=n_units)])
    return projection


@compiled(error_model="numpy")
def _process_events(
    weights: Matrix,
    covariance: Floats,
    pending: Floats,
    noise: Floats,
    traces: Matrix,
    is_seen: NDArray[np.bool_],
    n_previous: int,
    mean_variance: float,
    median_error: float,
    records: Matrix,
    index: NDArray[np.int32],
    n_records: int,
    gains: Floats,
    scaling: Matrix,
    projection: Matrix,
    is_logistic: bool,
    is_regression: bool,
    is_absolute: bool,
    adaptation: float,
    hashed_drift: float,
    X_train: Matrix,
    y: Matrix,
    X_query: Matrix,
    label_counts: NDArray[np.int64],
    sample_weights: Floats,
    out: Probabilities,
    offset: int,
) -> tuple[int, float, float]:
    (n_features, n_classes), n_columns = weights.shape, scaling.shape[1]
    is_full, capacity = pending.shape[1] > 0, n_features + UNIT_LANES
    features, values = np.empty(capacity, np.int32), np.empty(capacity, np.float32)
    units, cross_covariances = np.empty(capacity, np.float32), np.empty(n_features, np.float64)
    scores, steps = np.empty(n_classes, np.float32), np.empty(n_classes, np.float32)
    probabilities = np.empty(n_classes, np.float64)
    linear_range = _REGRESSION_LINEAR_RANGE if is_regression else LINEAR_RANGE

    n_learned = n_predicted = np.int64(0)  # A literal would compile each callee twice.
    while n_learned < len(y) or n_predicted < len(X_query):
        is_training = n_predicted == len(X_query) or label_counts[n_predicted] > n_learned
        X, row = (X_train, n_learned) if is_training else (X_query, n_predicted)
        count = scale_row(scaling, X, row, is_training, linear_range, features, values)
        count = append_random_features(projection, features, values, count, units)
        compute_scores(weights, features, values, count, scores)
        keys = X[row][n_columns:]
        hashed_variance = add_hashed_scores(records, index, gains, keys, scores)
        if not is_training:
            if is_logistic:
                compute_softmax(scores, is_seen, mean_variance + hashed_variance, probabilities)
            elif is_regression:
                probabilities[0] = scores[0]
            else:
                normalize_scores(scores, is_seen, probabilities)
            for label in range(min(1 if is_regression else n_classes, out.shape[2])):
                out[0, offset + row, label] = probabilities[label]
            n_predicted += 1
            continue

        # The covariance of each feature's weight with the row's score.
        if is_full:
            multiply_covariance(covariance, pending, features, values, count, cross_covariances)
        variance = 0.0
        for entry in range(count):
            if not is_full:
                cross_covariances[features[entry]] = covariance[0, features[entry]] * values[entry]
            variance += cross_covariances[features[entry]] * values[entry]
        mean_variance += _VARIANCE_DECAY * (variance - mean_variance)
        variance += hashed_variance

        # The target of output `active`. That of every other output is 0.
        active, target = (0, np.float64(y[row])) if is_regression else (int(y[row]), 1.0)
        is_seen[active] = True
        slope = curvature = sample_weights[row] if len(sample_weights) else 1.0
        if is_logistic:
            factor, impurity = compute_softmax(scores, is_seen, variance, probabilities), 0.0
            for label in range(n_classes):
                impurity += probabilities[label] * (1 - probabilities[label])
            slope, curvature = slope * factor, curvature * factor * factor * impurity
        elif is_absolute:
            error = abs(target - scores[0])
            slope = curvature = slope * median_error / max(error, _HUBER_FRACTION * median_error)
            median_error *= (
                _MEDIAN_ERROR_FACTOR if error > median_error else 1 / _MEDIAN_ERROR_FACTOR
            )
            median_error = max(median_error, _MIN_MEDIAN_ERROR)
        damping = 1 / (1 + curvature * variance)
        for label in range(n_classes):
            expected = probabilities[label] if is_logistic else scores[label]
            steps[label] = slope * damping * ((label == active) * target - expected)
        shrinkage = curvature * damping
        if is_absolute:
            curvature *= _ABSOLUTE_CURVATURE
            shrinkage = curvature / (1 + curvature * variance)

        if adaptation:
            adapt_drift(noise, traces, features, values, count, steps, adaptation)
        if is_full:
            slot, root = (n_previous + n_learned) % N_PENDING, np.sqrt(shrinkage)
            for feature in range(n_features):
                update_weights(weights, feature, cross_covariances[feature], steps)
                pending[slot, feature] = root * cross_covariances[feature]
                if get_variance(covariance, pending, feature) < noise[MAX_VARIANCE, feature]:
                    covariance[feature, feature] += noise[DRIFT, feature]
            if slot == N_PENDING - 1:
                subtract_pending(covariance, pending)
        else:
            for entry in range(count):
                feature = features[entry]
                update_weights(weights, feature, cross_covariances[feature], steps)
                updated = covariance[0, feature] - shrinkage * cross_covariances[feature] ** 2
                updated = min(updated + noise[DRIFT, feature], noise[MAX_VARIANCE, feature])
                covariance[0, feature] = updated
        n_records = update_hashed_weights(
            records, index, n_records, gains, keys, active, steps, shrinkage, hashed_drift
        )
        n_learned += 1
    return n_records, mean_variance, median_error
