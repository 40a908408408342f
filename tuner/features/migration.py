"""Matching stored encodings and fingerprints, also those of format 1, to the data as it is now.

An encoding of format 1 is a valid one of today: it has no spare columns and no optional blocks,
and its categories are spelt loosely.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tuner.core.errors import InputError
from tuner.datasets.fingerprint import compute_fingerprint
from tuner.datasets.schema.columns import Column
from tuner.datasets.stream import Stream
from tuner.features.encoding import Encoding
from tuner.io.parsing.cells import find_columns


def is_same_data(stream: Stream, stored_fingerprint: str, encoding: Encoding) -> bool:
    """Say whether a study with this fingerprint and encoding was tuned on the stream's rows."""
    if encoding.open_ended or not stream.columns:
        return compute_fingerprint(stream) == stored_fingerprint
    return any(
        _matches_fingerprint(stream, columns, stored_fingerprint)
        for columns in _iter_pairings(stream, encoding)
    )


def rename_encoding_columns(
    encoding: Encoding, stream: Stream, stored_fingerprint: str
) -> Encoding:
    """Return a study's encoding for the same data, whose columns may have been renamed since."""
    if not stream.columns:
        return replace(encoding, columns=_get_array_columns(encoding))
    *others, columns = dict.fromkeys(_iter_pairings(stream, encoding))
    columns = next(
        (
            paired_columns
            for paired_columns in others
            if _matches_fingerprint(stream, paired_columns, stored_fingerprint)
        ),
        columns,
    )
    return replace(encoding, columns=columns)


def _matches_fingerprint(
    stream: Stream, columns: tuple[Column, ...], stored_fingerprint: str
) -> bool:
    try:
        return compute_fingerprint(stream, columns) == stored_fingerprint
    except InputError:  # Words have been paired with a numeric column.
        return False


def _get_array_columns(encoding: Encoding) -> tuple[Column, ...]:
    used = (column for column in encoding.columns if column.is_used)
    return tuple(replace(column, name=str(index)) for index, column in enumerate(used))


def _iter_pairings(stream: Stream, encoding: Encoding) -> Iterator[tuple[Column, ...]]:
    """Yield the stream's columns, read as the encoding's used ones may have been."""
    present, stored = stream.columns, encoding.columns
    stored = stored or tuple(Column(str(i), "numeric") for i in range(encoding.scaling.n_columns))
    used = [column for column in stored if column.is_used]
    candidates: list[Any] = [[index for index, column in enumerate(present) if column.is_used]]
    if not encoding.open_ended:  # Format 1 set aside columns that are used now.
        plain = [i for i, c in enumerate(present) if c.kind in ("numeric", "categorical")]
        by_name = find_columns([column.name for column in used], [c.name for c in present])
        by_index = [index for index, column in enumerate(stored) if column.is_used]
        candidates = [by_index * (len(stored) == len(present)), by_name, plain, *candidates]
    reasons = {column.name: column.reason for column in stored}
    for indices in candidates:
        if len(indices) == len(used) and None not in indices and indices == sorted(indices):
            paired = dict(zip(indices, used, strict=True))
            yield tuple(
                _rename_column(paired.get(i), c, reasons.get(c.name) or c.reason or "unused")
                for i, c in enumerate(present)
            )


def _rename_column(stored: Column | None, present: Column, reason: str) -> Column:
    if stored is None:
        return Column(present.name, "set aside", reason=reason)
    # How its cells are written belongs to the file.
    return replace(
        stored,
        name=present.name,
        unit=present.unit,
        decimal=present.decimal,
        day_first=present.day_first,
    )
