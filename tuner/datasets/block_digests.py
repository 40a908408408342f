"""Detecting that a table was appended to, or is a later sliding window, without storing its rows.

A block digest is a short hash of consecutive rows, stored with the index of its first row.
"""

import zlib
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tuner.datasets.stream import Stream

if TYPE_CHECKING:
    import pandas as pd

BlockDigests = dict[str, Any]
Hashes = NDArray[np.uint64]

MAX_BLOCK_COUNT, MAX_COLUMNS = 32, 32
# A block is long enough that its digest cannot be inverted, and fits MIN_BLOCK_COUNT times.
MAX_BLOCK_ROWS, MIN_BLOCK_ROWS, MIN_BLOCK_COUNT = 32, 4, 8
# A block with fewer distinct rows could match an unrelated table.
MIN_DISTINCT_ROWS = 4
# Of the blocks in the overlap. The others' rows may have been corrected since.
MIN_MATCH_FRACTION = 0.5
_DIGEST_BITS = 48


def compute_block_digests(stream: Stream) -> BlockDigests:
    """Hash evenly spaced blocks. Excluded columns are skipped: a row number may restart."""
    width = max(MIN_BLOCK_ROWS, min(MAX_BLOCK_ROWS, len(stream) // MIN_BLOCK_COUNT))
    names = _get_column_names(stream)
    used = [names.index(c.name) for c in stream.columns if c.is_used] or list(range(len(names)))
    indices = used[:: -(-len(used) // MAX_COLUMNS)]
    count = min(MAX_BLOCK_COUNT, len(stream) // width)
    starts = np.linspace(0, len(stream) - width, count).astype(int)
    rows = (starts[:, None] + np.arange(width)).ravel()
    hashes = _hash_rows(stream, indices, rows).reshape(count, width)
    blocks = zip(
        starts.tolist(),
        _compute_digests(hashes.sum(axis=1, dtype=np.uint64)).tolist(),
        hashes,
        strict=True,
    )
    return {
        "n_rows": len(stream),
        "width": width,
        "columns": [[index, names[index]] for index in indices],
        "marks": [
            [row, digest] for row, digest, block in blocks if len({*block}) >= MIN_DISTINCT_ROWS
        ],
    }


def has_grown(stream: Stream, stored: BlockDigests) -> bool:
    """Return whether `stream` has both a range of the `stored` table's rows and new rows."""
    names, width, blocks = _get_column_names(stream), stored["width"], stored["marks"]
    indices = [names.index(name) if name in names else index for index, name in stored["columns"]]
    if max(indices) >= len(names) or len(stream) < width:
        return False
    hashes = _hash_rows(stream, indices, np.arange(len(stream)))
    sums: Hashes = np.append(np.uint64(0), hashes).cumsum(dtype=np.uint64)
    digests = _compute_digests(sums[width:] - sums[:-width])
    # The row offset of each block that matches.
    shifts = [
        int(at[0]) - row for row, digest in blocks if len(at := np.flatnonzero(digests == digest))
    ]
    if not shifts:
        return False
    n_expected = sum(0 <= row + shifts[0] < len(digests) for row, _ in blocks)
    has_new_rows = shifts[0] > 0 or len(stream) > stored["n_rows"] + min(0, shifts[-1])
    return has_new_rows and len(shifts) >= MIN_MATCH_FRACTION * n_expected


def _get_column_names(stream: Stream) -> list[str]:
    return [column.name for column in stream.columns] or [*map(str, range(stream.X.shape[1]))]


def _hash_rows(stream: Stream, indices: list[int], rows: NDArray[np.intp]) -> Hashes:
    import pandas as pd

    X = stream.X
    y, classes = stream.y[rows], stream.classes
    hashes: Hashes = (
        _hash_numbers(y) if stream.is_regression else _hash_cells(pd.Series(classes))[y]
    )
    for index in indices:
        if isinstance(X, np.ndarray):
            cells = _hash_numbers(X[rows, index])
        else:
            cells = _hash_cells(X[stream.columns[index].name].iloc[rows])
        hashes = _mix_bits(hashes) + cells
    return _mix_bits(hashes)


def _hash_cells(cells: pd.Series) -> Hashes:
    """Hash a number and its text alike, since new rows can change a column's dtype."""
    import pandas as pd

    if cells.dtype.kind in "biuf":
        return _hash_numbers(cells.to_numpy(np.float64, na_value=np.nan))
    if cells.dtype.kind == "M":
        return cells.to_numpy("datetime64[s]").view(np.uint64)
    codes, distinct = pd.factorize(cells.astype(str).fillna("").str.strip())
    numbers = np.asarray(pd.to_numeric(distinct, errors="coerce"), np.float64)
    words = np.array([zlib.crc32(text.encode(errors="replace")) for text in distinct], np.uint64)
    is_word = np.isnan(numbers) & (distinct != "")
    return np.where(is_word, words, _hash_numbers(numbers))[codes]


def _hash_numbers(numbers: NDArray[Any]) -> Hashes:
    with np.errstate(over="ignore"):
        values = numbers.astype(np.float32) + 0  # Zero and NaN each have several bit patterns.
    values[np.isnan(values)] = np.nan
    return values.view(np.uint32).astype(np.uint64)


def _compute_digests(sums: Hashes) -> Hashes:
    """Truncate to `_DIGEST_BITS`, which a JSON number holds exactly."""
    return _mix_bits(sums) >> np.uint64(64 - _DIGEST_BITS)


def _mix_bits(values: Hashes) -> Hashes:
    """Apply SplitMix64's step. Stored digests depend on it, so it must never change."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))
