"""Creating a study, or validating and updating a stored one that is resumed."""

import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import asdict
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.dialects import postgresql, sqlite

from tuner.core.errors import InputError, Option
from tuner.estimators.documents import flatten_settings
from tuner.estimators.format_version import FORMAT_VERSION
from tuner.features.encoding import Encoding
from tuner.metrics.registry import METRICS
from tuner.storage import schema
from tuner.storage.database import Database
from tuner.storage.naming import validate_study_name
from tuner.storage.notes import update_note
from tuner.storage.points import Point
from tuner.storage.redaction import redact_stored_errors, write_encodings
from tuner.storage.studies import FORMAT_KEY, Study, StudySettings, load_all_studies
from tuner.storage.trial_store import lock_study


def format_study_name(prefix: str, model: str, pareto: bool) -> str:
    validate_study_name(prefix, t"Give {Option('study')}")
    return f"{prefix}.{model}" + (".pareto" if pareto else "")


def validate_continuation(
    study: Study, settings: StudySettings, new_params: Container[str] = ()
) -> None:
    """Raise an InputError if `settings` differ from the study's, ignoring `new_params`."""
    if difference := _describe_difference(study.settings, settings, new_params):
        raise InputError(
            t"The study {study.name} {difference}, so new trials would not compare with its own. "
            t"Repeat its settings (`tuner show` lists them), or start another with "
            t"{Option('study', 'NAME')}."
        )


def create_study(
    database: Database, name: str, settings: StudySettings, encodings: Iterable[Encoding]
) -> Study:
    def create(connection: Connection) -> None:
        insert = (sqlite if database.is_sqlite else postgresql).insert(schema.studies)
        statement = insert.values(study_name=name).on_conflict_do_nothing()
        id = connection.scalar(statement.returning(schema.studies.c.study_id))
        if id is None:
            return
        direction = "MINIMIZE" if METRICS[settings.protocol.metric].is_loss else "MAXIMIZE"
        directions = [direction, "MINIMIZE"][: 1 + settings.pareto]
        rows = [
            {"study_id": id, "objective": i, "direction": direction}
            for i, direction in enumerate(directions)
        ]
        connection.execute(schema.directions.insert(), rows)
        update_note(connection, id, lambda _: _format_note(settings))
        _write_settings(connection, id, settings, encodings)

    database.write(create)
    study = load_all_studies(database)[name]
    validate_continuation(study, settings)  # Another driver may have created it a moment ago.
    return study


def update_study(
    study: Study, settings: StudySettings, encodings: Iterable[Encoding], backfill_values: Point
) -> Study:
    """Store a study in the current format, backfilling its trials with `backfill_values`."""

    def update(connection: Connection) -> None:
        lock_study(connection, study.id, study.name)
        if backfill_values:
            study.trials.backfill(connection, backfill_values)
        _write_settings(connection, study.id, settings, encodings)

    study.database.write(update)
    updated = load_all_studies(study.database)[study.name]
    if not backfill_values:  # Its trials are as they were read.
        updated.trials = study.trials
    return updated


def redact_studies(studies: Sequence[Study]) -> None:
    """Remove the cell values that formats 1 and 2 stored. Scores and settings stay as they are."""
    encodings = {study: study.encodings.values() for study in studies if study.format < 3}

    def redact(connection: Connection) -> None:
        for study, stored in encodings.items():
            lock_study(connection, study.id, study.name)
            write_encodings(connection, study.id, stored, study.settings.fingerprint)
            redact_stored_errors(connection, study.id)

    if encodings:
        studies[0].database.write(redact)
        studies[0].database.erase_deleted_rows()


def _write_settings(
    connection: Connection, id: int, settings: StudySettings, encodings: Iterable[Encoding]
) -> None:
    # Settings are user attributes, since optuna-dashboard's Rename drops system attributes.
    attributes = {FORMAT_KEY: FORMAT_VERSION} | flatten_settings(settings)
    write_encodings(connection, id, encodings, settings.fingerprint)
    names = {"study:metric_names": [settings.protocol.metric, "seconds"][: 1 + settings.pareto]}
    schema.upsert_rows(
        connection, schema.study_attributes, schema.build_attribute_rows(attributes, study_id=id)
    )
    schema.upsert_rows(
        connection, schema.study_system_attributes, schema.build_attribute_rows(names, study_id=id)
    )


def _format_note(settings: StudySettings) -> str:
    # A blend chooses its members, unless they were given.
    tuned = {"members"} - set(settings.given)
    fixed = ", ".join(f"{k} = {value}" for k, value in settings.fixed.items() if k not in tuned)
    steps = "folds" if settings.protocol.validation else "rows"
    paragraphs = [
        settings.describe(),
        f"Held fixed: {fixed or 'nothing'}.",
        f"An intermediate value is the {settings.protocol.metric} so far, after that many {steps}.",
    ]
    # The note is Markdown, and names come from the user.
    return "\n\n".join(re.sub(r"[\\`*_\[\]<>|&~$#!]", r"\\\g<0>", text) for text in paragraphs)


def _get_identity(settings: StudySettings) -> dict[str, Any]:
    """Return the settings that determine a trial's value, in the order of reporting."""
    return {
        "model": settings.model,
        "estimator": settings.estimator,
        # Before the fingerprint, which also differs but gives a vaguer message.
        "replicate": settings.protocol.replicate,
        "fingerprint": settings.fingerprint,
        **asdict(settings.protocol),
        "groups_tied_rows": settings.groups_tied_rows,
        "pareto": settings.pareto,
        "seed": settings.seed,
    }


def _describe_difference(
    stored: StudySettings, requested: StudySettings, new_params: Container[str]
) -> str | None:
    stored_identity, requested_identity = _get_identity(stored), _get_identity(requested)
    for key, old in stored_identity.items():
        new = requested_identity[key]
        if old != new and key == "fingerprint":
            return f"was tuned on other data ({stored.stream}, as it was then)"
        if old != new:
            return f"has {key.replace('_', ' ')} {old}, not {new}"
    for name in stored.fixed | requested.fixed:
        old, new = _describe_param(stored, name), _describe_param(requested, name)
        if old != new and name not in new_params:
            return f"has {name} {old}, not {new}"
    for name in stored.searched.keys() & requested.searched.keys():
        if stored.searched[name] != requested.searched[name]:
            return f"searches {name} over {stored.searched[name]}, not {requested.searched[name]}"
    names = stored.searched.keys() ^ requested.searched.keys()
    for name in sorted(name for name in names if stored.estimator and name not in new_params):
        return f"has {name} {_describe_param(stored, name)}, not {_describe_param(requested, name)}"
    return None


def _describe_param(settings: StudySettings, name: str) -> str:
    if name in settings.fixed:
        return f"fixed at {settings.fixed[name]}"
    return "searched" if name in settings.defaults else "unset"
