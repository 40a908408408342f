"""Scores of a confusion matrix, or of each of a stack of them. 0 / 0 counts as 0.

A matrix has true classes by predicted classes, and a last column for rows without a prediction.
"""

import re
from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tuner.core.arrays import Floats
from tuner.core.errors import InputError, Option

CLASS_MEASURES = (
    "accuracy",
    "balanced-accuracy",
    "precision",
    "recall",
    "f-measure",
    "true-positive-rate",
    "false-positive-rate",
    "kappa",
)


class Costs(NamedTuple):
    """The cost of each kind of error."""

    false_negative: float
    false_positive: float

    @classmethod
    def parse(cls, given: Any) -> Costs:
        """Take the text that `str` returns, or a dict. A cost that is left out is 1.

        >>> Costs.parse("false-negative=9").threshold
        0.1
        """
        try:
            pairs = (
                [p.split("=") for p in given.split(",")]
                if isinstance(given, str)
                else given.items()
            )
            values = {re.sub("[- ]", "_", name.strip()): float(value) for name, value in pairs}
            costs = cls(**dict.fromkeys(cls._fields, 1.0) | values)
            if len(values) == len(pairs) > 0 and all(0 < cost < inf for cost in costs):
                return costs
        except AttributeError, TypeError, ValueError:
            pass
        raise InputError(
            t"{Option('cost', given)} is not valid: give two positive numbers, as in "
            t"{Option('cost', 'false-negative=10,false-positive=1')}."
        )

    def __str__(self) -> str:
        return (
            f"false-negative={self.false_negative:.12g},false-positive={self.false_positive:.12g}"
        )

    @property
    def threshold(self) -> float:
        """The calibrated probability from which a positive prediction costs less."""
        return self.false_positive / (self.false_negative + self.false_positive)

    def compute_mean(self, confusion: NDArray[Any], positive: int) -> Any:
        """A row without a prediction counts as an error."""
        n_positives, n_rows = confusion[..., positive, :].sum(axis=-1), confusion.sum(axis=(-2, -1))
        n_flagged = confusion[..., [positive, -1]].sum(axis=-1)
        false_negatives = n_positives - confusion[..., positive, positive]
        false_positives = n_flagged.sum(axis=-1) - n_flagged[..., positive]
        total = self.false_negative * false_negatives + self.false_positive * false_positives
        return _divide(total, n_rows)


def compute_class_metric(name: str, confusion: NDArray[Any], positive: int | None) -> Any:
    """Return one of CLASS_MEASURES: that of the class `positive`, or else the macro average."""
    correct, actual = confusion.diagonal(axis1=-2, axis2=-1), confusion.sum(axis=-1)
    n_rows, n_correct = actual.sum(axis=-1), correct.sum(axis=-1)
    if name == "accuracy":
        return _divide(n_correct, n_rows)
    if name == "balanced-accuracy":
        return _average_classes(_divide(correct, actual), actual > 0)
    predicted = confusion.sum(axis=-2)[..., :-1]
    if name == "kappa":
        n_expected = _divide((actual * predicted).sum(axis=-1), n_rows)
        return _divide(n_correct - n_expected, n_rows - n_expected)
    numerators, denominators = {
        "precision": (correct, predicted),
        "recall": (correct, actual),
        "f-measure": (2 * correct, actual + predicted),
        "true-positive-rate": (correct, actual),
        "false-positive-rate": (predicted - correct, n_rows[..., None] - actual),
    }[name]
    by_class = _divide(numerators, denominators)
    if positive is None:
        return _average_classes(by_class, actual + predicted > 0)
    return by_class[..., positive]


def _divide(numerator: ArrayLike, denominator: ArrayLike) -> Floats:
    out = np.zeros(np.shape(numerator))
    return np.divide(numerator, denominator, out=out, where=np.not_equal(denominator, 0))


def _average_classes(by_class: Floats, occurs: NDArray[np.bool_]) -> Floats:
    # In a running sum, a class that has yet to occur cannot change the rounding.
    return _divide((by_class * occurs).cumsum(axis=-1)[..., -1], occurs.sum(axis=-1))
