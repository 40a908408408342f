"""Intervals and significance tests. They differ only in how they reach a standard error.

To test two models against each other, pass the paired differences of their scores.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy  # Loads `special` on first use, which workers never reach.
from numpy.typing import ArrayLike

Alternative = Literal["two-sided", "greater", "less"]

# Few and long, so that runs of errors stay inside a block.
N_JACKKNIFE_BLOCKS = 6
# Scores that differ by less than this differ by rounding.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Estimate:
    """A value whose error follows Student's t with `samples` − 1 degrees of freedom."""

    value: float
    standard_error: float
    samples: int

    def compute_interval(self, confidence: float = 0.95) -> tuple[float, float] | None:
        """Return the confidence interval, or None if the samples show no spread to base it on."""
        if self.standard_error < _ROUNDING:
            return None
        margin = (
            float(scipy.special.stdtrit(self.samples - 1, (1 + confidence) / 2))
            * self.standard_error
        )
        return self.value - margin, self.value + margin

    def compute_p_value(self, alternative: Alternative = "two-sided") -> float:
        """Test against a true value of 0. One sample, or nothing but zeros, gives 1."""
        greater, less = (
            self._compute_tail_probability(self.value),
            self._compute_tail_probability(-self.value),
        )
        both = min(1.0, 2 * min(greater, less))
        return {"two-sided": both, "greater": greater, "less": less}[alternative]

    def _compute_tail_probability(self, value: float) -> float:
        if self.standard_error >= _ROUNDING:
            return float(scipy.special.stdtr(self.samples - 1, -value / self.standard_error))
        # Without spread t is infinite and would make two equal samples a proof. Use the sign test.
        return 0.5**self.samples if value >= _ROUNDING and self.samples > 1 else 1.0


def estimate_from_replicates(scores: ArrayLike) -> Estimate:
    """Estimate the mean of independent scores: the ordinary t-test."""
    return _estimate_mean(scores, overlap=0.0)


def estimate_from_folds(scores: ArrayLike, train_fraction: float) -> Estimate:
    """Estimate the mean over splits whose training rows overlap: the corrected resampled t-test.

    >>> estimate = estimate_from_folds([0.01, 0.02, 0.03, 0.06], train_fraction=0.75)
    >>> round(estimate.compute_p_value(), 3)
    0.167
    """
    return _estimate_mean(scores, overlap=(1 - train_fraction) / train_fraction)


def estimate_by_jackknife(score: float, without_each_block: ArrayLike) -> Estimate:
    """Estimate a score of dependent rows, leaving out each block of `split_into_blocks`."""
    partial = np.asarray(without_each_block, float)
    return Estimate(score, float(np.sqrt((len(partial) - 1) * partial.var())), len(partial))


def split_into_blocks(n_rows: int) -> list[slice]:
    """Cut rows into consecutive blocks of nearly equal length."""
    count = min(N_JACKKNIFE_BLOCKS, n_rows)
    return [slice(i * n_rows // count, (i + 1) * n_rows // count) for i in range(count)]


def adjust_holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values by Holm's method, which controls the family-wise error rate.

    >>> adjust_holm([0.04, 0.01, 0.03])
    [0.06, 0.03, 0.06]
    """
    order = np.argsort(p_values)
    scaled = np.sort(p_values) * np.arange(len(order), 0, -1)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(scaled).clip(max=1.0)
    return adjusted.tolist()


def _estimate_mean(scores: ArrayLike, overlap: float) -> Estimate:
    values = np.asarray(scores, float)
    if len(values) == 0:
        raise ValueError("An estimate needs at least one score.")
    variance = values.var(ddof=1) if len(values) > 1 else 0.0
    error = np.sqrt((1 / len(values) + overlap) * variance)
    return Estimate(float(values.mean()), float(error), len(values))
