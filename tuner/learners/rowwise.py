"""The base of the learners that update one row at a time, and their use as ensemble experts."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Annotated, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Codes, Floats, Loss, Matrix, as_read_only
from tuner.core.stages import EventBatch, Stage
from tuner.core.state import Dims, Range, require, stateful
from tuner.features.layout import validate_width
from tuner.learners.base import Context, Learner, Targets, allocate_votes
from tuner.learners.codes import count_codes
from tuner.learners.recent import RecentRows
from tuner.learners.robust_scaling import fit_scaling
from tuner.learners.weights import as_kernel_weights, drop_zero_weight_rows

# At each of these row counts, a model refits its scaling and relearns all its rows.
_RESCALE_AT = (1, 4, 16, 64, 256, 1024)
_NO_LABELS = as_read_only(np.empty(0, np.int32))
_NO_QUERIES = as_read_only(np.empty(0, np.int64))

Probabilities = NDArray[np.float32]  # Shape (n_variants, n_rows, n_classes).


@stateful(None)
class RowwiseModel(Stage[Probabilities]):
    """Learns robustly scaled rows one by one, in a kernel that also predicts between updates."""

    # An upper bound on the class codes learned so far.
    n_known_classes: Annotated[int, Range(0, "n_classes + 1")]
    is_regression: bool
    _is_absolute: bool  # Whether it estimates the median of a numeric target.
    _n_variants: Annotated[int, Range(1, 2**16)]
    _n_hashed: Annotated[int, Range(0)]  # The trailing columns that hold hashed features.
    _scaling: Annotated[Matrix | None, Dims(2, "n_features - _n_hashed")]
    _initial_rows: RecentRows | None  # All rows so far, or None once the scaling is final.
    # The sample weights of `_initial_rows`, or None for ones.
    _initial_weights: Annotated[Floats | None, Dims("_initial_rows.n_rows"), Range(0)]

    def __init__(self, loss: Loss, n_variants: int = 1, n_hashed: int = 0) -> None:
        self.is_regression, self._is_absolute = loss != "log", loss == "absolute"
        self.n_known_classes, self._n_variants, self._n_hashed = 0, n_variants, n_hashed
        self._scaling = None
        self._initial_rows = RecentRows(_RESCALE_AT[-1])
        self._initial_weights = None

    def validate_state(self, sizes: Mapping[str, int]) -> None:
        if rows := self._initial_rows:
            is_valid = rows.n_rows < _RESCALE_AT[-1] and rows.max_label < self.n_known_classes
            rule = f"must have fewer than {_RESCALE_AT[-1]} rows, all of known classes"
            require(is_valid, "_initial_rows", rule)
            is_valid = not rows.n_rows or (rows.max_label < 0) == self.is_regression
            require(is_valid, "_initial_rows", "must have numeric targets only under regression")

    @abstractmethod
    def _reset(self, n_columns: int, y: Targets) -> None:
        """Discard all that was learned. Rows with the labels `y` follow, before any query."""

    @abstractmethod
    def _process_events(self, events: EventBatch, out: Probabilities, offset: int) -> None:
        """Write predictions to `out` from row `offset`. No sample weight is zero."""

    def predict_and_update(self, events: EventBatch, n_classes: int) -> Probabilities:
        out = np.zeros((self._n_variants, len(events.X_query), n_classes), np.float32)
        if self.is_regression:
            out.fill(np.nan)
        events, offset = drop_zero_weight_rows(events), 0
        if self._scaling is not None:
            validate_width(self._scaling.shape[1] + self._n_hashed, events.X_train, events.X_query)
        if len(events.y):
            self.n_known_classes = max(self.n_known_classes, n_classes)
            if self._initial_rows is not None:
                validate_width(events.X_train.shape[1], events.X_query)
                events, offset = self._process_initial_rows(events, out)
        if self._scaling is not None and (len(events.y) or len(events.X_query)):
            self._process_events(events, out, offset)
        return out

    def fit(self, X: Matrix, y: Targets, weights: Floats | None) -> None:
        """Train a new model on its first rows, with one scaling for all of them."""
        self.n_known_classes = self.count_outputs(y)
        if self._initial_rows is not None and weights is None and len(y) < _RESCALE_AT[-1]:
            self._initial_rows.add(X, y)
        else:
            self._initial_rows = None
        self._refit(X, y, weights)

    def count_outputs(self, y: Targets) -> int:
        """Return the output width that learning `y` requires."""
        return 1 if self.is_regression else count_codes(y)

    def _process_initial_rows(
        self, events: EventBatch, out: Probabilities
    ) -> tuple[EventBatch, int]:
        """Process `events` up to their last rescaling. Return the rest, and its offset in `out`."""
        offset = 0
        while (rows := self._initial_rows) is not None and len(events.y):
            X_train, y, X_query, label_counts = events[:4]
            rescale_at = next(count for count in _RESCALE_AT if count > rows.n_rows)
            n_train = rescale_at - rows.n_rows
            weights = events.weights
            head_weights, tail_weights = (
                (None, None) if weights is None else (weights[:n_train], weights[n_train:])
            )
            self._add_initial_rows(rows, X_train[:n_train], y[:n_train], head_weights)
            if rows.n_rows < rescale_at:
                break
            n_queries = int(label_counts.searchsorted(n_train))
            if n_queries and self._scaling is not None:
                head = X_train[:n_train], y[:n_train], X_query[:n_queries], label_counts[:n_queries]
                self._process_events(EventBatch(*head, weights=head_weights), out, offset)
            self._refit(*rows.get_latest(rescale_at), self._initial_weights)
            offset += n_queries
            label_counts = as_read_only(label_counts[n_queries:] - n_train)
            tail = X_train[n_train:], y[n_train:], X_query[n_queries:], label_counts
            events = EventBatch(*tail, weights=tail_weights)
        return events, offset

    def _add_initial_rows(
        self, rows: RecentRows, X: Matrix, y: Targets, weights: Floats | None
    ) -> None:
        if weights is not None or self._initial_weights is not None:
            old = np.ones(rows.n_rows) if self._initial_weights is None else self._initial_weights
            self._initial_weights = np.append(old, np.ones(len(y)) if weights is None else weights)
        rows.add(X, y)

    def _refit(self, X: Matrix, y: Targets, weights: Floats | None) -> None:
        n_columns = max(0, X.shape[1] - self._n_hashed)
        validate_width(n_columns + self._n_hashed, X)
        self._scaling = fit_scaling(X[: _RESCALE_AT[-1], :n_columns])
        if len(y) >= _RESCALE_AT[-1]:
            self._initial_rows = self._initial_weights = None
        self._reset(n_columns, y)
        self._process_events(_as_training_events(X, y, weights), np.empty((0, 0, 0), np.float32), 0)


@runtime_checkable
class ExpertSettings(Protocol):
    def build_expert(self, context: Context) -> RowwiseModel:
        """Return an untrained model that does not favor recent rows."""


@stateful("rowwise")
class RowwiseLearner(Learner[Matrix, RowwiseModel]):
    incremental = True
    expert_types = (RowwiseModel,)

    _settings: ExpertSettings
    _context: Context
    _recent: RecentRows

    def __init__(self, settings: ExpertSettings, context: Context) -> None:
        self._settings = settings
        self._context = context
        self._recent = RecentRows(context.window)

    def observe(self, rows: Matrix, y: Targets) -> None:
        self._recent.add(rows, y)

    def train(
        self, n_rows: int, weights: Floats | None = None, previous: RowwiseModel | None = None
    ) -> RowwiseModel:
        X, y = self._recent.get_latest(n_rows)
        # One pass over sorted rows, such as by class, would be biased toward the last ones.
        order = np.random.default_rng(self._context.seed).permutation(n_rows)
        if weights is not None:
            order = order[weights[order] > 0]
            weights = weights[order]
        expert = self._settings.build_expert(self._context)
        expert.fit(X[order], y[order], weights)
        return expert

    def update(self, expert: RowwiseModel, n_rows: int, weights: Floats | None = None) -> None:
        X, y = self._recent.get_latest(n_rows)
        expert.predict_and_update(_as_training_events(X, y, weights), expert.count_outputs(y))

    def predict(self, experts: Sequence[RowwiseModel], rows: Matrix) -> Targets:
        votes, scores = self.predict_votes(experts, rows, int(self._context.is_regression))
        return scores[..., 0] if self._context.is_regression else votes

    def predict_votes(
        self, experts: Sequence[RowwiseModel], rows: Matrix, n_classes: int
    ) -> tuple[Codes, Floats]:
        X, label_counts = as_read_only(rows), as_read_only(np.zeros(len(rows), np.int64))
        return _run_experts(experts, EventBatch(X[:0], _NO_LABELS, X, label_counts), n_classes)

    def predict_and_update(
        self,
        experts: Sequence[RowwiseModel],
        X: Matrix,
        y: Targets,
        batch_size: int,
        n_classes: int,
        weights: Floats | None = None,
    ) -> tuple[Codes, Floats]:
        self.observe(X[-batch_size:], y[-batch_size:])
        label_counts = as_read_only(np.arange(len(y), dtype=np.int64) // batch_size * batch_size)
        X = as_read_only(X)
        events = EventBatch(X, as_read_only(y), X, label_counts, weights=weights)
        return _run_experts(experts, events, n_classes)


def _run_experts(
    experts: Sequence[RowwiseModel], events: EventBatch, n_classes: int
) -> tuple[Codes, Floats]:
    votes, scores = allocate_votes(len(experts), len(events.X_query), n_classes)
    width = max(n_classes, experts[0].count_outputs(events.y) if experts else 0, 1)
    for index, expert in enumerate(experts):
        probabilities = expert.predict_and_update(events, max(width, expert.n_known_classes))[0]
        votes[index], scores[index] = probabilities.argmax(axis=1), probabilities[:, :n_classes]
    return votes, scores


def _as_training_events(X: Matrix, y: Targets, weights: Floats | None) -> EventBatch:
    X = as_read_only(X)
    return EventBatch(X, as_read_only(y), X[:0], _NO_QUERIES, weights=weights)


def get_kernel_events(
    events: EventBatch,
) -> tuple[Matrix, Matrix, Matrix, NDArray[np.int64], Floats]:
    """Return a kernel's arrays. Targets are float32, so that it compiles once for both tasks."""
    X_train, y, X_query, label_counts = events[:4]
    return X_train, y.astype(np.float32), X_query, label_counts, as_kernel_weights(events.weights)
