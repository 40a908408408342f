"""Everything that is measured in one run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tuner.datasets.stream import Stream
from tuner.evaluation.comparison import recovery
from tuner.evaluation.problem import Problem
from tuner.evaluation.trace import Trace
from tuner.metrics.measures import PredictionMetrics
from tuner.monitoring.drift_detection import Change, ChangeDetector


@dataclass(frozen=True)
class RunMetrics(PredictionMetrics):
    stretches: list[recovery.RowRange] = field(default_factory=list)
    recoveries: list[recovery.Recovery] = field(default_factory=list)

    @classmethod
    def from_metrics(
        cls, measured: PredictionMetrics, hits: recovery.Hits, changes: Sequence[int]
    ) -> RunMetrics:
        """Add how accuracy moved between a stream's changes."""
        moves: dict[str, Any] = {
            "stretches": recovery.compute_segment_accuracies(hits, changes),
            "recoveries": recovery.compute_recoveries(hits, changes),
        }
        return cls(**vars(measured) | moves)


def detect_changes(problem: Problem, stream: Stream, trace: Trace) -> list[Change]:
    """Return the changes that the model would have reported, had it been deployed."""
    probabilities = trace.probabilities
    if probabilities is None:  # Detect drift from the errors.
        probabilities = np.ones((len(stream), len(stream.classes)))
    detector = ChangeDetector(problem.protocol.label_delay)
    return detector.update(stream.y, trace.predictions, probabilities, stream.times)


def select_change_rows(known: Sequence[int], detected: Sequence[Change]) -> Sequence[int]:
    """Return where to measure drop and recovery: at the known changes, if there are any."""
    return known or [change.began for change in detected]


def measure_run(problem: Problem, stream: Stream, trace: Trace) -> RunMetrics:
    """Measure a stream model's run over a whole replicate."""
    measured = problem.compute_metrics(trace, problem.get_scored_ranges(stream)[0], stream)
    return RunMetrics.from_metrics(measured, trace.predictions == stream.y, stream.changes)
