"""Detection of diverged training."""

from tuner.kernels.simd import broadcast, fma, load, reduce_sum
from tuner.learners.networks.compiling import kernel
from tuner.learners.networks.layout import VECTOR_WIDTH, Vector


def check_finite(weights: Vector, learner_name: str) -> None:
    if not _compute_squared_norm(weights) < float("inf"):
        raise FloatingPointError(
            f"The {learner_name}'s training diverged: its weights overflowed. "
            "Lower learning_rate, momentum or weight_decay, or scale the inputs."
        )


@kernel
def _compute_squared_norm(weights: Vector) -> float:
    """Squares overflow first, so a finite norm also rules out overflow in the forward pass."""
    sums = broadcast(0.0, VECTOR_WIDTH)
    for offset in range(0, len(weights), VECTOR_WIDTH):
        vector = load(weights, offset, VECTOR_WIDTH)
        sums = fma(vector, vector, sums)
    return reduce_sum(sums)
