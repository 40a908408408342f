"""The phases of a search: trials, online stacking, held-out evaluation and the result."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace

from threadpoolctl import threadpool_limits

from tuner.core.errors import Failure, Option
from tuner.evaluation.problem import Problem
from tuner.execution.executor import Executor
from tuner.execution.pool import Pool
from tuner.execution.signals import Interrupted, StopRequest
from tuner.search import blend
from tuner.search.budget import LONG_MEMORY_CONFIRMATION_FRACTION, Budget
from tuner.search.callback import Callback
from tuner.search.confirmation import explain_missing_baseline, plan_confirmation, run_confirmation
from tuner.search.driver import Driver, close_lost_trials
from tuner.search.model_choice import has_long_memory
from tuner.search.results import Result, StudyResult
from tuner.search.study_search import StudySearch, sort_by_score
from tuner.search.switching import SwitchTest
from tuner.storage.locks import DriverLock
from tuner.storage.trials import WAITING

# Opens a pool, waiting for its first worker until the `should_stop` argument returns True.
type Connect = Callable[[Callable[[], bool]], AbstractContextManager[Pool]]


class IncompleteSearchError(Failure):
    """The search was aborted, a study's trials kept failing, or no trial completed.

    `result` holds the partial result.
    """

    def __init__(self, result: Result, cause: Failure | None = None) -> None:
        errors = (f"{study.name}: {study.error}" for study in result.studies if study.error)
        super().__init__(*(cause.args if cause else ["\n".join(errors)]))
        self.result = result


def run_search(
    problem: Problem,
    searches: list[StudySearch],
    budget: Budget,
    connect: Connect,
    callback: Callback,
    favor_leaders: bool,
    switch: SwitchTest | None = None,
) -> Result:
    def is_switch_due() -> bool:
        return bool(switch and switch.is_due(sort_by_score(searches)[0]))

    budget.seconds -= switch.estimate_seconds(budget) if switch else 0.0
    if has_long_memory(problem.stream):
        budget.confirmation_fraction = LONG_MEMORY_CONFIRMATION_FRACTION
    database = searches[0].study.database
    # Idle BLAS threads spin, on cores that belong to the workers.
    with threadpool_limits(1), StopRequest() as stop, DriverLock.from_database(database) as lock:
        database.is_stopping, database.on_wait = stop, callback.on_notice
        try:
            close_lost_trials(searches, lock)
            is_finished = all(search.is_finished for search in searches) and not is_switch_due()
            if not is_finished or plan_confirmation(problem, searches, budget, slots=1).reruns:
                callback.on_progress("Starting workers", searches, budget)
                with connect(stop) as pool:
                    executor = Executor(problem, pool)
                    _run_trials(executor, searches, budget, lock, callback, favor_leaders, stop)
                    callback.on_progress("Confirming the winners", searches, budget)
                    plan = plan_confirmation(
                        problem, searches, budget, pool.slots, budget.remaining_seconds
                    )
                    run_confirmation(executor, plan, budget, stop)
                    if not stop() and (reason := explain_missing_baseline(problem, plan)):
                        callback.on_notice(reason.format(callback.for_cli))
                    if switch and is_switch_due() and not stop():
                        callback.on_progress("Scoring the old winner", searches, budget)
                        switch.run(executor, sort_by_score(searches)[0], budget, stop)
        except Failure as failure:
            if not any(search.trials.best for search in searches):
                raise
            result = _build_result(searches, budget, callback, stopped=True)
            raise IncompleteSearchError(result, failure) from None
    result = _build_result(searches, budget, callback, stopped=stop())
    if stop():
        raise Interrupted(stop.signal_number, result)
    for search in searches:
        if n_pending := search.trials.counts[WAITING]:
            notice = Failure(
                t"{search.study.name} has {n_pending} enqueued trial{'s' * (n_pending > 1)} that "
                t"did not fit. Raise {Option('trials')}, {Option('timeout')} or "
                t"{Option('trial_timeout')}."
            )
            callback.on_notice(notice.format(callback.for_cli))
    if result.configuration is None or any(search.error for search in searches):
        raise IncompleteSearchError(result)
    return result


def _run_trials(
    executor: Executor,
    searches: list[StudySearch],
    budget: Budget,
    lock: DriverLock,
    callback: Callback,
    favor_leaders: bool,
    should_stop: Callable[[], bool],
) -> None:
    blends = [search for search in searches if isinstance(search, blend.BlendSearch)]
    others = [search for search in searches if search not in blends]
    for search in blends:
        search.track_searches(others)
    driver = Driver(executor, others, budget, lock, callback, favor_leaders)
    driver.run(should_stop, until=1 - budget.confirmation_fraction if blends else 1.0)
    for search in blends:
        callback.on_progress("Blending", searches, budget)
        search.run(executor, budget, lock, should_stop)


def _build_result(
    searches: list[StudySearch], budget: Budget, callback: Callback, stopped: bool
) -> Result:
    studies = []
    for search in searches:
        shortfall = None if stopped else _explain_shortfall(search, budget)
        error = search.error or (shortfall.format(callback.for_cli) if shortfall else None)
        studies.append(replace(StudyResult.from_study(search.study, error), was_stopped=stopped))
    leader = sort_by_score(searches)[0]
    best, estimator = leader.trials.best, leader.space.model.estimator
    return Result(studies, leader.study.build_configuration(best, estimator) if best else None)


def _explain_shortfall(search: StudySearch, budget: Budget) -> Failure | None:
    """Return why a study has no complete trial, or fewer trials than requested."""
    if search.trials.best is None:
        fix = t"Raise {Option('timeout')}."
        if any(trial.screening_rows for trial in search.trials.scored):
            return Failure("Successive halving ended before a trial ran on all rows. ", fix)
        errors = (t.attributes.get("error") for t in reversed(search.trials.by_id.values()))
        timed_out = t"No trial finished in time; a first run also compiles. " + fix
        return search.planner.blocked_reason or Failure(next(filter(None, errors), timed_out))
    return (
        search.planner.blocked_reason
        if not budget.is_timed and search.remaining_trials > 0
        else None
    )
