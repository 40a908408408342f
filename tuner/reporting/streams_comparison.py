"""A comparison over several streams as tables."""

from tuner.core.task import REGRESSION
from tuner.evaluation.comparison.ranking import RankedResult
from tuner.evaluation.comparison.streams import StreamsComparison
from tuner.metrics.registry import METRICS
from tuner.reporting.measures import (
    format_metric_title,
    format_p_relation,
    format_p_value,
    format_score,
    format_seconds,
)
from tuner.reporting.tables import Table


def build_streams_tables(comparison: StreamsComparison) -> list[Table]:
    """Return the verdict last, where a terminal leaves it in view."""
    rows = {stream: comparison.get_stream_results(stream) for stream in comparison.streams}
    overall = sorted(
        comparison.standings, key=lambda result: comparison.contenders.index(result.name)
    )
    columns = ["stream", *comparison.contenders]
    times = [
        [stream, *(format_seconds(result.seconds) for result in row)]
        for stream, row in rows.items()
    ]
    times.append(["mean", *(format_seconds(result.seconds) for result in overall)])
    scores = [[stream, *map(_format_mean, row)] for stream, row in rows.items()]
    if METRICS[comparison.metric].task != REGRESSION:  # Errors in different units have no mean.
        scores.append(["mean", *(format_score(result.mean) for result in overall)])
    scores.append(["mean rank", *(f"{result.mean_rank:.2f}" for result in overall)])
    has_deviation = any(result.deviation is not None for row in rows.values() for result in row)
    deviation_note = ["± is the standard deviation over a stream's seeds, replicates or folds."]
    pairs = [
        [f"{pair.first} vs {pair.second}", f"{pair.difference:.2f}", format_p_value(pair.p_value)]
        for pair in comparison.pairs
    ]
    statistics = f"Statistic {comparison.statistic:.2f}, p {format_p_relation(comparison.p_value)}"
    if comparison.critical_difference:
        statistics += f"; critical difference {comparison.critical_difference:.2f}"
    warnings = [
        f"{name}: {w}" for name, result in comparison.streams.items() for w in result.warnings
    ]
    notes = [f"Test: {comparison.test}. {statistics}.", *warnings, comparison.verdict]
    return [
        Table("A run takes", columns, times),
        Table(
            format_metric_title(comparison.metric),
            columns,
            scores,
            deviation_note if has_deviation else [],
        ),
        Table("Differences", ["pair", "in mean rank", "p"], pairs, notes),
    ]


def build_streams_records(comparison: StreamsComparison) -> list[dict[str, object]]:
    """Return one row for each stream and contender, for a CSV file or a DataFrame."""
    ranks = {result.name: result.mean_rank for result in comparison.standings}
    p_values = {frozenset([p.first, p.second]): p.p_value for p in comparison.pairs}
    overall = ("test", "statistic", "p_value", "critical_difference", "verdict")
    warnings = {name: " ".join(result.warnings) for name, result in comparison.streams.items()}
    return [
        {
            "stream": stream,
            "contender": result.name,
            "metric": comparison.metric,
            "mean": result.mean,
            "deviation": result.deviation,
            "runs": len(result.scores),
            "seconds": result.seconds,
            "mean_rank": ranks[result.name],
            **{f"p against {name}": p_values.get(frozenset([result.name, name])) for name in ranks},
            **{name: getattr(comparison, name) for name in overall},
            **({"warnings": warnings[stream]} if any(warnings.values()) else {}),
        }
        for stream in comparison.streams
        for result in comparison.get_stream_results(stream)
    ]


def _format_mean(result: RankedResult) -> str:
    suffix = "" if result.deviation is None else f" ± {format_score(result.deviation)}"
    return format_score(result.mean) + suffix
