"""The search budget and the per-trial time limits derived from it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from math import inf

from tuner.core.durations import parse_duration

DEFAULT_SECONDS = 120.0
# The maximum predicted trial duration if neither `timeout` nor `trial_timeout` is given.
DEFAULT_TRIAL_SECONDS = 300.0
# The maximum fraction of `timeout` reserved for confirmation (held-out evaluation). It limits the
# winner's size, and long-memory problems gain more from a larger winner than from more trials.
CONFIRMATION_FRACTION, LONG_MEMORY_CONFIRMATION_FRACTION = 0.2, 0.35
# Reserved for stopping Ray and printing the results.
SHUTDOWN_SECONDS = 2.0
# Multiplies a predicted duration wherever an overrun would lose the trial.
SAFETY_FACTOR = 1.3
# A study's first trials are sized so that this many fit its time allocation.
TARGET_TRIAL_COUNT = 30
# A trial may also take this fraction of its study's time so far, so later trials are larger.
TRIAL_GROWTH_RATE = 1 / 14
# The defaults are the winner's baseline, and may take this fraction of a study's allocation.
DEFAULTS_FRACTION = 1 / 3
# A job times out at this multiple of its predicted duration. Predictions for short jobs are noisy,
# so the limit has a floor: the first value, or the second in a timed search.
TIMEOUT_FACTOR = 5
MIN_TIMEOUT_SECONDS, MIN_TIMED_TIMEOUT_SECONDS = 60.0, 15.0


@dataclass
class Budget:
    trials: int | None
    seconds: float = inf
    trial_seconds: float | None = None
    clock: Callable[[], float] = time.monotonic
    confirmation_fraction: float = CONFIRMATION_FRACTION

    def __post_init__(self) -> None:
        self.started_at = self.clock()

    @classmethod
    def from_options(
        cls, trials: int | None, timeout: str | float | None, trial_timeout: str | float | None
    ) -> Budget:
        budget = cls(trials, DEFAULT_SECONDS if trials is None else inf)
        if timeout is not None:
            budget.seconds = parse_duration(timeout, "timeout")
        if trial_timeout is not None:
            budget.trial_seconds = parse_duration(trial_timeout, "trial_timeout")
        return budget

    @property
    def is_timed(self) -> bool:
        return self.seconds < inf

    @property
    def elapsed(self) -> float:
        return self.clock() - self.started_at

    @property
    def progress(self) -> float:
        """The elapsed fraction of the timeout; 0 without a timeout."""
        return min(1.0, self.elapsed / self.seconds)

    @property
    def remaining_seconds(self) -> float:
        return self.seconds - SHUTDOWN_SECONDS - self.elapsed

    @property
    def confirmation_seconds(self) -> float:
        return self.confirmation_fraction * self.seconds

    @property
    def max_trial_seconds(self) -> float:
        """The upper limit on a trial's predicted duration."""
        if self.trial_seconds:
            return self.trial_seconds / SAFETY_FACTOR
        return inf if self.is_timed else DEFAULT_TRIAL_SECONDS

    def compute_target_seconds(
        self,
        allocated_seconds: float,
        spent_seconds: float,
        confirmation_ratio: float,
        min_seconds: float = 0.0,
    ) -> float:
        """Return the target trial duration, given a study's allocated and spent core-seconds.

        Any trial may win, so each must also fit the time reserved for confirmation.
        """
        if self.trial_seconds:
            return self.max_trial_seconds
        max_confirmable = self.confirmation_seconds / (SAFETY_FACTOR * confirmation_ratio)
        target = max(
            allocated_seconds / TARGET_TRIAL_COUNT, TRIAL_GROWTH_RATE * spent_seconds, min_seconds
        )
        return min(self.max_trial_seconds, max_confirmable, target)

    def compute_timeout(self, predicted_seconds: float) -> float:
        """Return the seconds after which a trial fails with a timeout."""
        timed_minimum = max(MIN_TIMED_TIMEOUT_SECONDS, self.confirmation_seconds)
        minimum = timed_minimum if self.is_timed else MIN_TIMEOUT_SECONDS
        return self.trial_seconds or max(minimum, TIMEOUT_FACTOR * predicted_seconds)
