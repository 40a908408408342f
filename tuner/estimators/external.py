"""An external estimator, named by the import paths of its class and of those inside it.

Importing runs code, so a path must come from a file that the user named, never from a database.
Models and studies hold the document as text: a lone path as it is, and anything nested as JSON.
"""

import inspect
import json
import pkgutil
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from tuner.core.errors import InputError, Option, make_unknown_name_error
from tuner.learners.adapter import LIBRARY_DEFAULTS, get_library_name
from tuner.learners.nested_params import (
    SEPARATOR,
    clone_with_params,
    get_nested_params,
    has_params,
    split_params,
)
from tuner.learners.settings import Params

_CLASS = "class"
_RIVER_MODULES = "river.base.classifier", "river.base.regressor"


def as_text(document: Any) -> str:
    """Take a path or a class, a list of steps, or a table with a `class` and its parts.

    >>> as_text(["a.Scaler", {"class": "a.Bagging", "model": dict}])
    '["a.Scaler", {"class": "a.Bagging", "model": "builtins.dict"}]'
    """

    def path(given: Any) -> str:
        if not isinstance(given, type):
            raise InputError(
                f"The estimator {given!r} cannot be named. Give its class, or the class's import "
                "path, and put its values among the parameters."
            )
        return f"{given.__module__}.{given.__qualname__}"

    text = json.dumps(document, default=path)
    return json.loads(text) if text.startswith('"') else text


def as_document(text: str) -> Any:
    """Undo `as_text`. This imports nothing."""
    with suppress(ValueError):
        return json.loads(text)
    return text


@dataclass(frozen=True)
class EstimatorSpec:
    """A class and the estimators that it is built from, by the names that its parameters use."""

    kind: type
    parts: dict[str, EstimatorSpec] = field(default_factory=dict)
    # For each argument that takes several estimators, their names among the parts.
    groups: dict[str, list[str]] = field(default_factory=dict)

    @property
    def classes(self) -> list[type]:
        return [self.kind, *(kind for part in self.parts.values() for kind in part.classes)]

    @property
    def last_step(self) -> type:
        """The class that predicts: a pipeline's last, or else `kind`."""
        steps = self.groups.get("steps")
        return self.parts[steps[-1]].last_step if steps else self.kind

    def build(self, params: Params) -> Any:
        outer, inner = split_params(params)
        parts = {name: part.build(inner.pop(name, {})) for name, part in self.parts.items()}
        positional = []
        for argument, names in self.groups.items():
            named = [(name, parts.pop(name)) for name in names]
            if _get_arguments(self.kind)[argument].kind is inspect.Parameter.VAR_POSITIONAL:
                positional = named
            else:  # River's ensembles take their members without names.
                is_named = hasattr(self.kind, "get_params")
                outer[argument] = named if is_named else [member for _, member in named]
        if inner:  # These belong to objects that the class makes for itself.
            default_parts = get_nested_params(self.kind(*positional, **outer, **parts))
            outer |= {
                name: clone_with_params(default_parts[name], values)
                for name, values in inner.items()
            }
        return self.kind(*positional, **outer, **parts)

    def get_defaults(self) -> Params:
        """Return each parameter's default, or None where it has none."""
        declared, nested_params = self._get_declared_defaults(), {}
        # A class may refuse to be built until the space gives it values. Its signature remains.
        with suppress(Exception):
            nested_params = get_nested_params(self.build(self._get_required_params()))
        library = LIBRARY_DEFAULTS.get(get_library_name(self.kind), {})
        defaults = declared | {
            k: _unwrap_number(v) for k, v in nested_params.items() if k not in declared
        }
        named = {*self.parts, *self.groups, "_POSITIONAL_ARGS"}
        defaults = {k: v for k, v in defaults.items() if k.partition(SEPARATOR)[0] not in named}
        for name, part in self.parts.items():
            defaults |= {name + SEPARATOR + k: value for k, value in part.get_defaults().items()}
        return defaults | library

    def _get_declared_defaults(self) -> Params:
        return {
            name: None if argument.default is argument.empty else argument.default
            for name, argument in _get_arguments(self.kind).items()
            if argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
        }

    def _get_required_params(self) -> Params:
        arguments, named = _get_arguments(self.kind), {*self.parts, *self.groups}
        names = [
            k
            for k in self._get_declared_defaults()
            if arguments[k].default is inspect.Parameter.empty
        ]
        for name, part in self.parts.items():
            names += [name + SEPARATOR + inner for inner in part._get_required_params()]
        return {name: None for name in names if name not in named}


@cache
def parse_estimator_spec(text: str) -> EstimatorSpec:
    document = as_document(text)
    spec = _parse_document(document)
    if not (is_river(spec.last_step) or _is_scikit_learn(spec.last_step)):
        raise InputError(
            f"{document!r} is not a scikit-learn or River classifier or regressor. Name such a "
            "class, or a list of steps that ends in one."
        )
    return spec


def is_river(cls: type) -> bool:
    return any(base.__module__ in _RIVER_MODULES for base in cls.__mro__)


def is_regressor(cls: type) -> bool:
    from sklearn.base import RegressorMixin

    is_river_regressor = any(base.__module__ == _RIVER_MODULES[1] for base in cls.__mro__)
    return is_river_regressor or issubclass(cls, RegressorMixin)


def validate_task(text: str, is_regression: bool) -> None:
    cls = parse_estimator_spec(text).last_step
    if is_regressor(cls) != is_regression:
        kind, other = ("regressor", "classifier") if is_regression else ("classifier", "regressor")
        task = Option("task", "classification" if is_regression else "regression")
        raise InputError(t"{cls.__name__} is a {other}. Name a {kind}, or pass {task}.")


def _is_scikit_learn(cls: type) -> bool:
    from sklearn.base import ClassifierMixin, RegressorMixin

    return issubclass(cls, ClassifierMixin | RegressorMixin)


def _parse_document(document: Any) -> EstimatorSpec:
    if isinstance(document, list) and document:
        return _build_pipeline_spec([_parse_document(step) for step in document])
    table = dict(document) if isinstance(document, dict) else {_CLASS: document}
    kind = _import_class(table.pop(_CLASS, document))
    parts, groups = dict[str, EstimatorSpec](), dict[str, list[str]]()
    for argument, inner in table.items():
        if argument not in _get_arguments(kind):
            raise make_unknown_name_error(
                f"{kind.__name__} argument", argument, _get_arguments(kind)
            )
        is_group = isinstance(inner, dict) and _CLASS not in inner
        members = inner if is_group else {argument: inner}
        if repeated := members.keys() & parts.keys():
            raise InputError(f"Two parts of {kind.__name__} are named {min(repeated)}. Rename one.")
        parts |= {name: _parse_document(member) for name, member in members.items()}
        groups |= {argument: list(members)} if is_group else {}
    return EstimatorSpec(kind, parts, groups)


def _build_pipeline_spec(steps: list[EstimatorSpec]) -> EstimatorSpec:
    """Steps are named as each library names them: River by class, scikit-learn in lower case."""
    libraries = {hasattr(step.kind, "get_params") for step in steps}
    if len(libraries) > 1:
        raise InputError("A pipeline cannot mix steps of scikit-learn and River. Use one of them.")
    is_scikit_learn = libraries.pop()
    names = [step.kind.__name__ for step in steps]
    names = [name.lower() for name in names] if is_scikit_learn else names
    path = "sklearn.pipeline.Pipeline" if is_scikit_learn else "river.compose.Pipeline"
    if len(set(names)) < len(names):
        raise InputError(
            f"The steps {', '.join(names)} repeat a class. Give them names, as in "
            f'{{ class = "{path}", steps = {{ first = "…", second = "…" }} }}.'
        )
    return EstimatorSpec(
        _import_class(path), dict(zip(names, steps, strict=True)), {"steps": names}
    )


def _import_class(path: Any) -> type:
    if not isinstance(path, str):
        raise InputError(
            f"{path!r} names no estimator. Give an import path, a list of steps, or a table with "
            'class = "PATH". Plain values go under [params].'
        )
    try:
        cls = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot import the estimator {path!r}: {error}. Give a full path such as "
            "sklearn.linear_model.LogisticRegression, and install its package."
        ) from None
    # Nothing else is ever called with a file's values.
    if not (inspect.isclass(cls) and (has_params(cls) or _is_scikit_learn(cls))):
        raise InputError(f"{path!r} is not a scikit-learn or River class. Name such a class.")
    return cls


def _get_arguments(kind: type) -> dict[str, inspect.Parameter]:
    """River's ensembles are lists too, so the class's signature may be a list's."""
    _self, *arguments = inspect.signature(kind.__init__).parameters.values()  # type: ignore[misc]
    return {argument.name: argument for argument in arguments}


def _unwrap_number(value: Any) -> Any:
    """River turns a number, such as a learning rate, into an object that holds just that."""
    if hasattr(type(value), "_get_params") and len(inner := get_nested_params(value)) == 1:
        (only,) = inner.values()
        return only if isinstance(only, int | float) else value
    return value
