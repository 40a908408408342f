"""Estimates of the networks' time and memory, with constants fitted on the reference core."""

import math
from itertools import pairwise
from typing import NamedTuple

from tuner.learners.base import Cost
from tuner.learners.networks.layout import get_row_stride
from tuner.learners.networks.loss import CHUNK_SIZE
from tuner.learners.networks.parallel_loss import MAX_CACHED_ACTIVATIONS, count_shards
from tuner.learners.networks.row_space import is_projection_faster

# Per weight: a multiply-add, a read, an update, a copy to a new expert, and a random draw.
_FMA_SECONDS = 2.4e-11
_READ_SECONDS = 3.5e-11
_UPDATE_SECONDS = 1.2e-10
_COPY_SECONDS = 6e-10
_DRAW_SECONDS = 3.5e-9
_ACTIVATION_SECONDS = 1e-9  # Per unit and row.
_LAYER_SECONDS = 5e-8  # Per layer, within a kernel.
_CALL_SECONDS = 7e-6  # Per call from Python.
_NEW_EXPERT_SECONDS = 1.3e-4
_FLOAT_BYTES = 4


class _NetworkSize(NamedTuple):
    n_weights: int
    n_units: int
    n_layers: int

    @classmethod
    def from_widths(cls, widths: tuple[int, ...]) -> _NetworkSize:
        n_weights = sum(
            get_row_stride(n_inputs) * n_outputs for n_inputs, n_outputs in pairwise(widths)
        )
        return cls(n_weights, sum(map(get_row_stride, widths[1:])), len(widths) - 1)

    def estimate_matmul(self, n_rows: float) -> float:
        """Return the seconds for one matrix product per layer."""
        row_seconds = self.n_weights * _FMA_SECONDS + self.n_units * _ACTIVATION_SECONDS
        return (
            n_rows * row_seconds + self.n_weights * _READ_SECONDS + self.n_layers * _LAYER_SECONDS
        )

    def estimate_epoch(self, n_rows: int, minibatch_size: int, n_products: float) -> float:
        n_steps = math.ceil(n_rows / minibatch_size)
        return n_steps * (
            n_products * self.estimate_matmul(n_rows / n_steps) + self.n_weights * _UPDATE_SECONDS
        )


def estimate_srbm_cost(
    widths: tuple[int, ...],
    batch_size: int,
    train_rows: int,
    epochs: int,
    minibatch_size: int,
    cg_iterations: int,
    cg_batch: int,
) -> Cost:
    """`widths` runs from the inputs to the classes."""
    base, expert = _NetworkSize.from_widths(widths[:-1]), _NetworkSize.from_widths(widths)
    # Of CD-1's five products, the reconstruction is nearly free, because its input is sparse.
    epoch_seconds = (
        base.estimate_epoch(batch_size, minibatch_size, 4) + base.n_layers * 2 * _CALL_SECONDS
    )
    copy_seconds = _NEW_EXPERT_SECONDS + expert.n_weights * _COPY_SECONDS
    # The base network with its velocity, two vectors for conjugate gradient, and the gradients.
    n_batch_rows = min(cg_batch or train_rows, train_rows)
    n_shards, row_size = count_shards(n_batch_rows), widths[0] + expert.n_units
    n_floats = (4 + n_shards) * expert.n_weights + 2 * n_shards * CHUNK_SIZE * row_size
    n_floats += min(MAX_CACHED_ACTIVATIONS, n_batch_rows * row_size)
    n_floats += (batch_size + 5 * min(minibatch_size, batch_size)) * max(widths)
    tuning_seconds = _estimate_fine_tuning(
        widths, train_rows, cg_iterations if train_rows > 1 else 0
    )
    if cg_batch:
        n_iterations = train_rows / n_batch_rows * cg_iterations
        tuning_seconds = n_iterations * _estimate_batch_iteration(expert, n_batch_rows)
    return Cost(
        observe=epochs * epoch_seconds
        + base.estimate_matmul(batch_size)
        + (4 + 4 * base.n_layers) * _CALL_SECONDS,
        train=copy_seconds + tuning_seconds,
        update=_estimate_fine_tuning(widths, batch_size, cg_iterations),
        predict=expert.estimate_matmul(batch_size) + _CALL_SECONDS,
        expert_bytes=_FLOAT_BYTES * expert.n_weights,
        working_bytes=_FLOAT_BYTES * (n_floats + 2 * train_rows * widths[0]),
    )


def _estimate_batch_iteration(size: _NetworkSize, n_rows: int) -> float:
    """Return the seconds for a gradient and about two losses. Batches never stop early."""
    return 4 * (size.estimate_matmul(n_rows) + size.n_weights * _UPDATE_SECONDS + _CALL_SECONDS)


def _estimate_fine_tuning(widths: tuple[int, ...], n_rows: int, cg_iterations: int) -> float:
    n_features, seconds = widths[0], 4 * _CALL_SECONDS
    # High-dimensional rows converge quickly. Dense samples do not, and need longer line searches.
    density = 30 * n_rows / n_features**2
    n_iterations = min(cg_iterations, 4.5 * n_rows**0.35 * (1 + density))
    n_evaluations = 1.5 + min(1.2, density)
    if is_projection_faster(n_rows, n_features):
        projection = _NetworkSize.from_widths((n_features, widths[1] + 4 * n_rows))
        seconds += _NEW_EXPERT_SECONDS + 2 * projection.estimate_matmul(n_rows)
        widths = (n_rows, *widths[1:])
    size = _NetworkSize.from_widths(widths)
    gradient_products = 3 if n_rows * (widths[0] + size.n_units) > MAX_CACHED_ACTIVATIONS else 2
    iteration_seconds = (n_evaluations + gradient_products) * (
        size.estimate_matmul(n_rows) + size.n_weights * _UPDATE_SECONDS + _CALL_SECONDS
    )
    return seconds + size.estimate_matmul(n_rows) + n_iterations * iteration_seconds


def estimate_mlp_cost(
    widths: tuple[int, ...], batch_size: int, train_rows: int, epochs: int, minibatch_size: int
) -> Cost:
    """`widths` runs from the inputs to the classes. Early stopping can only shorten training."""
    size = _NetworkSize.from_widths(widths)
    # Deltas are not propagated through the first layer.
    n_products = 2 + _NetworkSize.from_widths(widths[1:]).n_weights / size.n_weights
    init_seconds = _NEW_EXPERT_SECONDS + size.n_weights * _DRAW_SECONDS
    n_buffer_rows = max(CHUNK_SIZE, min(minibatch_size, train_rows))
    n_floats = (
        size.n_weights + 2 * n_buffer_rows * (widths[0] + size.n_units) + 2 * train_rows * widths[0]
    )
    return Cost(
        observe=_CALL_SECONDS + batch_size * widths[0] * _UPDATE_SECONDS,
        train=init_seconds + epochs * size.estimate_epoch(train_rows, minibatch_size, n_products),
        update=epochs * size.estimate_epoch(batch_size, minibatch_size, n_products),
        predict=size.estimate_matmul(batch_size) + min(1, batch_size / 10) * _CALL_SECONDS,
        expert_bytes=2 * _FLOAT_BYTES * size.n_weights,
        working_bytes=_FLOAT_BYTES * n_floats,
    )
