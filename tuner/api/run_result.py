"""The result of `run`."""

from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from tuner.api.results import TabularResult
from tuner.core.task import REGRESSION
from tuner.datasets.leakage import format_leakage_warnings
from tuner.estimators.configuration import Configuration
from tuner.evaluation.comparison.rolling import RollingScore
from tuner.evaluation.comparison.runs import RunMetrics, detect_changes, select_change_rows
from tuner.evaluation.coverage import IntervalCoverage, compute_coverage
from tuner.evaluation.problem import FullRun, Problem
from tuner.learners.settings import Params
from tuner.monitoring.drift_detection import Change
from tuner.reporting.caveats import (
    format_baseline_notes,
    format_coverage,
    format_lag_notes,
    format_scoring_notes,
)
from tuner.reporting.measures import (
    build_run_tables,
    format_metric_title,
    format_period,
    format_score,
    format_seconds,
)
from tuner.reporting.status import format_detections
from tuner.reporting.summaries import format_params
from tuner.reporting.tables import Table

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class RunResult(TabularResult):
    """Counts, `score` and `seconds` cover all replicates; other fields describe the first."""

    model: str
    params: Params
    seed: int
    stream: str
    replicate: int
    rows: int
    task: str
    # Unweighted, and None under regression.
    correct: int | None
    accuracy: float | None
    metric: str
    score: float
    scores: list[float]
    searched: float | None
    held_out: float | None
    # Each baseline's score on the held-out rows.
    baselines: dict[str, float]
    # Of the 90% prediction intervals on the held-out rows. None under classification.
    coverage: IntervalCoverage | None
    measures: dict[str, float]
    seconds: float
    # The columns that leak the target, and the corresponding warnings.
    target_leakage: list[str]
    warnings: list[str]
    _problem: Problem = field(repr=False)
    _runs: list[FullRun] = field(repr=False)

    @classmethod
    def from_runs(cls, problem: Problem, configuration: Configuration, runs: list[FullRun]) -> Self:
        run_metrics, metric = [run.measured for run in runs], problem.protocol.metric
        rows, correct = (
            sum(metrics.rows for metrics in run_metrics),
            sum(metrics.correct for metrics in run_metrics),
        )
        scores = [metrics.measures[metric] for metrics in run_metrics]
        has_classes = bool(run_metrics[0].labels)
        return cls(
            model=configuration.model.name,
            params=configuration.params,
            seed=configuration.seed,
            stream=problem.stream.name,
            replicate=problem.replicate,
            rows=rows,
            task=problem.stream.task,
            correct=correct if has_classes else None,
            accuracy=correct / rows if has_classes else None,
            metric=metric,
            score=fmean(scores),
            scores=scores,
            searched=runs[0].searched,
            held_out=runs[0].held_out,
            baselines=problem.compute_baseline_scores(problem.held_out),
            coverage=compute_coverage(problem.stream, runs[0].trace, problem.held_out),
            measures=run_metrics[0].measures,
            seconds=sum(metrics.seconds for metrics in run_metrics),
            target_leakage=list(problem.target_leakage),
            warnings=format_leakage_warnings(problem.target_leakage),
            _problem=problem,
            _runs=runs,
        )

    @property
    def predictions(self) -> NDArray[Any]:
        """Shape (n_rows,), in the data's row order. None, or NaN, before the model was trained."""
        if self.task == REGRESSION:
            return self._collect_in_file_order("predictions")
        # NO_PREDICTION, being -1, picks the None at the end.
        labels = np.array([*self._problem.stream.classes.tolist(), None], object)
        return labels[self._collect_in_file_order("predictions")]

    @property
    def probabilities(self) -> pd.DataFrame:
        """Shape (n_rows, n_classes), aligned with `predictions`. NaN where those are None."""
        import pandas as pd

        if self.task == REGRESSION:
            raise AttributeError("A regression run has no probabilities. Use `intervals`.")
        frame = pd.DataFrame(
            self._collect_in_file_order("probabilities"), columns=self._problem.stream.classes
        )
        return frame[frame.any(axis=1)].reindex(frame.index).sort_index(axis=1)

    @property
    def intervals(self) -> pd.DataFrame:
        """The 90% bounds `lower` and `upper`, aligned with `predictions`. NaN where unknown."""
        import pandas as pd

        if self.task != REGRESSION:
            raise AttributeError("A classification run has no intervals. Use `probabilities`.")
        frame = pd.DataFrame(self._collect_in_file_order("bounds"), columns=["lower", "upper"])
        return frame.where(np.isfinite(frame))

    @property
    def changes(self) -> list[int]:
        """The row indices, in the data's row order, at which concept drift was detected."""
        rows, file_rows = (
            [change.row for change in self._detected_changes],
            self._problem.stream.file_rows,
        )
        return rows if file_rows is None else file_rows[rows].tolist()

    def estimator(self) -> Any:
        """Return the trained model, which can predict and continue learning."""
        return self._runs[0].estimator()

    def figure(self) -> Figure:
        """Plot the rolling score."""
        from tuner.reporting.plots import Timeline, plot_rolling_score

        problem, stream = self._problem, self._problem.stream
        scoring = RollingScore.from_problem(problem, stream)
        timeline = Timeline.from_stream(stream, problem.parts, self._detected_changes)
        figure = plot_rolling_score(
            scoring, {self.model: self._runs[0].trace}, timeline, problem.predict_baselines()
        )
        for warning in self.warnings:
            figure.suptitle(warning, fontsize="small", wrap=True, parse_math=False)
        return figure

    def tables(self) -> list[Table]:
        outcome = f"{self.rows:,} predictions"
        if self.correct is not None:
            outcome = f"{self.correct:,} of {outcome} right ({self.accuracy:.2%})"
        heading = Table.from_text(
            f"{self.model} on {self.stream}: {format_params(self.params)}",
            f"{outcome}, in {format_seconds(self.seconds)}.",
            *format_scoring_notes(
                self._problem.stream.selection.weight, self._problem.protocol.cost
            ),
        )
        tables = [heading, *build_run_tables(self._first_metrics)]
        if self._problem.is_ordered:
            detection = format_detections(
                self._detected_changes, bool(self._problem.stream.changes)
            )
            tables[0] = Table.from_text(*heading.notes, detection)
        if len(self.scores) > 1:
            scores = [*enumerate(self.scores, self.replicate), ("mean", self.score)]
            rows = [[name, format_score(score)] for name, score in scores]
            note = f"The tables above are of replicate {self.replicate}."
            tables.append(Table("Replicates", ["replicate", self.metric], rows, [note]))
        if self.held_out is not None:
            rows = [[self.model, format_score(self.searched), format_score(self.held_out)]]
            rows += [[name, None, format_score(score)] for name, score in self.baselines.items()]
            period = format_period(self._problem.stream.times, self._problem.held_out)
            notes = [f"Held out: the last {len(self._problem.held_out):,} rows{period}."]
            notes += [format_coverage(self.coverage)] if self.coverage else []
            notes += format_lag_notes(self.params) + format_baseline_notes(
                self.metric, self.held_out, self.baselines
            )
            title = format_metric_title(self.metric)
            tables.append(Table(title, ["", "searched", "held out"], rows, notes))
        return tables + [Table.from_text(warning) for warning in self.warnings]

    def to_dict(self) -> dict[str, Any]:
        public = {
            attribute.name: getattr(self, attribute.name)
            for attribute in fields(self)
            if attribute.repr
        }
        return (
            public
            | asdict(self._first_metrics)
            | {"seconds": self.seconds, "changes": self.changes}
            | {"coverage": self.coverage and asdict(self.coverage)}
        )

    def _to_records(self) -> list[dict[str, Any]]:
        return [
            {
                "model": self.model,
                "replicate": replicate,
                "searched": run.searched,
                "held_out": run.held_out,
                **run.measured.measures,
                "seconds": run.measured.seconds,
                **({"warnings": " ".join(self.warnings)} if self.warnings else {}),
            }
            for replicate, run in enumerate(self._runs, self.replicate)
        ]

    def _collect_in_file_order(self, name: str) -> NDArray[Any]:
        run = self._runs[0]
        traces = [run.trace, run.unlabeled()] if run.unlabeled else [run.trace]
        return self._problem.stream.to_file_order(*(getattr(trace, name) for trace in traces))

    @cached_property
    def _first_metrics(self) -> RunMetrics:
        stream, run = self._problem.stream, self._runs[0]
        if not self._problem.is_ordered or self.task == REGRESSION:
            return RunMetrics(**vars(run.measured))
        changes = select_change_rows(stream.changes, self._detected_changes)
        return RunMetrics.from_metrics(run.measured, run.trace.predictions == stream.y, changes)

    @cached_property
    def _detected_changes(self) -> list[Change]:
        problem, trace = self._problem, self._runs[0].trace
        return detect_changes(problem, problem.stream, trace) if problem.is_ordered else []
