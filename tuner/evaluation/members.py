"""Choosing a blend's members from the scores of their separate trials."""

import heapq
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf
from typing import Any

import numpy as np

from tuner.core.arrays import Floats, Matrix, as_read_only
from tuner.core.batch import Batch
from tuner.core.delay import Counts
from tuner.core.stages import EventBatch
from tuner.ensembles.base import Votes
from tuner.ensembles.stacking import BlendSettings
from tuner.learners.settings import Params
from tuner.metrics.accumulator import MetricAccumulator
from tuner.pipeline.classification import Classification
from tuner.pipeline.labels import LabelEncoder
from tuner.pipeline.scheduler import Node
from tuner.pipeline.task import Predictions, Task

MAX_MEMBER_COUNT = 10
# Only the latest rows are used: they are the most like those to come, and this bounds the time.
MAX_SCORE_COUNT = 120_000
# A member must lower the loss by this fraction, plus its time penalty.
MIN_GAIN = 0.001
# What a variant adds to the time of a pass that another member has paid for.
VARIANT_COST = 0.1
# A regression loss is averaged over periods, so that one outlier cannot decide the selection.
MAX_PERIOD_COUNT, MIN_PERIOD_ROWS = 12, 500


@dataclass(frozen=True)
class SelectionRules:
    # Below this count, members join even without a gain: they insure against changes to come.
    min_member_count: int
    # The fraction by which a member that takes all the time must lower the loss.
    full_time_penalty: float

    def compute_time_penalty(self, added_seconds: float, max_seconds: float) -> float:
        return self.full_time_penalty * added_seconds / max_seconds


# On noisy tables every gain is small, and its estimate is unreliable.
STREAM_RULES, LONG_MEMORY_RULES = SelectionRules(6, 0.04), SelectionRules(8, 0.005)


@dataclass(frozen=True, eq=False)
class Candidate:
    member: Params
    seconds: float
    # Equal for candidates that can share a pass.
    shared_pass: Hashable
    # Of shape (n_rows, n_classes), from the stream's first row.
    scores: Any = field(repr=False)


def estimate_total_seconds(chosen: Sequence[Candidate]) -> float:
    passes = {candidate.shared_pass: candidate.seconds for candidate in chosen}
    unshared_seconds = sum(candidate.seconds for candidate in chosen)
    return sum(passes.values()) + VARIANT_COST * (unshared_seconds - sum(passes.values()))


def choose_members(
    candidates: Sequence[Candidate],
    y: Any,
    label_counts: Counts,
    scored: range,
    blend: BlendSettings,
    seconds: float,
    arrival_order: Any = slice(None),
    weights: Floats | None = None,
    task: Task | None = None,
    rules: SelectionRules = STREAM_RULES,
) -> list[Candidate]:
    """Add the candidate that helps most for its time, for as long as one helps.

    The task's loss judges whatever the metric: it is the least noisy, and rewards diversity.
    `label_counts` and `arrival_order` are the fields of a `LabelSchedule`.
    """
    n_outputs = candidates[0].scores.shape[1]
    task = task or Classification(LabelEncoder(range(n_outputs)))
    start = max(0, scored.stop - MAX_SCORE_COUNT // n_outputs)
    rows = Batch(np.empty((len(y), 0), np.float32), y, weights=weights).take(
        slice(start, scored.stop)
    )
    # The stacker's first rows are not scored, since its weights have yet to converge.
    first = max(scored.start - start, (scored.stop - start) // 10)
    n_periods = min(MAX_PERIOD_COUNT, 1 + (len(rows) - first) // MIN_PERIOD_ROWS)
    edges = np.linspace(first, len(rows), 1 + (n_periods if n_outputs == 1 else 1)).astype(int)
    periods = [slice(*bounds) for bounds in pairwise(edges)]
    order = np.arange(len(y))[arrival_order]
    is_used = (start <= order) & (order < scored.stop)
    label_counts = as_read_only(np.append(0, is_used.cumsum())[label_counts[start : scored.stop]])
    order = order[is_used] - start
    y_train = as_read_only(task.prepare(rows).y[order])
    train_weights = None
    if rows.weights is not None:
        train_weights = as_read_only(rows.weights[order] / (rows.weights.mean() or 1))

    def run_node(node: Node, X: Matrix) -> Any:
        X_train, X = as_read_only(X[order]), as_read_only(X)
        events = EventBatch(X_train, y_train, X, label_counts, weights=train_weights)
        return node.stage.predict_and_update(events, n_outputs)

    def compute_loss(members: list[Candidate]) -> float:
        scores = np.array([member.scores[start : scored.stop] for member in members])
        stacker = task.build_stacker(len(members), blend)
        votes = [Votes(np.empty(0, np.int32), scores)]
        outputs = task.combine(votes, True, [Node(stacker, 0)], [], run_node)
        losses = [compute_period_loss(outputs.take(period), period) for period in periods]
        return float(np.mean(losses)) or np.finfo(float).tiny

    def compute_period_loss(outputs: Predictions, period: slice) -> float:
        accumulator = MetricAccumulator(outputs.probabilities.shape[2])
        columns = rows.get_scoring_columns(period)
        accumulator.add(
            rows.y[period], outputs.values[0], None, outputs.probabilities[0], **columns
        )
        return accumulator.compute_score(task.loss_metric)

    affordable = [candidate for candidate in candidates if candidate.seconds <= seconds]
    losses = {candidate: compute_loss([candidate]) for candidate in affordable or candidates}
    most_efficient = min(
        losses,
        key=lambda candidate: (
            losses[candidate] * (1 + rules.compute_time_penalty(candidate.seconds, seconds))
        ),
    )
    chosen, loss = _select_greedily(most_efficient, affordable, compute_loss, seconds, rules)
    # On noisy labels the time penalty outweighs all gains, but a blend must match the best trial.
    if loss > losses[best := min(losses, key=losses.__getitem__)] and best not in chosen:
        chosen, _ = _select_greedily(best, affordable, compute_loss, seconds, rules)
    passes = list(dict.fromkeys(candidate.shared_pass for candidate in chosen))
    return sorted(chosen, key=lambda candidate: passes.index(candidate.shared_pass))


def _select_greedily(
    first: Candidate,
    candidates: Sequence[Candidate],
    compute_loss: Callable[[list[Candidate]], float],
    seconds: float,
    rules: SelectionRules,
) -> tuple[list[Candidate], float]:
    """Select lazily: a gain seldom grows as members are added, so only the best is recomputed."""
    chosen, loss = [first], compute_loss([first])
    # Each entry: the negated last gain, the index, the member count then, and the resulting loss.
    queue = [
        (-inf, index, 0, inf)
        for index, candidate in enumerate(candidates)
        if candidate is not first
    ]
    while queue and len(chosen) < MAX_MEMBER_COUNT:
        negative_gain, index, n_chosen, new_loss = heapq.heappop(queue)
        extended = [*chosen, candidates[index]]
        if n_chosen == len(chosen):
            if negative_gain >= 0 and len(chosen) >= rules.min_member_count:
                break
            chosen, loss = extended, new_loss
        elif estimate_total_seconds(extended) <= seconds:
            added = estimate_total_seconds(extended) - estimate_total_seconds(chosen)
            new_loss = compute_loss(extended)
            gain = 1 - new_loss / loss - MIN_GAIN - rules.compute_time_penalty(added, seconds)
            heapq.heappush(queue, (-gain, index, len(chosen), new_loss))
    return chosen, loss
