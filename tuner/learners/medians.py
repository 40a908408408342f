"""The weighted median, which minimizes the absolute loss."""

from typing import Any

import numpy as np

from tuner.kernels.compilation import compiled


@compiled()
def compute_weighted_median(values: Any, weights: Any) -> float:
    """Return the lowest value with at least half of the weight at or below it.

    This is quickselect without moving the values: each pivot narrows an open interval.
    """
    low, high = -np.inf, np.inf
    # A prime stride visits every index, and keeps sorted values from taking quadratic time.
    for step in range(len(values)):
        pivot = values[step * 2_147_483_647 % len(values)]
        if low < pivot < high:
            balance = 0.0
            for index in range(len(values)):
                balance += weights[index] if values[index] <= pivot else -weights[index]
            low, high = (low, pivot) if balance >= 0 else (pivot, high)
    return high
