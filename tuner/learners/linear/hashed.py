"""The weights of hashed features: one record per bucket seen in training, in a hash table.

A record holds the key (the bucket number), the variance of its weights, and `_N_ENTRIES` pairs of a
weight and its class. Entry i initially belongs to class i. With more classes than entries, a label
that the record lacks replaces its lowest weight, so memory does not grow with the number of
classes. A class is stored minus its entry's index, so unused entries are all zeros.

Each hashed column has a gain, learned by AdaGrad, that multiplies its weights. The gain of an
uninformative column, such as ids that occur once, decays.
"""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Floats, Matrix
from tuner.core.state import (
    Dims,
    Transient,
    require,
    stateful,
)
from tuner.features.layout import N_BUCKETS
from tuner.kernels.compilation import compiled, inlined

_N_ENTRIES = 8
_PRIOR_VARIANCE = 0.1
_KEY, _VARIANCE, _ENTRIES = range(3)
_RECORD_SIZE = _ENTRIES + 2 * _N_ENTRIES
# The rows of `gains`.
_GAIN, _SQUARED_GRADIENTS = range(2)
_GAIN_STEP, _INITIAL_SQUARES, _MAX_GAIN = 0.15, 0.04, 20.0
_HASH_MULTIPLIER = 0x9E3779B1  # Odd, so that consecutive keys map to distant slots.


@stateful("linear.hashed-weights")
class HashedWeights:
    """Record 0 is never used, so 0 in `index` marks an empty slot."""

    gains: Annotated[Floats, Dims(2, None)]
    # Saved without the unused records and the trailing columns of zeros.
    records: Annotated[Matrix, Dims(None, None)]
    n_records: Transient[int]
    index: Transient[NDArray[np.int32]]

    def __init__(self, n_columns: int) -> None:
        self.gains = np.array([[1.0] * n_columns, [_INITIAL_SQUARES] * n_columns])
        self.n_records = 1
        self._allocate(np.zeros((1, 1), np.float32), 1)

    def reserve(self, n_rows: int) -> None:
        n_required = min(self.n_records + n_rows * self.gains.shape[1], N_BUCKETS + 1)
        if n_required > len(self.records):
            capacity = min(max(n_required, 2 * len(self.records)), N_BUCKETS + 1)
            self._allocate(self.records[: self.n_records], capacity)

    def __getstate__(self) -> dict[str, Any]:
        used = self.records[: self.n_records]
        width = 1 + np.flatnonzero(used.any(axis=0)).max(initial=0)
        return {"gains": self.gains, "records": used[:, :width].copy()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.gains, self.n_records = state["gains"].copy(), len(state["records"])
        self._allocate(state["records"], self.n_records)

    def validate_state(self, sizes: Mapping[str, int]) -> None:
        n_records, width = self.records.shape
        is_valid = 0 < n_records <= N_BUCKETS + 1 and width <= _RECORD_SIZE
        require(is_valid, "records", f"must have 1 to N_BUCKETS + 1 rows of {_RECORD_SIZE} at most")
        offsets = self.records[:, _ENTRIES + 1 :: 2]
        labels = offsets + np.arange(offsets.shape[1])
        is_valid = ((labels >= 0) & (labels < sizes["n_outputs"]) & (labels % 1 == 0)).all()
        require(is_valid, "records", f"must have class codes below {sizes['n_outputs']}")

    def _allocate(self, records: Matrix, capacity: int) -> None:
        self.records = np.zeros((capacity, _RECORD_SIZE), np.float32)
        self.records[: len(records), : records.shape[1]] = records
        self.index = np.zeros(2 << capacity.bit_length(), np.int32)
        if len(records) > 1:
            _fill_index(self.records, len(records), self.index)


@inlined
def _find_slot(records: Matrix, index: NDArray[np.int32], key: np.float32) -> int:
    """Return the slot of `key` in `index`, or the empty slot where it belongs."""
    mask = len(index) - 1
    slot = int(key) * _HASH_MULTIPLIER & mask
    while index[slot] and records[index[slot], _KEY] != key:
        slot = slot + 1 & mask
    return slot


@compiled()
def _fill_index(records: Matrix, n_records: int, index: NDArray[np.int32]) -> None:
    for record in range(1, n_records):
        index[_find_slot(records, index, records[record, _KEY])] = record


@compiled(error_model="numpy")
def add_hashed_scores(
    records: Matrix, index: NDArray[np.int32], gains: Floats, keys: Matrix, scores: Matrix
) -> float:
    """Add the weights of `keys` to `scores`, and return the variance of that contribution."""
    variance = 0.0
    for column in range(len(keys)):
        if keys[column]:
            gain, record = gains[_GAIN, column], index[_find_slot(records, index, keys[column])]
            variance += gain * gain * (records[record, _VARIANCE] if record else _PRIOR_VARIANCE)
            for entry in range(_N_ENTRIES):
                label = entry + np.int64(records[record, _ENTRIES + 2 * entry + 1])
                scores[label] += gain * records[record, _ENTRIES + 2 * entry]
    return variance


@compiled(error_model="numpy")
def update_hashed_weights(
    records: Matrix,
    index: NDArray[np.int32],
    n_records: int,
    gains: Floats,
    keys: Matrix,
    label: int,
    steps: Matrix,
    shrinkage: float,
    drift: float,
) -> int:
    """Update the weights of `keys` by each class's `steps`, and return the new `n_records`."""
    for column in range(len(keys)):
        if not keys[column]:
            continue
        slot = _find_slot(records, index, keys[column])
        if not index[slot]:
            if n_records == len(records):  # Only a key above N_BUCKETS can find the table full.
                continue
            index[slot] = n_records
            records[n_records, _KEY], records[n_records, _VARIANCE] = keys[column], _PRIOR_VARIANCE
            n_records += 1
        record, gain = records[index[slot]], gains[_GAIN, column]
        _ensure_entry(record, label)
        cross_covariance, gradient = gain * record[_VARIANCE], 0.0
        for entry in range(_N_ENTRIES):
            position = _ENTRIES + 2 * entry
            step = steps[entry + np.int64(record[position + 1])]
            gradient += step * gain * record[position]
            record[position] += step * cross_covariance
        variance = record[_VARIANCE] - shrinkage * cross_covariance * cross_covariance
        record[_VARIANCE] = min(max(variance, 0.0) + drift, _PRIOR_VARIANCE)
        gains[_SQUARED_GRADIENTS, column] += gradient * gradient
        gain *= np.exp(_GAIN_STEP * gradient / np.sqrt(gains[_SQUARED_GRADIENTS, column]))
        gains[_GAIN, column] = min(max(gain, 1 / _MAX_GAIN), _MAX_GAIN)
    return n_records


@inlined
def _ensure_entry(record: Matrix, label: int) -> None:
    lowest = 0
    for entry in range(_N_ENTRIES):
        if entry + record[_ENTRIES + 2 * entry + 1] == label:
            return
        if record[_ENTRIES + 2 * entry] < record[_ENTRIES + 2 * lowest]:
            lowest = entry
    record[_ENTRIES + 2 * lowest], record[_ENTRIES + 2 * lowest + 1] = 0, label - lowest
