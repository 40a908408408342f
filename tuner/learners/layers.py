"""The `layers` parameter: the widths of the hidden layers, such as 1000x500."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from tuner.learners.settings import DataShape, SearchSpaceEntries, make_log_range

MAX_LAYERS, MAX_WIDTH = 16, 20_000
AUTO = "auto"
_MIN_AUTO_UNITS = 4


def parse_layers(layers: str, shape: DataShape | None = None) -> tuple[int, ...]:
    """Return the layer widths. `auto` derives one layer from the data's `shape`.

    >>> parse_layers("1000x500"), parse_layers("auto", DataShape(20, 20, 10))
    ((1000, 500), (15,))
    """
    if layers == AUTO and shape:
        return (max(_MIN_AUTO_UNITS, (shape.features + max(2, shape.classes)) // 2),)
    return tuple(int(units) for units in layers.split("x"))


def format_layers(widths: Any) -> str:
    return "x".join(map(str, widths))


def get_tabular_layer_ranges(shape: DataShape) -> SearchSpaceEntries:
    """Return the search ranges of depth and width for a table of this `shape`."""
    return {
        "depth": {"high": 2},
        "width": make_log_range(8, min(2000, max(128, 8 * shape.features))),
    }


def _normalize_layers(layers: Any) -> str:
    text = format_layers(layers) if isinstance(layers, list | tuple) else str(layers)
    return text.lower().replace("×", "x").replace(" ", "")


def _validate_layers(layers: str) -> str:
    if not re.fullmatch(r"[1-9]\d{0,8}(x[1-9]\d{0,8})*", layers):
        raise ValueError("write each layer's width, as in 1000x500")
    widths = parse_layers(layers)
    if len(widths) > MAX_LAYERS or max(widths) > MAX_WIDTH:
        raise ValueError(f"use at most {MAX_LAYERS} layers of at most {MAX_WIDTH} units")
    return layers


# Marks the parameters that are searched as a depth and a width for each layer.
LAYERS_VALIDATOR = BeforeValidator(_normalize_layers)
Layers = Annotated[str, LAYERS_VALIDATOR, AfterValidator(_validate_layers)]
LayersOrAuto = Annotated[
    str,
    LAYERS_VALIDATOR,
    AfterValidator(lambda layers: layers if layers == AUTO else _validate_layers(layers)),
]
