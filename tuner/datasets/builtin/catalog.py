"""The built-in streams, by name."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tuner.core.errors import make_unknown_name_error
from tuner.datasets.builtin.generated import (
    generate_hyperplane,
    generate_sea_concepts,
    generate_stagger,
)
from tuner.datasets.builtin.mnist import (
    CONSECUTIVE_DIGITS,
    MIXED_DIGITS,
    Grouping,
    build_drifting_mnist,
    build_stationary_mnist,
)
from tuner.datasets.builtin.norb import build_drifting_norb
from tuner.datasets.stream import Stream


class _Entry(NamedTuple):
    build: Callable[[int], Stream]
    description: str


def _format_grouping(grouping: Grouping) -> str:
    return ", ".join("".join(map(str, digits)) for digits in grouping)


_DRIFT_DESCRIPTIONS = {
    "abrupt": "change at once",
    "recurring": "come back",
    "gradual": "fade into each other",
}

_ENTRIES = {
    **{
        f"mnist-{schedule}{suffix}": _Entry(
            partial(build_drifting_mnist, schedule, grouping),
            f"Even or odd digit; groups {_format_grouping(grouping)} {drift}",
        )
        for suffix, grouping in (("", CONSECUTIVE_DIGITS), ("-2", MIXED_DIGITS))
        for schedule, drift in _DRIFT_DESCRIPTIONS.items()
    },
    **{
        f"norb-{schedule}": _Entry(
            partial(build_drifting_norb, schedule),
            f"Five kinds of toy; six viewpoints {drift} (132 MB download)",
        )
        for schedule, drift in _DRIFT_DESCRIPTIONS.items()
    },
    "sea-concepts": _Entry(
        generate_sea_concepts, "A sum against a threshold that jumps; 10% label noise"
    ),
    "stagger": _Entry(generate_stagger, "Size, colour and shape under three rules in turn"),
    "hyperplane": _Entry(
        generate_hyperplane, "Ten uniform features against a slowly turning plane"
    ),
    "mnist": _Entry(build_stationary_mnist, "The ten digits without drift, and 10,000 test images"),
}

STREAMS: dict[str, str] = {name: entry.description for name, entry in _ENTRIES.items()}
DRIFTING_IMAGES = [name for name in STREAMS if name.startswith(("mnist-", "norb-"))]
STATIONARY_IMAGES = ["mnist"]


def load_builtin_stream(name: str, replicate: int = 0) -> Stream:
    """Return one replicate of a built-in stream.

    >>> load_builtin_stream("sea-concepts").changes
    (12500, 25000, 37500)
    """
    if name not in _ENTRIES:
        raise make_unknown_name_error("stream", name, STREAMS)
    return replace(_ENTRIES[name].build(replicate), name=name, replicate=int(replicate))
