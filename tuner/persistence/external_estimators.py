"""Pickling the user's estimators, and opening them under other versions of their libraries."""

import inspect
import pickle
import re
import sys
import warnings
from collections.abc import Iterable, Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import sklearn
from sklearn.base import BaseEstimator, is_classifier

from tuner.core.errors import InputError

# scikit-learn puts its version in each pickled estimator. Formats 1 and 2 record no other.
_SKLEARN_VERSION = re.compile(rb"_sklearn_version.{2,10}?(\d+\.\d+[\w.]*)", re.DOTALL)


def get_library_versions(packages: Iterable[str]) -> dict[str, str]:
    """Return the version of each of these top-level packages that is imported and has one."""
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in packages}
    return {name: version for name, version in sorted(versions.items()) if isinstance(version, str)}


def pickle_estimators(estimators: list[Any]) -> tuple[bytes, set[str]]:
    """Return the pickle, and the top-level packages of the classes in it."""
    packages, buffer = set(), BytesIO()

    class Pickler(pickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            packages.add(type(value).__module__.partition(".")[0])
            return NotImplemented

    try:
        Pickler(buffer, pickle.HIGHEST_PROTOCOL).dump(estimators)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InputError(
            f"Your estimator cannot be pickled, so the model cannot be saved: {error}. Define its "
            "classes and functions at the top level of a module."
        ) from None
    return buffer.getvalue(), packages


class EstimatorUnpickler(pickle.Unpickler):
    """Runs any code in `data`. `versions` are those of the libraries that wrote it."""

    def __init__(self, data: bytes, path: Path, versions: Mapping[str, str] | None = None) -> None:
        super().__init__(BytesIO(data))
        match = _SKLEARN_VERSION.search(data)
        self.path = path
        self._versions = ({"sklearn": match[1].decode()} if match else {}) | dict(versions or {})

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("sklearn.tree._tree", "Tree"):
            return _make_tree
        return super().find_class(module, name)

    def load(self) -> Any:
        try:
            loaded = self._unpickle()
            if self._versions.get("sklearn", sklearn.__version__) != sklearn.__version__:
                _upgrade_estimators(self.memo.copy().values())
        except InputError, pickle.UnpicklingError, EOFError:
            raise
        except Exception as error:
            raise self._make_version_error(error) from error
        return loaded

    def _unpickle(self) -> Any:
        return super().load()

    def _make_version_error(self, error: Exception) -> InputError:
        installed = get_library_versions(self._versions)
        differences = "".join(
            f" It was saved with {name} {version}, and {installed.get(name, 'none')} is loaded."
            for name, version in self._versions.items()
            if version != installed.get(name)
        )
        return InputError(
            f"{self.path} holds a pickle that cannot be opened here ({type(error).__name__}: "
            f"{error}).{differences} Install the packages that it was saved with, in the same "
            "versions."
        )


def _upgrade_estimators(objects: Iterable[Any]) -> None:
    """Add what later scikit-learn versions expect. Raise AttributeError if more is missing."""
    from sklearn.tree import BaseDecisionTree

    estimators = [value for value in objects if isinstance(value, BaseEstimator)]
    for estimator in estimators:
        for name, parameter in inspect.signature(type(estimator)).parameters.items():
            if parameter.default is not parameter.empty and not hasattr(estimator, name):
                setattr(estimator, name, parameter.default)
        if isinstance(estimator, BaseDecisionTree) and hasattr(estimator, "tree_"):
            vars(estimator).setdefault("is_categorical_", None)
    for estimator in estimators:
        if n_features := vars(estimator).get("n_features_in_"):
            _validate_prediction(estimator, n_features)


def _validate_prediction(estimator: Any, n_features: int) -> None:
    method = "predict" if is_classifier(estimator) else "transform"
    if hasattr(estimator, method):
        try:
            with warnings.catch_warnings(action="ignore"):
                getattr(estimator, method)(np.zeros((1, n_features), np.float32))
        except AttributeError:
            raise
        except ValueError, TypeError:  # A row of zeros is not valid for every estimator.
            pass


def _make_tree(n_features: int, n_classes: Any, n_outputs: int, *n_categories: Any) -> Any:
    """scikit-learn 1.10 added categorical splits: an argument of `Tree`, and fields of a node."""
    from sklearn.tree._tree import NODE_DTYPE, Tree

    if n_categories or "split_kind" not in NODE_DTYPE.names:
        return Tree(n_features, n_classes, n_outputs, *n_categories)

    class NumericTree(Tree):
        def __setstate__(self, state: dict[str, Any]) -> None:
            old, nodes = state["nodes"], np.zeros(len(state["nodes"]), NODE_DTYPE)
            for name in old.dtype.names:
                nodes[name] = old[name]
            nodes["split_kind"] = np.where(old["left_child"] < 0, -1, 0)  # Leaf, or numeric.
            super().__setstate__(state | {"nodes": nodes})

    return NumericTree(n_features, n_classes, n_outputs, np.full(n_features, -1, np.intp))
