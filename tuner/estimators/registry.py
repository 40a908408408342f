"""The methods and learners that exist, and the names of the models that they make."""

import re

from tuner.core.errors import InputError
from tuner.ensembles.base import MethodSettings
from tuner.ensembles.dwm import DWMSettings
from tuner.ensembles.forgetting import GradualForgettingSettings
from tuner.ensembles.online import OnlineSettings
from tuner.ensembles.river import RiverSettings
from tuner.ensembles.sea import SEASettings
from tuner.ensembles.stacking import BlendSettings
from tuner.learners.adapter import CustomSettings
from tuner.learners.base import LearnerSettings
from tuner.learners.knn.learner import KNNSettings
from tuner.learners.linear.learner import LinearSettings
from tuner.learners.naive_bayes import NaiveBayesSettings
from tuner.learners.networks.mlp import MLPSettings
from tuner.learners.networks.srbm import SRBMSettings
from tuner.learners.svm.learner import SVMSettings
from tuner.learners.trees.boost import BoostSettings
from tuner.learners.trees.forest import ForestSettings
from tuner.learners.trees.tree import TreeSettings

Parts = tuple[type[MethodSettings] | None, type[LearnerSettings]]

METHODS: dict[str, type[MethodSettings]] = {}
LEARNERS: dict[str, type[LearnerSettings]] = {}
# Each model's method, which a stationary one lacks, and its learner.
MODELS: dict[str, Parts] = {}


def register(*declared: type[LearnerSettings] | type[MethodSettings]) -> None:
    """Register learners and methods, so that searches, runs and saved models can use them.

    A learner named `NAME` adds the stationary model `NAME`, the stream model `METHOD-NAME` for
    each method, and an estimator class in `tuner`. Registration lasts for the process.

    Parameters
    ----------
    *declared : subclasses of LearnerSettings or MethodSettings
        Dataclasses whose fields are the parameters. Each `name` must be unused, and consist of
        lowercase letters, digits and hyphens. `learner(context)` returns a `Learner`, which
        observes float32 rows of shape (n_rows, n_features) with class codes of shape (n_rows,),
        and predicts codes of shape (n_experts, n_rows).

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> import tuner
    >>> from tuner.learners.knn.learner import KNNSettings
    >>> @dataclass(eq=False, repr=False)
    ... class NeighborsSettings(KNNSettings):
    ...     name = "neighbors"
    >>> tuner.register(NeighborsSettings)
    >>> model = tuner.SEA(tuner.Neighbors()).fit([[0.0], [5.0]] * 20, ["a", "b"] * 20)
    >>> model.predict([[4.9]]).tolist()
    ['b']
    """
    methods, learners = dict(METHODS), dict(LEARNERS)
    for settings in declared:
        name = settings.name
        if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", name):
            raise InputError(f"{name!r} cannot name a model. Use a-z, digits and hyphens.")
        if issubclass(settings, MethodSettings):
            known: type = methods.setdefault(name, settings)
        else:
            known = learners.setdefault(name, settings)
        if known is not settings:
            raise InputError(f"The name {name} is taken by {known.__name__}. Choose another.")
    models = _combine_models(methods, learners)
    METHODS.update(methods)
    LEARNERS.update(learners)
    MODELS.clear()
    MODELS.update(models)


def list_model_names() -> list[str]:
    return [*MODELS, BlendSettings.name]


def list_stream_models() -> list[str]:
    """Return the names of the stream models that need no estimator from the user."""
    return [name for name, parts in MODELS.items() if parts[0] and parts[1] is not CustomSettings]


def _combine_models(
    methods: dict[str, type[MethodSettings]], learners: dict[str, type[LearnerSettings]]
) -> dict[str, Parts]:
    models: dict[str, Parts] = {RiverSettings.name: (RiverSettings, CustomSettings)}
    all_learners: list[type[LearnerSettings]] = [*learners.values(), CustomSettings]
    for learner in all_learners:
        for method in (*methods.values(), None):
            name = f"{method.name}-{learner.name}" if method else learner.name
            if name in models or name == BlendSettings.name:
                raise InputError(f"Two models would be named {name}. Rename a method or learner.")
            models[name] = method, learner
    return models


register(
    SEASettings,
    DWMSettings,
    GradualForgettingSettings,
    OnlineSettings,
    SVMSettings,
    SRBMSettings,
    MLPSettings,
    NaiveBayesSettings,
    TreeSettings,
    ForestSettings,
    BoostSettings,
    KNNSettings,
    LinearSettings,
)
