"""Checking a model's objects against their declarations, before any of their code uses them."""

from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from numbers import Integral, Real
from types import CodeType, NoneType
from typing import Annotated, Any, Literal, TypeAliasType, Union, get_args, get_origin

import numpy as np

from tuner.core.state import (
    Bind,
    Dims,
    Dtype,
    Range,
    Size,
    StateError,
    require,
)
from tuner.persistence.classes import get_saved_fields

# A check that uses one of these is skipped where no ancestor binds it.
_INHERITED_SIZES = "n_features", "n_classes"
_SCALAR_TYPES: dict[Any, Any] = {
    bool: (bool, np.bool_),
    int: Integral,
    float: Real,
    None: NoneType,
}
_CONTAINERS = list, tuple, set, frozenset, dict
# What an expression or a `validate_state` raises on values that it was not written for.
_EVALUATION_ERRORS = LookupError, ValueError, TypeError, AttributeError, ArithmeticError

type Sizes = dict[str, Any]


class Validator:
    """`instances` are the objects that were built from records, by their `id`."""

    def __init__(self, instances: Collection[int]) -> None:
        self._instances = instances
        self._visited: set[tuple[Any, ...]] = set()

    def validate(self, value: Any, inherited: Sizes) -> None:
        """Check every object in `value`. A shared one is checked under each parent's sizes."""
        is_instance = id(value) in self._instances
        if not is_instance and type(value) not in _CONTAINERS:
            return
        if (key := (id(value), *inherited.items())) in self._visited:
            return
        self._visited.add(key)
        if is_instance:
            self._validate_instance(value, inherited)
            return
        for index, item in value.items() if isinstance(value, dict) else enumerate(value):
            if id(item) in self._instances or type(item) in _CONTAINERS:
                with _prefix_errors(f"[{index!r}]"):
                    self.validate(item, inherited)

    def _validate_instance(self, instance: Any, inherited: Sizes) -> None:
        cls = type(instance)
        state = instance._asdict() if issubclass(cls, tuple) else vars(instance)
        declared = get_saved_fields(cls) or {}
        hints = declared | {name: Any for name in state if name not in declared}
        sizes = dict(inherited)
        scope = ChainMap(sizes, state, {"self": instance})
        # Expressions may use any field and any dimension, so each pass ends before the next.
        markers: dict[str, list[tuple[Any, Any]]] = {}
        for name, value in state.items():
            with _prefix_errors(name):
                markers[name] = _match_type(value, hints[name])
        for check in (_define_dimensions, _validate_marker):
            for name in filter(markers.__contains__, hints):
                with _prefix_errors(name):
                    for marker, value in markers[name]:
                        check(marker, value, scope)
        for name, value in state.items():
            with _prefix_errors(name):
                self.validate(value, _bind_sizes(inherited, markers[name], scope))
        if hasattr(cls, "validate_state"):
            with _prefix_errors(""):
                instance.validate_state(sizes)


@contextmanager
def _prefix_errors(prefix: str) -> Iterator[None]:
    try:
        yield
    except StateError as error:
        path, rule = error.args
        separator = "." if prefix and path and not path.startswith("[") else ""
        raise StateError(prefix + separator + path, rule) from None
    except _EVALUATION_ERRORS as error:
        raise StateError(prefix, f"is inconsistent ({type(error).__name__}: {error})") from error


def _match_type(value: Any, hint: Any) -> list[tuple[Any, Any]]:
    """Check the type of `value`, and return the markers in `hint` with the values they apply to."""
    origin, args = get_origin(hint), get_args(hint)
    if isinstance(hint, TypeAliasType):
        return _match_type(value, hint.__value__)
    if isinstance(origin, TypeAliasType):
        return _match_type(value, origin.__value__[args])
    if origin is Annotated:
        markers = _match_type(value, args[0])
        return markers if value is None else markers + [(marker, value) for marker in args[1:]]
    if origin is Union:
        return _match_union(value, args)
    if origin is Literal:
        require(value in args, "", f"must be one of {args}, not {value!r}")
        return []
    expected = _SCALAR_TYPES.get(origin or hint, origin or hint)
    if hint is Any or not isinstance(expected, type | tuple):  # Such as a type parameter.
        return []
    if not isinstance(value, expected):
        name = getattr(origin or hint, "__name__", hint)
        raise StateError("", f"must have type {name}, not {type(value).__name__}")
    if origin is np.ndarray:
        _validate_dtype(value, get_args(args[1])[0])
    elif args and type(value) in _CONTAINERS:
        return [
            matched for pair in _pair_items(value, origin, args) for matched in _match_type(*pair)
        ]
    return []


def _match_union(value: Any, options: tuple[Any, ...]) -> list[tuple[Any, Any]]:
    rules = []
    for option in options:
        try:
            return _match_type(value, option)
        except StateError as error:
            rules.append(error.args[1])
    raise StateError("", ", or ".join(rules))


def _pair_items(value: Any, origin: Any, args: tuple[Any, ...]) -> list[tuple[Any, Any]]:
    """Return each item of a collection with its annotation."""
    if isinstance(value, dict):
        return [pair for item in value.items() for pair in zip(item, args, strict=False)]
    if origin is tuple and args[-1] is not ...:
        require(len(value) == len(args), "", f"must have {len(args)} items, not {len(value)}")
        return list(zip(value, args, strict=True))
    return [] if args[0] is Any else [(item, args[0]) for item in value]


def _validate_dtype(array: Any, scalar_type: Any) -> None:
    if isinstance(scalar_type, type) and issubclass(scalar_type, np.generic):
        is_valid = np.issubdtype(array.dtype, scalar_type) and array.dtype.isnative
        require(is_valid, "", f"must have dtype {scalar_type.__name__}, not {array.dtype}")


def _get_shape(value: Any) -> tuple[int, ...]:
    return value.shape if isinstance(value, np.ndarray) else (len(value),)


def _define_dimensions(marker: Any, value: Any, scope: ChainMap[str, Any]) -> None:
    if isinstance(marker, Dims):
        shape, ndim = _get_shape(value), len(marker.sizes)
        require(len(shape) == ndim, "", f"must have {ndim} dimensions, not shape {shape}")
        for size, length in zip(marker.sizes, shape, strict=True):
            if isinstance(size, str) and size.isidentifier():
                scope.setdefault(size, length)


def _validate_marker(marker: Any, value: Any, scope: Mapping[str, Any]) -> None:
    match marker:
        case Dtype(dtype=dtype):
            require(value.dtype == dtype, "", f"must have dtype {dtype}, not {value.dtype}")
        case Dims(sizes=sizes):
            shape, expected = _get_shape(value), tuple(_evaluate(size, scope) for size in sizes)
            is_valid = all(e in (None, n) for e, n in zip(expected, shape, strict=True))
            require(is_valid, "", f"must have shape {sizes} = {expected}, not {shape}")
        case Range(start=start, stop=stop) if (values := np.asarray(value)).size:
            if (bound := _evaluate(start, scope)) is not None:
                require(values.min() >= bound, "", f"must be >= {bound}, not {values.min()}")
            if (bound := _evaluate(stop, scope)) is not None:
                require(values.max() < bound, "", f"must be < {bound}, not {values.max()}")


def _bind_sizes(
    inherited: Sizes, markers: list[tuple[Any, Any]], scope: Mapping[str, Any]
) -> Sizes:
    """Return the sizes for a field's value. A size that is bound to None is not passed on."""
    items = (item for m, _ in markers if isinstance(m, Bind) for item in m.sizes.items())
    sizes = inherited | {name: _evaluate(size, scope) for name, size in items}
    return {name: size for name, size in sizes.items() if size is not None}


def _evaluate(size: Size, scope: Mapping[str, Any]) -> Any:
    """Expressions come from the classes' annotations, never from a file."""
    if not isinstance(size, str):
        return size
    try:
        return eval(_compile_expression(size), {}, scope)
    except NameError as error:
        if error.name in _INHERITED_SIZES:
            return None
        raise


@cache
def _compile_expression(expression: str) -> CodeType:
    return compile(expression, "<size>", "eval")
