"""Nonlinear conjugate gradient (Polak–Ribière) with a derivative-free line search.

Evaluating the loss costs a third as much as the loss and its gradient, so an iteration computes
only one gradient.
"""

import math
from typing import Protocol

from tuner.kernels.simd import broadcast, fma, load, reduce_sum, store
from tuner.learners.checkpoints import NO_CHECKPOINT, Checkpoint
from tuner.learners.networks.compiling import kernel
from tuner.learners.networks.layout import VECTOR_WIDTH, Vector
from tuner.learners.networks.line_search import search_line
from tuner.learners.networks.scratch import ScratchBuffers

# On separable data the loss decays exponentially. So the initial step targets a linear decrease of
# twice the loss, and a step that leaves 40% of it is accepted. Larger steps reduce accuracy.
_TARGET_DECREASE_RATIO, _ACCEPTED_LOSS_RATIO = 2.0, 0.4
# Trial steps update the parameters in place, and undoing a much longer one would lose precision.
_MAX_INITIAL_STEP_NORM = 10.0


class Objective(Protocol):
    def compute_value(self) -> float: ...

    def compute_gradient(self, out: Vector) -> None: ...


def minimize(
    objective: Objective,
    parameters: Vector,
    max_iterations: int,
    tolerance: float,
    scratch: ScratchBuffers,
    checkpoint: Checkpoint = NO_CHECKPOINT,
) -> float:
    """Optimize `parameters`, which `objective` reads, in place, and return the final loss.

    Stops after `max_iterations`, at a loss below `tolerance`, or when steepest descent fails.
    """
    *gradients, direction = (
        scratch.get_vector(name, len(parameters)) for name in ("gradient", "previous", "direction")
    )
    scalars = [0.0] * 4
    n_completed = checkpoint.resume(
        parameters, direction, *gradients, scalars, max_steps=max_iterations
    )
    loss = objective.compute_value()
    if loss < tolerance:
        return loss
    loss, target_decrease, previous_sq_norm, direction_sq_norm = (
        scalars if n_completed else (loss, loss, 0.0, 0.0)
    )
    current_step = 0.0

    def compute_loss_at(step: float) -> float:
        nonlocal current_step
        if step != current_step:
            _add_scaled(parameters, step - current_step, direction)
        current_step = step
        return objective.compute_value()

    for iteration in range(n_completed, max_iterations):
        gradient, previous_gradient = gradients[iteration % 2], gradients[1 - iteration % 2]
        objective.compute_gradient(gradient)
        sq_norm, gradient_dot, previous_slope = _compute_dot_products(
            gradient, previous_gradient, direction
        )
        if not 0 < sq_norm < math.inf:
            break
        beta = max(0.0, (sq_norm - gradient_dot) / previous_sq_norm) if previous_sq_norm else 0.0
        slope = beta * previous_slope - sq_norm
        direction_sq_norm = max(
            sq_norm, beta * (beta * direction_sq_norm - 2 * previous_slope) + sq_norm
        )
        if not (beta and slope < 0):
            beta, slope, direction_sq_norm = 0.0, -sq_norm, sq_norm
        max_step = _MAX_INITIAL_STEP_NORM / math.sqrt(direction_sq_norm)
        current_step = min(target_decrease / -slope, max_step)
        _update_direction_and_step(direction, beta, gradient, parameters, current_step)

        target_loss = max(tolerance, _ACCEPTED_LOSS_RATIO * loss)
        new_loss = search_line(compute_loss_at, loss, slope, current_step, target_loss)
        if new_loss < tolerance or (new_loss >= loss and not beta):
            return new_loss
        if new_loss < loss:
            previous_sq_norm = sq_norm
            target_decrease = min(_TARGET_DECREASE_RATIO * new_loss, -slope * current_step)
        else:
            previous_sq_norm = 0.0
        loss = new_loss
        scalars[:] = loss, target_decrease, previous_sq_norm, direction_sq_norm
        checkpoint.record_step(iteration + 1)
    return loss


@kernel
def _compute_dot_products(a: Vector, b: Vector, c: Vector) -> tuple[float, float, float]:
    """Return a · a, a · b and a · c."""
    aa = ab = ac = broadcast(0.0, VECTOR_WIDTH)
    for offset in range(0, len(a), VECTOR_WIDTH):
        vector = load(a, offset, VECTOR_WIDTH)
        aa = fma(vector, vector, aa)
        ab = fma(vector, load(b, offset, VECTOR_WIDTH), ab)
        ac = fma(vector, load(c, offset, VECTOR_WIDTH), ac)
    return reduce_sum(aa), reduce_sum(ab), reduce_sum(ac)


@kernel
def _update_direction_and_step(
    direction: Vector, beta: float, gradient: Vector, parameters: Vector, step: float
) -> None:
    """direction = beta × direction − gradient; parameters += step × direction.

    If `beta` is 0, `direction` may be uninitialized.
    """
    for offset in range(0, len(direction), VECTOR_WIDTH):
        scaled = (
            load(direction, offset, VECTOR_WIDTH) * beta if beta else broadcast(0.0, VECTOR_WIDTH)
        )
        updated = scaled - load(gradient, offset, VECTOR_WIDTH)
        store(direction, offset, updated)
        store(parameters, offset, fma(updated, step, load(parameters, offset, VECTOR_WIDTH)))


@kernel
def _add_scaled(parameters: Vector, step: float, direction: Vector) -> None:
    for offset in range(0, len(parameters), VECTOR_WIDTH):
        vector = load(direction, offset, VECTOR_WIDTH)
        store(parameters, offset, fma(vector, step, load(parameters, offset, VECTOR_WIDTH)))
