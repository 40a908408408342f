"""Format 2 to 3 for the network and SVM learners."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tuner.persistence.records import Record

_NETWORK_FIELDS = {"tanh": "is_tanh", "plan": None, "values_per_row": None}
_LEARNER_FIELDS = {"_recent": "_recent_rows", "_scratch": None}
RENAMED_FIELDS = {
    "mlp": _LEARNER_FIELDS | {"_rule": None, "_squared": None},
    "mlp.expert": _NETWORK_FIELDS | {"seed": "rng_state"},
    "srbm": _LEARNER_FIELDS | {"_random": "_rng", "base": "rbms"},
    "srbm.expert": _NETWORK_FIELDS,
    "svm": {"_order": "_class_ranks", "_saved": "_saved_rows", "_ring": None},
    "svm.libsvm": {"_order": "_class_ranks", "_recent": "_recent_rows"},
}


def _wrap_svm_experts(record: Record) -> None:
    """An SVM expert was a plain (model, n_seen) tuple, in a field next to its learner."""
    children = (value for value in record.fields.values() if isinstance(value, Record))
    if any(child.name in ("svm", "svm.libsvm") for child in children):
        record.fields = {name: _wrap_if_expert(value) for name, value in record.fields.items()}


def _wrap_if_expert(value: Any) -> Any:
    match value:
        case ((tuple() as vectors, slots, classes, starts, coefficients, biases), n_seen):
            # An expert that was trained in format 1 has unused trailing columns.
            coefficients = np.ascontiguousarray(coefficients[:, : len(vectors[0])])
            model = vectors, slots, classes, starts, coefficients, biases
            return Record("svm.expert", {"model": model, "n_seen": n_seen})
        case list():
            value[:] = map(_wrap_if_expert, value)
    return value


def _add_fields(**fields: Any) -> Callable[[Record], None]:
    return lambda record: record.fields.update(fields)


REWRITES = {
    **dict.fromkeys(("dwm", "gf", "sea", "stationary"), _wrap_svm_experts),
    **dict.fromkeys(("mlp", "srbm"), _add_fields(_huber_delta=0.0)),
    **dict.fromkeys(("mlp.expert", "srbm.expert"), _add_fields(huber_delta=0.0)),
    **dict.fromkeys(("svm", "svm.libsvm"), _add_fields(_epsilon=None)),
}
