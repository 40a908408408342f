"""Online probability calibration and stacking of the models' class scores.

The logit of a class is its bias plus a weighted sum of each model's score for it and of that
score's logarithm. The probabilities are the softmax of the logits. With one model this is
calibration, and with several it is also stacking. An extended Kalman filter on the log loss learns
the weights: it converges at the rate of a batch fit, and needs no learning rate.
"""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np

from tuner.core.arrays import Codes, Floats, Matrix
from tuner.core.stages import EventBatch, Stage
from tuner.core.state import (
    Dims,
    Range,
    require,
    stateful,
)
from tuner.ensembles.sample_weights import as_kernel_weights
from tuner.kernels.compilation import compiled, inlined
from tuner.learners.codes import count_codes

# The process noise per row, as a fraction of a weight's prior variance. A blend tunes it.
ADAPTATION = 1e-6
# Keeps the logarithm of a zero score finite.
_LOG_OFFSET = 3e-4
# The prior variances of a log-score weight and a score weight, for one model, and of a bias.
_LOG_VARIANCE, _SCORE_VARIANCE, _BIAS_VARIANCE = 0.15, 3.0, 0.3
# The maximum change that one row's update may make to that row's log odds.
_MAX_STEP = 3.0
# Probabilities are aligned with the vote only if the argmax's odds against it are below this.
_MAX_ALIGNMENT_ODDS = 2.5


@stateful("calibrator")
class Calibrator(Stage[Floats]):
    """Takes rows from `build_calibrator_inputs`. A row whose scores are all zero gets zeros."""

    _n_models: Annotated[int, Range(1)]
    _adaptation: float
    _n_seen_classes: Annotated[int, Range(0, "n_classes + 1")]
    # The weights of the log scores, the weights of the scores, and then a bias for each class.
    _weights: Annotated[Floats, Dims("n_weights")]
    _prior_variances: Annotated[Floats, Dims("n_weights")]
    _covariance: Annotated[Floats, Dims("n_weights", "n_weights")]

    def __init__(
        self, n_models: int, adaptation: float = ADAPTATION, shrinkage: float = 1.0
    ) -> None:
        """`shrinkage` divides the prior variances of the differences between models."""
        self._n_models, self._adaptation = n_models, adaptation
        self._weights = np.repeat([1 / n_models, 0.0], n_models)
        self._prior_variances = (
            np.repeat([_LOG_VARIANCE, _SCORE_VARIANCE], n_models) / n_models**0.5 / shrinkage
        )
        # The weights' sum calibrates the average, so it keeps the freedom of a single model's.
        shared = np.diag([_LOG_VARIANCE, _SCORE_VARIANCE]) * (1 - 1 / shrinkage) / n_models**2
        self._covariance = np.diag(self._prior_variances)
        self._covariance += np.kron(shared, np.ones((n_models, n_models)))
        self._n_seen_classes = 0

    def validate_state(self, sizes: Mapping[str, int]) -> None:
        minimum = 2 * self._n_models + self._n_seen_classes
        require(len(self._weights) >= minimum, "_weights", f"must have at least {minimum} items")

    def predict_and_update(self, events: EventBatch, n_classes: int) -> Floats:
        probabilities = np.zeros((len(events.X_query), n_classes))
        if not len(events.y) and not len(probabilities):
            return probabilities
        if len(events.y) and (n_new := 2 * self._n_models + n_classes - len(self._weights)) > 0:
            self._add_biases(n_new)
        state = self._weights, self._covariance, self._prior_variances
        self._n_seen_classes = _process_events(
            *state,
            self._n_models,
            self._adaptation,
            self._n_seen_classes,
            *events[:4],
            as_kernel_weights(events.weights),
            probabilities,
        )
        return probabilities

    def compute_logit_terms(self, scores: Any) -> Floats:
        """Return each model's term of the logits, shaped (n_models, n_rows, n_classes)."""
        log_weights, score_weights = self._weights[: 2 * self._n_models].reshape(2, -1, 1, 1)
        return log_weights * np.log(scores + _LOG_OFFSET) + score_weights * scores

    def _add_biases(self, count: int) -> None:
        self._weights = np.pad(self._weights, (0, count))
        self._prior_variances = np.append(self._prior_variances, np.full(count, _BIAS_VARIANCE))
        self._covariance = np.pad(self._covariance, (0, count))
        np.fill_diagonal(self._covariance[-count:, -count:], _BIAS_VARIANCE)


def build_calibrator_inputs(scores: Any) -> Matrix:
    """Flatten (n_models, n_rows, n_classes) scores so that a new class appends columns."""
    n_models, n_rows, n_classes = scores.shape
    by_row = np.ascontiguousarray(scores.transpose(1, 2, 0), np.float32)
    return by_row.reshape(n_rows, n_classes * n_models)


@compiled(_nrt=False)
def align_probabilities(probabilities: Floats, votes: Codes) -> None:
    """Make the vote the argmax, in place, in the rows where it is a close runner-up."""
    for row in range(len(votes)):
        values, vote, top = probabilities[row], votes[row], 0
        for other in range(len(values)):
            top = other if values[other] > values[top] else top
        if (
            0 <= vote < len(values)
            and vote != top
            and values[top] < _MAX_ALIGNMENT_ODDS * values[vote]
        ):
            # The margin grows with the vote's probability, which preserves the rows' ranking.
            midpoint, margin = (values[top] + values[vote]) / 2, 1e-6 * values[vote]
            values[vote], values[top] = midpoint + margin, midpoint - margin


@compiled(error_model="numpy")
def _process_events(
    weights: Floats,
    covariance: Floats,
    prior_variances: Floats,
    n_models: int,
    adaptation: float,
    n_seen: int,
    X_train: Matrix,
    y: Codes,
    X_query: Matrix,
    label_counts: Any,
    sample_weights: Floats,
    out: Floats,
) -> int:
    """Write the query rows' probabilities to `out`, and return the new `n_seen`."""
    if max(n_seen, count_codes(y)) > out.shape[1]:
        raise ValueError("n_classes is below the number of classes that the calibrator has seen.")
    features, probabilities = np.empty((out.shape[1], 2 * n_models)), np.empty(out.shape[1])
    gradient, gains = np.empty(len(weights)), np.empty(len(weights))
    n_learned: Any = np.int64(0)  # A literal would compile `_compute_softmax` twice.
    cached_row = -1  # The query row whose `features` and `probabilities` are still valid, if any.
    for row in range(len(X_query) + 1):
        while n_learned < (label_counts[row] if row < len(X_query) else len(y)):
            label = y[n_learned]
            sample_weight = sample_weights[n_learned] if len(sample_weights) else 1.0
            if not sample_weight:
                n_learned += 1
                continue
            # Without a label delay, the row to learn is the one that was just predicted.
            is_cached = cached_row >= 0 and _are_equal(X_train[n_learned], X_query[cached_row])
            if (
                label < n_seen
                and n_seen > 1
                and (
                    is_cached
                    or _compute_softmax(
                        X_train, n_learned, weights, n_seen, features, probabilities
                    )
                )
            ):
                _update_weights(
                    weights,
                    covariance,
                    features,
                    probabilities,
                    n_seen,
                    label,
                    sample_weight,
                    gradient,
                    gains,
                )
                for i in range(2 * n_models + n_seen):
                    if covariance[i, i] < prior_variances[i]:
                        covariance[i, i] += adaptation * prior_variances[i]
            n_seen, n_learned, cached_row = max(n_seen, label + 1), n_learned + 1, -1
        cached_row = -1
        if (
            row < len(X_query)
            and n_seen
            and _compute_softmax(X_query, row, weights, n_seen, features, probabilities)
        ):
            for code in range(n_seen):
                out[row, code] = probabilities[code]
            cached_row = row
    return n_seen


@inlined
def _are_equal(a: Matrix, b: Matrix) -> bool:
    is_equal = len(a) == len(b)
    for column in range(min(len(a), len(b))):
        is_equal &= a[column] == b[column]
    return is_equal


@inlined
def _compute_softmax(
    X: Matrix, row: int, weights: Floats, n_classes: int, features: Floats, out: Floats
) -> bool:
    """Fill `features` and the probabilities `out`. Return whether any score is positive."""
    n_models, has_score, max_logit = features.shape[1] // 2, False, -np.inf
    for code in range(n_classes):
        logit = weights[2 * n_models + code]
        for model in range(n_models):
            column = code * n_models + model
            score = X[row, column] if column < X.shape[1] else np.float32(0)
            has_score |= bool(score > 0)
            features[code, model] = logarithm = np.log(score + np.float32(_LOG_OFFSET))
            features[code, n_models + model] = score
            logit += weights[model] * logarithm + weights[n_models + model] * score
        out[code], max_logit = logit, max(max_logit, logit)
    total = 0.0
    for code in range(n_classes):
        out[code] = 1.0 if out[code] == max_logit else np.exp(out[code] - max_logit)
        total += out[code]
    for code in range(n_classes):
        out[code] /= total
    return has_score


@inlined
def _update_weights(
    weights: Floats,
    covariance: Floats,
    features: Floats,
    probabilities: Floats,
    n_classes: int,
    label: int,
    sample_weight: float,
    gradient: Floats,
    gains: Floats,
) -> None:
    """Take one Kalman step on the log odds of the label against all other classes."""
    n_shared, error = features.shape[1], 0.0
    size = n_shared + n_classes
    for code in range(n_classes):
        error += probabilities[code] if code != label else 0.0
    if error < 1e-12:
        return
    for i in range(size):
        gradient[i] = gains[i] = 0.0
    for code in range(n_classes):
        gradient[n_shared + code] = sign = 1.0 if code == label else -probabilities[code] / error
        for i in range(n_shared):
            gradient[i] += sign * features[code, i]
    for i in range(size):
        for j in range(size):
            gains[j] += covariance[i, j] * gradient[i]
    curvature, variance = sample_weight * error * probabilities[label], 0.0
    for i in range(size):
        variance += gradient[i] * gains[i]
    damping = 1 / (1 + curvature * variance)
    step = min(sample_weight * error * damping, _MAX_STEP / variance)
    for i in range(size):
        weights[i] += gains[i] * step
        for j in range(size):
            covariance[i, j] -= gains[i] * gains[j] * (curvature * damping)
