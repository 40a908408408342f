"""A sequential test of whether the latest periods score worse than the held-out rows."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np

from tuner.core.arrays import Floats
from tuner.core.state import Dims, Range, require, stateful
from tuner.metrics.statistics import Estimate, split_into_blocks
from tuner.monitoring.periods import (
    CALENDAR_UNITS,
    Period,
    Span,
    choose_unit,
    compute_period_indices,
    score_periods,
)
from tuner.monitoring.scoring import Scorer

# The probability of any false alarm in a model's life, which is spent over its periods.
ALPHA = 0.05
# Half of ALPHA is spent on this many periods.
_SPENDING_HALF_LIFE = 30
_MIN_HELD_OUT_PERIODS, _MIN_DEGREES_OF_FREEDOM = 4, 3


@stateful("monitor.baseline")
class Baseline(NamedTuple):
    """The held-out rows by period, or by block if they span too few periods."""

    unit: str | int
    # The first period that begins after deployment.
    first_index: int
    standard_error: Annotated[float, Range(0)]
    # Each period's score and its sampling variance.
    scores: Annotated[Floats, Dims("n_periods")]
    variances: Annotated[Floats, Dims("n_periods"), Range(0)]

    def validate_state(self, sizes: Any) -> None:
        is_valid = self.unit > 0 if isinstance(self.unit, int) else self.unit in CALENDAR_UNITS
        require(is_valid, "unit", f"must be a positive row count or one of {CALENDAR_UNITS}")


class Verdict(NamedTuple):
    """The test of the window of `n_periods` latest periods that came closest to its level."""

    is_degraded: bool
    n_periods: int
    score: float
    p_value: float
    level: float


def measure_baseline(held_out: Span, scorer: Scorer) -> Baseline | None:
    rows = held_out.rows
    if (pooled := scorer.estimate_score(rows)) is None:
        return None
    unit = choose_unit(rows, scorer)
    periods = score_periods(held_out, unit, scorer)
    estimates = [p.score for p in periods if p.state == "complete" and p.score]
    if len(estimates) < _MIN_HELD_OUT_PERIODS:
        blocks = (scorer.estimate_score(rows.take(block)) for block in split_into_blocks(len(rows)))
        estimates = [estimate for estimate in blocks if estimate]
    if isinstance(unit, int):
        first_index = -(-(held_out.first_row + len(rows)) // unit)
    else:
        assert rows.times is not None
        first_index = int(compute_period_indices(rows.times[~np.isnat(rows.times)], unit).max()) + 1
    return Baseline(unit, first_index, pooled.standard_error, *_to_arrays(estimates))


def detect_degradation(
    periods: Sequence[Period], held_out: float, baseline: Baseline | None, sign: int
) -> Verdict | None:
    """Test the latest 1, 2, 4, ... complete periods. Return None if none can be tested yet.

    `sign` is -1 for a loss. Without a `baseline`, `held_out` counts as one period.
    """
    complete = [period for period in periods if period.state == "complete"]
    if not complete:
        return None
    scores, variances = _to_arrays([period.score for period in complete if period.score])
    reference = (baseline.scores, baseline.variances) if baseline else _to_arrays([])
    if len(reference[0]):
        # A pooled score can exceed the mean of its periods, as ROC AUC does under a varying prior.
        held_out = min(held_out, reference[0].mean(), key=lambda score: sign * score)
    n_looks = complete[-1].index - (baseline.first_index if baseline else complete[0].index) + 1
    windows = [2**power for power in range(len(scores).bit_length())]
    level = _compute_level(n_looks) / len(windows)
    verdicts, resolution = [], min(1.0, abs(held_out)) or 1.0  # An error may have any unit.
    for size in windows:
        groups = [g for g in (reference, (scores[:-size], variances[:-size])) if len(g[0]) > 1]
        degrees_of_freedom = sum(len(values) - 1 for values, _ in groups)
        if degrees_of_freedom < _MIN_DEGREES_OF_FREEDOM:
            continue
        total = sum(len(values) * values.var() for values, _ in groups) / degrees_of_freedom
        sampling = np.concatenate([errors for _, errors in groups]).mean()
        # Adjacent periods are correlated, so averaging does not reduce the variance between them.
        variance = max(0.0, total - sampling) + variances[-size:].mean() / size
        variance += baseline.standard_error**2 if baseline else total
        # A perfect score has no jackknife error, but is still known only to within a row.
        variance += (resolution / sum(len(period.rows) for period in complete[-size:])) ** 2
        score = float(scores[-size:].mean())
        decline = Estimate(sign * (held_out - score), np.sqrt(variance), degrees_of_freedom + 1)
        p_value = decline.compute_p_value("greater")
        verdicts.append(Verdict(p_value < level, size, score, p_value, level))
    return min(verdicts, key=lambda verdict: verdict.p_value, default=None)


def _compute_level(n_looks: int) -> float:
    """Return the share of ALPHA for one look. The shares of all looks sum to ALPHA.

    >>> round(sum(map(_compute_level, range(1, 100_000))), 3)
    0.05
    """
    offset = n_looks + _SPENDING_HALF_LIFE
    return ALPHA * _SPENDING_HALF_LIFE / (offset * (offset - 1))


def _to_arrays(estimates: Sequence[Estimate]) -> tuple[Floats, Floats]:
    """Return the values and their variances."""
    errors = np.array([estimate.standard_error for estimate in estimates], float)
    return np.array([estimate.value for estimate in estimates], float), errors**2
