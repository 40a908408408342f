"""The SRBM in float32 PyTorch: fused products, in-place updates, and no autograd.

Fine-tuning runs under our own conjugate gradient, so both sides have the same line search and
stopping rule; PyTorch computes the loss and the gradient.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from tuner.core.arrays import Codes, Floats, Matrix
from tuner.learners.base import Learner
from tuner.learners.layers import parse_layers
from tuner.learners.networks.conjugate_gradient import minimize
from tuner.learners.networks.layout import Vector, allocate_aligned, get_row_stride
from tuner.learners.networks.rbm import INITIAL_WEIGHT_STD
from tuner.learners.networks.scratch import ScratchBuffers
from tuner.learners.networks.srbm import INITIAL_MOMENTUM_EPOCHS, SRBMSettings


class TorchRBM:
    def __init__(self, n_visible: int, n_hidden: int) -> None:
        self.W, self.dW = torch.randn(n_visible, n_hidden), torch.zeros(n_visible, n_hidden)
        self.W *= INITIAL_WEIGHT_STD
        self.b, self.db = torch.zeros(2, n_hidden)
        self.c, self.dc = torch.zeros(2, n_visible)

    def compute_hidden(self, V: Tensor) -> Tensor:
        return torch.addmm(self.b, V, self.W).sigmoid_()

    def step(self, V: Tensor, rate: float, momentum: float, decay: float) -> None:
        H = self.compute_hidden(V)
        Vr = torch.addmm(self.c, torch.rand_like(H).lt_(H), self.W.T).sigmoid_()
        signed, step_size = torch.cat([H, self.compute_hidden(Vr).neg_()]), rate / len(V)
        self.dW.addmm_(torch.cat([V, Vr]).T, signed, beta=momentum, alpha=step_size)
        self.W += self.dW.add_(self.W, alpha=-rate * decay)
        self.b += self.db.mul_(momentum).add_(signed.sum(0), alpha=step_size)
        self.c += self.dc.mul_(momentum).add_((V - Vr).sum(0), alpha=step_size)


class TorchNetwork:
    def __init__(self, base: Sequence[TorchRBM], classes: Codes) -> None:
        self.classes = classes
        self._shapes = [*(tuple(rbm.W.shape) for rbm in base), (len(base[-1].b), len(classes))]
        self.parameters = allocate_aligned(
            get_row_stride(sum((below + 1) * above for below, above in self._shapes))
        )
        self.layers = self.split(self.parameters)
        for (W, b), rbm in zip(self.layers, base, strict=False):
            W.copy_(rbm.W)
            b.copy_(rbm.b)
        self.layers[-1][0].normal_(0, INITIAL_WEIGHT_STD)

    def split(self, vector: Vector) -> list[tuple[Tensor, Tensor]]:
        layers, rest = [], torch.from_numpy(vector)
        for below, above in self._shapes:
            block, rest = rest.tensor_split([(below + 1) * above])
            layers.append((block[:-above].view(below, above), block[-above:]))
        return layers

    def forward(self, X: Tensor) -> list[Tensor]:
        values = [X]
        for W, b in self.layers[:-1]:
            values.append(torch.addmm(b, values[-1], W).sigmoid_())
        W, b = self.layers[-1]
        return [*values, torch.addmm(b, values[-1], W)]


class TorchLoss:
    def __init__(self, network: TorchNetwork, X: Tensor, targets: Tensor) -> None:
        self._network, self._X = network, X
        self._one_hot_targets = torch.eye(len(network.classes))[targets]

    def compute_value(self) -> float:
        *self._values, sums = self._network.forward(self._X)
        self._log_outputs = sums.double().log_softmax(1)
        return -float((self._log_outputs * self._one_hot_targets).sum())

    def compute_gradient(self, out: Vector) -> None:
        delta = (self._log_outputs.exp() - self._one_hot_targets).float()
        for layer, (dW, db) in reversed(list(enumerate(self._network.split(out)))):
            below = self._values[layer]
            torch.mm(below.T, delta, out=dW)
            torch.sum(delta, 0, out=db)
            if layer:
                delta = (delta @ self._network.layers[layer][0].T).mul_(below - below * below)


class TorchSRBM(Learner[Tensor, TorchNetwork]):
    """Enough for SEA: an expert is trained on the latest batch, without sample weights."""

    def __init__(self, settings: SRBMSettings, n_features: int) -> None:
        torch.set_num_threads(1)
        torch.manual_seed(0)
        self._settings = settings
        widths = (n_features, *parse_layers(settings.layers))
        self._base = [TorchRBM(*sizes) for sizes in pairwise(widths)]
        self._scratch = ScratchBuffers()

    def prepare(self, X: Matrix) -> Tensor:
        return torch.from_numpy(X.clip(0, 1))

    @torch.inference_mode()
    def observe(self, rows: Tensor, y: Codes) -> None:
        self._X, self._y, settings = rows, y, self._settings
        for rbm in self._base:
            for epoch in range(settings.epochs):
                early = epoch < INITIAL_MOMENTUM_EPOCHS
                momentum = settings.initial_momentum if early else settings.momentum
                for V in rows.split(settings.minibatch):
                    rbm.step(V, settings.learning_rate, momentum, settings.weight_decay)
            rows = rbm.compute_hidden(rows)

    @torch.inference_mode()
    def train(
        self, n_rows: int, weights: Floats | None = None, previous: TorchNetwork | None = None
    ) -> TorchNetwork:
        classes, targets = np.unique(self._y, return_inverse=True)
        expert = TorchNetwork(self._base, classes)
        loss = TorchLoss(expert, self._X, torch.from_numpy(targets))
        limits = self._settings.cg_iterations, self._settings.cg_tolerance
        minimize(loss, expert.parameters, *limits, self._scratch)
        return expert

    @torch.inference_mode()
    def predict(self, experts: Sequence[TorchNetwork], rows: Tensor) -> Codes:
        return np.stack([it.classes[it.forward(rows)[-1].argmax(1).numpy()] for it in experts])
