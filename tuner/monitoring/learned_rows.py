"""Which rows a model has learned, so that `learn` skips them.

A row is identified by its id, or else by its timestamp and cells. Both are kept as 64-bit hashes.
"""

from hashlib import blake2b
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tuner.core.arrays import Codes, as_read_only
from tuner.core.batch import Batch
from tuner.core.row_queue import RowQueue
from tuner.core.state import Transient, get_state, require, stateful
from tuner.datasets.optional_ids import NO_ID, parse_optional_ids
from tuner.kernels.compilation import compiled

Hashes = NDArray[np.uint64]
Mask = NDArray[np.bool_]

# Rows that have neither an id nor a timestamp are remembered only this far back.
MAX_UNKEYED_ROWS = 100_000
# Among those, equal rows may be new. A sequence this long and this varied is not.
MIN_OVERLAP_ROWS, MIN_DISTINCT_ROWS = 50, 8
_MAX_PENDING_ROWS = 256
_NO_ID_HASH = 0
_NO_TIMES = as_read_only(np.empty(0, np.int64))
_MULTIPLIER, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


class Repeats(NamedTuple):
    """The rows that were learned with the same label, and those learned with another one."""

    is_duplicate: Mask
    is_corrected: Mask


@stateful("learned-rows")
class LearnedRows:
    # Shape (n_rows, 3), in learning order: the id's hash, that of time and cells, the label's key.
    _keys: RowQueue
    _is_complete: bool
    # Format 2 kept one hash of label, time and cells for its latest rows, and digests of files.
    _format_2_hashes: Hashes
    _format_2_digests: list[str]
    # Single rows, which are hashed together.
    _pending: Transient[list[tuple[Any, ...]]]

    def __init__(self) -> None:
        self._keys, self._is_complete = RowQueue(np.empty((0, 3), np.uint64)), False
        self._format_2_hashes, self._format_2_digests = np.empty(0, np.uint64), []
        self._pending = []

    def __getstate__(self) -> dict[str, Any]:
        self._flush_pending()
        return get_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _pending=[])

    def validate_state(self, sizes: Any) -> None:
        is_valid = self._keys.has_layout(np.uint64, 2) and self._keys.rows.shape[1] == 3
        require(is_valid, "_keys", "must have three columns of uint64")
        require(self._format_2_hashes.ndim == 1, "_format_2_hashes", "must be a vector")

    def add(self, batch: Batch) -> None:
        """Remember encoded, labeled rows. Their ids may be raw cells."""
        if len(batch.y) != 1:
            self._flush_pending()
            self._append(batch)
            return
        # The features may be a view of an array that the caller reuses.
        self._pending.append((batch.X.copy(), batch.y, batch.times, batch.ids))
        if len(self._pending) >= _MAX_PENDING_ROWS:
            self._flush_pending()

    def find_repeats(self, source_keys: Hashes, has_times: bool) -> Repeats:
        """Classify one source's labeled rows, given their `compute_source_keys` in time order."""
        self._flush_pending()
        learned, keys, format_2_hashes = self._keys.rows, source_keys[:, :3], source_keys[:, 3]
        is_duplicate, is_corrected = _match_ids(keys, learned)
        if keys[:, 0].any():  # Different ids are different rows, whatever their cells.
            learned = learned[learned[:, 0] == _NO_ID_HASH]
        rest = ~(is_duplicate | is_corrected)
        is_duplicate[rest], is_corrected[rest] = _match_cells(keys[rest], learned, has_times)
        if len(self._format_2_hashes):
            rest = ~(is_duplicate | is_corrected)
            old, given = _as_keys(self._format_2_hashes), _as_keys(format_2_hashes[rest])
            is_duplicate[rest] = _match_cells(given, old, has_times).is_duplicate
            digest = blake2b(format_2_hashes.tobytes(), digest_size=16).hexdigest()
            is_duplicate[rest] |= digest in self._format_2_digests
        return Repeats(is_duplicate, is_corrected)

    def _append(self, batch: Batch) -> None:
        self._keys.append(_compute_keys(batch))
        self._is_complete |= batch.ids is not None or batch.times is not None
        if not self._is_complete:
            self._keys.retain(min(len(self._keys), MAX_UNKEYED_ROWS))

    def _flush_pending(self) -> None:
        pending, self._pending = self._pending, []
        for _, group in groupby(pending, lambda r: (r[0].shape, r[2] is None, r[3] is None)):
            columns: Any = zip(*group, strict=True)
            X, y, times, ids = (None if c[0] is None else np.concatenate(c) for c in columns)
            self._append(Batch(X, y, times=times, ids=ids))


def compute_source_keys(batch: Batch) -> Hashes:
    """Return shape (n_rows, 4): the keys that `LearnedRows` stores, and format 2's hash."""
    return np.column_stack([_compute_keys(batch), _hash_batch(batch, _get_label_keys(batch))])


def _compute_keys(batch: Batch) -> Hashes:
    keys = np.zeros((len(batch), 3), np.uint64)
    if batch.ids is not None:
        ids = parse_optional_ids(pd.Series(batch.ids, dtype=object), "id")
        keys[:, 0] = np.where(ids == NO_ID, _NO_ID_HASH, pd.util.hash_array(ids, categorize=False))
    keys[:, 1] = _hash_batch(batch, np.zeros(len(batch), np.int32))
    keys[:, 2] = _get_label_keys(batch)
    return keys


def _get_label_keys(batch: Batch) -> Codes:
    """Return class codes, or the bits of numbers in float32, which every file format keeps."""
    y = batch.y
    return (y + 0.0).astype(np.float32).view(np.int32) if y.dtype.kind == "f" else y


def _as_keys(hashes: Hashes) -> Hashes:
    return np.pad(hashes[:, np.newaxis], ((0, 0), (1, 1)))


def _match_ids(keys: Hashes, learned: Hashes) -> Repeats:
    """Compare each row's label with the first one that its id had, in the model or the source."""
    has_id = keys[:, 0] != _NO_ID_HASH
    both = np.concatenate([_select_common(learned, keys[has_id], column=0), keys])
    _, first_indices, groups = np.unique(both[:, 0], return_index=True, return_inverse=True)
    indices = np.arange(len(both) - len(keys), len(both))
    firsts = first_indices[groups[indices]]
    is_repeat, is_same = has_id & (firsts != indices), both[firsts, 2] == keys[:, 2]
    return Repeats(is_repeat & is_same, is_repeat & ~is_same)


def _match_cells(keys: Hashes, learned: Hashes, has_times: bool) -> Repeats:
    """Pair equal rows one to one: first those with equal labels, and then the remaining ones."""
    given = _combine_cells_and_labels(keys)
    is_duplicate = np.arange(len(keys)) < _count_overlap(given, _combine_cells_and_labels(learned))
    is_corrected = np.zeros(len(keys), np.bool_)
    if has_times or (len(learned) >= MIN_OVERLAP_ROWS and _is_unique(learned) and _is_unique(keys)):
        learned = _select_common(learned, keys, column=1)
        known = _combine_cells_and_labels(learned)
        is_duplicate |= _pair_values(given, known)
        unpaired = learned[~_pair_values(known, given), 1]
        is_corrected[~is_duplicate] = _pair_values(keys[~is_duplicate, 1], unpaired)
    return Repeats(is_duplicate, is_corrected)


def _select_common(learned: Hashes, keys: Hashes, column: int) -> Hashes:
    return learned[pd.Index(learned[:, column]).isin(keys[:, column])]


def _combine_cells_and_labels(keys: Hashes) -> Hashes:
    return keys[:, 1] + keys[:, 2] * _MULTIPLIER


def _is_unique(keys: Hashes) -> bool:
    return pd.Index(keys[:, 1]).is_unique


def _pair_values(values: Hashes, others: Hashes) -> Mask:
    """Mark each value's first occurrences, as many as `others` has.

    >>> _pair_values(np.array([7, 8, 7, 7]), np.array([7, 7])).tolist()
    [True, False, True, False]
    """
    others, occurrences = np.sort(others), pd.Series(values).groupby(values).cumcount().to_numpy()
    return occurrences < others.searchsorted(values, "right") - others.searchsorted(values)


def _count_overlap(given: Hashes, learned: Hashes) -> int:
    """Return how many of the first `given` rows repeat a sequence of the `learned` ones."""
    if _is_distinctive(given, learned):
        return len(given)
    last = learned[-MIN_OVERLAP_ROWS:]
    if not _is_distinctive(last, learned) or (offset := given.tobytes().find(last.tobytes())) < 0:
        return 0
    stop = offset // given.itemsize + len(last)
    n_common = min(stop, len(learned))
    return stop if np.array_equal(given[stop - n_common : stop], learned[-n_common:]) else 0


def _is_distinctive(sequence: Hashes, learned: Hashes) -> bool:
    """Say whether `sequence` is long and varied, and occurs exactly once in `learned`."""
    if len(sequence) < MIN_OVERLAP_ROWS or len(pd.unique(sequence)) < MIN_DISTINCT_ROWS:
        return False
    part, whole = sequence.tobytes(), learned.tobytes()
    return (offset := whole.find(part)) >= 0 and whole.find(part, offset + 1) < 0


def _hash_batch(batch: Batch, salts: Codes) -> Hashes:
    """Rows are encoded, so their hashes do not depend on the file's format."""
    stamps = _NO_TIMES if batch.times is None else as_read_only(batch.times.view(np.int64))
    return _hash_rows(as_read_only(batch.X.view(np.uint32)), as_read_only(salts), stamps)


@compiled()
def _hash_rows(bits: Any, salts: Codes, stamps: Any) -> Hashes:
    hashes = np.empty(len(salts), np.uint64)
    for row in range(len(salts)):
        state = _mix_bits(_MULTIPLIER, np.uint64(salts[row]))
        state = _mix_bits(state, np.uint64(stamps[row] if len(stamps) else 0))
        for column in range(bits.shape[1]):
            state = _mix_bits(state, np.uint64(bits[row, column]))
        hashes[row] = state
    return hashes


@compiled(inline="always")
def _mix_bits(state: Any, value: Any) -> Any:
    state = (state ^ value) * _MULTIPLIER
    return state ^ (state >> _HALF)
