"""Any scikit-learn classifier or regressor as a learner."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import Codes, Floats, Matrix
from tuner.core.errors import InputError
from tuner.core.state import (
    Dims,
    Range,
    require,
    stateful,
)
from tuner.learners.base import Context, Cost, Learner, LearnerSettings, Targets, allocate_votes
from tuner.learners.nested_params import (
    SEPARATOR,
    clone_with_params,
    filter_params_by_suffix,
    get_nested_params,
)
from tuner.learners.recent import RecentRows
from tuner.learners.settings import DataShape, Params

# By default LightGBM logs to standard output and uses every core in each worker.
LIBRARY_DEFAULTS: dict[str, Params] = {"lightgbm": {"verbose": -1, "n_jobs": 1}}
_XGBOOST = "xgboost"


@dataclass(eq=False, repr=False)
class CustomSettings(LearnerSettings):
    """An external scikit-learn classifier or regressor, applied to encoded rows."""

    name = "custom"
    description = "your own estimator"
    prefix = "estimator__"
    no_regression_reason = None

    estimator: Any

    @classmethod
    def is_incremental(cls) -> bool:
        return False

    def learner(self, context: Context) -> Learner[Matrix, Any]:
        return SklearnAdapter(self.estimator, context)

    def cost(self, shape: DataShape, batch_size: int, train_rows: int) -> Cost:
        # A typical estimator. The search calibrates this on completed trials.
        return Cost(
            observe=0.0,
            train=1e-3 + 2e-8 * train_rows * shape.features,
            update=0.0,
            predict=2e-4 + 2e-9 * batch_size * shape.features,
            expert_bytes=4.0 * train_rows * shape.features,
            working_bytes=24.0 * train_rows * shape.features,
        )


@stateful("custom.expert")
class FittedEstimator(NamedTuple):
    estimator: Any
    # The labels passed to `fit`, in the order of `predict_proba`'s columns, and their codes. Both
    # are empty under regression.
    labels: Annotated[NDArray[Any], Dims("n_labels")]
    codes: Annotated[Codes, Dims("n_labels"), Range(0, "n_classes")]


@stateful("custom")
class SklearnAdapter(Learner[Matrix, Any]):
    """An expert is a `FittedEstimator`, or the class code if its rows had only one class."""

    expert_types = (FittedEstimator, int)

    _estimator: Any
    _recent: RecentRows
    _seed: Annotated[int, Range(0, 2**32)]
    _labels: Sequence[Any]
    _positive: str | None
    _is_regression: bool

    def __init__(self, estimator: Any, context: Context) -> None:
        _validate_task(estimator, context.is_regression)
        self._estimator, self._is_regression = estimator, context.is_regression
        self._recent = RecentRows(context.window)
        self._seed, self._labels, self._positive = context.seed, context.labels, context.positive

    def validate_state(self, sizes: Mapping[str, int]) -> None:
        is_valid = len(self._labels) in (0, sizes.get("n_classes", len(self._labels)))
        require(is_valid, "_labels", "must have one label per class")

    def observe(self, rows: Matrix, y: Targets) -> None:
        self._recent.add(rows, y)

    def train(self, n_rows: int, weights: Floats | None = None, previous: Any = None) -> Any:
        X, y = self._recent.get_latest(n_rows)
        # Fancy indexing copies: an estimator may retain its rows, and the window is overwritten.
        if weights is None:
            indices: Any = np.arange(n_rows)
        elif self._accepts_weights():
            indices = np.flatnonzero(weights)
            weights = weights[indices]
        else:
            indices, weights = _resample_by_weight(weights), None
        X, y = X[indices], y[indices]
        if self._is_regression:
            estimator = self._fit_clone(X, y, weights, {})
            return FittedEstimator(estimator, np.empty(0), np.empty(0, np.int32))
        return int(y[0]) if (y == y[0]).all() else self._fit(X, y, weights)

    def predict(self, experts: Sequence[Any], rows: Matrix) -> Targets:
        if self._is_regression:
            values = [expert.estimator.predict(rows) for expert in experts]
            return np.array(values, np.float64).reshape(len(experts), len(rows))
        votes = np.empty((len(experts), len(rows)), np.int32)
        for index, expert in enumerate(experts):
            votes[index] = expert if isinstance(expert, int) else self._predict(expert, rows)
        return votes

    def predict_votes(
        self, experts: Sequence[Any], rows: Matrix, n_classes: int
    ) -> tuple[Codes, Floats]:
        if self._is_regression:
            values = self.predict(experts, rows)
            return np.zeros(values.shape, np.int32), values[..., None]
        votes, scores = (
            self.predict(experts, rows),
            allocate_votes(len(experts), len(rows), n_classes)[1],
        )
        for index, expert in enumerate(experts if n_classes else ()):
            if isinstance(expert, FittedEstimator) and hasattr(expert.estimator, "predict_proba"):
                scores[index][:, expert.codes] = expert.estimator.predict_proba(rows)
            else:
                scores[index, np.arange(len(rows)), votes[index]] = 1
        return votes, scores

    def _accepts_weights(self) -> bool:
        from sklearn.utils.validation import has_fit_parameter

        return has_fit_parameter(self._estimator, "sample_weight")

    def _fit(self, X: Matrix, y: Codes, weights: Floats | None) -> Any:
        params = get_nested_params(self._estimator)
        user_labels = np.array(
            self._labels[: int(y.max()) + 1] if len(self._labels) else range(y.max() + 1)
        )
        present = np.unique(y)
        codes = present[user_labels[present].argsort()]
        labels = user_labels[codes]
        if _needs_ordinal_labels(user_labels, [self._estimator, *params.values()]):
            if user_labels.dtype.kind == "U":  # `scale_pos_weight` applies to the last class.
                codes = codes[np.argsort(labels == str(self._positive), kind="stable")]
            labels = np.arange(len(codes))
        fit_labels = np.empty(len(user_labels), labels.dtype)
        fit_labels[codes] = labels
        overrides = {}
        for name, by_label in filter_params_by_suffix(params, "class_weight").items():
            if isinstance(by_label, Mapping):
                overrides[name] = _map_class_weights(by_label, user_labels[codes], labels)
        return FittedEstimator(self._fit_clone(X, fit_labels[y], weights, overrides), labels, codes)

    def _fit_clone(self, X: Matrix, y: Any, weights: Floats | None, overrides: Params) -> Any:
        params = get_nested_params(self._estimator)
        defaults = _get_default_params(self._estimator, params, self._seed)
        estimator = clone_with_params(self._estimator, defaults | overrides)
        estimator.fit(X, y, **({} if weights is None else {"sample_weight": weights}))
        return estimator

    def _predict(self, expert: Any, X: Matrix) -> Codes:
        return expert.codes[expert.labels.searchsorted(expert.estimator.predict(X))]


def get_library_name(cls: type) -> str:
    """Return the package of `cls` or of a base class if it needs special handling, else ""."""
    packages = (base.__module__.partition(".")[0] for base in cls.__mro__)
    return next((name for name in packages if name in (_XGBOOST, *LIBRARY_DEFAULTS)), "")


def _validate_task(estimator: Any, is_regression: bool) -> None:
    if not hasattr(estimator, "__sklearn_tags__"):
        return
    kind = estimator.__sklearn_tags__().estimator_type
    expected, other = ("regressor", "classifier") if is_regression else ("classifier", "regressor")
    if kind == other:
        target = "numbers" if is_regression else "classes"
        raise InputError(
            f"{type(estimator).__name__} is a {other}, but the target holds {target}. "
            f"Use a {expected}."
        )


def _needs_ordinal_labels(labels: Any, objects: list[Any]) -> bool:
    """XGBoost needs labels 0 to n - 1, and scikit-learn rejects fractional labels."""
    is_fractional = labels.dtype.kind == "f" and (labels % 1).any()
    return is_fractional or any(
        get_library_name(type(component)) == _XGBOOST for component in objects
    )


def _get_default_params(estimator: Any, params: Params, seed: int) -> Params:
    """Return defaults for the parameters that the user left as None, at any depth."""
    values = dict.fromkeys(filter_params_by_suffix(params, "random_state"), seed)
    components = {"": estimator} | {
        name + SEPARATOR: component for name, component in params.items()
    }
    for prefix, component in components.items():
        defaults = LIBRARY_DEFAULTS.get(get_library_name(type(component)), {})
        values |= {prefix + name: value for name, value in defaults.items()}
    return {name: value for name, value in values.items() if params.get(name) is None}


def _map_class_weights(
    by_label: Mapping[Any, float], user_labels: Any, fit_labels: Any
) -> dict[Any, float]:
    """Key the weights by `fit_labels`. A configuration file's keys are always strings."""
    return {
        fit_label: by_label.get(label, by_label.get(str(label), 1.0))
        for label, fit_label in zip(user_labels.tolist(), fit_labels.tolist(), strict=True)
    }


def _resample_by_weight(weights: Floats) -> Codes:
    """Return indices by systematic resampling, in proportion to `weights`."""
    cumulative = np.cumsum(weights)
    positions = (np.arange(len(weights)) + 0.5) * cumulative[-1] / len(weights)
    return np.searchsorted(cumulative, positions).astype(np.int32)
