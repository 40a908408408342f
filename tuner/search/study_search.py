"""The search state of one study: claiming trials (ask) and recording their results (tell)."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import inf
from typing import Any

from tuner.estimators.configuration import Configuration
from tuner.evaluation.base import EvaluationOptions
from tuner.evaluation.problem import Problem
from tuner.execution.jobs import Job, JobReport
from tuner.execution.pool import MAX_ATTEMPTS
from tuner.learners.settings import Params
from tuner.metrics.registry import METRICS
from tuner.search.budget_allocation import BudgetAllocator
from tuner.search.cost_model import CostModel
from tuner.search.enqueued import widen_distributions
from tuner.search.planner import Planner, TrialGroup, TrialLimits
from tuner.search.pruner import Pruner
from tuner.search.sampler import Sampler, find_valid_params
from tuner.search.screening import get_screening_rows
from tuner.search.spaces.space import SearchSpace
from tuner.storage.studies import Study
from tuner.storage.trial_store import StudyDeleted
from tuner.storage.trials import COMPLETE, FAIL, PRUNED, RUNNING, WAITING, Trial

# A study stops after this many consecutive failures: before and after its first complete trial.
MAX_INITIAL_FAILURES, MAX_CONSECUTIVE_FAILURES = 6, 25
# The driver's cost per pass, which counts because it shares cores with local workers.
DRIVER_SECONDS = 0.02
# A run that ends before this fraction is too short to extrapolate its duration.
MIN_OBSERVED_FRACTION = 0.02
_STATES = {"running": RUNNING, "complete": COMPLETE, "pruned": PRUNED, "failed": FAIL}


class StudySearch:
    def __init__(
        self,
        study: Study,
        space: SearchSpace,
        problem: Problem,
        budget: int | None,
        sampler: str = "tpe",
        prune: bool = True,
    ) -> None:
        settings = study.settings
        self.study, self.space, self.trials = study, space, study.trials
        self.cost_model = CostModel(problem, space.model, problem.protocol.replicates)
        self.allocator = BudgetAllocator(self.trials, METRICS[problem.protocol.metric])
        # The defaults, or another valid combination if they conflict with the fixed values.
        self.valid_params = find_valid_params(space)
        self.confirmation_ratio = self.cost_model.compute_confirmation_ratio(self.valid_params)
        self.is_calibrated = self.is_deleted = False
        # Core-seconds in this search, counting running trials at their predicted duration.
        self.spent_seconds = 0.0
        self.error: str | None = None
        self._problem, self._budget, self._is_pareto = problem, budget, settings.pareto
        self._encodings = study.encodings
        self._sampler = Sampler(sampler, space, self.trials, settings.seed, settings.pareto)
        use_pruner = prune and not settings.pareto
        self.can_screen = use_pruner and budget is None
        self._pruner = Pruner(self.trials, problem.first_prunable_step) if use_pruner else None
        self.planner = Planner(
            space, self.trials, self._sampler, self.cost_model, not settings.pareto
        )
        self._n_consecutive_failures = 0
        # Called with the trials and the class scores of each complete pass.
        self.on_class_scores: Callable[[StudySearch, list[Trial], Any], None] | None = None

    @property
    def remaining_trials(self) -> float:
        return inf if self._budget is None else self._budget - self.trials.claimed

    @property
    def is_finished(self) -> bool:
        return bool(self.error) or self.remaining_trials + self.trials.counts[RUNNING] <= 0

    def build_configuration(self, params: Params) -> Configuration:
        encoding = self._encodings.get(params["scale"])
        return Configuration(self.space.model, params, self.study.settings.seed, encoding)

    def build_job(self, group: TrialGroup, time_limit: float, seconds_left: float) -> Job:
        problem = self._problem
        # The defaults must score as they do in `tuner run`, which sets no threshold.
        can_tune_threshold = (
            METRICS[problem.protocol.metric].needs_probabilities or not group.is_defaults
        )
        tunes_threshold = can_tune_threshold and problem.protocol.replicates == 1
        is_full_pass = group.scored is None
        pruner = self._pruner if group.is_prunable and is_full_pass else None
        return Job(
            self.build_configuration(group.params),
            group.scored or (problem.searched if problem.held_out else None),
            time_limit,
            group.resources.memory,
            EvaluationOptions(
                group.variants,
                tunes_threshold,
                keep_scores=is_full_pass and self.on_class_scores is not None,
            ),
            pruning_thresholds=pruner.compute_thresholds() if pruner else {},
            seconds_left=seconds_left,
            first_row=group.first_row,
        )

    def claim(self, limits: TrialLimits, driver: int) -> TrialGroup | None:
        """Plan the next trials and store them as running. Return None if none is available."""
        if (group := self.planner.plan_trials(limits)) is None:
            return None
        attributes: dict[str, Any] = {"driver": driver}
        if limits.screening_rows and group.trials[0].state != WAITING:
            rows = get_screening_rows(limits.screening_rows, self._problem, group.params)
            group.first_row, group.scored = rows.start, range(len(rows))[-limits.screening_rows :]
            group.resources = group.resources._replace(
                seconds=self.cost_model(group.params, group.scored).seconds
            )
            attributes["stretch"] = limits.screening_rows
        attributes["predicted_seconds"] = round(group.resources.seconds, 3)
        planned = [
            replace(trial, attributes=trial.attributes | attributes) for trial in group.trials
        ]
        distributions, group.trials = widen_distributions(self.space, group.point), []
        with self._handle_deletion():
            group.trials = self.trials.claim(planned, distributions, self._budget, group.is_repeat)
        if not group.trials:
            self._sampler.reseed()
            return None
        self._sampler.accept_proposal(group.trials[0])
        self.spent_seconds += group.resources.seconds + DRIVER_SECONDS
        return group

    def record(self, group: TrialGroup, report: JobReport) -> None:
        self._store_trials(
            self._apply_report(trial, i, report) for i, trial in enumerate(group.trials)
        )
        if report.state == "running":
            return
        if self.on_class_scores and report.class_scores is not None:
            self.on_class_scores(self, group.trials, report.class_scores)
        self._sampler.release(group.trials[0])
        self.spent_seconds += (report.seconds or group.resources.seconds) - group.resources.seconds
        if report.fraction > MIN_OBSERVED_FRACTION:
            self.cost_model.observe(group.params, report.seconds / report.fraction, group.scored)
        self._n_consecutive_failures = (
            self._n_consecutive_failures + 1 if report.state == "failed" else 0
        )
        if report.state == "failed" or report.cut_off:
            self.planner.exclude_point(group.point)
        if self._n_consecutive_failures >= (
            MAX_CONSECUTIVE_FAILURES if self.trials.best else MAX_INITIAL_FAILURES
        ):
            self.error = (
                f"{self._n_consecutive_failures} trials in a row failed. The last: {report.error}"
            )

    def is_aborted(self, group: TrialGroup) -> bool:
        """Return whether the trials were ended externally, for example in the dashboard."""
        stored = (self.trials.by_id[trial.id] for trial in group.trials)
        return self.is_deleted or all(
            trial.state != RUNNING and not trial.attributes.get("lost") for trial in stored
        )

    def release_group(self, group: TrialGroup) -> None:
        self._sampler.release(group.trials[0])
        self.planner.exclude_point(group.point)

    def cut_off_trials(self, trials: Iterable[Trial]) -> None:
        """Mark trials as pruned because the search timed out."""
        attributes = {"cut_off": True}
        self._store_trials(
            replace(t, state=PRUNED, attributes=t.attributes | attributes) for t in trials
        )

    def fail_trials(self, trials: Iterable[Trial], reason: str, lost: bool = False) -> None:
        """Mark trials as failed. Those `lost` with their driver are retried."""
        attributes = {"error": reason} | ({"lost": True} if lost else {})
        failed = (replace(t, state=FAIL, attributes=t.attributes | attributes) for t in trials)
        for trial in self._store_trials(failed):
            attempt = trial.attributes.get("attempt", 1) + 1
            if lost and attempt <= MAX_ATTEMPTS:
                self.planner.retry(Trial(trial.point, {"attempt": attempt}))

    def _store_trials(self, trials: Iterable[Trial]) -> list[Trial]:
        with self._handle_deletion():
            return self.trials.record(list(trials), self._budget)
        return []

    @contextmanager
    def _handle_deletion(self) -> Iterator[None]:
        """Stop only this study if it has been deleted."""
        try:
            yield
        except StudyDeleted as error:
            self.is_deleted, self.error = True, str(error)

    def _apply_report(self, trial: Trial, variant: int, report: JobReport) -> Trial:
        curve = {step: scores[variant] for step, scores in report.curve.items()}
        attributes = trial.attributes | {"seconds": round(report.seconds, 4), "node": report.node}
        if report.local_accuracy and not variant:
            attributes["accuracy_along_stream"] = [round(a, 4) for a in report.local_accuracy]
        if report.error:
            attributes["error"] = report.error
        if report.cut_off:
            attributes["cut_off"] = True
        values: list[float] = []
        state = _STATES[report.state]
        if trial.screening_rows:
            # TPE ranks pruned trials by their last step first, and so by rung.
            curve = {trial.screening_rows: report.scores[variant]} if state == COMPLETE else {}
            state = PRUNED if state == COMPLETE else state
        elif state == COMPLETE:
            values = [report.scores[variant], round(report.seconds, 4)][: 1 + self._is_pareto]
            if report.tuned_params and report.tuned_params[variant]:
                attributes["chosen"] = report.tuned_params[variant]
        return replace(trial, state=state, values=values, curve=curve, attributes=attributes)


def sort_by_score(searches: Iterable[StudySearch]) -> list[StudySearch]:
    """Return the leading study first, and those without a result last."""
    return sorted(searches, key=lambda search: -search.study.best_signed_score)
