"""Proposals from Optuna's samplers, which work on a copy of the study in memory."""

import random
from collections.abc import Iterator
from itertools import chain
from math import exp, log
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.study import StudyDirection
from optuna.trial import TrialState

from tuner.core.errors import InputError, make_unknown_name_error
from tuner.learners.settings import Params
from tuner.search.spaces.space import SearchSpace
from tuner.storage.points import Point
from tuner.storage.trial_store import TrialStore
from tuner.storage.trials import COMPLETE, Trial, get_trial_sort_key, select_best_per_pass

SAMPLERS = ("tpe", "random")
# TPE's time grows with its history, so past this it keeps the best and the latest trials.
MAX_HISTORY, N_BEST_KEPT, N_LATEST_KEPT = 300, 40, 120
# Proposals per trial: the sampler's, then random ones, the first crossed with the best trial.
N_SAMPLER_DRAWS, N_RANDOM_DRAWS, N_CROSSOVER_DRAWS = 3, 400, 20
# TPE's startup trials are random. A network search has too few trials to spend ten on that.
N_STARTUP_TRIALS, N_NETWORK_STARTUP_TRIALS = 10, 4
# TPE tends to over-exploit. With this probability a trial instead resamples one parameter of the
# best trial, which is also far cheaper for the driver.
MUTATION_PROBABILITY = 0.3


def validate_sampler(name: str) -> None:
    if name not in SAMPLERS:
        raise make_unknown_name_error("sampler", name, SAMPLERS)


class Sampler:
    def __init__(
        self, name: str, space: SearchSpace, store: TrialStore, seed: int, pareto: bool
    ) -> None:
        self._space, self._store, self._pareto = space, store, pareto
        # The trial count is part of the seed, or a rerun would draw the same samples again.
        self._random = random.Random(f"{seed} {space.model.name} {len(store.by_id)}")
        self._is_tpe = name == "tpe"
        sampler_seed = self._random.getrandbits(32)
        n_startup_trials = N_NETWORK_STARTUP_TRIALS if space.widths else N_STARTUP_TRIALS
        self._sampler = (
            optuna.samplers.TPESampler(seed=sampler_seed, n_startup_trials=n_startup_trials)
            if self._is_tpe
            else optuna.samplers.RandomSampler(sampler_seed)
        )
        self._dimensions = {name: _relax_to_float(d) for name, d in space.distributions.items()}
        self._history: list[Trial] = []
        self._n_read = 0
        self._running: dict[int, optuna.Trial] = {}
        self._proposal: optuna.Trial | None = None
        self._study = create_memory_study(pareto, self._sampler)

    def iter_proposals(self) -> Iterator[Point]:
        """Yield candidate points. Call `accept_proposal` when the latest one is used."""
        self._sync_history()
        best = self._store.best and self._is_tpe and self._space.pad_point(self._store.best.point)
        is_past_startup = len(self._history) >= N_STARTUP_TRIALS and not self._pareto
        if best and is_past_startup and self._random.random() < MUTATION_PROBABILITY:
            self._discard_trial(self._proposal)
            self._proposal, name = None, self._random.choice(list(best))
            yield self._to_active_point(
                best | {name: sample_value(self._space.distributions[name], self._random)}
            )
        for _ in range(N_SAMPLER_DRAWS):
            self._discard_trial(self._proposal)
            self._proposal = self._study.ask(self._dimensions)
            yield self._to_active_point(self._proposal.params)
        drawn = self._proposal.params if self._proposal else {}
        self._discard_trial(self._proposal)
        self._proposal = None
        # TPE favors unexplored regions, so it keeps proposing points that are over budget.
        # Crossovers with the best trial are cheaper to sample, and more likely to fit.
        for n_drawn in range(N_RANDOM_DRAWS):
            point = sample_point(self._space, self._random)
            if best and n_drawn < N_CROSSOVER_DRAWS:
                point = {name: self._random.choice((drawn, best, point))[name] for name in point}
            yield self._to_active_point(point)

    def accept_proposal(self, trial: Trial) -> None:
        """Keep the latest proposal running, so that TPE's constant liar avoids its neighborhood."""
        if self._proposal:
            self._running[trial.id], self._proposal = self._proposal, None

    def reseed(self) -> None:
        """Reseed randomly, since another driver with the same seed proposes the same points."""
        self._sampler.reseed_rng()
        self._random.seed()

    def release(self, trial: Trial) -> None:
        self._discard_trial(self._running.pop(trial.id, None))

    def _discard_trial(self, trial_handle: optuna.Trial | None) -> None:
        if trial_handle and trial_handle.study is self._study:
            self._study.tell(trial_handle, state=TrialState.FAIL)

    def _to_active_point(self, padded: Point) -> Point:
        integers = {
            name: min(max(round(padded[name]), d.low), d.high)
            for name, d in self._space.distributions.items()
            if isinstance(d, IntDistribution)
        }
        return self._space.to_point(self._space.to_params(padded | integers))

    def _sync_history(self) -> None:
        new_trials, self._n_read = self._store.scored[self._n_read :], len(self._store.scored)
        added = select_best_per_pass(new_trials) if self._is_tpe else []
        self._history += added
        n_sampled = len(self._study.get_trials(deepcopy=False))
        if len(self._history) > MAX_HISTORY or n_sampled > 3 * MAX_HISTORY:
            older = [trial for trial in self._history[:-N_LATEST_KEPT] if trial.state == COMPLETE]
            self._history = (
                sorted(older, key=get_trial_sort_key)[:N_BEST_KEPT] + self._history[-N_LATEST_KEPT:]
            )
            self._study = create_memory_study(self._pareto, self._sampler)
            added = self._history
        self._study.add_trials(filter(None, map(self._to_frozen_trial, added)))

    def _to_frozen_trial(self, trial: Trial) -> optuna.trial.FrozenTrial | None:
        params = self._space.pad_point(trial.point)
        if params is None:
            return None
        values = [trial.signed_score, trial.seconds][: 1 + self._pareto]
        return optuna.trial.create_trial(
            state=TrialState[trial.state],
            values=values if trial.state == COMPLETE else None,
            params=params,
            distributions=self._dimensions,
            intermediate_values={max(trial.curve): trial.signed_score} if trial.curve else {},
        )


def _relax_to_float(distribution: Any) -> Any:
    """Relax an integer range to floats, on which TPE is several times faster."""
    if isinstance(distribution, IntDistribution) and distribution.step == 1:
        return FloatDistribution(distribution.low - 0.5, distribution.high + 0.5, distribution.log)
    return distribution


def create_memory_study(pareto: bool, sampler: Any = None) -> optuna.Study:
    """Return an in-memory study that maximizes the signed score."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    directions = [StudyDirection.MAXIMIZE, StudyDirection.MINIMIZE][: 1 + pareto]
    study = optuna.create_study(sampler=sampler, directions=directions)
    optuna.logging.set_verbosity(verbosity)
    return study


def find_valid_params(space: SearchSpace) -> Params:
    """Return the defaults or another valid combination; raise an InputError if none is found."""
    rng = random.Random(0)
    others = (space.to_params(sample_point(space, rng)) for _ in range(N_RANDOM_DRAWS))
    errors = []
    for params in chain([space.defaults], others):
        try:
            space.model.validate_combination(params)
            return params
        except InputError as error:
            errors.append(error)
    raise errors[0]


def sample_point(space: SearchSpace, rng: random.Random) -> Point:
    """Sample a random point. Optuna takes 1 ms for this, and hundreds may be needed."""
    return {
        name: sample_value(distribution, rng) for name, distribution in space.distributions.items()
    }


def sample_value(distribution: Any, rng: random.Random) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return rng.choice(distribution.choices)
    low, high, step = distribution.low, distribution.high, distribution.step
    if distribution.log and step:
        value: float = round(exp(rng.uniform(log(low - 0.5), log(high + 0.5))))
    elif distribution.log:
        value = exp(rng.uniform(log(low), log(high)))
    elif step:
        value = low + step * rng.randint(0, round((high - low) / step))
    else:
        value = rng.uniform(low, high)
    return min(high, max(low, value))
