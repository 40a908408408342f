"""The methods of a stream estimator that differ between classifiers and regressors."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from tuner.core.arrays import NO_PREDICTION, Floats
from tuner.datasets.schema.rows import is_table, to_pandas
from tuner.datasets.stream import Stream
from tuner.estimators.classifier import Classifier
from tuner.estimators.dict_columns import Record
from tuner.estimators.regressor import Regressor
from tuner.estimators.stream_estimator import StreamEstimator
from tuner.pipeline.classification import Classification
from tuner.pipeline.pipeline import Pipeline


@dataclass(eq=False, repr=False, kw_only=True)
class StreamClassifier(StreamEstimator, Classifier):
    _default_prediction = None
    _multiclass = True

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn any number of rows. Those that do not fill a batch are learned with the next.

        `classes` gives `predict_proba` a column for each from the start. A model that was trained
        or tuned on a table refuses a label that is neither one of its classes nor in `classes`.
        """
        with self.lock:
            self._learn(to_pandas(X), to_pandas(y), sample_weight, classes)
        return self

    def predict_one(self, x: Record) -> Any:
        """Return the predicted label of one dict, or None until there is a model."""
        with self.lock:
            predictions = self._predict_record(x)
            code = NO_PREDICTION if predictions is None else predictions.values[0, 0]
            return None if code == NO_PREDICTION else self.model_.task.labels.values[code]

    def predict_proba_one(self, x: Record) -> dict[Any, float]:
        """Return each label's probability for one dict, or an empty dict until there is a model."""
        with self.lock:
            predictions = self._predict_record(x)
            if predictions is None or not any(by_code := predictions.probabilities[0, 0].tolist()):
                return {}
            return dict(zip(self.model_.task.labels.values, by_code, strict=True))

    def predict_proba_many(self, X: Any) -> Any:
        """Return `predict_proba_one` of each row of a data frame, with a column for each label."""
        import pandas as pd

        with self.lock:
            index = X.index if is_table(X := to_pandas(X)) else range(len(X))
            if not self.can_predict:
                return pd.DataFrame(index=index)
            return pd.DataFrame(self.predict_proba(X), index, self.classes_)

    def set_fitted_model(
        self, model: Pipeline, stream: Stream, predicted: Any, probabilities: Floats
    ) -> None:
        super().set_fitted_model(model, stream, predicted, probabilities)
        self.model_.task.labels.close()

    def _unit_test_skips(self) -> set[str]:
        """A model that learns in batches has no probabilities after its first row."""
        is_batched = min(config.method.batch_size for config in self._build_member_configs()) > 1
        return {"check_predict_proba_one"} if is_batched else set()

    def _read_classes(self, classes: Any, task: Classification) -> list[Any]:
        return self._read_labels(classes, len(classes), Classification(task.labels.as_open()))

    def _declare_classes(
        self, task: Any, labels: list[Any], declared: Sequence[Any], is_first: bool, is_fit: bool
    ) -> None:
        task.labels.declare(declared)
        expected = self.origin.classes if self.origin else ()
        is_tuned_table = is_first and expected and {*map(str, labels)} <= {*expected}
        if is_tuned_table or (is_fit and self.encoding is not None):
            task.labels.close(expected)


@dataclass(eq=False, repr=False, kw_only=True)
class StreamRegressor(StreamEstimator, Regressor):
    _default_prediction = 0.0

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn any number of rows. Those that do not fill a batch are learned with the next."""
        with self.lock:
            self._learn(to_pandas(X), to_pandas(y), sample_weight)
        return self

    def predict_one(self, x: Record) -> float:
        """Return the prediction for one dict, or 0.0 until a row has been learned."""
        with self.lock:
            predictions = self._predict_record(x)
            return 0.0 if predictions is None else float(self._decode([predictions])[0])

    @property
    def can_predict(self) -> bool:
        """Until its first batch is complete, it predicts the mean label."""
        return "model_" in vars(self) and self.model_.clock.n_labeled > 0


with suppress(ImportError):
    from river import base

    base.Classifier.register(StreamClassifier)  # type: ignore[type-abstract, unused-ignore]
    base.Regressor.register(StreamRegressor)  # type: ignore[type-abstract, unused-ignore]
