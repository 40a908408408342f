"""The task whose labels are classes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import NO_PREDICTION, Codes, Floats, Loss, Matrix, as_read_only
from tuner.core.batch import Batch
from tuner.core.errors import InputError, Option
from tuner.core.stages import EventBatch, Stage
from tuner.core.state import stateful
from tuner.core.task import CLASSIFICATION
from tuner.ensembles.base import Votes
from tuner.ensembles.calibration import (
    Calibrator,
    align_probabilities,
    build_calibrator_inputs,
)
from tuner.ensembles.stacking import BlendSettings
from tuner.features.lags import LabelLags
from tuner.learners.base import Context
from tuner.learners.settings import Params
from tuner.pipeline.decision import DecisionSettings
from tuner.pipeline.graph import FeatureGraph
from tuner.pipeline.labels import LabelEncoder
from tuner.pipeline.member import MemberConfig
from tuner.pipeline.scheduler import Node, RunNode
from tuner.pipeline.task import PREDICTION_COLUMN, PredictHeldOut, Predictions, Task

# A stationary model is calibrated on one in this many rows of each class.
_CALIBRATION_STRIDE = 4
# The calibrator's prior suits a few rows, so it gets another pass for each this many.
_ROWS_PER_PASS = 100


@stateful("classification")
@dataclass(eq=False)
class Classification(Task):
    """A single member's vote is the prediction. A blend predicts its most probable class."""

    name = CLASSIFICATION
    default_metric = "accuracy"
    dtype = np.int32
    missing_value = NO_PREDICTION
    output_option = "threshold"

    labels: LabelEncoder = field(default_factory=LabelEncoder)
    decision: DecisionSettings = field(default_factory=DecisionSettings)

    @property
    def n_outputs(self) -> int:
        return len(self.labels.values)

    @property
    def classes(self) -> list[Any]:
        return self.labels.values

    def close_classes(self, expected: Sequence[str]) -> None:
        self.labels.close(expected)

    @property
    def loss_metric(self) -> str:
        return "log-loss"

    @property
    def learner_loss(self) -> Loss:
        return "log"

    def encode(self, labels: list[Any]) -> Codes:
        return self.labels.encode(labels)

    def decode(self, values: Codes) -> NDArray[Any]:
        return self.labels.decode(values)

    def build_columns(
        self, predictions: Predictions, interval: float | None, threshold: float | None
    ) -> dict[str, NDArray[Any]]:
        probabilities = self.labels.sort_columns(self.get_outputs(predictions))
        names = (f"probability_{label}" for label in self.labels.sorted)
        columns = {PREDICTION_COLUMN: self.decode(self._decide(predictions, threshold))}
        return columns | dict(zip(names, probabilities.T, strict=True))

    def get_rank_column(self, option: Option) -> str:
        if (positive := self.decision.positive) is None and len(self.labels.sorted) > 2:
            raise InputError(
                t"{option} needs a positive class, but the model has {len(self.labels.sorted)} "
                t"classes and none is positive. Train it with {Option('positive')}."
            )
        return f"probability_{self.labels.sorted[-1] if positive is None else positive}"

    def get_outputs(self, predictions: Predictions) -> Floats:
        """A River model may abstain. Such a row gets uniform probabilities."""
        by_code = predictions.probabilities[0].reshape(predictions.values.shape[1], self.n_outputs)
        return np.where(by_code.any(axis=1, keepdims=True), by_code, 1 / self.n_outputs)

    def select_outputs(self, predictions: Predictions, threshold: float | None) -> Codes:
        """With two classes it is the positive one, and with more the predicted one."""
        codes = np.maximum(self._decide(predictions, threshold), 0)
        positive = self.decision.find_positive_code(self.labels) if self.n_outputs <= 2 else None
        return codes if positive is None else np.full_like(codes, positive)

    def _decide(self, predictions: Predictions, threshold: float | None) -> Codes:
        if threshold is None:
            return predictions.values[0]
        decision = replace(self.decision, threshold=threshold)
        return decision.apply_threshold(
            predictions.values[0], self.get_outputs(predictions), self.labels
        )

    def complete_context(self, context: Context, is_blend: bool = False) -> Context:
        probabilities = context.probabilities or is_blend or self.decision.threshold is not None
        return replace(context, labels=self.labels.values, probabilities=probabilities)

    def build_member(
        self, graph: FeatureGraph, config: MemberConfig, variants: Sequence[Params]
    ) -> Node:
        (source, context), history = graph.add_features(config), config.history
        if history.label_lags:
            lags = LabelLags(history.label_lags, history.lag_classes, context.n_keys)
            source = graph.add_stage(lags, source, (history.label_lags, history.lag_classes))
            blocks = lags.get_column_ranges(context.n_columns)
            n_columns = blocks[-1][1] + context.n_keys
            context = replace(context, categories=context.categories + blocks, n_columns=n_columns)
        method = config.method.build_method(config.learner, context, variants)
        return Node(method, source, method.batch_size)

    def build_stacker(self, n_members: int, blend: BlendSettings) -> Stage[Any]:
        return Calibrator(n_members, blend.adaptation, blend.shrinkage)

    def build_calibrators(
        self, context: Context, n_members: int, n_variants: int, blend: BlendSettings
    ) -> list[Stage[Any]]:
        return [
            self.build_stacker(n_members, blend) for _ in range(n_variants * context.probabilities)
        ]

    def are_valid_calibrators(self, stages: Sequence[Stage[Any]]) -> bool:
        return all(isinstance(stage, Calibrator) for stage in stages)

    def combine(
        self,
        votes: list[Votes],
        is_blend: bool,
        calibrators: list[Node],
        inputs: list[Matrix],
        run_node: RunNode,
    ) -> Predictions:
        if is_blend:
            scores = np.concatenate([member.scores for member in votes])
            inputs.append(build_calibrator_inputs(scores))
            probabilities = run_node(calibrators[0], inputs[-1])[None]
            classes = argmax_class(probabilities)
        else:
            classes, scores = votes[0]
            probabilities = np.empty(scores.shape) if calibrators else scores
            for variant, calibrator in enumerate(calibrators):
                inputs.append(np.asarray(scores[variant], np.float32))
                calibrated = run_node(calibrator, inputs[-1])
                align_probabilities(calibrated, classes[variant])
                probabilities[variant] = calibrated
        if self.decision.threshold is not None:
            classes = self.decision.apply_threshold(classes, probabilities, self.labels)
        return Predictions(classes, probabilities, scores)

    def fit_targets(self, batch: Batch, is_log: bool) -> Codes:
        return batch.y

    def fit_calibrators(
        self, context: Context, sample: Batch, predict_held_out: PredictHeldOut
    ) -> list[Stage[Any]]:
        """Return none if the rows are too few to hold out one of the last class."""
        is_held_out = np.zeros(len(sample), np.bool_)
        by_class = sample.y.argsort(kind="stable")
        is_held_out[by_class[_CALIBRATION_STRIDE - 1 :: _CALIBRATION_STRIDE]] = True
        held_out = sample.take(is_held_out)
        if not len(held_out) or held_out.y.max() < self.n_outputs - 1:
            return []
        scores = predict_held_out(~is_held_out, is_held_out).scores[0]
        X, no_queries = as_read_only(scores.astype(np.float32)), as_read_only(np.empty(0, np.int64))
        weights = None if held_out.weights is None else as_read_only(held_out.weights)
        events = EventBatch(X, as_read_only(held_out.y), X[:0], no_queries, weights=weights)
        calibrator = Calibrator(1, 0.0)
        for _ in range(1 + len(held_out) // _ROWS_PER_PASS):
            calibrator.predict_and_update(events, self.n_outputs)
        return [calibrator]


def argmax_class(probabilities: Floats) -> Codes:
    """Return the most probable class, or NO_PREDICTION where all probabilities are 0."""
    classes = probabilities.argmax(axis=-1).astype(np.int32)
    if np.count_nonzero(probabilities) < probabilities.size:
        classes[~probabilities.any(axis=-1)] = NO_PREDICTION
    return classes
