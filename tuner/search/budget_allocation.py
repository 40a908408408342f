"""Budget allocation between studies, by relative error and recent improvement."""

from collections.abc import Mapping
from math import inf

from tuner.metrics.registry import Metric
from tuner.storage.trial_store import TrialStore
from tuner.storage.trials import COMPLETE, select_best_per_pass

# The relative reduction in error (distance from a perfect score) that counts as an improvement.
MIN_IMPROVEMENT = 0.002
# Passes without improvement after which a study's weight is halved, and after which it has
# converged (unless its last improvement took even longer).
PASSES_TO_HALVE, PASSES_TO_CONVERGE = 40, 150
# At the timeout, a study's weight is (leader's error / its error) to this power: 0.6 with 10% more
# error, and 0.13 with 50% more.
FINAL_EXPONENT = 5
# Keeps exploring studies that trail or have converged.
MIN_WEIGHT = 0.01
# Added to each error, so that ratios of near-zero errors stay close to 1.
ERROR_OFFSET = 1e-3


class BudgetAllocator:
    """Tracks one study's improvements, including those of earlier searches."""

    def __init__(self, store: TrialStore, metric: Metric) -> None:
        self._store = store
        self._optimum = metric.bounds[0 if metric.is_loss else 1]
        self._n_read = self._n_passes = self._last_improvement_pass = 0
        self._errors_at_improvement: dict[float, float] = {}
        # The best trial's error by rung size; the key inf stands for all rows.
        self.errors: dict[float, float] = {}

    def refresh(self) -> None:
        new_trials, self._n_read = self._store.scored[self._n_read :], len(self._store.scored)
        for trial in select_best_per_pass(new_trials):
            self._n_passes += 1
            if trial.state != COMPLETE and not trial.screening_rows:
                continue
            n_rows = trial.screening_rows or inf
            error = abs(self._optimum - trial.score) + ERROR_OFFSET
            self.errors[n_rows] = min(error, self.errors.get(n_rows, inf))
            if error < (1 - MIN_IMPROVEMENT) * self._errors_at_improvement.get(n_rows, inf):
                self._errors_at_improvement[n_rows], self._last_improvement_pass = (
                    error,
                    self._n_passes,
                )

    @property
    def recency_weight(self) -> float:
        """1 right after an improvement, decaying to 0 at convergence."""
        n_stale_passes = self._n_passes - self._last_improvement_pass
        if n_stale_passes > max(PASSES_TO_CONVERGE, self._last_improvement_pass):
            return 0.0
        return 1 / (1 + n_stale_passes / PASSES_TO_HALVE)


def compute_budget_weights[Key](
    allocators: Mapping[Key, BudgetAllocator], progress: float, favor_leaders: bool
) -> dict[Key, float]:
    """Return each study's relative weight, given the elapsed fraction `progress` of the timeout."""
    for allocator in allocators.values():
        allocator.refresh()

    def compute_error_ratio(allocator: BudgetAllocator) -> float:
        """Return the leader's error over this study's, on this study's largest rung."""
        if not allocator.errors:
            return 1.0
        n_rows = max(allocator.errors)
        return (
            min(other.errors.get(n_rows, inf) for other in allocators.values())
            / allocator.errors[n_rows]
        )

    def compute_weight(allocator: BudgetAllocator) -> float:
        if not favor_leaders:
            return 1.0 if allocator.recency_weight else MIN_WEIGHT
        error_weight = compute_error_ratio(allocator) ** (FINAL_EXPONENT * progress)
        return max(MIN_WEIGHT, error_weight) * max(MIN_WEIGHT, allocator.recency_weight)

    return {key: compute_weight(allocator) for key, allocator in allocators.items()}
