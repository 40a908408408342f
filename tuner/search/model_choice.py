"""Selecting the models to search."""

from collections.abc import Callable, Iterable

from tuner.core.errors import InputError
from tuner.core.task import REGRESSION
from tuner.datasets.builtin.catalog import DRIFTING_IMAGES, STATIONARY_IMAGES
from tuner.datasets.stream import Stream
from tuner.ensembles.online import OnlineSettings
from tuner.estimators.model_spec import BLEND, ModelSpec, list_estimator_models
from tuner.estimators.registry import LEARNERS, MODELS, list_stream_models
from tuner.evaluation.problem import Problem
from tuner.search.budget import Budget
from tuner.search.cost_model import CostModel
from tuner.search.spaces.builder import build_spaces
from tuner.search.spaces.file import SpaceFile

ALL_MODELS = "all"
# The thesis's two, and those that beat them.
IMAGE_MODELS: tuple[str, ...] = ("sea-svm", "sea-srbm", "gf-svm", "online-knn")
# Diverse models, for the blend to select from. The fastest comes first.
TABLE_MODELS = ("online-linear", "online-knn", "online-forest", "gf-boost", "gf-svm")
# An SVM's window is too short for a problem with long memory.
LONG_MEMORY_MODELS = tuple(name for name in TABLE_MODELS if name != "gf-svm")
STATIONARY_IMAGE_MODELS = ("mlp",)
STATIONARY_TABLE_MODELS = ("boost", "forest", "linear", "svm", "mlp", "nb", "tree")


def has_long_memory(stream: Stream) -> bool:
    """Return whether old rows are expected to stay useful: on dated tables, and in regression."""
    return stream.times is not None or stream.task == REGRESSION


def choose_models(
    names: Iterable[str], stream: Stream, estimator: str | None, validation: str | None
) -> list[ModelSpec]:
    names, is_images = [name.lower() for name in names], stream.kind == "images"
    is_stationary = bool(validation or stream.test_rows)
    compatible = list_estimator_models(estimator) if estimator else []
    external_models = [
        name for name in compatible if ModelSpec(name).is_stationary == is_stationary
    ] or compatible
    external_models = [name for name in external_models if _is_distinct(name)]
    table_models = LONG_MEMORY_MODELS if has_long_memory(stream) else TABLE_MODELS
    default_models = [*(IMAGE_MODELS if is_images else table_models), BLEND]
    requested = {*names}
    if ALL_MODELS in names:
        built_in = (
            LEARNERS if is_stationary else [*filter(_is_distinct, list_stream_models()), BLEND]
        )
        names = [*built_in, *external_models, *(name for name in names if name != ALL_MODELS)]
    elif not names and (external_models or is_stationary):
        names = external_models or [
            *(STATIONARY_IMAGE_MODELS if is_images else STATIONARY_TABLE_MODELS)
        ]
    elif set(names) <= {BLEND}:
        names = default_models
    models = [ModelSpec.from_name(name, estimator) for name in dict.fromkeys(names)]
    return [model for model in models if model.name in requested or model.supports(stream.task)]


def estimate_initial_models(names: Iterable[str], source: object) -> list[str]:
    """Guess, before the data is read, which models a search will begin with."""
    named = [name for name in map(str.lower, names) if name in MODELS and name != BLEND]
    default_models = dict.fromkeys(DRIFTING_IMAGES, IMAGE_MODELS)
    default_models |= dict.fromkeys(STATIONARY_IMAGES, STATIONARY_IMAGE_MODELS)
    return named or [*default_models.get(source if isinstance(source, str) else "", TABLE_MODELS)]


def filter_installed(models: list[ModelSpec], notify: Callable[[str], None]) -> list[ModelSpec]:
    """Drop the default models whose dependencies are missing, with a notice."""
    kept = []
    for model in models:
        try:
            if model.name != BLEND:
                model.learner.check_installed()
            kept.append(model)
        except InputError as error:
            notify(f"Left out {model.name}: {error}")
    return kept


def filter_affordable(models: list[ModelSpec], problem: Problem, budget: Budget) -> list[ModelSpec]:
    """Keep the default models whose smallest configuration could be confirmed in time."""

    def estimate_min_seconds(model: ModelSpec) -> float:
        (space,) = build_spaces(problem, [model], SpaceFile(), {})
        initial_points = map(space.to_point, [space.defaults, *space.portfolio])
        smallest = (
            space.to_params([*space.iter_smaller_points(point, space.sizes)][-1])
            for point in initial_points
        )
        return min(CostModel(problem, model)(params).seconds for params in smallest)

    limit = min(budget.max_trial_seconds, budget.confirmation_seconds / 2)
    base_models = [model for model in models if model.name != BLEND]
    kept = [model for model in base_models if estimate_min_seconds(model) <= limit] or [
        min(base_models, key=estimate_min_seconds)
    ]
    return kept + [model for model in models if model not in base_models]


def add_models_for_params(parameters: Iterable[str], models: list[ModelSpec]) -> list[ModelSpec]:
    """For each of `parameters` that none of `models` has, add the first model that has it."""
    others = [
        ModelSpec(name) for name in (LEARNERS if models[0].is_stationary else list_stream_models())
    ]
    for name in parameters:
        if not any(name in model.parameters for model in models):
            models = [model for model in others if name in model.parameters][:1] + models
    return models


def _is_distinct(name: str) -> bool:
    """Return False for an `online` model whose learner has no incremental form."""
    return (
        ModelSpec(name).method is not OnlineSettings or ModelSpec(name).learner.has_online_stage()
    )
