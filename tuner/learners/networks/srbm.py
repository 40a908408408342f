"""Stacked RBMs: a base network is pre-trained without labels, and experts are fine-tuned copies."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge, Gt, Le, Lt, doc

from tuner.core.arrays import Codes, Floats, Matrix, iter_slices
from tuner.core.state import require, stateful
from tuner.learners.base import Context, Cost, LearnerSettings, Targets
from tuner.learners.layers import Layers, get_tabular_layer_ranges, parse_layers
from tuner.learners.networks.compiling import flush_denormals
from tuner.learners.networks.conjugate_gradient import minimize
from tuner.learners.networks.costs import estimate_srbm_cost
from tuner.learners.networks.divergence import check_finite
from tuner.learners.networks.gram_cd import GramCDTrainer, is_gram_cd_faster
from tuner.learners.networks.layout import append_bias_column
from tuner.learners.networks.learner import NetworkLearner
from tuner.learners.networks.loss import CHUNK_SIZE
from tuner.learners.networks.minibatch_fine_tuning import MinibatchFineTuner
from tuner.learners.networks.network import Network
from tuner.learners.networks.parallel_loss import open_parallel_loss
from tuner.learners.networks.rbm import INITIAL_WEIGHT_STD, RBM
from tuner.learners.networks.row_space import project_to_row_space
from tuner.learners.settings import DataProfile, DataShape, Params, SearchSpaceEntries

# A batch's first epochs use `initial_momentum`.
INITIAL_MOMENTUM_EPOCHS = 5
# From this row count on, a stationary network defaults to minibatch fine-tuning of this size.
MIN_ROWS_FOR_CG_BATCH, DEFAULT_CG_BATCH = 10_000, 500


@dataclass(eq=False, repr=False)
class SRBMSettings(LearnerSettings):
    """Stacked RBMs, pre-trained without labels and fine-tuned by conjugate gradient."""

    name = "srbm"
    description = "stacked RBMs"
    display_name = "a neural network with unsupervised pre-training"
    default_scale = "minmax"
    is_calibrated = True
    no_regression_reason = None
    probe = {"layers": "256x128", "epochs": 5, "cg_iterations": 10}

    layers: Annotated[Layers, doc("Units in each hidden layer, such as 1000x500.")] = (
        "1000x500x500x2000"
    )
    epochs: Annotated[int, Ge(0), Le(10_000), doc("Pre-training passes over each batch.")] = 10
    minibatch: Annotated[int, Ge(1), Le(100_000), doc("Rows per pre-training step.")] = 5
    cg_iterations: Annotated[
        int, Ge(1), Le(100_000), doc("Maximum conjugate-gradient iterations per row.")
    ] = 350
    cg_tolerance: Annotated[
        float, Ge(0), Le(1e6), doc("Fine-tuning stops once the summed loss is below this.")
    ] = 1e-4
    learning_rate: Annotated[float, Gt(0), Le(10), doc("Step size in pre-training.")] = 0.1
    weight_decay: Annotated[float, Ge(0), Le(1), doc("L2 penalty in pre-training.")] = 0.0002
    initial_momentum: Annotated[
        float, Ge(0), Lt(1), doc("Momentum in a batch's first five epochs.")
    ] = 0.5
    momentum: Annotated[float, Ge(0), Lt(1), doc("Momentum in later epochs.")] = 0.9
    cg_batch: Annotated[
        int, Ge(0), Le(20_000), doc("Rows per fine-tuning batch; 0 is full-batch training.")
    ] = 0
    dropout: Annotated[
        float, Ge(0), Le(0.9), doc("Dropout rate of inputs and hidden units; needs cg_batch.")
    ] = 0.0

    @classmethod
    def defaults(cls, profile: DataProfile, method: str | None) -> Params:
        tabular: Params = {"layers": str(np.clip(4 * profile.shape.features, 32, 256))}
        if profile.is_regression:
            # The loss never reaches `cg_tolerance`, so the iteration count limits overfitting.
            # Minibatches are slow to get past a linear fit.
            n_iterations = {None: cls.cg_iterations, "dwm": 10, "online": 10}.get(method, 100)
            return tabular | {"cg_iterations": n_iterations}
        batching: Params = (
            {"cg_batch": DEFAULT_CG_BATCH}
            if not method and profile.rows >= MIN_ROWS_FOR_CG_BATCH
            else {}
        )
        if not profile.is_images:
            return tabular | batching
        if profile.name.startswith("norb"):  # The thesis's tuned values.
            return {"minibatch": 8, "cg_iterations": 250} | batching
        if profile.name != "mnist":
            return batching
        if not batching:  # The thesis's tuned values.
            return {"layers": "1000x700x700x700x700x2000", "minibatch": 100}
        # Hinton and Salakhutdinov's layers, which validate better than those in far less time.
        network = {"layers": "500x500x2000", "epochs": 20, "minibatch": 100}
        return network | batching | {"cg_iterations": 150, "dropout": 0.2}

    @classmethod
    def ranges(cls, profile: DataProfile, method: str | None) -> SearchSpaceEntries:
        return {} if profile.is_images else {"layers": get_tabular_layer_ranges(profile.shape)}

    @classmethod
    def get_unused_params(cls, method: str | None) -> Collection[str]:
        return ("cg_batch", "dropout") if method else ()

    @classmethod
    def get_portfolio(cls, profile: DataProfile, method: str | None) -> list[Params]:
        """Depth and small minibatches matter more than width, which dominates the cost."""
        if not (profile.is_images and method == "sea"):
            return []
        common = {"epochs": 2, "minibatch": 2, "cg_iterations": 30, "weight_decay": 0.0004}
        return [
            common | {"layers": "128x64x64x256", "batch_size": 40, "ems": 7},
            common | {"layers": "160x80x80x320", "batch_size": 30, "ems": 10},
        ]

    def learner(self, context: Context) -> SRBMLearner:
        return SRBMLearner(self, context)

    def cost(self, shape: DataShape, batch_size: int, train_rows: int) -> Cost:
        widths = (shape.features, *parse_layers(self.layers), shape.classes)
        training_params = self.epochs, self.minibatch, self.cg_iterations, self.cg_batch
        return estimate_srbm_cost(widths, batch_size, train_rows, *training_params)


@stateful("srbm")
class SRBMLearner(NetworkLearner[Network]):
    expert_types = (Network,)

    _settings: SRBMSettings
    # Only pre-training draws from this, so the base network does not depend on the experts.
    _rng: np.random.Generator
    # The base network, from the inputs up. Empty until the first batch.
    rbms: list[RBM]

    def __init__(self, settings: SRBMSettings, context: Context) -> None:
        super().__init__(context)
        self._settings = settings
        self._rng = np.random.default_rng(context.seed)
        self.rbms = []

    def validate_state(self, sizes: dict[str, Any]) -> None:
        n_inputs = sizes.get("n_features")
        for index, rbm in enumerate(self.rbms):
            require(
                n_inputs in (None, rbm.n_visible), f"rbms[{index}].n_visible", f"must be {n_inputs}"
            )
            n_inputs = rbm.n_hidden

    def observe(self, rows: Matrix, y: Targets) -> None:
        super().observe(rows, y)
        X, _ = self._recent_rows.get_latest(len(y))
        X.clip(0, 1, out=X)
        if not self.rbms:
            widths = (X.shape[1], *parse_layers(self._settings.layers))
            self.rbms = [RBM(*sizes, self._rng) for sizes in pairwise(widths)]
        with flush_denormals():
            self._pretrain(X)

    def _pretrain(self, X: Matrix) -> None:
        settings = self._settings
        chunk_size = max(1, CHUNK_SIZE // settings.minibatch) * settings.minibatch
        inputs = [append_bias_column(X[chunk]) for chunk in iter_slices(len(X), chunk_size)]
        checkpoint = self._open_checkpoint("pre-training", settings, X)
        arrays = [array for rbm in self.rbms for array in rbm.state]
        n_steps = len(self.rbms) * settings.epochs
        n_completed = checkpoint.resume(self._rng, *arrays, max_steps=n_steps)
        for layer, rbm in enumerate(self.rbms):
            first_step = layer * settings.epochs
            epochs = range(max(0, n_completed - first_step), settings.epochs)
            if len(inputs) == 1 and is_gram_cd_faster(len(X), rbm.n_visible, settings.epochs):
                trainer = GramCDTrainer(rbm, inputs[0], settings.minibatch)
                for epoch in epochs:
                    trainer.train_epoch(self._draw_thresholds(rbm, X), self._get_update_rule(epoch))
                trainer.write_back()
            else:
                for epoch in epochs:
                    for visible in inputs:
                        thresholds = self._draw_thresholds(rbm, visible)
                        update_rule = self._get_update_rule(epoch)
                        rbm.train_epoch(
                            visible, thresholds, settings.minibatch, update_rule, self._scratch
                        )
                    checkpoint.record_step(first_step + epoch + 1)
            check_finite(rbm.weights.ravel(), "SRBM")
            if rbm is not self.rbms[-1]:
                # One chunk at a time, so that two layers' activations are never held in full.
                for index, visible in enumerate(inputs):
                    inputs[index] = rbm.compute_hidden(visible)
        checkpoint.record_step(n_steps, is_last=True)

    def _draw_thresholds(self, rbm: RBM, rows: Matrix) -> Matrix:
        return self._rng.random((len(rows), rbm.n_hidden), np.float32)

    def _get_update_rule(self, epoch: int) -> tuple[float, float, float]:
        settings = self._settings
        momentum = (
            settings.initial_momentum if epoch < INITIAL_MOMENTUM_EPOCHS else settings.momentum
        )
        return float(settings.learning_rate), float(momentum), float(settings.weight_decay)

    def _prepare_inputs(self, X: Matrix) -> Matrix:
        return X.clip(0, 1)

    def _initialize_expert(
        self, n_features: int, classes: Codes, rng: np.random.Generator
    ) -> Network:
        widths = (n_features, *(rbm.n_hidden for rbm in self.rbms))
        expert = Network(widths, classes, huber_delta=self._huber_delta)
        *hidden_layers, output_layer = expert.layers
        for layer, rbm in zip(hidden_layers, self.rbms, strict=True):
            layer[:] = rbm.weights
        output_layer[:, : widths[-1]] = rng.normal(
            0, INITIAL_WEIGHT_STD, (len(classes), widths[-1])
        )
        return expert

    def _fit(self, expert: Network, X: Matrix, y: Targets, sample_weight: Floats) -> None:
        settings, scratch = self._settings, self._scratch
        n_iterations, tolerance = settings.cg_iterations, settings.cg_tolerance
        checkpoint = self._open_checkpoint(
            "fine-tuning", settings, expert.parameters, X, y, sample_weight
        )
        if settings.cg_batch:
            rng = np.random.default_rng([self._seed, self._n_seen, 1])
            options = settings.cg_batch, settings.dropout, tolerance
            fine_tuner = MinibatchFineTuner(expert, X, y, sample_weight, *options, rng, scratch)
            fine_tuner.run(n_iterations, checkpoint)
        else:
            with (
                project_to_row_space(expert, X) as (network, rows),
                open_parallel_loss(network, rows, y, sample_weight, scratch) as loss,
            ):
                minimize(loss, network.parameters, n_iterations, tolerance, scratch, checkpoint)
        check_finite(expert.parameters, "SRBM")
