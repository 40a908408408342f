"""Stages that take and predict a numeric target in its own units, around standardized ones."""

from typing import Annotated, Any

import numpy as np

from tuner.core.arrays import NO_PREDICTION, Floats, Loss, Matrix, as_read_only
from tuner.core.stages import EventBatch, Stage
from tuner.core.state import Bind, Range, require, stateful
from tuner.datasets.schema.targets import MAX_TARGET
from tuner.ensembles.base import Method, Votes
from tuner.ensembles.linear_stacking import LinearStacker
from tuner.features.target_scaling import Moments, TargetScaler, apply_log, invert_log

# On the logarithmic scale, a prediction exceeds the largest label by at most this much.
_MAX_LOG_EXCESS = 1.0


@stateful("target-transform")
class TargetTransform:
    """An optional logarithm, then the subtraction of a baseline, then standardization."""

    _is_log: bool
    _scaler: TargetScaler
    _max_log: Annotated[float, Range(0, 100)]

    def __init__(self, is_log: bool) -> None:
        self._is_log, self._scaler, self._max_log = is_log, TargetScaler(), 0.0

    def update(
        self, y: Floats, baselines: Any = 0.0, weights: Floats | None = None, batch_size: int = 1
    ) -> tuple[Any, Moments, Floats]:
        """Learn labels. Return them transformed, and the first two arguments of `restore`."""
        max_logs = np.zeros(0)
        if self._is_log:
            y = apply_log(y)
            magnitudes = np.abs(y if weights is None else y * (weights > 0))
            max_logs = np.maximum.accumulate(np.append(self._max_log, magnitudes))
            self._max_log = float(max_logs[-1])
        # A row that preceded all labels has no baseline, and counts as a residual of 0.
        residuals = y - baselines
        residuals[np.isnan(residuals)] = 0
        moments = self._scaler.update(residuals, weights, batch_size)
        return moments.standardize_labels(residuals), moments, max_logs

    def restore(
        self,
        moments: Moments,
        max_logs: Floats,
        votes: Votes,
        label_counts: Any,
        baselines: Any = 0,
    ) -> Votes:
        """Return `votes` with float32 scores in the target's units, NaN without a prediction."""
        values = baselines + moments.restore(votes.scores[..., 0], label_counts)
        if self._is_log:
            limits = max_logs[label_counts] + _MAX_LOG_EXCESS
            values = invert_log(values.clip(-limits, limits))
        values[votes.classes == NO_PREDICTION] = np.nan
        scores = values.clip(-MAX_TARGET, MAX_TARGET).astype(np.float32)
        return Votes(votes.classes, scores[..., None])


@stateful("transformed-method")
class TransformedMethod(Method):
    """Runs a method on the transformed target. Column 0 of a row is its baseline."""

    _method: Annotated[Method, Bind(n_features="n_features - 1")]
    _transform: TargetTransform

    def __init__(self, method: Method, is_log: bool) -> None:
        self.batch_size, self.n_variants = method.batch_size, method.n_variants
        self._method, self._transform = method, TargetTransform(is_log)

    def validate_state(self, sizes: Any) -> None:
        require(self.batch_size == self._method.batch_size, "batch_size", "must be the method's")

    @property
    def shared(self) -> Any:  # type: ignore[override]
        return self._method.shared

    def get_member_ids(self) -> list[int]:
        return self._method.get_member_ids()

    def predict_and_update(self, events: EventBatch, n_classes: int) -> Votes:
        X_train, X_query = events.X_train, events.X_query
        y, moments, max_logs = self._transform.update(
            events.y, X_train[:, 0], events.weights, self.batch_size
        )
        inner = events._replace(
            X_train=_drop_baseline(X_train), y=y, X_query=_drop_baseline(X_query)
        )
        votes = self._method.predict_and_update(inner, n_classes)
        return self._transform.restore(moments, max_logs, votes, events.label_counts, X_query[:, 0])


@stateful("scaled-stacker")
class ScaledStacker(Stage[Floats]):
    """Combines the members' predictions, one per column. Without any, it predicts the mean."""

    _stacker: LinearStacker
    _scaler: TargetScaler

    def __init__(self, n_members: int, adaptation: float, loss: Loss) -> None:
        self._stacker, self._scaler = LinearStacker(n_members, adaptation, loss), TargetScaler()

    def predict_and_update(self, events: EventBatch, n_classes: int) -> Floats:
        label_counts, is_untrained = events.label_counts, not self._scaler.n_rows
        moments = self._scaler.update(events.y, events.weights)
        inner = events._replace(
            X_train=_as_matrix(moments.standardize(events.X_train.T, slice(1, None)).T),
            y=moments.standardize_labels(events.y),
            X_query=_as_matrix(moments.standardize(events.X_query.T, label_counts).T),
        )
        scores = self._stacker.predict_and_update(inner, n_classes)[:, 0]
        scores[np.isnan(scores)] = 0
        values = moments.restore(scores, label_counts).clip(-MAX_TARGET, MAX_TARGET)
        if is_untrained:
            weights = np.ones(len(events.y)) if events.weights is None else events.weights
            values[np.append(0, weights.cumsum())[label_counts] == 0] = np.nan
        return values

    def compute_terms(self, values: Matrix) -> Floats:
        """Return each member's term of the prediction, up to a constant, shaped like `values`."""
        return self._stacker.compute_terms(values)


def _drop_baseline(X: Matrix) -> Matrix:
    return _as_matrix(X[:, 1:])


def _as_matrix(values: Any) -> Matrix:
    return as_read_only(np.ascontiguousarray(values, np.float32))
