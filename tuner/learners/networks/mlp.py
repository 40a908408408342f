"""The multilayer perceptron: a network trained from random weights by back-propagation."""

from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge, Gt, Le, Lt, doc

from tuner.core.arrays import Codes, Floats, Matrix
from tuner.core.state import Dims, stateful
from tuner.learners.base import Context, Cost, LearnerSettings, Targets, allocate_votes
from tuner.learners.layers import LayersOrAuto, get_tabular_layer_ranges, parse_layers
from tuner.learners.networks.backpropagation import (
    RngState,
    TrainingState,
    UpdateRule,
    Workspace,
    predict_and_update_batches,
    run_epochs,
)
from tuner.learners.networks.compiling import flush_denormals
from tuner.learners.networks.costs import estimate_mlp_cost
from tuner.learners.networks.divergence import check_finite
from tuner.learners.networks.layout import Vector, allocate_aligned, copy_aligned
from tuner.learners.networks.learner import NetworkLearner
from tuner.learners.networks.loss import CHUNK_SIZE, Loss
from tuner.learners.networks.network import Network, append_zeros
from tuner.learners.settings import DataProfile, DataShape, Params, SearchSpaceEntries


@dataclass(eq=False, repr=False)
class MLPSettings(LearnerSettings):
    """A feed-forward network trained by back-propagation."""

    name = "mlp"
    description = "multi-layer perceptron"
    display_name = "a neural network"
    is_calibrated = True
    no_regression_reason = None
    probe = {"layers": "128", "epochs": 3}

    layers: Annotated[
        LayersOrAuto,
        doc("Units in each hidden layer, such as 100x50; auto is (inputs + classes) / 2."),
    ] = "auto"
    activation: Annotated[Literal["sigmoid", "tanh"], doc("Hidden activation function.")] = (
        "sigmoid"
    )
    loss: Annotated[
        Literal["cross-entropy", "squared"], doc("Loss function of a classifier's softmax outputs.")
    ] = "cross-entropy"
    epochs: Annotated[int, Ge(1), Le(100_000), doc("Passes over the training rows.")] = 10
    minibatch: Annotated[int, Ge(1), Le(1_000_000), doc("Rows per step; 1 is online.")] = 10
    learning_rate: Annotated[float, Gt(0), Le(100), doc("Step size.")] = 0.6
    momentum: Annotated[float, Ge(0), Lt(1), doc("Momentum coefficient.")] = 0.2
    weight_decay: Annotated[
        float, Ge(0), Lt(1), doc("Fraction by which weights shrink in a step.")
    ] = 0.0
    noise: Annotated[
        float, Ge(0), Le(100), doc("Standard deviation of the noise added to training inputs.")
    ] = 0.0
    early_stopping: Annotated[
        float, Ge(0), Le(0.5), doc("Validation fraction for early stopping; 0 is off.")
    ] = 0.0
    patience: Annotated[
        int, Ge(1), Le(100_000), doc("Epochs without a lower validation loss before stopping.")
    ] = 5
    prune: Annotated[
        float, Ge(0), Lt(1), doc("Fraction of each layer's weights pruned by magnitude.")
    ] = 0.0
    warm_epochs: Annotated[
        int,
        Ge(0),
        Le(100_000),
        doc("Epochs after a warm start from the previous expert; 0 turns warm starts off."),
    ] = 0

    @classmethod
    def defaults(cls, profile: DataProfile, method: str | None) -> Params:
        return {"warm_epochs": 1} if method == "gf" else {}

    @classmethod
    def get_unused_params(cls, method: str | None) -> Collection[str]:
        return () if method == "gf" else ("warm_epochs",)

    @classmethod
    def ranges(cls, profile: DataProfile, method: str | None) -> SearchSpaceEntries:
        return {} if profile.is_images else {"layers": get_tabular_layer_ranges(profile.shape)}

    def learner(self, context: Context) -> MLPLearner:
        return MLPLearner(self, context)

    def get_widths(self, n_features: int, n_classes: int) -> tuple[int, ...]:
        """Return the number of inputs, then each hidden layer's units."""
        return n_features, *parse_layers(self.layers, DataShape(n_features, n_features, n_classes))

    def cost(self, shape: DataShape, batch_size: int, train_rows: int) -> Cost:
        widths = (*self.get_widths(shape.features, shape.classes), shape.classes)
        epochs = self.warm_epochs or self.epochs
        return estimate_mlp_cost(widths, batch_size, train_rows, epochs, self.minibatch)


@stateful("mlp.expert")
class MLPNetwork(Network):
    """A network with the optimizer state for further training: velocity and RNG state."""

    velocity: Annotated[Vector, Dims("n_parameters")]
    rng_state: Annotated[RngState, Dims(1)]

    def __init__(
        self,
        widths: Sequence[int],
        classes: Codes,
        is_tanh: bool,
        rng: np.random.Generator,
        huber_delta: float = 0.0,
    ) -> None:
        super().__init__(widths, classes, is_tanh, huber_delta)
        for layer, n_inputs in zip(self.layers, widths, strict=True):
            # Glorot uniform initialization preserves the variance from layer to layer.
            limit = (6 / (n_inputs + len(layer))) ** 0.5
            draws = rng.random((len(layer), n_inputs), np.float32)
            layer[:, :n_inputs] = (draws - 0.5) * (2 * limit)
        self.velocity = allocate_aligned(len(self.parameters))
        self.rng_state = rng.bit_generator.random_raw(1)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.velocity, self.rng_state = copy_aligned(self.velocity), self.rng_state.copy()

    @property
    def state(self) -> TrainingState:
        return (
            self.layout,
            self.parameters,
            self.velocity,
            self.is_tanh,
            self.classes,
            self.rng_state,
            self.huber_delta,
        )

    def add_classes(self, y: Targets) -> None:
        super().add_classes(y)
        if n_new := len(self.parameters) - len(self.velocity):
            self.velocity = append_zeros(self.velocity, n_new)

    def prune_weights(self, fraction: float) -> None:
        for layer, n_inputs in zip(self.layers, self.widths, strict=True):
            weights = layer[:, :n_inputs]
            if n_pruned := int(fraction * weights.size):
                magnitudes = np.abs(weights)
                threshold = np.partition(magnitudes, n_pruned - 1, axis=None)[n_pruned - 1]
                weights[magnitudes <= threshold] = 0


@stateful("mlp")
class MLPLearner(NetworkLearner[MLPNetwork]):
    expert_types = (MLPNetwork,)

    _settings: MLPSettings

    def __init__(self, settings: MLPSettings, context: Context) -> None:
        super().__init__(context)
        self._settings = settings

    @cached_property
    def _update_rule(self) -> UpdateRule:
        settings = self._settings
        return (
            float(settings.learning_rate),
            float(settings.momentum),
            float(settings.weight_decay),
            float(settings.noise),
            settings.loss == "squared",
        )

    def predict_and_update(
        self,
        experts: Sequence[MLPNetwork],
        X: Matrix,
        y: Targets,
        batch_size: int,
        n_classes: int,
        weights: Floats | None = None,
    ) -> tuple[Codes, Floats]:
        needs_python = self._settings.prune or self._count_validation_rows(batch_size)
        if needs_python or weights is not None or batch_size > CHUNK_SIZE or len(y) % batch_size:
            return super().predict_and_update(experts, X, y, batch_size, n_classes, weights)
        votes, scores = allocate_votes(len(experts), len(y), n_classes)
        self.observe(X, y)
        X, y = self._recent_rows.get_latest(len(y))
        with flush_denormals():
            for index, expert in enumerate(experts):
                self._predict_and_update_expert(
                    expert, X, y, batch_size, votes[index], scores[index]
                )
        return votes, scores

    def _predict_and_update_expert(
        self,
        expert: MLPNetwork,
        X: Matrix,
        y: Targets,
        batch_size: int,
        votes: Codes,
        scores: Floats,
    ) -> None:
        """Run in one kernel call, except for batches with a new class, which adds an output."""
        sample_weight = np.ones(batch_size)
        order = np.arange(batch_size)
        epochs = self._settings.epochs
        while len(y):
            n_known = min(map(y.tolist().index, expert.find_new_classes(y)), default=len(y))
            if n_rows := n_known - n_known % batch_size:
                workspace = self._get_workspace(expert, batch_size, n_predicted=batch_size)
                batches = X, y[:n_rows].astype(np.float32), sample_weight, order
                predict_and_update_batches(
                    expert.state, self._update_rule, workspace, *batches, epochs, votes, scores
                )
                check_finite(expert.parameters, "MLP")
            else:
                n_rows = batch_size
                activations = self._get_activation_buffer(expert, n_rows)
                expert.predict_rows(X[:n_rows], activations, votes, scores, 0)
                expert.add_classes(y[:n_rows])
                self._fit(expert, X[:n_rows], y[:n_rows], sample_weight)
            X, y, votes, scores = X[n_rows:], y[n_rows:], votes[n_rows:], scores[n_rows:]

    def _initialize_expert(
        self, n_features: int, classes: Codes, rng: np.random.Generator
    ) -> MLPNetwork:
        widths = self._settings.get_widths(n_features, len(classes))
        is_tanh = self._settings.activation == "tanh"
        return MLPNetwork(widths, classes, is_tanh, rng, self._huber_delta)

    def _train_expert(
        self, X: Matrix, y: Targets, sample_weight: Floats, previous: MLPNetwork | None
    ) -> MLPNetwork:
        epochs = self._settings.warm_epochs
        if not (epochs and previous and np.array_equal(previous.classes, self._find_classes(y))):
            return super()._train_expert(X, y, sample_weight, previous)
        expert = copy(previous)  # `__setstate__` copies the arrays.
        self._fit(expert, X, y, sample_weight, epochs)
        return expert

    def _fit(
        self, expert: MLPNetwork, X: Matrix, y: Targets, sample_weight: Floats, epochs: int = 0
    ) -> None:
        epochs, y = epochs or self._settings.epochs, y.astype(np.float32)
        if self._count_validation_rows(len(y)):
            self._fit_with_early_stopping(expert, X, y, sample_weight, epochs)
        else:
            workspace, order = self._get_workspace(expert, len(y)), np.arange(len(y))
            run_epochs(
                expert.state, self._update_rule, workspace, X, y, sample_weight, order, epochs
            )
        check_finite(expert.parameters, "MLP")
        if self._settings.prune:
            expert.prune_weights(self._settings.prune)

    def _fit_with_early_stopping(
        self, expert: MLPNetwork, X: Matrix, y: Targets, sample_weight: Floats, epochs: int
    ) -> None:
        """Train on a random split, and restore the epoch with the lowest validation loss."""
        shuffled = np.random.default_rng(expert.rng_state).permutation(len(y))
        validation, order = np.split(shuffled, [self._count_validation_rows(len(y))])
        rows = X[validation], y[validation], sample_weight[validation]
        loss = Loss(expert, *rows, self._scratch, self._settings.loss == "squared")
        workspace = self._get_workspace(expert, len(order))
        best_parameters = self._scratch.get_vector("best", len(expert.parameters))
        best_loss, best_epoch = np.inf, 0
        for epoch in range(epochs):
            run_epochs(expert.state, self._update_rule, workspace, X, y, sample_weight, order, 1)
            check_finite(expert.parameters, "MLP")
            if (validation_loss := loss.compute_value()) < best_loss or not epoch:
                best_loss = validation_loss
                best_epoch = epoch
                best_parameters[:] = expert.parameters
            elif epoch - best_epoch >= self._settings.patience:
                break
        expert.parameters[:] = best_parameters

    def _count_validation_rows(self, n_rows: int) -> int:
        return int(self._settings.early_stopping * n_rows)

    def _get_workspace(self, expert: MLPNetwork, n_rows: int, n_predicted: int = 0) -> Workspace:
        minibatch_size = min(self._settings.minibatch, n_rows)
        deltas = self._scratch.get_vector("deltas", minibatch_size * expert.activations_per_row)
        minibatch_y, row_scales = np.empty(minibatch_size, np.float32), np.empty(minibatch_size)
        activations = self._get_activation_buffer(expert, max(minibatch_size, n_predicted))
        return activations, deltas, minibatch_y, row_scales
