"""The label scheduler: turns batches into "predict row" and "label for row" events."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from tuner.core.arrays import Floats, Matrix, as_read_only
from tuner.core.clock import Arrivals, LabelClock
from tuner.core.delay import Counts, Delay
from tuner.core.label_buffer import LabelBuffer, validate_labels
from tuner.core.row_queue import RowQueue
from tuner.core.stages import EventBatch, Stage
from tuner.core.state import Bind, Dims, Range, Transient, require, stateful

_NO_QUERIES = as_read_only(np.empty(0, np.int64))
# The `label_counts` of a single query, after no label and after one.
_SINGLE_COUNTS = tuple(as_read_only(np.array([count], np.int64)) for count in (0, 1))


@stateful("node")
@dataclass(eq=False)
class Node:
    """A stage that learns `batch_size` rows at a time. Nodes with equal `source` share an input."""

    stage: Annotated[Stage[Any], Bind(n_features="source_widths[source]")]
    source: Annotated[int, Range(0, "len(source_widths)")]
    batch_size: Annotated[int, Range(1, 2**31)] = 1


# Gives a node its input for some rows, and returns its output for them.
type RunNode = Callable[[Node, Matrix], Any]


@stateful("scheduler")
class LabelScheduler:
    """Holds each pending row's inputs, as they were at prediction time, until its label arrives.

    A deployed model is given a row only together with its label, but must learn from what it
    computed for that row at prediction time. So its stages lag by the label delay, and compute
    that again. Queries run on look-ahead copies of the stages, which have learned every label.
    """

    clock: LabelClock
    # The rows whose labels have not been released. They have not passed the clock.
    buffer: LabelBuffer
    # By source, the batch sizes of the nodes that read it.
    batch_sizes: Annotated[list[list[int]], Dims("len(source_widths)")]
    # Each queue ends with the latest labeled row.
    labels: RowQueue
    # None until a weight has been given.
    weights: RowQueue | None
    inputs: Annotated[list[RowQueue], Dims("len(source_widths)")]
    # By node, its look-ahead copy and the number of rows that the copy has learned.
    _lookahead: Transient[dict[Node, tuple[Stage[Any], int]] | None] = None

    def __init__(self, nodes: Sequence[Node], delay: Delay, dtype: type = np.int32) -> None:
        self.clock, self.batch_sizes = LabelClock(delay), get_batch_sizes(nodes)
        self.buffer, self.labels = LabelBuffer(), RowQueue(np.empty(0, dtype))
        self.weights = None
        self.inputs = [RowQueue(np.empty((0, 0), np.float32)) for _ in self.batch_sizes]

    def validate_state(self, sizes: dict[str, Any]) -> None:
        y, n_pending = self.labels.rows, self._count_pending_rows()
        validate_labels(y, sizes["label_dtype"], sizes["n_classes"], "labels")
        require(len(y) == max(n_pending), "labels", f"must have {max(n_pending)} rows")
        if self.weights is not None:
            weights = self.weights.rows
            is_valid = self.weights.has_layout(np.float64, 1) and len(weights) == len(y)
            is_valid = is_valid and bool((np.isfinite(weights) & (weights >= 0)).all())
            require(is_valid, "weights", "must have a finite float64 >= 0 for each label")
        for queue, n_rows, width in zip(
            self.inputs, n_pending, sizes["source_widths"], strict=True
        ):
            require(queue.has_layout(np.float32, 2), "inputs", "must be matrices of float32")
            require(len(queue) == n_rows, "inputs", f"must have {n_rows} rows, not {len(queue)}")
            is_valid = not n_rows or width in (None, queue.rows.shape[1])
            require(is_valid, "inputs", f"must have {width} columns, not {queue.rows.shape[1]}")

    def schedule(self, arrivals: Arrivals, n_classes: int, with_queries: bool = True) -> RunNode:
        """Return the function that takes a node through the rows that the clock has just passed.

        Call it once for each node. Without queries, nodes only learn the labels that arrived.
        """
        n_labeled, n_arrived = self.clock.n_labeled, self.clock.n_arrived
        n_pending = self._count_pending_rows()
        weights, max_pending = None, max(n_pending)
        if arrivals.weights is not None or self.weights is not None:
            weights = self._push_weights(arrivals, max_pending)
        y = as_read_only(self.labels.push(arrivals.y, max_pending))
        rows_by_source: dict[int, Matrix] = {}
        # By batch size: the labels to learn, and the last two fields of the events.
        events_by_size: dict[int, tuple[Any, ...]] = {}

        def run_node(node: Node, X: Matrix) -> Any:
            source, size = node.source, node.batch_size
            if (rows := rows_by_source.get(source)) is None:
                rows = self.inputs[source].push(X[arrivals.labeled], n_pending[source])
                rows.setflags(write=False)  # It is a new view or a copy, so `X` is unaffected.
                rows_by_source[source] = rows
            start, stop = arrivals.n_arrived_before // size * size, n_arrived // size * size
            if not with_queries and start == stop:
                return None
            due = slice(start - n_labeled, stop - n_labeled or None) if start < stop else slice(0)
            if size not in events_by_size:
                events_by_size[size] = y[due], _NO_QUERIES, None
                if with_queries:
                    events_by_size[size] = (
                        y[due],
                        as_read_only(arrivals.label_counts // size * size - start),
                        as_read_only(arrivals.row_indices - start),
                    )
            y_train, label_counts, row_indices = events_by_size[size]
            X_query = as_read_only(X) if with_queries else rows[:0]
            due_weights = None if weights is None else weights[due]
            events = EventBatch(rows[due], y_train, X_query, label_counts, row_indices, due_weights)
            return node.stage.predict_and_update(events, n_classes)

        return run_node

    def schedule_query(self, n_rows: int, n_labels: int, n_classes: int) -> RunNode:
        """Return the function that predicts with the first `n_labels` labels, and is pure."""
        label_counts = _repeat_count(0, n_rows)
        n_arrived, no_labels = self.clock.n_arrived, self.labels.get_rows(slice(0))

        def run_node(node: Node, X: Matrix) -> Any:
            X, size = as_read_only(X), node.batch_size
            if n_labels // size > n_arrived // size:
                return self._query_ahead(node, X, n_labels // size * size, n_classes)
            events = EventBatch(X[:0], no_labels, X, label_counts)
            return node.stage.predict_and_update(events, n_classes)

        return run_node

    def _push_weights(self, arrivals: Arrivals, n_retained: int) -> Floats:
        if self.weights is None:
            self.weights = RowQueue(np.ones(len(self.labels)))
        weights = np.ones(len(arrivals.y)) if arrivals.weights is None else arrivals.weights
        return as_read_only(self.weights.push(weights, n_retained))

    def _count_pending_rows(self) -> list[int]:
        """Return, by source, how many labeled rows some node has yet to learn."""
        n_arrived = self.clock.n_arrived
        n_delayed = self.clock.n_labeled - n_arrived
        return [n_delayed + max(map(n_arrived.__mod__, sizes)) for sizes in self.batch_sizes]

    def _query_ahead(self, node: Node, X_query: Matrix, stop: int, n_classes: int) -> Any:
        """Predict with a copy of the node's stage that has learned the first `stop` labels."""
        n_learned = self.clock.n_arrived // node.batch_size * node.batch_size
        self._lookahead = self._lookahead or {}
        # Removed while it learns, so that a failure discards it.
        stage, start = self._lookahead.pop(node, (node.stage, -1))
        if not n_learned <= start <= stop:
            shared = {id(part): part for part in node.stage.shared}
            stage, start = deepcopy(node.stage, shared), n_learned
        n_labeled = self.clock.n_labeled
        rows = slice(start - n_labeled, stop - n_labeled or None) if start < stop else slice(0)
        X = self.inputs[node.source].get_rows(rows) if start < stop else X_query[:0]
        y = self.labels.get_rows(rows)
        weights = None if self.weights is None else self.weights.get_rows(rows)
        events = EventBatch(X, y, X_query, _repeat_count(stop - start, len(X_query)), None, weights)
        output = stage.predict_and_update(events, n_classes)
        self._lookahead[node] = stage, stop
        return output


def _repeat_count(count: int, n_rows: int) -> Counts:
    if n_rows == 1 and count < len(_SINGLE_COUNTS):
        return _SINGLE_COUNTS[count]
    return as_read_only(np.full(n_rows, count, np.int64))


def get_batch_sizes(nodes: Sequence[Node]) -> list[list[int]]:
    """Return, by source, the distinct batch sizes of the nodes that read it."""
    sources = range(1 + max(node.source for node in nodes))
    return [sorted({node.batch_size for node in nodes if node.source == i}) for i in sources]
