"""Hyperparameter search for classifiers and regressors on drifting data streams.

Names are imported on first use, so that the command starts quickly and `load` needs no Ray.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tuner.core.errors import Failure, InputError

if TYPE_CHECKING:
    from tuner.api.compare import compare as compare
    from tuner.api.export import export as export
    from tuner.api.learn import learn as learn
    from tuner.api.optimize import optimize as optimize
    from tuner.api.predict import predict as predict
    from tuner.api.report import report as report
    from tuner.api.run import run as run
    from tuner.api.status import status as status
    from tuner.api.studies import show as show
    from tuner.api.studies import studies as studies
    from tuner.datasets.drift import drift_stream as drift_stream
    from tuner.datasets.source import open_stream as open_stream
    from tuner.estimators.registry import register as register
    from tuner.persistence.loading import load as load
    from tuner.server.serve import serve as serve

_MODULES = {
    "compare": "api.compare",
    "drift_stream": "datasets.drift",
    "export": "api.export",
    "learn": "api.learn",
    "load": "persistence.loading",
    "open_stream": "datasets.source",
    "optimize": "api.optimize",
    "predict": "api.predict",
    "register": "estimators.registry",
    "report": "api.report",
    "run": "api.run",
    "serve": "server.serve",
    "show": "api.studies",
    "status": "api.status",
    "studies": "api.studies",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f"tuner.{_MODULES[name]}"), name)
    if name == "mlflow":  # It needs an extra, so it is not in `__all__`.
        return import_module("tuner.mlflow")
    if name == "__all__":
        return __dir__()
    if name[:1].isupper():  # An estimator, named after a registered method or learner.
        return getattr(import_module("tuner.estimators.estimators"), name)
    raise AttributeError(f"module 'tuner' has no attribute {name!r}")


def __dir__() -> list[str]:
    from tuner.estimators.estimators import get_estimator_names

    return [
        Failure.__name__,
        InputError.__name__,
        *_MODULES,
        *get_estimator_names(),
        "Blend",
        "BlendRegressor",
    ]
