"""Command lines for the user to copy."""

import shlex
from collections.abc import Mapping
from typing import Any

from tuner.evaluation.metric_options import is_user_metric
from tuner.io.sources import redact_source
from tuner.reporting.summaries import MAX_DETAILED_MODELS, has_zero_score
from tuner.search.results import Result, StudyResult
from tuner.storage.database import DEFAULT_URL, Database
from tuner.storage.studies import Study

_MAX_LINE_LENGTH = 80


def format_command(*arguments: object) -> str:
    return shlex.join(["tuner", *map(str, arguments)])


def wrap_command(command: str) -> str:
    """Put each option of a command over `_MAX_LINE_LENGTH` on a continuation line."""
    if len(command) <= _MAX_LINE_LENGTH:
        return command
    words = map(shlex.quote, shlex.split(command))
    return " ".join(f"\\\n  {word}" if word.startswith("--") else word for word in words)


def get_metric_args(metric: str) -> list[str]:
    """A user's metric must be named again, since a stored name is never imported."""
    return ["--metric", metric] if is_user_metric(metric) else []


def suggest_search_commands(result: Result, stream: str, options: Mapping[str, Any]) -> list[str]:
    """Return the commands to run after a search with `options`, or [] if it has no winner."""
    if result.configuration is None or has_zero_score(result.best):
        return []
    storage_args = _get_storage_args(Database(options["storage"])) if options["storage"] else []
    if len(result.studies) > MAX_DETAILED_MODELS:
        return [format_command("show", result.best.name, *storage_args)]
    space = options["space"] if result.configuration.model.estimator else None
    commands = _build_next_commands(
        result.best.name, result.best.metric, storage_args, space, redact_source(stream)
    )
    return [format_command("dashboard", *storage_args), *commands]


def suggest_study_commands(study: Study) -> list[str]:
    """Return the commands to run on a stored study, or [] if it has no winner."""
    if study.trials.best is None or has_zero_score(StudyResult.from_study(study)):
        return []
    settings = study.settings
    storage_args = [] if study.database.name == DEFAULT_URL else _get_storage_args(study.database)
    return _build_next_commands(
        study.name,
        settings.protocol.metric,
        storage_args,
        settings.estimator and "SPACE.toml",
        settings.source,
    )


def _get_storage_args(database: Database) -> list[str]:
    """The password is left out, since PGPASSWORD or ~/.pgpass can supply it."""
    return ["--storage", redact_source(database.name, absolute=True)]


def _build_next_commands(
    study: str, metric: str, storage_args: list[str], space: object, stream: str | None
) -> list[str]:
    options = [*storage_args, *(["--space", space] if space else [])]
    return [
        format_command("report", study, "-o", "report.html", *options, *get_metric_args(metric)),
        format_command("export", study, "-o", "best.toml", *options),
        format_command("run", stream or "DATA", "--config", "best.toml", *get_metric_args(metric)),
    ]
