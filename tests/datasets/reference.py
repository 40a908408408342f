"""The stream that published figures are checked on. It needs no random numbers."""

import numpy as np

from tuner.datasets.builtin.mnist import CONSECUTIVE_DIGITS, read_mnist

IMAGES_PER_DIGIT = 5421


def load_reference_stream():
    """Return (X, digits): each group in turn, with its digits' first images in file order."""
    images, digits = read_mnist("train")
    first = [np.flatnonzero(digits == digit)[:IMAGES_PER_DIGIT] for digit in range(10)]
    rows = np.concatenate(
        [np.sort(np.concatenate([first[digit] for digit in group])) for group in CONSECUTIVE_DIGITS]
    )
    return np.divide(images[rows], 255, dtype=np.float32), digits[rows].astype(np.int32)
