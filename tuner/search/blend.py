"""The online stacking (`blend`) study, which runs last and reuses the other studies' scores."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tuner.core.errors import Failure
from tuner.ensembles.base import ResourceEstimate
from tuner.estimators.model_spec import BLEND
from tuner.evaluation.members import (
    LONG_MEMORY_RULES,
    STREAM_RULES,
    Candidate,
    choose_members,
    estimate_total_seconds,
)
from tuner.execution.executor import Executor
from tuner.execution.jobs import Job, JobReport
from tuner.learners.settings import Params
from tuner.search.budget import SAFETY_FACTOR, Budget
from tuner.search.callback import Callback
from tuner.search.candidates import CandidatePool
from tuner.search.cost_model import CostModel
from tuner.search.driver import Driver
from tuner.search.model_choice import has_long_memory
from tuner.search.planner import Planner, TrialGroup
from tuner.search.spaces.space import SearchSpace
from tuner.search.study_search import StudySearch
from tuner.storage.locks import DriverLock
from tuner.storage.trials import Trial

# Fractions of `timeout`: the limits for rerunning trials of earlier searches, and for the blend's.
RERUN_FRACTION, TRIALS_FRACTION = 0.05, 0.03
# The members' total run time, as a fraction of the longest run that can be confirmed.
MEMBERS_FRACTION = 0.8
MAX_TIMED_TRIALS = 12
# The cost of weighting one (member, row, class) score, and that of the metric in members.
SECONDS_PER_SCORE, METRIC_COST_IN_MEMBERS = 6e-8, 2


class BlendSearch(StudySearch):
    """Selects the members once per search. A trial then only reweights their recorded scores."""

    _members: Sequence[Candidate] = ()

    def track_searches(self, others: list[StudySearch]) -> None:
        self._candidates = CandidatePool(others, self.build_configuration(self.valid_params))

    def run(
        self, executor: Executor, budget: Budget, lock: DriverLock, should_stop: Callable[[], bool]
    ) -> None:
        """Run the blend's trials. They are cheap, so they run even after the timeout."""
        if not (self.is_finished or should_stop()) and self._select_members(
            executor, budget, should_stop
        ):
            untimed = Budget(self._budget, clock=budget.clock)
            driver = Driver(executor, [self], untimed, lock, Callback(), favor_leaders=False)
            driver.run(should_stop)

    def _select_members(
        self, executor: Executor, budget: Budget, should_stop: Callable[[], bool]
    ) -> bool:
        """Select the members and set the trial budget. Return False if there is no candidate."""
        problem, core_seconds = self._problem, budget.seconds * executor.pool.slots
        candidates = self._candidates.collect_candidates(
            executor, RERUN_FRACTION * core_seconds, should_stop
        )
        if not candidates or should_stop():
            self.planner.blocked_reason = Failure("No other study has a trial to use as a member.")
            return False
        max_confirmable_seconds = budget.confirmation_seconds / (
            SAFETY_FACTOR * self.confirmation_ratio
        )
        seconds = min(budget.max_trial_seconds, MEMBERS_FRACTION * max_confirmable_seconds)
        stream, settings = problem.stream, self.space.model.build_blend_settings(self.valid_params)
        assert settings
        order, label_counts = problem.compute_label_schedule(stream)
        configuration = self.build_configuration(self.valid_params)
        task = configuration.build_task(stream.task, problem.protocol, stream.classes.tolist())
        self._members = choose_members(
            candidates,
            stream.y,
            label_counts,
            problem.searched,
            settings,
            seconds,
            order,
            stream.weights,
            task,
            LONG_MEMORY_RULES if has_long_memory(stream) else STREAM_RULES,
        )
        self._member_scores = np.array([member.scores for member in self._members])
        cost_model = _ConstantCostModel(problem, self.space.model, 1)
        n_scores = self._member_scores.size + METRIC_COST_IN_MEMBERS * self._member_scores[0].size
        cost_model.estimate = ResourceEstimate(
            SECONDS_PER_SCORE * n_scores, 6.0 * self._member_scores.nbytes
        )
        self.planner = Planner(
            self.space, self.trials, self._sampler, cost_model, can_share_passes=False
        )
        self.is_calibrated, self._pruner = True, None
        if budget.is_timed:
            n_affordable = int(TRIALS_FRACTION * core_seconds / cost_model.estimate.seconds)
            max_trials = self.trials.claimed + max(1, min(MAX_TIMED_TRIALS, n_affordable))
            self._budget = min(max_trials, self._budget or max_trials)
        return True

    def build_job(self, group: TrialGroup, time_limit: float, seconds_left: float) -> Job:
        group = replace(group, params=group.params | self._member_params, is_defaults=False)
        job = super().build_job(group, time_limit, seconds_left)
        if self._problem.protocol.replicates > 1:  # Only the first replicate's scores are recorded.
            return replace(job, time_limit=np.inf, memory=self.cost_model(group.params).memory)
        return replace(job, options=replace(job.options, recorded=self._member_scores))

    @property
    def _member_params(self) -> Params:
        members = [candidate.member for candidate in self._members]
        return {"members": members, "scale": self.valid_params["scale"]}

    def _apply_report(self, trial: Trial, variant: int, report: JobReport) -> Trial:
        """Add the members' run time to the trial's, as a standalone run would include it."""
        reuses_scores = self._problem.protocol.replicates == 1
        seconds = report.seconds + reuses_scores * estimate_total_seconds(self._members)
        tuned_params = [self._member_params | params for params in report.tuned_params]
        return super()._apply_report(
            trial, variant, replace(report, seconds=seconds, tuned_params=tuned_params)
        )


def get_search_class(space: SearchSpace) -> type[StudySearch]:
    """Return the search class. A blend with fixed `members` is searched like any other model."""
    selects_members = space.model.name == BLEND and "members" not in space.given
    return BlendSearch if selects_members else StudySearch


class _ConstantCostModel(CostModel):
    estimate: ResourceEstimate

    def estimate_resources(self, params: Params, *_: Any, **__: Any) -> ResourceEstimate:
        return self.estimate
