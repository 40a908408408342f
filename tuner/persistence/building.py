"""Building validated objects from records."""

from dataclasses import MISSING, fields, is_dataclass
from typing import Any, get_origin

import numpy as np

from tuner.core.errors import InputError
from tuner.core.state import MaybeUnset, StateError, require
from tuner.estimators.base import Estimator
from tuner.features.encoding import Encoding
from tuner.learners.parameters import get_parameters
from tuner.learners.settings import Settings
from tuner.persistence.classes import REGISTERED_PREFIX, get_saved_classes, get_saved_fields
from tuner.persistence.records import Record
from tuner.persistence.validation import Validator


def build_model(record: Record | list[Record], is_migrated: bool = False) -> Any:
    """Return the object that a record of the current format describes, or raise StateError.

    If it `is_migrated` from an older format, a dataclass field that was added since takes its
    `LegacyDefault` value, or else its default.
    """
    builder = _Builder(is_migrated)
    model = builder.build_validated(record)
    for instance in builder.instances.values():
        if hasattr(type(instance), "__setstate__"):
            state = dict(vars(instance))
            vars(instance).clear()
            instance.__setstate__(state)
    return model


def validate_model(record: Record) -> None:
    """Raise the StateError that `build_model` would."""
    _Builder(is_migrated=False).build_validated(record)


class _Builder:
    def __init__(self, is_migrated: bool) -> None:
        self._is_migrated = is_migrated
        # By `id`, children before their parents. No `__setstate__` has seen them yet.
        self.instances: dict[int, Any] = {}
        self._classes = get_saved_classes()
        self._built: dict[int, Any] = {}

    def build_validated(self, record: Record | list[Record]) -> Any:
        model = self._build(record)
        Validator(self.instances).validate(model, {})
        return model

    def _build(self, value: Any) -> Any:
        cls: Any = Record if isinstance(value, Record) else type(value)
        if cls not in (Record, np.ndarray, list, dict, tuple, set, frozenset):
            return value
        if id(value) in self._built:
            return self._built[id(value)]
        # A mutable object is registered before it is filled, since its items may refer to it.
        built: Any
        if cls is Record:
            built = self._build_instance(value)
        elif cls is np.ndarray:  # Kernels need C order, and write in place.
            built = np.require(value, requirements=("C", "ALIGNED", "WRITEABLE"))
        elif cls is list:
            built = self._built[id(value)] = []
            built.extend(map(self._build, value))
        elif cls is dict:
            built = self._built[id(value)] = {}
            built.update((self._build(key), self._build(item)) for key, item in value.items())
        else:
            built = cls(map(self._build, value))
        self._built[id(value)] = built
        return built

    def _build_instance(self, record: Record) -> Any:
        if record.name == "encoding":
            return Encoding.from_dict(record.fields)
        cls: Any = self._find_class(record.name)
        if self._is_migrated and is_dataclass(cls):
            record.fields = _get_defaults(cls) | record.fields
        if (hints := get_saved_fields(cls)) is not None:
            _validate_field_names(cls, record, hints)
            if issubclass(cls, Settings) and not issubclass(cls, Estimator):
                _validate_parameters(cls, record)
        if issubclass(cls, tuple):
            instance = cls(**self._build(record.fields))
        else:
            instance = self._built[id(record)] = object.__new__(cls)
            vars(instance).update(self._build(record.fields))
        self.instances[id(instance)] = instance
        return instance

    def _find_class(self, name: str) -> type:
        if name in self._classes:
            return self._classes[name]
        if name.startswith(REGISTERED_PREFIX):
            _, role, declared, *_ = name.split(".")
            raise InputError(
                f"The model uses the {role} {declared!r}, which is not part of tuner. Call "
                "tuner.register with its settings class before loading."
            )
        raise InputError(
            f"The saved model has a part {name!r}, which this tuner does not know. If a "
            "newer one wrote it, upgrade drift-tuner."
        )


def _get_defaults(cls: Any) -> dict[str, Any]:
    defaults = {field.name: field.default for field in fields(cls) if field.default is not MISSING}
    defaults |= {f.name: f.default_factory() for f in fields(cls) if callable(f.default_factory)}
    parameters = get_parameters(cls).values() if issubclass(cls, Settings) else ()
    return defaults | {p.name: p.legacy_default for p in parameters if p.legacy_default is not None}


def _validate_field_names(cls: type, record: Record, hints: dict[str, Any]) -> None:
    for name in record.fields:
        # Users may set attributes on an estimator, but none that hides a method or a property.
        is_public = not (name.startswith("_") or hasattr(cls, name))
        require(
            name in hints or (is_public and issubclass(cls, Estimator)),
            name,
            f"is not a field of {record.name!r}",
        )
    for name, hint in hints.items():
        is_present = name in record.fields or get_origin(hint) is MaybeUnset
        require(is_present, name, f"is missing from {record.name!r}")


def _validate_parameters(cls: type, record: Record) -> None:
    """Apply the same parameter constraints as at the first fit."""
    for name, parameter in get_parameters(cls).items():
        try:
            record.fields[name] = parameter.validate(record.fields[name])
        except InputError as error:
            rule = f"of {record.name!r} is invalid ({str(error).rstrip('.')})"
            raise StateError(name, rule) from None
