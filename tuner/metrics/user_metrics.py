"""The user's metric: a function of labels and predictions, or a scikit-learn scorer.

Importing runs code, so only a name that the user has just given comes here, never a stored one.
"""

import inspect
import math
import pkgutil
import re
import sys
import sysconfig
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from tuner.core.errors import InputError, Option
from tuner.metrics.registry import LOSS_SUFFIX, USER_FUNCTIONS
from tuner.metrics.scored_rows import ScoredRows

_GAIN_SUFFIX = ":max"
# A function whose second parameter has one of these names gets probabilities.
_PROBABILITY_NAMES = frozenset({"y_score", "y_prob", "y_proba", "y_pred_proba", "probabilities"})


def register_user_metric(given: Any, sample: ScoredRows) -> str:
    """Make a callable or `module:function` known in this process, and return its metric name.

    Unless the text ends in ":min" or ":max", the direction is that in which the perfect
    predictions of `sample` beat shuffled ones. This also shows that the function works.
    """
    path, suffix = given, ""
    if isinstance(given, str):
        if given in USER_FUNCTIONS:
            return given
        suffix = next((end for end in (LOSS_SUFFIX, _GAIN_SUFFIX) if given.endswith(end)), "")
        suffix = suffix if given.count(":") > 1 else ""
        path = given.removesuffix(suffix)
    function = _UserFunction(_import_function(path) if isinstance(path, str) else path)
    name = path if isinstance(path, str) else _format_name(path)
    order = np.random.default_rng(0).permutation(len(sample.y))
    shuffled = sample._replace(
        predicted=sample.predicted[order],
        probabilities=None if sample.probabilities is None else sample.probabilities[order],
    )
    try:
        perfect_score, shuffled_score = function(sample), function(shuffled)
    except Exception as error:
        raise InputError(
            t"{Option('metric', name)} failed with {type(error).__name__}: {error}. It must take "
            t"(y_true, y_pred) or (y_true, y_score), and sample_weight if rows have weights, and "
            t"return a finite number."
        ) from error
    if not suffix and perfect_score == shuffled_score:
        raise InputError(
            t"{Option('metric', name)} scores perfect and shuffled predictions alike, so its "
            t"direction is unknown. Name it as module:function:min or module:function:max."
        )
    is_loss = suffix == LOSS_SUFFIX if suffix else perfect_score < shuffled_score
    USER_FUNCTIONS[name := name + LOSS_SUFFIX * is_loss] = function
    return name


@dataclass(frozen=True)
class _UserFunction:
    function: Callable[..., Any]

    def __call__(self, rows: ScoredRows) -> float:
        y, predicted, probabilities = rows[:3]
        keywords = {} if rows.weights is None else {"sample_weight": rows.weights}
        labels = np.array(rows.labels)
        if len(labels):  # A row without a prediction gets the first class.
            y, predicted = labels[y], labels[np.maximum(predicted, 0)]
            probabilities = probabilities[:, labels.argsort()]
        parameters = [*inspect.signature(self.function).parameters]
        if parameters[:1] == ["estimator"]:
            estimator = _build_estimator(predicted, probabilities, np.sort(labels))
            score = self.function(estimator, np.empty((len(y), 0)), y, **keywords)
        elif not (len(labels) and _PROBABILITY_NAMES.intersection(parameters[1:2])):
            score = self.function(y, predicted, **keywords)
        elif rows.positive is None:
            score = self.function(y, probabilities, **keywords)
        else:
            is_positive = (rows.y == rows.positive).astype(int)
            score = self.function(is_positive, rows.probabilities[:, rows.positive], **keywords)
        if not math.isfinite(score):
            raise ValueError(f"the metric returned {score}")
        return float(score)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle a module that is not installed by value, since a worker may not have its file."""
        module = inspect.getmodule(getattr(self.function, "_score_func", self.function))
        path = Path(getattr(module, "__file__", None) or sys.prefix)
        roots = sys.prefix, sysconfig.get_path("stdlib")
        is_local = not any(map(path.is_relative_to, roots))
        if is_local:
            cloudpickle.register_pickle_by_value(module)
        try:
            return _unpickle_function, (cloudpickle.dumps(self.function),)
        finally:
            if is_local:
                cloudpickle.unregister_pickle_by_value(module)


def _unpickle_function(data: bytes) -> _UserFunction:
    return _UserFunction(cloudpickle.loads(data))


def _build_estimator(predicted: NDArray[Any], probabilities: Any, classes: NDArray[Any]) -> Any:
    """Return an estimator that gives these predictions to a scorer."""
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

    members: dict[str, Any] = {"predict": lambda self, X: predicted}
    if len(classes):
        members |= {"predict_proba": lambda self, X: probabilities, "classes_": classes}
    for name in {"predict", "predict_proba"} & members.keys():
        members[name].__name__ = name  # A scorer tells the two apart by name.
    mixin = ClassifierMixin if len(classes) else RegressorMixin
    return type("RecordedPredictions", (mixin, BaseEstimator), members)()


def _import_function(path: str) -> Any:
    """The module may also be in the working directory, as for `python -m`."""
    sys.path.append(directory := str(Path.cwd()))
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise InputError(
            t"Cannot import {Option('metric', path)}: {error}. Give module:function, where the "
            t"module is installed or in the working directory."
        ) from None
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(directory)]


def _format_name(function: Any) -> str:
    """Return `module:name`. A callable that cannot be imported gets a digest of its definition."""
    module = getattr(function, "__module__", None) or type(function).__module__
    name = getattr(function, "__qualname__", None)
    if name and "<" not in name:
        return f"{module}:{name}"
    if code := getattr(function, "__code__", None):
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        values = [v for v in (*code.co_consts, *cells) if isinstance(v, int | float | str)]
        name, definition = function.__name__.strip("<>"), f"{code.co_code!r}{code.co_names}{values}"
    else:
        inner = getattr(function, "_score_func", None) or getattr(function, "func", type(function))
        name, definition = inner.__name__, re.sub(r" at 0x\w+", "", repr(function))
    return f"{module.partition('._')[0]}:{name}-{zlib.crc32(definition.encode()):08x}"
