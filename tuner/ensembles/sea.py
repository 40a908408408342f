"""The Streaming Ensemble Algorithm (Street and Kim, 2001)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge, Le, doc
from numpy.typing import NDArray

from tuner.core.arrays import Codes, Floats, Matrix, iter_slices
from tuner.core.state import (
    Dims,
    Range,
    require,
    stateful,
)
from tuner.ensembles.base import (
    BATCH_OVERHEAD_SECONDS,
    BatchSize,
    Method,
    MethodSettings,
    ResourceEstimate,
    Votes,
)
from tuner.ensembles.batches import BatchMethod, Expert, RowOffsets, validate_experts
from tuner.ensembles.sample_weights import as_kernel_weights, has_positive_weight, take_weights
from tuner.ensembles.voting import (
    average_scores,
    clear_tally,
    compute_majority,
    compute_median,
    tally_row,
)
from tuner.kernels.compilation import compiled
from tuner.learners.base import Context, Learner, LearnerSettings, Targets
from tuner.learners.codes import count_codes
from tuner.learners.settings import DataShape, Params

_MAX_MEMBERS = 1000


@dataclass(eq=False, repr=False)
class SEASettings(MethodSettings):
    """The Streaming Ensemble Algorithm: one expert per batch, of which the best `ems` vote."""

    name = "sea"
    description = "Streaming Ensemble Algorithm"
    display_name = "It trains a small model on each batch of rows, and the best of those vote."
    variants = {"ems": (1, 2, 3, 5, 8, 12, 18, 25, 40, 60, 100)}

    batch_size: BatchSize = 40
    ems: Annotated[int, Ge(1), Le(_MAX_MEMBERS), doc("The maximum ensemble size.")] = 5

    def build_method(
        self, learner: LearnerSettings, context: Context, variants: Sequence[Params] = ()
    ) -> Method:
        base_learner = learner.learner(replace(context, window=self.batch_size))
        return StreamingEnsemble(base_learner, self.batch_size, context, self._get_sizes(variants))

    def estimate_resources(
        self,
        learner: LearnerSettings,
        shape: DataShape,
        n_rows: int,
        variants: Sequence[Params] = (),
    ) -> ResourceEstimate:
        batch_size = min(self.batch_size, n_rows)
        n_batches = n_rows / batch_size
        n_experts = min(sum(self._get_sizes(variants)), n_batches) + 1
        cost = learner.cost(shape, batch_size, batch_size)
        batch = BATCH_OVERHEAD_SECONDS + cost.observe + cost.train + n_experts * cost.predict
        return ResourceEstimate(
            n_batches * batch, cost.working_bytes + (n_experts + 1) * cost.expert_bytes
        )

    def _get_sizes(self, variants: Sequence[Params]) -> list[int]:
        return [self.ems, *(variant["ems"] for variant in variants)]


@stateful("sea")
class StreamingEnsemble(BatchMethod):
    """Experts do not depend on the ensemble's size, so each of `sizes` is a variant."""

    _learner: Learner[Any, Any]
    _sizes: Annotated[NDArray[np.int64], Dims("n_variants"), Range(1, _MAX_MEMBERS + 1)]
    # The members of all variants, oldest first, and then the candidate.
    _experts: Annotated[list[Expert], Dims("n_experts")]
    _expert_ids: Annotated[list[int], Dims("n_experts")]
    # 1 where an expert is a member of a variant's ensemble.
    _membership: Annotated[Floats, Dims("n_variants", "int(_sizes.sum()) + 1")]

    def __init__(
        self, learner: Learner[Any, Any], batch_size: int, context: Context, sizes: Sequence[int]
    ) -> None:
        super().__init__(batch_size, context, len(sizes))
        self._learner = learner
        self._sizes = np.array(sizes, np.int64)
        self._experts, self._expert_ids = [], []
        self._membership = np.zeros((len(sizes), sum(sizes) + 1))

    def validate_state(self, sizes: Mapping[str, int]) -> None:
        validate_experts(self._learner, self._experts, "_experts")
        membership, n_members = self._membership, max(0, len(self._experts) - 1)
        require(n_members < membership.shape[1], "_experts", "must fit in _membership")
        is_valid = np.isin(membership, (0, 1)).all() and not membership[:, n_members:].any()
        require(is_valid, "_membership", "must be 1 for members and 0 elsewhere")
        counts = membership.sum(axis=1)
        is_valid = ((counts <= self._sizes) & (counts >= min(1, n_members))).all()
        require(is_valid, "_membership", "must give each variant 1 to _sizes members")

    def get_member_ids(self) -> list[int]:
        return [
            expert_id
            for expert_id, is_member in zip(self._expert_ids, self._membership[0], strict=False)
            if is_member
        ]

    def _predict(self, X: Matrix, out: Votes, offset: int, delays: RowOffsets | None) -> None:
        if not self._experts:
            return
        votes, scores = self._learner.predict_votes(
            self._experts, self._learner.prepare(X), out.scores.shape[2]
        )
        if self._is_regression:
            _predict_values(scores, self._membership, self._loss == "absolute", *out, offset)
        else:
            _predict_variants(votes, scores, self._membership, *out, offset)

    def _learn(
        self, X: Matrix, y: Targets, weights: Floats | None, out: Votes | None, offset: int
    ) -> None:
        learner, out = self._learner, out or self._allocate_votes(len(y), int(self._is_regression))
        for batch in iter_slices(len(y), self.batch_size):
            self.n_learned += self.batch_size
            batch_weights, start = take_weights(weights, batch), offset + batch.start
            if not has_positive_weight(batch_weights):
                self._predict(X[batch], out, start, None)
                continue
            rows, labels = learner.prepare(X[batch]), y[batch]
            if self._experts:
                for index in self._select_members(rows, labels, batch_weights, out, start):
                    del self._experts[index], self._expert_ids[index]
            learner.observe(rows, labels)
            self._experts.append(learner.train(self.batch_size, batch_weights))
            self._expert_ids.append(self.n_learned)

    def _select_members(
        self, rows: Any, y: Targets, weights: Floats | None, out: Votes, offset: int
    ) -> list[int]:
        """Predict a batch, rank the experts on it, and return the indices of those to remove."""
        votes, scores = self._learner.predict_votes(self._experts, rows, out.scores.shape[2])
        membership, sizes = self._membership, self._sizes
        if not self._is_regression:
            weights = as_kernel_weights(weights)
            return _update_members(votes, scores, y, weights, membership, sizes, *out, offset)
        is_absolute = self._loss == "absolute"
        _predict_values(scores, membership, is_absolute, *out, offset)
        errors = np.abs(scores[:, :, 0] - y) ** (1 if is_absolute else 2)
        ranks = -(errors if weights is None else errors * weights).sum(axis=1)
        return _admit_candidate(np.tile(ranks, (len(sizes), 1)), membership, sizes)


@compiled()
def _get_voter_weights(membership: Floats, n_experts: int) -> Floats:
    """Return 1 for each member, or for the candidate while there are no members."""
    return membership[:n_experts] if n_experts > 1 else np.ones(1)


@compiled()
def _predict_variants(
    votes: Codes, scores: Floats, membership: Floats, classes: Codes, mean_scores: Any, offset: int
) -> None:
    for variant in range(len(membership)):
        voter_weights = _get_voter_weights(membership[variant], len(votes))
        for row, prediction in enumerate(compute_majority(votes, voter_weights)):
            classes[variant, offset + row] = prediction
        average_scores(scores, voter_weights, mean_scores[variant], offset)


@compiled()
def _predict_values(
    scores: Floats, membership: Floats, uses_median: bool, classes: Codes, out: Any, offset: int
) -> None:
    """Write the mean or the median of each variant's members, from the row `offset`."""
    values = np.empty(len(scores))
    for variant in range(len(membership)):
        voter_weights = _get_voter_weights(membership[variant], len(scores))
        for row in range(scores.shape[1]):
            count, total = 0, 0.0
            for expert in range(len(scores)):
                if voter_weights[expert]:
                    values[count] = scores[expert, row, 0]
                    count, total = count + 1, total + values[count]
            value = compute_median(values, count) if uses_median else total / count
            classes[variant, offset + row], out[variant, offset + row, 0] = 0, value


@compiled()
def _update_members(
    votes: Codes,
    scores: Floats,
    y: Codes,
    sample_weights: Floats,
    membership: Floats,
    sizes: Any,
    classes: Codes,
    mean_scores: Any,
    offset: int,
) -> list[int]:
    """Write each variant's predictions from `offset`, then rank by votes and `_admit_candidate`."""
    ranks = np.zeros((len(sizes), len(votes)))
    for variant in range(len(sizes)):
        voter_weights = _get_voter_weights(membership[variant], len(votes))
        average_scores(scores, voter_weights, mean_scores[variant], offset)
        predictions = classes[variant, offset:]
        _rank_experts(votes, y, sample_weights, voter_weights, predictions, ranks[variant])
    return _admit_candidate(ranks, membership, sizes)


@compiled()
def _admit_candidate(variant_ranks: Floats, membership: Floats, sizes: Any) -> list[int]:
    """Admit the candidate to each variant that is not full, or has a member of lower rank.

    Remove the experts that belong to no variant from `membership`, and return their indices in
    descending order.
    """
    candidate = variant_ranks.shape[1] - 1
    for variant in range(len(sizes)):
        is_member, ranks = membership[variant], variant_ranks[variant]
        worst, n_members = candidate, 0
        for member in range(candidate - 1, -1, -1):
            if is_member[member]:
                n_members += 1
                if ranks[member] <= ranks[worst]:
                    worst = member
        # A candidate that ties with the worst member is rejected.
        if n_members < sizes[variant]:
            is_member[candidate] = 1
        elif ranks[candidate] > ranks[worst]:
            is_member[worst], is_member[candidate] = 0, 1

    removed = []
    for expert in range(candidate, -1, -1):
        is_retained = False
        for variant in range(len(membership)):
            is_retained |= membership[variant, expert] != 0
        if not is_retained:
            removed.append(expert)
            for is_member in membership:
                for index in range(expert, candidate):
                    is_member[index] = is_member[index + 1]
                is_member[candidate] = 0
    return removed


@compiled()
def _rank_experts(
    votes: Codes,
    y: Codes,
    sample_weights: Floats,
    voter_weights: Floats,
    predictions: Codes,
    ranks: Floats,
) -> None:
    """Fill `predictions`, and the zeroed `ranks` with keys of quality, then of correct rows."""
    n_experts, n_rows = votes.shape
    n_voters = voter_weights.sum()
    tally = np.zeros(max(count_codes(votes), count_codes(y)))
    for row in range(n_rows):
        prediction = predictions[row] = tally_row(votes, row, voter_weights, tally)
        label, weight = y[row], sample_weights[row] if len(sample_weights) else 1.0
        reference_votes = tally[label]
        if prediction == label:
            reference_votes = 0.0
            for expert in range(n_experts):
                if votes[expert, row] != prediction:
                    reference_votes = max(reference_votes, tally[votes[expert, row]])
        for expert in range(n_experts):
            # Integer votes keep ties exact. One unit of quality outweighs any number of correct
            # rows.
            if votes[expert, row] == label:
                ranks[expert] += weight * (
                    int(n_voters - (tally[prediction] - reference_votes)) * (n_rows + 1) + 1
                )
            else:
                margin = abs(tally[label] - tally[votes[expert, row]])
                ranks[expert] -= weight * (int(n_voters - margin) * (n_rows + 1))
        clear_tally(votes, row, tally)
