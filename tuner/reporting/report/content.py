"""All that a report shows. A section whose data is absent is left out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from tuner.datasets.stream import Stream
from tuner.estimators.configuration import Configuration
from tuner.evaluation.comparison.ranking import SIGNIFICANCE_LEVEL
from tuner.evaluation.problem import Problem
from tuner.evaluation.trace import Trace
from tuner.reporting.measures import format_score
from tuner.reporting.plots import Timeline, TrialRecord
from tuner.search.results import StudyResult

BaselineKind = Literal["model", "defaults", "old winner", "boosting", "naive"]


@dataclass(frozen=True)
class TrialHistory:
    """One of the search's studies."""

    # Its model's, unless another study has the same model.
    name: str
    description: str
    result: StudyResult
    trials: Sequence[TrialRecord]


@dataclass(frozen=True)
class Baseline:
    """Another model or baseline, scored on the same held-out data."""

    name: str
    kind: BaselineKind
    score: float
    # By how much the report's model is better, for losses too.
    improvement: float
    interval: tuple[float, float] | None = None
    # None if the search stored no samples to test.
    p_value: float | None = None

    @property
    def margin_text(self) -> str:
        """The half-width of `interval`, as a suffix for the improvement."""
        return f" ±{format_score(self.interval[1] - self.improvement)}" if self.interval else ""

    @property
    def is_significant(self) -> bool:
        return self.p_value is not None and self.p_value < SIGNIFICANCE_LEVEL


@dataclass(frozen=True)
class ReportRun:
    """The model's run over the user's rows, or over a replicate that the search never scored."""

    problem: Problem
    stream: Stream
    trace: Trace
    # None for a stationary model, whose order of rows means nothing.
    timeline: Timeline | None
    defaults: Trace | None = None

    @property
    def held_out(self) -> range:
        return self.problem.get_confirmation_rows(self.stream)


@dataclass(frozen=True)
class ReportContent:
    title: str
    # What was tuned on what.
    description: str
    # The studies, best first by the search's score, and the one whose winner is reported.
    trial_histories: Sequence[TrialHistory]
    subject: TrialHistory
    configuration: Configuration

    # The one headline figure, and the replicates that it is the mean of, if any.
    held_out: float | None = None
    replicates: Sequence[int] = ()
    baselines: Sequence[Baseline] = ()
    # The name of the test between them.
    test: str = ""
    seconds_per_row: float | None = None
    run: ReportRun | None = None

    # The study whose trials are shown in detail, and how much its parameters mattered.
    detailed: TrialHistory | None = None
    importances: Mapping[str, float] = field(default_factory=dict)
    # Of a Pareto study: the score, seconds and parameters of each trial on its front.
    front: Sequence[tuple[float, float, str]] = ()
    # Alternative sequences of commands that reproduce `held_out`.
    commands: Sequence[Sequence[str]] = ()
    versions: Mapping[str, str] = field(default_factory=dict)

    @property
    def metric(self) -> str:
        return self.subject.result.metric

    @property
    def is_winner(self) -> bool:
        return self.subject is self.trial_histories[0]
