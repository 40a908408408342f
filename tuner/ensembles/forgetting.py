"""Gradual Forgetting (Koychev, 2000)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge, Le, doc

from tuner.core.arrays import Floats, Matrix, iter_slices
from tuner.core.errors import InputError
from tuner.core.state import (
    Transient,
    stateful,
)
from tuner.ensembles.base import (
    BATCH_OVERHEAD_SECONDS,
    MAX_WINDOW_ROWS,
    BatchSize,
    Method,
    MethodSettings,
    ResourceEstimate,
    Votes,
)
from tuner.ensembles.batches import BatchMethod, Expert, RowOffsets, validate_experts
from tuner.ensembles.sample_weights import (
    WeightWindow,
    append_weights,
    get_latest_weights,
    take_weights,
)
from tuner.learners.base import Context, Learner, LearnerSettings, Targets
from tuner.learners.settings import DataShape, Params


@dataclass(eq=False, repr=False)
class GradualForgettingSettings(MethodSettings):
    """One expert, refitted on a sliding window with larger weights for newer rows."""

    name = "gf"
    description = "Gradual Forgetting"
    display_name = "It refits one model on the latest rows, and newer rows count for more."

    batch_size: BatchSize = 40
    window: Annotated[
        int, Ge(1), Le(MAX_WINDOW_ROWS), doc("The sliding window's size; at least batch_size.")
    ] = 1000
    forgetting: Annotated[
        float, Ge(0), Le(1), doc("Weights rise from 1 − this (oldest row) to 1 + this (newest).")
    ] = 0.5

    def validate_params(self) -> None:
        if self.window < self.batch_size:
            raise InputError(
                f"window={self.window} is below batch_size={self.batch_size}, so some rows would "
                f"never be learned. Use a window of at least {self.batch_size} or a smaller batch."
            )

    def build_method(
        self, learner: LearnerSettings, context: Context, variants: Sequence[Params] = ()
    ) -> Method:
        return GradualForgettingMethod(
            learner.learner(replace(context, window=self.window)), self, context
        )

    def estimate_resources(
        self,
        learner: LearnerSettings,
        shape: DataShape,
        n_rows: int,
        variants: Sequence[Params] = (),
    ) -> ResourceEstimate:
        batch_size, window = min(self.batch_size, n_rows), min(self.window, n_rows)
        cost = learner.cost(shape, batch_size, window)
        batch = BATCH_OVERHEAD_SECONDS + cost.observe + cost.train + cost.predict
        full_batches = (n_rows - window / 2) / batch_size  # The window starts empty.
        return ResourceEstimate(full_batches * batch, cost.working_bytes + 2 * cost.expert_bytes)


@stateful("gf")
class GradualForgettingMethod(BatchMethod):
    _learner: Learner[Any, Any]
    _settings: GradualForgettingSettings
    _expert: Expert | None
    _sample_weights: WeightWindow
    _age_weights: Transient[Floats] = np.ones(1)

    def __init__(
        self, learner: Learner[Any, Any], settings: GradualForgettingSettings, context: Context
    ) -> None:
        super().__init__(settings.batch_size, context)
        self._learner = learner
        self._settings = settings
        self._expert = None
        self._sample_weights = np.empty(0)

    def validate_state(self, sizes: Mapping[str, int]) -> None:
        validate_experts(self._learner, [] if self._expert is None else [self._expert], "_expert")

    def _predict(self, X: Matrix, out: Votes, offset: int, delays: RowOffsets | None) -> None:
        self._predict_prepared(self._learner.prepare(X), out, slice(offset, offset + len(X)))

    def _predict_prepared(self, rows: Any, out: Votes, out_rows: slice) -> None:
        if self._expert is not None:
            outputs = self._learner.predict_votes([self._expert], rows, out.scores.shape[2])
            out.classes[:, out_rows], out.scores[:, out_rows] = outputs

    def _learn(
        self, X: Matrix, y: Targets, weights: Floats | None, out: Votes | None, offset: int
    ) -> None:
        learner, window = self._learner, self._settings.window
        for batch in iter_slices(len(y), self.batch_size):
            rows = learner.prepare(X[batch])
            if out:
                self._predict_prepared(rows, out, slice(offset + batch.start, offset + batch.stop))
            learner.observe(rows, y[batch])
            self.n_learned += self.batch_size
            self._sample_weights = append_weights(
                self._sample_weights, take_weights(weights, batch), self.batch_size, window
            )
            self._refit_expert(min(window, self.n_learned))

    def _refit_expert(self, n_rows: int) -> None:
        """Keep the previous expert if no row of the window has a positive weight."""
        forgetting = self._settings.forgetting
        if n_rows != len(self._age_weights):
            self._age_weights = np.linspace(1 - forgetting, 1 + forgetting, n_rows)
        # With forgetting=1, a single row would have weight 0.
        weights = self._age_weights if forgetting and self._age_weights[-1] else None
        if (sample_weights := get_latest_weights(self._sample_weights, n_rows)) is not None:
            weights = sample_weights if weights is None else weights * sample_weights
            if not weights.any():
                return
        self._expert = self._learner.train(n_rows, weights, previous=self._expert)
