"""A River classifier or regressor as a method."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tuner.core.arrays import NO_PREDICTION, Floats, Matrix, iter_slices
from tuner.core.errors import InputError
from tuner.core.state import stateful
from tuner.ensembles.base import BatchSize, Method, MethodSettings, ResourceEstimate, Votes
from tuner.ensembles.batches import BatchMethod, RowOffsets
from tuner.learners.base import Context, Targets
from tuner.learners.nested_params import (
    clone_with_params,
    filter_params_by_suffix,
    get_nested_params,
)
from tuner.learners.settings import DataProfile, DataShape, Params, SearchSpaceEntries

_MAX_VALUE = float(np.finfo(np.float32).max)
# Its multiples modulo 1 are spread evenly over any periodic subset of the rows.
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(eq=False, repr=False)
class RiverSettings(MethodSettings):
    """A River model, given as `learner`, behind scikit-learn's interface."""

    name = "river"
    description = "River"
    display_name = "One model of the River library learns from each row as its label arrives."

    batch_size: BatchSize = 1

    @classmethod
    def ranges(cls, profile: DataProfile, learner: Any) -> SearchSpaceEntries:
        return {}

    def build_method(
        self, learner: Any, context: Context, variants: Sequence[Params] = ()
    ) -> Method:
        seeds = filter_params_by_suffix(get_nested_params(learner.estimator), "seed")
        unset = {name: context.seed for name, seed in seeds.items() if seed is None}
        return RiverModel(clone_with_params(learner.estimator, unset), self, context)

    def estimate_resources(
        self, learner: Any, shape: DataShape, n_rows: int, variants: Sequence[Params] = ()
    ) -> ResourceEstimate:
        # A typical classifier. The search calibrates this on completed trials.
        return ResourceEstimate(n_rows * (2e-5 + 3e-6 * shape.features), 1e8)


@stateful("river")
class RiverModel(BatchMethod):
    """Passes rows to the estimator one at a time, as dictionaries."""

    _estimator: Any
    _labels: Sequence[Any]
    _positive: str | None
    _river_labels: list[Any]  # The label that the classifier receives for each class code.

    def __init__(self, estimator: Any, settings: RiverSettings, context: Context) -> None:
        super().__init__(settings.batch_size, context)
        self._estimator, self._river_labels = estimator, []
        self._labels, self._positive = context.labels, context.positive

    @cached_property
    def _accepts_weights(self) -> bool:
        """A pipeline passes `w` on to its last step. Other `**kwargs` may be ignored."""
        from river.compose import Pipeline

        estimator = self._estimator
        if isinstance(estimator, Pipeline):
            estimator = list(estimator.steps.values())[-1]
        return "w" in inspect.signature(estimator.learn_one).parameters

    def _predict(self, X: Matrix, out: Votes, offset: int, delays: RowOffsets | None) -> None:
        if self._is_regression:
            self._predict_values(X, out, offset)
        else:
            self._predict_classes(X, out, offset)

    def _predict_values(self, X: Matrix, out: Votes, offset: int) -> None:
        for index, row in enumerate(_to_dicts(X) if self.n_learned else (), offset):
            value = self._estimator.predict_one(row)
            if value is not None and abs(value) < _MAX_VALUE:
                out.classes[0, index], out.scores[0, index, 0] = 0, value

    def _predict_classes(self, X: Matrix, out: Votes, offset: int) -> None:
        codes = {label: code for code, label in enumerate(self._river_labels)}
        for index, row in enumerate(_to_dicts(X) if codes else (), offset):
            # A binary classifier can predict a class that it has not learned yet.
            code = out.classes[0, index] = codes.get(
                self._estimator.predict_one(row), NO_PREDICTION
            )
            if out.scores.size and code != NO_PREDICTION:
                for label, score in self._predict_scores(row, self._river_labels[code]).items():
                    if label in codes:
                        out.scores[0, index, codes[label]] = score

    def _predict_scores(self, row: dict[int, float], predicted: Any) -> dict[Any, float]:
        try:
            return self._estimator.predict_proba_one(row)
        except NotImplementedError:  # The classifier has no probabilities.
            return {predicted: 1.0}

    def _learn(
        self, X: Matrix, y: Targets, weights: Floats | None, out: Votes | None, offset: int
    ) -> None:
        for batch in iter_slices(len(y), self.batch_size):
            if out:
                self._predict(X[batch], out, offset + batch.start, None)
            rows, targets = _to_dicts(X[batch]), y[batch].tolist()
            row_weights = [1.0] * len(rows) if weights is None else weights[batch].tolist()
            for row, target, weight in zip(rows, targets, row_weights, strict=True):
                if weight:
                    self._learn_row(row, target, weight)
                self.n_learned += 1

    def _learn_row(self, row: dict[int, float], target: Any, weight: float) -> None:
        if not self._is_regression:
            while target >= len(labels := self._river_labels):
                labels.append(self._to_river_label(self._labels[len(labels)]))
            target = labels[target]
        if weight == 1:
            self._estimator.learn_one(row, target)
        elif self._accepts_weights:
            self._estimator.learn_one(row, target, w=weight)
        else:  # On average, a row is learned `weight` times.
            for _ in range(int(weight + self.n_learned * _GOLDEN_RATIO % 1)):
                self._estimator.learn_one(row, target)

    def _to_river_label(self, label: Any) -> Any:
        """Return a boolean for a binary classifier, and `label` itself for a multiclass one."""
        if self._estimator._multiclass:
            return label
        if len(self._river_labels) == 2:
            raise InputError(
                f"{type(self._estimator).__name__} learns two classes, but the data has more. "
                "Name a multiclass River classifier."
            )
        if self._river_labels:
            return not self._river_labels[0]
        return bool(label) if label in (0, 1) else str(label) == self._positive


def _to_dicts(X: Matrix) -> list[dict[int, float]]:
    return [dict(enumerate(row)) for row in X.tolist()]
