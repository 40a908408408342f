"""A restricted Boltzmann machine, trained by one-step contrastive divergence (CD-1)."""

from typing import Annotated, Any

import numpy as np

from tuner.core.arrays import Matrix
from tuner.core.state import Dims, Range, require, stateful
from tuner.kernels.compilation import LANES, inlined
from tuner.kernels.simd import load, store, view_matrix
from tuner.learners.networks.activations import activate, sigmoid
from tuner.learners.networks.compiling import kernel
from tuner.learners.networks.layout import (
    VECTOR_WIDTH,
    Vector,
    allocate_aligned,
    copy_aligned,
    get_row_stride,
)
from tuner.learners.networks.matmul import apply_momentum_step, matmul_nt, view_rows
from tuner.learners.networks.scratch import ScratchBuffers

INITIAL_WEIGHT_STD = 0.1
# Hidden units per cache block: their weights stay in cache for all of a minibatch's products.
BLOCK_SIZE = 40
# The row stride of a block's activations.
BLOCK_STRIDE = BLOCK_SIZE + -BLOCK_SIZE % VECTOR_WIDTH


@stateful("srbm.layer")
class RBM:
    """Visible and hidden activations are in the kernels' layout, with the bias column."""

    n_visible: Annotated[int, Range(1)]
    n_hidden: Annotated[int, Range(1)]
    # The extra row holds the visible biases: the weights of a constant hidden unit.
    _weights: Annotated[Matrix, Dims("n_hidden + 1", "stride")]
    _velocity: Annotated[Matrix, Dims("n_hidden + 1", "stride")]

    def __init__(self, n_visible: int, n_hidden: int, rng: np.random.Generator) -> None:
        self.n_visible, self.n_hidden = n_visible, n_hidden
        self._weights = allocate_aligned(n_hidden + 1, get_row_stride(n_visible))
        self._velocity = allocate_aligned(n_hidden + 1, get_row_stride(n_visible))
        self.weights[:, :n_visible] = rng.normal(0, INITIAL_WEIGHT_STD, (n_hidden, n_visible))

    def validate_state(self, sizes: dict[str, Any]) -> None:
        stride = get_row_stride(self.n_visible)
        require(self._weights.shape[1] == stride, "_weights", f"must have {stride} columns")

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._weights, self._velocity = copy_aligned(self._weights), copy_aligned(self._velocity)

    @property
    def weights(self) -> Matrix:
        """The weights and hidden biases, in the layout of a feed-forward layer."""
        return self._weights[:-1]

    @property
    def state(self) -> tuple[Matrix, Matrix]:
        """The arrays that training modifies."""
        return self._weights, self._velocity

    @property
    def visible_biases(self) -> Vector:
        return self._weights[-1, : self.n_visible]

    def compute_hidden(self, visible: Matrix) -> Matrix:
        """Return the hidden units' activation probabilities."""
        hidden = allocate_aligned(len(visible), get_row_stride(self.n_hidden))
        matmul_nt(visible, self.weights, hidden)
        activate(hidden, self.n_hidden, False)
        return hidden

    def train_epoch(
        self,
        visible: Matrix,
        thresholds: Matrix,
        minibatch_size: int,
        update_rule: tuple[float, float, float],
        scratch: ScratchBuffers,
    ) -> None:
        """Run one epoch. `update_rule` is (learning_rate, momentum, weight_decay).

        `thresholds`, of shape (n_rows, n_hidden), holds uniform draws: a hidden unit is sampled
        as 1 if its probability exceeds its threshold.
        """
        minibatch_size = min(minibatch_size, len(visible))
        _run_cd_epoch(
            self._weights,
            self._velocity,
            self.n_visible,
            visible,
            thresholds,
            minibatch_size,
            update_rule,
            scratch.get_vector("visible", 4 * minibatch_size * visible.shape[1]),
            scratch.get_vector(
                "hidden", 2 * minibatch_size * (self.n_hidden // BLOCK_SIZE + 1) * BLOCK_STRIDE
            ),
        )


@inlined
def _compute_scaled_hidden(visible: Matrix, weights: Matrix, hidden: Matrix, scale: float) -> None:
    matmul_nt(visible, weights, hidden)
    for offset in range(0, hidden.size, LANES):
        store(hidden, offset, sigmoid(load(hidden, offset, LANES)) * scale)


@inlined
def add_sampled_weights(
    weights: Matrix, hidden: Matrix, thresholds: Matrix, scale: float, out: Matrix
) -> None:
    """Add to `out` the weights of the units sampled as 1, which are too sparse for a matmul."""
    stride = out.shape[1]
    for row in range(len(out)):
        for unit in range(len(weights)):
            if hidden[row, unit] > thresholds[row, unit] * scale:
                for column in range(0, stride, VECTOR_WIDTH):
                    offset = row * stride + column
                    vector = load(weights, unit * stride + column, VECTOR_WIDTH)
                    store(out, offset, load(out, offset, VECTOR_WIDTH) + vector)


@inlined
def update_visible_biases(
    biases: Matrix, velocity: Matrix, stacked: Matrix, step_size: float, momentum: float
) -> None:
    """`stacked` is [V; Vr], a minibatch above its reconstruction."""
    n_rows, stride = len(stacked) // 2, stacked.shape[1]
    for column in range(0, stride, VECTOR_WIDTH):
        update = load(velocity, column, VECTOR_WIDTH) * momentum
        for offset in range(column, n_rows * stride, stride):
            reconstruction = load(stacked, offset + n_rows * stride, VECTOR_WIDTH)
            update += (load(stacked, offset, VECTOR_WIDTH) - reconstruction) * step_size
        store(velocity, column, update)
        store(biases, column, load(biases, column, VECTOR_WIDTH) + update)


@kernel
def _run_cd_epoch(
    all_weights: Matrix,
    all_velocity: Matrix,
    n_visible: int,
    visible: Matrix,
    thresholds: Matrix,
    minibatch_size: int,
    update_rule: tuple[float, float, float],
    visible_buffer: Vector,
    hidden_buffer: Vector,
) -> None:
    """Run one epoch of CD-1, reading the weights from memory once per minibatch.

    A hidden unit's terms in one minibatch's update and in the next one's reconstruction involve no
    other unit's weights. So each block of units finishes the previous minibatch and starts the
    current one. Data and reconstruction are stacked as [V; Vr] and [H; −Hr], which makes the update
    a single product. H and Hr are stored times learning_rate / n_rows, so it needs no scaling.
    """
    learning_rate, momentum, weight_decay = update_rule
    n_hidden, stride = len(all_weights) - 1, visible.shape[1]
    biases = view_rows(all_weights, n_hidden, 1)
    bias_velocity = view_rows(all_velocity, n_hidden, 1)
    previous, n_prev = view_matrix(visible_buffer, 0, 0, stride), 0
    for step, start in enumerate(range(0, len(visible) + minibatch_size, minibatch_size)):
        n_current = max(0, min(minibatch_size, len(visible) - start))
        current = view_matrix(
            visible_buffer, step % 2 * 2 * minibatch_size * stride, 2 * n_current, stride
        )
        data = view_rows(current, 0, n_current)
        reconstruction = view_rows(current, n_current, n_current)
        if n_prev:
            update_visible_biases(biases, bias_velocity, previous, learning_rate / n_prev, momentum)
        for row in range(n_current):
            for column in range(0, stride, VECTOR_WIDTH):
                offset = row * stride + column
                store(data, offset, load(visible, start * stride + offset, VECTOR_WIDTH))
                store(reconstruction, offset, load(biases, column, VECTOR_WIDTH))

        for unit in range(0, n_hidden, BLOCK_SIZE):
            weights = view_rows(all_weights, unit, min(BLOCK_SIZE, n_hidden - unit))
            velocity = view_rows(all_velocity, unit, len(weights))
            block_offset = unit // BLOCK_SIZE * 2 * minibatch_size * BLOCK_STRIDE
            hidden = view_matrix(hidden_buffer, block_offset, 2 * minibatch_size, BLOCK_STRIDE)
            if n_prev:
                negative = view_rows(hidden, n_prev, n_prev)
                _compute_scaled_hidden(
                    view_rows(previous, n_prev, n_prev), weights, negative, -learning_rate / n_prev
                )
                apply_momentum_step(
                    hidden,
                    previous,
                    weights,
                    velocity,
                    n_visible,
                    momentum,
                    learning_rate * weight_decay,
                )
            if n_current:
                scale = learning_rate / n_current
                _compute_scaled_hidden(data, weights, view_rows(hidden, 0, n_current), scale)
                block_thresholds = view_matrix(
                    thresholds, start * n_hidden + unit, n_current, n_hidden
                )
                add_sampled_weights(weights, hidden, block_thresholds, scale, reconstruction)

        activate(reconstruction, n_visible, np.bool_(False))
        previous, n_prev = current, n_current
