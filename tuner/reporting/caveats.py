"""Caveats that accompany a score."""

from collections.abc import Mapping
from typing import Any

from tuner.evaluation.base import INTERVAL_LEVEL
from tuner.evaluation.coverage import IntervalCoverage
from tuner.evaluation.retrained_baseline import RETRAINED_BOOSTING
from tuner.metrics.registry import METRICS
from tuner.reporting.measures import format_score

# Scores that agree to this many decimals are tied.
_TIE_DECIMALS = 12


def compute_improvement(metric: str, score: float, baseline_score: float) -> float:
    """Return the improvement over `baseline_score`: positive if better, whatever the metric."""
    return round(METRICS[metric].sign * (score - baseline_score), _TIE_DECIMALS)


def format_baseline_notes(
    metric: str, score: float | None, baselines: Mapping[str, float]
) -> list[str]:
    """Return notes if the held-out score does not beat the best naive or the boosting baseline."""
    if score is None:
        return []
    improvements = {
        name: compute_improvement(metric, score, baseline_score)
        for name, baseline_score in baselines.items()
    }
    naive = min(
        (name for name in improvements if name != RETRAINED_BOOSTING),
        key=improvements.__getitem__,
        default="",
    )
    notes = []
    for name, kind in ((naive, "A naive baseline"), (RETRAINED_BOOSTING, "A baseline")):
        if improvements.get(name) == 0:
            notes.append(f"The model ties with {name} on the held-out rows.")
        elif improvements.get(name, 0) < 0:
            notes.append(
                f"{kind} wins: on the held-out rows, {name} scores "
                f"{format_score(baselines[name])} and the model {format_score(score)}."
            )
    return notes


def format_scoring_notes(weight: str | None, cost: str | None) -> list[str]:
    """Return notes on the weight column and the costs, which a score's name does not show."""
    notes = [f"Scores are weighted by the column {weight}; row counts are not."] * bool(weight)
    return notes + [f"The cost is per row, with {str(cost).replace(',', ' and ')}."] * bool(cost)


def format_coverage(coverage: IntervalCoverage) -> str:
    return (
        f"{INTERVAL_LEVEL:.0%} prediction intervals cover {coverage.fraction:.1%} of the held-out "
        f"rows, with a mean width of {format_score(coverage.mean_width)}."
    )


def get_blend_members(value: object) -> list[dict[str, Any]]:
    """Return the members of a blend's `members` value, and [] for any other value."""
    entries = value if isinstance(value, list) else []
    return [entry for entry in entries if isinstance(entry, dict) and "model" in entry]


def format_lag_notes(params: Mapping[str, Any]) -> list[str]:
    members = [params, *get_blend_members(params.get("members"))]
    names = [
        name
        for name in ("label_lags", "seasonal_lags", "target_baseline")
        if any(member.get(name, 0) not in (0, "none") for member in members)
    ]
    note = (
        f"The model reads the latest labels ({', '.join(names)}). If yours come less promptly than "
        "here, give --label-delay."
    )
    return [note] if names else []
