"""Successive halving ("screening") for long streams, on which few full passes fit the timeout.

The resource is the number of rows: a rung scores the latest search rows. Each study's best trials
are promoted to larger rungs and finally to all rows. Only that last run is a complete trial.
"""

from collections.abc import Sequence
from math import ceil, inf

import numpy as np

from tuner.evaluation.problem import Problem
from tuner.learners.settings import Params
from tuner.storage.trial_store import TrialStore
from tuner.storage.trials import Trial, get_trial_sort_key, select_best_per_pass

# Each rung is this many times larger than the last, and one trial in this many is promoted.
REDUCTION_FACTOR = 4
# The smallest rung that ranks trials reliably, and the rows it needs outside the majority class.
MIN_RUNG_SIZE, MIN_MINORITY_ROWS = 20_000, 200
# With a single rung, pruning saves about as much.
MIN_RUNG_COUNT = 2
# The fraction of the search time spent on rungs, divided equally among them.
SCREENING_FRACTION = 0.45
# The remaining time must fit this many sequential full passes.
MIN_FULL_PASSES = 2


def compute_rung_sizes(problem: Problem) -> list[int]:
    """Return the rungs' row counts in ascending order; empty if the stream is too short."""
    searched, sizes = problem.searched, list[int]()
    size = len(searched) // REDUCTION_FACTOR if problem.is_ordered and problem.held_out else 0
    while size >= MIN_RUNG_SIZE:
        counts = np.unique_counts(problem.stream.y[searched.stop - size : searched.stop]).counts
        if size - counts.max() < MIN_MINORITY_ROWS:
            break
        sizes.insert(0, size)
        size //= REDUCTION_FACTOR
    return sizes if len(sizes) >= MIN_RUNG_COUNT else []


class RungSchedule:
    """Maps a time between the search's `start` and `end`, in seconds, to a rung."""

    def __init__(self, rung_sizes: Sequence[int], start: float, end: float) -> None:
        self._rung_sizes, self._start = rung_sizes, start
        self._seconds = SCREENING_FRACTION * (end - start)
        self.max_pass_seconds = (1 - SCREENING_FRACTION) * (end - start) / MIN_FULL_PASSES

    def get_rung_size(self, time: float) -> int | None:
        """Return the rung size at `time`, or None for all rows."""
        if not self._rung_sizes or time >= self._start + self._seconds:
            return None
        return self._rung_sizes[int(len(self._rung_sizes) * (time - self._start) / self._seconds)]


def get_screening_rows(rung_size: int, problem: Problem, params: Params) -> range:
    """Return the rows that a trial reads: the warm-up rows, then the rung."""
    delay, stop = problem.get_profile(params["scale"]).label_delay, problem.searched.stop
    n_warmup_rows = max(rung_size // REDUCTION_FACTOR, 2 * params.get("batch_size", 0)) + delay
    return range(max(0, stop - rung_size - n_warmup_rows), stop)


def select_promoted_trials(store: TrialStore, rung_size: int | None) -> list[Trial]:
    """Return the top trials of the largest rung below `rung_size`, best first."""
    lower_trials = [
        trial for trial in store.scored if (trial.screening_rows or inf) < (rung_size or inf)
    ]
    previous_size = max((trial.screening_rows or 0 for trial in lower_trials), default=0)
    passes = select_best_per_pass(
        trial for trial in lower_trials if trial.screening_rows == previous_size
    )
    return sorted(passes, key=get_trial_sort_key)[: ceil(len(passes) / REDUCTION_FACTOR)]
