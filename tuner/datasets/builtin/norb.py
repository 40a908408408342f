"""Streams of photographed toys, seen from a direction that changes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.arrays import iter_slices
from tuner.datasets.builtin.images import as_images
from tuner.datasets.builtin.norb_files import fetch_norb_file, read_matrix
from tuner.datasets.drift import drift_stream
from tuner.datasets.stream import Stream

_OUTPUT_SIDE = 28
_AZIMUTH_COLUMN = 2
_AZIMUTHS_PER_GROUP = 6  # The files count 0, 2, …, 34, so this is three directions.
_CHUNK_IMAGES = 500

_SCHEDULES: dict[str, dict[str, Any]] = {
    "abrupt": {},
    "recurring": {"order": (0, 1, 2, 0, 3, 1, 4, 2, 5, 3)},
    "gradual": {"blend": 1500},
}


def build_drifting_norb(schedule: str, replicate: int) -> Stream:
    """Return smallNORB's five classes, with one of six azimuth groups per concept."""
    categories = read_matrix(fetch_norb_file("cat")).astype(np.int64)
    azimuths = read_matrix(fetch_norb_file("info"))[:, _AZIMUTH_COLUMN]
    first_camera = read_matrix(fetch_norb_file("dat"))[:, 0]
    return as_images(
        drift_stream(
            downsample_images(first_camera),
            categories,
            azimuths // _AZIMUTHS_PER_GROUP,
            balance=categories,
            replicate=replicate,
            **_SCHEDULES[schedule],
        )
    )


def downsample_images(images: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return square images as rows of 28 × 28 pixels, each the mean of the area it covers."""
    side = images.shape[-1]
    # On a grid that both sizes divide, every overlap is an integer number of cells.
    fine_grid = np.eye(side).repeat(_OUTPUT_SIDE, axis=0)
    overlap = fine_grid.reshape(_OUTPUT_SIDE, side, side).sum(axis=1)
    downsampled = np.empty((len(images), _OUTPUT_SIDE, _OUTPUT_SIDE), dtype=np.uint8)
    for chunk in iter_slices(len(images), _CHUNK_IMAGES):
        downsampled[chunk] = np.rint(overlap @ images[chunk] @ overlap.T / side**2)
    return downsampled.reshape(len(images), -1)
