"""The search space of a study: distributions, fixed values and defaults."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from tuner.estimators.model_spec import ModelSpec
from tuner.learners.layers import parse_layers
from tuner.learners.settings import Params
from tuner.storage.points import (
    Point,
    as_choice,
    find_width_dimensions,
    format_depth_name,
    format_width_name,
    point_to_params,
)


def is_in_distribution(distribution: BaseDistribution, value: Any) -> bool:
    if isinstance(distribution, CategoricalDistribution):
        return value in distribution.choices
    assert isinstance(distribution, IntDistribution | FloatDistribution)
    if not (isinstance(value, int | float) and distribution.low <= value <= distribution.high):
        return False
    steps = (value - distribution.low) / distribution.step if distribution.step else 0.0
    return abs(steps - round(steps)) < 1e-8


@dataclass(frozen=True)
class SearchSpace:
    model: ModelSpec
    distributions: dict[str, BaseDistribution]
    fixed: Params
    # The defaults of the searched parameters, clipped to their ranges, and the fixed values.
    defaults: Params
    # Other complete parameters within the space, to be tried before any is sampled.
    portfolio: Sequence[Params] = ()
    # The parameters that the user has fixed or given a range.
    given: frozenset[str] = frozenset()

    @cached_property
    def widths(self) -> dict[str, str]:
        return find_width_dimensions(self.distributions)

    @property
    def sizes(self) -> list[str]:
        """The dimensions that scale a model's cost without changing its kind."""
        return [*self.widths, *self.model.learner.sizes]

    def to_params(self, point: Point) -> Params:
        return point_to_params(point, self.fixed)

    def to_point(self, params: Params) -> Point:
        """Return the searched part of `params`."""
        point = {name: as_choice(params[name]) for name in self.distributions if name in params}
        for name in params.keys() & self.widths.values():
            widths = parse_layers(params[name])
            point[format_depth_name(name)] = len(widths)
            point |= {
                format_width_name(name, layer): width for layer, width in enumerate(widths, 1)
            }
        return point

    def pad_point(self, point: Point) -> Point | None:
        """Return a value for every dimension, or None if the point lies outside the space.

        Absent layers repeat the last width, which gives samplers one fixed set of dimensions.
        """
        last_widths = {
            name: point.get(
                format_width_name(parameter, point.get(format_depth_name(parameter), 0))
            )
            for name, parameter in self.widths.items()
        }
        padded = {name: point.get(name, last_widths.get(name)) for name in self.distributions}
        is_in_space = all(
            is_in_distribution(self.distributions[name], value) for name, value in padded.items()
        )
        return padded if is_in_space else None

    def iter_smaller_points(self, point: Point, sizes: Collection[str]) -> Iterator[Point]:
        """Yield `point`, then copies with the dimensions `sizes` shrunk down to their bounds."""
        yield point
        lows = {
            name: distribution.low
            for name, distribution in self.distributions.items()
            if name in point and name in sizes
            if isinstance(distribution, IntDistribution) and distribution.step == 1
        }
        while any(point[name] > low for name, low in lows.items()):
            point = point | {name: max(low, int(0.85 * point[name])) for name, low in lows.items()}
            yield point

    def get_distribution_kinds(self) -> dict[str, Any]:
        """Return what Optuna forbids changing within a study: everything but the bounds."""
        return {
            name: get_distribution_kind(distribution)
            for name, distribution in self.distributions.items()
        }


def get_distribution_kind(distribution: Any) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return list(distribution.choices)
    numbers = "whole numbers" if isinstance(distribution, IntDistribution) else "numbers"
    return f"{numbers} on a {'log' if distribution.log else 'linear'} scale"
