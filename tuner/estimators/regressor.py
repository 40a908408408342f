"""What the regressors add to every estimator: the objective and prediction intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from annotated_types import doc
from sklearn.base import RegressorMixin

from tuner.core.arrays import Floats
from tuner.core.errors import InputError
from tuner.core.state import stateful
from tuner.core.task import RegressionLoss
from tuner.estimators.base import Estimator, extract_settings
from tuner.pipeline.intervals import validate_level
from tuner.pipeline.regression import Regression


@dataclass(eq=False, repr=False, kw_only=True)
class ObjectiveSettings:
    objective: Annotated[
        RegressionLoss, doc("The training loss, which suits rmse, mae or rmsle respectively.")
    ] = "squared"


@stateful(None)
@dataclass(eq=False, repr=False, kw_only=True)
class Regressor(ObjectiveSettings, RegressorMixin, Estimator):
    """An estimator whose labels are numbers."""

    def predict_interval(self, X: Any, level: float = 0.9) -> Floats:
        """Return the lower and the upper bound, shaped (n_rows, 2), that cover `level` of labels.

        They are infinite until the model has measured an error of its own predictions.
        """
        return self.predict_with_interval(self._validate_presence(X), level)[1]

    def predict_with_interval(self, X: Any, level: float = 0.9) -> tuple[Floats, Floats]:
        """Return `predict` and `predict_interval`, in one pass and from one state of the model."""
        values, *bounds = self.predict_columns(X, interval=validate_level(level)).values()
        return values, np.column_stack(bounds)

    def _build_task(self) -> Regression:
        return Regression(extract_settings(self, ObjectiveSettings).objective)

    def _read_labels(
        self, y: Any, n_rows: int, task: Regression, declared: Sequence[Any] = ()
    ) -> Floats:
        column = self._read_column(y, n_rows)
        if column.dtype.kind == "c":
            raise InputError("Complex data not supported: y must hold real numbers.")
        try:
            numbers = column.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"y must hold numbers: {error}. For classes, use a classifier."
            ) from None
        return task.encode(numbers)
