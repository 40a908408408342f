"""Minibatch conjugate gradient, after Hinton and Salakhutdinov: a few line searches per batch.

It adds dropout (Srivastava et al., 2014) and polynomial-decay averaging of the iterates, which
reduces the variance due to single batches.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tuner.core.arrays import Floats, Matrix, iter_slices
from tuner.learners.base import Targets
from tuner.learners.checkpoints import Checkpoint
from tuner.learners.networks.conjugate_gradient import minimize
from tuner.learners.networks.layout import Indices, Vector
from tuner.learners.networks.loss import CHUNK_SIZE, NO_DROPOUT, Loss
from tuner.learners.networks.network import Network
from tuner.learners.networks.propagation import forward
from tuner.learners.networks.scratch import ScratchBuffers

ITERATIONS_PER_BATCH = 3
# The weight of step t in the average is roughly proportional to t to this power.
_AVERAGING_POWER = 3


@dataclass
class MinibatchFineTuner:
    network: Network
    X: Matrix
    y: Targets
    sample_weight: Floats
    batch_size: int
    dropout: float
    tolerance: float
    rng: np.random.Generator
    scratch: ScratchBuffers

    def run(self, n_iterations: int, checkpoint: Checkpoint) -> None:
        """Train so that each row takes part in `n_iterations` line searches over all layers."""
        parameters, seed = self.network.parameters, int(self.rng.integers(2**63))
        average = parameters.copy()
        n_batches = math.ceil(len(self.y) / self.batch_size)
        n_steps = math.ceil(n_iterations / ITERATIONS_PER_BATCH) * n_batches
        n_completed = checkpoint.resume(parameters, average, self.rng, max_steps=n_steps)
        if not n_completed:
            self._fit_output_layer(seed)
            self._scale_weights(1 / (1 - self.dropout))
        step = 0
        for epoch, iterations in enumerate(iter_slices(n_iterations, ITERATIONS_PER_BATCH), 1):
            for indices in self._iter_batches(seed, epoch):
                if (step := step + 1) > n_completed:
                    self._fit_all_layers(indices, len(range(n_iterations)[iterations]))
                    weight = (_AVERAGING_POWER + 1) / (_AVERAGING_POWER + step)
                    average += (parameters - average) * weight
                    checkpoint.record_step(step)
        checkpoint.record_step(step, is_last=True)
        parameters[:] = average
        self._scale_weights(1 - self.dropout)

    def _iter_batches(self, seed: int, epoch: int) -> Iterator[Indices]:
        """Yield shuffled row indices in near-equal batches, since a short batch is noisy."""
        order = np.random.default_rng([seed, epoch]).permutation(len(self.y))
        yield from np.array_split(order, math.ceil(len(order) / self.batch_size))

    def _fit_output_layer(self, seed: int) -> None:
        """Train for one epoch, so that random output weights do not undo the pre-training."""
        network = self.network
        head = Network(network.widths[-1:], network.classes, huber_delta=network.huber_delta)
        head.layers[0][:] = network.layers[-1]
        for indices in self._iter_batches(seed, 0):
            X, size = self.X[indices], len(indices) * network.activations_per_row
            activations = self.scratch.get_vector("activations", size)
            forward(network.layout, network.parameters, False, activations, X, NO_DROPOUT)
            features = network.view_activations(activations, len(indices))[-1].copy()
            loss = self._build_loss(head, features, indices, [])
            minimize(loss, head.parameters, ITERATIONS_PER_BATCH, self.tolerance, self.scratch)
        network.layers[-1][:] = head.layers[0]

    def _fit_all_layers(self, indices: Indices, n_iterations: int) -> None:
        chunks = iter_slices(len(indices), CHUNK_SIZE) if self.dropout else ()
        masks = [self._draw_dropout_mask(len(indices[chunk])) for chunk in chunks]
        loss = self._build_loss(self.network, self.X[indices], indices, masks)
        minimize(loss, self.network.parameters, n_iterations, self.tolerance, self.scratch)

    def _build_loss(
        self, network: Network, X: Matrix, indices: Indices, masks: list[Vector]
    ) -> Loss:
        rows = X, self.y[indices], self.sample_weight[indices]
        n_cached = len(indices) + CHUNK_SIZE
        return Loss(network, *rows, self.scratch, max_cached_rows=n_cached, dropout_masks=masks)

    def _draw_dropout_mask(self, n_rows: int) -> Vector:
        """Return a mask for `n_rows`. It must stay fixed during a line search."""
        dropout_mask = np.ones(n_rows * self.network.activations_per_row, np.float32)
        for layer_mask in self.network.view_activations(dropout_mask, n_rows):
            layer_mask[:] = self.rng.random(layer_mask.shape, np.float32) >= self.dropout
        return dropout_mask

    def _scale_weights(self, factor: float) -> None:
        """Rescale the weights so that a unit's expected input is the same with dropout."""
        for layer, n_inputs in zip(self.network.layers, self.network.widths, strict=True):
            layer[:, :n_inputs] *= factor
