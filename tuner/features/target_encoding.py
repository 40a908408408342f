"""Online target encoding of hashed features."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Codes, Floats, Matrix
from tuner.core.stages import EventBatch
from tuner.core.state import (
    Dims,
    Range,
    Transient,
    get_state,
    require,
    stateful,
)
from tuner.features.hash_table import build_index, find_slot
from tuner.features.layout import N_BUCKETS, FeatureBlock
from tuner.features.target_scaling import NO_WEIGHTS, TargetScaler, apply_log
from tuner.kernels.compilation import compiled

_KEY, _VALUES, _WORDS = range(3)
_KINDS = {"key": _KEY, "values": _VALUES, "words": _WORDS}
_INITIAL_CAPACITY = 256
# The maximum weight of the prior, in rows, however rare a class is.
_MAX_PRIOR_WEIGHT = 100.0
# The weight of the overall mean of a numeric target, in rows.
_MEAN_PRIOR_WEIGHT = 4.0
# Brings a log count to the scale of a standardized feature.
_COUNT_SCALE = 0.25


@stateful("target-encoder")
class TargetEncoder:
    """Encodes each hashed value as its smoothed log odds minus the log odds over all rows.

    Two classes take one column. More take `width` columns, and class c uses column c % width. A
    "values" block adds its log count. A "words" block gives the normalized sum over its words, and
    the value of largest magnitude. Counts halve every `half_life` learned rows.

    A numeric target, which has a `transform`, is encoded as its smoothed standardized mean minus
    the overall mean. Its two counts are the sum of weights and the weighted sum of labels.
    """

    n_columns: int
    # For each block: its start and stop in the input, its kind, and its offset in the output.
    _blocks: Annotated[NDArray[np.int64], Dims(None, 4), Range(0)]
    _decay: Annotated[float, Range(0)]
    # For each entry: the count of each class, then the row at which the counts were last decayed.
    # Entry 0 covers all rows.
    _counts: Annotated[Floats, Dims("_n_entries", None)]
    _keys: Annotated[NDArray[np.int64], Dims("_n_entries")]
    _n_entries: Annotated[int, Range(1)]
    _scaler: TargetScaler | None
    _is_log: bool
    _index: Transient[Codes]

    def __init__(
        self,
        blocks: Sequence[FeatureBlock],
        width: int,
        half_life: float,
        transform: str | None = None,
    ) -> None:
        self._scaler, self._is_log = TargetScaler() if transform else None, transform == "log"
        width = 2 if transform else width
        self._blocks = np.array([(b.start, b.stop, _KINDS[b.kind], 0) for b in blocks], np.int64)
        *self._blocks[:, 3], self.n_columns = _compute_offsets(self._blocks[:, 2], width)
        self._decay = 0.0 if np.isinf(half_life) else 1 / half_life
        self._counts = np.zeros((1, width + 1))
        self._keys = np.zeros(1, np.int64)
        self._n_entries = 1
        self._resize(_INITIAL_CAPACITY)

    def __getstate__(self) -> dict[str, Any]:
        used = {"_counts": self._counts[: self._n_entries], "_keys": self._keys[: self._n_entries]}
        return get_state(self) | used

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _blocks=state["_blocks"].copy())
        self._resize(self._n_entries + _INITIAL_CAPACITY)

    def validate_state(self, sizes: Mapping[str, int]) -> None:
        starts, stops, kinds, offsets = self._blocks.T
        width = self._counts.shape[1] - 1
        require(width >= 2, "_counts", "must have at least 3 columns")
        require(width == 2 or not self._scaler, "_counts", "must have 3 columns under regression")
        is_valid = (starts <= stops) & (stops <= sizes.get("n_features", stops)) & (kinds <= _WORDS)
        require(is_valid.all(), "_blocks", "must have known kinds and columns below n_features")
        expected = _compute_offsets(kinds, width)
        require([*offsets, self.n_columns] == expected, "_blocks", f"must have offsets {expected}")

    def predict_and_update(self, events: EventBatch, out: Matrix, first_column: int) -> None:
        """Write the query rows' features to `out`, starting at `first_column`."""
        n_learned = n_predicted = 0
        X_train, y, X_query, label_counts, _, weights = events
        if self._scaler:
            y = apply_log(y) if self._is_log else y
            y = self._scaler.update(y, weights).standardize_labels(y)
        while True:
            table = self._index, self._keys, self._counts, self._n_entries
            n_learned, n_predicted, self._n_entries = _process_events(
                *table,
                self._blocks,
                self._decay,
                self._scaler is not None,
                X_train,
                y,
                NO_WEIGHTS if weights is None else weights,
                X_query,
                label_counts,
                n_learned,
                n_predicted,
                out,
                first_column,
            )
            if n_learned == len(events.y):
                return
            self._resize(2 * len(self._keys) + events.X_train.shape[1])

    def _resize(self, capacity: int) -> None:
        n_used = self._n_entries
        self._keys = np.pad(self._keys[:n_used], (0, capacity - n_used))
        self._counts = np.pad(self._counts[:n_used], ((0, capacity - n_used), (0, 0)))
        self._index = build_index(self._keys, n_used)


def _compute_offsets(kinds: NDArray[np.int64], width: int) -> list[int]:
    """Return the first output column of each block, then the total number of output columns."""
    n_rates = 1 if width == 2 else width
    widths = {_KEY: n_rates, _VALUES: n_rates + 1, _WORDS: 2 * n_rates}
    return [*accumulate((widths[kind] for kind in kinds.tolist()), initial=0)]


@compiled(error_model="numpy")
def _process_events(
    index: Codes,
    keys: NDArray[np.int64],
    counts: Floats,
    n_entries: int,
    blocks: Any,
    decay: float,
    is_numeric: bool,
    X_train: Matrix,
    y: NDArray[Any],
    weights: Floats,
    X_query: Matrix,
    label_counts: Any,
    n_learned: int,
    n_predicted: int,
    out: Matrix,
    first_column: int,
) -> tuple[int, int, int]:
    """Resume at the given rows, and run until all are processed or the table is full.

    Return the new `n_learned`, `n_predicted` and `n_entries`.
    """
    width, n_hashed = counts.shape[1] - 1, 0
    for block in range(len(blocks)):
        stop = blocks[block, 1]
        if (len(y) and X_train.shape[1] < stop) or (len(X_query) and X_query.shape[1] < stop):
            raise ValueError("X lacks the hashed columns of the target encoder.")
        n_hashed += stop - blocks[block, 0]
    while True:
        while n_predicted < len(X_query) and label_counts[n_predicted] <= n_learned:
            _encode_row(
                index,
                keys,
                counts,
                blocks,
                decay,
                is_numeric,
                X_query[n_predicted],
                out[n_predicted, first_column:],
            )
            n_predicted += 1
        if n_learned == len(y) or n_entries + n_hashed > len(keys):
            return n_learned, n_predicted, n_entries
        now, weight = counts[0, width] + 1, weights[n_learned] if len(weights) else 1.0
        if not weight:
            n_learned += 1
            continue
        label = 0 if is_numeric else int(y[n_learned]) % width
        value = weight * y[n_learned] if is_numeric else 0.0
        _add_label(counts[0], label, weight, value, now, decay)
        for block in range(len(blocks)):
            for column in range(blocks[block, 0], blocks[block, 1]):
                if X_train[n_learned, column]:
                    key = block * N_BUCKETS + int(X_train[n_learned, column])
                    slot = find_slot(index, keys, key)
                    if not index[slot]:
                        index[slot], keys[n_entries] = n_entries, key
                        n_entries += 1
                    _add_label(counts[index[slot]], label, weight, value, now, decay)
        n_learned += 1


@compiled(inline="always")
def _add_label(
    entry: Floats, label: int, weight: float, value: float, now: float, decay: float
) -> None:
    decay_factor = np.exp2((entry[-1] - now) * decay)
    for other in range(len(entry) - 1):
        entry[other] *= decay_factor
    entry[label] += weight
    entry[1] += value
    entry[-1] = now


@compiled(error_model="numpy")
def _encode_row(
    index: Codes,
    keys: Any,
    counts: Floats,
    blocks: Any,
    decay: float,
    is_numeric: bool,
    row: Any,
    out: Any,
) -> None:
    width = counts.shape[1] - 1
    first_class, n_rows = int(width == 2), counts[0, :width].sum()
    n_rates = width - first_class
    for block in range(len(blocks)):
        start, stop, kind, offset = blocks[block]
        n_words = 0
        for column in range(start, stop):
            if not row[column]:
                break
            n_words += 1
            entry = index[find_slot(index, keys, block * N_BUCKETS + int(row[column]))]
            if not entry:
                continue
            decay_factor = np.exp2((counts[entry, width] - counts[0, width]) * decay)
            total = decay_factor * counts[entry, : 1 if is_numeric else width].sum()
            if kind == _VALUES:
                out[offset + n_rates] = _COUNT_SCALE * np.log1p(total)
            for i in range(n_rates):
                count = decay_factor * counts[entry, first_class + i]
                if is_numeric:
                    mean = counts[0, 1] / counts[0, 0]
                    effect = (count - total * mean) / (total + _MEAN_PRIOR_WEIGHT)
                else:
                    prior = (counts[0, first_class + i] + 0.5) / (n_rows + 1)
                    # This weight assumes that the values' log odds have unit variance.
                    weight = min(1 / (prior * (1 - prior)), _MAX_PRIOR_WEIGHT)
                    rate = (count + weight * prior) / (total + weight)
                    effect = np.log(rate * (1 - prior) / (prior * (1 - rate)))
                out[offset + i] += effect
                if kind == _WORDS and abs(effect) > abs(out[offset + n_rates + i]):
                    out[offset + n_rates + i] = effect
        if n_words > 1:
            for i in range(n_rates):
                out[offset + i] /= np.sqrt(n_words)
