"""The models as scikit-learn estimators.

Each registered settings class has a classifier, named without the `Settings`, and a regressor:
`SVM` and `SVMRegressor`, `SEA` and `SEARegressor`, and so on.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Self

from sklearn.base import BaseEstimator, is_classifier, is_regressor

from tuner.core.batch import Batch
from tuner.core.errors import InputError
from tuner.datasets.schema.rows import to_pandas
from tuner.datasets.weights import validate_total_weight
from tuner.ensembles.base import MethodSettings
from tuner.ensembles.river import RiverSettings
from tuner.ensembles.stacking import BlendSettings
from tuner.estimators import external
from tuner.estimators.background import BackgroundSample
from tuner.estimators.base import Estimator, extract_settings
from tuner.estimators.classifier import Classifier
from tuner.estimators.registry import MODELS
from tuner.estimators.regressor import Regressor
from tuner.estimators.stream_estimator import StreamEstimator
from tuner.estimators.stream_tasks import StreamClassifier, StreamRegressor
from tuner.features.switches import FeatureSettings
from tuner.learners.adapter import CustomSettings
from tuner.learners.base import LearnerSettings
from tuner.learners.svm.learner import SVMSettings
from tuner.monitoring.monitor import Monitor
from tuner.pipeline.member import HistorySettings, MemberConfig, TargetSettings, TransformSettings
from tuner.pipeline.stationary import StationaryModel


@dataclass(eq=False, repr=False, kw_only=True)
class StationaryEstimator(FeatureSettings, Estimator):
    """A learner alone. Inside a stream model it trains the experts instead."""

    seed: int = 0

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on these rows, in any order. A row of weight 0 is left out."""
        with self.lock:
            X, y = to_pandas(X), to_pandas(y)
            self._validate_training_columns(X, y)
            rows, task = self._encode(X, is_first=True), self._build_task()
            labels = task.encode(self._read_labels(y, len(rows), task))
            validate_total_weight(weights := self._read_weights(X, sample_weight, len(rows)))
            self.model_ = StationaryModel(
                _extract_learner(self, isinstance(self, Regressor)),
                self._build_context(self.seed, rows),
                task,
                Batch(rows, labels, weights=weights),
                self._get_switches(),
                extract_settings(self, TransformSettings).is_log,
            )
            self.monitor_ = Monitor(self.encoding, n_rows=len(rows))
            self.background_ = BackgroundSample.from_unordered(rows)
            self.__dict__.pop("fitted_params_", None)
        return self

    def _get_switches(self) -> tuple[str, ...]:
        return extract_settings(self, FeatureSettings).switches


@dataclass(eq=False, repr=False)
class StationaryClassifier(StationaryEstimator, Classifier):
    """A learner alone, for classes."""


@dataclass(eq=False, repr=False)
class StationaryRegressor(TransformSettings, StationaryEstimator, Regressor):
    """A learner alone, for numbers."""


@dataclass(eq=False, repr=False)
class MethodEstimator(HistorySettings, StreamEstimator):
    """`learner` is one of this package's or any scikit-learn estimator; the default is `SVM()`."""

    learner: Any = None

    def _build_member_configs(self) -> list[MemberConfig]:
        method = extract_settings(self, _find_settings_class(self, MethodSettings))
        method.validate_params()
        is_regression = isinstance(self, Regressor)
        if isinstance(method, RiverSettings):
            last_step = type(getattr(self.learner, "_last_step", self.learner))
            if (
                not external.is_river(last_step)
                or external.is_regressor(last_step) != is_regression
            ):
                kind = "regressor" if is_regression else "classifier"
                raise InputError(f"learner={self.learner!r} is not a River {kind}. Pass one.")
            learner: LearnerSettings = CustomSettings(self.learner)
        elif self.learner is None:
            learner = SVMSettings()
        else:
            if isinstance(self.learner, StationaryEstimator):
                names = *vars(FeatureSettings()), *vars(TransformSettings())
                _reject_inner_params(self.learner, "a learner", names)
            learner = _extract_learner(self.learner, is_regression)
        history = extract_settings(self, HistorySettings)
        return [MemberConfig(method, learner, history, extract_settings(self, TargetSettings))]


@dataclass(eq=False, repr=False)
class MethodClassifier(MethodEstimator, StreamClassifier):
    """`learner` is one of this package's or any scikit-learn classifier; the default is `SVM()`.

    >>> from tuner import SEA, SVM
    >>> model = SEA(SVM(C=6, gamma=1.0), batch_size=4, ems=5)
    >>> model = model.partial_fit([[0.0], [1.0], [0.1], [0.9]], ["low", "high", "low", "high"])
    >>> model.predict([[0.2], [0.8]]).tolist()
    ['low', 'high']
    """


@dataclass(eq=False, repr=False)
class MethodRegressor(TargetSettings, MethodEstimator, StreamRegressor):
    """`learner` is one of this package's or any scikit-learn regressor; the default is an SVM.

    >>> from tuner import LinearRegressor, OnlineRegressor
    >>> X = [[row % 10] for row in range(1000)]
    >>> model = OnlineRegressor(LinearRegressor()).fit(X, [50 + 3 * x for (x,) in X])
    >>> model.predict([[2], [8]]).round().tolist()
    [56.0, 74.0]
    """


@dataclass(eq=False, repr=False)
class BlendEstimator(BlendSettings, StreamEstimator):
    # The class that each member must have, and an example of members.
    _member_class: ClassVar[type[MethodEstimator]]
    _example: ClassVar[str]

    def _build_member_configs(self) -> list[MemberConfig]:
        members = self.members if isinstance(self.members, list | tuple) else []
        if not members or not all(isinstance(member, self._member_class) for member in members):
            raise InputError(
                f"members={self.members!r} is not valid: give a list of stream models, such as "
                f"{self._example}."
            )
        for member in members:
            _reject_inner_params(member, "a member of a blend", ("seed", "label_delay"))
        return [config for member in members for config in member._build_member_configs()]

    def _build_blend_settings(self) -> BlendSettings:
        return extract_settings(self, BlendSettings)


@dataclass(eq=False, repr=False)
class Blend(BlendEstimator, StreamClassifier):
    """Online stacking of stream classifiers, its `members`."""

    _member_class = MethodClassifier
    _example = "[tuner.Online(tuner.KNN()), tuner.SEA(tuner.Tree())]"


@dataclass(eq=False, repr=False)
class BlendRegressor(BlendEstimator, StreamRegressor):
    """Online stacking of stream regressors, its `members`."""

    _member_class = MethodRegressor
    _example = "[tuner.OnlineRegressor(tuner.KNN()), tuner.SEARegressor(tuner.Tree())]"


@cache
def get_estimator_class(settings: type, is_regression: bool, /) -> type:
    if issubclass(settings, MethodSettings):
        base: type = MethodRegressor if is_regression else MethodClassifier
    else:
        base = StationaryRegressor if is_regression else StationaryClassifier
    name = _get_class_name(settings, is_regression)
    body = {"__module__": __name__, "__doc__": settings.__doc__}
    return dataclass(eq=False, repr=False)(type(name, (settings, base), body))


def get_estimator_names() -> dict[str, tuple[type, bool]]:
    """Return the arguments of `get_estimator_class` by the name of its result."""
    return {
        _get_class_name(settings, is_regression): (settings, is_regression)
        for is_regression in (False, True)
        for parts in MODELS.values()
        for settings in parts
        if settings and not (is_regression and getattr(settings, "no_regression_reason", None))
    }


def __getattr__(name: str) -> type:
    names = get_estimator_names()
    if name in names:
        return get_estimator_class(*names[name])
    settings, _ = names.get(name.removesuffix("Regressor"), (None, False))
    reason = getattr(settings, "no_regression_reason", None)
    raise AttributeError(
        f"tuner has no estimator {name!r}{f', because {reason}' if reason else ''}"
    )


def _reject_inner_params(inner: Estimator, role: str, names: Iterable[str]) -> None:
    """Refuse parameters that only the outermost estimator applies."""
    for name in ("threshold", "positive", "objective", "encoding", *names):
        if (value := getattr(inner, name, None)) != getattr(type(inner), name, None):
            raise InputError(
                f"{name}={value!r:.40} has no effect on {role}. Set it on the enclosing estimator."
            )


def _get_class_name(settings: type, is_regression: bool) -> str:
    return settings.__name__.removesuffix("Settings") + "Regressor" * is_regression


def _find_settings_class(estimator: Any, kind: type) -> type:
    """Return the settings class from which an estimator's class was made."""
    bases = type(estimator).__mro__
    return next(c for c in bases if issubclass(c, kind) and not issubclass(c, Estimator))


def _extract_learner(learner: Any, is_regression: bool) -> LearnerSettings:
    if isinstance(learner, LearnerSettings):
        return extract_settings(learner, _find_settings_class(learner, LearnerSettings))
    has_task = is_regressor if is_regression else is_classifier
    if isinstance(learner, BaseEstimator) and has_task(learner):
        return CustomSettings(learner)
    kind, example = ("regressor", "SVMRegressor") if is_regression else ("classifier", "SVM")
    raise InputError(f"learner={learner!r} is not a {kind}. Pass one, such as tuner.{example}().")
