"""The ask-and-tell loop: keeps every slot busy until the budget is spent."""

from collections.abc import Callable, Container
from math import inf
from typing import NamedTuple

from tuner.core.errors import Failure
from tuner.execution.executor import Executor
from tuner.execution.jobs import Job, JobRequest
from tuner.execution.pool import POLL_SECONDS, Task
from tuner.search import confirmation
from tuner.search.budget import DEFAULTS_FRACTION, SAFETY_FACTOR, Budget
from tuner.search.budget_allocation import compute_budget_weights
from tuner.search.callback import Callback
from tuner.search.planner import TrialGroup, TrialLimits
from tuner.search.screening import RungSchedule, compute_rung_sizes
from tuner.search.study_search import StudySearch
from tuner.storage.database import DatabaseFailure
from tuner.storage.locks import DriverLock
from tuner.storage.trials import RUNNING

# How often the driver reads other drivers' trials and replans the confirmation.
SYNC_INTERVAL_SECONDS = 1.0
# A study that could not propose a trial is retried after this long.
BACKOFF_SECONDS = 5.0
PROBE_TIME_LIMIT = 10.0
# The grace period for running jobs, since replacing a killed worker takes longer.
DRAIN_SECONDS = 0.5
# One job is queued in Ray for every two running trials shorter than this, to keep workers busy.
SHORT_TRIAL_SECONDS = 3.0
# Each study's spent time is reset to this at a new rung. It is positive so that the weights decide
# the order.
INITIAL_SPENT_SECONDS = 1.0


class _RunningJob(NamedTuple):
    search: StudySearch
    # None for the probe that measures the machine's speed.
    group: TrialGroup | None


def close_lost_trials(
    searches: list[StudySearch], lock: DriverLock, active_ids: Container[int] = ()
) -> None:
    """Fail running trials whose driver died, or that this driver claimed but is not running."""
    running = {
        search: [
            t for t in search.trials.open.values() if t.state == RUNNING and t.id not in active_ids
        ]
        for search in searches
    }
    owners = {trial.attributes.get("driver") for trials in running.values() for trial in trials}
    dead_drivers = lock.find_dead_drivers(owner for owner in owners if isinstance(owner, int))
    for search, trials in running.items():
        if lost := [
            trial
            for trial in trials
            if trial.attributes.get("driver") in {*dead_drivers, lock.id, None}
        ]:
            search.fail_trials(lost, "Its driver stopped before it finished.", lost=True)


class Driver:
    def __init__(
        self,
        executor: Executor,
        searches: list[StudySearch],
        budget: Budget,
        lock: DriverLock,
        callback: Callback,
        favor_leaders: bool,
    ) -> None:
        self._executor, self._pool, self._problem = executor, executor.pool, executor.problem
        self._searches, self._budget, self._lock = searches, budget, lock
        self._callback, self._favor_leaders = callback, favor_leaders
        self._running: dict[Task, _RunningJob] = {}
        self._backoff_until: dict[StudySearch, float] = {}
        # The preferred and the minimum time reserved for confirmation.
        self._reserved_seconds = self._min_reserved_seconds = 0.0
        self._synced_at, self._deadline = -inf, inf
        self._schedule = RungSchedule([], 0.0, inf)
        self._rung_size: int | None = None

    def run(self, should_stop: Callable[[], bool], until: float = 1.0) -> None:
        """Search until the fraction `until` of the timeout, or until confirmation must start."""
        self._deadline = until * self._budget.seconds
        if self._budget.is_timed and all(search.can_screen for search in self._searches):
            end = min(self._deadline, self._budget.seconds - self._budget.confirmation_seconds)
            self._schedule = RungSchedule(
                compute_rung_sizes(self._problem), self._budget.elapsed, end
            )
        try:
            while not should_stop() and self._get_seconds_left(reserve=0.0) > 0:
                if self._is_sync_due():
                    self._sync_studies()
                self._fill_slots()
                self._callback.on_progress("Searching", self._searches, self._budget)
                if not self._running and all(map(self._is_done, self._searches)):
                    if not self._rung_size:
                        break
                    self._schedule = RungSchedule([], 0.0, inf)  # Promoted trials have yet to run.
                if self._get_seconds_left(self._min_reserved_seconds) <= 0:
                    break  # Stragglers must not delay the confirmation.
                self._collect_reports(POLL_SECONDS)
            self._drain_jobs(0.0 if should_stop() else DRAIN_SECONDS)
        except DatabaseFailure:
            raise  # Its trials stay open, for the next search to take over.
        except Failure as failure:
            self._cancel_jobs(str(failure))
            close_lost_trials(self._searches, self._lock)  # One may be claimed but unsubmitted.
            raise
        self._cancel_jobs("It was interrupted." if should_stop() else None)

    def _get_seconds_left(self, reserve: float) -> float:
        # Without a complete trial, there is nothing to blend after the deadline.
        has_result = any(search.trials.best for search in self._searches)
        deadline = self._deadline if has_result else inf
        return min(self._budget.remaining_seconds - reserve, deadline - self._budget.elapsed)

    def _drain_jobs(self, seconds: float) -> None:
        deadline = self._budget.elapsed + seconds
        self._collect_reports(0.0)
        while self._running and self._budget.elapsed < deadline:
            self._collect_reports(POLL_SECONDS)

    def _cancel_jobs(self, error: str | None) -> None:
        """Cancel running jobs. Their trials fail with `error` or, without one, are cut off."""
        canceled, self._running = self._running, {}
        for task in canceled:
            self._pool.cancel(task)
        for search, group in canceled.values():
            if group and error:
                search.fail_trials(group.trials, error)
            elif group:
                search.cut_off_trials(group.trials)

    def _is_done(self, search: StudySearch) -> bool:
        """Trials running under another driver keep a study open, since that driver may die."""
        return search.is_finished or (
            search.planner.blocked_reason is not None and search.remaining_trials > 0
        )

    def _is_sync_due(self) -> bool:
        return self._budget.elapsed - self._synced_at > SYNC_INTERVAL_SECONDS

    def _sync_studies(self) -> None:
        searches = [search for search in self._searches if not search.is_deleted]
        for search in searches:
            search.trials.refresh()
        active_ids: set[int] = set()
        for task, job in list(self._running.items()):
            if job.group and job.search.is_aborted(job.group):
                self._pool.cancel(task)
                job.search.release_group(job.group)
                del self._running[task]
            elif job.group:
                active_ids.update(trial.id for trial in job.group.trials)
        close_lost_trials(searches, self._lock, active_ids)
        if self._budget.is_timed:
            plan = confirmation.plan_confirmation(
                self._problem, searches, self._budget, self._pool.slots
            )
            self._reserved_seconds, self._min_reserved_seconds = (
                plan.seconds,
                plan.seconds_for_one_replicate,
            )
        self._synced_at = self._budget.elapsed

    def _collect_reports(self, timeout: float) -> None:
        for task, report in self._pool.poll(timeout):
            search, group = self._running[task]
            has_ended = report.state != "running"
            if group and (has_ended or report.curve):
                search.record(group, report)
            elif has_ended:  # After a failed probe, the trials report the error.
                search.cost_model.slowdown, search.is_calibrated = report.slowdown, True
            if has_ended:
                del self._running[task]

    def _fill_slots(self) -> None:
        if (rung_size := self._schedule.get_rung_size(self._budget.elapsed)) != self._rung_size:
            self._rung_size, self._backoff_until = rung_size, {}
            for study in self._searches:
                study.spent_seconds = INITIAL_SPENT_SECONDS
        skipped: set[StudySearch] = set()
        while self._has_capacity() and (search := self._select_next_search(skipped)):
            if not search.is_calibrated:
                self._submit_job(search, None, self._build_probe_job(search))
            elif not self._start_trials(search):
                skipped.add(search)
                if search.planner.blocked_reason:
                    self._backoff_until[search] = self._budget.elapsed + BACKOFF_SECONDS
            if self._is_sync_due():
                return

    def _start_trials(self, search: StudySearch) -> bool:
        group = search.claim(self._compute_limits(search), self._lock.id)
        for trial, reason in search.planner.pop_rejected():
            search.fail_trials([trial], reason)
            self._callback.on_notice(
                f"Trial {trial.number} of {search.study.name} failed. {reason}"
            )
        if group:
            time_limit = self._budget.compute_timeout(group.resources.seconds)
            job = search.build_job(
                group, time_limit, self._get_seconds_left(self._min_reserved_seconds)
            )
            self._submit_job(search, group, job)
        return group is not None

    def _has_capacity(self) -> bool:
        n_queued = len(self._running) - self._pool.slots
        if n_queued < 0:
            return True
        groups = [job.group for job in self._running.values() if job.group]
        n_short = sum(group.resources.seconds < SHORT_TRIAL_SECONDS for group in groups)
        has_time = self._get_seconds_left(self._reserved_seconds) > 2 * SHORT_TRIAL_SECONDS
        return self._pool.can_queue and has_time and 2 * n_queued < n_short

    def _select_next_search(self, skipped: set[StudySearch]) -> StudySearch | None:
        """Return the ready study with the lowest ratio of spent time to weight."""
        probing = {job.search for job in self._running.values() if job.group is None}
        ready = [
            search
            for search in self._searches
            if search.remaining_trials > 0 and not search.error and search not in skipped | probing
            if self._budget.elapsed >= self._backoff_until.get(search, 0.0)
        ]
        allocators = {search: search.allocator for search in self._searches}
        weights = compute_budget_weights(allocators, self._budget.progress, self._favor_leaders)
        # A study keeps full weight until it has run its portfolio.
        weights |= {search: 1.0 for search in ready if not search.planner.is_sampling}
        return min(ready, key=lambda search: search.spent_seconds / weights[search], default=None)

    def _compute_limits(self, search: StudySearch) -> TrialLimits:
        budget, slots, ratio = self._budget, self._pool.slots, search.confirmation_ratio
        allocation = budget.seconds * slots / len(self._searches)
        max_seconds = budget.max_trial_seconds
        if budget.is_timed:
            # A trial must end before confirmation starts and, if it wins, leave time for its own.
            queue_seconds = SHORT_TRIAL_SECONDS if len(self._running) >= slots else 0.0
            reserve = (budget.remaining_seconds - queue_seconds) * ratio / (1 + ratio)
            if not any(other.trials.best for other in self._searches):
                reserve = min(
                    reserve, budget.confirmation_seconds
                )  # A late result is better than none.
            max_seconds = min(
                max_seconds,
                (self._get_seconds_left(max(self._reserved_seconds, reserve)) - queue_seconds)
                / SAFETY_FACTOR,
            )
        # Trials as costly as the best one must stay feasible. A network is narrowed instead.
        best = None if search.space.widths else search.trials.best
        min_seconds = SAFETY_FACTOR * best.seconds if best and self._favor_leaders else 0.0
        target = min(
            max_seconds,
            budget.compute_target_seconds(allocation, search.spent_seconds, ratio, min_seconds),
        )
        defaults_seconds = min(max_seconds, max(target, DEFAULTS_FRACTION * allocation))
        if self._rung_size:  # Screen any point whose full run could be confirmed.
            max_seconds = min(max_seconds, self._schedule.max_pass_seconds)
            target = defaults_seconds = min(
                max_seconds, budget.compute_target_seconds(inf, 0.0, ratio)
            )
        memory = self._pool.max_memory
        return TrialLimits(
            target, defaults_seconds, max_seconds, memory, search.remaining_trials, self._rung_size
        )

    def _build_probe_job(self, search: StudySearch) -> Job:
        limit = min(PROBE_TIME_LIMIT, self._budget.trial_seconds or inf)
        shape = self._problem.get_profile(search.valid_params["scale"]).shape
        return Job(
            search.build_configuration(search.valid_params),
            self._problem.searched,
            limit,
            probe=shape,
        )

    def _submit_job(self, search: StudySearch, group: TrialGroup | None, job: Job) -> None:
        replicates = self._problem.protocol.replicate_indices[: None if group else 1]
        self._running[self._executor.submit(JobRequest(job, replicates))] = _RunningJob(
            search, group
        )
