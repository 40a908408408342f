"""Planning a study's next trials within time and memory limits."""

from collections import deque
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from math import inf, log

from tuner.core.errors import Failure, InputError, Option
from tuner.ensembles.base import ResourceEstimate
from tuner.learners.settings import Params
from tuner.search.cost_model import CostModel
from tuner.search.enqueued import complete_enqueued_point
from tuner.search.sampler import Sampler
from tuner.search.screening import select_promoted_trials
from tuner.search.spaces.space import SearchSpace, is_in_distribution
from tuner.storage.points import Point
from tuner.storage.trial_store import TrialStore
from tuner.storage.trials import WAITING, Trial, make_point_key

MAX_VARIANTS, MAX_VARIANT_CANDIDATES = 5, 10
# The maximum relative cost that variants may add to a shared pass. The defaults and the portfolio
# get more, since a blend benefits from diverse candidates.
MAX_VARIANT_OVERHEAD, MAX_PORTFOLIO_OVERHEAD = 0.15, 0.6
MAX_SHARED_PASS_BYTES = 5e8


@dataclass(frozen=True)
class TrialLimits:
    """Limits on predicted cost: for a sampled trial, for the defaults, and for any trial."""

    target_seconds: float
    defaults_seconds: float
    max_seconds: float
    memory: float
    # The remaining trial budget.
    trials: float
    # The rung size during successive halving. The time limits still refer to a full pass.
    screening_rows: int | None = None


@dataclass
class TrialGroup:
    """Trials that run as one job. They differ only in the model's `variants`."""

    trials: list[Trial]
    params: Params
    resources: ResourceEstimate
    is_prunable: bool = True
    is_repeat: bool = False
    is_defaults: bool = False
    # On a rung: the first row read, and the scored rows relative to it.
    first_row: int = 0
    scored: range | None = None

    @property
    def point(self) -> Point:
        return self.trials[0].point

    @property
    def variants(self) -> list[Params]:
        """How each trial after the first differs from it."""
        return [dict(trial.point.items() - self.point.items()) for trial in self.trials[1:]]

    def fits(self, seconds: float, limits: TrialLimits) -> bool:
        return self.resources.seconds <= seconds and self.resources.memory <= limits.memory


class Planner:
    def __init__(
        self,
        space: SearchSpace,
        store: TrialStore,
        sampler: Sampler,
        cost_model: CostModel,
        can_share_passes: bool,
    ) -> None:
        # Why the last `plan_trials` returned None, if it did.
        self.blocked_reason: Failure | None = None
        self._space, self._store, self._sampler = space, store, sampler
        self._cost_model, self._can_share_passes = cost_model, can_share_passes
        self._retries: deque[Trial] = deque()
        self._excluded_points: set[Hashable] = set()
        self._rejected: list[tuple[Trial, str]] = []
        self._is_new_study = not store.scored
        self._shrunk_points: set[Hashable] = set()
        # Whether the defaults and the portfolio are exhausted.
        self.is_sampling = False

    def retry(self, trial: Trial) -> None:
        is_in_space = trial.point.keys() <= self._space.distributions.keys()
        if is_in_space and self._space.pad_point(trial.point) is not None:
            self._retries.append(trial)

    def exclude_point(self, point: Point) -> None:
        """Do not propose `point` again in this search, since its failure is deterministic."""
        self._excluded_points.add(make_point_key(point))

    def pop_rejected(self) -> list[tuple[Trial, str]]:
        """Return the enqueued trials that can never run, each with the reason."""
        rejected, self._rejected = self._rejected, []
        return rejected

    def plan_trials(self, limits: TrialLimits) -> TrialGroup | None:
        self.blocked_reason = None
        for trial, seconds, max_overhead in self._iter_priority_trials(limits):
            group = self._build_group(trial)
            if group and group.fits(seconds, limits):
                group.is_prunable = False
                is_enqueued = trial.state == WAITING
                return group if is_enqueued else self._add_variants(group, limits, max_overhead)
        over_budget, repeat, self.is_sampling = [], None, True
        for point in self._sampler.iter_proposals():
            # Resampling instead would favor shallow networks, and rarely helps on long streams.
            sizes = self._space.sizes if limits.screening_rows else self._space.widths
            group = self._shrink_to_fit(point, sizes, limits.target_seconds, limits)
            if group is None or make_point_key(group.point) in self._excluded_points:
                continue
            if self._store.has_point(group.point, limits.screening_rows):
                repeat = group if group.fits(limits.max_seconds, limits) else repeat
            elif group.fits(limits.target_seconds, limits):
                return self._add_variants(group, limits, MAX_VARIANT_OVERHEAD)
            else:
                over_budget.append(group)
        cheapest = min(
            over_budget, key=lambda p: (not p.fits(inf, limits), p.resources.seconds), default=None
        )
        if cheapest and cheapest.fits(limits.max_seconds, limits):
            return cheapest
        if repeat and limits.trials < inf:  # The space is exhausted, but `trials` is not.
            return replace(repeat, is_repeat=True)
        self.blocked_reason = _explain_infeasibility(cheapest, limits)
        return None

    def _iter_priority_trials(self, limits: TrialLimits) -> Iterator[tuple[Trial, float, float]]:
        """Yield promoted trials, the defaults, enqueued and lost trials, then the portfolio.

        Each item is (trial, max_seconds, max_overhead of its variants).
        """
        is_new = partial(self._is_new, rung_size=limits.screening_rows)
        max_overhead = MAX_PORTFOLIO_OVERHEAD if self._space.portfolio else MAX_VARIANT_OVERHEAD
        promoted = select_promoted_trials(self._store, limits.screening_rows)
        for point in filter(is_new, (trial.point for trial in promoted)):
            if self._space.pad_point(point) is not None:
                yield Trial(point), limits.max_seconds, MAX_VARIANT_OVERHEAD
        defaults = self._space.to_point(self._space.defaults)
        if is_new(defaults):
            yield Trial(defaults), limits.defaults_seconds, max_overhead
        if self._space.widths or is_new(defaults):
            yield from self._iter_shrunk_trials(
                defaults, limits.target_seconds, limits, max_overhead
            )
        for trial in [trial for trial in self._store.open.values() if trial.state == WAITING]:
            try:
                point = complete_enqueued_point(self._space, trial.point)
                yield replace(trial, point=point), limits.max_seconds, 0
            except InputError as error:
                self._rejected.append((trial, f"It cannot run as it was enqueued. {error}"))
        while self._retries:
            trial = self._retries.popleft()
            if not self._store.has_point(trial.point, limits.screening_rows):
                yield trial, limits.max_seconds, max_overhead
        for point in filter(is_new, map(self._space.to_point, self._space.portfolio)):
            yield Trial(point), limits.defaults_seconds, max_overhead
            yield from self._iter_shrunk_trials(
                point, limits.defaults_seconds, limits, max_overhead
            )

    def _iter_shrunk_trials(
        self, point: Point, seconds: float, limits: TrialLimits, max_overhead: float
    ) -> Iterator[tuple[Trial, float, float]]:
        """In a new study, yield once a copy of `point` shrunk to fit `seconds`."""
        if self._is_new_study and make_point_key(point) not in self._shrunk_points:
            self._shrunk_points.add(make_point_key(point))
            shrunk = self._shrink_to_fit(point, self._space.sizes, seconds, limits)
            if shrunk and self._is_new(shrunk.point, limits.screening_rows):
                max_seconds = limits.max_seconds if limits.screening_rows else seconds
                yield shrunk.trials[0], max_seconds, max_overhead

    def _is_new(self, point: Point, rung_size: int | None) -> bool:
        return not (
            self._store.has_point(point, rung_size)
            or make_point_key(point) in self._excluded_points
        )

    def _build_group(self, trial: Trial) -> TrialGroup | None:
        params = self._space.to_params(trial.point)
        try:
            resources = self._cost_model(params)
            return TrialGroup(
                [trial], params, resources, is_defaults=params == self._space.defaults
            )
        except InputError:  # An invalid combination of values.
            return None

    def _shrink_to_fit(
        self, point: Point, sizes: Collection[str], seconds: float, limits: TrialLimits
    ) -> TrialGroup | None:
        """Reduce the dimensions `sizes` until the trial fits or they reach their lower bounds."""
        group = None
        for candidate in self._space.iter_smaller_points(point, sizes):
            group = self._build_group(Trial(candidate))
            if group is None or group.fits(seconds, limits):
                break
        return group

    def _add_variants(
        self, group: TrialGroup, limits: TrialLimits, max_overhead: float
    ) -> TrialGroup:
        """Add the nearest variants that raise the pass's cost by at most `max_overhead`."""
        base_cost = self._cost_model.estimate_resources(group.params)
        # Leave most of a small budget of trials to the other parameters.
        max_trials = (
            min(MAX_VARIANTS, limits.trials / MAX_VARIANTS) if self._can_share_passes else 1
        )
        for variant in self._find_nearest_variants(group.point):
            if len(group.trials) >= max_trials:
                break
            shared_cost = self._cost_model.estimate_resources(
                group.params, None, [*group.variants, variant]
            )
            is_cheap = shared_cost.seconds <= (1 + max_overhead) * base_cost.seconds
            if is_cheap and shared_cost.memory < MAX_SHARED_PASS_BYTES:
                group.trials.append(Trial(group.point | variant))
                group.resources = group.resources._replace(memory=shared_cost.memory)
        return group

    def _find_nearest_variants(self, point: Point) -> list[Params]:
        """Return other values of the parameters that can share a pass, the nearest first."""
        options = {}
        for name, grid in self._space.model.variants.items():
            if distribution := self._space.distributions.get(name):
                values = (
                    v
                    for v in getattr(distribution, "choices", grid)
                    if is_in_distribution(distribution, v)
                )
                options[name] = dict.fromkeys([point[name], *values])
        _, *others = (
            dict(zip(options, values, strict=True)) for values in product(*options.values())
        )
        others.sort(key=lambda other: sum(abs(log(other[name] / point[name])) for name in other))
        return others[:MAX_VARIANT_CANDIDATES]


def _explain_infeasibility(cheapest: TrialGroup | None, limits: TrialLimits) -> Failure:
    if cheapest is None:
        return Failure("Every point of its space has been tried.")
    if cheapest.resources.memory > limits.memory:
        return Failure(
            f"A trial needs about {cheapest.resources.memory / 1e9:.1f} GB, and the largest node "
            f"has {max(0, limits.memory) / 1e9:.1f} GB. Search smaller models, or add a node."
        )
    return Failure(
        f"Its quickest trial would take about {cheapest.resources.seconds:.3g} s, and "
        f"{max(0, limits.max_seconds):.3g} s are allowed. ",
        t"Raise {Option('timeout')} or {Option('trial_timeout')}.",
    )
