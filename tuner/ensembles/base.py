"""The interface between ensemble methods and the pipeline that runs them."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from annotated_types import Ge, Le, doc

from tuner.core.arrays import Codes
from tuner.core.stages import Stage
from tuner.core.state import (
    Range,
    stateful,
)
from tuner.learners.base import Context, LearnerSettings
from tuner.learners.settings import (
    DataProfile,
    DataShape,
    Params,
    SearchSpaceEntries,
    Settings,
    make_log_range,
)

MAX_WINDOW_ROWS = 1_000_000
BatchSize = Annotated[
    int, Ge(1), Le(MAX_WINDOW_ROWS), doc("Rows predicted before the model learns from them.")
]
# The Python overhead of one batch, on the reference core.
BATCH_OVERHEAD_SECONDS = 8e-6
# The batch size is limited so that a stream has at least this many batches.
MIN_BATCH_COUNT = 20


class ResourceEstimate(NamedTuple):
    """The estimated resources of one pass over a stream."""

    seconds: float
    memory: float  # Bytes.


class Votes(NamedTuple):
    """A method's predicted classes, (n_variants, n_rows), and its uncalibrated float32 scores.

    The scores have shape (n_variants, n_rows, n_classes). They may have no columns unless the
    context requests probabilities. Under regression the only score is the predicted value, and the
    class is 0 or NO_PREDICTION.
    """

    classes: Codes
    scores: Any


@stateful(None)
class Method(Stage[Votes]):
    """A stream model on encoded rows, which learns complete batches.

    It may run several variants that share computation. Each predicts exactly as it would alone.
    """

    batch_size: Annotated[int, Range(1, MAX_WINDOW_ROWS + 1)]
    n_variants: Annotated[int, Range(1, 2**16)]

    def get_member_ids(self) -> list[int]:
        """Identify the first variant's members, each by the row count at its creation."""
        return []


class MethodSettings(Settings, ABC):
    """The parameters of a method."""

    probe = {"batch_size": 40, "window": 200}

    batch_size: int

    @classmethod
    def defaults(cls, profile: DataProfile, learner: type[LearnerSettings]) -> Params:
        """Return the data-dependent defaults."""
        return cls().clip_to_stream(profile)

    @classmethod
    def ranges(cls, profile: DataProfile, learner: type[LearnerSettings]) -> SearchSpaceEntries:
        """Return the data-dependent search ranges, which override the space file."""
        if profile.is_images:
            return {}
        return {
            "batch_size": make_log_range(1, min(500, max(2, profile.rows // MIN_BATCH_COUNT))),
            "window": make_log_range(min(8, profile.rows), min(10_000, profile.rows)),
        }

    @classmethod
    def get_unused_params(cls, learner: type[LearnerSettings]) -> Collection[str]:
        """Return the names of the parameters that have no effect with `learner`."""
        return ()

    @classmethod
    def get_shared_variants(cls, learner: type[LearnerSettings]) -> Mapping[str, Sequence[int]]:
        """Return the `variants` that can share a pass with `learner`."""
        return cls.variants

    def clip_to_stream(self, profile: DataProfile) -> Params:
        """Return `batch_size` and `window`, reduced to suit the stream's length."""
        values = vars(self)
        limits = {"batch_size": max(1, profile.rows // MIN_BATCH_COUNT), "window": profile.rows}
        return {name: min(values[name], limits[name]) for name in values.keys() & limits}

    def validate_params(self) -> None:
        """Raise InputError for values that are valid alone but not in combination."""

    @abstractmethod
    def build_method(
        self, learner: LearnerSettings, context: Context, variants: Sequence[Params] = ()
    ) -> Method:
        """Return a new, untrained model."""

    @abstractmethod
    def estimate_resources(
        self,
        learner: LearnerSettings,
        shape: DataShape,
        n_rows: int,
        variants: Sequence[Params] = (),
    ) -> ResourceEstimate:
        """Estimate a pass over `n_rows` rows on the reference core."""
