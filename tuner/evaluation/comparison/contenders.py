"""Which runs decide between contenders: fresh replicates, held-out rows or validation folds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from math import inf
from numbers import Integral
from typing import Any

from tuner.core.errors import InputError, Option
from tuner.datasets.leakage import format_leakage_warnings
from tuner.estimators.configuration import Configuration
from tuner.evaluation.comparison.ranking import (
    Comparison,
    compare_folds,
    compare_held_out,
    compare_replicates,
)
from tuner.evaluation.comparison.runs import RunMetrics, measure_run
from tuner.evaluation.problem import Problem
from tuner.evaluation.stationary_problem import StationaryProblem
from tuner.evaluation.trace import RunRequest, Trace
from tuner.learners.parameters import MAX_SEED
from tuner.metrics.statistics import Alternative

DEFAULT_REPLICATES = 10
MAX_SEEDS = 1000

# Carries out runs, or finds them stored.
Runs = Callable[[Sequence[RunRequest]], list[Trace]]


@dataclass(frozen=True)
class PairwiseTest:
    problem: Problem
    contenders: dict[str, Configuration]
    runs: Runs
    alternative: Alternative = "two-sided"
    n_replicates: int | None = None
    # How many seeds each contender runs with, counting from its configured one.
    n_seeds: int | None = None

    def __post_init__(self) -> None:
        self.problem.validate_replicates(1 if self.n_replicates is None else self.n_replicates)
        if not self.problem.held_out and (self.n_replicates or inf) < (self.n_seeds or 1):
            raise InputError(
                t"{Option('seeds', self.n_seeds)} needs a replicate for each seed. "
                t"Raise {Option('replicates')}, or leave it out."
            )

    def compare(self, notify: Callable[[str], None]) -> Comparison:
        columns = self.problem.target_leakage
        warnings = format_leakage_warnings(columns)
        return replace(self._compare(notify), target_leakage=list(columns), warnings=warnings)

    def _compare(self, notify: Callable[[str], None]) -> Comparison:
        problem = self.problem
        if isinstance(problem, StationaryProblem):
            if tuned := [name for name, one in self.contenders.items() if one.origin.stream]:
                notify(
                    f"If {' and '.join(tuned)} was tuned on these rows, its score is optimistic."
                )
            return self._compare_folds(problem)
        if problem.held_out:
            return self.compare_held_out_rows()
        replicates = self._find_unused_replicates(
            self.n_replicates or self.n_seeds or DEFAULT_REPLICATES
        )
        if skipped := sorted(set(range(problem.replicate, replicates[-1])) - set(replicates)):
            notify(f"Leaving out what was tuned on: replicate {', '.join(map(str, skipped))}.")
        return self._compare_replicates(replicates)

    def _find_unused_replicates(self, n_replicates: int) -> list[int]:
        """Leave out those that any contender was tuned on."""
        tuned = {
            replicate
            for contender in self.contenders.values()
            if contender.origin.stream == self.problem.stream.name
            for replicate in contender.origin.protocol.replicate_indices
        }
        fresh = (replicate for replicate in count(self.problem.replicate) if replicate not in tuned)
        return list(islice(fresh, n_replicates))

    def _compare_replicates(self, replicates: list[int]) -> Comparison:
        problem = self.problem
        complete = list(map(problem.complete_configuration, self.contenders.values()))
        requests = [
            RunRequest(_offset_seed(one, offset % (self.n_seeds or 1)), replicate, None)
            for offset, replicate in enumerate(replicates)
            for one in complete
        ]
        traces = iter(self.runs(requests))
        runs: dict[str, list[RunMetrics]] = {name: [] for name in self.contenders}
        for stream in map(problem.load_replicate, replicates):
            for candidate_runs in runs.values():
                candidate_runs.append(measure_run(problem, stream, next(traces)))
        return compare_replicates(runs, problem.protocol.metric, self.alternative)

    def _compare_folds(self, problem: StationaryProblem) -> Comparison:
        stream, validation = problem.stream, problem.validation
        rows = range(len(stream) - stream.test_rows)
        validation.make_splits(
            stream.y[: rows.stop], seed=0
        )  # Refuses too few rows before Ray starts.
        # The seed also draws the splits, which must be the same for all.
        traces = self._run_each(rows, seed=next(iter(self.contenders.values())).seed)
        folds = {
            name: [RunMetrics(**vars(fold)) for one in candidate_runs for fold in one.folds]
            for name, candidate_runs in traces.items()
        }
        train_fraction = validation.compute_train_fraction(rows.stop)
        return compare_folds(folds, problem.protocol.metric, train_fraction, self.alternative)

    def compare_held_out_rows(self) -> Comparison:
        problem, stream = self.problem, self.problem.stream
        runs, rows = self._run_each(problem.held_out), slice(problem.held_out.start, None)
        last_label = problem.predict_last_label(stream)
        return compare_held_out(
            {
                name: [run.select(rows) for run in candidate_runs]
                for name, candidate_runs in runs.items()
            },
            stream.y[rows],
            list(stream.classes),
            problem.protocol.metric,
            cost=problem.protocol.cost,
            columns=stream.get_scoring_columns(rows),
            positive=problem.get_positive_code(stream),
            last_label=None if last_label is None else last_label[rows],
            alternative=self.alternative,
        )

    def _run_each(self, scored: range, **changes: Any) -> dict[str, list[Trace]]:
        problem, seed_offsets = self.problem, range(self.n_seeds or 1)
        complete = [
            problem.complete_configuration(replace(one, **changes))
            for one in self.contenders.values()
        ]
        requests = [
            RunRequest(_offset_seed(one, offset), problem.replicate, scored)
            for one in complete
            for offset in seed_offsets
        ]
        traces = iter(self.runs(requests))
        return {name: [next(traces) for _ in seed_offsets] for name in self.contenders}


def validate_seed_count(n_seeds: Any) -> None:
    if n_seeds is not None and not (
        isinstance(n_seeds, Integral) and 1 <= int(n_seeds) <= MAX_SEEDS
    ):
        raise InputError(t"{Option('seeds', n_seeds)} is not valid: use 1 to {MAX_SEEDS}.")


def _offset_seed(configuration: Configuration, offset: int) -> Configuration:
    seed = (configuration.seed + offset) % (MAX_SEED + 1)
    return replace(configuration, seed=seed) if offset else configuration
