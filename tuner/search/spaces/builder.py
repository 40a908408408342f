"""Building a search space from the built-in ranges, the space file and the fixed values."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from pydantic import FiniteFloat, PositiveFloat

from tuner.core.errors import InputError, make_unknown_name_error
from tuner.estimators.documents import validate_values
from tuner.estimators.model_spec import ModelSpec
from tuner.evaluation.problem import Problem
from tuner.learners.layers import MAX_LAYERS, format_layers, parse_layers
from tuner.learners.parameters import Parameter
from tuner.learners.settings import DataProfile, Params, SearchSpaceEntries
from tuner.search.spaces.file import SpaceFile
from tuner.search.spaces.space import SearchSpace, is_in_distribution
from tuner.storage.points import as_choice, format_depth_name, format_width_name

_KEYS = ("low", "high", "log", "step", "choices", "default", "depth", "width")
_STEP = Parameter("step", int, 1)
# With `window=1` this model repeats the last label. That baseline is hard to match otherwise once
# the runs of equal labels average this many rows.
_LAST_LABEL_MODEL, _MIN_LONG_RUN_ROWS = "online-knn", 20


@dataclass(frozen=True)
class _Range:
    low: FiniteFloat
    high: FiniteFloat
    log: bool = False
    step: PositiveFloat | None = None


def build_spaces(
    problem: Problem, models: list[ModelSpec], file: SpaceFile, fixed: Params
) -> list[SearchSpace]:
    validate_param_names([*file.params, *fixed], models)
    return [_build_space(problem, model, file, fixed) for model in models]


def validate_param_names(names: Iterable[str], models: list[ModelSpec]) -> None:
    valid_names = dict.fromkeys(name for model in models for name in model.parameters)
    for name in names:
        if name not in valid_names:
            raise make_unknown_name_error("parameter", name, valid_names)


def _build_space(problem: Problem, model: ModelSpec, file: SpaceFile, fixed: Params) -> SearchSpace:
    user_entries = file.get_entries(model)
    fixed_params = model.validate_params(
        {name: fixed[name] for name in fixed if name in model.parameters}
    )
    model.validate_task(problem.stream.task, fixed_params)
    scale = _merge_entries([*user_entries, fixed_params]).get("scale")
    defaults = problem.get_defaults(model, None if isinstance(scale, dict) else scale)
    profile = problem.get_profile(defaults["scale"])
    ranges, portfolio = model.get_ranges(profile), model.get_portfolio(profile)
    if model.name == _LAST_LABEL_MODEL and _has_long_label_runs(problem):
        ranges, portfolio = [*ranges, {"window": {"low": 1}}], [{"window": 1}, *portfolio]
    entries = _merge_entries([*ranges, *user_entries])

    distributions: dict[str, BaseDistribution] = {}
    searched = set()
    for name, parameter in model.parameters.items():
        entry = entries.get(name)
        if name in fixed_params:
            defaults[name] = fixed_params[name]
        elif isinstance(entry, dict):
            try:
                dimensions, default = _parse_entry(parameter, entry, defaults, problem)
            except ValueError as error:
                raise InputError(t"Cannot search {name} as {entry}. {error}") from None
            distributions |= dimensions
            searched |= {name} if dimensions else set()
            defaults[name] = default
        elif entry is not None:
            defaults[name] = parameter.validate(entry)
    constant = {name: value for name, value in defaults.items() if name not in searched}
    given = frozenset(
        _merge_entries([*user_entries, fixed_params]).keys() & model.parameters.keys()
    )
    space = SearchSpace(model, distributions, constant, defaults, given=given)
    return prepend_to_portfolio(space, portfolio)


def _has_long_label_runs(problem: Problem) -> bool:
    y = problem.stream.y[: problem.searched.stop]
    return _MIN_LONG_RUN_ROWS * int(np.count_nonzero(np.diff(y))) <= len(y)


def prepend_to_portfolio(space: SearchSpace, changes: Iterable[Params]) -> SearchSpace:
    """Prepend `changes`, applied to the defaults and clipped to the ranges, to the portfolio."""
    portfolio: list[Params] = []
    for params in [*(_clip_params(space, change) for change in changes), *space.portfolio]:
        if params and params not in portfolio:
            portfolio.append(params)
    return replace(space, portfolio=portfolio)


def _clip_params(space: SearchSpace, params: Params) -> Params | None:
    point = space.to_point(space.defaults) | space.to_point(space.defaults | params)
    clipped = {
        k: clip_to_distribution(distribution, point[k])
        for k, distribution in space.distributions.items()
        if k in point
    }
    padded = space.pad_point(clipped)
    return None if padded is None else space.to_params(padded)


def _merge_entries(layers: list[SearchSpaceEntries]) -> SearchSpaceEntries:
    """A full range or list of choices replaces an earlier one; a partial one amends it."""
    merged: SearchSpaceEntries = {}
    for entries in layers:
        for name, entry in entries.items():
            earlier = merged.get(name)
            amends = isinstance(entry, dict) and isinstance(earlier, dict)
            amends = amends and not ("choices" in entry or {"low", "high"} <= entry.keys())
            merged[name] = _merge_entries([earlier, entry]) if amends else entry  # type: ignore[list-item]
    return merged


def _parse_entry(
    parameter: Parameter, entry: dict[str, Any], defaults: Params, problem: Problem
) -> tuple[dict[str, BaseDistribution], Any]:
    """Return an entry's distributions, and its default clipped to them."""
    name, range_entry = parameter.name, dict(entry)
    for key in range_entry.keys() - set(_KEYS):
        raise make_unknown_name_error("key", key, _KEYS)
    explicit_default = range_entry.pop("default", None)
    default = (
        defaults.get(name, parameter.default)
        if explicit_default is None
        else parameter.validate(explicit_default)
    )
    if not range_entry:
        return {}, default
    if parameter.is_layers and "choices" not in range_entry:
        dimensions, clipped_default = _parse_layers_entry(
            parameter, range_entry, default, problem.get_profile(defaults["scale"])
        )
    else:
        dimensions = {name: _parse_distribution(parameter, range_entry)}
        clipped_default = clip_to_distribution(dimensions[name], default)
        if isinstance(dimensions[name], CategoricalDistribution):
            choices = map(parameter.validate, range_entry["choices"])
            clipped_default = next(
                choice for choice in choices if as_choice(choice) == clipped_default
            )
    if explicit_default is not None and clipped_default != default:
        raise InputError(f"The default {explicit_default} lies outside it. Move it inside.")
    return dimensions, clipped_default


def _parse_layers_entry(
    parameter: Parameter, entry: dict[str, Any], default: str, profile: DataProfile
) -> tuple[dict[str, BaseDistribution], str]:
    if entry.keys() != {"depth", "width"}:
        raise InputError(
            "Write { depth = { low = 1, high = 3 }, width = { low = 32, high = 500 } }, "
            'or { choices = ["300", "300x200"] }.'
        )
    depth, width = (
        _parse_distribution(
            Parameter(key, int, 1),
            entry[key] if isinstance(entry[key], dict) else {"low": entry[key], "high": entry[key]},
        )
        for key in ("depth", "width")
    )
    max_depth = clip_to_distribution(depth, MAX_LAYERS + 1)
    for extreme in (0, 10**9):
        parameter.validate(
            [clip_to_distribution(width, extreme)]
            * min(MAX_LAYERS + 1, clip_to_distribution(depth, extreme))
        )
    widths = parse_layers(default, profile.shape)
    widths = (widths + widths[-1:] * MAX_LAYERS)[: clip_to_distribution(depth, len(widths))]
    dimensions = {format_depth_name(parameter.name): depth}
    dimensions |= {format_width_name(parameter.name, i + 1): width for i in range(max_depth)}
    return dimensions, format_layers(clip_to_distribution(width, units) for units in widths)


def _parse_distribution(parameter: Parameter, entry: dict[str, Any]) -> BaseDistribution:
    if "choices" in entry:
        if len(entry) > 1 or not isinstance(entry["choices"], list) or not entry["choices"]:
            raise InputError("Give a list of choices, and no range beside it.")
        choices = (as_choice(parameter.validate(choice)) for choice in entry["choices"])
        return CategoricalDistribution(list(dict.fromkeys(choices)))
    if not {"low", "high"} <= entry.keys() <= {"low", "high", "log", "step"}:
        raise InputError("Give low and high, or a list of choices.")
    if parameter.type not in (int, float, Any):
        raise InputError("It is not a number. Give a list of choices.")
    bounds = validate_values(_Range, entry)
    low, high = parameter.validate(entry["low"]), parameter.validate(entry["high"])
    if bounds.low > bounds.high:
        raise InputError("Its low is above its high. Swap them.")
    if bounds.log and bounds.low <= 0:
        raise InputError("A log range must start above 0.")
    is_integer = all(isinstance(number, int) for number in entry.values())
    if parameter.type is int or (is_integer and not isinstance(parameter.default, float)):
        return IntDistribution(low, high, bounds.log, _STEP.validate(bounds.step or 1))
    return FloatDistribution(bounds.low, bounds.high, bounds.log, bounds.step)


def clip_to_distribution(distribution: Any, value: Any) -> Any:
    if is_in_distribution(distribution, as_choice(value)):
        return as_choice(value)
    is_number = isinstance(value, int | float)
    if isinstance(distribution, CategoricalDistribution):
        numbers = [choice for choice in distribution.choices if isinstance(choice, int | float)]
        if is_number and numbers:
            return min(numbers, key=lambda choice: abs(choice - value))
        return distribution.choices[0]
    low, high, step = distribution.low, distribution.high, distribution.step
    value = min(max(value if is_number else (low + high) / 2, low), high)
    return low + round((value - low) / step) * step if step else value
