"""Synthetic streams with real concept drift: the labeling function changes."""

import numpy as np
from numpy.typing import NDArray

from tuner.datasets.schema.labels import factorize_values
from tuner.datasets.stream import Features, Stream, make_random_generator

_SEA_THRESHOLDS = (8, 9, 7, 9.5)
_SEA_CONCEPT_ROWS = 12_500
_SEA_NOISE = 0.1

_STAGGER_VALUES = {
    "size": ("small", "medium", "large"),
    "colour": ("red", "green", "blue"),
    "shape": ("round", "square", "triangular"),
}
_STAGGER_CONCEPT_ROWS = 10_000

_HYPERPLANE_SHAPE = (50_000, 10)
_HYPERPLANE_ROTATION = np.pi


def generate_sea_concepts(replicate: int) -> Stream:
    """Return rows of class 1 where x1 + x2 is at most the concept's threshold, with noise."""
    rng = make_random_generator(replicate)
    thresholds = np.repeat(_SEA_THRESHOLDS, _SEA_CONCEPT_ROWS)
    X = 10 * rng.random((len(thresholds), 3), dtype=np.float32)
    is_flipped = rng.random(len(X)) < _SEA_NOISE
    return _build_stream(X, (X[:, 0] + X[:, 1] <= thresholds) ^ is_flipped, _SEA_CONCEPT_ROWS)


def generate_stagger(replicate: int) -> Stream:
    """Return objects of class 1 if small and red, then green or round, then medium or large."""
    import pandas as pd

    rng = make_random_generator(replicate)
    concept = np.arange(3).repeat(_STAGGER_CONCEPT_ROWS)
    X = pd.DataFrame(
        {
            name: pd.Categorical(rng.choice(values, len(concept)))
            for name, values in _STAGGER_VALUES.items()
        }
    )
    rules = [
        (X["size"] == "small") & (X["colour"] == "red"),
        (X["colour"] == "green") | (X["shape"] == "round"),
        X["size"] != "small",
    ]
    return _build_stream(X, np.choose(concept, rules), _STAGGER_CONCEPT_ROWS)


def generate_hyperplane(replicate: int) -> Stream:
    """Return points of the unit cube, split by a plane that rotates steadily about its center."""
    rng = make_random_generator(replicate)
    X = rng.random(_HYPERPLANE_SHAPE, dtype=np.float32)
    axes, _ = np.linalg.qr(rng.standard_normal((X.shape[1], 2)))
    u, v = ((X - 0.5) @ axes).T
    angle = np.linspace(0, _HYPERPLANE_ROTATION, len(X))
    return _build_stream(X, u * np.cos(angle) + v * np.sin(angle) > 0, concept_rows=len(X))


def _build_stream(X: Features, is_positive: NDArray[np.bool_], concept_rows: int) -> Stream:
    y, classes = factorize_values(is_positive.astype(np.int64))
    changes = tuple(range(concept_rows, len(y), concept_rows))
    return Stream(X, y, "generated", classes, changes, kind="generated")
