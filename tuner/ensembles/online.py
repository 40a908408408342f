"""The online method: a single learner that is updated with each row."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge, Le, doc

from tuner.core.arrays import NO_PREDICTION
from tuner.core.stages import EventBatch, Stage
from tuner.core.state import (
    stateful,
)
from tuner.ensembles.base import (
    MAX_WINDOW_ROWS,
    BatchSize,
    Method,
    MethodSettings,
    ResourceEstimate,
    Votes,
)
from tuner.ensembles.dwm import MAX_PERIOD, DWMSettings
from tuner.ensembles.forgetting import GradualForgettingSettings
from tuner.kernels.compilation import compiled
from tuner.learners.base import Context, LearnerSettings
from tuner.learners.settings import DataProfile, DataShape, Params, SearchSpaceEntries


@dataclass(eq=False, repr=False)
class OnlineSettings(MethodSettings):
    """A single learner that learns each row as it arrives, with its own forgetting mechanism."""

    name = "online"
    description = "Row by row"
    display_name = "One model learns from each row as its label arrives."

    batch_size: BatchSize = 1
    window: Annotated[
        int, Ge(1), Le(MAX_WINDOW_ROWS), doc("The size of the learner's sliding window.")
    ] = 1000

    @classmethod
    def defaults(cls, profile: DataProfile, learner: type[LearnerSettings]) -> Params:
        if learner.has_online_stage():
            return super().defaults(profile, learner)
        return GradualForgettingSettings().clip_to_stream(profile)

    @classmethod
    def ranges(cls, profile: DataProfile, learner: type[LearnerSettings]) -> SearchSpaceEntries:
        ranges = super().ranges(profile, learner)
        return ranges | {"batch_size": 1} if learner.has_online_stage() else ranges

    @classmethod
    def get_unused_params(cls, learner: type[LearnerSettings]) -> Collection[str]:
        has_window = not learner.is_incremental() and "window" not in learner.get_unused_params(
            cls.name
        )
        return () if has_window else ("window",)

    @classmethod
    def get_shared_variants(cls, learner: type[LearnerSettings]) -> Mapping[str, Sequence[int]]:
        return learner.variants

    def build_method(
        self, learner: LearnerSettings, context: Context, variants: Sequence[Params] = ()
    ) -> Method:
        if stage := learner.build_online_stage(replace(context, window=self.window), variants):
            return OnlineMethod(stage, self.batch_size, 1 + len(variants), context.is_regression)
        return self._get_fallback_settings(learner).build_method(learner, context)

    def estimate_resources(
        self,
        learner: LearnerSettings,
        shape: DataShape,
        n_rows: int,
        variants: Sequence[Params] = (),
    ) -> ResourceEstimate:
        if cost := learner.estimate_online_cost(shape, min(self.window, n_rows), variants):
            return ResourceEstimate(n_rows * cost[0], cost[1])
        return self._get_fallback_settings(learner).estimate_resources(learner, shape, n_rows)

    def _get_fallback_settings(self, learner: LearnerSettings) -> MethodSettings:
        """Run a learner without an online stage as one expert, incremental or refitted."""
        if learner.is_incremental():
            return DWMSettings(self.batch_size, period=MAX_PERIOD, max_experts=1)
        return GradualForgettingSettings(self.batch_size, max(self.window, self.batch_size), 0.0)


@stateful("online")
class OnlineMethod(Method):
    """Wraps a learner's online stage, and predicts its value or its class of highest score."""

    _stage: Stage[Any]
    _is_regression: bool

    def __init__(
        self, stage: Stage[Any], batch_size: int, n_variants: int, is_regression: bool
    ) -> None:
        self.batch_size, self.n_variants = batch_size, n_variants
        self._stage, self._is_regression = stage, is_regression

    def predict_and_update(self, events: EventBatch, n_classes: int) -> Votes:
        scores = self._stage.predict_and_update(events, n_classes)
        find_classes = _mark_missing_values if self._is_regression else _argmax_classes
        return Votes(find_classes(scores), scores)


@compiled()
def _mark_missing_values(scores: Any) -> Any:
    """Return class 0 for each finite value. Set the others to 0, with NO_PREDICTION."""
    classes = np.zeros(scores.shape[:2], np.int32)
    for variant in range(scores.shape[0]):
        for row in range(scores.shape[1]):
            if not np.isfinite(scores[variant, row, 0]):
                classes[variant, row], scores[variant, row, 0] = NO_PREDICTION, 0
    return classes


@compiled()
def _argmax_classes(scores: Any) -> Any:
    """Return the argmax over the last axis, or NO_PREDICTION where all scores are zero."""
    classes = np.full(scores.shape[:2], NO_PREDICTION, np.int32)
    for variant in range(scores.shape[0]):
        for row in range(scores.shape[1]):
            max_score = 0.0
            for label in range(scores.shape[2]):
                if scores[variant, row, label] > max_score:
                    classes[variant, row], max_score = label, scores[variant, row, label]
    return classes
