"""What every estimator does: predicting, saving, and validating rows."""

from abc import abstractmethod
from collections.abc import Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, field
from importlib import import_module
from os import PathLike
from threading import RLock
from typing import TYPE_CHECKING, Annotated, Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

import tuner
from tuner.core.arrays import CHUNK_ROW_COUNT, Floats, Matrix, iter_slices
from tuner.core.batch import Batch
from tuner.core.errors import InputError
from tuner.core.state import Bind, MaybeUnset, Range, stateful
from tuner.datasets.schema.rows import is_table, to_pandas
from tuner.datasets.weights import parse_weights
from tuner.estimators.background import BackgroundSample
from tuner.estimators.column_groups import ColumnGroups
from tuner.estimators.configuration import Origin
from tuner.estimators.dict_columns import DictColumns
from tuner.estimators.event_columns import find_cells
from tuner.estimators.explanation import Explainer
from tuner.features.encoding import Encoding
from tuner.learners.base import Context
from tuner.learners.parameters import get_parameters, validate_seed
from tuner.monitoring.monitor import Monitor
from tuner.pipeline.pipeline import Pipeline, Predictions
from tuner.pipeline.stationary import StationaryModel
from tuner.pipeline.task import Task

# These take effect on a trained model. Any other parameter needs a new fit.
_MUTABLE_PARAMS = frozenset({"threshold", "positive", "origin"})


@dataclass
class _Runtime:
    """What belongs to one estimator in one process, and is never pickled."""

    lock: RLock = field(default_factory=RLock)
    # The keys and values of the latest single dict, and its encoding.
    cells: Sequence[Any] = ()
    batch: Any = None


_RUNTIMES: WeakKeyDictionary[Any, _Runtime] = WeakKeyDictionary()


@stateful(None)
class _FittedState:
    """The attributes that training sets. They are no parameters, so no dataclass declares them."""

    if TYPE_CHECKING:  # Each subclass knows which of the two it has.
        model_: Any
    else:
        model_: MaybeUnset[
            Annotated[Pipeline | StationaryModel, Bind(n_features="self._get_encoded_width()")]
        ]
    monitor_: MaybeUnset[Monitor]
    background_: MaybeUnset[BackgroundSample]
    dict_columns_: MaybeUnset[
        Annotated[
            DictColumns, Bind(n_classes="model_.task.n_outputs", label_dtype="model_.task.dtype")
        ]
    ]
    n_features_in_: MaybeUnset[Annotated[int, Range(1)]]
    feature_names_in_: MaybeUnset[NDArray[Any]]
    # The values that training used, of the parameters that `set_params` has changed since.
    fitted_params_: MaybeUnset[dict[str, Any]]


@stateful(None)
@dataclass(eq=False, repr=False, kw_only=True)
class Estimator(_FittedState, BaseEstimator):
    """`encoding` turns raw rows into features. Without one, rows must be finite numbers.

    `origin` says how the model's rows were read and scored, for `predict`, `learn` and `status`.
    """

    encoding: Encoding | None = None
    origin: Origin | None = None

    @property
    def can_predict(self) -> bool:
        return "model_" in vars(self)

    @property
    def column_names(self) -> list[str]:
        """The columns of the rows that it was set up with, if they had names."""
        if self.encoding is not None:
            return [column.name for column in self.encoding.columns]
        return [*getattr(self, "feature_names_in_", ())]

    @property
    def monitor(self) -> Monitor:
        """It is empty until the model has learned rows."""
        return vars(self).get("monitor_") or Monitor(self.encoding)

    @property
    def task(self) -> Task:
        """That of the trained model, or else the one that training would start with."""
        return self._get_model().task if "model_" in vars(self) else self._build_task()

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the predicted label of each row."""
        with self.lock:
            return self._decode(self._predict_chunks(self._validate_presence(X)))

    def predict_columns(
        self, X: Any, interval: float | None = None, threshold: float | None = None
    ) -> dict[str, NDArray[Any]]:
        """Return the output columns of `tuner.predict`. The other task's option is ignored."""
        with self.lock:
            chunks, task = self._predict_chunks(to_pandas(X)), self.model_.task
            first, *rest = (task.build_columns(chunk, interval, threshold) for chunk in chunks)
        if not rest:
            return first
        return {name: np.concatenate([part[name] for part in (first, *rest)]) for name in first}

    def explain(self, X: Any) -> Any:
        """Attribute each row's output to its columns, by Shapley values. Nothing is learned.

        The output is the predicted value, the positive class's probability, or with more than two
        classes the probability of the predicted one.

        Parameters
        ----------
        X : DataFrame, array, dict or list of dicts
            Rows, as for `predict`.

        Returns
        -------
        DataFrame
            A contribution for each column that the model uses, and then "baseline", the mean
            output for typical learned rows. Each row adds up to its output.

        Examples
        --------
        >>> import pandas as pd
        >>> rows = pd.DataFrame({"a": i % 7, "b": i % 5, "label": i % 7 > 2} for i in range(500))
        >>> model = tuner.run(rows, "online-linear").estimator()
        >>> model.explain(rows).drop(columns="baseline").abs().mean().idxmax()
        'a'
        """
        with self.lock:
            X = self._validate_presence(X)
            return self.build_explainer().explain(X).to_frame(X.index if is_table(X) else None)

    def build_explainer(self) -> Explainer:
        """Return an explainer for many calls. It is valid until the model learns or changes."""
        model, encoding = self._get_model(), self.encoding
        self._validate_can_predict()
        width = self._get_encoded_width()
        if encoding is not None:
            groups = ColumnGroups.from_encoding(encoding, model.switches)
        elif "dict_columns_" in vars(self):
            groups = ColumnGroups(self.dict_columns_.sources)
        else:
            groups = ColumnGroups(self.column_names or range(width))
        background = vars(self).get("background_", BackgroundSample()).get_rows(width)
        if not len(background):  # A model of format 1 or 2 that has not learned since.
            names = [c.name for c in encoding.columns] if encoding else []
            empty = self._encode([dict.fromkeys(names)], is_first=False) if names else None
            background = Batch(np.zeros((1, width), np.float32) if empty is None else empty)
        return Explainer(model, self._encode_batch, groups, background)

    def set_params(self, **params: Any) -> Self:
        """On a trained model, `threshold` and `positive` take effect at once.

        After any other change, the model refuses to predict, learn or save until it is fitted
        again or the value is restored.
        """
        with self.lock:
            if "model_" not in vars(self):
                return super().set_params(**params)
            self._validate_mutable_params(params)
            fitted = self.get_params() | self.__dict__.pop("fitted_params_", {})
            try:
                return super().set_params(**params)
            finally:
                current = self.get_params()
                if changed := {
                    name: value
                    for name, value in fitted.items()
                    if name not in _MUTABLE_PARAMS and not _is_same(value, current.get(name))
                }:
                    self.fitted_params_ = changed

    def status(self) -> Any:
        """Return the rows learned, the recent score, detected changes and changed columns."""
        return tuner.status(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to a file, atomically, for `tuner.load`."""
        import_module("tuner.persistence.archive").save_model(self, path)  # A higher layer.

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Arrays that come through shared memory are read-only, and a model goes on learning.
        super().__setstate__(deepcopy(state))

    @property
    def lock(self) -> RLock:
        """Every method holds it. Acquire it to make several calls on one state."""
        return self._runtime.lock

    @property
    def _runtime(self) -> _Runtime:
        return _RUNTIMES.get(self) or _RUNTIMES.setdefault(self, _Runtime())

    def _get_model(self) -> Any:
        """Return the trained model, in agreement with the estimator's parameters."""
        attributes = vars(self)
        if "model_" not in attributes:
            check_is_fitted(self, "model_")
        if "fitted_params_" in attributes:
            name, value = next(iter(self.fitted_params_.items()))
            raise InputError(
                f"{name} was changed on a trained model, where only threshold and positive can "
                f"take effect. Call fit to train it again, or restore {name}={value!r}."
            )
        return self.model_

    def _validate_mutable_params(self, params: dict[str, Any]) -> None:
        """Refuse invalid values for the parameters that take effect on a trained model."""

    @abstractmethod
    def _build_task(self) -> Any: ...

    @abstractmethod
    def _read_labels(self, y: Any, n_rows: int, task: Any, declared: Sequence[Any] = ()) -> Any:
        """Return `y` validated, as `task.encode` takes it. This changes no state."""

    def _validate_presence(self, X: Any) -> Any:
        """Return `X` as pandas takes it, unless it has lost all values of a column."""
        if type(X) is dict:  # One row cannot show that.
            return X
        X = to_pandas(X)
        if self.encoding is not None:
            self.encoding.validate_presence(X, self._get_model().switches)
        return X

    def _validate_training_columns(self, X: Any, y: Any) -> None:
        """Refuse columns that the encoding would drop, such as those that a transformer added."""
        if self.encoding is not None:
            selection = (self.origin or Origin()).selection
            ignored = [getattr(y, "name", None), selection.target, selection.time, *selection.drop]
            self.encoding.validate_columns(X, ignored)

    def _validate_can_predict(self) -> None:
        """Raise NotFittedError if a model exists but has learned too few rows."""

    def _predict_chunks(self, X: Any) -> list[Predictions]:
        model = self._get_model()
        self._validate_can_predict()
        batch = self._encode_batch(X)
        if not (n_rows := len(batch.X)):
            return [model.task.build_empty_predictions()]
        if n_rows <= CHUNK_ROW_COUNT:
            return [model.predict(batch)]
        return [model.predict(batch.take(p)) for p in iter_slices(n_rows, CHUNK_ROW_COUNT)]

    def _decode(self, chunks: list[Predictions]) -> NDArray[Any]:
        values = np.hstack([chunk.values for chunk in chunks]) if chunks[1:] else chunks[0].values
        return self.model_.task.decode(values[0])

    def _encode_batch(self, X: Any) -> Batch:
        return Batch(self._encode(X, is_first=False))

    def _encode(self, X: Any, is_first: bool) -> Matrix:
        if self.encoding is not None:
            return self.encoding.transform(
                X, self._get_switches() if is_first else self.model_.switches
            )
        # scikit-learn's checks cost more than a small batch.
        if not is_first and self._is_plain_array(X):
            return np.ascontiguousarray(X, np.float32)
        return validate_data(self, X, reset=is_first, dtype=np.float32, order="C")

    def _get_encoded_width(self) -> int:
        if self.encoding is not None:
            return self.encoding.width
        return self.dict_columns_.width if "dict_columns_" in vars(self) else self.n_features_in_

    @abstractmethod
    def _get_switches(self) -> tuple[str, ...]:
        """Return the optional features that a new model would have on."""

    def _is_plain_array(self, X: Any) -> bool:
        return (
            type(X) is np.ndarray
            and X.dtype.kind == "f"
            and X.shape[1:] == (self.n_features_in_,)
            and X.size > 0
            and not hasattr(self, "feature_names_in_")
            and -3e38 < X.min() <= X.max() < 3e38
        )

    def _read_column(self, y: Any, n_rows: int) -> NDArray[Any]:
        if y is None:
            raise InputError("Learning requires y to be passed, but the target y is None.")
        column = np.asarray(y)
        column = column if column.ndim == 1 else column_or_1d(column, warn=True)
        if len(column) != n_rows:
            raise InputError(f"X has {n_rows} rows, but y has {len(column)}. Give one label a row.")
        return column

    def _read_weights(self, X: Any, sample_weight: Any, n_rows: int) -> Floats | None:
        """Return `sample_weight`, or else the weight column that the model was tuned with."""
        if sample_weight is not None:
            return parse_weights(to_pandas(sample_weight), n_rows)
        name = self.origin.selection.weight if self.origin else None
        cells = find_cells(X, name) if name else None
        return None if cells is None else parse_weights(cells, n_rows, name)

    def _build_context(self, seed: int, rows: Matrix) -> Context:
        return Context(
            seed=validate_seed(seed),
            categories=self.encoding.categories if self.encoding else (),
            n_columns=rows.shape[1],
            derived=self.encoding.blocks if self.encoding else (),
            probabilities=True,
        )


def extract_settings(estimator: Any, settings: Any) -> Any:
    """Return validated settings as a separate object, so that `set_params` changes no model."""
    parameters = get_parameters(settings)
    values = {
        name: copy(getattr(estimator, name))
        for name in settings.__dataclass_fields__
        if name in vars(estimator)
    }
    validated = {k: parameters[k].validate(v) for k, v in values.items() if k in parameters}
    return settings(**values | validated)


def _is_same(first: Any, second: Any) -> bool:
    return first is second or (np.isscalar(first) and np.isscalar(second) and first == second)
