"""A learner trained once, on all its rows."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Floats, Matrix, as_read_only
from tuner.core.batch import Batch
from tuner.core.stages import EventBatch, Stage
from tuner.core.state import Bind, require, stateful
from tuner.ensembles.base import Votes
from tuner.ensembles.batches import validate_experts
from tuner.features.derived import DerivedFeatures
from tuner.learners.base import Context, Learner, LearnerSettings
from tuner.pipeline.graph import shift_columns
from tuner.pipeline.member import validate_regression
from tuner.pipeline.scheduler import Node
from tuner.pipeline.task import Predictions, Task

# Calibration needs out-of-sample scores, from a second expert that is trained on at most so many.
MAX_CALIBRATION_ROWS = 5000

_SIZES = Bind(
    n_features="derived.get_output_width(n_features) if derived else n_features",
    n_classes="task.n_outputs",
)


@stateful("stationary")
class StationaryModel:
    task: Task
    has_probabilities: bool
    # The optional features that are on, and the stage that computes them.
    switches: tuple[str, ...]
    derived: Annotated[DerivedFeatures | None, Bind(n_classes="task.n_outputs")]
    expert: Annotated[Any, _SIZES]
    learner: Annotated[Learner[Any, Any], _SIZES]
    calibrators: Annotated[list[Stage[Any]], Bind(n_features=None, n_classes="task.n_outputs")]

    def __init__(
        self,
        settings: LearnerSettings,
        context: Context,
        task: Task,
        batch: Batch,
        switches: tuple[str, ...] = (),
        is_log: bool = False,
    ) -> None:
        if (given := batch.weights) is not None:
            batch = replace(
                batch.take(given > 0), weights=given[given > 0] / given[given > 0].mean()
            )
        self.task, X, weights = task, batch.X, batch.weights
        prepared_context, prepared = task.complete_context(context), task.prepare(batch)
        context = replace(
            shift_columns(prepared_context, -task.n_added_columns), is_stationary=True
        )
        if context.is_regression:
            validate_regression(type(settings))
        y = task.fit_targets(prepared, is_log)
        self.has_probabilities, self.switches, self.derived = context.probabilities, (), None
        if context.derived:
            self.switches = switches
            self.derived = DerivedFeatures(
                context.derived,
                switches,
                settings.accepts_hashed,
                max(2, task.n_outputs),
                transform="none" if context.is_regression else None,
            )
            X = self.derived.cross_fit(X, y, weights, context.seed)
            context = context.derive_output_context(self.derived)
        self.expert = _train_expert(settings, context, X, y, weights)
        # An untrained learner predicts just as well, and holds none of the training rows.
        self.learner = settings.learner(context)
        self.calibrators = []
        if self.has_probabilities and (context.is_regression or not settings.is_calibrated):
            sample = np.random.default_rng(context.seed).permutation(len(y))[:MAX_CALIBRATION_ROWS]

            def predict_held_out(train: NDArray[Any], test: NDArray[Any]) -> Votes:
                rows = np.sort(sample[train])
                row_weights = None if weights is None else weights[rows]
                expert = _train_expert(settings, context, X[rows], y[rows], row_weights)
                return self._predict_votes(expert, X[sample[test]])

            self.calibrators = task.fit_calibrators(
                prepared_context, prepared.take(sample), predict_held_out
            )

    def validate_state(self, sizes: Any) -> None:
        is_valid = self.task.are_valid_calibrators(self.calibrators)
        require(is_valid, "calibrators", "must be those of the task")
        validate_experts(self.learner, [self.expert], "expert")

    def clear_cache(self) -> None:
        """Unlike a pipeline, it caches no prediction."""

    def predict(self, batch: Batch) -> Predictions:
        X, task = batch.X, self.task
        votes = self._predict_votes(self.expert, self.derived.transform(X) if self.derived else X)

        def run_node(node: Node, X: Matrix) -> Any:
            X = as_read_only(X)
            y: NDArray[Any] = as_read_only(np.empty(0, task.dtype))
            events = EventBatch(X[:0], y, X, as_read_only(np.zeros(len(X), np.int64)))
            return node.stage.predict_and_update(events, task.n_outputs)

        nodes = [Node(stage, 0) for stage in self.calibrators]
        return task.combine([votes], False, nodes, [task.prepare(batch).X], run_node)

    def _predict_votes(self, expert: Any, X: Matrix) -> Votes:
        n_outputs = self.task.n_outputs * (self.has_probabilities or self.task.needs_scores)
        rows = self.learner.prepare(as_read_only(X))
        return self.task.restore_votes(
            Votes(*self.learner.predict_votes([expert], rows, n_outputs))
        )


def _train_expert(
    settings: LearnerSettings, context: Context, X: Matrix, y: Any, weights: Floats | None
) -> Any:
    learner = settings.learner(replace(context, window=len(X)))
    learner.observe(learner.prepare(as_read_only(X)), as_read_only(y))
    return learner.train(len(X)) if weights is None else learner.train(len(X), weights)
