"""Rows as an evaluation takes them."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from tuner.core.batch import Batch
from tuner.core.task import CLASSIFICATION, REGRESSION
from tuner.estimators.protocol import EvaluationProtocol
from tuner.features.encoding import Encoding
from tuner.metrics.accumulator import MetricAccumulator
from tuner.metrics.registry import Metric


@dataclass(frozen=True, eq=False)
class Dataset(Batch):
    """All that an evaluation needs. Stationary models get raw rows, to scale inside each fold."""

    y: NDArray[Any] = field()
    # Empty under regression.
    classes: NDArray[Any]
    positive: int | None
    encoding: Encoding
    protocol: EvaluationProtocol
    # The protocol's. It takes a user's function to the workers, which import nothing by name.
    metric: Metric
    # The rows before this one are not scored: no label can have arrived.
    first_scored: int = 0

    @property
    def task(self) -> str:
        return REGRESSION if self.is_regression else CLASSIFICATION

    @property
    def is_regression(self) -> bool:
        return not len(self.classes)

    def build_accumulator(self) -> MetricAccumulator:
        return MetricAccumulator(
            len(self.classes), self.positive, self.metric, self.classes.tolist()
        )
