"""CD-1 in dual form, for many epochs on a small batch X. It halves the matrix products.

The gradient is Vᵀ H − Vrᵀ Hr = Vᵀ (H − Hr) − (Vr − V)ᵀ Hr. The first term lies in the row space of
X, so it is accumulated as dual coefficients C and added to the weights at the end. The batch's
pre-activations A = X W are updated through the Gram matrix X Xᵀ. Momentum and weight decay are
linear, so A, C and the remaining weights each follow the usual update rule. Two products with the
weights remain: Vr W, and the second term of the gradient.
"""

from typing import Any

import numpy as np

from tuner.core.arrays import Matrix
from tuner.kernels.compilation import inlined
from tuner.kernels.simd import load, store, view_matrix
from tuner.learners.networks.activations import activate, sigmoid
from tuner.learners.networks.compiling import kernel
from tuner.learners.networks.layout import VECTOR_WIDTH, allocate_aligned
from tuner.learners.networks.matmul import (
    apply_momentum_step,
    apply_update,
    matmul_nn,
    matmul_nt,
    matmul_tn,
    view_rows,
)
from tuner.learners.networks.rbm import (
    BLOCK_SIZE,
    BLOCK_STRIDE,
    RBM,
    add_sampled_weights,
    update_visible_biases,
)

UpdateRule = tuple[float, float, float]
# The setup costs four passes over the rows, and each step a few products of the batch's length.
_MIN_EPOCHS, _MIN_VISIBLE_PER_ROW = 5, 8


def is_gram_cd_faster(n_rows: int, n_visible: int, n_epochs: int) -> bool:
    return n_epochs >= _MIN_EPOCHS and _MIN_VISIBLE_PER_ROW * n_rows <= n_visible


class GramCDTrainer:
    """Equivalent to `RBM.train_epoch`. The RBM's weights are invalid until `write_back`.

    `_dual_state` has a matrix per block of hidden units, with a column per unit. Its rows are A, C
    and the hidden biases, which are kept out of A because they do not decay.
    """

    def __init__(self, rbm: RBM, visible: Matrix, minibatch_size: int) -> None:
        self._rbm = rbm
        n_rows, stride = visible.shape
        self._minibatch_size = minibatch_size = min(minibatch_size, n_rows)
        self._X = allocate_aligned(n_rows, stride)
        self._X[:, : rbm.n_visible] = visible[:, : rbm.n_visible]
        self._gram = allocate_aligned(n_rows, n_rows)
        matmul_nt(self._X, self._X, self._gram)
        n_blocks = -(-rbm.n_hidden // BLOCK_SIZE)
        self._dual_state = tuple(self._to_dual(weights[:-1], n_blocks) for weights in rbm.state)
        self._workspace = (
            allocate_aligned(2, 3 * minibatch_size, stride),
            allocate_aligned(n_blocks, 2 * minibatch_size, BLOCK_STRIDE),
            allocate_aligned(2 * minibatch_size, n_rows),
            allocate_aligned(minibatch_size, n_rows),
        )

    def _to_dual(self, weights: Matrix, n_blocks: int) -> Any:
        n_rows, biases = len(self._X), weights[:, self._rbm.n_visible]
        unblocked = allocate_aligned(2 * n_rows + 1, n_blocks * BLOCK_SIZE)
        matmul_nt(self._X, weights, unblocked)
        unblocked[-1, : len(biases)], biases[:] = biases, 0
        blocks = allocate_aligned(n_blocks, len(unblocked), BLOCK_STRIDE)
        blocks[:, :, :BLOCK_SIZE] = unblocked.reshape(-1, n_blocks, BLOCK_SIZE).swapaxes(0, 1)
        return blocks

    def train_epoch(self, thresholds: Matrix, update_rule: UpdateRule) -> None:
        rbm, batch = self._rbm, (self._X, self._gram, thresholds)
        _run_cd_epoch(
            rbm.state,
            self._dual_state,
            rbm.n_visible,
            batch,
            self._minibatch_size,
            update_rule,
            self._workspace,
        )

    def write_back(self) -> None:
        rbm, n_rows = self._rbm, len(self._X)
        for weights, blocks in zip(rbm.state, self._dual_state, strict=True):
            unblocked = (
                blocks[:, n_rows:, :BLOCK_SIZE].swapaxes(0, 1).copy().reshape(n_rows + 1, -1)
            )
            matmul_tn(unblocked[:-1], self._X, weights[:-1], True)
            weights[:-1, rbm.n_visible] = unblocked[-1, : rbm.n_hidden]


@inlined
def _apply_sigmoid(preactivations: Matrix, biases: Matrix, out: Matrix, scale: float) -> None:
    for row in range(len(out)):
        for column in range(0, BLOCK_STRIDE, VECTOR_WIDTH):
            offset = row * BLOCK_STRIDE + column
            sums = load(preactivations, offset, VECTOR_WIDTH) + load(biases, column, VECTOR_WIDTH)
            store(out, offset, sigmoid(sums) * scale)


@inlined
def _update_coefficients(
    dual: Matrix,
    dual_velocity: Matrix,
    hidden: Matrix,
    start: int,
    momentum: float,
    decay_rate: float,
) -> None:
    """Update C and the biases. `hidden` is [H; −Hr] for the minibatch at row `start`."""
    n_rows, n_prev = len(dual) // 2, len(hidden) // 2
    for column in range(0, BLOCK_STRIDE, VECTOR_WIDTH):
        bias_offset = 2 * n_rows * BLOCK_STRIDE + column
        bias_update = load(dual_velocity, bias_offset, VECTOR_WIDTH) * momentum
        for row in range(n_rows):
            offset = (n_rows + row) * BLOCK_STRIDE + column
            update = (
                load(dual_velocity, offset, VECTOR_WIDTH) * momentum
                - load(dual, offset, VECTOR_WIDTH) * decay_rate
            )
            if start <= row < start + n_prev:
                hidden_offset = (row - start) * BLOCK_STRIDE + column
                positive = load(hidden, hidden_offset, VECTOR_WIDTH)
                negative = load(hidden, hidden_offset + n_prev * BLOCK_STRIDE, VECTOR_WIDTH)
                gradient = positive + negative
                update, bias_update = update + gradient, bias_update + gradient
            apply_update((dual, dual_velocity, momentum), offset, update, VECTOR_WIDTH)
        apply_update((dual, dual_velocity, momentum), bias_offset, bias_update, VECTOR_WIDTH)


@kernel
def _run_cd_epoch(
    state: Any,
    dual_state: Any,
    n_visible: int,
    batch: Any,
    minibatch_size: int,
    update_rule: UpdateRule,
    workspace: Any,
) -> None:
    """Process the blocks as `rbm._run_cd_epoch` does, with a minibatch stacked as [V; Vr; Vr − V].

    `dot_products` is [V Xᵀ; Vr Xᵀ]. `sampled_sums` sums C over the units sampled as 1.
    """
    (all_weights, all_velocity), (X, gram, thresholds) = state, batch
    visible_buffer, hidden_buffer, dot_products, sampled_sums = workspace
    learning_rate, momentum, weight_decay = update_rule
    n_hidden, (n_rows, stride) = len(all_weights) - 1, X.shape
    # Literals would make Numba compile other specializations of the products.
    accumulate, n_decayed = np.bool_(True), np.int64(BLOCK_STRIDE)
    n_dual_rows = 2 * n_rows + 1
    biases = view_rows(all_weights, n_hidden, 1)
    bias_velocity = view_rows(all_velocity, n_hidden, 1)
    previous, n_prev = view_matrix(visible_buffer, 0, 0, stride), 0
    for step, start in enumerate(range(0, n_rows + minibatch_size, minibatch_size)):
        n_current = max(0, min(minibatch_size, n_rows - start))
        current = view_matrix(
            visible_buffer, step % 2 * 3 * minibatch_size * stride, 3 * n_current, stride
        )
        reconstruction = view_rows(current, n_current, n_current)
        if n_prev:
            stacked_visible = view_rows(previous, 0, 2 * n_prev)
            update_visible_biases(
                biases, bias_velocity, stacked_visible, learning_rate / n_prev, momentum
            )
        for row in range(n_current):
            for column in range(0, stride, VECTOR_WIDTH):
                store(reconstruction, row * stride + column, load(biases, column, VECTOR_WIDTH))
            for basis in range(n_rows):
                sampled_sums[row, basis] = 0

        for block, unit in enumerate(range(0, n_hidden, BLOCK_SIZE)):
            weights = view_rows(all_weights, unit, min(BLOCK_SIZE, n_hidden - unit))
            dual = view_matrix(
                dual_state[0], block * n_dual_rows * BLOCK_STRIDE, n_dual_rows, BLOCK_STRIDE
            )
            coefficients = view_rows(dual, n_rows, n_rows)
            hidden_biases = view_rows(dual, 2 * n_rows, 1)
            block_offset = block * 2 * minibatch_size * BLOCK_STRIDE
            hidden = view_matrix(hidden_buffer, block_offset, 2 * n_prev, BLOCK_STRIDE)
            if n_prev:
                negative = view_rows(hidden, n_prev, n_prev)
                decay_rate = learning_rate * weight_decay
                matmul_nt(view_rows(previous, n_prev, n_prev), weights, negative)
                matmul_nn(
                    view_rows(dot_products, n_prev, n_prev), coefficients, negative, accumulate
                )
                _apply_sigmoid(negative, hidden_biases, negative, -learning_rate / n_prev)
                velocity = view_rows(all_velocity, unit, len(weights))
                residuals = view_rows(previous, 2 * n_prev, n_prev)
                apply_momentum_step(
                    negative, residuals, weights, velocity, n_visible, momentum, decay_rate
                )
                dual_velocity = view_matrix(
                    dual_state[1], block * dual.size, n_dual_rows, BLOCK_STRIDE
                )
                preactivations = view_rows(dual, 0, n_rows)
                apply_momentum_step(
                    dot_products,
                    hidden,
                    preactivations,
                    dual_velocity,
                    n_decayed,
                    momentum,
                    decay_rate,
                )
                _update_coefficients(
                    dual, dual_velocity, hidden, start - minibatch_size, momentum, decay_rate
                )
            if n_current:
                scale = learning_rate / n_current
                positive = view_matrix(hidden, 0, n_current, BLOCK_STRIDE)
                _apply_sigmoid(view_rows(dual, start, n_current), hidden_biases, positive, scale)
                block_thresholds = view_matrix(
                    thresholds, start * n_hidden + unit, n_current, n_hidden
                )
                add_sampled_weights(weights, positive, block_thresholds, scale, reconstruction)
                for row in range(n_current):
                    for index in range(len(weights)):
                        if positive[row, index] > block_thresholds[row, index] * scale:
                            for basis in range(n_rows):
                                sampled_sums[row, basis] += coefficients[basis, index]

        matmul_nn(sampled_sums, X, reconstruction, accumulate)
        activate(reconstruction, n_visible, np.bool_(False))
        matmul_nt(reconstruction, X, view_rows(dot_products, n_current, n_current))
        for row in range(n_current):
            for column in range(stride):
                value = X[start + row, column] + (column == n_visible)
                current[row, column] = value
                current[2 * n_current + row, column] = reconstruction[row, column] - value
            for basis in range(n_rows):
                dot_products[row, basis] = gram[start + row, basis]
        previous, n_prev = current, n_current
