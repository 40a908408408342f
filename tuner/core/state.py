"""Declaring the state that a class keeps in a model file.

The fields of a `stateful` class are its annotations, and those of its `stateful` or dataclass
bases. Loading sets them, checks each against its annotation, calls the optional method
`validate_state(sizes)` for rules across fields, and only then calls `__setstate__`.

>>> from tuner.core.arrays import Codes, Floats, Matrix
>>> @stateful("example")
... class Table:
...     rows: Annotated[Matrix, Dims("n_rows", "n_features")]
...     order: Annotated[Codes, Dims("n_rows"), Range(0, "n_rows")]
...     _norms: Transient[Floats | None] = None
>>> list(get_fields(Table))
['rows', 'order']

A size is an integer or an expression, such as "n_rows + 1" or "len(self.classes)". Its names are
the object's fields, the sizes that an ancestor has passed down with `Bind`, and the dimensions of
the object's arrays: the first dimension that has an unknown name defines it.
"""

from annotationlib import Format, get_annotations
from collections.abc import Callable
from functools import cache, cached_property
from typing import Annotated, Any, ClassVar, get_origin

type Size = int | float | str | None
# A cache. It is neither saved nor pickled: give it a class default, or set it in `__setstate__`.
type Transient[T] = Annotated[T, "transient"]
# A field that an instance may lack, as an unfitted estimator lacks its fitted attributes.
type MaybeUnset[T] = Annotated[T, "maybe unset"]

# The format name of each class, or None for a base class that only contributes fields.
FORMAT_NAMES: dict[type, str | None] = {}


class Dims:
    """The shape of an array, or the length of a collection. None allows any size."""

    def __init__(self, *sizes: Size) -> None:
        self.sizes = sizes


class Range:
    """Requires `start <= value < stop` of a number, or of every element. None is no bound."""

    def __init__(self, start: Size, stop: Size = None) -> None:
        self.start, self.stop = start, stop


class Dtype:
    """The dtype of an array whose annotation cannot express it, such as a structured one."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype


class Bind:
    """Passes sizes to every object below this field: `Bind(n_features="context.n_columns")`."""

    def __init__(self, **sizes: Size) -> None:
        self.sizes = sizes


class StateError(ValueError):
    """Its `args` are a field's path and the rule that the field's value breaks."""


def require(condition: Any, field: str, rule: str) -> None:
    """Check one rule in `validate_state`: `require(start <= stop, "start", "must be <= stop")`."""
    if not condition:
        raise StateError(field, rule)


def stateful[T: type](format_name: str | None) -> Callable[[T], T]:
    """Declare a class, a dataclass or a NamedTuple. Subclasses need their own declaration."""

    def declare(cls: T) -> T:
        FORMAT_NAMES[cls] = format_name
        if not issubclass(cls, tuple) and cls.__getstate__ is object.__getstate__:
            cls.__getstate__ = get_state  # type: ignore[assignment,method-assign]
        return cls

    return declare


def get_state(instance: Any) -> dict[str, Any]:
    """Return the attributes without the caches. A `__getstate__` that trims arrays starts here."""
    transient = _get_transient_names(instance.__class__)
    return {name: value for name, value in vars(instance).items() if name not in transient}


@cache
def get_fields(cls: type) -> dict[str, Any]:
    """Return the annotation of each saved field."""
    transient = _get_transient_names(cls)
    return {name: hint for name, hint in _get_hints(cls).items() if name not in transient}


@cache
def _get_transient_names(cls: type) -> frozenset[str]:
    marked = [name for name, hint in _get_hints(cls).items() if get_origin(hint) is Transient]
    members = (item for base in cls.__mro__ for item in vars(base).items())
    return frozenset(marked + [name for name, m in members if isinstance(m, cached_property)])


def _get_hints(cls: type) -> dict[str, Any]:
    hints: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        if base in FORMAT_NAMES or "__dataclass_fields__" in vars(base):
            hints |= get_annotations(base, format=Format.FORWARDREF)
    return {name: hint for name, hint in hints.items() if get_origin(hint) is not ClassVar}
