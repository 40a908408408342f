"""Pruning of trials by their intermediate values."""

from tuner.storage.trial_store import TrialStore
from tuner.storage.trials import COMPLETE, Trial, get_trial_sort_key, select_best_per_pass

# The leaders are the top 1 / PASSES_PER_LEADER of the complete passes, within these limits.
PASSES_PER_LEADER = 3
MIN_LEADERS, MAX_LEADERS = 3, 10


class Pruner:
    """Prunes a trial whose intermediate value is worse than every leader's at the same step."""

    def __init__(self, store: TrialStore, first_step: int) -> None:
        self._store, self._first_step = store, first_step
        self._leaders: list[Trial] = []
        self._n_read = self._n_passes = 0

    def compute_thresholds(self) -> dict[int, float]:
        """Return, by step, the minimum signed score with which a trial continues."""
        new_trials, self._n_read = self._store.scored[self._n_read :], len(self._store.scored)
        passes = select_best_per_pass(t for t in new_trials if t.state == COMPLETE and t.curve)
        self._n_passes += len(passes)
        self._leaders = sorted(self._leaders + passes, key=get_trial_sort_key)[:MAX_LEADERS]
        leaders = self._leaders[: max(MIN_LEADERS, self._n_passes // PASSES_PER_LEADER)]
        if len(leaders) < MIN_LEADERS:
            return {}
        return {
            step: min(leader.sign * leader.curve.get(step, score) for leader in leaders)
            for step, score in leaders[0].curve.items()
            if step >= self._first_step
        }
