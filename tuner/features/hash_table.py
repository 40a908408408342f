"""An open-addressing hash table for kernels, with least-recently-updated eviction."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Codes, Floats
from tuner.core.state import Dims, Range, Transient, require, stateful
from tuner.kernels.compilation import compiled, inlined

type Keys = NDArray[np.int64]
# The index, the keys, the values, and an array that holds the number of entries.
type TableArrays = tuple[Codes, Keys, Floats, Keys]

# The column of the values that holds the time of an entry's latest update.
UPDATE_TIME = 0
_MIN_FREE_ENTRIES = 256


@stateful("hash-table")
class HashTable:
    """Maps integer keys to rows of `width` floats. Entry 0 is all zeros, for absent keys."""

    _keys: Annotated[NDArray[np.int64], Dims("n_entries")]
    _values: Annotated[Floats, Dims("n_entries", None)]
    _max_entries: Annotated[int, Range(2, 2**30)]
    _index: Transient[Codes]
    _size: Transient[NDArray[np.int64]]

    def __init__(self, width: int, max_entries: int) -> None:
        self._max_entries = max_entries
        self._rebuild(np.zeros(1, np.int64), np.zeros((1, width)), 0)

    def __len__(self) -> int:
        return int(self._size[0])

    def __getstate__(self) -> dict[str, Any]:
        keys, values = self._keys[: len(self)], self._values[: len(self)]
        return {"_keys": keys, "_values": values, "_max_entries": self._max_entries}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._max_entries = state["_max_entries"]
        self._rebuild(state["_keys"], state["_values"], _MIN_FREE_ENTRIES)

    def validate_state(self, sizes: Mapping[str, int]) -> None:
        is_valid = 0 < len(self._keys) <= self._max_entries
        require(is_valid, "_keys", f"must have from 1 to {self._max_entries} entries")

    @property
    def width(self) -> int:
        return self._values.shape[1]

    @property
    def max_entries(self) -> int:
        return self._max_entries

    @property
    def arrays(self) -> TableArrays:
        return self._index, self._keys, self._values, self._size

    def reserve(self, n_new: int) -> None:
        """Make room for `n_new` keys. At `max_entries`, evict the quarter updated longest ago."""
        n_entries = len(self)
        if n_entries + n_new <= len(self._keys):
            return
        kept = np.arange(n_entries)
        if n_entries + n_new > self._max_entries:
            order = 1 + np.argsort(self._values[1:n_entries, UPDATE_TIME], kind="stable")
            kept = np.delete(kept, order[: max(n_new, n_entries // 4)])
        self._rebuild(self._keys[kept], self._values[kept], len(kept) + n_new + _MIN_FREE_ENTRIES)

    def _rebuild(self, keys: Keys, values: Floats, n_free: int) -> None:
        n_free = min(n_free, self._max_entries - len(keys))
        self._keys, self._values = np.pad(keys, (0, n_free)), np.pad(values, ((0, n_free), (0, 0)))
        self._index, self._size = build_index(self._keys, len(keys)), np.array([len(keys)])


def build_index(keys: Keys, n_entries: int) -> Codes:
    """Return the slots for the first `n_entries` keys, with room for all of `keys`."""
    index = np.zeros(2 << len(keys).bit_length(), np.int32)
    _fill_index(index, keys, n_entries)
    return index


@inlined
def find_slot(index: Codes, keys: Keys, key: int) -> int:
    """Return the slot of `key`, or the empty slot where it belongs."""
    mask = len(index) - 1
    slot = (key * 0x2545F4914F6CDD1D >> 32) & mask
    while index[slot] and keys[index[slot]] != key:
        slot = (slot + 1) & mask
    return slot


@inlined
def find_entry(table: TableArrays, key: int) -> Any:
    """Return the entry of `key`, or 0."""
    return table[0][find_slot(table[0], table[1], key)]


@inlined
def insert_entry(table: TableArrays, key: int) -> Any:
    """Return the entry of `key`, which is added if absent. The caller has checked `has_room`."""
    index, keys, _, size = table
    slot = find_slot(index, keys, key)
    if not index[slot]:
        index[slot], keys[size[0]] = size[0], key
        size[0] += 1
    return index[slot]


@inlined
def has_room(table: TableArrays, n_new: int) -> Any:
    return table[3][0] + n_new <= len(table[1])


@compiled()
def _fill_index(index: Codes, keys: Keys, n_entries: int) -> None:
    for entry in range(1, n_entries):
        index[find_slot(index, keys, keys[entry])] = entry
