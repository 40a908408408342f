"""The network kernels against float64 reference implementations."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tuner.learners.networks.backpropagation import run_epochs
from tuner.learners.networks.compiling import flush_denormals
from tuner.learners.networks.gram_cd import GramCDTrainer
from tuner.learners.networks.layout import allocate_aligned, append_bias_column
from tuner.learners.networks.loss import CHUNK_SIZE, Loss
from tuner.learners.networks.matmul import apply_momentum_step, matmul_nn, matmul_nt, matmul_tn
from tuner.learners.networks.mlp import MLPNetwork
from tuner.learners.networks.parallel_loss import count_shards, open_parallel_loss
from tuner.learners.networks.rbm import RBM
from tuner.learners.networks.scratch import ScratchBuffers

CLASSES = np.int32([7, 2, 40])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def get_reference_layers(network, vector=None):
    """Return each layer's weights, biases last, from the parameters or a vector in their layout."""
    vector = network.parameters if vector is None else vector
    parts = np.split(vector, np.cumsum([layer.size for layer in network.layers])[:-1])
    return [
        part.reshape(layer.shape)[:, : n_inputs + 1].astype(np.float64)
        for part, layer, n_inputs in zip(parts, network.layers, network.widths, strict=True)
    ]


def compute_reference_loss(layers, X, y, weights, is_tanh, is_squared_loss):
    activations = X.astype(np.float64)
    for layer in layers:
        logits = activations @ layer[:, :-1].T + layer[:, -1]
        activations = np.tanh(logits) if is_tanh else sigmoid(logits)
    outputs = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    one_hot = y[:, None] == CLASSES
    losses = (
        ((outputs - one_hot) ** 2).sum(axis=1) / 2 if is_squared_loss else -np.log(outputs[one_hot])
    )
    return weights @ losses


def compute_finite_differences(layers, *problem):
    gradients = [np.zeros_like(layer) for layer in layers]
    for layer, gradient in zip(layers, gradients, strict=True):
        for index in np.ndindex(layer.shape):
            for epsilon in (1e-6, -1e-6):
                layer[index] += epsilon
                gradient[index] += compute_reference_loss(layers, *problem) / (2 * epsilon)
                layer[index] -= epsilon
    return gradients


def make_random_problem(n_rows, is_tanh):
    rng = np.random.default_rng(n_rows)
    network = MLPNetwork((5, 16, 7), CLASSES, is_tanh, rng)
    for layer, n_inputs in zip(network.layers, network.widths, strict=True):
        layer[:, n_inputs] = rng.normal(size=len(layer))
    X = rng.normal(size=(n_rows, 5)).astype(np.float32)
    return network, X, rng.choice(CLASSES, n_rows), rng.uniform(0, 2, n_rows)


@pytest.mark.parametrize("n_rows", [1, 2, 4, 5, 7, 93])
@pytest.mark.parametrize(("n_units", "n_columns"), [(1, 16), (6, 48), (87, 1008)])
def test_matmul_matches_numpy(n_rows, n_units, n_columns):
    rng = np.random.default_rng(0)
    inputs, deltas, weights, velocity = (
        rng.standard_normal(shape, np.float32)
        for shape in [(n_rows, n_columns), (n_rows, n_units), *[(n_units, n_columns)] * 2]
    )
    outputs, input_deltas, weight_gradient = (
        np.full_like(like, np.nan) for like in (deltas, inputs, weights)
    )
    matmul_nt(inputs, weights, outputs)
    matmul_nn(deltas, weights, input_deltas, False)
    matmul_tn(deltas, inputs, weight_gradient, False)
    assert_allclose(outputs, inputs @ weights.T, atol=2e-4)
    assert_allclose(input_deltas, deltas @ weights, atol=2e-4)
    assert_allclose(weight_gradient, deltas.T @ inputs, atol=2e-4)

    weight_decay = 0.25 * (np.arange(n_columns) < n_columns - 3)
    expected_velocity = 0.5 * velocity - weight_decay * weights + weight_gradient
    expected_weights = weights + expected_velocity
    apply_momentum_step(deltas, inputs, weights, velocity, n_columns - 3, 0.5, 0.25)
    assert_allclose(velocity, expected_velocity, atol=2e-4)
    assert_allclose(weights, expected_weights, atol=2e-4)


@pytest.mark.parametrize("minibatch_size", [1, 5, 7, 100])
@pytest.mark.parametrize(("n_visible", "n_hidden"), [(3, 2), (32, 93)])
@pytest.mark.parametrize("is_dual", [False, True])
def test_contrastive_divergence_matches_definition(minibatch_size, n_visible, n_hidden, is_dual):
    rng = np.random.default_rng(1)
    rbm = RBM(n_visible, n_hidden, rng)
    rows = rng.random((23, n_visible), np.float32)
    W, b, c = rbm.weights[:, :n_visible].T.astype(np.float64), 0, 0
    dW = db = dc = 0
    learning_rate, weight_decay = 0.1, 0.02
    for epoch, momentum in enumerate((0.5, 0.9, 0.9, 0.5)):
        thresholds = rng.random((len(rows), n_hidden), np.float32)
        update_rule = (learning_rate, momentum, weight_decay)
        if not is_dual:
            rbm.train_epoch(
                append_bias_column(rows), thresholds, minibatch_size, update_rule, ScratchBuffers()
            )
        elif epoch % 2 == 0:
            trainer = GramCDTrainer(rbm, append_bias_column(rows), minibatch_size)
            trainer.train_epoch(thresholds, update_rule)
        else:
            trainer.train_epoch(thresholds, update_rule)
            trainer.write_back()
        for start in range(0, len(rows), minibatch_size):
            V = rows[start : start + minibatch_size].astype(np.float64)
            H = sigmoid(V @ W + b)
            Vr = sigmoid((thresholds[start : start + minibatch_size] < H) @ W.T + c)
            Hr = sigmoid(Vr @ W + b)
            dW = momentum * dW + learning_rate * ((V.T @ H - Vr.T @ Hr) / len(V) - weight_decay * W)
            db = momentum * db + learning_rate * (H - Hr).mean(axis=0)
            dc = momentum * dc + learning_rate * (V - Vr).mean(axis=0)
            W, b, c = W + dW, b + db, c + dc
    assert_allclose(rbm.weights[:, :n_visible].T, W, atol=1e-4)
    assert_allclose(rbm.weights[:, n_visible], b, atol=1e-4)
    assert_allclose(rbm.visible_biases, c, atol=1e-4)
    assert_allclose(
        rbm.compute_hidden(append_bias_column(rows))[:, :n_hidden], sigmoid(rows @ W + b), atol=1e-4
    )


@pytest.mark.parametrize("n_rows", [1, 13, CHUNK_SIZE + 9])
@pytest.mark.parametrize("is_tanh", [False, True])
@pytest.mark.parametrize("is_squared_loss", [False, True])
def test_gradient_matches_finite_differences(n_rows, is_tanh, is_squared_loss):
    network, *rows = make_random_problem(n_rows, is_tanh)
    loss = Loss(network, *rows, ScratchBuffers(), is_squared_loss)
    gradient = allocate_aligned(len(network.parameters)) + 9
    layers = get_reference_layers(network)
    assert loss.compute_value() == pytest.approx(
        compute_reference_loss(layers, *rows, is_tanh, is_squared_loss), rel=1e-5
    )
    loss.compute_gradient(gradient)
    expected = compute_finite_differences(layers, *rows, is_tanh, is_squared_loss)
    for actual, reference in zip(get_reference_layers(network, gradient), expected, strict=True):
        assert_allclose(actual, reference, atol=2e-6 * n_rows)


def test_dropout_equals_zeroed_weights():
    network, X, y, weights = make_random_problem(1, is_tanh=False)
    dropout_mask = allocate_aligned(network.activations_per_row) + 1
    thinned, is_used = copy.deepcopy(network), copy.deepcopy(network)
    is_used.parameters[:] = 1
    for depth, units in enumerate(network.view_activations(dropout_mask, 1)):
        for array in (units, thinned.layers[depth], is_used.layers[depth]):
            array[:, [1, 3]] = 0
    dropout_loss = Loss(network, X, y, weights, ScratchBuffers(), dropout_masks=[dropout_mask])
    value, gradient = compute_loss_and_gradient(dropout_loss, network)
    expected = compute_loss_and_gradient(Loss(thinned, X, y, weights, ScratchBuffers()), network)
    assert value == pytest.approx(expected[0])
    assert_allclose(gradient, expected[1] * is_used.parameters, atol=1e-7)


def compute_loss_and_gradient(loss, network):
    value, gradient = loss.compute_value(), allocate_aligned(len(network.parameters)) + 9
    loss.compute_gradient(gradient)
    return value, gradient.tolist()


@pytest.mark.parametrize("n_cached_chunks", [2, 3, 9])
def test_cached_activations_give_identical_results(n_cached_chunks):
    network, *rows = make_random_problem(4 * CHUNK_SIZE + 9, is_tanh=False)
    cached = Loss(network, *rows, ScratchBuffers(), max_cached_rows=n_cached_chunks * CHUNK_SIZE)
    uncached = Loss(network, *rows, ScratchBuffers())
    assert compute_loss_and_gradient(cached, network) == compute_loss_and_gradient(
        uncached, network
    )


def test_parallel_loss_matches_serial_loss_on_any_core_count(monkeypatch):
    network, *rows = make_random_problem(13 * CHUNK_SIZE + 1, is_tanh=False)
    assert count_shards(len(rows[0])) == 3
    results = []
    for n_cores in (1, 3):
        monkeypatch.setattr("pyarrow.cpu_count", lambda n_cores=n_cores: n_cores)
        with open_parallel_loss(network, *rows, ScratchBuffers()) as loss:
            results.append(compute_loss_and_gradient(loss, network))
    assert results[0] == results[1]
    value, gradient = compute_loss_and_gradient(Loss(network, *rows, ScratchBuffers()), network)
    assert results[0][0] == pytest.approx(value)
    assert_allclose(results[0][1], gradient, atol=0.01)


def train_epoch(network, update_rule, minibatch_size, X, y, weights, order):
    size = minibatch_size * network.activations_per_row
    workspace = (
        allocate_aligned(size),
        allocate_aligned(size),
        np.empty(minibatch_size, np.float32),
        np.empty(minibatch_size),
    )
    run_epochs(network.state, update_rule, workspace, X, np.float32(y), weights, order, 1)


@pytest.mark.parametrize("minibatch_size", [1, 4, 9])
@pytest.mark.parametrize(("is_tanh", "is_squared_loss"), [(False, False), (True, True)])
def test_backpropagation_matches_the_step_formula(minibatch_size, is_tanh, is_squared_loss):
    network, X, y, weights = make_random_problem(9, is_tanh)
    learning_rate, momentum, weight_decay = 0.3, 0.2, 0.01
    layers = previous = get_reference_layers(network)
    order = np.arange(len(y))
    for _ in range(2):
        train_epoch(
            network,
            (learning_rate, momentum, weight_decay, 0.0, is_squared_loss),
            minibatch_size,
            X,
            y,
            weights,
            order,
        )
        for start in range(0, len(y), minibatch_size):
            rows = order[start : start + minibatch_size]
            row_weights = weights[rows] / len(rows)
            gradients = compute_finite_differences(
                layers, X[rows], y[rows], row_weights, is_tanh, is_squared_loss
            )
            updated = [
                (1 - weight_decay * (np.arange(w.shape[1]) < w.shape[1] - 1)) * w
                - (1 - momentum) * learning_rate * gradient
                + momentum * (w - old)
                for w, old, gradient in zip(layers, previous, gradients, strict=True)
            ]
            layers, previous = updated, layers
    assert sorted(order) == list(range(len(y))) != order.tolist()
    for actual, reference in zip(get_reference_layers(network), layers, strict=True):
        assert_allclose(actual, reference, atol=1e-5)


def test_noise_has_given_std_and_does_not_modify_rows():
    network, X, y, weights = make_random_problem(2000, False)
    X[:], y = 3, np.float32(y)
    size = len(y) * network.activations_per_row
    workspace = allocate_aligned(size), allocate_aligned(size), y.copy(), weights.copy()
    update_rule = 0.1, 0.0, 0.0, 0.5, False
    run_epochs(network.state, update_rule, workspace, X, y, weights, np.arange(len(y)), 1)
    inputs = workspace[0][: len(y) * 16].reshape(-1, 16)
    assert (inputs[:, :5].mean(), inputs[:, :5].std()) == pytest.approx((3, 0.5), abs=0.02)
    assert_array_equal(inputs[:, 5], 1)
    assert_array_equal(X, 3)


def test_denormal_mode_is_restored_after_error():
    small = np.float32(1e-30)
    with pytest.raises(KeyError), flush_denormals():
        raise KeyError
    assert small * np.float32(1e-10) > 0
