"""A model by name: a method with a learner, or a blend of such models, and its parameters."""

import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import tuner
from tuner.core.errors import InputError, Option, make_unknown_name_error
from tuner.ensembles.base import MethodSettings
from tuner.ensembles.river import RiverSettings
from tuner.ensembles.stacking import BlendSettings
from tuner.estimators import external
from tuner.estimators.registry import LEARNERS, METHODS, MODELS, list_model_names, register
from tuner.features.switches import FeatureSettings
from tuner.learners.adapter import CustomSettings
from tuner.learners.base import LearnerSettings
from tuner.learners.parameters import SCALE, Parameter, get_parameters
from tuner.learners.settings import (
    DataProfile,
    Params,
    SearchSpaceEntries,
    Settings,
    round_to_two_digits,
)
from tuner.learners.trees.boost import keeps_history
from tuner.pipeline.decision import DecisionSettings
from tuner.pipeline.member import (
    OPTIONAL_PARAMS,
    HistorySettings,
    MemberConfig,
    TargetSettings,
    TransformSettings,
    validate_regression,
)
from tuner.pipeline.regression import Regression

# Dated tables have noisy labels and similar members, whose free weights would overfit.
_DATED_SHRINKAGE = 50.0
BLEND = BlendSettings.name


@dataclass(frozen=True)
class ModelSpec:
    """A method with a learner, or a learner alone for stationary data.

    >>> list(ModelSpec.from_name("sea-svm").parameters)[:4]
    ['batch_size', 'ems', 'C', 'gamma']
    """

    name: str
    estimator: str | None = None  # An external estimator, as `external.as_text` names it.

    @classmethod
    def from_name(cls, name: str, estimator: str | None = None) -> ModelSpec:
        if not isinstance(name, str) or name.lower() not in list_model_names():
            raise make_unknown_name_error("model", str(name), list_model_names())
        if name.lower() == BlendSettings.name:
            return BlendSpec(BlendSettings.name)
        model = cls(name.lower())
        if model.learner is not CustomSettings:
            return model
        if estimator is None:
            raise InputError(
                t"{name} needs an external estimator. Pass {Option('space', 'FILE')}, where FILE "
                t'has a line such as estimator = "sklearn.linear_model.LogisticRegression".'
            )
        if model.name not in (supported := list_estimator_models(estimator)):
            raise InputError(
                t"{estimator} cannot run as {name}. Set {Option('model')} to one of: "
                t"{', '.join(supported)}."
            )
        return cls(model.name, estimator)

    @property
    def method(self) -> type[MethodSettings] | None:
        return MODELS[self.name][0]

    @property
    def learner(self) -> type[LearnerSettings]:
        return MODELS[self.name][1]

    @property
    def is_stationary(self) -> bool:
        return self.method is None

    @property
    def has_threshold(self) -> bool:
        """Whether `threshold` is the decision rule's, and not an external estimator's."""
        return "threshold" in self._common_parameters

    @property
    def description(self) -> str:
        if self.method is None:
            return f"{self.learner.description} alone, for stationary data"
        return f"{self.method.description} with {self.learner.description}"

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """A learner's parameter whose name is otherwise taken gets the learner's `prefix`."""
        learner = {self._get_public_name(name): p for name, p in self._learner_parameters.items()}
        renamed = {name: replace(parameter, name=name) for name, parameter in learner.items()}
        return (
            self._method_parameters | renamed | self._history_parameters | self._common_parameters
        )

    @property
    def variants(self) -> dict[str, Sequence[int]]:
        """The parameters whose values can share a pass, with the values worth adding."""
        return dict(self.method.get_shared_variants(self.learner)) if self.method else {}

    def get_defaults(self, profile: DataProfile | None = None) -> Params:
        """An external estimator keeps its own defaults, which need not be plain values."""
        declared = (p for p in self.parameters.values() if p.type is not Any)
        params = {p.name: p.default for p in declared if p.default is not None}
        if profile is None:
            return {k: v for k, v in params.items() if k not in self._target_parameters}
        data_defaults = HistorySettings.get_feature_defaults(profile, self.learner.accepts_hashed)
        data_defaults |= _select(profile.target_defaults, self._target_parameters)
        absent = self._history_parameters.keys() & set(OPTIONAL_PARAMS) - data_defaults.keys()
        data_defaults |= self.method.defaults(profile, self.learner) if self.method else {}
        data_defaults |= self._rename_learner_params(
            self.learner.defaults(profile, self._method_name)
        )
        return {
            name: data_defaults.get(name, params[name]) for name in params if name not in absent
        }

    def get_default_scale(self, is_images: bool) -> str:
        return "none" if is_images else self.learner.default_scale

    def get_ranges(self, profile: DataProfile | None = None) -> list[SearchSpaceEntries]:
        """Return what is searched. Later entries amend or replace earlier ones."""
        layers = [load_builtin_ranges(self.method) if self.method else {}]
        layers.append(self._rename_learner_params(load_builtin_ranges(self.learner)))
        if profile:
            features = HistorySettings.get_feature_ranges(profile, self.learner.accepts_hashed)
            layers.append(_select(features, self._history_parameters))
            targets = TargetSettings.get_target_ranges(profile)
            layers.append(_select(targets, self._target_parameters))
            layers.append(self.method.ranges(profile, self.learner) if self.method else {})
            layers.append(
                self._rename_learner_params(self.learner.ranges(profile, self._method_name))
            )
        return [_select(entries, self.parameters) for entries in layers]

    def get_portfolio(self, profile: DataProfile) -> list[Params]:
        """Return changes to the defaults that a search tries before it samples."""
        changes = self.learner.get_portfolio(profile, self._method_name)
        changes = [_select(self._rename_learner_params(c), self.parameters) for c in changes]
        if changes and "entities" in self.get_defaults(profile):
            # With few positives or few rows per entity, entity features only add noise.
            changes.insert(1, changes[0] | {"entities": "off"})
        targets = TargetSettings.get_target_portfolio(profile)
        return [*filter(None, (_select(c, self._target_parameters) for c in targets)), *changes]

    def get_probe_params(self, params: Params) -> Params:
        """Return parameters like these, under which a run is short."""
        limits = dict(self.method.probe if self.method else {})
        limits |= self._rename_learner_params(dict(self.learner.probe))
        return params | {
            name: limit if isinstance(limit, str) else min(limit, params[name])
            for name, limit in _select(limits, params).items()
        }

    def validate_params(self, params: Params) -> Params:
        """Return the given parameters in their proper types and order."""
        aliases = {
            self.learner.prefix + k: self._get_public_name(k) for k in self._learner_parameters
        }
        return self._validate_values(
            {k if k in self.parameters else aliases.get(k, k): v for k, v in params.items()}
        )

    def _validate_values(self, params: Params) -> Params:
        for name in params.keys() - self.parameters.keys():
            raise make_unknown_name_error(f"{self.name} parameter", name, self.parameters)
        return {
            name: p.validate(params[name]) for name, p in self.parameters.items() if name in params
        }

    def validate_combination(self, params: Params) -> None:
        """Refuse values that are valid alone, but from which no model can be built."""
        (self.build_learner_settings if self.is_stationary else self.build_member_configs)(params)

    def supports(self, task: str) -> bool:
        """Return False for a built-in learner that cannot serve `task`."""
        return task != Regression.name or not self.learner.no_regression_reason

    def validate_task(self, task: str, params: Params) -> None:
        """Refuse a learner, an external estimator or a parameter that is for the other task."""
        is_regression = task == Regression.name
        if self.estimator:
            external.validate_task(self.estimator, is_regression)
        elif is_regression:
            validate_regression(self.learner)
        self._validate_task_params(task, params)

    def _validate_task_params(self, task: str, params: Params) -> None:
        is_regression = task == Regression.name
        for name in _select(
            params, self._decision_parameters if is_regression else self._target_parameters
        ):
            raise InputError(f"The parameter {name} does not apply to {task}. Leave it out.")

    def build_member_configs(self, params: Params) -> list[MemberConfig]:
        """Return a stream model's settings. Only a blend has more than one."""
        history = self._build_settings(HistorySettings, params)
        method, learner = self.build_method_settings(params), self.build_learner_settings(params)
        return [
            MemberConfig(method, learner, history, self._build_settings(TargetSettings, params))
        ]

    def build_transform_settings(self, params: Params) -> TransformSettings:
        return self._build_settings(TransformSettings, params)

    def build_feature_settings(self, params: Params) -> FeatureSettings:
        return self._build_settings(FeatureSettings, params)

    def build_blend_settings(self, params: Params) -> BlendSettings | None:
        return None

    def build_decision_settings(self, params: Params, positive: str | None) -> DecisionSettings:
        return self._build_settings(DecisionSettings, params, positive=positive)

    def build_method_settings(self, params: Params) -> MethodSettings:
        assert self.method
        settings = self.method(**_select(params, self._method_parameters))
        settings.validate_params()
        return settings

    def build_learner_settings(self, params: Params) -> LearnerSettings:
        names = {self._get_public_name(name): name for name in self._learner_parameters}
        arguments = {names[name]: value for name, value in _select(params, names).items()}
        if self.estimator is None:
            return self.learner(**arguments)
        try:
            return CustomSettings(external.parse_estimator_spec(self.estimator).build(arguments))
        except (TypeError, ValueError) as error:
            raise InputError(f"Cannot build {self.estimator} from {arguments}: {error}") from None

    @property
    def _method_name(self) -> str | None:
        return self.method.name if self.method else None

    @cached_property
    def _common_parameters(self) -> dict[str, Parameter]:
        return {SCALE.name: SCALE} | self._decision_parameters

    @property
    def _decision_parameters(self) -> dict[str, Parameter]:
        return self._get_optional_parameters(DecisionSettings)

    @property
    def _target_parameters(self) -> dict[str, Parameter]:
        return self._get_optional_parameters(TargetSettings if self.method else TransformSettings)

    @property
    def _history_parameters(self) -> dict[str, Parameter]:
        features = self._get_optional_parameters(
            HistorySettings if self.method else FeatureSettings
        )
        return features | self._target_parameters

    def _get_optional_parameters(self, settings: type) -> dict[str, Parameter]:
        """A parameter of an external estimator hides the optional one of the same name."""
        external_names = self._learner_parameters if self.estimator else ()
        return {
            name: p for name, p in get_parameters(settings).items() if name not in external_names
        }

    def _build_settings[Kind](self, kind: type[Kind], params: Params, **others: Any) -> Kind:
        return kind(**_select(params, self._get_optional_parameters(kind)), **others)

    @cached_property
    def _method_parameters(self) -> dict[str, Parameter]:
        if self.method is None:
            return {}
        unused = self.method.get_unused_params(self.learner)
        return {name: p for name, p in get_parameters(self.method).items() if name not in unused}

    @cached_property
    def _learner_parameters(self) -> dict[str, Parameter]:
        if self.estimator is None:
            unused = self.learner.get_unused_params(self._method_name)
            return {k: p for k, p in get_parameters(self.learner).items() if k not in unused}
        defaults = external.parse_estimator_spec(self.estimator).get_defaults()
        return {name: Parameter(name, Any, default) for name, default in defaults.items()}

    def _get_public_name(self, name: str) -> str:
        others = self._method_parameters, self._history_parameters, self._common_parameters
        is_taken = any(name in parameters for parameters in others)
        is_taken |= bool(self.estimator) and name == "layers"  # As format 1 stored it.
        if not (is_taken and name in self._learner_parameters):
            return name
        while name in self._learner_parameters:  # A nested estimator's may have the same prefix.
            name = self.learner.prefix + name
        return name

    def _rename_learner_params(self, values: Params) -> Params:
        return {self._get_public_name(name): value for name, value in values.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        # The classes are pickled too, since a worker has not seen what the driver registered.
        parts = [p for p in (self.method, self.learner) if p and not self.estimator]
        parts += (
            [self.method] if self.method and self.estimator and self.method.name in METHODS else []
        )
        return _unpickle_spec, (self.name, self.estimator, parts)


class BlendSpec(ModelSpec):
    """Its members share its encoding, its seed and its label delay."""

    is_stationary = False
    description = BlendSettings.description

    @property
    def variants(self) -> dict[str, Sequence[int]]:
        return {}

    @property
    def _target_parameters(self) -> dict[str, Parameter]:
        return {}

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        return get_parameters(BlendSettings) | self._common_parameters

    def get_defaults(self, profile: DataProfile | None = None) -> Params:
        """Without a search, it blends the learners that have a row-by-row form."""
        is_regression = profile is not None and profile.is_regression
        names = [
            f"online-{name}"
            for name, learner in LEARNERS.items()
            if learner.has_online_stage() and not (is_regression and learner.no_regression_reason)
        ]
        members = [
            as_member(ModelSpec(name), ModelSpec(name).get_defaults(profile)) for name in names
        ]
        # Weights that chase late labels are always behind.
        adaptation = BlendSettings.adaptation / (1 + (profile.label_delay if profile else 0) / 4)
        return {
            "members": members,
            "adaptation": round_to_two_digits(adaptation),
            "shrinkage": _DATED_SHRINKAGE if _shrinks_weights(profile) else BlendSettings.shrinkage,
            "scale": SCALE.default,
        }

    def get_default_scale(self, is_images: bool) -> str:
        return "none" if is_images else "standard"

    def get_ranges(self, profile: DataProfile | None = None) -> list[SearchSpaceEntries]:
        shrinkage = {"shrinkage": {"choices": [BlendSettings.shrinkage, _DATED_SHRINKAGE]}}
        return [load_builtin_ranges(BlendSettings), shrinkage if _shrinks_weights(profile) else {}]

    def get_portfolio(self, profile: DataProfile) -> list[Params]:
        """Members of unequal quality need free weights."""
        return [{"shrinkage": BlendSettings.shrinkage}] if _shrinks_weights(profile) else []

    def get_probe_params(self, params: Params) -> Params:
        probes = [
            as_member(model, model.get_probe_params(member_params))
            for model, member_params in get_members(params)
        ]
        return params | {"members": probes}

    def validate_params(self, params: Params) -> Params:
        validated = self._validate_values(params)
        if "members" in validated:
            members = get_members(validated)
            validated["members"] = [
                as_member(model, model.validate_params(member_params))
                for model, member_params in members
            ]
        return validated

    def supports(self, task: str) -> bool:
        return True

    def validate_task(self, task: str, params: Params) -> None:
        self._validate_task_params(task, params)
        for model, member_params in get_members(params) if "members" in params else ():
            model.validate_task(task, member_params)

    def build_member_configs(self, params: Params) -> list[MemberConfig]:
        members = get_members(self.get_defaults() | params)
        return [
            config
            for model, member_params in members
            for config in model.build_member_configs(member_params)
        ]

    def build_blend_settings(self, params: Params) -> BlendSettings:
        return BlendSettings(**_select(params, ("adaptation", "shrinkage")))

    def __reduce__(self) -> tuple[Any, ...]:
        return BlendSpec, (self.name,)


def _shrinks_weights(profile: DataProfile | None) -> bool:
    return profile is not None and keeps_history(profile) and not profile.is_regression


def as_member(model: ModelSpec, params: Params) -> Params:
    """Return a member's table. What is common to all is left to the blend."""
    member_params = {
        name: value for name, value in params.items() if name not in ("scale", "threshold")
    }
    return {"model": model.name} | member_params


def get_members(params: Params) -> list[tuple[ModelSpec, Params]]:
    members = []
    for table in params["members"]:
        member_params = dict(table) if isinstance(table, dict) else {"model": table}
        name = str(member_params.pop("model", None))
        if name not in MODELS or not can_be_member(ModelSpec(name)):
            raise InputError(
                f"A blend cannot have the member {table!r}. Name a built-in stream model, as in "
                '{ model = "online-knn", k = 5 }.'
            )
        members.append((ModelSpec(name), member_params))
    return members


def can_be_member(model: ModelSpec) -> bool:
    return not model.is_stationary and model.learner.name in LEARNERS


def list_estimator_models(path: str) -> list[str]:
    """Return the models that can run the external estimator at `path`."""
    is_river = external.is_river(external.parse_estimator_spec(path).last_step)
    return [
        name
        for name, (method, learner) in MODELS.items()
        if learner is CustomSettings and (method is RiverSettings) == is_river
    ]


@cache
def load_builtin_ranges(settings: type[Settings]) -> SearchSpaceEntries:
    """Return the ranges in a method's or a learner's space file."""
    package = Path(tuner.__file__).parent
    # A wheel has the directory inside the package; a checkout has it beside the package.
    paths = (root / "search_spaces" / f"{settings.name}.toml" for root in (package, package.parent))
    path = settings.space_file or next(filter(Path.is_file, paths), None)
    return tomllib.loads(path.read_text(encoding="utf-8"))["params"] if path else {}


def _unpickle_spec(name: str, estimator: str | None, parts: list[Any]) -> ModelSpec:
    if name not in MODELS:
        register(*parts)
    return ModelSpec(name, estimator)


def _select(values: Params, names: Iterable[str]) -> Params:
    return {name: values[name] for name in names if name in values}
