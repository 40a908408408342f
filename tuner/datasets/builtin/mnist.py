"""Streams of handwritten digits, from the copy of MNIST inside the package."""

import gzip
from dataclasses import replace
from importlib.resources import files
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tuner.datasets.builtin.images import as_images
from tuner.datasets.drift import drift_stream
from tuner.datasets.schema.labels import factorize_values
from tuner.datasets.stream import Stream, make_random_generator

Grouping = tuple[tuple[int, ...], ...]

CONSECUTIVE_DIGITS: Grouping = ((0, 1, 2), (3, 4, 5), (6, 7, 8, 9))
MIXED_DIGITS: Grouping = ((0, 1, 8), (3, 4, 6, 7), (2, 5, 9))

# The scarcest digit has 5,421 images, so `shares` are image counts per digit.
_SCHEDULES: dict[str, dict[str, Any]] = {
    "abrupt": {},
    "recurring": {"order": (0, 1, 2) * 2, "shares": (4421,) * 3 + (1000,) * 3},
    "gradual": {"blend": (1200, 1400)},
}


def read_mnist(split: Literal["train", "t10k"]) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Return a split's images, of shape (n_images, 784), and their digits, in file order."""
    images = _read_idx(f"{split}-images-idx3-ubyte.gz", header_bytes=16)
    digits = _read_idx(f"{split}-labels-idx1-ubyte.gz", header_bytes=8)
    return images.reshape(len(digits), -1), digits


def build_drifting_mnist(schedule: str, grouping: Grouping, replicate: int) -> Stream:
    """Return even (0) against odd (1) digits, with one group of digits per concept."""
    images, digits = read_mnist("train")
    group_of_digit = np.empty(10, dtype=int)
    for group, members in enumerate(grouping):
        group_of_digit[list(members)] = group
    return as_images(
        drift_stream(
            images,
            digits.astype(np.int64) % 2,
            group_of_digit[digits],
            balance=digits,
            replicate=replicate,
            **_SCHEDULES[schedule],
        )
    )


def build_stationary_mnist(replicate: int) -> Stream:
    """Return the 60,000 training images, in stratified order, and then the 10,000 test images."""
    images, digits = read_mnist("train")
    test_images, test_digits = read_mnist("t10k")
    order = _shuffle_stratified(digits, make_random_generator(replicate))
    y, classes = factorize_values(np.concatenate([digits[order], test_digits], dtype=np.int64))
    stream = Stream(np.concatenate([images[order], test_images]), y, "mnist", classes)
    return replace(as_images(stream), test_rows=len(test_digits))


def _shuffle_stratified(digits: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.intp]:
    """Order the rows so that each round holds one of every digit that has not run out."""
    rounds = np.empty(len(digits))
    for digit in range(10):
        rounds[digits == digit] = rng.permutation(np.count_nonzero(digits == digit))
    return np.lexsort((rng.random(len(digits)), rounds))


def _read_idx(name: str, header_bytes: int) -> NDArray[np.uint8]:
    compressed = files("tuner.datasets").joinpath("data", "mnist", name).read_bytes()
    return np.frombuffer(gzip.decompress(compressed), dtype=np.uint8, offset=header_bytes)
