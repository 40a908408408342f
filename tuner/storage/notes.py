"""Study notes in optuna-dashboard's format. Its module takes a second to import."""

import json
from collections.abc import Callable

from sqlalchemy import Connection, select

from tuner.core.arrays import iter_slices
from tuner.storage import schema

_VERSION_KEY, _CHUNK_KEY = "dashboard:note_ver", "dashboard:note_str:"
_CHUNK_LENGTH = 2045


def update_note(connection: Connection, study_id: int, change: Callable[[str], str]) -> None:
    """Apply `change`. The version is kept, or the dashboard would reject an edit in progress."""
    table = schema.study_system_attributes
    query = select(table.c.key, table.c.value_json).where(
        table.c.study_id == study_id, table.c.key.startswith("dashboard:note_", autoescape=True)
    )
    stored = {key: json.loads(value) for key, value in connection.execute(query.with_for_update())}
    keys = [
        f"{_CHUNK_KEY}{index}" for index in range(sum(key.startswith(_CHUNK_KEY) for key in stored))
    ]
    note = change("".join(stored[key] for key in keys))
    chunks = {
        f"{_CHUNK_KEY}{i}": note[part]
        for i, part in enumerate(iter_slices(len(note), _CHUNK_LENGTH))
    }
    rows = {_VERSION_KEY: stored.get(_VERSION_KEY, 1)} | dict.fromkeys(keys, "") | chunks
    schema.upsert_rows(connection, table, schema.build_attribute_rows(rows, study_id=study_id))
