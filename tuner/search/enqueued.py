"""Trials enqueued with Optuna's `enqueue_trial`."""

from copy import copy
from typing import Any

from optuna.distributions import CategoricalDistribution

from tuner.core.errors import InputError
from tuner.learners.layers import MAX_LAYERS, format_layers
from tuner.search.spaces.space import SearchSpace, is_in_distribution
from tuner.storage.points import (
    Point,
    as_choice,
    format_depth_name,
    format_width_name,
    point_to_params,
)
from tuner.storage.trial_rows import Distributions


def complete_enqueued_point(space: SearchSpace, enqueued: Point) -> Point:
    """Fill in `enqueued` with the defaults, or raise an InputError if it is invalid.

    It may hold parameters, as tuner's `best_params` does, or dimensions, as Optuna's does.
    """
    defaults, values = space.to_point(space.defaults), dict(enqueued)
    for name in set(space.widths.values()):
        widths = {key: values.pop(key) for key in enqueued if space.widths.get(key) == name}
        depth = values.pop(format_depth_name(name), None)
        if name not in values:
            values[name] = _build_layers(
                name, defaults | widths, depth or defaults[format_depth_name(name)]
            )
    params = space.model.validate_params(point_to_params(values, space.defaults))
    for name, value in space.fixed.items():
        if params[name] != value:
            raise InputError(f"The study holds {name} fixed at {value}, not {params[name]}.")
    space.model.validate_combination(params)
    extra_params = {name: as_choice(params[name]) for name in params.keys() - space.defaults.keys()}
    return space.to_point(params) | extra_params


def widen_distributions(space: SearchSpace, point: Point) -> Distributions:
    """Widen the ranges to include `point`, omitting dimensions that Optuna could not store."""
    distributions = {}
    for name in space.distributions.keys() & point.keys():
        value, distribution = point[name], space.distributions[name]
        if not is_in_distribution(distribution, value):
            distribution = _widen_distribution(distribution, value)
        if is_in_distribution(distribution, value):
            distributions[name] = distribution
    return distributions


def _widen_distribution(distribution: Any, value: Any) -> Any:
    is_range = not isinstance(distribution, CategoricalDistribution)
    if not (is_range and isinstance(value, int | float)) or (distribution.log and value <= 0):
        return distribution
    widened = copy(distribution)
    widened.low, widened.high = min(widened.low, value), max(widened.high, value)
    widened.step = 1 if isinstance(widened.step, int) else None
    return widened


def _build_layers(name: str, dimensions: Point, depth: Any) -> str:
    """Return the layers as text. A layer without a width repeats the previous one."""
    if not isinstance(depth, int):
        raise InputError(f"{format_depth_name(name)}={depth!r} is not valid: use an integer.")
    widths = [dimensions[format_width_name(name, 1)]]
    for layer in range(2, min(depth, MAX_LAYERS + 1) + 1):
        widths.append(dimensions.get(format_width_name(name, layer), widths[-1]))
    return format_layers(widths)
