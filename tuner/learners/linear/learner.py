"""The parameters and the cost model of `linear`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le, doc

from tuner.learners.base import Context, Cost, Learner, LearnerSettings
from tuner.learners.linear.model import MAX_COVARIANCE_SIZE, MAX_RANDOM_FEATURES, KalmanModel
from tuner.learners.rowwise import RowwiseLearner
from tuner.learners.settings import DataProfile, DataShape, Params, SearchSpaceEntries


@dataclass(eq=False, repr=False)
class LinearSettings(LearnerSettings):
    name = "linear"
    description = "a linear model, on the columns and on random features"
    display_name = "a linear model, which adds up weighted features"
    accepts_hashed = True
    no_regression_reason = None

    loss: Annotated[
        Literal["log", "squared"], doc("Classification only: logistic regression or least squares.")
    ] = "log"
    random_features: Annotated[
        int,
        Ge(0),
        Le(MAX_RANDOM_FEATURES),
        doc("Random ReLU features that are added to the columns."),
    ] = 0
    covariance: Annotated[
        Literal["auto", "diagonal"],
        doc(f"The weights' covariance; auto is full up to {MAX_COVARIANCE_SIZE} features."),
    ] = "auto"
    prior_variance: Annotated[
        float, Ge(1e-6), Le(1e3), doc("A weight's prior variance; smaller regularizes more.")
    ] = 1.0
    drift: Annotated[
        float, Ge(0), Le(1), doc("Process noise: the variance added to a weight per row.")
    ] = 1e-5
    adaptation: Annotated[
        float, Ge(0), Le(1), doc("The learning rate of each feature's drift; 0 keeps it fixed.")
    ] = 0.04
    key_drift: Annotated[
        float, Ge(0), Le(1), doc("The drift of a hashed feature, per occurrence.")
    ] = 1e-6

    @classmethod
    def defaults(cls, profile: DataProfile, method: str | None) -> Params:
        if profile.is_regression:
            return _get_regression_defaults(profile, method)
        if method is None:
            return {"random_features": _choose_unit_count(128, profile), "prior_variance": 0.1}
        if method != "online":
            return {}
        if profile.n_hashed:  # Hashed features already give it many.
            return {"random_features": 0}
        # The drift adapts for the very next row, which is too fast under a label delay.
        delayed = {"drift": 1e-6, "adaptation": 0.01} if profile.label_delay else {}
        return {"random_features": _choose_unit_count(64, profile)} | delayed

    @classmethod
    def ranges(cls, profile: DataProfile, method: str | None) -> SearchSpaceEntries:
        return {"loss": "squared"} if profile.is_regression else {}

    @classmethod
    def get_portfolio(cls, profile: DataProfile, method: str | None) -> list[Params]:
        if method != "online":
            return []
        if profile.is_regression:
            return [
                {
                    "random_features": _choose_unit_count(256, profile),
                    "drift": 1e-6,
                    "adaptation": 0.0,
                },
                {"random_features": 0, "prior_variance": 10.0, "drift": 1e-4},
                {"prior_variance": 0.05, "drift": 1e-8, "adaptation": 0.0},
            ]
        slow_drift = {"prior_variance": 0.02, "drift": 1e-8, "adaptation": 0.0}
        fast_drift = {"prior_variance": 10.0, "label_lags": 2}
        if profile.label_delay:
            fast_drift = {"prior_variance": 0.1, "drift": 1e-6, "adaptation": 0.0}
        regularized = {"random_features": _choose_unit_count(128, profile)} | slow_drift
        return [
            *([regularized] if profile.n_hashed else []),
            {"random_features": 0, "drift": 1e-5, "adaptation": 0.04},
            {"loss": "squared", "random_features": _choose_unit_count(128, profile)},
            {"loss": "squared", "random_features": _choose_unit_count(256, profile)} | slow_drift,
            {"loss": "squared"} | fast_drift,
            {"loss": "squared", "moving_average": 20},
        ]

    @classmethod
    def get_unused_params(cls, method: str | None) -> Collection[str]:
        return ("window",) if method == "online" else ("drift", "adaptation", "key_drift")

    def learner(self, context: Context) -> Learner[Any, Any]:
        return RowwiseLearner(self, context)

    def build_expert(self, context: Context) -> KalmanModel:
        return self._build_model(context, is_drifting=False)

    def build_online_stage(self, context: Context, variants: Sequence[Params]) -> KalmanModel:
        return self._build_model(context, is_drifting=True)

    def estimate_online_cost(
        self, shape: DataShape, window: int, variants: Sequence[Params]
    ) -> tuple[float, float]:
        return self._estimate_query_seconds(shape) + self._estimate_update_seconds(
            shape
        ), self._estimate_bytes(shape)

    def cost(self, shape: DataShape, batch_size: int, train_rows: int) -> Cost:
        update_seconds = self._estimate_update_seconds(shape)
        setup_seconds = 1.5e-4 + 4e-8 * shape.features * self.random_features
        return Cost(
            observe=2e-10 * batch_size * shape.features,
            train=setup_seconds + train_rows * (update_seconds + 1.5e-8 * shape.features),
            update=1e-5 + batch_size * update_seconds,
            predict=6e-6 + batch_size * self._estimate_query_seconds(shape),
            expert_bytes=self._estimate_bytes(shape),
            working_bytes=12.0 * train_rows * shape.features,
        )

    def _build_model(self, context: Context, is_drifting: bool) -> KalmanModel:
        return KalmanModel(
            loss=context.loss,
            is_logistic=self.loss == "log" and not context.is_regression,
            n_units=int(self.random_features),
            max_covariance_size=self._get_max_covariance_size(),
            prior_variance=float(self.prior_variance),
            drift=float(self.drift * is_drifting),
            adaptation=float(self.adaptation * is_drifting),
            hashed_drift=float(self.key_drift * is_drifting),
            n_hashed=context.n_keys,
            seed=context.seed,
        )

    def _get_max_covariance_size(self) -> int:
        return MAX_COVARIANCE_SIZE if self.covariance == "auto" else 0

    def _count_covariance_cells(self, shape: DataShape) -> int:
        n_features = shape.features + 1 + self.random_features
        return n_features**2 if n_features <= self._get_max_covariance_size() else n_features

    def _estimate_query_seconds(self, shape: DataShape) -> float:
        active = shape.nonzeros + self.random_features / 2
        scaling = 1.6e-7 + 3e-10 * shape.features + 4e-9 * shape.nonzeros
        projecting = 1e-10 * shape.nonzeros * self.random_features
        return scaling + projecting + active * (2e-9 + 2e-10 * shape.classes) + 1e-8 * shape.classes

    def _estimate_update_seconds(self, shape: DataShape) -> float:
        active = shape.nonzeros + self.random_features / 2
        return (
            self._estimate_query_seconds(shape)
            + 1.5e-8 * active
            + 2e-10 * self._count_covariance_cells(shape)
        )

    def _estimate_bytes(self, shape: DataShape) -> float:
        weights = (shape.features + self.random_features) * (shape.classes + 8)
        early_rows = 2048 * shape.features
        projection = shape.features * self.random_features
        return 8.0 * (self._count_covariance_cells(shape) + weights) + 4.0 * (
            early_rows + projection
        )


def _get_regression_defaults(profile: DataProfile, method: str | None) -> Params:
    """A numeric target is less noisy than a class, so it repays more random features."""
    defaults: Params = {"loss": "squared"}
    if method in (None, "online"):
        defaults["random_features"] = _choose_unit_count(128, profile)
    return defaults | ({"drift": 1e-6, "adaptation": 0.01} if profile.label_delay else {})


def _choose_unit_count(max_units: int, profile: DataProfile) -> int:
    """Return the most random features, up to `max_units`, that keep the full covariance."""
    limit = min(max_units, MAX_COVARIANCE_SIZE - 1 - profile.shape.features)
    return next((units for units in (256, 128, 64) if units <= limit), 0)
