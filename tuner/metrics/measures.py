"""Every measure of some predictions, as plain values."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from tuner.metrics.accumulator import MetricAccumulator
from tuner.metrics.registry import Metric


@dataclass(frozen=True)
class PredictionMetrics:
    """`dataclasses.asdict` makes it fit for JSON. Under regression there are no `labels`."""

    measures: dict[str, float]
    seconds: float
    labels: list[str] = field(default_factory=list)
    # Row counts in the order of `labels`, with a last column for rows without a prediction.
    confusion: list[list[int]] = field(default_factory=list)
    # The label that precision, recall and the rates refer to; None for macro averages.
    positive: str | None = None
    # Needed only where there is no confusion matrix.
    n_rows: int = field(default=0, kw_only=True)

    @classmethod
    def from_predictions(
        cls,
        y: Any,
        predicted: Any,
        labels: Iterable[object],
        *,
        seconds: float = 0.0,
        positive: int | None = None,
        metric: Metric | None = None,
        **columns: Any,
    ) -> Self:
        """`labels` names the class codes, and `columns` are for `MetricAccumulator.add`."""
        labels = list(labels)
        accumulator = MetricAccumulator(len(labels), positive, metric, labels)
        accumulator.add(y, predicted, **columns)
        return cls.from_accumulator(accumulator, labels, seconds)

    @classmethod
    def from_accumulator(
        cls, accumulator: MetricAccumulator, labels: Iterable[object], seconds: float = 0.0
    ) -> Self:
        names = [str(label) for label in labels]
        positive = None if accumulator.positive is None else names[accumulator.positive]
        measures, confusion = accumulator.compute_metrics(), accumulator.confusion.tolist()
        return cls(measures, seconds, names, confusion, positive, n_rows=accumulator.rows)

    @property
    def rows(self) -> int:
        return self.n_rows or sum(map(sum, self.confusion))

    @property
    def correct(self) -> int:
        return sum(counts[code] for code, counts in enumerate(self.confusion))
