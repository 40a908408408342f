"""What the classifiers add to every estimator: classes, probabilities and the threshold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from tuner.core.arrays import Floats, Matrix
from tuner.core.errors import InputError, make_unknown_name_error
from tuner.core.state import stateful
from tuner.datasets.schema.labels import match_labels
from tuner.datasets.schema.rows import to_pandas
from tuner.estimators.base import Estimator, extract_settings
from tuner.learners.base import Context
from tuner.pipeline.classification import Classification
from tuner.pipeline.decision import DecisionSettings


@stateful(None)
@dataclass(eq=False, repr=False, kw_only=True)
class Classifier(DecisionSettings, ClassifierMixin, Estimator):
    """An estimator whose labels are classes of any one type."""

    @property
    def classes_(self) -> NDArray[Any]:
        check_is_fitted(self, "model_")
        return self.model_.task.labels.sorted

    def predict_proba(self, X: Any) -> Floats:
        """Return each class's calibrated probability, in the order of `classes_`."""
        return self.predict_with_proba(self._validate_presence(X))[1]

    def predict_with_proba(self, X: Any) -> tuple[NDArray[Any], Floats]:
        """Return `predict` and `predict_proba`, in one pass and from one state of the model."""
        with self.lock:
            chunks, task = self._predict_chunks(to_pandas(X)), self.model_.task
            by_code = np.concatenate([*map(task.get_outputs, chunks)])
            return self._decode(chunks), task.labels.sort_columns(by_code)

    def _build_task(self) -> Classification:
        return Classification(decision=extract_settings(self, DecisionSettings))

    def _build_context(self, seed: int, rows: Matrix) -> Context:
        positive = None if self.positive is None else str(self.positive)
        return replace(super()._build_context(seed, rows), positive=positive)

    def _get_model(self) -> Any:
        model = super()._get_model()
        decision = model.task.decision
        if self.threshold != decision.threshold or self.positive != decision.positive:
            model.task.decision = extract_settings(self, DecisionSettings)
            model.clear_cache()
        return model

    def _validate_mutable_params(self, params: dict[str, Any]) -> None:
        values = {name: params.get(name, getattr(self, name)) for name in vars(DecisionSettings())}
        positive = extract_settings(DecisionSettings(**values), DecisionSettings).positive
        classes = [*map(str, self.classes_)]
        if positive not in (None, self.positive) and str(positive) not in classes:
            raise make_unknown_name_error("positive class", str(positive), classes)

    def _read_labels(
        self, y: Any, n_rows: int, task: Classification, declared: Sequence[Any] = ()
    ) -> list[Any]:
        """Return `y` as a list, spelled as the task's labels and the `declared` classes are."""
        labels = task.labels
        known = [*labels.values, *labels.declared, *declared]
        is_single = type(y) is list and len(y) == n_rows == 1 and type(y[0]) in (str, int, bool)
        given = y if is_single else self._read_column(y, n_rows).tolist()
        if new := set(given).difference(known):
            _validate_not_missing(new)
            if self.encoding is not None:  # pandas infers other types for a file's labels.
                given = match_labels(given, known, labels.expected or ())
                new = set(given).difference(known)
            labels.validate_new_labels(given, new, "classes")
            _validate_single_type([*known, *new])
            if self.encoding is None:
                check_classification_targets(np.array(list(new)[:20]))
        return given


def _validate_not_missing(labels: set[Any]) -> None:
    if any(label is None or label != label or label in (np.inf, -np.inf) for label in labels):
        raise InputError("A label is missing (None, NaN or infinity). Leave such rows out.")


def _validate_single_type(labels: list[Any]) -> None:
    if len({isinstance(label, str) for label in labels}) > 1:
        raise InputError(f"The labels {labels[:6]} mix text and numbers. Use one kind throughout.")
