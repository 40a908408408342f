"""A model with its parameters, and the files that carry it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ConfigDict

from tuner.core.batch import Batch
from tuner.core.delay import Delay
from tuner.core.errors import InputError, Option, make_unknown_name_error
from tuner.estimators import external
from tuner.estimators.documents import flatten_settings, read_document, unflatten_settings
from tuner.estimators.format_version import FORMAT_VERSION, upgrade_params, validate_format_version
from tuner.estimators.model_spec import ModelSpec
from tuner.estimators.protocol import EvaluationProtocol
from tuner.features.encoding import Encoding
from tuner.io.selection import Selection
from tuner.learners.base import Context
from tuner.learners.parameters import validate_seed
from tuner.learners.settings import Params
from tuner.metrics.registry import METRICS
from tuner.pipeline.classification import Classification
from tuner.pipeline.labels import LabelEncoder
from tuner.pipeline.pipeline import Pipeline
from tuner.pipeline.regression import Regression
from tuner.pipeline.stationary import StationaryModel
from tuner.pipeline.task import Task

TASKS: dict[str, type[Task]] = {task.name: task for task in (Classification, Regression)}


@dataclass(frozen=True)
class Origin:
    """How a configuration was scored. `tuner run --config` repeats this unless told otherwise."""

    stream: str | None = None
    selection: Selection = field(default_factory=Selection)
    protocol: EvaluationProtocol = field(default_factory=EvaluationProtocol)
    score: float | None = None
    held_out: float | None = None
    seconds: float | None = None
    study: str | None = None
    trial: int | None = None
    # Every class label of a user's data, as text.
    classes: tuple[str, ...] = ()
    # The columns that alone predict the label almost perfectly.
    target_leakage: tuple[str, ...] = ()

    __pydantic_config__ = ConfigDict(coerce_numbers_to_str=True)


@dataclass(frozen=True)
class Configuration:
    model: ModelSpec
    params: Params
    seed: int = 0
    encoding: Encoding | None = None
    origin: Origin = field(default_factory=Origin)

    def build_task(
        self, name: str, protocol: EvaluationProtocol, labels: Iterable[Any] = ()
    ) -> Task:
        """Return the task of that `name`. Classification starts with the known `labels`."""
        if name == Regression.name:
            return Regression(METRICS[protocol.metric].loss)
        decision = self.model.build_decision_settings(self.params, protocol.positive)
        return Classification(LabelEncoder(labels), decision)

    def build_pipeline(
        self, context: Context, task: Task, delay: Delay = 0, variants: Sequence[Params] = ()
    ) -> Pipeline:
        """Return an untrained stream model. The `variants` run beside it."""
        configs = self.model.build_member_configs(self.params)
        blend = self.model.build_blend_settings(self.params)
        return Pipeline(configs, context, task, delay, variants, blend)

    def fit_stationary(self, context: Context, task: Task, batch: Batch) -> StationaryModel:
        """Return a trained stationary model."""
        learner = self.model.build_learner_settings(self.params)
        switches = self.model.build_feature_settings(self.params).switches
        is_log = self.model.build_transform_settings(self.params).is_log
        return StationaryModel(learner, context, task, batch, switches, is_log)

    def to_dict(self) -> dict[str, Any]:
        values = {
            "format_version": FORMAT_VERSION,
            "model": self.model.name,
            "estimator": self.model.estimator and external.as_document(self.model.estimator),
            "seed": self.seed,
            **flatten_settings(self.origin),
            "file_encoding": self.origin.selection.encoding,  # "encoding" is the features'.
            "params": self.params,
            "encoding": self.encoding and self.encoding.to_dict(),
        }
        return {key: value for key, value in values.items() if value not in (None, ())}

    @classmethod
    def from_dict(cls, stored: dict[str, Any], allow_import: bool = True) -> Configuration:
        """Undo `to_dict`. Without `allow_import`, one that names an estimator is refused."""
        values = dict(stored)
        values.pop("warnings", None)  # An export has them for its reader.
        validate_format_version(version := values.pop("format_version", FORMAT_VERSION), "It")
        name, estimator = values.pop("model", None), values.pop("estimator", None)
        params, encoding = values.pop("params", {}), values.pop("encoding", None)
        if not (isinstance(name, str) and isinstance(params, dict)):
            raise InputError('It needs a line such as model = "sea-svm", and a [params] table.')
        if estimator and not allow_import:
            raise InputError(
                t"It names the estimator {estimator!r}, and importing that runs code. "
                t"If you trust the file, pass {Option('allow_pickle', True)}."
            )
        model = ModelSpec.from_name(name, estimator and external.as_text(estimator))
        seed = validate_seed(values.pop("seed", 0))
        values["encoding"] = values.pop("file_encoding", None)
        known = flatten_settings(Origin())
        for key in values.keys() - known.keys():
            raise make_unknown_name_error("key", key, ["model", "seed", "params", *known])
        origin = unflatten_settings(Origin, values)
        params = model.validate_params(upgrade_params(model.name, params, version))
        if encoding is None:
            return cls(model, params, seed, None, origin)
        encoding = Encoding.from_dict(encoding)
        if params.setdefault("scale", encoding.scale) != encoding.scale:
            raise InputError(
                f"scale is {params['scale']!r}, but its encoding was fitted as {encoding.scale!r}. "
                "Restore the value, or delete the [encoding] tables."
            )
        return cls(model, params, seed, encoding, origin)


def read_configuration(path: Path, allow_import: bool = True) -> Configuration:
    """Read a TOML or JSON file. Of several configurations, the first is the best."""
    if path.suffix.lower() == ".csv":
        raise InputError(f"{path} is a table for reading. Export as TOML or JSON to run it.")
    values = read_document(path)
    if isinstance(values, dict):
        values = values.get("configurations", values)
    if isinstance(values, list) and values:
        values = values[0]
    try:
        return Configuration.from_dict(values if isinstance(values, dict) else {}, allow_import)
    except InputError as error:
        raise InputError(t"Cannot use {path}. {error}") from None
