"""The MLP's training kernels: stochastic gradient descent on shuffled minibatches."""

import math

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Codes, Floats, Matrix
from tuner.kernels.compilation import inlined
from tuner.learners.networks.compiling import kernel
from tuner.learners.networks.layout import UNITS, Indices, Layout, Vector
from tuner.learners.networks.matmul import apply_momentum_step, view_rows
from tuner.learners.networks.propagation import (
    backward,
    compute_output_loss,
    copy_input_row,
    predict_rows,
    propagate,
    view_layer,
    view_weights,
)

RngState = NDArray[np.uint64]
# Plain tuples, because Numba takes several microseconds to type a named tuple.
# (layout, parameters, velocity, is_tanh, classes, rng_state, huber_delta)
TrainingState = tuple[Layout, Vector, Vector, bool, Codes, RngState, float]
# (learning_rate, momentum, weight_decay, noise_std, is_squared_loss)
UpdateRule = tuple[float, float, float, float, bool]
# (activations, deltas, minibatch_y, row_scales). The last two have the minibatch's length.
Workspace = tuple[Vector, Vector, Vector, Floats]


@inlined
def _draw_uniform(rng_state: RngState) -> float:
    """Advance a SplitMix64 generator, and return a number in [0, 1)."""
    rng_state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = rng_state[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@inlined
def _shuffle(order: Indices, rng_state: RngState) -> None:
    for i in range(len(order) - 1, 0, -1):
        j = int(_draw_uniform(rng_state) * (i + 1))
        order[i], order[j] = order[j], order[i]


@inlined
def _add_noise(inputs: Matrix, n_features: int, std: float, rng_state: RngState) -> None:
    """Add noise with standard deviation `std`. It is uniform, which is cheaper than Gaussian."""
    for row in range(len(inputs)):
        for column in range(n_features):
            inputs[row, column] += (_draw_uniform(rng_state) - 0.5) * math.sqrt(12.0) * std


@inlined
def _scale_output_deltas(layout: Layout, is_tanh: bool, deltas: Vector, n_rows: int) -> None:
    """Divide a linear output's step by its inputs' typical squared norm, which is its curvature.

    Otherwise the largest stable learning rate would fall with the last hidden layer's width.
    """
    scale = 1 / (1 + layout[-2, UNITS] * (0.5 if is_tanh else 0.25))
    output_deltas = view_layer(len(layout) - 1, layout, deltas, n_rows)
    for row in range(n_rows):
        output_deltas[row, 0] *= scale


@kernel
def run_epochs(
    state: TrainingState,
    update_rule: UpdateRule,
    workspace: Workspace,
    X: Matrix,
    y: Vector,
    sample_weight: Floats,
    order: Indices,
    n_epochs: int,
) -> None:
    """Train on the row indices in `order`, which is shuffled before each epoch."""
    layout, parameters, velocity, is_tanh, classes, rng_state, huber_delta = state
    learning_rate, momentum, weight_decay, noise_std, is_squared_loss = update_rule
    activations, deltas, minibatch_y, row_scales = workspace
    for _ in range(n_epochs):
        _shuffle(order, rng_state)
        for start in range(0, len(order), len(minibatch_y)):
            n_rows = min(len(minibatch_y), len(order) - start)
            inputs = view_layer(0, layout, activations, n_rows)
            # Deltas are linear in the sample weight, so the step size is folded into it.
            step_scale = -(1 - momentum) * learning_rate / n_rows
            for row in range(n_rows):
                source_row = order[start + row]
                copy_input_row(inputs, row, X, source_row)
                minibatch_y[row] = y[source_row]
                row_scales[row] = step_scale * sample_weight[source_row]
            if noise_std:
                _add_noise(inputs, X.shape[1], noise_std, rng_state)
            propagate(layout, parameters, is_tanh, activations, n_rows, activations[:0])
            compute_output_loss(
                layout,
                activations,
                deltas,
                classes,
                minibatch_y[:n_rows],
                row_scales,
                is_squared_loss,
                huber_delta,
            )
            backward(layout, parameters, is_tanh, activations, deltas, n_rows)
            if huber_delta:
                _scale_output_deltas(layout, is_tanh, deltas, n_rows)
            for layer in range(1, len(layout)):
                apply_momentum_step(
                    view_layer(layer, layout, deltas, n_rows),
                    view_layer(layer - 1, layout, activations, n_rows),
                    view_weights(layer, layout, parameters),
                    view_weights(layer, layout, velocity),
                    layout[layer - 1, UNITS],
                    momentum,
                    weight_decay,
                )


@kernel
def predict_and_update_batches(
    state: TrainingState,
    update_rule: UpdateRule,
    workspace: Workspace,
    X: Matrix,
    y: Vector,
    sample_weight: Floats,
    order: Indices,
    n_epochs: int,
    votes: Codes,
    scores: Floats,
) -> None:
    """Predict, then train on, each batch of len(order) rows. The activations must hold a batch."""
    layout, parameters, _, is_tanh, classes, _, huber_delta = state
    activations, is_linear = workspace[0], huber_delta > 0
    for start in range(0, len(y), len(order)):
        batch = view_rows(X, start, len(order))
        predict_rows(
            layout,
            parameters,
            is_tanh,
            is_linear,
            activations,
            batch,
            classes,
            votes,
            scores,
            start,
        )
        for row in range(len(order)):
            order[row] = row
        run_epochs(state, update_rule, workspace, batch, y[start:], sample_weight, order, n_epochs)
