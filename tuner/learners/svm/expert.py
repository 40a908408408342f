"""A trained SVM, and the invariants that the kernels rely on."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Codes, Floats
from tuner.core.state import Dims, Range, require, stateful

type Indices = NDArray[np.int64]
type SupportVectors = tuple[
    Annotated[Indices, Dims("n_vectors", 2), Range(0, "n_nonzeros + 1")],
    Annotated[NDArray[np.uint32], Dims("n_nonzeros"), Range(0, "n_features")],
    Annotated[NDArray[np.float32], Dims("n_nonzeros")],
    Annotated[NDArray[np.float32], Dims("n_vectors")],
]


@stateful("svm.expert")
class SVMExpert(NamedTuple):
    # See `one_vs_one.Model`.
    model: tuple[
        SupportVectors,
        Annotated[Indices, Dims(None), Range(0)],
        Annotated[Codes, Dims("n_outputs"), Range(0, "n_classes")],
        Annotated[Indices, Dims("n_outputs + 1")],
        Annotated[Floats, Dims("n_outputs - 1", "n_vectors")],
        Annotated[Floats, Dims("n_outputs * (n_outputs - 1) // 2")],
    ]
    # The number of rows that the learner had observed at training time.
    n_seen: Annotated[int, Range(0, 2**63)] = 0

    def validate_state(self, sizes: dict[str, Any]) -> None:
        (spans, *_), slots, _, starts, coefficients, _ = self.model
        _validate_vectors("model", spans, slots, coefficients)
        is_partition = (
            starts[0] == 0 and starts[-1] == len(spans) and (starts[:-1] <= starts[1:]).all()
        )
        require(is_partition, "model", "must have starts that ascend from 0 to n_vectors")


@stateful("svm.regressor")
class SVRExpert(NamedTuple):
    vectors: SupportVectors
    slots: Annotated[Indices, Dims(None), Range(0)]
    coefficients: Annotated[Floats, Dims("n_vectors")]
    bias: Annotated[float, Range(-np.inf, np.inf)]
    n_seen: Annotated[int, Range(0, 2**63)] = 0

    def validate_state(self, sizes: dict[str, Any]) -> None:
        _validate_vectors("vectors", self.vectors[0], self.slots, self.coefficients)


def _validate_vectors(field: str, spans: Indices, slots: Indices, coefficients: Floats) -> None:
    require((spans[:, 0] <= spans[:, 1]).all(), field, "must have spans with start <= stop")
    require(len(slots) in (0, len(spans)), field, "must have no slots, or one per vector")
    require(np.isfinite(coefficients).all(), field, "must have finite coefficients")


def build_constant_expert(classes: Codes) -> SVMExpert:
    """Return an expert without support vectors, for at most one class."""
    vectors = (
        np.empty((0, 2), np.int64),
        np.empty(0, np.uint32),
        np.empty(0, np.float32),
        np.empty(0, np.float32),
    )
    slots, starts = np.empty(0, np.int64), np.zeros(len(classes) + 1, np.int64)
    return SVMExpert((vectors, slots, classes, starts, np.empty((0, 0)), np.empty(0)))
