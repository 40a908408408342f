"""The only classes that a saved model can name."""

import inspect
import sys
from dataclasses import KW_ONLY, fields, is_dataclass
from typing import Any

from tuner.core.stages import Stage
from tuner.core.state import FORMAT_NAMES, get_fields
from tuner.estimators.base import Estimator
from tuner.estimators.configuration import Origin
from tuner.estimators.estimators import Blend, BlendRegressor, get_estimator_class
from tuner.estimators.protocol import EvaluationProtocol
from tuner.estimators.registry import MODELS
from tuner.features.encoding import Encoding
from tuner.io.selection import Selection
from tuner.learners.base import Learner

_DATACLASSES: dict[str, type] = {
    "blend.estimator": Blend,
    "blend.regressor": BlendRegressor,
    "origin": Origin,
    "origin.protocol": EvaluationProtocol,
    "origin.selection": Selection,
}
# As in scikit-learn, an estimator's other parameters may have any value until it is fitted.
_ESTIMATOR_FIELDS = {
    "encoding": Encoding | None,
    "origin": Origin | None,
}
# Begins the names of the classes that the user has registered.
REGISTERED_PREFIX = "outside."


def get_saved_classes() -> dict[str, type]:
    """Return each class by its format name, with the registered settings and their estimators.

    A learner or method from outside this package also brings the classes of its module.
    """
    classes = dict(_DATACLASSES)
    classes |= {name: cls for cls, name in FORMAT_NAMES.items() if name}
    for index, kind in enumerate(("method", "learner")):
        for settings in filter(None, dict.fromkeys(parts[index] for parts in MODELS.values())):
            name, module = f"{kind}.{settings.name}", settings.__module__
            if module.partition(".")[0] != "tuner":
                name = REGISTERED_PREFIX + name
                classes |= {f"{name}.{cls.__name__}": cls for cls in _find_module_classes(module)}
            classes |= {
                f"{name}.settings": settings,
                f"{name}.estimator": get_estimator_class(settings, False),
                f"{name}.regressor": get_estimator_class(settings, True),
            }
    return classes


def get_saved_fields(cls: type) -> dict[str, Any] | None:
    """Return each field's annotation, or None for a registered class that declares no fields."""
    is_estimator = issubclass(cls, Estimator)
    is_builtin_dataclass = is_dataclass(cls) and cls.__module__.startswith("tuner.")
    if not (cls in FORMAT_NAMES or is_estimator or is_builtin_dataclass):
        return None
    hints = {name: hint for name, hint in get_fields(cls).items() if hint is not KW_ONLY}
    if is_estimator:
        parameters = (field.name for field in fields(cls))
        return _ESTIMATOR_FIELDS | hints | {n: _ESTIMATOR_FIELDS.get(n, Any) for n in parameters}
    return hints


def _find_module_classes(module: str) -> list[type]:
    """Return a module's classes, and the learners and stages defined inside its functions."""
    members = inspect.getmembers(sys.modules.get(module), inspect.isclass)
    matches = [
        *_find_subclasses(Learner),
        *_find_subclasses(Stage),
        *(member for _, member in members),
    ]
    return [kind for kind in matches if kind.__module__ == module]


def _find_subclasses(base: type) -> list[type]:
    children: list[type] = base.__subclasses__()
    return [kind for child in children for kind in (child, *_find_subclasses(child))]
