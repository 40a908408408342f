"""Contenders over several streams: mean ranks, Friedman's test and Nemenyi's (Demšar, 2006)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import scipy  # Loads `stats` on first use.

from tuner.core.arrays import Floats
from tuner.core.task import REGRESSION
from tuner.evaluation.comparison.ranking import (
    SIGNIFICANCE_LEVEL,
    Comparison,
    RankedResult,
    join_names,
)
from tuner.metrics.registry import METRICS

# Scores that agree to this many decimals are tied.
_TIE_DECIMALS = 12


@dataclass(frozen=True)
class RankedContender:
    """Its means over the streams. The best on a stream has rank 1, and ties share theirs."""

    name: str
    mean_rank: float
    mean: float
    seconds: float


@dataclass(frozen=True)
class RankedPair:
    """`second`'s mean rank minus `first`'s. The p-value allows for the other pairs."""

    first: str
    second: str
    difference: float
    p_value: float
    significant: bool


@dataclass(frozen=True)
class StreamsComparison:
    """`standings` has the best contender first; `streams` has each stream's own comparison."""

    metric: str
    contenders: list[str]
    streams: dict[str, Comparison]
    standings: list[RankedContender]
    test: str
    statistic: float
    p_value: float
    # Mean ranks that lie further apart differ significantly. Two contenders have none.
    critical_difference: float | None
    pairs: list[RankedPair]
    verdict: str

    def get_stream_results(self, stream: str) -> list[RankedResult]:
        """Return the standings on a stream, in the order of `contenders`."""
        return _get_results(self.streams[stream], self.contenders)


def compare_streams(streams: Mapping[str, Comparison], names: Sequence[str]) -> StreamsComparison:
    """A stream counts once, however many runs it had: only streams are independent."""
    metric = next(iter(streams.values())).metric
    rows = [_get_results(comparison, names) for comparison in streams.values()]
    scores = np.array([[one.mean for one in row] for row in rows])
    seconds = np.array([[one.seconds for one in row] for row in rows])
    losses = -METRICS[metric].sign * scores
    if METRICS[metric].task == REGRESSION:  # Each stream has its own unit, so compare ratios.
        losses = np.log(losses.clip(np.finfo(float).tiny))
    losses = losses.round(_TIE_DECIMALS)
    ranks = scipy.stats.rankdata(losses, axis=1)
    means = (values.mean(axis=0).tolist() for values in (ranks, scores, seconds))
    standings = sorted(map(RankedContender, names, *means), key=lambda one: one.mean_rank)
    n_streams, n_contenders = scores.shape
    statistic, p_value = _run_omnibus_test(losses)
    # The gap between two mean ranks, over this, follows the studentized range.
    standard_error = np.sqrt(n_contenders * (n_contenders + 1) / (12 * n_streams))
    gaps, is_pair = scipy.stats.studentized_range(n_contenders, np.inf), n_contenders == 2
    pairs = []
    for first, second in combinations(standings, 2):
        gap = second.mean_rank - first.mean_rank
        p = p_value if is_pair else float(gaps.sf(gap / standard_error))
        # Wilcoxon's test weighs the differences, and so may favor the one that wins less often.
        agrees = not is_pair or _is_favored_by_signed_ranks(losses, names.index(first.name))
        is_significant = gap > 0 and agrees and max(p, p_value) < SIGNIFICANCE_LEVEL
        pairs.append(RankedPair(first.name, second.name, gap, p, is_significant))
    test = "Wilcoxon's signed-rank test" if is_pair else "Friedman's test, then Nemenyi's,"
    return StreamsComparison(
        metric,
        list(names),
        dict(streams),
        standings,
        f"{test} over {n_streams} streams",
        statistic,
        p_value,
        None if is_pair else float(gaps.isf(SIGNIFICANCE_LEVEL) * standard_error),
        pairs,
        _format_verdict(standings[0].name, pairs, n_streams),
    )


def _get_results(comparison: Comparison, names: Sequence[str]) -> list[RankedResult]:
    return sorted(comparison.standings, key=lambda standing: names.index(standing.name))


def _run_omnibus_test(scores: Floats) -> tuple[float, float]:
    if (scores == scores[:, :1]).all():
        return 0.0, 1.0
    test = scipy.stats.wilcoxon if scores.shape[1] == 2 else scipy.stats.friedmanchisquare
    result = test(*scores.T)
    return float(result.statistic), float(result.pvalue)


def _is_favored_by_signed_ranks(losses: Floats, contender: int) -> bool:
    differences = losses[:, 1 - contender] - losses[:, contender]
    differences = differences[differences != 0]
    return bool(np.sign(differences) @ scipy.stats.rankdata(abs(differences)) > 0)


def _format_verdict(leader: str, pairs: Sequence[RankedPair], n_streams: int) -> str:
    leader_pairs = [pair for pair in pairs if pair.first == leader]
    if all(pair.difference == 0 for pair in leader_pairs):
        tied = [leader, *(pair.second for pair in leader_pairs)]
        return f"{join_names(tied)} have the same mean rank."
    beaten = [pair.second for pair in leader_pairs if pair.significant]
    close = [pair.second for pair in leader_pairs if not pair.significant]
    if not close:
        return (
            f"{leader} ranks better than {join_names(beaten)}, "
            f"at the {SIGNIFICANCE_LEVEL:.0%} level."
        )
    lead = f"ranks better than {join_names(beaten)}" if beaten else "has the best mean rank"
    return (
        f"{leader} {lead}, but {n_streams} streams do not show, at the {SIGNIFICANCE_LEVEL:.0%} "
        f"level, that it is better than {join_names(close, 'or')}."
    )
