"""The interface to everything that depends on the kind of target."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Floats, Loss, Matrix
from tuner.core.batch import Batch
from tuner.core.errors import Option
from tuner.core.stages import Stage
from tuner.ensembles.base import Votes
from tuner.ensembles.stacking import BlendSettings
from tuner.learners.base import Context
from tuner.learners.settings import Params
from tuner.pipeline.graph import FeatureGraph
from tuner.pipeline.member import MemberConfig
from tuner.pipeline.scheduler import Node, RunNode

PREDICTION_COLUMN = "prediction"


class Predictions(NamedTuple):
    """The first two axes of each array are (n_variants, n_rows)."""

    # Class codes or numbers, with `Task.missing_value` where there is no prediction.
    values: NDArray[Any]
    # A column for each class, with zeros where there is no prediction. Unless the context requests
    # probabilities, they are uncalibrated and may have no columns.
    probabilities: Floats
    # The uncalibrated outputs. A blend has those of each member instead of each variant.
    scores: Any
    # Under regression, if the context requests probabilities: the input of `compute_interval`.
    margins: Floats | None = None

    def take(self, rows: Any) -> Predictions:
        parts: Any = (None if part is None else part[:, rows] for part in self)
        return Predictions(*parts)


# Trains on the rows of the first mask, and returns the votes for those of the second.
type PredictHeldOut = Callable[[NDArray[Any], NDArray[Any]], Votes]


class Task(ABC):
    """Classification or regression, with the state that one model keeps about its target."""

    name: ClassVar[str]
    default_metric: ClassVar[str]
    # The dtype of encoded labels and of predictions, and the value that marks a missing one.
    dtype: ClassVar[type]
    missing_value: ClassVar[float]
    # Whether a learner's vote is no prediction without its scores.
    needs_scores: ClassVar[bool] = False
    # The number of columns that `prepare` adds to a row.
    n_added_columns: ClassVar[int] = 0
    # Whether a prediction ignores labels that are known sooner than a duration's label delay.
    keeps_label_delay: ClassVar[bool] = False
    # The option of `build_columns` that applies to it. The other one is ignored.
    output_option: ClassVar[str]

    @property
    @abstractmethod
    def n_outputs(self) -> int:
        """The width of a learner's scores."""

    @property
    def classes(self) -> list[Any]:
        """The label of each class code. Regression has none."""
        return []

    def close_classes(self, expected: Sequence[str]) -> None:  # noqa: B027
        """From now on, refuse a class that is neither known nor `expected`."""

    @property
    @abstractmethod
    def loss_metric(self) -> str:
        """The metric that training minimizes."""

    @property
    @abstractmethod
    def learner_loss(self) -> Loss: ...

    @abstractmethod
    def encode(self, labels: list[Any]) -> NDArray[Any]:
        """Return validated labels as `Batch.y`."""

    @abstractmethod
    def decode(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return predictions as labels, with a fallback where there is none."""

    def build_empty_predictions(self) -> Predictions:
        outputs = np.empty((1, 0, 0))
        return Predictions(np.empty((1, 0), self.dtype), outputs, outputs)

    @abstractmethod
    def build_columns(
        self, predictions: Predictions, interval: float | None, threshold: float | None
    ) -> dict[str, NDArray[Any]]:
        """Return the output columns of `predict` for the first variant."""

    @abstractmethod
    def get_rank_column(self, option: Option) -> str:
        """Return the output column that ranks rows. `option` needs it, and is named in an error."""

    @abstractmethod
    def get_outputs(self, predictions: Predictions) -> Floats:
        """Return the first variant's probabilities by code or values, as (n_rows, n_outputs)."""

    def get_details(self, predictions: Predictions, y: NDArray[Any]) -> Floats:
        """Return what a monitor keeps of each labeled row beside its prediction."""
        return predictions.probabilities[0]

    def select_outputs(self, predictions: Predictions, threshold: float | None) -> NDArray[Any]:
        """Return for each row the index of the output that an explanation accounts for."""
        return np.zeros(predictions.values.shape[1], np.intp)

    @abstractmethod
    def complete_context(self, context: Context, is_blend: bool = False) -> Context:
        """Add the loss and the labels, and request probabilities if decisions need them."""

    def prepare(self, batch: Batch) -> Batch:
        """Return the rows and the labels as the stages take them."""
        return batch

    @abstractmethod
    def build_member(
        self, graph: FeatureGraph, config: MemberConfig, variants: Sequence[Params]
    ) -> Node:
        """Add a member's feature stages to `graph`, and return the node of its method."""

    @abstractmethod
    def build_stacker(self, n_members: int, blend: BlendSettings) -> Stage[Any]:
        """Return the stage that combines several members' scores, or calibrates one's."""

    @abstractmethod
    def build_calibrators(
        self, context: Context, n_members: int, n_variants: int, blend: BlendSettings
    ) -> list[Stage[Any]]:
        """Return the stages after the members."""

    @abstractmethod
    def are_valid_calibrators(self, stages: Sequence[Stage[Any]]) -> bool:
        """Return whether loaded stages have the types that `combine` expects."""

    @abstractmethod
    def combine(
        self,
        votes: list[Votes],
        is_blend: bool,
        calibrators: list[Node],
        inputs: list[Matrix],
        run_node: RunNode,
    ) -> Predictions:
        """Run each calibrator, whose input is appended to `inputs`, and apply the decision rule."""

    @abstractmethod
    def fit_targets(self, batch: Batch, is_log: bool) -> NDArray[Any]:
        """Return the labels of a stationary model's rows as its learner takes them."""

    def restore_votes(self, votes: Votes) -> Votes:
        """Undo `fit_targets` on a stationary learner's output."""
        return votes

    @abstractmethod
    def fit_calibrators(
        self, context: Context, sample: Batch, predict_held_out: PredictHeldOut
    ) -> list[Stage[Any]]:
        """Return a stationary model's calibrators, from a random `sample` of its prepared rows."""
