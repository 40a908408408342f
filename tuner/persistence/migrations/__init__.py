"""Upgrading the records of older formats. No other code knows their names.

Each area's module may define three tables, all keyed by a class's name in format 2:

- `RENAMED_FIELDS`: old field name to new field name, or to None for a field that is dropped.
- `REWRITES`: a function that changes the record, and any below it, in place.
- `RENAMED_CLASSES`: the new format name.

They apply to each record in that order, after its children have been migrated.
"""

from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from tuner.persistence.records import Record, iter_records


def migrate_format_2(model: Record | list[Record]) -> None:
    """Change a model of format 2 into format 3, in place."""
    areas = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
    for record in list(iter_records(model)):
        name = record.name
        for area in areas:
            _migrate_record(record, name, vars(area))


def _migrate_record(record: Record, name: str, tables: dict[str, Any]) -> None:
    if renamed := tables.get("RENAMED_FIELDS", {}).get(name):
        fields = ((renamed.get(old, old), value) for old, value in record.fields.items())
        record.fields = {new: value for new, value in fields if new is not None}
    if rewrite := tables.get("REWRITES", {}).get(name):
        rewrite(record)
    record.name = tables.get("RENAMED_CLASSES", {}).get(name, record.name)
