"""The task whose labels are numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tuner.core.arrays import Floats, Loss, Matrix, as_read_only
from tuner.core.batch import Batch
from tuner.core.errors import DataRow, InputError, Option
from tuner.core.stages import EventBatch, Stage
from tuner.core.state import stateful
from tuner.core.task import REGRESSION, RegressionLoss
from tuner.datasets.schema.targets import MAX_TARGET
from tuner.ensembles.base import Votes
from tuner.ensembles.stacking import BlendSettings
from tuner.features.target_history import N_TIME_COLUMNS, TargetHistory, prepend_time_columns
from tuner.learners.base import Context
from tuner.learners.settings import Params
from tuner.pipeline.graph import FeatureGraph, shift_columns
from tuner.pipeline.intervals import (
    DEFAULT_LEVEL,
    LEVELS,
    ConformalQuantiles,
    ErrorScale,
    interpolate_margins,
)
from tuner.pipeline.member import MemberConfig, validate_regression
from tuner.pipeline.scheduler import Node, RunNode
from tuner.pipeline.target_transform import (
    ScaledStacker,
    TargetTransform,
    TransformedMethod,
)
from tuner.pipeline.task import PREDICTION_COLUMN, PredictHeldOut, Predictions, Task

# A stationary model's intervals are calibrated on one in this many rows.
_CALIBRATION_STRIDE = 4
_DEFAULT_LEVEL_INDEX = LEVELS.tolist().index(DEFAULT_LEVEL)
# The error scale has the small learning rates that suit a stream, so it needs several passes.
_SCALE_PASS_COUNT = 10


@stateful("regression")
@dataclass(eq=False)
class Regression(Task):
    """A stacker corrects or combines the members. The first variant may also have intervals.

    Under the loss "squared-log", every stage works on log(1 + y).
    """

    name = REGRESSION
    default_metric = "rmse"
    dtype = np.float64
    missing_value = np.nan
    needs_scores = True
    n_added_columns = N_TIME_COLUMNS
    # Learners and intervals were fitted on lags of one age, and would misread newer ones.
    keeps_label_delay = True
    output_option = "interval"

    loss: RegressionLoss = "squared"
    # That of a stationary model. A stream model has one in each member.
    transform: TargetTransform | None = None

    @property
    def n_outputs(self) -> int:
        return 1

    @property
    def loss_metric(self) -> str:
        return {"squared": "rmse", "absolute": "mae", "squared-log": "rmsle"}[self.loss]

    @property
    def learner_loss(self) -> Loss:
        return "absolute" if self.loss == "absolute" else "squared"

    def encode(self, labels: Any) -> Floats:
        y = np.array(labels, np.float64)
        minimum = 0 if self.loss == "squared-log" else -MAX_TARGET
        if not (is_valid := (y >= minimum) & (y <= MAX_TARGET)).all():
            row = int(is_valid.argmin())
            reason = "" if minimum else ", since the error is measured on log(1 + y)"
            raise InputError(
                t"The label in data row {DataRow(row)} is {'NaN' if np.isnan(y[row]) else y[row]}. "
                t"It must be a number from {minimum:g} to {MAX_TARGET:g}{reason}. Correct it or "
                t"leave the row out."
            )
        return y

    def decode(self, values: Floats) -> Floats:
        return np.where(np.isnan(values), 0.0, values)

    def build_columns(
        self, predictions: Predictions, interval: float | None, threshold: float | None
    ) -> dict[str, Any]:
        columns = {PREDICTION_COLUMN: (values := self.decode(predictions.values[0]))}
        if interval is not None:
            margins = np.full((len(values), len(LEVELS)), np.nan)
            margins = margins if predictions.margins is None else predictions.margins[0]
            columns["lower"], columns["upper"] = self.compute_interval(values, margins, interval)
        return columns

    def get_rank_column(self, option: Option) -> str:
        return PREDICTION_COLUMN

    def get_outputs(self, predictions: Predictions) -> Floats:
        return self.decode(predictions.values[0])[:, None]

    def get_details(self, predictions: Predictions, y: Floats) -> Floats:
        """Return whether the interval covered the label, and its level, or NaN if it had none."""
        details, values = np.full((len(y), 2), np.nan), predictions.values[0]
        if predictions.margins is not None:
            margins = predictions.margins[0, :, _DEFAULT_LEVEL_INDEX]
            errors = np.log1p(y) - np.log1p(values) if self.loss == "squared-log" else y - values
            details[:, 0] = abs(errors) <= margins
            details[:, 1] = np.where(np.isnan(margins), np.nan, DEFAULT_LEVEL)
        return details

    def complete_context(self, context: Context, is_blend: bool = False) -> Context:
        return shift_columns(replace(context, loss=self.learner_loss), N_TIME_COLUMNS)

    def prepare(self, batch: Batch) -> Batch:
        y = np.log1p(batch.y) if self.loss == "squared-log" and batch.y is not None else batch.y
        return replace(batch, X=prepend_time_columns(batch.X, batch.times), y=y)

    def build_member(
        self, graph: FeatureGraph, config: MemberConfig, variants: Sequence[Params]
    ) -> Node:
        validate_regression(type(config.learner))
        (source, context), target = graph.add_features(config, N_TIME_COLUMNS), config.target
        settings = (
            config.history.label_lags,
            target.level_span,
            target.periods,
            target.time_step,
            target.target_baseline,
            target.is_log,
        )
        history = TargetHistory(
            *settings, context.n_keys, context.n_columns, graph.baseline_columns[source]
        )
        source = graph.add_stage(history, source, settings)
        context = shift_columns(context, -N_TIME_COLUMNS)
        context = replace(context, n_columns=context.n_columns + history.n_added_columns)
        method = config.method.build_method(config.learner, context, variants)
        return Node(TransformedMethod(method, target.is_log), source, method.batch_size)

    def build_stacker(self, n_members: int, blend: BlendSettings) -> Stage[Any]:
        return ScaledStacker(n_members, blend.adaptation, self.learner_loss)

    def build_calibrators(
        self, context: Context, n_members: int, n_variants: int, blend: BlendSettings
    ) -> list[Stage[Any]]:
        stages: list[Stage[Any]] = [self.build_stacker(n_members, blend) for _ in range(n_variants)]
        return stages + _build_interval_stages(context) * context.probabilities

    def are_valid_calibrators(self, stages: Sequence[Stage[Any]]) -> bool:
        types = [type(stage) for stage in stages if not isinstance(stage, ScaledStacker)]
        return types in ([], [ErrorScale, ConformalQuantiles]) and (
            not types or isinstance(stages[-2], ErrorScale)
        )

    def combine(
        self,
        votes: list[Votes],
        is_blend: bool,
        calibrators: list[Node],
        inputs: list[Matrix],
        run_node: RunNode,
    ) -> Predictions:
        scores = np.concatenate([member.scores for member in votes])
        values, margins = scores[: 1 if is_blend else None, :, 0].astype(np.float64), None
        for variant, node in enumerate(calibrators):
            if isinstance(node.stage, ScaledStacker):
                inputs.append(
                    np.ascontiguousarray(scores[..., 0].T if is_blend else scores[variant])
                )
                values[variant] = run_node(node, inputs[-1])
            elif isinstance(node.stage, ErrorScale):
                features = inputs[0][:, N_TIME_COLUMNS : N_TIME_COLUMNS + node.stage.n_features]
                inputs.append(_stack_columns(values[0], features))
                scales = run_node(node, inputs[-1])
            else:
                inputs.append(_stack_columns(values[0], scales[:, None]))
                margins = run_node(node, inputs[-1])[None]
        return Predictions(self._to_labels(values), np.empty((*values.shape, 0)), scores, margins)

    def compute_interval(self, values: Floats, margins: Floats, level: float) -> Floats:
        """Return the lower and upper bounds, (2, n_rows), which are infinite until calibrated."""
        widths = np.nan_to_num(interpolate_margins(margins, level), nan=np.inf)
        centers = np.log1p(values) if self.loss == "squared-log" else values
        return self._to_labels(centers + np.outer([-1, 1], widths))

    def fit_targets(self, batch: Batch, is_log: bool) -> Any:
        self.transform = TargetTransform(is_log)
        return self.transform.update(batch.y, 0.0, batch.weights, len(batch))[0]

    def restore_votes(self, votes: Votes) -> Votes:
        assert self.transform
        _, moments, max_logs = self.transform.update(np.empty(0))
        return self.transform.restore(moments, max_logs, votes, 0)

    def fit_calibrators(
        self, context: Context, sample: Batch, predict_held_out: PredictHeldOut
    ) -> list[Stage[Any]]:
        """Half of the held-out rows only fit the error scale. The others calibrate it too."""
        is_held_out = np.arange(1, len(sample) + 1) % _CALIBRATION_STRIDE == 0
        held_out, stages = sample.take(is_held_out), _build_interval_stages(context)
        if not len(held_out):
            return stages
        votes, nodes = predict_held_out(~is_held_out, is_held_out), [Node(s, 0) for s in stages]

        def run_pass(rows: slice, nodes: list[Node]) -> None:
            batch = held_out.take(rows)
            weights = None if batch.weights is None else as_read_only(batch.weights)
            y, label_counts = as_read_only(batch.y), as_read_only(np.arange(len(batch)))

            def run_node(node: Node, X: Matrix) -> Any:
                X = as_read_only(X)
                return node.stage.predict_and_update(
                    EventBatch(X, y, X, label_counts, None, weights), 1
                )

            row_votes = Votes(votes.classes[:, rows], votes.scores[:, rows])
            self.combine([row_votes], False, nodes, [batch.X], run_node)

        for _ in range(_SCALE_PASS_COUNT):
            run_pass(slice(len(held_out) // 2), nodes[:1])
        run_pass(slice(len(held_out) // 2, None), nodes)
        return stages

    def _to_labels(self, values: Floats) -> Floats:
        if self.loss != "squared-log":
            return values
        return np.expm1(values.clip(0, np.log1p(MAX_TARGET)))


def _build_interval_stages(context: Context) -> list[Stage[Any]]:
    """The scale depends on the columns before the optional ones, which may be switched off."""
    stop = context.derived[0].start if context.derived else context.n_columns
    return [ErrorScale(stop - N_TIME_COLUMNS), ConformalQuantiles()]


def _stack_columns(first: Floats, others: Any) -> Matrix:
    return np.concatenate([first[:, None], others], axis=1, dtype=np.float32)
