"""State that would make a network or SVM kernel index out of bounds is rejected."""

import numpy as np
import pytest

from tests.support.samples import make_drifting_stream
from tuner.core.arrays import as_read_only
from tuner.core.state import FORMAT_NAMES, StateError, get_fields
from tuner.learners.base import Context
from tuner.learners.networks.mlp import MLPSettings
from tuner.learners.networks.srbm import SRBMSettings
from tuner.learners.svm.learner import SVMSettings
from tuner.persistence.validation import Validator

X, Y = map(as_read_only, make_drifting_stream(40, 3, 5))
SIZES = {"n_features": 5, "n_classes": 3}
SETTINGS = {
    "mlp": MLPSettings(layers="6"),
    "srbm": SRBMSettings(layers="6x4", epochs=1, cg_iterations=2),
    "svm": SVMSettings(),
}


def train_expert(name):
    learner = SETTINGS[name].learner(Context(window=len(Y)))
    learner.observe(learner.prepare(X), Y)
    return learner, learner.train(len(Y))


def validate(value, changes=None, sizes=SIZES):
    """Validate `value`'s own saved fields, with `changes` applied."""
    cls = type(value)
    assert cls in FORMAT_NAMES
    if isinstance(value, tuple):
        instance = value._replace(**changes or {})
    else:
        instance, state = object.__new__(cls), value.__getstate__()
        assert state.keys() == get_fields(cls).keys()
        vars(instance).update(state | (changes or {}))
    Validator({id(instance)}).validate(instance, sizes)


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("size", SIZES)
def test_rejects_expert_for_other_feature_or_class_count(name, size):
    expert = train_expert(name)[1]
    validate(expert)
    with pytest.raises(StateError):
        validate(expert, sizes=SIZES | {size: 2})


@pytest.mark.parametrize(
    "changes",
    [
        {"widths": (5, 7)},
        {"widths": (5,)},
        {"classes": np.int32([0, 1])},
        {"classes": np.int32([0, 1, 1])},
        {"velocity": np.zeros(16, np.float32)},
        {"rng_state": np.empty(0, np.uint64)},
    ],
    ids=str,
)
def test_rejects_inconsistent_network(changes):
    with pytest.raises(StateError):
        validate(train_expert("mlp")[1], changes)


def test_rejects_inconsistent_rbm_stack():
    learner = train_expert("srbm")[0]
    validate(learner)
    validate(learner.rbms[0])
    with pytest.raises(StateError, match="n_visible"):
        validate(learner, {"rbms": learner.rbms[:1] * 2})
    with pytest.raises(StateError, match="_weights"):
        validate(learner.rbms[0], {"n_visible": 16})


@pytest.mark.parametrize(
    ("index", "corrupt"),
    [
        (0, lambda vectors: (vectors[0] + 1, *vectors[1:])),
        (0, lambda vectors: (vectors[0][:, ::-1], *vectors[1:])),
        (1, lambda slots: np.tile(slots, 2)),
        (1, lambda slots: -1 - slots),
        (3, lambda starts: starts[[0, 2, 1, 3]]),
        (3, lambda starts: 2 * starts),
        (4, lambda coefficients: coefficients[:, 1:]),
        (5, lambda biases: biases[1:]),
    ],
)
def test_rejects_inconsistent_svm_expert(index, corrupt):
    expert = train_expert("svm")[1]
    model = list(expert.model)
    model[index] = corrupt(model[index])
    with pytest.raises(StateError):
        validate(expert, {"model": tuple(model)})


@pytest.mark.parametrize(
    "changes",
    [{"_window": 39}, {"_n_seen": 39}, {"_batch_size": 41}, {"_saved_rows": None}],
    ids=str,
)
def test_rejects_inconsistent_svm_window(changes):
    learner = train_expert("svm")[0]
    validate(learner)
    with pytest.raises(StateError):
        validate(learner, changes)


def test_svm_rejects_more_rows_than_its_window():
    learner = SVMSettings().learner(Context(window=10))
    with pytest.raises(ValueError, match="window=10"):
        learner.observe(learner.prepare(X), Y)
    with pytest.raises(ValueError, match="n_rows=1"):
        learner.train(1)
