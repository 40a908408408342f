"""What a stream model records about its own training, so that no label is learned twice."""

from dataclasses import dataclass, field
from typing import Annotated
from uuid import uuid4

from tuner.core.state import Range, stateful
from tuner.monitoring.learned_rows import LearnedRows


@stateful("training-history")
@dataclass(eq=False)
class TrainingHistory:
    # Names the model in a prediction log. Further learning and copying keep it; `fit` does not.
    lineage: str = field(default_factory=lambda: uuid4().hex)
    rows: LearnedRows = field(default_factory=LearnedRows)
    # The prediction log that it last learned from, without passwords, and the last label learned.
    log_url: str | None = None
    log_id: str | None = None
    label_sequence: Annotated[int, Range(0, 2**63)] = 0
