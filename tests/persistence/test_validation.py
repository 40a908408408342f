import pickle
from typing import Annotated, NamedTuple

import numpy as np
import pytest

from tuner.core.arrays import Codes, Matrix
from tuner.core.state import Bind, Dims, MaybeUnset, Range, StateError, Transient, require, stateful
from tuner.persistence.building import build_model
from tuner.persistence.records import Record


@stateful("test.child")
class Child(NamedTuple):
    order: Annotated[Codes, Dims("n_rows"), Range(0, "n_rows")]
    rows: Annotated[Matrix | None, Dims("n_rows", "n_features + 1")]


@stateful("test.parent")
class Parent:
    width: Annotated[int, Range(1)]
    children: Annotated[list[Child], Bind(n_features="width")]
    note: MaybeUnset[str]
    cache: Transient[list[int] | None] = None

    def validate_state(self, sizes):
        require(len(self.children) <= self.width, "children", "must not outnumber width")


def make_record(parent=(), child=()):
    fields = {"order": np.array([1, 0], np.int32), "rows": np.zeros((2, 4), np.float32)}
    children = [Record("test.child", fields | dict(child))] * 2
    return Record("test.parent", {"width": 3, "children": children} | dict(parent))


def test_builds_shared_objects_once_and_pickles_no_cache():
    parent = build_model(make_record())
    assert parent.children[0] is parent.children[1]
    parent.cache = [1]
    assert vars(pickle.loads(pickle.dumps(parent))).keys() == {"width", "children"}


@pytest.mark.parametrize(
    ("parent", "child", "message"),
    [
        ({"width": 0}, {}, "width must be >= 1, not 0"),
        ({"width": 3.0}, {}, "width must have type int, not float"),
        ({"note": 1}, {}, "note must have type str"),
        ({"cache": None}, {}, "cache is not a field of 'test.parent'"),
        ({"children": [None]}, {}, "children must have type Child"),
        ({"children": [Record("test.child", {})]}, {}, "order is missing"),
        ({"width": 2}, {}, "children[0].rows must have shape"),
        ({"width": 1}, {"rows": None}, "children must not outnumber width"),
        ({}, {"order": np.array([0, 2], np.int32)}, "children[0].order must be < 2, not 2"),
        ({}, {"order": np.array([0, 1])}, "children[0].order must have dtype int32"),
        ({}, {"order": np.array([0, 1], ">i4")}, "children[0].order must have dtype int32"),
        ({}, {"order": np.zeros((2, 1), np.int32)}, "children[0].order must have 1 dimensions"),
    ],
)
def test_names_the_invalid_field(parent, child, message):
    with pytest.raises(StateError) as raised:
        build_model(make_record(parent, child))
    assert " ".join(raised.value.args).startswith(message)
