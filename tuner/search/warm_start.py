"""Warm-starting a search from the best trials of earlier studies."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from tuner.estimators.configuration import Configuration
from tuner.estimators.model_spec import BLEND, BlendSpec, ModelSpec, get_members
from tuner.learners.settings import Params
from tuner.search.spaces.builder import prepend_to_portfolio
from tuner.search.spaces.space import SearchSpace
from tuner.storage.studies import Study
from tuner.storage.trials import Trial

# More would mostly repeat the winner's neighborhood, which the sampler soon explores anyway.
N_LEADERS_PER_STUDY = 2


@dataclass(frozen=True)
class WarmStart:
    # The configuration presumed to be in production.
    winner: Configuration | None = None
    # For each model, the parameters to try first, in that order.
    leaders: dict[ModelSpec, list[Params]] = field(default_factory=dict)

    @classmethod
    def from_configurations(cls, best_first: Sequence[Configuration]) -> Self:
        leaders: dict[ModelSpec, list[Params]] = {}
        for configuration in best_first:
            for model, params in [
                (configuration.model, configuration.params),
                *_list_members(configuration),
            ]:
                leaders.setdefault(model, []).append(params)
        return cls(best_first[0] if best_first else None, leaders)

    @classmethod
    def from_studies(cls, studies: Sequence[Study], estimator: str | None) -> Self:
        """Skip studies of an external estimator other than `estimator`."""
        usable = [s for s in studies if s.trials.best and s.settings.estimator in (None, estimator)]
        # Scores are comparable only within a protocol, so the latest study's ranks first.
        latest_protocol = (
            max(usable, key=lambda study: study.id).settings.protocol if usable else None
        )
        usable.sort(
            key=lambda study: (study.settings.protocol != latest_protocol, -study.best_signed_score)
        )
        return cls.from_configurations(
            [
                study.build_configuration(trial, estimator)
                for study in usable
                for trial in _select_top_trials(study)
            ]
        )

    @property
    def winning_models(self) -> list[ModelSpec]:
        """The winner's model, after those of its members."""
        if self.winner is None:
            return []
        return [*dict.fromkeys(model for model, _ in _list_members(self.winner)), self.winner.model]

    def seed_space(self, space: SearchSpace) -> SearchSpace:
        return prepend_to_portfolio(space, self.leaders.get(space.model, ()))


def _list_members(configuration: Configuration) -> list[tuple[ModelSpec, Params]]:
    model, params = configuration.model, configuration.params
    if not (isinstance(model, BlendSpec) and "members" in params):
        return []
    scale = {"scale": params["scale"]} if "scale" in params else {}
    return [(member, member_params | scale) for member, member_params in get_members(params)]


def _select_top_trials(study: Study) -> list[Trial]:
    """Return the best trials, counting those of a shared pass once."""
    passes: dict[float, Trial] = {}
    for trial in study.get_complete_trials():
        passes.setdefault(trial.seconds, trial)
    return list(passes.values())[: 1 if study.settings.model == BLEND else N_LEADERS_PER_STUDY]
