"""A model's objects as JSON and a list of arrays, and back.

JSON holds None, booleans, finite numbers and text as they are. Anything else is an object whose
first key is a type tag, such as {"tuple": [1, 2]}. A shareable object has an "id" at its first
occurrence, and is {"same": id} after that.
"""

import math
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from tuner.core.errors import InputError
from tuner.core.state import FORMAT_NAMES, get_fields, require
from tuner.estimators.external import is_river
from tuner.features.encoding import Encoding
from tuner.persistence.classes import REGISTERED_PREFIX, get_saved_classes
from tuner.persistence.records import Record

# Values that labels and settings may have: each tag's type, encoder and decoder.
_SCALAR_CODECS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "float": (float, str, float),
    "decimal": (Decimal, str, Decimal),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "timedelta": (
        timedelta,
        lambda x: [x.days, x.seconds, x.microseconds],
        lambda x: timedelta(*x),
    ),
    "range": (range, lambda x: [x.start, x.stop, x.step], lambda x: range(*x)),
}
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_BIT_GENERATORS = {"PCG64": np.random.PCG64, "MT19937": np.random.MT19937}
_MT19937_KEY_SIZE = 624


class StateWriter:
    def __init__(self) -> None:
        self.arrays: list[Any] = []
        # External estimators, and whatever else only pickle can write.
        self.external: list[Any] = []
        self._names = {cls: name for name, cls in get_saved_classes().items()}
        # Holding each value keeps its id() from being used again.
        self._seen: dict[int, tuple[int, Any]] = {}
        self._has_registered_classes = False

    def write_model(self, model: Any) -> Any:
        node = self._write(model)
        for value in () if self._has_registered_classes else self.external:
            if not (isinstance(value, BaseEstimator) or is_river(type(value))):
                raise InputError(
                    f"The model holds a {type(value).__qualname__}, which a saved model cannot. "
                    "Use text, numbers or dates for labels and settings, or use pickle.dump."
                )
        return node

    def _write(self, value: Any) -> Any:
        cls = type(value)
        if value is None or cls in (bool, int, str) or (cls is float and math.isfinite(value)):
            return value
        if cls is tuple:
            return {"tuple": [*map(self._write, value)]}
        if isinstance(value, np.generic):
            return {"scalar": self._write(np.asarray(value))}
        for name, (scalar_type, to_json, _) in _SCALAR_CODECS.items():
            if isinstance(value, scalar_type):
                return {name: to_json(value)}
        if id(value) in self._seen:
            return {"same": self._seen[id(value)][0]}
        index = len(self._seen)
        self._seen[id(value)] = index, value
        return self._write_shareable(value) | {"id": index}

    def _write_shareable(self, value: Any) -> dict[str, Any]:
        cls = type(value)
        if cls in (list, set, frozenset):
            return {cls.__name__: [*map(self._write, value)]}
        if cls is dict:
            return {"dict": [[*map(self._write, item)] for item in value.items()]}
        if cls in (np.ndarray, np.memmap):
            if value.dtype == object:
                return {"objects": [*map(self._write, value.flat)], "shape": value.shape}
            self.arrays.append(value)
            return {"array": len(self.arrays) - 1}
        if cls is np.random.RandomState:
            return {"random-state": self._write(value.get_state(legacy=False))}
        if cls is np.random.Generator and type(value.bit_generator) in _BIT_GENERATORS.values():
            return {"generator": self._write(value.bit_generator.state)}
        if cls is Encoding:
            return {"encoding": value.to_dict()}
        if name := self._names.get(cls):
            self._has_registered_classes |= name.startswith(REGISTERED_PREFIX)
            if (state := _get_saved_state(value)) is not None:
                return {"class": name, "state": {k: self._write(v) for k, v in state.items()}}
        self.external.append(value)
        return {"pickled": len(self.external) - 1}


def _get_saved_state(value: Any) -> dict[str, Any] | None:
    """Return None for a class from outside that keeps more than plain attributes."""
    cls: Any = type(value)
    if isinstance(value, tuple):
        return value._asdict() if hasattr(value, "_asdict") else None
    if cls.__new__ is not object.__new__ or cls.__reduce__ is not object.__reduce__:
        return None
    state = value.__getstate__() or {}
    if cls in FORMAT_NAMES:  # An instance need not set a field that has a class default.
        defaults = (name for name in get_fields(cls) if name not in state and hasattr(cls, name))
        return state | {name: getattr(value, name) for name in defaults}
    return state if isinstance(state, dict) else None


class StateReader:
    def __init__(self, read_array: Callable[[int], Any], external: list[Any]) -> None:
        self._read_array, self._external = read_array, external
        self._seen: dict[int, Any] = {}

    def read(self, node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        tag, content = next(iter(node.items()))
        if tag == "same":
            return self._seen[content]
        value = self._read_tagged(tag, content, node)
        if "id" in node:
            self._seen[node["id"]] = value
        return value

    def _read_tagged(self, tag: str, content: Any, node: dict[str, Any]) -> Any:
        if tag in _SCALAR_CODECS:
            return _SCALAR_CODECS[tag][2](content)
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](map(self.read, content))
        match tag:
            case "list":  # Known by its id before it is filled, as its items may refer to it.
                items = self._seen[node["id"]] = []
                items.extend(map(self.read, content))
                return items
            case "dict":
                mapping = self._seen[node["id"]] = {}
                mapping.update((self.read(key), self.read(value)) for key, value in content)
                return mapping
            case "array":
                return self._read_array(content)
            case "scalar":
                return self.read(content)[()]
            case "objects":
                return np.fromiter(map(self.read, content), object).reshape(node["shape"])
            case "random-state":
                random_state = np.random.RandomState()
                random_state.set_state(_validate_position(self.read(content)))
                return random_state
            case "generator":
                state = self.read(content)
                bit_generator = _BIT_GENERATORS[state["bit_generator"]]()
                bit_generator.state = _validate_position(state)
                return np.random.Generator(bit_generator)
            case "encoding":
                return Record("encoding", content)
            case "pickled":
                return self._external[content]
            case "class":
                record = self._seen[node["id"]] = Record(content, {})
                record.fields = {key: self.read(value) for key, value in node["state"].items()}
                return record
        raise ValueError(f"unknown type tag {tag!r}")


def _validate_position(state: dict[str, Any]) -> dict[str, Any]:
    """NumPy indexes the Mersenne Twister's key by `pos` without checking it."""
    require(0 <= state["state"].get("pos", 0) <= _MT19937_KEY_SIZE, "pos", "must index the key")
    return state
