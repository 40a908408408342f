"""A parameter's name, default and valid values, read from its settings class."""

from dataclasses import dataclass, fields
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import numpy as np
from annotated_types import DocInfo
from pydantic import TypeAdapter, ValidationError

from tuner.core.errors import InputError, make_unknown_name_error
from tuner.learners.layers import LAYERS_VALIDATOR
from tuner.learners.settings import LegacyDefault

MAX_SEED = 2**32 - 1


@dataclass(frozen=True)
class Parameter:
    name: str
    annotation: Any
    default: Any
    help: str = ""

    @property
    def legacy_default(self) -> Any:
        """The value with which trials ran before it existed. None if any value matches them."""
        marks = (
            mark.value for mark in get_args(self.annotation) if isinstance(mark, LegacyDefault)
        )
        return next(marks, self.default)

    @property
    def is_layers(self) -> bool:
        return LAYERS_VALIDATOR in get_args(self.annotation)

    @property
    def type(self) -> Any:
        """int, float, str, a Literal, or Any for a parameter of an external estimator."""
        annotated = get_origin(self.annotation) is Annotated
        kind = get_args(self.annotation)[0] if annotated else self.annotation
        return get_args(kind)[0] if isinstance(kind, UnionType) else kind  # Without the None.

    def validate(self, value: Any) -> Any:
        """Return `value` in its proper type. Text such as "0.5" is converted.

        >>> Parameter("ems", int, 5).validate("7")
        7
        """
        value = value.item() if isinstance(value, np.generic) else value
        if self.type is Any:
            return value
        if get_origin(self.type) is Literal and value not in get_args(self.type):
            raise make_unknown_name_error(self.name, str(value), get_args(self.type))
        if isinstance(value, bool):
            raise InputError(f"{self.name}={value} is not valid: it is not a yes-or-no setting.")
        try:
            return _get_adapter(self.annotation).validate_python(value)
        except ValidationError as error:
            rule = error.errors()[0]["msg"].removeprefix("Value error, ").replace("Input ", "it ")
            raise InputError(f"{self.name}={value} is not valid: {rule}.") from None


SCALE = Parameter(
    "scale", Literal["none", "standard", "minmax", "pca"], "none", "How numeric columns are scaled."
)


@cache
def get_parameters(settings: Any) -> dict[str, Parameter]:
    """Return the annotated fields of a settings dataclass."""
    hints = get_type_hints(settings, include_extras=True)
    parameters = {}
    for field in fields(settings):
        annotation = hints[field.name]
        notes = [note.documentation for note in get_args(annotation) if isinstance(note, DocInfo)]
        if notes:
            parameters[field.name] = Parameter(field.name, annotation, field.default, notes[0])
    return parameters


def validate_seed(seed: int) -> int:
    if not (isinstance(seed, int | np.integer) and 0 <= seed <= MAX_SEED):
        raise InputError(f"seed={seed} is not valid: use an integer from 0 to {MAX_SEED}.")
    return int(seed)


@cache
def _get_adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)
