"""Jobs and their evaluation on a worker, which never accesses the database."""

import time
import traceback
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Literal

import numpy as np

from tuner.estimators.configuration import Configuration
from tuner.evaluation.base import Evaluation, EvaluationOptions
from tuner.evaluation.comparison.jackknife import compute_dataset_jackknife_scores
from tuner.evaluation.cost import build_evaluation, measure_slowdown
from tuner.evaluation.dataset import Dataset
from tuner.evaluation.kernels import compile_kernels
from tuner.evaluation.prequential import PrequentialEvaluation
from tuner.evaluation.trace import Trace
from tuner.learners.settings import DataShape, Params

# Shorter jobs send no intermediate report.
SECONDS_BETWEEN_REPORTS = 3.0
# A job's duration is extrapolated after these seconds, fraction of its limit and progress.
MIN_EXTRAPOLATION_SECONDS, MIN_LIMIT_FRACTION, MIN_PROGRESS = 1.0, 0.2, 0.02
# It then stops early if the extrapolated duration exceeds this multiple of the limit.
MAX_OVERRUN_FACTOR = 1.3
MAX_ERROR_LENGTH = 2000


@dataclass(frozen=True)
class Job:
    configuration: Configuration
    # The rows to score; None means all that each replicate allows.
    scored: range | None
    time_limit: float = inf
    memory: float = 0.0
    options: EvaluationOptions = field(default_factory=EvaluationOptions)
    # The job is pruned at a step where every variant's score, times its sign, is below this.
    pruning_thresholds: dict[int, float] = field(default_factory=dict)
    # If given, only measure the machine's speed for data of this shape.
    probe: DataShape | None = None
    # Score retrained boosting instead, on the rows as this configuration encodes them.
    is_baseline: bool = False
    # The search's remaining time. A job that would exceed it is pruned rather than failed.
    seconds_left: float = inf
    # Whether to report `block_scores`.
    by_block: bool = False
    # The model starts at this row, from which `scored` counts.
    first_row: int = 0


@dataclass(frozen=True, eq=False)
class JobRequest:
    """A job, and the replicates that it runs on."""

    job: Job
    replicates: range


@dataclass
class JobReport:
    state: Literal["running", "complete", "pruned", "failed"] = "running"
    # Each variant's score so far; over several replicates, the mean.
    curve: dict[int, list[float]] = field(default_factory=dict)
    # For each variant, the parameters that the evaluation chose.
    tuned_params: list[Params] = field(default_factory=list)
    local_accuracy: list[float] = field(default_factory=list)
    seconds: float = 0.0
    fraction: float = 0.0
    error: str | None = None
    # Whether it was pruned for lack of time.
    cut_off: bool = False
    slowdown: float = 1.0
    trace: Trace | None = None
    # With `keep_scores`: uncalibrated scores, of shape (n_variants, n_rows, n_classes).
    class_scores: np.ndarray | None = None
    # With `by_block`: the first variant's score, then its leave-one-block-out scores.
    block_scores: list[float] = field(default_factory=list)
    node: str = ""

    @property
    def scores(self) -> list[float]:
        return self.curve[max(self.curve)]


def run_job(job: Job, datasets: Sequence[Dataset]) -> Iterator[JobReport]:
    """Yield a report after compiling, periodically while running, and at the end."""
    report = JobReport()
    try:
        if not job.is_baseline:
            compile_kernels(job.configuration, datasets[0].task)
        yield report
        with warnings.catch_warnings(action="ignore"):
            if job.is_baseline:
                _score_baseline(job, datasets[0], report)
            elif job.probe:
                n_rows = job.scored.stop if job.scored else len(datasets[0].y)
                report.slowdown = measure_slowdown(
                    job.configuration, datasets[0], job.probe, n_rows
                )
            else:
                reported_at = time.monotonic()
                for _ in evaluate_job(job, datasets, report):
                    if time.monotonic() - reported_at > SECONDS_BETWEEN_REPORTS:
                        reported_at = time.monotonic()
                        yield report
    except Exception as error:
        report.state = "failed"
        report.error = "".join(traceback.format_exception_only(error)).strip()[:MAX_ERROR_LENGTH]
    if report.state == "running":
        report.state = "complete"
    yield report


def evaluate_job(job: Job, datasets: Sequence[Dataset], report: JobReport) -> Iterator[Evaluation]:
    """Keep `report` up to date, and yield the evaluation in progress after each of its steps."""
    finished: list[list[float]] = []
    steps_before, seconds_before = 0, 0.0
    for dataset in datasets:
        data = dataset.take(slice(job.first_row, None)) if job.first_row else dataset
        scored = job.scored or range(data.first_scored, len(data.y))
        sign = data.metric.sign
        evaluation = build_evaluation(job.configuration, data, scored, job.options)
        if isinstance(evaluation, PrequentialEvaluation) and not finished:
            report.local_accuracy = evaluation.local_accuracy
        for _ in evaluation.iter_steps():
            report.seconds = seconds_before + evaluation.seconds
            report.fraction = (len(finished) + evaluation.fraction) / len(datasets)
            step = steps_before + max(evaluation.curve, default=0)
            if evaluation.curve and step not in report.curve:
                report.curve[step] = np.mean([*finished, evaluation.scores], axis=0).tolist()
                signed_score = max(sign * score for score in report.scores)
                if report.fraction < 1 and signed_score < job.pruning_thresholds.get(step, -inf):
                    report.state = "pruned"
                    return
            if _will_exceed_limit(job.time_limit, report):
                raise TimeoutError(
                    f"it would take about {report.seconds / report.fraction:.3g} s, and its limit "
                    f"is {job.time_limit:.3g} s"
                )
            if _will_exceed_limit(job.seconds_left, report):
                report.state, report.cut_off = "pruned", True
                return
            yield evaluation
        finished.append(evaluation.scores)
        report.tuned_params = evaluation.tuned_params
        steps_before, seconds_before = max(report.curve), report.seconds
        if (
            job.options.keep_scores
            and isinstance(evaluation, PrequentialEvaluation)
            and report.class_scores is None
        ):
            report.class_scores = np.concatenate(evaluation.raw_scores, axis=1)
        if job.options.trace:
            report.trace = Trace.from_evaluation(evaluation)
        if job.by_block:
            report.block_scores = compute_dataset_jackknife_scores(
                data, Trace.from_evaluation(evaluation), scored
            )


def _score_baseline(job: Job, data: Dataset, report: JobReport) -> None:
    # Imported lazily, since other jobs need none of its dependencies.
    from tuner.evaluation.retrained_baseline import run_retrained_baseline

    assert job.scored
    if trace := run_retrained_baseline(data, job.scored):
        report.block_scores = compute_dataset_jackknife_scores(data, trace, job.scored)
        report.curve = {job.scored.stop: report.block_scores[:1]}


def _will_exceed_limit(limit: float, report: JobReport) -> bool:
    can_extrapolate = (
        report.seconds > max(MIN_EXTRAPOLATION_SECONDS, MIN_LIMIT_FRACTION * limit)
        and report.fraction > MIN_PROGRESS
    )
    will_overrun = can_extrapolate and report.seconds / report.fraction > MAX_OVERRUN_FACTOR * limit
    return report.fraction < 1 and (report.seconds > limit or will_overrun)
