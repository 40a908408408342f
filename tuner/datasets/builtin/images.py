"""What the built-in image streams have in common."""

from dataclasses import replace

import numpy as np

from tuner.datasets.stream import Stream


def as_images(stream: Stream) -> Stream:
    """Return a stream of grey levels from 0 to 255 as one of float32 pixels from 0 to 1."""
    return replace(stream, X=np.divide(stream.X, 255, dtype=np.float32), kind="images")
