"""The commands that print a report's headline figure again."""

import json
from collections.abc import Sequence
from glob import has_magic
from typing import Any

from tuner.estimators.configuration import Configuration
from tuner.estimators.documents import flatten_settings
from tuner.estimators.protocol import EvaluationProtocol
from tuner.features.encoding import Encoding
from tuner.io.selection import Selection
from tuner.io.sources import is_url
from tuner.reporting.commands import format_command, get_metric_args
from tuner.reporting.report.content import ReportRun
from tuner.storage.redaction import digest_categories
from tuner.storage.studies import Study

_MAX_COMMAND_LENGTH = 600


def build_reproduction_commands(
    study: Study, winner: Configuration, replicates: Sequence[int], run: ReportRun | None
) -> list[list[str]]:
    """Return alternative command sequences, the preferred one first.

    One `run` command that needs no database is preferred, unless it is impossible or too long.
    """
    settings = study.settings
    source = _strip_directories(settings.source or "DATA")
    replicate_options = (
        {"replicate": replicates[0], "replicates": len(replicates)} if replicates else {}
    )
    space = {"space": settings.estimator and "SPACE.toml"}
    options = _format_nondefault_options({"rows": settings.selection.rows} | replicate_options)
    export_and_run = [
        format_command("export", study.name, "-o", "best.toml", *_format_nondefault_options(space)),
        format_command(
            "run",
            source,
            "--config",
            "best.toml",
            *options,
            *get_metric_args(settings.protocol.metric),
        ),
    ]
    if not (run and _is_encoding_reproducible(run, winner)):
        return [export_and_run]
    model_options = {"model": settings.model, **space, "seed": settings.seed}
    arguments = _format_nondefault_options(
        model_options
        | flatten_settings(settings.selection)
        | flatten_settings(settings.protocol)
        | replicate_options
    )
    for name, value in winner.params.items():
        arguments += ["--set", f"{name}={value if isinstance(value, str) else _format_toml(value)}"]
    command = format_command("run", source, *arguments)
    return [[command]] if len(command) <= _MAX_COMMAND_LENGTH else [export_and_run, [command]]


def _is_encoding_reproducible(run: ReportRun, winner: Configuration) -> bool:
    """Return whether refitting gives the stored encoding; not so on another replicate."""
    assert winner.encoding
    problem, scale = run.problem, winner.encoding.scale
    refitted = (
        problem.get_encoding(scale) if problem.held_out else Encoding.from_stream(run.stream, scale)
    )
    current, stored = (
        digest_categories(e, problem.fingerprint) for e in (refitted, winner.encoding)
    )
    return current.to_dict() == stored.to_dict()


def _format_nondefault_options(options: dict[str, Any]) -> list[object]:
    """Return the command-line arguments of the options that differ from their defaults."""
    defaults = (
        flatten_settings(Selection())
        | flatten_settings(EvaluationProtocol())
        | {"space": None, "seed": 0}
    )
    return [
        argument
        for name, value in options.items()
        if name not in defaults or value != defaults[name]
        for argument in _format_option(name.replace("_", "-"), value)
    ]


def _strip_directories(source: str) -> str:
    """Keep only the file name, or a pattern's directory, since reports are shared."""
    if is_url(source) and not source.startswith("sqlite"):
        return source
    parts = source.replace("\\", "/").split("/")
    first_pattern = next((i for i, part in enumerate(parts) if has_magic(part)), len(parts))
    return "/".join(parts[max(0, first_pattern - 1) :])


def _format_toml(value: Any) -> str:
    """
    >>> _format_toml([{"model": "gf-nb", "window": 50}, True])
    '[{model="gf-nb",window=50},true]'
    """
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}={_format_toml(inner)}" for key, inner in value.items()) + "}"
    return (
        f"[{','.join(map(_format_toml, value))}]" if isinstance(value, list) else json.dumps(value)
    )


def _format_option(name: str, value: object) -> list[object]:
    if isinstance(value, bool):
        return [f"--{name}" if value else f"--no-{name}"]
    values = value if isinstance(value, tuple) else [value]
    return [argument for item in values for argument in (f"--{name}", item)]
