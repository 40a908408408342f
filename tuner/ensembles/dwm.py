"""Dynamic Weighted Majority (Kolter and Maloof, 2003), and for regression their AddExp.C (2005)."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge, Le, Lt, doc

from tuner.core.arrays import NO_PREDICTION, Codes, Floats, Matrix
from tuner.core.state import (
    Dims,
    Range,
    require,
    stateful,
)
from tuner.ensembles.base import (
    BATCH_OVERHEAD_SECONDS,
    MAX_WINDOW_ROWS,
    BatchSize,
    Method,
    MethodSettings,
    ResourceEstimate,
    Votes,
)
from tuner.ensembles.batches import BatchMethod, Expert, RowOffsets, validate_experts
from tuner.ensembles.sample_weights import (
    WeightWindow,
    append_weights,
    as_kernel_weights,
    get_latest_weights,
    has_positive_weight,
    take_weights,
)
from tuner.ensembles.vote_history import VoteHistory
from tuner.ensembles.voting import average_scores, compute_majority
from tuner.kernels.compilation import compiled, inlined
from tuner.learners.base import (
    Context,
    Learner,
    LearnerSettings,
    Targets,
    allocate_votes,
    slice_weights,
)
from tuner.learners.settings import DataShape, Params

MAX_PERIOD = 10**9
# Keeps `beta` to the power of a sample weight from underflowing, which would drop every expert.
_MAX_PENALTY_EXPONENT = 100.0
# AddExp.C needs losses in [0, 1]. An error of this many mean absolute errors has loss 1.
_MAX_ERROR_RATIO = 4.0
# AddExp.C's tau and gamma. About one normal error in 18 has a loss above this tau.
_NEW_EXPERT_LOSS, _NEW_EXPERT_FACTOR = 0.6, 0.25
# The mean absolute error's decay per update row, and its lower bound.
_ERROR_DECAY, _MIN_MEAN_ERROR = 0.98, 1e-3


@dataclass(eq=False, repr=False)
class DWMSettings(MethodSettings):
    """Dynamic Weighted Majority: online experts, added and removed according to their errors."""

    name = "dwm"
    description = "Dynamic Weighted Majority"
    display_name = "Several models keep learning and vote, and one that errs loses its say."
    # The ensemble's size depends on its errors, so timing runs use one expert.
    probe = {**MethodSettings.probe, "max_experts": 1}

    batch_size: BatchSize = 40
    beta: Annotated[float, Ge(0), Lt(1), doc("The factor on a wrong expert's weight.")] = 0.5
    theta: Annotated[float, Ge(0), Le(1), doc("Experts of lower weight are dropped.")] = 0.01
    period: Annotated[int, Ge(1), Le(MAX_PERIOD), doc("Rows between weight updates.")] = 50
    max_experts: Annotated[int, Ge(1), Le(1000), doc("The maximum number of experts.")] = 25
    window: Annotated[
        int, Ge(1), Le(MAX_WINDOW_ROWS), doc("The sliding window that experts are refitted on.")
    ] = 400

    @classmethod
    def get_unused_params(cls, learner: type[LearnerSettings]) -> Collection[str]:
        return ("window",) if learner.is_incremental() else ()

    def build_method(
        self, learner: LearnerSettings, context: Context, variants: Sequence[Params] = ()
    ) -> Method:
        base_learner = learner.learner(replace(context, window=max(self.window, self.batch_size)))
        return DynamicWeightedMajority(base_learner, self, context)

    def estimate_resources(
        self,
        learner: LearnerSettings,
        shape: DataShape,
        n_rows: int,
        variants: Sequence[Params] = (),
    ) -> ResourceEstimate:
        batch_size = min(self.batch_size, n_rows)
        n_batches = n_rows / batch_size
        rows_per_update = max(self.period, batch_size)
        # The number of experts depends on the errors. Assume that one prediction in 15 is wrong.
        rows_per_new_expert = max(15 * self.period, batch_size)
        n_experts = min(self.max_experts, 1 + 0.5 * n_rows / rows_per_new_expert)
        if learner.is_incremental():
            cost = learner.cost(shape, batch_size, batch_size)
            batch = cost.observe + n_experts * (cost.predict + cost.update)
            seconds = n_batches * batch + n_rows / rows_per_new_expert * cost.train
        else:
            window = min(self.window, n_rows)
            n_experts = min(n_experts, 1 + 0.5 * window / rows_per_new_expert)
            cost = learner.cost(shape, batch_size, window)
            batch = BATCH_OVERHEAD_SECONDS + cost.observe + n_experts * (cost.predict + cost.train)
            seconds = n_batches * batch
        seconds += 2 * BATCH_OVERHEAD_SECONDS * n_rows / rows_per_update
        return ResourceEstimate(
            seconds, cost.working_bytes + (self.max_experts + 1) * cost.expert_bytes
        )


@stateful("dwm")
class DynamicWeightedMajority(BatchMethod):
    """Weights change only on every `period`-th row, called an update row."""

    _learner: Learner[Any, Any]
    _settings: DWMSettings
    _experts: Annotated[list[Expert], Dims("n_experts")]
    _expert_ids: Annotated[list[int], Dims("n_experts")]
    _weights: Annotated[Floats, Dims("n_experts"), Range(0)]
    _vote_history: VoteHistory
    _sample_weights: WeightWindow
    # Under regression, the decayed sums of the ensemble's absolute errors and of their weights.
    _error_sums: Annotated[Floats, Dims(2), Range(0)]

    def __init__(self, learner: Learner[Any, Any], settings: DWMSettings, context: Context) -> None:
        super().__init__(settings.batch_size, context)
        self._learner = learner
        self._settings = settings
        self._experts = []
        self._expert_ids = []
        self._weights = np.empty(0)
        self._vote_history = VoteHistory()
        self._sample_weights, self._error_sums = np.empty(0), np.zeros(2)
        self.shared = [*self.shared, self._vote_history]

    def validate_state(self, sizes: Mapping[str, int]) -> None:
        validate_experts(self._learner, self._experts, "_experts")
        require(self.n_variants == 1, "n_variants", "must be 1")
        require(self.n_learned % self.batch_size == 0, "n_learned", "must count whole batches")

    def get_member_ids(self) -> list[int]:
        return list(self._expert_ids)

    def _predict(self, X: Matrix, out: Votes, offset: int, delays: RowOffsets | None) -> None:
        votes, scores = self._predict_experts(self._learner.prepare(X), len(X), out.scores.shape[2])
        votes, predictions = self._combine_votes(votes, scores, out, offset)
        if delays is not None and (self._experts or not self._is_regression):
            indices = self.n_learned + delays
            update_rows = np.flatnonzero(
                (delays >= 0) & ((indices + 1) % self._settings.period == 0)
            )
            self._vote_history.discard_before(self.n_learned)
            expert_votes = votes[:, update_rows], predictions[update_rows]
            self._vote_history.record_votes(
                indices[update_rows].tolist(), self._expert_ids, *expert_votes
            )

    def _learn(
        self, X: Matrix, y: Targets, weights: Floats | None, out: Votes | None, offset: int
    ) -> None:
        start = 0
        while start < len(y):
            segment = slice(start, start + self._get_segment_length())
            self._learn_segment(
                X[segment], y[segment], take_weights(weights, segment), out, offset + start
            )
            start = segment.stop

    def _get_segment_length(self) -> int:
        """Incremental experts can run in one call through the batch of the next update row."""
        if not (self._experts and self._learner.incremental):
            return self.batch_size
        return (self._get_update_rows().start // self.batch_size + 1) * self.batch_size

    def _learn_segment(
        self, X: Matrix, y: Targets, weights: Floats | None, out: Votes | None, offset: int
    ) -> None:
        learner, n_classes = self._learner, out.scores.shape[2] if out else int(self._is_regression)
        if self._experts and learner.incremental:
            votes, scores = learner.predict_and_update(
                self._experts, X, y, self.batch_size, n_classes, *slice_weights(weights)
            )
        else:
            rows = learner.prepare(X)
            votes, scores = self._predict_experts(rows, len(y), n_classes)
            learner.observe(rows, y)
        max_rows = self.batch_size if learner.incremental else self._settings.window
        self._sample_weights = append_weights(self._sample_weights, weights, len(y), max_rows)
        update_rows, new_weight = range(len(y))[self._get_update_rows()], 0.0
        if out or update_rows:
            votes, predictions = self._combine_votes(votes, scores, out, offset)
        if update_rows and self._experts:
            if self._vote_history:
                self._restore_votes(update_rows, y, votes, predictions)
            new_weight = self._update_weights(update_rows.start, votes, predictions, y, weights)
        self.n_learned += len(y)
        if new_weight or not self._experts:
            self._add_expert(new_weight or 1.0, min(self.batch_size, max_rows))
        if not learner.incremental:
            self._refit_experts()

    def _get_update_rows(self) -> slice:
        """Return the update rows, counted from the next row to be learned."""
        period = self._settings.period
        return slice((-self.n_learned - 1) % period, None, period)

    def _predict_experts(self, rows: Any, n_rows: int, n_classes: int) -> tuple[Codes, Floats]:
        if not self._experts:
            return allocate_votes(0, n_rows, n_classes)
        if self._learner.incremental:
            return self._learner.predict_votes(self._experts, rows, n_classes)
        # Experts refitted on a full window are the same object, which predicts only once.
        distinct = {id(expert): expert for expert in self._experts}
        votes, scores = self._learner.predict_votes(list(distinct.values()), rows, n_classes)
        if len(distinct) == len(self._experts):
            return votes, scores
        index_by_id = {key: index for index, key in enumerate(distinct)}
        indices = [index_by_id[id(expert)] for expert in self._experts]
        return votes[indices], scores[indices]

    def _combine_votes(
        self, votes: Codes, scores: Floats, out: Votes | None, offset: int
    ) -> tuple[Targets, Targets]:
        """Return the experts' predictions and the ensemble's, as class codes or as values."""
        if not len(votes):
            return votes, np.full(votes.shape[1], NO_PREDICTION, np.int32)
        if self._is_regression:
            means = np.empty(scores.shape[1:])
            average_scores(scores, self._weights, means, 0)
            if out:
                rows = slice(offset, offset + len(means))
                out.classes[0, rows], out.scores[0, rows] = 0, means
            return np.ascontiguousarray(scores[:, :, 0]), means[:, 0]
        predictions = compute_majority(votes, self._weights)
        if out:
            out.classes[0, offset : offset + len(predictions)] = predictions
            if scores.size:
                average_scores(scores, self._weights, out.scores[0], offset)
        return votes, predictions

    def _update_weights(
        self,
        first_row: int,
        votes: Targets,
        predictions: Targets,
        y: Targets,
        weights: Floats | None,
    ) -> float:
        """Penalize errors, drop experts below `theta`, and return a new expert's weight, or 0."""
        settings = self._settings
        rows = votes, predictions, y, as_kernel_weights(weights), first_row
        rule = settings.period, float(settings.beta), float(settings.theta)
        if self._is_regression:
            new_weight, n_dropped = _penalize_losses(self._weights, self._error_sums, *rows, *rule)
        else:
            new_weight, n_dropped = _penalize_errors(self._weights, *rows, *rule)
        for _ in range(n_dropped):
            self._drop_weakest_expert()
        return new_weight

    def _restore_votes(self, rows: range, y: Targets, votes: Targets, predictions: Targets) -> None:
        """Restore the votes cast at prediction time.

        An expert added since counts as correct or, under regression, as equal to the ensemble.
        """
        for row in rows:
            if recorded := self._vote_history.get_votes(self.n_learned + row):
                predictions[row], expert_votes = recorded
                default = predictions[row] if self._is_regression else y[row]
                votes[:, row] = [
                    expert_votes.get(expert_id, default) for expert_id in self._expert_ids
                ]

    def _drop_weakest_expert(self) -> None:
        weakest = int(self._weights.argmin())
        del self._experts[weakest], self._expert_ids[weakest]
        self._weights = np.concatenate((self._weights[:weakest], self._weights[weakest + 1 :]))

    def _add_expert(self, weight: float, n_rows: int) -> None:
        """Add an expert for the last `n_rows` rows, unless all of them have sample weight 0."""
        if not has_positive_weight(weights := get_latest_weights(self._sample_weights, n_rows)):
            return
        if len(self._experts) == self._settings.max_experts:
            self._drop_weakest_expert()
        learner = self._learner
        self._experts.append(learner.train(n_rows, weights) if learner.incremental else None)
        self._expert_ids.append(self.n_learned)
        self._weights = np.append(self._weights, weight)

    def _refit_experts(self) -> None:
        trained: dict[int, Any] = {}
        for index, expert_id in enumerate(self._expert_ids):
            n_rows = min(self._settings.window, self.n_learned - expert_id + self.batch_size)
            if n_rows not in trained:
                weights = get_latest_weights(self._sample_weights, n_rows)
                if not has_positive_weight(weights):
                    continue
                trained[n_rows] = self._learner.train(n_rows, weights, self._experts[index])
            self._experts[index] = trained[n_rows]


@compiled()
def _penalize_errors(
    weights: Floats,
    votes: Codes,
    predictions: Codes,
    y: Codes,
    sample_weights: Floats,
    first_row: int,
    period: int,
    beta: float,
    theta: float,
) -> tuple[float, int]:
    """Update `weights` in place, with 0 for dropped experts.

    Return 1 if the ensemble erred on an update row and otherwise 0, and the dropped experts' count.
    """
    has_error = False
    for row in range(first_row, len(y), period):
        if not (sample_weight := sample_weights[row] if len(sample_weights) else 1.0):
            continue
        has_error |= predictions[row] != y[row]
        factor = beta ** min(sample_weight, _MAX_PENALTY_EXPONENT)
        for expert in range(len(weights)):
            if votes[expert, row] != y[row]:
                weights[expert] *= factor
        _normalize_weights(weights, theta)
    return 1.0 if has_error else 0.0, len(weights) - int(np.count_nonzero(weights))


@compiled()
def _penalize_losses(
    weights: Floats,
    error_sums: Floats,
    values: Floats,
    predictions: Floats,
    y: Any,
    sample_weights: Floats,
    first_row: int,
    period: int,
    beta: float,
    theta: float,
) -> tuple[float, int]:
    """Apply AddExp.C's update. Return a new expert's weight or 0, and the number dropped."""
    new_weight, losses = 0.0, np.empty(len(weights))
    for row in range(first_row, len(y), period):
        if not (sample_weight := sample_weights[row] if len(sample_weights) else 1.0):
            continue
        error = abs(predictions[row] - y[row])
        mean_error = error_sums[0] / error_sums[1] if error_sums[1] else error
        max_error = _MAX_ERROR_RATIO * max(mean_error, _MIN_MEAN_ERROR)
        error_sums[0] = _ERROR_DECAY * error_sums[0] + sample_weight * min(error, max_error)
        error_sums[1] = _ERROR_DECAY * error_sums[1] + sample_weight
        min_loss = 1.0
        for expert in range(len(weights)):
            losses[expert] = min(abs(values[expert, row] - y[row]) / max_error, 1.0)
            min_loss = min(min_loss, losses[expert]) if weights[expert] else min_loss
        # Normalization cancels `min_loss`, except that the best expert now survives beta=0.
        for expert in range(len(weights)):
            weights[expert] *= beta ** (sample_weight * max(losses[expert] - min_loss, 0.0))
        _normalize_weights(weights, theta)
        if error > _NEW_EXPERT_LOSS * max_error:
            new_weight = 0.0
            for expert in range(len(weights)):
                new_weight += _NEW_EXPERT_FACTOR * weights[expert] * losses[expert]
    return new_weight, len(weights) - int(np.count_nonzero(weights))


@inlined
def _normalize_weights(weights: Floats, theta: float) -> None:
    """Scale `weights` to a maximum of 1, and set those below `theta` to 0."""
    max_weight = 0.0
    for weight in weights:
        max_weight = max(max_weight, weight)
    for expert in range(len(weights)):
        scaled = weights[expert] / max_weight if max_weight else 0.0
        weights[expert] = scaled if scaled >= theta else 0.0
