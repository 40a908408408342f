"""The settings of one stream model, and the chain of stages that they make."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, Literal, NamedTuple

from annotated_types import Ge, Le, doc
from pydantic import StringConstraints

from tuner.core.errors import InputError
from tuner.core.limits import MAX_CLASSES
from tuner.ensembles.base import MethodSettings, ResourceEstimate
from tuner.features.layout import SWITCHES, get_default_switches
from tuner.features.seasonality import SECONDS_PER_DAY
from tuner.features.switches import FeatureSettings, OnOff
from tuner.features.target_history import TargetBaseline
from tuner.learners.base import LearnerSettings
from tuner.learners.parameters import get_parameters
from tuner.learners.settings import (
    DataProfile,
    DataShape,
    LegacyDefault,
    Params,
    SearchSpaceEntries,
    make_log_range,
)

MAX_SEARCHED_LAGS = 4
SEARCHED_SPANS = (0, 1, 20, 200)
# Moving averages double the columns, which wide data seldom repays.
MAX_AVERAGED_FEATURES = 100
# Parameters that mean nothing unless the data has the columns or the task for them.
OPTIONAL_PARAMS = (
    *SWITCHES,
    *("rate_half_life", "lag_classes"),
    *("target_transform", "target_baseline", "level_span", "seasonal_lags", "time_step"),
)
# The key, in `DataProfile.target_defaults`, of the periods that the timestamps allow.
SEASONAL_CHOICE = "seasonal_choice"
_MIN_HALF_LIFE = 1_000


@dataclass(eq=False, repr=False)
class HistorySettings(FeatureSettings):
    """A stream model's features: the optional ones, and those from the labels that have arrived."""

    _: KW_ONLY
    entities: Annotated[
        OnOff, doc("Each entity's counts, recency, latest labels, decayed means and ratings.")
    ] = "off"
    label_lags: Annotated[
        int, Ge(0), Le(100), doc("How many of the latest known labels are features.")
    ] = 0
    lag_classes: Annotated[
        int,
        Ge(2),
        Le(MAX_CLASSES),
        LegacyDefault(None),
        doc("Columns for each lag and each target encoding; further classes share them."),
    ] = 2
    moving_average: Annotated[
        int,
        Ge(0),
        Le(10**6),
        doc("Adds each number minus its mean over about this many labeled rows; 0 is off."),
    ] = 0
    rate_half_life: Annotated[
        int,
        Ge(1),
        LegacyDefault(None),
        doc("Rows after which a label has half its weight in a target encoding or entity mean."),
    ] = 10_000

    @staticmethod
    def get_feature_defaults(profile: DataProfile, accepts_hashed: bool) -> Params:
        """Return the data-dependent defaults. A model has no other of the `OPTIONAL_PARAMS`."""
        defaults: Params = {"lag_classes": max(2, profile.warm_up_classes)}
        if profile.is_regression:
            defaults = {}
        for switch in (block.switch for block in profile.derived):
            defaults[switch] = "on" if switch in get_default_switches(profile.derived) else "off"
        if (profile.n_hashed and not accepts_hashed) or "entities" in defaults:
            defaults["rate_half_life"] = max(_MIN_HALF_LIFE, profile.rows // 2)
        return defaults

    @staticmethod
    def get_feature_ranges(profile: DataProfile, accepts_hashed: bool) -> SearchSpaceEntries:
        entries: SearchSpaceEntries = {
            block.switch: {"choices": ["off", "on"]} for block in profile.derived
        }
        if profile.has_history:
            entries["label_lags"] = {"low": 0, "high": MAX_SEARCHED_LAGS}
        if profile.has_history and profile.shape.features <= MAX_AVERAGED_FEATURES:
            entries["moving_average"] = {"choices": list(SEARCHED_SPANS)}
        if half_life := HistorySettings.get_feature_defaults(profile, accepts_hashed).get(
            "rate_half_life"
        ):
            entries["rate_half_life"] = make_log_range(half_life // 16, 4 * half_life)
        return entries


@dataclass(eq=False, repr=False, kw_only=True)
class TransformSettings:
    """The scale on which a regressor learns its target."""

    target_transform: Annotated[
        Literal["none", "log"], doc("Regression: log learns sign(y) * log(1 + |y|).")
    ] = "none"

    @property
    def is_log(self) -> bool:
        return self.target_transform == "log"


@dataclass(eq=False, repr=False, kw_only=True)
class TargetSettings(TransformSettings):
    """How a stream regressor uses the history of its target."""

    target_baseline: Annotated[
        TargetBaseline,
        doc("Regression: learns the residual from a level, a seasonal mean or an entity's own."),
    ] = "none"
    level_span: Annotated[
        int, Ge(1), Le(10**7), doc("Regression: the rows in the target's fast moving average.")
    ] = 10
    seasonal_lags: Annotated[
        str,
        StringConstraints(pattern=r"^(none|[1-9]\d{0,3}d(,[1-9]\d{0,3}d){0,7})$"),
        doc("Regression: periods in days, such as 1d,7d, whose earlier labels are features."),
    ] = "none"
    time_step: Annotated[
        int, Ge(1), Le(10**8), doc("Regression: the resolution of the seasonal lags, in seconds.")
    ] = 3600

    @property
    def periods(self) -> tuple[int, ...]:
        """The seasonal periods in seconds."""
        days = [] if self.seasonal_lags == "none" else self.seasonal_lags.split(",")
        return tuple(int(text[:-1]) * SECONDS_PER_DAY for text in days)

    @staticmethod
    def get_target_ranges(profile: DataProfile) -> SearchSpaceEntries:
        defaults = profile.target_defaults
        entries: SearchSpaceEntries = {}
        if "target_transform" in defaults:
            entries["target_transform"] = {"choices": ["none", "log"]}
        if span := defaults.get("level_span"):
            entries["level_span"] = make_log_range(max(1, span // 16), 16 * span)
            entries["target_baseline"] = {"choices": ["none", "level"]}
        if periods := defaults.get(SEASONAL_CHOICE):
            entries["target_baseline"]["choices"].append("seasonal")
            entries["seasonal_lags"] = {"choices": ["none", periods]}
        if span and any(block.kind == "series" for block in profile.derived):
            entries["target_baseline"]["choices"].append("entity")
        return entries

    @staticmethod
    def get_target_portfolio(profile: DataProfile) -> list[Params]:
        """Return the transforms that a search tries first, as overrides of the defaults."""
        ranges, portfolio = TargetSettings.get_target_ranges(profile), list[Params]()
        for name in ("target_transform", "target_baseline"):
            choices = ranges.get(name, {}).get("choices", ())
            portfolio += [{name: c} for c in choices if c != profile.target_defaults[name]]
        return portfolio


def validate_regression(learner: type[LearnerSettings]) -> None:
    if reason := learner.no_regression_reason:
        raise InputError(
            f"{learner.name} cannot be used for regression, because {reason}. Use another "
            "learner, such as linear or boost."
        )


class MemberConfig(NamedTuple):
    method: MethodSettings
    learner: LearnerSettings
    history: HistorySettings
    target: TargetSettings = TargetSettings()

    def estimate_resources(
        self, shape: DataShape, n_rows: int, variants: Sequence[Params] = ()
    ) -> ResourceEstimate:
        n_lags = self.history.label_lags
        n_deviations = shape.features * bool(self.history.moving_average)
        features = shape.features + n_deviations + n_lags * self.history.lag_classes
        n_seasonal = 3 * len(self.target.periods)
        n_nonzeros = shape.nonzeros + n_deviations + n_lags + n_seasonal
        input_shape = DataShape(features + n_seasonal, n_nonzeros, shape.classes)
        return self.method.estimate_resources(self.learner, input_shape, n_rows, variants)

    def as_variant_of(self, other: MemberConfig) -> Params | None:
        """Return how this differs from `other`, if it is only in ways that can share its pass."""
        shareable = other.method.get_shared_variants(type(other.learner))
        differences: Params = {}
        parts: list[tuple[Any, Any]] = [*zip(self, other, strict=True)]
        for part, other_part in parts:
            if type(part) is not type(other_part) or not (names := get_parameters(part.__class__)):
                return None
            values: dict[str, Any] = {name: getattr(part, name) for name in names}
            differences |= {k: v for k, v in values.items() if v != getattr(other_part, k)}
        return differences if differences and differences.keys() <= shareable.keys() else None
