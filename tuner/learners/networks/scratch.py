"""Working memory that is reused between calls."""

from tuner.learners.networks.layout import Vector, allocate_aligned


class ScratchBuffers:
    """Named buffers with undefined contents. Reusing them avoids page faults."""

    def __init__(self) -> None:
        self._vectors: dict[str, Vector] = {}

    def get_vector(self, name: str, size: int) -> Vector:
        vector = self._vectors.get(name)
        if vector is None or len(vector) < size:
            vector = self._vectors[name] = allocate_aligned(size)
        return vector[:size]
