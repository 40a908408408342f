"""Champion-challenger test: the previous and the new winner on the new held-out rows."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from tuner.core.errors import Failure, InputError
from tuner.estimators.configuration import Configuration
from tuner.evaluation.comparison.contenders import PairwiseTest
from tuner.evaluation.problem import Problem
from tuner.execution.executor import Executor
from tuner.execution.jobs import JobReport, JobRequest
from tuner.execution.stored_runs import load_or_execute_runs
from tuner.search.budget import SAFETY_FACTOR, Budget
from tuner.search.study_search import StudySearch
from tuner.storage.studies import PreviousWinner
from tuner.storage.trial_store import StudyDeleted

# The maximum fraction of `timeout` reserved for the two runs.
MAX_RESERVED_FRACTION = 0.1
# A full run's duration relative to the old winner's trial, which covered 2/3 of fewer rows.
_FULL_RUN_RATIO = 2.0
_OLD, _NEW = "old", "new"


@dataclass(frozen=True)
class SwitchTest:
    old: Configuration
    notify: Callable[[str], None]

    def estimate_seconds(self, budget: Budget) -> float:
        """Return the time to reserve for the test."""
        predicted = SAFETY_FACTOR * _FULL_RUN_RATIO * (self.old.origin.seconds or 0.0)
        return min(predicted, MAX_RESERVED_FRACTION * budget.seconds)

    def is_due(self, leader: StudySearch) -> bool:
        stored = leader.study.previous_winner
        is_stored = stored and stored.params == self.old.params
        return bool(leader.trials.best) and not (is_stored or leader.is_deleted)

    def run(
        self, executor: Executor, leader: StudySearch, budget: Budget, stop: Callable[[], bool]
    ) -> None:
        """Run the test and store it in the leader's study. A failure is only a notice."""
        problem, study, best = executor.problem, leader.study, leader.study.get_best_trial()
        time_limit = budget.compute_timeout(
            _FULL_RUN_RATIO * max(best.seconds, self.old.origin.seconds or 0.0)
        )

        def execute(requests: list[JobRequest]) -> Iterator[tuple[JobRequest, JobReport]]:
            limited = {replace(r, job=replace(r.job, time_limit=time_limit)): r for r in requests}
            for request, report in executor.run_all(limited, stop):
                yield limited[request], report
            if stop():
                raise Failure("The search was stopped.")

        new = leader.build_configuration(study.get_trial_params(best))
        configurations = {_NEW: new, _OLD: _drop_incompatible_encoding(self.old, problem)}
        get_traces = partial(load_or_execute_runs, study.database, problem, execute=execute)
        try:
            comparison = PairwiseTest(problem, configurations, get_traces).compare_held_out_rows()
        except (Failure, InputError) as error:
            self.notify(f"The old winner could not be scored on the new rows. {error}")
            return
        (pair,), scores = comparison.pairs, {row.name: row.mean for row in comparison.standings}
        outcome = PreviousWinner(
            trial=best.number,
            model=self.old.model.name,
            params=self.old.params,
            held_out=scores[_OLD],
            gain=problem.metric.sign * (scores[_NEW] - scores[_OLD]),
            p_value=pair.p_value,
            significant=pair.significant,
            worth_switching=pair.significant and pair.first == _NEW,
        )
        with suppress(StudyDeleted):
            study.set_previous_winner(outcome)


def _drop_incompatible_encoding(old: Configuration, problem: Problem) -> Configuration:
    """Keep the old winner's encoding, as in production, unless the columns no longer match."""
    try:
        if old.encoding:
            old.encoding.transform(problem.stream.head(1).X)
    except InputError:
        return replace(old, encoding=None)
    return old
