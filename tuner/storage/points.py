"""Parameters as Optuna stores them.

Samplers and plots see a *point*, in which a list of layers is a depth and a width for each layer.
"""

import json
import re
from collections.abc import Container, Iterable
from typing import Any

from tuner.learners.layers import format_layers
from tuner.learners.settings import Params

Point = dict[str, Any]

_WIDTH = re.compile(r"(.+)_width_\d+")


def format_depth_name(parameter: str) -> str:
    return f"{parameter}_depth"


def format_width_name(parameter: str, layer: int) -> str:
    return f"{parameter}_width_{layer}"


def get_parameter_name(dimension: str, among: Container[str] = ()) -> str:
    """
    >>> get_parameter_name("layers_width_2"), get_parameter_name("max_depth", among=["max_depth"])
    ('layers', 'max_depth')
    """
    return dimension if dimension in among else re.sub(r"_(depth|width_\d+)$", "", dimension)


def find_width_dimensions(dimensions: Iterable[str]) -> dict[str, str]:
    """Return the dimensions that are a layer's width, each with the name of its parameter."""
    names = list(dimensions)
    matches = filter(None, map(_WIDTH.fullmatch, names))
    return {match[0]: match[1] for match in matches if format_depth_name(match[1]) in names}


def as_choice(value: Any) -> Any:
    """Optuna stores only scalars, so a list among the choices is kept as JSON text."""
    return json.dumps(value) if isinstance(value, list | dict) else value


def point_to_params(point: Point, fixed: Params) -> Params:
    """
    >>> point_to_params({"layers_depth": 1, "layers_width_1": 50, "layers_width_2": 9}, {"ems": 5})
    {'ems': 5, 'layers': '50'}
    """
    params, widths = dict(fixed), find_width_dimensions(point)
    depths = {format_depth_name(parameter): parameter for parameter in widths.values()}
    for name, value in point.items():
        if parameter := depths.get(name):
            layers = (point[format_width_name(parameter, i + 1)] for i in range(value))
            params[parameter] = format_layers(layers)
        elif name not in widths:
            is_json = isinstance(value, str) and value.startswith(("[", "{"))
            params[name] = json.loads(value) if is_json else value
    return params
