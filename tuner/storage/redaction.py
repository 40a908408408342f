"""Keeping cell values out of the database, which a team shares through the dashboard."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, select

from tuner.datasets.schema.category_digests import digest_column
from tuner.features.encoding import Encoding
from tuner.storage import schema

ENCODING_KEY = "tuner:encoding:"
# Errors arrive as text, from workers and from studies of formats 1 and 2.
_CELL_LOCATION = re.compile(r"data row \d+(,\d{3})*(, column '.*?'(?=[,:. ]))?", re.IGNORECASE)


def digest_categories(encoding: Encoding, fingerprint: str) -> Encoding:
    """Return an encoding that gives the same matrix, salted with the data's `fingerprint`."""
    columns = (digest_column(column, fingerprint[:8]) for column in encoding.columns)
    return replace(encoding, columns=tuple(columns))


def redact_error(message: str) -> str:
    """Reduce an error about a cell to the cell's location.

    >>> redact_error("InputError: Data row 7, column 'age', has 'ann@example.org'.")
    "Data row 7, column 'age' has an invalid value, which `tuner run` shows."
    """
    location = _CELL_LOCATION.search(message)
    return f"{location[0]} has an invalid value, which `tuner run` shows." if location else message


def write_encodings(
    connection: Connection, study_id: int, encodings: Iterable[Encoding], fingerprint: str
) -> None:
    """Store the encodings with digested categories, in place of those of the same scales."""
    for encoding in encodings:
        for table in (schema.study_system_attributes, schema.study_attributes):
            is_plaintext = table.c.key == ENCODING_KEY + encoding.scale
            connection.execute(table.delete().where(table.c.study_id == study_id, is_plaintext))
        # Under the old key, an older tuner would take the digests for categories.
        key = f"{ENCODING_KEY}digested:{encoding.scale}"
        values = {key: digest_categories(encoding, fingerprint).to_dict()}
        rows = schema.build_attribute_rows(values, study_id=study_id)
        schema.upsert_rows(connection, schema.study_attributes, rows)


def redact_stored_errors(connection: Connection, study_id: int) -> None:
    trial_ids = select(schema.trials.c.trial_id).where(schema.trials.c.study_id == study_id)
    trial_table, study_table = schema.trial_attributes, schema.study_attributes
    for table, conditions in (
        (trial_table, (trial_table.c.trial_id.in_(trial_ids), trial_table.c.key == "error")),
        (study_table, (study_table.c.study_id == study_id, study_table.c.key == "held_out_error")),
    ):
        rows = connection.execute(select(table).where(*conditions)).mappings().all()
        redacted = [
            {**row, "value_json": json.dumps(_redact_value(json.loads(row["value_json"])))}
            for row in rows
        ]
        schema.upsert_rows(connection, table, redacted)


def _redact_value(value: Any) -> Any:
    if isinstance(value, dict):
        return value | {"error": redact_error(value["error"])}
    return value and redact_error(value)
