"""The forward and backward passes of a feed-forward network.

`activations` and `deltas` are flat buffers that hold one (n_rows, stride) matrix per layer.
"""

import math

import numpy as np

from tuner.core.arrays import Codes, Floats, Matrix
from tuner.kernels.compilation import inlined
from tuner.kernels.simd import load, store, view_matrix
from tuner.learners.networks.activations import activate, multiply_by_derivative
from tuner.learners.networks.compiling import ir_inlined, kernel
from tuner.learners.networks.layout import (
    ACTIVATION_OFFSET,
    STRIDE,
    UNITS,
    VECTOR_WIDTH,
    WEIGHT_OFFSET,
    Layout,
    Vector,
)
from tuner.learners.networks.matmul import matmul_nn, matmul_nt, matmul_tn


@ir_inlined
def view_weights(layer: int, layout: Layout, parameters: Vector) -> Matrix:
    return view_matrix(
        parameters, layout[layer, WEIGHT_OFFSET], layout[layer, UNITS], layout[layer - 1, STRIDE]
    )


@ir_inlined
def view_layer(layer: int, layout: Layout, buffer: Vector, n_rows: int) -> Matrix:
    return view_matrix(
        buffer, n_rows * layout[layer, ACTIVATION_OFFSET], n_rows, layout[layer, STRIDE]
    )


@inlined
def copy_input_row(inputs: Matrix, row: int, X: Matrix, source_row: int) -> None:
    n_features = X.shape[1]
    for column in range(n_features):
        inputs[row, column] = X[source_row, column]
    for column in range(n_features, inputs.shape[1]):
        inputs[row, column] = column == n_features


@inlined
def _multiply_in_place(out: Matrix, factors: Matrix) -> None:
    for offset in range(0, out.size, VECTOR_WIDTH):
        store(out, offset, load(out, offset, VECTOR_WIDTH) * load(factors, offset, VECTOR_WIDTH))


@kernel
def propagate(
    layout: Layout,
    parameters: Vector,
    is_tanh: bool,
    activations: Vector,
    n_rows: int,
    dropout_mask: Vector,
) -> None:
    """Compute every layer from the inputs in `activations`. The last layer holds logits.

    `dropout_mask` is empty, or has the layout of `activations`: 0 for a dropped unit, else 1.
    """
    for layer in range(1, len(layout)):
        outputs = view_layer(layer, layout, activations, n_rows)
        inputs = view_layer(layer - 1, layout, activations, n_rows)
        if len(dropout_mask):
            _multiply_in_place(inputs, view_layer(layer - 1, layout, dropout_mask, n_rows))
        matmul_nt(inputs, view_weights(layer, layout, parameters), outputs)
        if layer < len(layout) - 1:
            activate(outputs, layout[layer, UNITS], is_tanh)


@kernel
def forward(
    layout: Layout,
    parameters: Vector,
    is_tanh: bool,
    activations: Vector,
    X: Matrix,
    dropout_mask: Vector,
) -> None:
    inputs = view_layer(0, layout, activations, len(X))
    for row in range(len(X)):
        copy_input_row(inputs, row, X, row)
    propagate(layout, parameters, is_tanh, activations, len(X), dropout_mask)


@inlined
def _find_argmax(logits: Matrix, row: int, n_classes: int) -> int:
    best = 0
    for unit in range(1, n_classes):
        if logits[row, unit] > logits[row, best]:
            best = unit
    return best


@kernel
def predict_rows(
    layout: Layout,
    parameters: Vector,
    is_tanh: bool,
    is_linear: bool,
    activations: Vector,
    X: Matrix,
    classes: Codes,
    votes: Codes,
    scores: Floats,
    start: int,
) -> None:
    """Write `votes` and, if it has columns, the outputs to `scores`, from row `start` on."""
    forward(layout, parameters, is_tanh, activations, X, activations[:0])
    logits = view_layer(len(layout) - 1, layout, activations, len(X))
    for row in range(len(X)):
        best = _find_argmax(logits, row, len(classes))
        votes[start + row] = classes[best]
        if is_linear and scores.shape[1]:
            scores[start + row, 0] = logits[row, 0]
            continue
        normalizer, n_outputs = 0.0, len(classes) if scores.shape[1] else 0
        for unit in range(n_outputs):
            shifted_logit = np.float64(logits[row, unit]) - logits[row, best]
            scores[start + row, classes[unit]] = np.exp(shifted_logit)
            normalizer += scores[start + row, classes[unit]]
        for unit in range(n_outputs):
            scores[start + row, classes[unit]] /= normalizer


@kernel
def compute_output_loss(
    layout: Layout,
    activations: Vector,
    deltas: Vector,
    classes: Codes,
    y: Vector,
    sample_weight: Floats,
    is_squared_loss: bool,
    huber_delta: float,
) -> float:
    """Return the weighted loss of the outputs, and write the output layer's deltas.

    The output is linear if `huber_delta` is positive, and otherwise a softmax. `y` is float32 for
    class codes too, so that one compilation serves both tasks.
    """
    logits = view_layer(len(layout) - 1, layout, activations, len(y))
    out = view_layer(len(layout) - 1, layout, deltas, len(y))
    loss = 0.0
    for row in range(len(y)):
        if huber_delta:
            residual = np.float64(logits[row, 0]) - y[row]
            slope = max(-huber_delta, min(residual, huber_delta))
            loss += sample_weight[row] * slope * (residual - slope / 2)
            out[row, 0] = sample_weight[row] * slope
            continue
        best = _find_argmax(logits, row, len(classes))
        # The maximum's term, 1, is left out of the sum, so that log1p is precise for a loss near 0.
        sum_of_others, target = 0.0, 0
        for unit in range(len(classes)):
            out[row, unit] = 1.0
            if unit != best:
                out[row, unit] = math.exp(logits[row, unit] - logits[row, best])
                sum_of_others += out[row, unit]
            if classes[unit] == y[row]:
                target = unit
        inverse_sum = 1.0 / (1.0 + sum_of_others)
        if is_squared_loss:
            loss += sample_weight[row] * _compute_squared_loss(
                out, row, len(classes), target, inverse_sum, sample_weight[row]
            )
            continue
        loss += sample_weight[row] * (
            math.log1p(sum_of_others) + np.float64(logits[row, best] - logits[row, target])
        )
        for unit in range(len(classes)):
            out[row, unit] = sample_weight[row] * (out[row, unit] * inverse_sum - (unit == target))
    return loss


@inlined
def _compute_squared_loss(
    out: Matrix, row: int, n_classes: int, target: int, inverse_sum: float, weight: float
) -> float:
    """Return half the squared error. `out[row]` goes from exp(logits) to deltas."""
    loss = dot_product = 0.0
    for unit in range(n_classes):
        output = out[row, unit] * inverse_sum
        residual = output - (unit == target)
        loss += 0.5 * residual * residual
        dot_product += output * residual
    for unit in range(n_classes):
        output = out[row, unit] * inverse_sum
        out[row, unit] = weight * output * (output - (unit == target) - dot_product)
    return loss


@kernel
def backward(
    layout: Layout,
    parameters: Vector,
    is_tanh: bool,
    activations: Vector,
    deltas: Vector,
    n_rows: int,
) -> None:
    """Back-propagate the output layer's deltas to the hidden layers."""
    for layer in range(len(layout) - 1, 1, -1):
        input_deltas = view_layer(layer - 1, layout, deltas, n_rows)
        output_deltas = view_layer(layer, layout, deltas, n_rows)
        weights = view_weights(layer, layout, parameters)
        matmul_nn(output_deltas, weights, input_deltas, np.bool_(False))
        inputs = view_layer(layer - 1, layout, activations, n_rows)
        multiply_by_derivative(input_deltas, inputs, is_tanh)


@kernel
def compute_weight_gradients(
    layout: Layout,
    activations: Vector,
    deltas: Vector,
    n_rows: int,
    gradient: Vector,
    accumulate: bool,
) -> None:
    for layer in range(1, len(layout)):
        output_deltas = view_layer(layer, layout, deltas, n_rows)
        inputs = view_layer(layer - 1, layout, activations, n_rows)
        matmul_tn(output_deltas, inputs, view_weights(layer, layout, gradient), accumulate)
