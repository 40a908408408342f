"""The loss on many rows, sharded across threads."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tuner.core.arrays import Floats, Matrix, iter_slices
from tuner.learners.base import Targets
from tuner.learners.networks.compiling import flush_denormals
from tuner.learners.networks.conjugate_gradient import Objective
from tuner.learners.networks.layout import Vector, allocate_aligned
from tuner.learners.networks.loss import CHUNK_SIZE, Loss
from tuner.learners.networks.network import Network
from tuner.learners.networks.scratch import ScratchBuffers

# Sharding depends only on the row count, so that sums do not depend on the number of cores.
_MAX_SHARDS, _MIN_SHARD_ROWS = 8, 4 * CHUNK_SIZE
# Cached activations save a third of a gradient's cost. This many take 2 GB.
MAX_CACHED_ACTIVATIONS = 500_000_000


def count_shards(n_rows: int) -> int:
    return max(1, min(_MAX_SHARDS, n_rows // _MIN_SHARD_ROWS))


@contextmanager
def open_parallel_loss(
    network: Network, X: Matrix, y: Targets, sample_weight: Floats, scratch: ScratchBuffers
) -> Iterator[Objective]:
    n_shards = count_shards(len(y))
    n_cached = MAX_CACHED_ACTIVATIONS // (n_shards * network.activations_per_row)
    if n_shards == 1:
        yield Loss(network, X, y, sample_weight, scratch, max_cached_rows=n_cached)
        return
    shards = [
        Loss(
            network,
            X[rows],
            y[rows],
            sample_weight[rows],
            ScratchBuffers(),
            max_cached_rows=n_cached,
        )
        for rows in iter_slices(len(y), math.ceil(len(y) / n_shards))
    ]

    import pyarrow

    # This count follows OMP_NUM_THREADS, which is 1 in a Ray worker.
    executor = ThreadPoolExecutor(pyarrow.cpu_count())
    try:
        yield _ShardedLoss(shards, len(network.parameters), executor)
    finally:
        executor.shutdown(cancel_futures=True)


class _ShardedLoss:
    def __init__(self, shards: list[Loss], n_parameters: int, executor: ThreadPoolExecutor) -> None:
        self._shards = shards
        self._gradients = allocate_aligned(len(shards), n_parameters)
        self._executor = executor

    def compute_value(self) -> float:
        return sum(self._map_shards(Loss.compute_value))

    def compute_gradient(self, out: Vector) -> None:
        self._map_shards(Loss.compute_gradient, self._gradients)
        self._gradients.sum(axis=0, out=out)

    def _map_shards[Result](
        self, method: Callable[..., Result], *arguments: Matrix
    ) -> list[Result]:
        return list(self._executor.map(flush_denormals()(method), self._shards, *arguments))
