"""The base class of the SRBM and MLP learners."""

import inspect
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from tuner.core.arrays import Codes, Floats, Matrix, iter_slices
from tuner.core.state import Range, stateful
from tuner.learners.base import Context, Learner, LearnerSettings, Targets, allocate_votes
from tuner.learners.checkpoints import NO_CHECKPOINT, Checkpoint, open_checkpoint
from tuner.learners.networks.compiling import flush_denormals
from tuner.learners.networks.layout import Vector
from tuner.learners.networks.loss import CHUNK_SIZE
from tuner.learners.networks.network import Network
from tuner.learners.networks.scratch import ScratchBuffers
from tuner.learners.recent import RecentRows

# The Huber threshold for each loss, in standard deviations of the target. The large one only limits
# the gradient of extreme outliers, and the small one is a smooth absolute error.
_HUBER_DELTAS = {"log": 0.0, "squared": 10.0, "absolute": 0.1}


@stateful(None)
class NetworkLearner[Expert: Network](Learner[Matrix, Expert]):
    incremental = True

    _seed: Annotated[int, Range(0)]
    _is_stationary: bool
    _huber_delta: Annotated[float, Range(0)]
    _recent_rows: RecentRows
    _n_seen: Annotated[int, Range(0)]

    def __init__(self, context: Context) -> None:
        self._seed, self._is_stationary = context.seed, context.is_stationary
        self._huber_delta = _HUBER_DELTAS[context.loss]
        self._recent_rows = RecentRows(context.window)
        self._n_seen = 0

    @cached_property
    def _scratch(self) -> ScratchBuffers:
        return ScratchBuffers()

    @abstractmethod
    def _initialize_expert(
        self, n_features: int, classes: Codes, rng: np.random.Generator
    ) -> Expert:
        """Return a new expert with its initial weights."""

    @abstractmethod
    def _fit(self, expert: Expert, X: Matrix, y: Targets, sample_weight: Floats) -> None:
        """Train `expert` from its current weights. It must have an output for each class in `y`."""

    def _prepare_inputs(self, X: Matrix) -> Matrix:
        """Return the network's inputs. They are writable, so that kernels have one signature."""
        return X if X.flags.writeable else X.copy()

    def _open_checkpoint(self, stage: str, settings: LearnerSettings, *inputs: Any) -> Checkpoint:
        """Only stationary fits are checkpointed, since a stream's fits are many and short."""
        if not self._is_stationary:
            return NO_CHECKPOINT
        source_file = inspect.getfile(type(self))
        return open_checkpoint(stage, source_file, self._seed, vars(settings), *inputs)

    def observe(self, rows: Matrix, y: Targets) -> None:
        self._recent_rows.add(rows, y)
        self._n_seen += len(y)

    def train(
        self, n_rows: int, weights: Floats | None = None, previous: Expert | None = None
    ) -> Expert:
        with flush_denormals():
            return self._train_expert(*self._get_weighted_rows(n_rows, weights), previous)

    def _get_weighted_rows(
        self, n_rows: int, weights: Floats | None
    ) -> tuple[Matrix, Targets, Floats]:
        """Return the last `n_rows` rows, less those of weight 0, which must not add a class."""
        X, y = self._recent_rows.get_latest(n_rows)
        if weights is None:
            return X, y, np.ones(n_rows)
        if weights.all():
            return X, y, np.array(weights, np.float64)
        is_weighted = weights > 0
        return X[is_weighted], y[is_weighted], weights[is_weighted].astype(np.float64)

    def _find_classes(self, y: Targets) -> Codes:
        return np.zeros(1, np.int32) if self._huber_delta else np.unique(y)

    def _train_expert(
        self, X: Matrix, y: Targets, sample_weight: Floats, previous: Expert | None
    ) -> Expert:
        # The seed includes the stream position, so an expert does not depend on earlier experts.
        rng = np.random.default_rng([self._seed, self._n_seen])
        expert = self._initialize_expert(X.shape[1], self._find_classes(y), rng)
        self._fit(expert, X, y, sample_weight)
        return expert

    def update(self, expert: Expert, n_rows: int, weights: Floats | None = None) -> None:
        X, y, weights = self._get_weighted_rows(n_rows, weights)
        if len(y):
            expert.add_classes(y)
            with flush_denormals():
                self._fit(expert, X, y, weights)

    def predict(self, experts: Sequence[Expert], rows: Matrix) -> Targets:
        if self._huber_delta:
            return self.predict_votes(experts, rows, 1)[1][:, :, 0]
        return self.predict_votes(experts, rows, 0)[0]

    def predict_votes(
        self, experts: Sequence[Expert], rows: Matrix, n_classes: int
    ) -> tuple[Codes, Floats]:
        votes, scores = allocate_votes(len(experts), len(rows), n_classes)
        for chunk in iter_slices(len(rows), CHUNK_SIZE):
            X = self._prepare_inputs(rows[chunk])
            for index, expert in enumerate(experts):
                activations = self._get_activation_buffer(expert, len(X))
                expert.predict_rows(X, activations, votes[index], scores[index], chunk.start)
        return votes, scores

    def _get_activation_buffer(self, expert: Expert, n_rows: int) -> Vector:
        return self._scratch.get_vector("activations", n_rows * expert.activations_per_row)
