"""Online linear stacking of regressors: the calibrator's counterpart under regression.

The prediction is the members' mean, plus a weighted sum of their deviations from it, of the mean
itself and of a constant. Recursive least squares, in the form of a Kalman filter, learns these
coefficients. Forgetting moves them and their covariance toward the prior, whose mean is zero: so
the prediction is shrunk toward the plain mean, and the covariance stays bounded.
"""

from typing import Annotated, Any

import numpy as np

from tuner.core.arrays import NO_PREDICTION, Codes, Floats, Loss, Matrix
from tuner.core.stages import EventBatch, Stage
from tuner.core.state import Dims, Range, stateful
from tuner.ensembles.calibration import ADAPTATION
from tuner.ensembles.sample_weights import as_kernel_weights
from tuner.ensembles.voting import compute_median
from tuner.kernels.compilation import compiled, inlined

# The prior variance of a deviation's coefficient. The slope and the bias start with it too, and
# later have the residuals' variance, so that their rate of change does not depend on the noise.
_PRIOR_VARIANCE = 0.25
# Huber's threshold, in standard deviations of the residual. A small one estimates the median.
_HUBER_THRESHOLDS = {"squared": 4.0, "absolute": 0.2}
# The residuals' variance is a moving average over this many rows, of squares clipped to this
# multiple of it.
_NOISE_ROWS, _MAX_NOISE_RATIO = 100.0, 16.0
_MIN_NOISE_VARIANCE = 1e-6
# A member is ignored if it is further than this from the median of three or more, in standard
# deviations of the target or, if that is larger, of the residual.
_MAX_DEVIATION = 10.0


@stateful("linear-stacker")
class LinearStacker(Stage[Floats]):
    """Takes rows from `build_stacker_inputs`. A row without any prediction gets NaN."""

    _n_models: Annotated[int, Range(1)]
    _adaptation: Annotated[float, Range(0)]
    _huber_threshold: Annotated[float, Range(0)]
    # A coefficient for each member's deviation, then the slope and the bias.
    _coefficients: Annotated[Floats, Dims("_n_models + 2")]
    _covariance: Annotated[Floats, Dims("_n_models + 2", "_n_models + 2")]
    # The residuals' variance, and the total sample weight that it is based on.
    _noise: Annotated[Floats, Dims(2), Range(_MIN_NOISE_VARIANCE)]

    def __init__(
        self, n_models: int, adaptation: float = ADAPTATION, loss: Loss = "squared"
    ) -> None:
        self._n_models, self._adaptation = n_models, float(adaptation)
        self._huber_threshold = _HUBER_THRESHOLDS[loss]
        self._coefficients = np.zeros(n_models + 2)
        self._covariance = _PRIOR_VARIANCE * np.eye(n_models + 2)
        self._noise = np.ones(2)

    def predict_and_update(self, events: EventBatch, n_classes: int) -> Floats:
        out = np.empty((len(events.X_query), 1))
        for X in events.X_train, events.X_query:
            if len(X) and X.shape[1] != self._n_models:
                raise ValueError(f"The rows have {X.shape[1]} columns, not {self._n_models}.")
        if len(events.y) or len(out):
            state = self._coefficients, self._covariance, self._noise
            options = self._adaptation, self._huber_threshold
            _process_events(*state, *options, *events[:4], as_kernel_weights(events.weights), out)
        return out

    def compute_terms(self, values: Matrix) -> Floats:
        """Return each member's weight times its values, shaped (n_rows, n_models) like them."""
        deviations, slope = self._coefficients[:-2], self._coefficients[-2]
        weights = (1 + slope) / self._n_models + deviations - deviations.mean()
        return weights * np.nan_to_num(values)


def build_stacker_inputs(scores: Any, classes: Codes) -> Matrix:
    """Turn (n_models, n_rows, 1) scores into (n_rows, n_models), with NaN for no prediction."""
    values = np.where(classes == NO_PREDICTION, np.nan, scores[..., 0])
    return np.ascontiguousarray(values.T, np.float32)


@compiled(error_model="numpy")
def _process_events(
    coefficients: Floats,
    covariance: Floats,
    noise: Floats,
    adaptation: float,
    huber_threshold: float,
    X_train: Matrix,
    y: Any,
    X_query: Matrix,
    label_counts: Any,
    sample_weights: Floats,
    out: Floats,
) -> None:
    features, gains = np.empty(len(coefficients)), np.empty(len(coefficients))
    n_learned = 0
    for row in range(len(X_query) + 1):
        while n_learned < (label_counts[row] if row < len(X_query) else len(y)):
            weight = sample_weights[n_learned] if len(sample_weights) else 1.0
            prediction = _predict_row(X_train[n_learned], coefficients, noise[0], features)
            residual = y[n_learned] - prediction
            if weight > 0 and abs(residual) < np.inf:
                state = coefficients, covariance, noise
                _update_coefficients(state, features, residual, weight, huber_threshold, gains)
                _shrink_to_prior(state, adaptation)
            n_learned += 1
        if row < len(X_query):
            out[row, 0] = _predict_row(X_query[row], coefficients, noise[0], features)


@inlined
def _predict_row(values: Any, coefficients: Floats, variance: float, features: Floats) -> float:
    """Fill `features`, and return the prediction, or NaN if no member has one."""
    count = 0
    for value in values:
        features[count] = value
        count += abs(value) < np.inf
    median, limit = 0.0, np.inf
    if count > 2:
        median, limit = compute_median(features, count), _MAX_DEVIATION * max(1.0, variance) ** 0.5
    total, count = 0.0, 0
    for _ in range(2):
        for value in values:
            if abs(value - median) < limit:
                total, count = total + value, count + 1
        if count:
            break
        limit = np.inf  # The members form two distant halves, so none is an outlier.
    prediction = mean = total / count
    for model, value in enumerate(values):
        features[model] = value - mean if abs(value - median) < limit else 0.0
    features[-2], features[-1] = mean, 1.0
    for i in range(len(features)):
        prediction += coefficients[i] * features[i]
    return prediction


@inlined
def _update_coefficients(
    state: Any,
    features: Floats,
    residual: float,
    weight: float,
    huber_threshold: float,
    gains: Floats,
) -> None:
    coefficients, covariance, noise = state
    size, variance = len(features), 0.0
    for i in range(size):
        gains[i] = 0.0
        for j in range(size):
            gains[i] += covariance[i, j] * features[j]
        variance += features[i] * gains[i]
    variance = max(variance, 0.0)
    limit = huber_threshold * (noise[0] + variance) ** 0.5
    damping = 1 / (variance + noise[0] * max(1.0, abs(residual) / limit) / weight)
    for i in range(size):
        coefficients[i] += gains[i] * damping * residual
        for j in range(size):
            covariance[i, j] -= gains[i] * gains[j] * damping
    square = min(residual * residual, _MAX_NOISE_RATIO * noise[0])
    rate = weight / (noise[1] + weight)
    noise[0] = max(noise[0] + rate * (square - noise[0]), _MIN_NOISE_VARIANCE)
    noise[1] = min(noise[1] + weight, _NOISE_ROWS)


@inlined
def _shrink_to_prior(state: Any, adaptation: float) -> None:
    coefficients, covariance, noise = state
    size, decay = len(coefficients), max(0.0, 1 - adaptation)
    for i in range(size):
        coefficients[i] *= decay**0.5
        for j in range(size):
            covariance[i, j] *= decay
        covariance[i, i] += adaptation * (_PRIOR_VARIANCE if i < size - 2 else noise[0])
