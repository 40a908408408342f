"""From probabilities to the predicted class."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge, Le, doc

from tuner.core.arrays import NO_PREDICTION, Codes, Floats
from tuner.core.state import stateful
from tuner.pipeline.labels import LabelEncoder


@stateful("decision")
@dataclass(eq=False, repr=False)
class DecisionSettings:
    _: KW_ONLY
    threshold: Annotated[
        float | None,
        Ge(0),
        Le(1),
        doc("The probability from which the positive class is predicted; unset, the model votes."),
    ] = None
    positive: Any = None

    def apply_threshold(self, votes: Codes, probabilities: Floats, labels: LabelEncoder) -> Codes:
        """Return the classes that the threshold gives, or `votes` until the positive one exists."""
        if self.threshold is None or (positive := self.find_positive_code(labels)) is None:
            return votes
        others = probabilities.copy()
        others[..., positive] = -1
        is_positive = probabilities[..., positive] >= self.threshold
        classes = np.where(is_positive, positive, others.argmax(axis=-1))
        return np.where(votes == NO_PREDICTION, votes, classes).astype(np.int32)

    def find_positive_code(self, labels: LabelEncoder) -> int | None:
        """As in scikit-learn, it is by default the last label in sorted order."""
        return labels.find_code(str(max(labels.values) if self.positive is None else self.positive))
