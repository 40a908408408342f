"""A trial, and how trials rank."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tuner.learners.settings import Params
from tuner.storage.points import Point

RUNNING, COMPLETE, PRUNED, FAIL, WAITING = "RUNNING", "COMPLETE", "PRUNED", "FAIL", "WAITING"
# The states that count towards the trial budget.
BUDGETED_STATES = (RUNNING, COMPLETE, PRUNED)


@dataclass
class Trial:
    point: Point
    # Optuna's user attributes.
    attributes: dict[str, Any] = field(default_factory=dict)
    state: str = RUNNING
    # The score, in the metric's own units, and in a Pareto study the seconds.
    values: list[float] = field(default_factory=list)
    curve: dict[int, float] = field(default_factory=dict)
    id: int = -1
    number: int = -1
    # -1 in a study that minimizes.
    sign: int = 1

    @property
    def score(self) -> float:
        """The value or, for a pruned trial (which stores none), the last intermediate value."""
        return self.values[0] if self.values else self.curve[max(self.curve)]

    @property
    def signed_score(self) -> float:
        """The score, signed so that higher is better."""
        return self.sign * self.score

    @property
    def seconds(self) -> float:
        return self.attributes.get("seconds", 0.0)

    @property
    def tuned_params(self) -> Params:
        """The parameters that its evaluation chose, such as `threshold`."""
        return self.attributes.get("chosen", {})

    @property
    def was_cut_off(self) -> bool:
        """Whether it was pruned by the search's timeout rather than for its score."""
        return self.attributes.get("cut_off", False)

    @property
    def screening_rows(self) -> int | None:
        """Its rung size in successive halving, or None for a run on all rows."""
        return self.attributes.get("stretch")

    @property
    def pass_number(self) -> int:
        """The number of the first trial of its shared pass."""
        return self.attributes.get("shared_pass", self.number)

    @property
    def has_score(self) -> bool:
        if self.state == PRUNED:
            return bool(self.curve) and not self.was_cut_off
        return self.state == COMPLETE and bool(self.values)


def make_point_key(point: Point) -> frozenset[Any]:
    return frozenset(point.items())


def get_trial_sort_key(trial: Trial) -> tuple[float, int]:
    """Return a key that sorts the best trial first, and ties by number."""
    return -trial.signed_score, trial.number


def select_best_per_pass(trials: Iterable[Trial]) -> list[Trial]:
    """Return the best trial of each shared pass, since its trials are highly correlated."""
    worst_first = sorted(trials, key=get_trial_sort_key, reverse=True)
    passes = {trial.pass_number: trial for trial in worst_first}
    return sorted(passes.values(), key=lambda trial: trial.number)
