"""A feed-forward network with a softmax or a linear output: the expert of both network learners."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any

import numpy as np

from tuner.core.arrays import Codes, Floats, Matrix
from tuner.core.state import Dims, Range, Transient, require, stateful
from tuner.learners.base import Targets
from tuner.learners.networks.layout import (
    ACTIVATION_OFFSET,
    STRIDE,
    WEIGHT_OFFSET,
    Layout,
    Vector,
    allocate_aligned,
    build_layout,
    copy_aligned,
    get_row_stride,
)
from tuner.learners.networks.propagation import predict_rows


@stateful("srbm.expert")
class Network:
    """The weights are one flat vector, initially zero. Output i is for class `classes[i]`."""

    widths: Annotated[tuple[int, ...], Range(1)]
    is_tanh: bool
    # The threshold of a single linear output's Huber loss, or 0 for a softmax output.
    huber_delta: Annotated[float, Range(0)]
    classes: Annotated[Codes, Dims(None), Range(0, "n_classes")]
    parameters: Annotated[Vector, Dims("n_parameters")]
    layout: Transient[Layout]
    activations_per_row: Transient[int]

    def __init__(
        self, widths: Sequence[int], classes: Codes, is_tanh: bool = False, huber_delta: float = 0.0
    ) -> None:
        """`widths` is the number of inputs, then of each hidden layer's units."""
        self.widths = tuple(widths)
        self.is_tanh, self.huber_delta = is_tanh, huber_delta
        self._set_classes(classes)
        self.parameters = allocate_aligned(
            self.layout[-1, WEIGHT_OFFSET] + len(classes) * get_row_stride(widths[-1])
        )

    def validate_state(self, sizes: dict[str, Any]) -> None:
        widths = (*map(int, self.widths), len(self.classes))
        require(len(self.widths) > 1, "widths", "must include a hidden layer")
        n_features = sizes.get("n_features", widths[0])
        require(widths[0] == n_features, "widths", f"must start with n_features={n_features}")
        is_valid = 0 < len(self.classes) == len(set(self.classes))
        require(is_valid, "classes", "must be nonempty and unique")
        require(len(self.classes) == 1 or not self.huber_delta, "classes", "must be one output")
        expected = sum(get_row_stride(n_inputs) * n_units for n_inputs, n_units in pairwise(widths))
        require(len(self.parameters) == expected, "parameters", f"must have length {expected}")

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Unpickled arrays may be read-only, or unaligned.
        vars(self).update(state, parameters=copy_aligned(state["parameters"]))
        self._set_classes(self.classes.copy())

    @property
    def layers(self) -> list[Matrix]:
        """Each layer's weights as an (n_units, stride) view, with the biases in column n_inputs."""
        return [
            self.parameters[start : start + n_units * previous_layer[STRIDE]].reshape(n_units, -1)
            for previous_layer, (n_units, _, start, _) in pairwise(self.layout.tolist())
        ]

    def view_activations(self, activations: Vector, n_rows: int) -> list[Matrix]:
        """Return (n_rows, n_units) views of the input layer and each hidden layer."""
        return [
            activations[n_rows * start : n_rows * (start + stride)].reshape(n_rows, -1)[:, :n_units]
            for n_units, stride, _, start in self.layout[:-1].tolist()
        ]

    def find_new_classes(self, y: Targets) -> list[int]:
        """Return the classes in `y` that have no output."""
        if self.huber_delta:
            return []
        return sorted(set(y.tolist()).difference(self.classes.tolist()))

    def add_classes(self, y: Targets) -> None:
        """Add an output unit with zero weights for each new class in `y`."""
        if new_classes := self.find_new_classes(y):
            self._set_classes(np.array([*self.classes, *new_classes], np.int32))
            self.parameters = append_zeros(
                self.parameters, len(new_classes) * get_row_stride(self.widths[-1])
            )

    def predict_rows(
        self, X: Matrix, activations: Vector, votes: Codes, scores: Floats, start: int
    ) -> None:
        network = self.layout, self.parameters, self.is_tanh, self.huber_delta > 0
        predict_rows(*network, activations, X, self.classes, votes, scores, start)

    def _set_classes(self, classes: Codes) -> None:
        self.classes = classes
        self.layout = build_layout((*self.widths, len(classes)))
        self.activations_per_row = int(self.layout[-1, ACTIVATION_OFFSET] + self.layout[-1, STRIDE])


def append_zeros(vector: Vector, n_zeros: int) -> Vector:
    extended = allocate_aligned(len(vector) + n_zeros)
    extended[: len(vector)] = vector
    return extended
