"""Validating study names, and renaming studies."""

from string.templatelib import Template

from sqlalchemy import Connection, select

from tuner.core.errors import InputError
from tuner.storage import schema
from tuner.storage.studies import Study
from tuner.storage.trial_store import lock_study

MAX_NAME_LENGTH = 400


def validate_study_name(name: str, fix: str | Template) -> None:
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
        raise InputError(
            t"{name[:50]!r} cannot name a study. {fix} 1 to {MAX_NAME_LENGTH} printable characters."
        )


def rename_study(study: Study, name: str) -> None:
    def rename(connection: Connection) -> None:
        if connection.scalar(select(schema.studies).where(schema.studies.c.study_name == name)):
            raise InputError(f"There is already a study named {name}. Choose another name.")
        set_name(connection, study, name)

    validate_study_name(name, "Give it")
    study.database.write(rename)


def set_name(connection: Connection, study: Study, name: str) -> None:
    lock_study(connection, study.id, study.name)
    table = schema.studies
    connection.execute(table.update().where(table.c.study_id == study.id).values(study_name=name))
