"""Rows that come as dicts, whose keys may differ from row to row."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from tuner.core import limits
from tuner.io.arrow_types import build_column
from tuner.io.raw_table import deduplicate_names, merge_names

Record = Mapping[Any, Any]


class KeyCounter:
    """The keys of the records seen so far, with the number of records that have each."""

    def __init__(self) -> None:
        self.n_records = 0
        self.counts: Counter[Any] = Counter()
        self._orders: list[tuple[Any, ...]] = []  # Those that brought a new key.

    def add(self, records: list[Record]) -> None:
        """Count the keys of `records`."""
        self.n_records += len(records)
        for order, count in Counter(map(tuple, records)).items():
            if not all(key in self.counts for key in order):
                self._orders.append(order)
            self.counts.update(dict.fromkeys(order, count))
            limits.validate_size(0, len(self.counts) - 1)

    def get_keys_by_name(self) -> dict[str, Any]:
        """Return the keys in their order, under their columns' names."""
        keys = merge_names(self._orders)
        return dict(zip(deduplicate_names(map(str, keys)), keys, strict=True))


def flatten_record(record: Record) -> Record:
    """Flatten nested dicts into dotted keys.

    >>> flatten_record({"user": {"age": 3}, "paid": True})
    {'user.age': 3, 'paid': True}
    """
    return dict(_iter_leaves(record))


def _iter_leaves(record: Record) -> Iterator[tuple[Any, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from ((f"{key}.{inner}", leaf) for inner, leaf in _iter_leaves(value))
        else:
            yield key, value


def build_block(records: list[Record], keys: Iterable[tuple[str, Any]]) -> pa.RecordBatch:
    """Return a column for each name and key. A record without the key has a missing cell."""
    return pa.record_batch(
        {name: build_column([record.get(key) for record in records]) for name, key in keys}
    )
