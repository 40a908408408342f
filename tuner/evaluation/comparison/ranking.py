"""From several contenders' runs on the same data to a ranking, tests and a verdict."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import combinations
from statistics import fmean, stdev
from typing import Any

import numpy as np

from tuner.core.arrays import Codes, Floats
from tuner.core.errors import InputError, make_unknown_name_error
from tuner.evaluation.comparison.jackknife import compute_jackknife_scores
from tuner.evaluation.comparison.runs import RunMetrics
from tuner.evaluation.trace import Trace
from tuner.metrics.registry import METRICS, get_metric
from tuner.metrics.statistics import (
    Alternative,
    Estimate,
    adjust_holm,
    estimate_by_jackknife,
    estimate_from_folds,
    estimate_from_replicates,
)

SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True)
class MeanRecovery:
    """One change over all runs. A run that never recovered adds its whole segment to `rows`."""

    drop: float
    rows: float
    unrecovered_runs: int


@dataclass(frozen=True)
class RankedResult:
    """A contender's means over its runs; `confusion` is their sum."""

    name: str
    mean: float
    interval: tuple[float, float] | None
    seconds: float
    scores: list[float]
    measures: dict[str, float]
    labels: list[str]
    confusion: list[list[int]]
    stretches: list[float]
    recoveries: list[MeanRecovery]
    # The standard deviation of `scores`, if there are several.
    deviation: float | None = None


@dataclass(frozen=True)
class PairDifference:
    """`first` minus `second`. The interval is two-sided and not adjusted for other pairs."""

    first: str
    second: str
    difference: float
    interval: tuple[float, float] | None
    p_value: float
    adjusted_p_value: float
    significant: bool


@dataclass(frozen=True)
class Comparison:
    """`standings` has the best contender first; `samples` counts replicates, splits or blocks."""

    metric: str
    positive: str | None
    test: str
    samples: int
    standings: list[RankedResult]
    pairs: list[PairDifference]
    verdict: str
    _: KW_ONLY
    # The columns that alone predict the label almost perfectly, and the warning that says so.
    target_leakage: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def compare_replicates(
    runs: Mapping[str, Sequence[RunMetrics]], metric: str, alternative: Alternative = "two-sided"
) -> Comparison:
    """Compare named contenders that ran on the same replicates, in the same order.

    The alternative "greater" asks only whether contenders named earlier beat later ones, which
    for a loss means that theirs is less.
    """
    scores = _collect_scores(runs, metric)
    return _compare(
        runs, metric, scores, estimate_from_replicates, "paired t-test", "replicate", alternative
    )


def compare_folds(
    runs: Mapping[str, Sequence[RunMetrics]],
    metric: str,
    train_fraction: float,
    alternative: Alternative = "two-sided",
) -> Comparison:
    """Compare named contenders that ran on the same validation splits, in the same order."""

    def estimate(scores: Floats) -> Estimate:
        return estimate_from_folds(scores, train_fraction)

    test = "corrected resampled t-test"
    return _compare(
        runs, metric, _collect_scores(runs, metric), estimate, test, "split", alternative
    )


def compare_held_out(
    traces: Mapping[str, Trace | Sequence[Trace]],
    y: Codes,
    labels: Sequence[object],
    metric: str,
    *,
    cost: str | None = None,
    columns: Mapping[str, Any] | None = None,
    positive: int | None = None,
    last_label: Codes | None = None,
    alternative: Alternative = "two-sided",
) -> Comparison:
    """Compare named contenders by their predictions for the same consecutive rows.

    Several traces, one for each seed, are averaged: they share their rows, so add no samples.
    `columns` are the rows' weights and times.
    """

    def estimate(scores: Floats) -> Estimate:
        return estimate_by_jackknife(float(scores[0]), scores[1:])

    if len(y) == 0:
        raise InputError("There are no held-out rows to compare on. Use a longer file.")
    columns = columns or {}
    scoring = y, len(labels), get_metric(metric, cost), positive, last_label, labels
    runs, scores = {}, {}
    for name, given in traces.items():
        candidate_runs = [given] if isinstance(given, Trace) else given
        by_seed = [compute_jackknife_scores(trace, *scoring, **columns) for trace in candidate_runs]
        scores[name] = np.array([*map(fmean, zip(*by_seed, strict=True))])
        runs[name] = [
            RunMetrics.from_predictions(
                y,
                trace.predictions,
                labels,
                seconds=trace.seconds,
                positive=positive,
                last_label=last_label,
                probabilities=trace.probabilities,
                metric=get_metric(metric, cost),
                **columns,
            )
            for trace in candidate_runs
        ]
    return _compare(runs, metric, scores, estimate, "jackknife t-test", "block", alternative)


def _collect_scores(runs: Mapping[str, Sequence[RunMetrics]], metric: str) -> dict[str, Floats]:
    counts = {name: len(candidate_runs) for name, candidate_runs in runs.items()}
    if len(set(counts.values())) > 1 or 0 in counts.values():
        raise InputError(f"Contenders need the same runs, at least one each, but have {counts}.")
    for candidate_runs in runs.values():
        if metric not in candidate_runs[0].measures:
            raise make_unknown_name_error("metric", metric, candidate_runs[0].measures)
    return {
        name: np.array([run.measures[metric] for run in candidate_runs])
        for name, candidate_runs in runs.items()
    }


def _compare(
    runs: Mapping[str, Sequence[RunMetrics]],
    metric: str,
    scores: Mapping[str, Floats],
    estimate: Callable[[Floats], Estimate],
    test: str,
    unit: str,
    alternative: Alternative,
) -> Comparison:
    if len(runs) < 2:
        raise InputError(f"A comparison needs two different contenders, not {len(runs)}. Add one.")
    estimates = {name: estimate(scores[name]) for name in runs}
    ranking = sorted(runs, key=lambda name: -METRICS[metric].sign * estimates[name].value)
    # A one-sided test must keep the direction that was chosen before the scores were known.
    order = ranking if alternative == "two-sided" else list(runs)
    if alternative == "greater" and METRICS[metric].is_loss:
        alternative = "less"
    pairs = _test_pairs(
        {(a, b): estimate(scores[a] - scores[b]) for a, b in combinations(order, 2)}, alternative
    )
    samples = estimates[ranking[0]].samples
    sides = "two-sided" if alternative == "two-sided" else "one-sided"
    correction = ", with Holm's correction" if len(pairs) > 1 else ""
    return Comparison(
        metric,
        runs[ranking[0]][0].positive,
        f"{sides} {test} over {samples:,} {unit}{'s' if samples > 1 else ''}{correction}",
        samples,
        [_summarize_runs(name, runs[name], metric, estimates[name]) for name in ranking],
        pairs,
        _format_verdict(ranking[0], pairs, metric, samples, unit),
    )


def _test_pairs(
    differences: Mapping[tuple[str, str], Estimate], alternative: Alternative
) -> list[PairDifference]:
    p_values = [difference.compute_p_value(alternative) for difference in differences.values()]
    return [
        PairDifference(
            *names,
            difference.value,
            difference.compute_interval(),
            p,
            adjusted,
            adjusted < SIGNIFICANCE_LEVEL,
        )
        for (names, difference), p, adjusted in zip(
            differences.items(), p_values, adjust_holm(p_values), strict=True
        )
    ]


def _summarize_runs(
    name: str, runs: Sequence[RunMetrics], metric: str, estimate: Estimate
) -> RankedResult:
    interval = estimate.compute_interval()
    if interval:
        lowest, highest = METRICS[metric].bounds
        interval = max(lowest, interval[0]), min(highest, interval[1])
    # Shortened replicates may end after different changes: only the shared ones count.
    by_segment = zip(*(run.stretches for run in runs), strict=False)
    by_change = zip(*(run.recoveries for run in runs), strict=False)
    return RankedResult(
        name,
        estimate.value,
        interval,
        fmean(run.seconds for run in runs),
        [run.measures[metric] for run in runs],
        {key: fmean(run.measures[key] for run in runs) for key in runs[0].measures},
        *_sum_confusions(runs),
        [fmean(segment.accuracy for segment in same) for same in by_segment],
        [
            MeanRecovery(
                fmean(one.drop for one in same),
                fmean(one.rows for one in same),
                sum(not one.recovered for one in same),
            )
            for same in by_change
        ],
        stdev(run.measures[metric] for run in runs) if len(runs) > 1 else None,
    )


def _sum_confusions(runs: Sequence[RunMetrics]) -> tuple[list[str], list[list[int]]]:
    """Add by label, since each replicate numbers its classes by their order of appearance."""
    labels = list(dict.fromkeys(label for run in runs for label in run.labels))
    indices = {label: index for index, label in enumerate(labels)}
    total = np.zeros((len(labels), len(labels) + 1), np.int64)
    for run in runs:
        if run.labels:
            rows = [indices[label] for label in run.labels]
            total[np.ix_(rows, [*rows, -1])] += run.confusion
    return labels, total.tolist()


def _format_verdict(
    leader: str, pairs: Sequence[PairDifference], metric: str, samples: int, unit: str
) -> str:
    if samples == 1:
        return (
            f"One {unit} cannot tell a real difference in {metric} from chance. "
            f"Compare on more {unit}s."
        )
    leader_pairs = {
        pair.second if pair.first == leader else pair.first: pair
        for pair in pairs
        if leader in (pair.first, pair.second)
    }
    if all(pair.difference == 0 for pair in leader_pairs.values()):
        return f"{join_names([leader, *leader_pairs])} have the same {metric}."
    beaten = [name for name, pair in leader_pairs.items() if pair.significant]
    close = [name for name in leader_pairs if name not in beaten]
    if not close:
        return (
            f"{leader} has better {metric} than {join_names(beaten)}, "
            f"at the {SIGNIFICANCE_LEVEL:.0%} level."
        )
    extreme = "lowest" if METRICS[metric].is_loss else "highest"
    lead = f"is better than {join_names(beaten)}" if beaten else f"has the {extreme} {metric}"
    return (
        f"{leader} {lead}, but these {unit}s do not show, at the {SIGNIFICANCE_LEVEL:.0%} level, "
        f"that it is better than {join_names(close, 'or')}."
    )


def join_names(names: Sequence[str], conjunction: str = "and") -> str:
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}" if len(names) > 1 else names[0]
