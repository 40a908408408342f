"""The k-NN stage: its ring buffer, and the kernel that interleaves learning and prediction."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Floats, Loss, Matrix, as_read_only
from tuner.core.stages import EventBatch
from tuner.core.state import (
    Dims,
    Range,
    require,
    stateful,
)
from tuner.kernels.compilation import compiled
from tuner.learners.base import Targets
from tuner.learners.knn.distances import BLOCK, LABEL, WEIGHT, compute_distances
from tuner.learners.knn.metric import WEIGHTS, build_metric, compute_gradients, update_metric
from tuner.learners.knn.voting import compute_votes
from tuner.learners.networks.layout import allocate_aligned, copy_aligned
from tuner.learners.robust_scaling import LINEAR_RANGE, scale_row
from tuner.learners.rowwise import Probabilities, RowwiseModel, get_kernel_events
from tuner.learners.weights import MIN_STORED_WEIGHT

_QUERY_BATCH_SIZE = 16
_MAX_ROWS = 2**23  # Voting stores ring positions as float32, which is exact up to twice this.


@stateful("knn")
class KNNModel(RowwiseModel):
    """Each variant is a (window, k). The metric does not depend on them, so they share it.

    A training row is compared with the `metric_window` rows that end `metric_delay` rows before it,
    since under a label delay those are the newest rows available to a prediction. With
    `metric_delay=None` the rows are unordered, and the distance ignores their age.
    """

    # The (window, k, output index) of each variant, by ascending window.
    _variants: Annotated[NDArray[np.int64], Dims("_n_variants", 3), Range(0, _MAX_ROWS)]
    _is_squared: bool
    _uses_age: bool
    _learning_rate: float
    _metric_window: Annotated[int, Range(1, _MAX_ROWS)]
    _metric_delay: Annotated[int, Range(0, _MAX_ROWS)]
    _ring: Annotated[Matrix, Dims(None, None, BLOCK)]
    _metric: Annotated[Matrix, Dims(4, None)]
    _class_weights: Annotated[Floats, Dims(None)]
    _n_rows: Annotated[int, Range(0, 2**62)]

    def __init__(
        self,
        loss: Loss,
        variants: Sequence[tuple[int, int]],
        is_squared: bool,
        learning_rate: float,
        metric_window: int,
        metric_delay: int | None,
    ) -> None:
        super().__init__(loss, len(variants))
        by_window = sorted((*variant, index) for index, variant in enumerate(variants))
        self._variants = np.array(by_window, np.int64)
        self._is_squared, self._uses_age, self._metric_delay = (
            is_squared,
            metric_delay is not None,
            metric_delay or 0,
        )
        self._learning_rate, self._metric_window = learning_rate, metric_window
        self._reset(0, np.empty(0, np.int32))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._ring = copy_aligned(self._ring)

    def validate_state(self, sizes: Mapping[str, int]) -> None:
        super().validate_state(sizes)
        windows, ks, indices = self._variants.T
        is_valid = windows[0] > 0 and (np.diff(windows) >= 0).all() and (ks > 0).all()
        require(is_valid, "_variants", "must have positive k and positive, ascending windows")
        require((indices < self._n_variants).all(), "_variants", "must have indices < n_variants")
        require(self._n_hashed == 0, "_n_hashed", "must be 0")
        n_columns = 0 if self._scaling is None else self._scaling.shape[1]
        shape = build_metric(n_columns).shape
        require(self._metric.shape == shape, "_metric", f"must have shape {shape}")
        require(self._ring.shape[1] == n_columns + 2, "_ring", "must match the width of _scaling")
        n_stored = min(self._n_rows, self._capacity)
        require(len(self._ring) * BLOCK >= n_stored, "_ring", f"must hold {n_stored} rows")
        labels = self._ring[:, LABEL]
        is_valid = self.is_regression or ((labels >= 0) & (labels < len(self._class_weights))).all()
        require(is_valid, "_ring", "must have labels that index _class_weights")

    @property
    def _capacity(self) -> int:
        """The number of rows that the ring must retain."""
        n_metric_rows = self._metric_window + self._metric_delay if self._learning_rate else 0
        return max(int(self._variants[-1, 0]), n_metric_rows)

    def _reset(self, n_columns: int, y: Targets) -> None:
        self._ring = np.zeros((0, n_columns + 2, BLOCK), np.float32)
        self._metric = build_metric(n_columns)
        self._class_weights = np.zeros(0)
        self._n_rows = 0

    def _process_events(self, events: EventBatch, out: Probabilities, offset: int) -> None:
        n_rows = self._n_rows + len(events.y)
        if len(events.y) and len(self._ring) * BLOCK < min(n_rows, self._capacity):
            self._grow_ring(n_rows)
        if len(self._class_weights) < self.n_known_classes:
            n_new = self.n_known_classes - len(self._class_weights)
            self._class_weights = np.pad(self._class_weights, (0, n_new))
        _process_events(
            self._ring,
            self._n_rows,
            self._metric,
            self._class_weights,
            self._scaling,
            _compute_log_ages(len(self._ring).bit_length(), self._metric_delay),
            self._variants,
            self.is_regression,
            self._is_absolute,
            self._is_squared,
            self._uses_age,
            self._learning_rate,
            self._metric_window,
            self._metric_delay,
            *get_kernel_events(events),
            out,
            offset,
        )
        self._n_rows = n_rows

    def _grow_ring(self, n_rows: int) -> None:
        """The ring reaches its capacity before it first wraps, so no row has to move."""
        old = self._ring
        size = min(max(n_rows, 2 * len(old) * BLOCK), self._capacity)
        self._ring = allocate_aligned(-(-size // BLOCK), *old.shape[1:])
        self._ring[: len(old)] = old


@lru_cache(maxsize=32)
def _compute_log_ages(n_bits: int, metric_delay: int) -> Matrix:
    """Return log ages for fewer than 2**n_bits blocks, oldest first, and a block of padding."""
    ages = np.arange(BLOCK << n_bits, -BLOCK, -1).clip(min=1)
    return as_read_only(np.log(ages + metric_delay).astype(np.float32))


@compiled(error_model="numpy")
def _process_events(
    ring: Matrix,
    n_previous: int,
    metric: Matrix,
    class_weights: Floats,
    scaling: Matrix,
    log_ages: Matrix,
    variants: NDArray[np.int64],
    is_regression: bool,
    is_absolute: bool,
    is_squared: bool,
    uses_age: bool,
    learning_rate: float,
    metric_window: int,
    metric_delay: int,
    X_train: Matrix,
    y: Matrix,
    X_query: Matrix,
    label_counts: NDArray[np.int64],
    weights: Floats,
    out: Probabilities,
    offset: int,
) -> None:
    n_columns, query_batch_size = scaling.shape[1], max(1, min(len(X_query), _QUERY_BATCH_SIZE))
    max_k = 1
    for variant in range(len(variants)):
        max_k = max(max_k, variants[variant, 1])
    queries = np.empty((query_batch_size, n_columns), np.float32)
    distances = np.empty((query_batch_size, (len(ring) + 2) * BLOCK), np.float32)
    nearest = np.empty((4, max_k), np.float32)
    near_blocks = np.empty((2, len(ring) + 1), np.int64)
    columns, values = np.empty(n_columns, np.int32), np.empty(n_columns, np.float32)

    zero: Any = np.int64(0)  # A literal would compile each callee twice.
    n_learned = n_predicted = zero
    while n_learned < len(y) or n_predicted < len(X_query):
        n_rows, n_queries = n_previous + n_learned, zero
        while n_queries < min(query_batch_size, len(X_query) - n_predicted):
            if label_counts[n_predicted + n_queries] > n_learned:
                break
            n_queries += 1
        is_training = n_queries == 0
        X, row = (X_train, n_learned) if is_training else (X_query, n_predicted)
        for query in range(max(n_queries, 1)):
            for column in range(n_columns):
                queries[query, column] = 0
            count = scale_row(scaling, X, row + query, is_training, LINEAR_RANGE, columns, values)
            for entry in range(count):
                queries[query, columns[entry]] = values[entry]

        if not is_training:
            start = max(0, n_rows - variants[-1, 0])
            compute_distances(
                ring,
                start,
                n_rows,
                queries,
                n_queries,
                metric[WEIGHTS],
                log_ages,
                is_squared,
                distances,
            )
            for query in range(n_queries):
                query_distances, out_row = distances[query], offset + n_predicted + query
                compute_votes(
                    ring,
                    start,
                    n_rows,
                    query_distances,
                    variants,
                    class_weights,
                    is_regression,
                    is_absolute,
                    nearest,
                    out,
                    out_row,
                )
            n_predicted += n_queries
            continue

        target, weight = y[row], max(weights[row], MIN_STORED_WEIGHT) if len(weights) else 1.0
        if learning_rate and n_rows > metric_delay:
            start, stop = max(0, n_rows - metric_delay - metric_window), n_rows - metric_delay
            compute_gradients(
                metric,
                ring,
                start,
                stop,
                queries,
                target,
                is_regression,
                is_absolute,
                log_ages,
                is_squared,
                distances,
                near_blocks,
            )
            update_metric(metric, n_columns, stop, learning_rate * weight, uses_age)
        block, lane = n_rows // BLOCK % len(ring), n_rows % BLOCK
        for column in range(n_columns):
            ring[block, column, lane] = queries[0, column]
        ring[block, LABEL, lane], ring[block, WEIGHT, lane] = target, weight
        class_weights[0 if is_regression else int(target)] += weight
        n_learned += 1
