"""From exported configurations and saved models to estimators."""

from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

from tuner.core.errors import InputError
from tuner.core.state import StateError
from tuner.estimators import estimators
from tuner.estimators.base import Estimator
from tuner.estimators.configuration import Configuration, read_configuration
from tuner.estimators.format_version import FORMAT_VERSION
from tuner.learners.adapter import CustomSettings
from tuner.metrics.registry import METRICS
from tuner.persistence import archive
from tuner.persistence.building import build_model
from tuner.persistence.migrations import migrate_format_2, pickled_models
from tuner.pipeline.member import MemberConfig
from tuner.pipeline.regression import Regression


def load(path: str | PathLike[str], allow_pickle: bool = False) -> Any:
    """Load a trained estimator from a saved model, or an untrained one from a configuration.

    Parameters
    ----------
    path : str or path-like
        A file from an estimator's `save`, from `run` or from `export`.
    allow_pickle : bool, default False
        Whether the file may run code. A model that holds an external estimator needs this, and so
        does a configuration that names a class to import. Pass True only for a trusted file.

    Returns
    -------
    estimator
        A saved model predicts and continues to learn exactly as the original would.

    Examples
    --------
    >>> import tempfile
    >>> import tuner
    >>> model = tuner.Online(tuner.NaiveBayes()).fit([[0.0], [0.1], [5.0], [5.1]], list("aabb"))
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     model.save(f"{directory}/model.tuner")
    ...     restored = tuner.load(f"{directory}/model.tuner")
    >>> restored.predict([[4.9]]).tolist()
    ['b']
    """
    path = Path(path)
    if path.is_file():
        with path.open("rb") as file:
            signature = file.read(max(map(len, pickled_models.SIGNATURES)))
        if signature.startswith(pickled_models.SIGNATURES):
            return _load_model(path, allow_pickle, is_pickle=True)
        # A damaged archive still has its start or its end, unless nothing is left of it.
        is_truncated = archive.SIGNATURE.startswith(signature) and path.suffix not in (
            ".toml",
            ".json",
        )
        if signature.startswith(archive.SIGNATURE) or is_truncated or is_zipfile(path):
            return _load_model(path, allow_pickle, is_pickle=False)
    return build_estimator(read_configuration(path, allow_import=allow_pickle))


def _load_model(path: Path, allow_pickle: bool, is_pickle: bool) -> Any:
    try:
        if is_pickle:
            record, version = pickled_models.read_pickled_model(path, allow_pickle), 2
        else:
            record, version = archive.read_archive(path, allow_pickle)
        if version == 2:
            migrate_format_2(record)
        model = build_model(record, is_migrated=version < FORMAT_VERSION)
        if not isinstance(model, Estimator):
            raise ValueError("it holds no estimator")
    except InputError:
        raise
    except StateError as error:
        raise InputError(f"{path} is not a valid model: field {' '.join(error.args)}.") from error
    except Exception as error:  # Each decoder raises different exception types.
        raise InputError(
            f"{path} is damaged or truncated ({type(error).__name__}: {error}). Copy it again, or "
            "save the model again."
        ) from error
    return model


def build_estimator(configuration: Configuration) -> Any:
    model, params = configuration.model, configuration.params
    if configuration.encoding is None and params.get("scale", "none") != "none":
        raise InputError(
            f"scale={params['scale']} must be fitted on data, and this configuration carries no "
            "encoding. Use a file from `tuner export`, or a model from `tuner run --save`."
        )
    origin = configuration.origin
    is_regression = origin.selection.task == Regression.name
    common: dict[str, Any] = {"seed": configuration.seed, "encoding": configuration.encoding}
    common["origin"] = origin
    if is_regression:
        common["objective"] = METRICS[origin.protocol.metric].loss
    else:
        common |= vars(model.build_decision_settings(params, origin.protocol.positive))

    def wrap_settings(settings: Any, **kwargs: Any) -> Any:
        settings_class: type = type(settings)
        cls = estimators.get_estimator_class(settings_class, is_regression)
        return cls(**vars(settings), **kwargs)

    def wrap_member(config: MemberConfig, **kwargs: Any) -> Any:
        settings: Any = config.learner
        is_external = isinstance(settings, CustomSettings)
        kwargs["learner"] = settings.estimator if is_external else wrap_settings(settings)
        kwargs |= vars(config.history) | (vars(config.target) if is_regression else {})
        return wrap_settings(config.method, **kwargs)

    if model.is_stationary:
        common |= vars(model.build_feature_settings(params))
        common |= vars(model.build_transform_settings(params)) if is_regression else {}
        return wrap_settings(model.build_learner_settings(params), **common)
    common["label_delay"], configs = origin.protocol.label_delay, model.build_member_configs(params)
    if blend := model.build_blend_settings(params):
        cls = estimators.BlendRegressor if is_regression else estimators.Blend
        return cls([*map(wrap_member, configs)], blend.adaptation, blend.shrinkage, **common)
    return wrap_member(*configs, **common)
