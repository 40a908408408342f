"""A network's loss on fixed rows, as a function of its parameters."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from tuner.core.arrays import Floats, Matrix, iter_slices
from tuner.learners.base import Targets
from tuner.learners.networks.layout import Vector, allocate_aligned
from tuner.learners.networks.network import Network
from tuner.learners.networks.propagation import (
    backward,
    compute_output_loss,
    compute_weight_gradients,
    forward,
)
from tuner.learners.networks.scratch import ScratchBuffers

# Rows per forward pass, which bounds the working memory.
CHUNK_SIZE = 500
NO_DROPOUT: Any = allocate_aligned(0)


class Loss:
    """The weighted sum of per-row losses at the network's current parameters.

    The activations of the last `max_cached_rows` rows are cached, which saves `compute_gradient`
    a forward pass and does not change the result. `dropout_masks` is empty or has one mask per
    chunk, and needs sigmoid units.
    """

    def __init__(
        self,
        network: Network,
        X: Matrix,
        y: Targets,
        sample_weight: Floats,
        scratch: ScratchBuffers,
        is_squared_loss: bool = False,
        max_cached_rows: int = CHUNK_SIZE,
        dropout_masks: Sequence[Vector] = (),
    ) -> None:
        self._network = network
        self._is_squared_loss = is_squared_loss
        y = y.astype(np.float32)
        chunks = list(iter_slices(len(y), CHUNK_SIZE))
        size = min(len(y), CHUNK_SIZE) * network.activations_per_row
        self._n_cached_chunks = n_cached = min(len(chunks), max(1, max_cached_rows // CHUNK_SIZE))
        buffers = scratch.get_vector("activations", n_cached * size).reshape(n_cached, size)
        self._deltas = scratch.get_vector("deltas", size)
        self._chunks = [
            (buffers[index % n_cached], X[rows], y[rows], sample_weight[rows], mask)
            for index, (rows, mask) in enumerate(
                zip_longest(chunks, dropout_masks, fillvalue=NO_DROPOUT)
            )
        ]

    def compute_value(self) -> float:
        network, loss = self._network, 0.0
        for activations, X, y, sample_weight, mask in self._chunks:
            forward(network.layout, network.parameters, network.is_tanh, activations, X, mask)
            loss += self._compute_output_loss(activations, y, sample_weight)
        return loss

    def compute_gradient(self, out: Vector) -> None:
        """Write the gradient to `out`. Must follow `compute_value` at the same parameters."""
        network, deltas, layout = self._network, self._deltas, self._network.layout
        for n_processed, (activations, X, y, sample_weight, mask) in enumerate(
            reversed(self._chunks)
        ):
            if n_processed >= self._n_cached_chunks:
                forward(layout, network.parameters, network.is_tanh, activations, X, mask)
            if n_processed:  # The last chunk's deltas are still in the buffer.
                self._compute_output_loss(activations, y, sample_weight)
            backward(layout, network.parameters, network.is_tanh, activations, deltas, len(y))
            compute_weight_gradients(layout, activations, deltas, len(y), out, n_processed > 0)

    def _compute_output_loss(self, activations: Vector, y: Vector, sample_weight: Floats) -> float:
        layout, classes = self._network.layout, self._network.classes
        options = self._is_squared_loss, self._network.huber_delta
        return compute_output_loss(
            layout, activations, self._deltas, classes, y, sample_weight, *options
        )
