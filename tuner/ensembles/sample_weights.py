"""Sample weights in the methods, where None stands for ones."""

from typing import Annotated

import numpy as np

from tuner.core.arrays import Floats, as_read_only
from tuner.core.state import Dims, Range

# The weights of a window's latest rows, oldest first. All earlier rows have weight 1.
type WeightWindow = Annotated[Floats, Dims(None), Range(0, np.inf)]

_UNIT_WEIGHTS = as_read_only(np.empty(0))


def as_kernel_weights(weights: Floats | None) -> Floats:
    """Return a read-only array, which is empty for unit weights."""
    return _UNIT_WEIGHTS if weights is None else as_read_only(weights)


def take_weights(weights: Floats | None, rows: slice) -> Floats | None:
    """Return the weights of `rows`, or None if all are 1, so that chunking changes no result."""
    return None if weights is None or (weights[rows] == 1).all() else weights[rows]


def has_positive_weight(weights: Floats | None) -> bool:
    return weights is None or bool(weights.any())


def append_weights(window: Floats, weights: Floats | None, n_rows: int, max_rows: int) -> Floats:
    """Return the `WeightWindow` after `n_rows` more rows. It stays empty without weights."""
    if weights is None and not len(window):
        return window
    return np.append(window, np.ones(n_rows) if weights is None else weights)[-max_rows:]


def get_latest_weights(window: Floats, n_rows: int) -> Floats | None:
    if not len(window) or (latest := take_weights(window, slice(-n_rows, None))) is None:
        return None
    return np.append(np.ones(n_rows - len(latest)), latest)
