"""The interface between ensemble methods and base learners."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Codes, Floats, Loss, Matrix, iter_slices
from tuner.core.stages import Stage
from tuner.core.state import (
    Range,
    stateful,
)
from tuner.features.layout import FeatureBlock
from tuner.learners.settings import DataProfile, DataShape, Params, SearchSpaceEntries, Settings

if TYPE_CHECKING:  # Keeps the feature stages out of the cache key of every learner's kernels.
    from tuner.features.derived import DerivedFeatures

# int32 class codes, or standardized float32 values under regression.
Targets = NDArray[Any]


@stateful("context")
@dataclass(frozen=True)
class Context:
    """The properties of the data and the run that a model needs besides its parameters."""

    seed: Annotated[int, Range(0)] = 0
    # The maximum `n_rows` that `train` will be called with.
    window: Annotated[int, Range(0)] = 1
    # The (start, stop) column range of each one-hot encoded feature.
    categories: Annotated[tuple[tuple[int, int], ...], Range(0)] = ()
    # The number of trailing columns that hold hashed features; 0 unless the learner accepts them.
    n_keys: Annotated[int, Range(0)] = 0
    n_columns: Annotated[int, Range(0)] = 0
    # The optional feature blocks. `DerivedFeatures` resolves them before a row reaches a learner.
    derived: tuple[FeatureBlock, ...] = ()
    # The label of each class code, extended as classes appear, and the positive label.
    labels: Sequence[Any] = ()
    positive: str | None = None
    # If False, only predicted classes are needed, and a model may skip the class scores.
    probabilities: bool = False
    is_stationary: bool = False
    loss: Loss = "log"

    @property
    def is_regression(self) -> bool:
        return self.loss != "log"

    def derive_output_context(self, stage: DerivedFeatures) -> Context:
        """Return the context that describes the output rows of `stage`."""
        categories = self.categories + stage.categories
        return replace(
            self, categories=categories, n_keys=stage.n_keys, n_columns=stage.n_columns, derived=()
        )


class Cost(NamedTuple):
    """Seconds per batch on the reference core, and bytes. The search calibrates the seconds."""

    observe: float
    train: float
    update: float  # Per expert.
    predict: float  # Per expert.
    expert_bytes: float
    working_bytes: float


class Learner[Rows, Expert](ABC):
    """Observes a stream batch by batch, and trains experts on its most recent rows.

    One learner serves all the experts of a model, so it can reuse work between batches. An expert
    predicts only classes that it was trained on, and its prediction for a row depends neither on
    the other rows nor on the other experts in the call. Learners and experts must be picklable.

    Under regression `n_classes` is 1, the only score is the predicted value, and every vote is 0.
    Sample weights are non-negative, oldest first, and None for ones. A row of weight 0 has no
    effect on an expert.
    """

    # True if `update` continues from an expert's state, and so needs only the newest batch.
    incremental = False
    # The types that `train` returns. A loaded model's experts are validated against them.
    expert_types: ClassVar[tuple[type, ...]] = (object,)

    def prepare(self, X: Matrix) -> Rows:
        """Return the preprocessed batch that `predict` and `observe` both take."""
        return X  # type: ignore[return-value]

    @abstractmethod
    def observe(self, rows: Rows, y: Targets) -> None:
        """Record the next batch. The caller owns the arrays, so copy any that are retained."""

    @abstractmethod
    def train(
        self, n_rows: int, weights: Floats | None = None, previous: Expert | None = None
    ) -> Expert:
        """Return a new expert for the last `n_rows` rows, whose `weights` are not all zero.

        `previous` was trained on an overlapping window and must not be modified. Unless a parameter
        says otherwise, it may only serve as a warm start that leaves the result unchanged.
        """

    def update(self, expert: Expert, n_rows: int, weights: Floats | None = None) -> None:
        """Update `expert` in place with the last `n_rows` rows. Incremental learners only."""
        raise NotImplementedError

    @abstractmethod
    def predict(self, experts: Sequence[Expert], rows: Rows) -> Targets:
        """Return class codes or values, (n_experts, n_rows), without changing any state."""

    def predict_scores(self, expert: Expert, rows: Rows, n_classes: int) -> Floats:
        """Return (n_rows, n_classes) scores: by default, one-hot class codes or the values."""
        predictions = self.predict([expert], rows)[0]
        if predictions.dtype.kind == "f":
            return predictions[:, None].astype(np.float64)
        return np.eye(n_classes)[predictions]

    def predict_votes(
        self, experts: Sequence[Expert], rows: Rows, n_classes: int
    ) -> tuple[Codes, Floats]:
        """Return the votes, (n_experts, n_rows), and the scores, (n_experts, n_rows, n_classes).

        With `n_classes=0` no scores are computed. Override this if an expert's vote can differ from
        the argmax of its scores.
        """
        if not n_classes:
            votes = self.predict(experts, rows)
            return votes, np.empty((*votes.shape, 0))
        scores = np.array([self.predict_scores(expert, rows, n_classes) for expert in experts])
        return scores.argmax(axis=2).astype(np.int32), scores

    def predict_and_update(
        self,
        experts: Sequence[Expert],
        X: Matrix,
        y: Targets,
        batch_size: int,
        n_classes: int,
        weights: Floats | None = None,
    ) -> tuple[Codes, Floats]:
        """Predict, observe and update one batch at a time; return the votes and the scores.

        Incremental learners only. They may override it with a single kernel call.
        """
        votes, scores = allocate_votes(len(experts), len(y), n_classes)
        for batch in iter_slices(len(y), batch_size):
            rows = self.prepare(X[batch])
            votes[:, batch], scores[:, batch] = self.predict_votes(experts, rows, n_classes)
            self.observe(rows, y[batch])
            for expert in experts:
                self.update(expert, batch_size, *slice_weights(weights, batch))
        return votes, scores


def slice_weights(weights: Floats | None, rows: slice = slice(None)) -> tuple[Floats, ...]:
    """Return the optional `weights` argument for `rows`, which a learner need not declare."""
    return () if weights is None else (weights[rows],)


def allocate_votes(n_experts: int, n_rows: int, n_classes: int) -> tuple[Codes, Floats]:
    """Return uninitialized votes and zeroed scores, in the shapes of `Learner.predict_votes`."""
    return np.empty((n_experts, n_rows), np.int32), np.zeros((n_experts, n_rows, n_classes))


class LearnerSettings(Settings, ABC):
    """The parameters of a learner. In the hooks, `method=None` means the stationary model.

    `defaults`, `ranges`, `learner` and `cost` are public: registered learners override them.
    """

    # Prefixed to the name of a parameter that the method also has.
    prefix: ClassVar[str] = "learner__"
    default_scale: ClassVar[str] = "standard"
    accepts_hashed: ClassVar[bool] = False
    # True if training minimizes the log loss, so the stationary model needs no calibration split.
    is_calibrated: ClassVar[bool] = False
    # Completes "NAME cannot be used for regression, because ...". None if it can.
    no_regression_reason: ClassVar[str | None] = "it predicts only classes"

    @classmethod
    def defaults(cls, profile: DataProfile, method: str | None) -> Params:
        """Return the data-dependent defaults, which override the method's."""
        return {}

    @classmethod
    def ranges(cls, profile: DataProfile, method: str | None) -> SearchSpaceEntries:
        """Return data-dependent search ranges, which override the space file and the method."""
        return {}

    @classmethod
    def get_portfolio(cls, profile: DataProfile, method: str | None) -> list[Params]:
        """Return the configurations to try first, each as overrides of the defaults."""
        return []

    @classmethod
    def get_unused_params(cls, method: str | None) -> Collection[str]:
        """Return the names of the parameters that have no effect under `method`."""
        return ()

    @classmethod
    def check_installed(cls) -> None:
        """Raise InputError if a dependency of the learner is unavailable."""

    @classmethod
    def is_incremental(cls) -> bool:
        return cls().learner(Context()).incremental

    @classmethod
    def has_online_stage(cls) -> bool:
        return cls.build_online_stage is not LearnerSettings.build_online_stage

    def build_online_stage(self, context: Context, variants: Sequence[Params]) -> Stage[Any] | None:
        """Return a dedicated stage for the `online` method, or None to go through `Learner`.

        The stage outputs float32 probabilities of shape (1 + len(variants), n_rows, n_classes): for
        these settings, then for each variant's overrides. They are zero until a row has been
        learned. Under regression it outputs values, which are NaN until then.
        """
        return None

    def estimate_online_cost(
        self, shape: DataShape, window: int, variants: Sequence[Params]
    ) -> tuple[float, float] | None:
        """Estimate the online stage's seconds per row on the reference core, and its bytes."""
        return None

    @abstractmethod
    def learner(self, context: Context) -> Learner[Any, Any]:
        """Return a new, untrained learner."""

    @abstractmethod
    def cost(self, shape: DataShape, batch_size: int, train_rows: int) -> Cost:
        """Estimate the cost of one batch, where `train` is called with `train_rows` rows."""
