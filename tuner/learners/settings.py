"""The base class of the learners' and methods' parameters, and the data profile that they use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from tuner.core.arrays import Loss
from tuner.features.layout import FeatureBlock

Params = dict[str, Any]
# A search space: for each parameter, a fixed value or a table such as { low = 1, high = 5 }.
SearchSpaceEntries = dict[str, Any]


class DataShape(NamedTuple):
    """The dimensions of the data that determine a model's cost."""

    features: int
    nonzeros: float  # Mean per row.
    classes: int


@dataclass(frozen=True)
class DataProfile:
    """Summary statistics of the warm-up and search rows."""

    name: str
    is_images: bool
    rows: int
    shape: DataShape
    # The typical squared distance of an encoded row from the center.
    spread: float
    warm_up_classes: int = 2
    # False for the built-in streams, whose rows are sampled independently.
    has_history: bool = False
    # The typical label delay, in rows.
    label_delay: int = 0
    # The optional feature blocks. `shape` and `spread` include those enabled by default.
    derived: tuple[FeatureBlock, ...] = ()
    loss: Loss = "log"
    # Under regression: the defaults of the parameters that transform the target.
    target_defaults: Params = field(default_factory=dict, hash=False)

    @property
    def is_regression(self) -> bool:
        return self.loss != "log"

    @property
    def n_hashed(self) -> int:
        return sum(block.stop - block.start for block in self.derived if block.is_hashed)


@dataclass(frozen=True)
class LegacyDefault:
    """Annotates a parameter with the value that configurations older than it imply."""

    value: Any


class Settings:
    """A dataclass of parameters. Each field's annotation gives its constraints and its `doc`.

    The field defaults and the ranges in the space file are tuned for the built-in image streams.
    """

    name: ClassVar[str]
    description: ClassVar[str]
    # The report's nontechnical summary: a sentence for a method, a noun phrase for a learner.
    display_name: ClassVar[str] = ""
    # By default `search_spaces/NAME.toml`, if there is one.
    space_file: ClassVar[Path | None] = None
    # Parameter overrides (upper bounds, for numbers) that keep a timing run short.
    probe: ClassVar[Mapping[str, Any]] = {}
    # Parameters whose values can share one pass over a stream, with the values to evaluate.
    variants: ClassVar[Mapping[str, Sequence[int]]] = {}
    # Integer parameters that a search may scale down together to fit a trial's time limit.
    sizes: ClassVar[Sequence[str]] = ()


def make_log_range(low: float, high: float) -> SearchSpaceEntries:
    return {"low": low, "high": high, "log": True}


def round_to_two_digits(value: float) -> float:
    return float(f"{value:.2g}")
