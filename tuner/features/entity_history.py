"""Point-in-time aggregates, lags and ratings of each entity, from the labels that have arrived."""

from collections.abc import Mapping, Sequence
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Floats, Matrix, as_read_only
from tuner.core.stages import EventBatch, Stage
from tuner.core.state import Dims, Range, require, stateful
from tuner.datasets.schema.entities import MAX_NUMBERS
from tuner.features import entity_kernels as kernels
from tuner.features.entity_kernels import (
    COLUMN,
    IS_SERIES,
    N_NUMBERS,
    OFFSET,
    OPPONENT,
    process_events,
)
from tuner.features.hash_table import HashTable
from tuner.features.layout import KEY_WIDTH, FeatureBlock, validate_width
from tuner.features.target_history import MAX_BASELINE_PERIOD
from tuner.features.target_scaling import NO_WEIGHTS, TargetScaler, apply_log

# Over all entities and combinations, and over all series' time bins.
MAX_ENTITY_COUNT, MAX_BIN_COUNT = 2**19, 2**20
_MAX_CLASS_COLUMNS = 6
_NO_MOMENTS = np.empty((2, 0))


@stateful("entity-history")
class EntityHistory(Stage[Matrix]):
    """Appends the features of all rows together, and then those of each entity in `blocks`.

    Two classes are one target. More are one target each, and class c counts as c % `n_targets`.
    Every feature is 0 until a label has arrived.
    """

    _n_features: Annotated[int, Range("n_features", "n_features + 1")]
    _n_targets: Annotated[int, Range(1, _MAX_CLASS_COLUMNS + 1)]
    _slots: Annotated[NDArray[np.int64], Dims("n_slots", OFFSET + 1), Range(0, 2**15)]
    _time_column: Annotated[int, Range(-1, "n_features - 1")]  # -1 if there is none.
    # For each half-life, its reciprocal in learned rows.
    _decays: Annotated[Floats, Dims(kernels.N_HALF_LIVES), Range(0)]
    # Both in seconds.
    _periods: Annotated[NDArray[np.int64], Dims(None), Range(1, 2**40)]
    _time_step: Annotated[int, Range(1, 2**40)]
    _scaler: TargetScaler | None
    _is_log: bool
    _entities: HashTable
    _bins: HashTable
    # For each slot's numbers: the count and the mean of their absolute deviations.
    _spreads: Annotated[Floats, Dims("n_slots", MAX_NUMBERS, 2)]

    def __init__(
        self,
        blocks: Sequence[FeatureBlock],
        n_features: int,
        n_classes: int = 2,
        half_life: float = np.inf,
        transform: str | None = None,
        periods: Sequence[int] = (),
        time_step: int = 1,
    ) -> None:
        """`transform` is that of a numeric target, and None for classes, which have no periods."""
        self._scaler, self._is_log = TargetScaler() if transform else None, transform == "log"
        self._n_features = n_features
        self._n_targets = 1 if transform or n_classes == 2 else min(n_classes, _MAX_CLASS_COLUMNS)
        self._time_column = next((block.start for block in blocks if block.kind == "time"), -1)
        self._decays = kernels.HALF_LIFE_RATIO ** np.arange(kernels.N_HALF_LIVES) / half_life
        self._periods, self._time_step = np.array(sorted(periods), np.int64), time_step
        self._slots = _build_slots(blocks, transform is not None)
        self._slots[:, OFFSET] = self._compute_offsets()[:-1]
        self._entities = HashTable(self._count_entry_fields(), MAX_ENTITY_COUNT)
        self._bins = HashTable(kernels.BIN_WIDTH, MAX_BIN_COUNT)
        self._spreads = np.zeros((len(self._slots), MAX_NUMBERS, 2))

    def validate_state(self, sizes: Mapping[str, int]) -> None:
        slots = self._slots
        is_valid = (
            (slots[:, N_NUMBERS] <= MAX_NUMBERS)
            & (slots[:, COLUMN] + KEY_WIDTH + slots[:, N_NUMBERS] <= self._n_features)
            & (slots[:, IS_SERIES] <= 1)
            & (slots[:, OPPONENT] < len(slots))
            & (slots[:, OFFSET] == self._compute_offsets()[:-1])
        )
        require(len(slots) and is_valid.all(), "_slots", "must index the input and the output")
        widths = {"_entities": self._count_entry_fields(), "_bins": kernels.BIN_WIDTH}
        for name, width in widths.items():
            table: HashTable = getattr(self, name)
            is_sized = table.width == width and table.max_entries > len(slots)
            require(is_sized, name, f"must have {width} columns, and room for a row's keys")

    @property
    def n_added_columns(self) -> int:
        return int(self._compute_offsets()[-1])

    def find_baseline_columns(self) -> tuple[int, ...]:
        """Return the added columns whose sum forecasts a numeric series, if there is one.

        They are its level, and its seasonal residual for the longest period up to a week, or else
        for the shortest.
        """
        (series,) = self._slots[:, IS_SERIES].nonzero()
        if not len(series):
            return ()
        slot = self._slots[series[0]]
        level = int(slot[OFFSET]) + kernels.N_ACTIVITY_FEATURES
        if not len(self._periods):
            return (level,)
        n_periods = max(1, int(np.count_nonzero(self._periods <= MAX_BASELINE_PERIOD)))
        first_lag = level + kernels.N_TARGET_FEATURES + int(slot[N_NUMBERS])
        return level, first_lag + n_periods * kernels.N_PERIOD_FEATURES - 1

    def get_output_width(self, n_features: int) -> int:
        return n_features + self.n_added_columns

    def predict_and_update(self, events: EventBatch, n_classes: int) -> Matrix:
        X_train, y, X_query, label_counts, _, weights = events
        validate_width(self._n_features, X_train, X_query)
        if self._scaler:
            y = apply_log(y) if self._is_log else y
            targets, moments = y[:, None], np.array(self._scaler.update(y, weights))
        else:
            width = max(2, self._n_targets)
            targets = y[:, None] % width == np.arange(width - self._n_targets, width)
            moments = _NO_MOMENTS
        targets = as_read_only(np.ascontiguousarray(targets, np.float64))
        out = np.zeros((len(X_query), self.get_output_width(self._n_features)), np.float32)
        n_learned = n_predicted = 0
        while True:
            n_learned, n_predicted = process_events(
                self._entities.arrays,
                self._bins.arrays,
                self._spreads,
                self._slots,
                self._time_column,
                self._decays,
                self._periods,
                self._time_step,
                self._scaler is not None,
                X_train,
                targets,
                NO_WEIGHTS if weights is None else weights,
                X_query,
                label_counts,
                moments,
                n_learned,
                n_predicted,
                out,
            )
            if n_learned == len(y):
                return out
            self._entities.reserve(len(self._slots))
            self._bins.reserve(int(self._slots[:, IS_SERIES].sum()))

    def _count_entry_fields(self) -> int:
        return kernels.TARGETS + self._n_targets * kernels.TARGET_WIDTH + len(self._periods)

    def _compute_offsets(self) -> NDArray[np.int64]:
        """Return each slot's first added column, and then the number of added columns."""
        slots = self._slots
        per_target = kernels.N_TARGET_FEATURES + kernels.N_RATING_FEATURES * (
            slots[:, OPPONENT] > 0
        )
        seasonal = slots[:, IS_SERIES] * kernels.N_PERIOD_FEATURES * len(self._periods)
        widths = kernels.N_ACTIVITY_FEATURES + self._n_targets * per_target + slots[:, N_NUMBERS]
        return np.append(0, np.cumsum(widths + seasonal))


def compile_entity_history() -> None:
    """Load or compile the kernels, which serve both tasks, so that timings exclude compilation."""
    X, y = as_read_only(np.zeros((1, KEY_WIDTH), np.float32)), as_read_only(np.zeros(1, np.int32))
    stage = EntityHistory([FeatureBlock("entities", "entity", 0, KEY_WIDTH)], KEY_WIDTH)
    stage.predict_and_update(EventBatch(X, y, X, as_read_only(np.zeros(1, np.int64))), 2)


def _build_slots(blocks: Sequence[FeatureBlock], is_numeric: bool) -> NDArray[np.int64]:
    """Return the slots without their offsets. The keys of one block share a namespace."""
    slots = [(0, 0, 0, False, 0, 0)]
    for block in blocks:
        namespace, width = len(slots), block.stop - block.start
        if block.kind in ("entity", "series"):
            is_series = block.kind == "series" and is_numeric
            slots.append((block.start, namespace, width - KEY_WIDTH, is_series, 0, 0))
        elif block.kind == "roles":
            columns = range(block.start, block.stop, KEY_WIDTH)
            opponents = (namespace + 1, namespace) if len(columns) == 2 else (0,) * len(columns)
            for column, opponent in zip(columns, opponents, strict=True):
                slots.append((column, namespace, 0, False, opponent, 0))
    return np.array(slots, np.int64)
