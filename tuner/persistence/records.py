"""A model as plain data, on which migrations work."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(eq=False)
class Record:
    """An object's format name and fields. Values are records, arrays and built-in types.

    Objects that were shared are one record, so a migration changes a record in place.
    """

    name: str
    fields: dict[str, Any]


def iter_records(value: Any, seen: set[int] | None = None) -> Iterator[Record]:
    """Yield each record in `value` once, children before their parents."""
    seen = set() if seen is None else seen
    if not isinstance(value, Record | dict | list | tuple | set | frozenset) or id(value) in seen:
        return
    seen.add(id(value))
    items = value.fields if isinstance(value, Record) else value
    for child in [*items, *items.values()] if isinstance(items, dict) else items:
        yield from iter_records(child, seen)
    if isinstance(value, Record):
        yield value
