"""Validation and parsing of the public functions' arguments."""

import logging
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from tuner.core.errors import InputError, Option, make_unknown_name_error
from tuner.estimators.configuration import Configuration, read_configuration
from tuner.estimators.registry import list_model_names
from tuner.learners.settings import Params
from tuner.search.spaces.file import SpaceFile

type FilePath = str | PathLike[str]
type SpaceArgument = FilePath | Mapping[str, Any] | None
# Receives a message for the user, such as what was read or written.
type Notify = Callable[[str], None]
# Receives the completed fraction of the work, from 0 to 1.
type ProgressCallback = Callable[[float], None]

log: Notify = logging.getLogger("tuner").info


def validate_type(name: str, value: Any, types: Any, expected: str) -> None:
    if not isinstance(value, types):
        raise InputError(f"{name} is of type {type(value).__name__}. Give {expected}.")


def validate_booleans(**arguments: Any) -> None:
    """Reject values that would be coerced to bool, such as an Optuna pruner or "no"."""
    for name, value in arguments.items():
        validate_type(name, value, bool | np.bool_, "True or False")


def validate_integer(name: str, value: Any, minimum: int) -> None:
    """Accept None or an integer of at least `minimum`. Reject bool, which subclasses int."""
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if value is not None and not (is_integer and value >= minimum):
        raise InputError(t"{Option(name, value)} is not valid: use an integer from {minimum} up.")


def parse_path(name: str, value: Any) -> Path | None:
    validate_type(name, value, str | PathLike | None, "a file's path")
    return None if value is None else Path(value).expanduser()


def filter_paths(*values: Any) -> list[Path]:
    return [Path(value).expanduser() for value in values if isinstance(value, str | PathLike)]


def parse_model_names(model: Any) -> list[str]:
    names = list(model) if isinstance(model, Iterable) and not isinstance(model, str) else [model]
    for name in names:
        validate_type(
            "model",
            name,
            str | None,
            'a name such as "sea-svm"; an external estimator goes in space',
        )
    return [name for name in names if name is not None]


def parse_fixed_params(params: Any) -> Params:
    validate_type("set", params, Mapping | None, 'a dict such as {"ems": 5}')
    return {str(name): value for name, value in (params or {}).items()}


def load_space(space: Any) -> SpaceFile:
    """Load a space file, or its contents as a dict in which the "params" key is optional.

    >>> params = {"C": {"low": 1, "high": 9}}
    >>> load_space(params) == load_space({"params": params})
    True
    """
    validate_type("space", space, str | PathLike | Mapping | None, "a file's path or a dict")
    if not isinstance(space, Mapping):
        return SpaceFile.read(Path(space).expanduser()) if space else SpaceFile()
    document = {str(key): value for key, value in space.items()}
    if "params" not in document:
        param_names = [key for key in document if key not in ("estimator", *list_model_names())]
        document["params"] = {key: document.pop(key) for key in param_names}
    try:
        return SpaceFile.from_document(document)
    except InputError as error:
        raise InputError(t"Cannot use the space. {error}") from None


def load_configuration(name: str, value: Any) -> Configuration:
    """Load an exported file, or return the best configuration of a search result."""
    value = getattr(value, "configuration", value)
    validate_type(
        name, value, str | PathLike | Configuration, "an exported file or a search's result"
    )
    if isinstance(value, Configuration):
        return value
    return read_configuration(Path(value).expanduser())


def resolve_format(name: Any, path: Path | None, formats: Iterable[str], default: str) -> str:
    """Return the format `name`, else the one inferred from the suffix of `path`, else `default`."""
    suffix = path.suffix.lower().lstrip(".") if path else ""
    inferred = {"md": "markdown", "tex": "latex"}.get(suffix, suffix)
    resolved = str(name).lower() if name else inferred if inferred in formats else default
    if resolved not in formats:
        raise make_unknown_name_error("format", resolved, formats)
    if inferred in formats and inferred != resolved:
        raise InputError(f"The format {resolved} does not match the name {path}. Change either.")
    return resolved
