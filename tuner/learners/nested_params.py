"""The parameters of scikit-learn's and River's objects, with nested ones named `outer__inner`."""

from collections.abc import Mapping
from typing import Any

from tuner.learners.settings import Params

SEPARATOR = "__"


def has_params(cls: type) -> bool:
    return hasattr(cls, "get_params") or hasattr(cls, "_get_params")


def get_nested_params(estimator: Any) -> Params:
    """Return the parameters of `estimator` and its components, like `get_params(deep=True)`."""
    if hasattr(estimator, "get_params"):
        return dict(estimator.get_params(deep=True))
    params = _get_river_params(estimator)
    for outer, component in list(params.items()):
        if has_params(type(component)):
            params |= {outer + SEPARATOR + k: v for k, v in get_nested_params(component).items()}
    return params


def clone_with_params(estimator: Any, params: Params) -> Any:
    """Return an unfitted clone of `estimator` with `params` set."""
    if hasattr(estimator, "get_params"):
        from sklearn.base import clone

        return clone(estimator).set_params(**params)
    (direct, nested), components = split_params(params), _get_river_params(estimator)
    return estimator.clone(
        direct | {k: clone_with_params(components[k], values) for k, values in nested.items()}
    )


def split_params(params: Params) -> tuple[Params, dict[str, Params]]:
    """
    >>> split_params({"l2": 0.1, "optimizer__lr": 0.5})
    ({'l2': 0.1}, {'optimizer': {'lr': 0.5}})
    """
    direct, nested = {}, dict[str, Params]()
    for name, value in params.items():
        outer, _, rest = name.partition(SEPARATOR)
        if rest:
            nested.setdefault(outer, {})[rest] = value
        else:
            direct[name] = value
    return direct, nested


def filter_params_by_suffix(params: Params, suffix: str) -> Params:
    """Return the parameters whose last name segment is `suffix`, at any depth."""
    return {k: value for k, value in params.items() if k.rpartition(SEPARATOR)[2] == suffix}


def _get_river_params(estimator: Any) -> Params:
    for attribute in ("steps", "transformers"):  # River's Pipeline and TransformerUnion.
        if isinstance(components := getattr(estimator, attribute, None), Mapping):
            return dict(components)
    # `_get_params` returns a description of a nested object, not the object.
    return {k: getattr(estimator, k, value) for k, value in estimator._get_params().items()}
