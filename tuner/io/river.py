"""River's data sets, and any other pairs of a dict of features and a label."""

import sys
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import pyarrow as pa

from tuner.core import limits
from tuner.core.errors import InputError, Option
from tuner.io.arrow_types import build_column
from tuner.io.parsing.cells import truncate_text
from tuner.io.raw_table import RawTable, deduplicate_names
from tuner.io.records import KeyCounter, build_block
from tuner.io.selection import Selection

_BLOCK_ROWS = 2**13


def read_pairs(source: Any, selection: Selection) -> RawTable:
    """Return the table of a River data set, or of what its `take` or `river.stream` yields."""
    if selection.target is not None:
        raise InputError(
            t"{Option('target', selection.target)} is given, but each pair has a label."
        )
    is_dataset = hasattr(source, "n_samples")
    name = type(source).__name__ if is_dataset else "data"
    if is_dataset:
        _validate_dataset(name, source, selection)
    is_sparse = is_dataset and source.sparse

    # The pairs may come only once, and any of them may bring a new key.
    keys, parts = KeyCounter(), []
    pairs = islice(source, selection.rows)
    while block := list(islice(pairs, _BLOCK_ROWS)):
        records, labels = zip(*map(_validate_pair, block), strict=True)
        keys.add(list(records))
        limits.validate_size(keys.n_records, len(keys.counts))
        cells = build_block(list(records), ((repr(key), key) for key in keys.counts))
        parts.append((cells, build_column(labels)))
    if not parts:
        raise InputError("The data has no rows. An iterator can be read only once: make it again.")
    key_by_name = keys.get_keys_by_name()
    *_, target = deduplicate_names([*key_by_name, "label"])

    def get_column(cells: pa.RecordBatch, name: str) -> pa.Array:
        index = cells.schema.get_field_index(repr(key_by_name[name]))
        values = cells[index] if index >= 0 else pa.nulls(len(cells))
        return values.cast(pa.float64()).fill_null(0) if is_sparse else values

    def iter_blocks(names: list[str]) -> Iterator[pa.RecordBatch]:
        for cells, labels in parts:
            yield pa.record_batch(
                {n: labels if n == target else get_column(cells, n) for n in names}
            )

    return RawTable(name, [*key_by_name, target], iter_blocks)


def _validate_dataset(name: str, dataset: Any, selection: Selection) -> None:
    if dataset.task not in ("Binary classification", "Multi-class classification"):
        raise InputError(
            f"{name} is a data set for {dataset.task.lower()}, but each row needs one class. "
            "Choose one for binary or multi-class classification."
        )
    if dataset.n_samples is None and selection.rows is None:
        raise InputError(t"{name} has no end. Limit its rows, as with {Option('rows', 50_000)}.")
    n_rows = selection.count_rows(dataset.n_samples or sys.maxsize)
    limits.validate_size(n_rows, dataset.n_features or 0)


def _validate_pair(pair: Any) -> tuple[Any, Any]:
    if isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[0], Mapping):
        return pair
    raise InputError(f"A row is {truncate_text(repr(pair))}. Give pairs of a dict and a label.")
