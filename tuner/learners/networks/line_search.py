"""A line search by quadratic interpolation of the initial loss and slope and one trial loss."""

from collections.abc import Callable

_MAX_TRIALS = 10
# A step is accepted if the interpolated minimum is within this factor of it.
_ACCEPT_FACTOR = 1.5
# Bounds on the ratio of consecutive trial steps.
_MIN_STEP_FACTOR, _MAX_STEP_FACTOR = 0.1, 3.0


def search_line(
    compute_loss: Callable[[float], float],
    initial_loss: float,
    slope: float,
    step: float,
    target_loss: float,
) -> float:
    """Try step sizes, starting with `step`, and return the lowest loss found.

    The last call of `compute_loss` is at the best step, which is 0 if none improved on
    `initial_loss`. A loss below `target_loss` ends the search.

    >>> search_line(lambda x: (x - 2) ** 2 + 1, initial_loss=5, slope=-4, step=1, target_loss=0)
    1.0
    """
    best_step, best_loss = 0.0, initial_loss
    for _ in range(_MAX_TRIALS):
        loss = compute_loss(step)
        curvature = loss - initial_loss - slope * step
        factor = (
            min(_MAX_STEP_FACTOR, max(_MIN_STEP_FACTOR, -slope * step / (2 * curvature)))
            if curvature > 0
            else _MAX_STEP_FACTOR
        )
        if loss < best_loss:
            # After two consecutive improvements, backtracking is not worth an evaluation.
            if loss < target_loss or (
                factor < _ACCEPT_FACTOR and (best_step or factor > 1 / _ACCEPT_FACTOR)
            ):
                return loss
            best_step, best_loss = step, loss
        elif best_step:
            break
        else:
            factor = min(factor, 0.5)
        step *= factor
    compute_loss(best_step)
    return best_loss
