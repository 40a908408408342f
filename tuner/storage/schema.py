"""The columns of Optuna's tables that tuner uses, and tuner's own table.

Optuna creates and versions its tables. tuner writes to them directly, because Optuna's storage
takes some thirty transactions for a trial, and cannot check a budget and claim a trial as one.
"""

import json
from collections.abc import Iterable
from functools import cache
from typing import Any

from sqlalchemy import (
    Column,
    Connection,
    DateTime,
    Double,
    Enum,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
)
from sqlalchemy.dialects import postgresql, sqlite

_optuna_metadata = MetaData()


def _define_attribute_table(name: str, owner: str) -> Table:
    keys = Column(owner, Integer, primary_key=True), Column("key", String, primary_key=True)
    return Table(name, _optuna_metadata, *keys, Column("value_json", Text))


studies = Table(
    "studies",
    _optuna_metadata,
    Column("study_id", Integer, primary_key=True),
    Column("study_name", String),
)
directions = Table(
    "study_directions",
    _optuna_metadata,
    Column("study_id", Integer),
    Column("objective", Integer),
    Column("direction", Enum("MINIMIZE", "MAXIMIZE", name="studydirection")),
)
trials = Table(
    "trials",
    _optuna_metadata,
    Column("trial_id", Integer, primary_key=True),
    Column("number", Integer),
    Column("study_id", Integer),
    Column("state", Enum("RUNNING", "COMPLETE", "PRUNED", "FAIL", "WAITING", name="trialstate")),
    Column("datetime_start", DateTime),
    Column("datetime_complete", DateTime),
)
params = Table(
    "trial_params",
    _optuna_metadata,
    Column("trial_id", Integer, primary_key=True),
    Column("param_name", String, primary_key=True),
    Column("param_value", Double),
    Column("distribution_json", Text),
)
values = Table(
    "trial_values",
    _optuna_metadata,
    Column("trial_id", Integer, primary_key=True),
    Column("objective", Integer, primary_key=True),
    Column("value", Double),
    Column("value_type", Enum("FINITE", "INF_POS", "INF_NEG", name="trialvaluetype")),
)
steps = Table(
    "trial_intermediate_values",
    _optuna_metadata,
    Column("trial_id", Integer, primary_key=True),
    Column("step", Integer, primary_key=True),
    Column("intermediate_value", Double),
    Column(
        "intermediate_value_type",
        Enum("FINITE", "INF_POS", "INF_NEG", "NAN", name="trialintermediatevaluetype"),
    ),
)
study_attributes = _define_attribute_table("study_user_attributes", "study_id")
study_system_attributes = _define_attribute_table("study_system_attributes", "study_id")
trial_attributes = _define_attribute_table("trial_user_attributes", "trial_id")
trial_system_attributes = _define_attribute_table("trial_system_attributes", "trial_id")

# Finished runs of `compare` and `report`, under a hash of everything that decides their result.
runs = Table(
    "tuner_runs",
    MetaData(),
    Column("key", String(64), primary_key=True),
    Column("description", Text, nullable=False),
    Column("result_json", Text, nullable=False),
    Column("predictions", LargeBinary, nullable=False),
)


def create_tuner_tables(connection: Connection) -> None:
    runs.create(connection, checkfirst=True)


def upsert_rows(connection: Connection, table: Table, rows: Iterable[dict[str, Any]]) -> None:
    """Insert rows, replacing those that have the same key."""
    if rows := list(rows):
        connection.execute(_build_upsert(connection.dialect.name, table), rows)


@cache
def _build_upsert(dialect: str, table: Table) -> Any:
    insert: Any = (sqlite if dialect == "sqlite" else postgresql).insert(table)
    updates = {c.name: insert.excluded[c.name] for c in table.columns if not c.primary_key}
    return insert.on_conflict_do_update(index_elements=table.primary_key.columns, set_=updates)


def build_attribute_rows(attributes: dict[str, Any], **owner: int) -> list[dict[str, Any]]:
    return [
        {**owner, "key": key, "value_json": json.dumps(value)} for key, value in attributes.items()
    ]
