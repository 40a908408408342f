"""The base of the methods that train experts batch by batch."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import NO_PREDICTION, Floats, Loss, Matrix
from tuner.core.stages import EventBatch
from tuner.core.state import Range, require, stateful
from tuner.ensembles.base import Method, Votes
from tuner.ensembles.sample_weights import take_weights
from tuner.learners.base import Context, Learner, Targets

# A learner's expert. An integer stands for an expert that always predicts that class.
type Expert = Annotated[int, Range(0, "n_classes")] | Any
type RowOffsets = NDArray[np.int64]


def validate_experts(learner: Learner[Any, Any], experts: Iterable[Expert], field: str) -> None:
    """Require of a loaded model that `learner` can have trained the `experts` in `field`."""
    names = " or ".join(cls.__name__ for cls in learner.expert_types)
    for expert in experts:
        rule = f"must be of type {names} for {type(learner).__name__}, not {type(expert).__name__}"
        require(isinstance(expert, learner.expert_types), field, rule)


@stateful(None)
class BatchMethod(Method):
    """Splits events into batches. Subclasses write predictions to `out`, from the row `offset`."""

    n_learned: Annotated[int, Range(0, 2**62)]
    shared: Sequence[Any]
    _returns_scores: bool
    _loss: Loss

    def __init__(self, batch_size: int, context: Context, n_variants: int = 1) -> None:
        self.batch_size, self.n_variants = batch_size, n_variants
        self.n_learned = 0
        self.shared = [context.labels]
        self._returns_scores = context.probabilities or context.is_regression
        self._loss = context.loss

    @property
    def _is_regression(self) -> bool:
        return self._loss != "log"

    def predict_and_update(self, events: EventBatch, n_classes: int) -> Votes:
        out = self._allocate_votes(len(events.X_query), n_classes * self._returns_scores)
        if not len(events.X_query):
            if len(events.y):
                self._learn(events.X_train, events.y, events.weights, None, 0)
        elif not len(events.y) and events.row_indices is None:
            self._predict(events.X_query, out, 0, None)
        else:
            self._process_events(events, out)
        return out

    def _process_events(self, events: EventBatch, out: Votes) -> None:
        _, y, X_query, label_counts, row_indices = events[:5]
        n_previous, size = self.n_learned, self.batch_size
        # Without a label delay, a batch is predicted and learned in one step, and prepared once.
        is_delayed = row_indices is None or np.count_nonzero(
            row_indices // size * size - label_counts
        )
        row = 0
        while row < len(X_query):
            start, due = self.n_learned - n_previous, int(label_counts[row])
            if start < due:
                self._learn_rows(events, slice(start, due), None, 0)
            n_rows = min(len(y) - due, len(X_query) - row) // size * size
            if not is_delayed and n_rows and row_indices is not None and row_indices[row] == due:
                self._learn_rows(events, slice(due, due + n_rows), out, row)
                row += n_rows
                continue
            stop = int(label_counts.searchsorted(due, side="right"))
            delays = row_indices[row:stop] - due if is_delayed and row_indices is not None else None
            self._predict(X_query[row:stop], out, row, delays)
            row = stop
        if (start := self.n_learned - n_previous) < len(y):
            self._learn_rows(events, slice(start, None), None, 0)

    def _learn_rows(self, events: EventBatch, rows: slice, out: Votes | None, offset: int) -> None:
        weights = take_weights(events.weights, rows)
        self._learn(events.X_train[rows], events.y[rows], weights, out, offset)

    @abstractmethod
    def _predict(self, X: Matrix, out: Votes, offset: int, delays: RowOffsets | None) -> None:
        """Predict with the current experts. Row i will be learned after `delays[i]` other rows."""

    @abstractmethod
    def _learn(
        self, X: Matrix, y: Targets, weights: Floats | None, out: Votes | None, offset: int
    ) -> None:
        """Learn complete batches. If `out` is given, predict each batch before learning it."""

    def _allocate_votes(self, n_rows: int, n_classes: int = 0) -> Votes:
        classes = np.empty((self.n_variants, n_rows), np.int32)
        classes.fill(NO_PREDICTION)  # `np.full` takes three times as long for one row.
        return Votes(classes, np.zeros((self.n_variants, n_rows, n_classes), np.float32))
