"""What every reader yields: named columns, in blocks of rows."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from tuner.io.parsing.cells import normalize_column_name

_BLOCK_CELLS = 2**18
_MIN_BLOCK_ROWS = 1_000  # Work is done column by column, so wide tables need larger blocks.


@dataclass(frozen=True)
class RawTable:
    """An open source, before any label, size limit or schema is applied."""

    name: str
    names: list[str]
    # Yields the named columns. A column's type may differ from one block to the next.
    iter_blocks: Callable[[list[str]], Iterator[pa.RecordBatch]]
    # Returns a cheap lower bound on the row count. It may stop counting beyond its argument.
    count_rows: Callable[[int], int] = lambda max_rows: 0
    # Its text may stand for numbers, and `iter_blocks` can be called more than once.
    untyped: bool = False
    # Text is the only way to write a label here, so "1" stands for a number.
    written_labels: bool = False
    # Columns that are absent from much of the table, and so are never the default target.
    incomplete: Collection[str] = ()
    # Reading options that were inferred.
    inferred_options: dict[str, Any] = field(default_factory=dict)
    # Sentences for the summary. Reading the blocks may add to them.
    notes: list[str] = field(default_factory=list)


def compute_block_row_count(n_columns: int) -> int:
    """Return how many rows to read at once."""
    return max(_MIN_BLOCK_ROWS, _BLOCK_CELLS // max(1, n_columns))


def deduplicate_names(header: Iterable[str]) -> list[str]:
    """Name blank and repeated columns as `pandas.read_csv` does.

    >>> deduplicate_names(["", "hot", "hot"])
    ['Unnamed: 0', 'hot', 'hot.1']
    """
    names: dict[str, None] = {}
    for i, cell in enumerate(header):
        name = stem = normalize_column_name(cell) or f"Unnamed: {i}"
        suffix = 0
        while name in names:
            suffix += 1
            name = f"{stem}.{suffix}"
        names[name] = None
    return list(names)


def merge_names(orders: Iterable[Iterable[str]]) -> list[str]:
    """Return every name of these rows or files, each new one after the name that it follows.

    >>> merge_names([["a", "label"], ["a", "b", "label"]])
    ['a', 'b', 'label']
    """
    successors: dict[str | None, str | None] = {None: None}  # A linked list that starts at None.
    for order in orders:
        previous = None
        for name in order:
            if name not in successors:
                successors[name], successors[previous] = successors[previous], name
            previous = name
    names, last = [], None
    while (last := successors[last]) is not None:
        names.append(last)
    return names
