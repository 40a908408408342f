"""Settings as JSON and TOML hold them: one flat table, however their classes nest."""

import json
import tomllib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tuner.core.errors import InputError


def read_document(path: Path) -> Any:
    """Parse a JSON file, or a TOML file under any other suffix."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        return json.loads(text) if path.suffix.lower() == ".json" else tomllib.loads(text)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"Cannot parse {path}: {error}.") from None


def flatten_settings(settings: Any) -> dict[str, Any]:
    """Return a dataclass's fields, with each nested dataclass replaced by its fields."""
    values: dict[str, Any] = {}
    for field in fields(settings):
        value = getattr(settings, field.name)
        values |= flatten_settings(value) if is_dataclass(value) else {field.name: value}
    return values


def unflatten_settings[Settings](kind: type[Settings], values: Mapping[str, Any]) -> Settings:
    """Undo `flatten_settings`, checking the values. Keys that name no field are ignored."""
    return validate_values(kind, _nest_values(kind, values))


def validate_values(kind: Any, values: Any) -> Any:
    try:
        return TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        first = error.errors()[0]
        if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
            raise cause from None
        where = ".".join(map(str, first["loc"])) or "The value"
        raise InputError(f"{where} is {first['input']!r}: {first['msg']}.") from None


def _nest_values(kind: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        field.name: _nest_values(field.type, values)
        if is_dataclass(field.type)
        else values[field.name]
        for field in fields(kind)
        if is_dataclass(field.type) or field.name in values
    }
