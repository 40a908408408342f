"""Confirmation: evaluating best and default trials on held-out rows or unseen replicates."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import ceil, inf
from statistics import fmean

from tuner.core.errors import Failure, Option
from tuner.estimators.configuration import Configuration
from tuner.evaluation.problem import Problem
from tuner.evaluation.retrained_baseline import RETRAINED_BOOSTING, estimate_retrained_seconds
from tuner.execution.executor import Executor
from tuner.execution.jobs import Job, JobReport, JobRequest
from tuner.search.budget import (
    CONFIRMATION_FRACTION,
    MIN_TIMEOUT_SECONDS,
    SAFETY_FACTOR,
    TIMEOUT_FACTOR,
    Budget,
)
from tuner.search.study_search import StudySearch, sort_by_score
from tuner.storage.studies import HeldOut, Study
from tuner.storage.trial_store import StudyDeleted
from tuner.storage.trials import Trial

MAX_REPLICATES = 3
# Generating a replicate and sending it to the workers.
REPLICATE_LOAD_SECONDS = 0.5
# A study's best trial is confirmed even after the timeout if that takes at most this long.
CHEAP_SECONDS = 1.0
# The overall winner and the runner-up are confirmed whatever that takes.
N_ESSENTIAL_WINNERS = 2


@dataclass(eq=False)
class ConfirmationRun:
    search: StudySearch
    # None for the retrained boosting baseline, which runs once for all studies.
    trial: Trial | None
    seconds: float
    # Whether it runs even past the time limit.
    is_essential: bool
    # By replicate.
    reports: dict[int, JobReport] = field(default_factory=dict)
    error: str | None = None

    @property
    def scores(self) -> dict[int, float]:
        return {replicate: report.scores[0] for replicate, report in sorted(self.reports.items())}

    @property
    def samples(self) -> list[float]:
        first, *others = self.reports.values()
        return list(self.scores.values()) if others else first.block_scores

    @property
    def is_winner(self) -> bool:
        return self.trial is self.search.trials.best


@dataclass
class ConfirmationPlan:
    reruns: list[ConfirmationRun]
    # Baseline scores stored by earlier searches.
    baselines: dict[str, float]
    n_replicates: int
    seconds: float
    seconds_for_one_replicate: float


def plan_confirmation(
    problem: Problem,
    searches: list[StudySearch],
    budget: Budget,
    slots: int,
    seconds_left: float = inf,
) -> ConfirmationPlan:
    """Select the essential runs, then any others that fit the time."""
    # Once the search is over, all the remaining time may be used, without the safety factor.
    max_seconds = (
        SAFETY_FACTOR * seconds_left if seconds_left < inf else budget.confirmation_seconds
    )
    load_seconds = 0.0 if problem.held_out else REPLICATE_LOAD_SECONDS

    def estimate_duration(reruns: list[ConfirmationRun], n_replicates: int) -> float:
        seconds = [rerun.seconds for rerun in reruns]
        makespan = max(max(seconds, default=0), n_replicates * sum(seconds) / max(1, slots))
        return SAFETY_FACTOR * makespan + n_replicates * load_seconds if reruns else 0.0

    ranked = sort_by_score(s for s in searches if s.trials.best and not s.is_deleted)
    confirmations = filter(None, (search.study.confirmed for search in ranked))
    baselines = {
        name: score for held_out in confirmations for name, score in held_out.baselines.items()
    }
    candidates = list(_iter_candidate_runs(problem, ranked, RETRAINED_BOOSTING not in baselines))
    selected = [rerun for rerun in candidates if rerun.is_essential]
    for rerun in candidates:
        is_winner_selected = any(other.search is rerun.search for other in selected)
        is_useful = rerun.trial is None or rerun.is_winner or is_winner_selected
        fits = estimate_duration([*selected, rerun], 1) <= max(
            max_seconds, estimate_duration(selected, 1)
        )
        if is_useful and fits and not rerun.is_essential:
            selected.append(rerun)
    spare_seconds = min(
        seconds_left, CONFIRMATION_FRACTION * min(budget.elapsed, budget.seconds / 2)
    )
    has_time = not problem.held_out and estimate_duration(selected, MAX_REPLICATES) <= spare_seconds
    n_replicates = MAX_REPLICATES if has_time else 1
    return ConfirmationPlan(
        selected,
        baselines,
        n_replicates,
        estimate_duration(selected, n_replicates),
        estimate_duration(selected, 1),
    )


def _iter_candidate_runs(
    problem: Problem, ranked: list[StudySearch], with_baseline: bool
) -> Iterator[ConfirmationRun]:
    """Yield runs by priority: the top two winners, the baseline, other winners, the defaults."""
    runs = [_list_study_runs(problem, search, rank) for rank, search in enumerate(ranked)]
    yield from (rerun for study_runs in runs[:N_ESSENTIAL_WINNERS] for rerun in study_runs[:1])
    needs_baseline = with_baseline and ranked and problem.held_out
    if needs_baseline and (seconds := estimate_retrained_seconds(problem)):
        yield ConfirmationRun(ranked[0], None, seconds, is_essential=seconds <= CHEAP_SECONDS)
    yield from (rerun for study_runs in runs[N_ESSENTIAL_WINNERS:] for rerun in study_runs[:1])
    yield from (rerun for study_runs in runs for rerun in study_runs[1:])


def _list_study_runs(problem: Problem, search: StudySearch, rank: int) -> list[ConfirmationRun]:
    """Return the runs of a study's best trial and its defaults, unless already confirmed."""
    study, best = search.study, search.study.get_best_trial()
    if study.held_out:
        return []
    seconds = _estimate_run_seconds(search, best)
    is_essential = rank < N_ESSENTIAL_WINNERS or seconds <= CHEAP_SECONDS
    reruns = [ConfirmationRun(search, best, seconds, is_essential)]
    # A published test split is used once, for the winner.
    defaults = None if problem.stream.test_rows else study.get_default_trial()
    if defaults and defaults is not best:
        seconds = _estimate_run_seconds(search, defaults)
        reruns.append(
            ConfirmationRun(search, defaults, seconds, rank == 0 and seconds <= CHEAP_SECONDS)
        )
    return reruns


def _estimate_run_seconds(search: StudySearch, trial: Trial) -> float:
    params = search.study.get_trial_params(trial)
    # A trial added through Optuna has no recorded duration.
    seconds = trial.seconds or search.cost_model(params).seconds
    return seconds * search.cost_model.compute_confirmation_ratio(params)


def run_confirmation(
    executor: Executor, plan: ConfirmationPlan, budget: Budget, should_stop: Callable[[], bool]
) -> None:
    """Run `plan` and store each study's held-out result. Unfinished runs store nothing."""
    problem = executor.problem
    first = problem.replicate if problem.held_out else problem.protocol.replicate_indices.stop
    requests = {
        JobRequest(_build_job(problem, rerun), range(replicate, replicate + 1)): rerun
        for replicate in range(first, first + plan.n_replicates)
        for rerun in plan.reruns
    }
    essential = {rerun for rerun in plan.reruns if rerun.is_essential}

    def should_cancel() -> bool:
        return should_stop() or (budget.remaining_seconds <= 0 and not essential)

    try:
        for request, report in executor.run_all(requests, should_cancel):
            rerun = requests[request]
            essential.discard(rerun)
            rerun.error = report.error
            if report.state == "complete" and report.curve:
                rerun.reports[request.replicates[0]] = report
    finally:
        _store_results(problem, plan)


def explain_missing_baseline(problem: Problem, plan: ConfirmationPlan) -> Failure | None:
    """Return why retrained boosting has no score after `plan` has run, if it should have one."""
    rerun = next((rerun for rerun in plan.reruns if rerun.trial is None), None)
    has_score = RETRAINED_BOOSTING in plan.baselines or (rerun and rerun.scores)
    if has_score or not (problem.held_out and plan.reruns):
        return None
    prefix = f"The baseline {RETRAINED_BOOSTING} has no score: "
    if rerun and rerun.error:
        return Failure(prefix, rerun.error)
    if seconds := estimate_retrained_seconds(problem):
        return Failure(prefix, t"it needs about {ceil(seconds)} s more. Raise {Option('timeout')}.")
    return Failure(prefix, "the data has too many classes or columns to fit it in time.")


def _build_job(problem: Problem, rerun: ConfirmationRun) -> Job:
    search, scored = rerun.search, problem.held_out or None
    time_limit = max(MIN_TIMEOUT_SECONDS, TIMEOUT_FACTOR * rerun.seconds)
    if rerun.trial is None:
        model = search.space.model
        configuration = Configuration(model, {"scale": problem.get_defaults(model)["scale"]})
        return Job(configuration, scored, time_limit, is_baseline=True)
    params = search.study.get_trial_params(rerun.trial)
    memory = search.cost_model.estimate_resources(params, scored).memory
    return Job(search.build_configuration(params), scored, time_limit, memory, by_block=True)


def _store_results(problem: Problem, plan: ConfirmationPlan) -> None:
    if not plan.reruns:
        return
    baselines = plan.baselines | problem.compute_baseline_scores(problem.held_out)
    confirmations = filter(None, (rerun.search.study.confirmed for rerun in plan.reruns))
    samples = {k: old.samples[k] for old in confirmations for k in baselines if k in old.samples}
    for rerun in plan.reruns:
        if rerun.trial is None and rerun.scores:
            baselines[RETRAINED_BOOSTING] = fmean(rerun.scores.values())
            samples[RETRAINED_BOOSTING] = rerun.samples
    for search in dict.fromkeys(rerun.search for rerun in plan.reruns):
        study_runs = {r.trial.number: r for r in plan.reruns if r.trial and r.search is search}
        with suppress(StudyDeleted):
            _store_study_result(problem, search.study, study_runs, baselines, samples)


def _store_study_result(
    problem: Problem,
    study: Study,
    reruns: dict[int, ConfirmationRun],
    baselines: dict[str, float],
    samples: dict[str, list[float]],
) -> None:
    best, default_trial = study.get_best_trial(), study.get_default_trial()
    winner = reruns.get(best.number)
    if winner and (scores := winner.scores):
        defaults = reruns.get(default_trial.number) if default_trial else None
        default_scores = defaults.scores if defaults else {}
        default_score = (
            fmean(default_scores[r] for r in scores)
            if scores.keys() <= default_scores.keys()
            else None
        )
        replicates = [] if problem.held_out else list(scores)
        study_samples = {"winner": winner.samples}
        if defaults and default_scores.keys() == scores.keys():
            study_samples["defaults"] = defaults.samples
        seconds_per_row = fmean(report.seconds for report in winner.reports.values()) / len(
            problem.stream
        )
        score = fmean(scores.values())
        study.set_held_out(
            HeldOut(
                best.number,
                score,
                default_score,
                replicates,
                baselines,
                samples | study_samples,
                seconds_per_row,
            )
        )
    elif winner and winner.error:
        study.set_held_out_error(best, winner.error)
    elif stored := study.held_out:  # Only a baseline was missing.
        study.set_held_out(replace(stored, baselines=baselines, samples=stored.samples | samples))
