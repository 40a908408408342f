"""The rules by which models are scored."""

from dataclasses import dataclass

from pydantic import NonNegativeInt, PositiveInt

from tuner.core.delay import Delay, format_delay
from tuner.metrics.registry import Metric, get_metric


@dataclass(frozen=True)
class EvaluationProtocol:
    """Two scores on the same data compare only if their protocols are equal.

    Each field is a keyword in Python, an option of commands, and a key of exports and studies.
    """

    # The first draw of a built-in stream, and how many draws a score is the mean of.
    replicate: NonNegativeInt = 0
    replicates: PositiveInt = 1
    metric: str = "accuracy"
    positive: str | None = None
    label_delay: Delay = 0
    # Set for stationary models, and only for them.
    validation: str | None = None
    # For the metric `cost`, as "false-negative=10,false-positive=1".
    cost: str | None = None

    def get_metric(self) -> Metric:
        return get_metric(self.metric, self.cost)

    @property
    def replicate_indices(self) -> range:
        """The numbers of the replicates."""
        return range(self.replicate, self.replicate + self.replicates)

    def describe(self) -> list[str]:
        """Return phrases that say how rows are scored.

        >>> EvaluationProtocol(label_delay=2000).describe()
        ['test, then train', 'labels 2,000 rows late']
        """
        if self.validation:
            return [f"{self.validation} validation"]
        late = [f"labels {format_delay(self.label_delay)} late"] if self.label_delay else []
        return ["test, then train", *late]
