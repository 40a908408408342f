"""Arguments and options that several commands share. Each is named as its keyword in Python."""

import inspect
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tuner.core.errors import InputError


def make_option(kind: Any, metavar: str, help: str) -> Any:
    """Return the annotation of an option that is None unless given."""
    return Annotated[kind | None, Option(metavar=metavar, help=help)]


StreamArgument = Annotated[
    str,
    Argument(
        metavar="STREAM",
        help="A built-in name, a file, a directory, a quoted pattern or a database's URL.",
    ),
]
StudyArgument = Annotated[
    str, Argument(metavar="STUDY", help="A study's name, or its first part for the best of them.")
]
Set = Annotated[
    list[str] | None, Option("--set", metavar="K=V", help="Fix a parameter. Repeatable.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Output = Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Write to a file.")]

READING_OPTIONS = {
    "target": make_option(str, "COLUMN", "The label. [default: the last column]"),
    "drop": make_option(list[str], "COLUMN", "Leave a column out. Repeatable."),
    "use": make_option(list[str], "COLUMN", "Use a column that would be excluded. Repeatable."),
    "categorical": make_option(
        list[str], "COLUMN", "Take a column's values as categories, as written. Repeatable."
    ),
    "time": make_option(
        str, "COLUMN", "The column that orders the rows, or none for the file's order."
    ),
    "id": make_option(
        str, "COLUMN", "The column that identifies a row, or none. [default: detected]"
    ),
    "label_time": make_option(str, "COLUMN", "The column that says when each label became known."),
    "weight": make_option(str, "COLUMN", "The column of sample weights, for training and scoring."),
    "entity": make_option(
        list[str],
        "COLUMN",
        "A recurring entity, NAME=COLUMN,COLUMN for one in several columns, or none. Repeatable. "
        "[default: detected]",
    ),
    "task": make_option(str, "TASK", "classification or regression. [default: inferred]"),
    "rows": make_option(int, "N", "Use only the first N rows."),
    "sheet": make_option(str, "NAME", "The sheet of a workbook. [default: the first with a table]"),
    "query": make_option(str, "SQL", "The rows to read, if STREAM is a database."),
    "delimiter": make_option(
        str, "CHAR", "What separates cells, such as ; or tab. [default: guessed]"
    ),
    "decimal": make_option(str, "MARK", "The decimal mark, . or , [default: guessed]"),
    "header": Annotated[bool | None, Option(help="Whether the first row names the columns.")],
    "encoding": make_option(
        str, "NAME", "A text file's encoding, such as cp1252. [default: UTF-8]"
    ),
    "replicate": make_option(int, "K", "Which draw of a built-in stream."),
}
SCORING_OPTIONS = {
    "metric": make_option(str, "NAME", "What to score; `tuner list metrics` names them all."),
    "cost": make_option(
        str, "COSTS", "Minimize the mean cost, given as false-negative=X,false-positive=Y."
    ),
    "positive": make_option(str, "LABEL", "The class that is sought. [default: the rarer of two]"),
    "label_delay": make_option(str, "DELAY", "How late labels arrive: rows, or a time such as 3d."),
    "validation": make_option(
        str, "SCHEME", "For stationary models: holdout, 10-fold, 10x10-fold, loo, …"
    ),
    "replicates": make_option(int, "N", "How many draws of a built-in stream."),
    "seed": make_option(int, "N", "Seeds the models and the sampler."),
}
SPACE_OPTIONS = {
    "space": make_option(Path, "FILE", "A search space, which may name an external estimator.")
}
STORAGE_OPTIONS = {
    "storage": make_option(
        str, "URL", "The database. [default: $TUNER_STORAGE or sqlite:///storage/studies.db]"
    )
}
WORKER_OPTIONS = {
    "workers": make_option(int, "N", "Runs at once. [default: one a core]"),
    "ray_address": make_option(str, "ADDRESS", "A Ray cluster. [default: $RAY_ADDRESS or local]"),
}


def add_options[Command: Callable[..., None]](
    *groups: Mapping[str, Any],
) -> Callable[[Command], Command]:
    """Give a command these options. It gets them as `**keywords`, None where they are not given."""

    def add_options(command: Command) -> Command:
        signature = inspect.signature(command)
        *declared, _keywords = signature.parameters.values()
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for group in groups
            for name, kind in group.items()
        ]
        required = [parameter for parameter in declared if parameter.default is parameter.empty]
        # Switches such as --json come last in the help.
        rest = [
            parameter.replace(kind=parameter.KEYWORD_ONLY)
            for parameter in declared[len(required) :]
        ]
        vars(command)["__signature__"] = signature.replace(parameters=required + added + rest)
        return command

    return add_options


def parse_assignments(texts: list[str] | None) -> dict[str, Any]:
    """
    >>> parse_assignments(["C=0.5", "layers=300x200"])
    {'C': 0.5, 'layers': '300x200'}
    """
    values: dict[str, Any] = {}
    for text in texts or ():
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals and value):
            raise InputError(f"--set {text} is not valid: write it as NAME=VALUE, such as ems=5.")
        if name in values:
            raise InputError(f"--set gives {name} twice. Keep one.")
        values[name] = _parse_value(value)
    return values


def _parse_value(text: str) -> Any:
    """Read a value as TOML where it is, and otherwise as text.

    >>> [_parse_value(text) for text in ("0.5", "False", "3d", "0x10")]
    [0.5, False, '3d', '0x10']
    """
    try:
        value = tomllib.loads(f"v = {text.lower() if text in ('True', 'False') else text}")["v"]
    except ValueError:
        return text
    is_plain = isinstance(value, str | int | float | list) and not text.startswith("0x")
    return value if is_plain else text
