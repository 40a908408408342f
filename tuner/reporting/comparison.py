"""A comparison as tables or JSON."""

import json
from collections.abc import Callable
from dataclasses import asdict

from tuner.core.errors import make_unknown_name_error
from tuner.evaluation.comparison.ranking import Comparison, MeanRecovery
from tuner.evaluation.comparison.streams import StreamsComparison
from tuner.metrics.registry import METRICS
from tuner.reporting import tables
from tuner.reporting.measures import (
    RECOVERY_NOTE,
    build_confusion_table,
    build_metrics_table,
    format_p_value,
    format_score,
    format_seconds,
)
from tuner.reporting.streams_comparison import build_streams_records, build_streams_tables
from tuner.reporting.tables import MISSING_CELL, Table

FORMATS = ("json", *tables.FORMATS)


def render_comparison(comparison: Comparison | StreamsComparison, format: str = "table") -> str:
    """Return a comparison as text in one of FORMATS."""
    if format not in FORMATS:
        raise make_unknown_name_error("format", format, FORMATS)
    if format == "json":
        return json.dumps(asdict(comparison), indent=2, allow_nan=False) + "\n"
    if format == "csv":
        records = build_comparison_records(comparison)
        return tables.to_csv(
            Table("", list(records[0]), [[*record.values()] for record in records])
        )
    return tables.render_tables(build_comparison_tables(comparison), format)


def build_comparison_tables(comparison: Comparison | StreamsComparison) -> list[Table]:
    """Return the details first and the verdict last, where a terminal leaves it in view."""
    if isinstance(comparison, StreamsComparison):
        return build_streams_tables(comparison)
    best = comparison.standings[0]
    measures = {standing.name: standing.measures for standing in comparison.standings}
    details = [build_metrics_table(measures, comparison.positive)]
    if best.labels:
        title = f"Confusion matrix of {best.name}"
        if len(best.scores) > 1:
            title += f", summed over {len(best.scores):,} runs"
        details.append(build_confusion_table(best.confusion, best.labels, title))
    if best.recoveries:
        details += [_build_segments_table(comparison), _build_recoveries_table(comparison)]
    return [*details, _build_ranking_table(comparison), _build_pairs_table(comparison)]


def _build_ranking_table(comparison: Comparison) -> Table:
    rows = [
        [
            result.name,
            format_score(result.mean),
            _format_interval(result.interval),
            format_seconds(result.seconds),
        ]
        for result in comparison.standings
    ]
    title = "Ranking (lower is better)" if METRICS[comparison.metric].is_loss else "Ranking"
    columns = ["contender", comparison.metric, "95% interval", "a run takes"]
    best = comparison.standings[0]
    # The jackknife interval covers blocks of rows, so variation over seeds needs a column.
    if "jackknife" in comparison.test and best.deviation is not None:
        columns.append(f"deviation over {len(best.scores)} seeds")
        for row, result in zip(rows, comparison.standings, strict=True):
            row.append(f"± {format_score(result.deviation)}")
    return Table(title, columns, rows)


def _build_pairs_table(comparison: Comparison) -> Table:
    rows = [
        [
            f"{pair.first} vs {pair.second}",
            _format_signed(pair.difference),
            _format_interval(pair.interval, _format_signed),
            format_p_value(pair.adjusted_p_value),
        ]
        for pair in comparison.pairs
    ]
    columns = ["pair", "difference", "95% interval", "p"]
    notes = [f"Test: {comparison.test}.", *comparison.warnings, comparison.verdict]
    return Table("Differences", columns, rows, notes)


def _build_segments_table(comparison: Comparison) -> Table:
    by_segment = zip(*(result.stretches for result in comparison.standings), strict=True)
    rows = [[number, *map(format_score, scores)] for number, scores in enumerate(by_segment, 1)]
    names = [result.name for result in comparison.standings]
    return Table("Accuracy per stretch", ["stretch", *names], rows)


def _build_recoveries_table(comparison: Comparison) -> Table:
    def format_duration(recovery: MeanRecovery) -> str:
        return f"{'> ' if recovery.unrecovered_runs else ''}{recovery.rows:,.0f}"

    rows = [
        [number, result.name, format_score(mean.drop), format_duration(mean), mean.unrecovered_runs]
        for number in range(1, len(comparison.standings[0].recoveries) + 1)
        for result in comparison.standings
        for mean in [result.recoveries[number - 1]]
    ]
    columns = ["change", "contender", "mean drop", "mean rows to recover", "runs unrecovered"]
    return Table("Drop and recovery", columns, rows, [RECOVERY_NOTE])


def build_comparison_records(comparison: Comparison | StreamsComparison) -> list[dict[str, object]]:
    """Return one record per contender, for a CSV file or a DataFrame."""
    if isinstance(comparison, StreamsComparison):
        return build_streams_records(comparison)
    names = [result.name for result in comparison.standings]
    p_values = {frozenset([p.first, p.second]): p.adjusted_p_value for p in comparison.pairs}
    records = []
    for result in comparison.standings:
        low, high = result.interval or (None, None)
        record: dict[str, object] = {
            "contender": result.name,
            "metric": comparison.metric,
            "mean": result.mean,
        }
        record |= {"low": low, "high": high, "seconds": result.seconds, **result.measures}
        record |= {f"stretch {n}": accuracy for n, accuracy in enumerate(result.stretches, 1)}
        for number, recovery in enumerate(result.recoveries, 1):
            record |= {f"change {number} {key}": value for key, value in asdict(recovery).items()}
        record |= {
            f"p against {name}": p_values.get(frozenset([result.name, name])) for name in names
        }
        records.append(
            record
            | {
                "test": comparison.test,
                "verdict": comparison.verdict,
                "deviation": result.deviation,
            }
            | ({"warnings": " ".join(comparison.warnings)} if comparison.warnings else {})
        )
    return records


def _format_signed(difference: float) -> str:
    return format_score(difference, sign="+")


def _format_interval(
    interval: tuple[float, float] | None, format_bound: Callable[[float], str] = format_score
) -> str:
    return " to ".join(map(format_bound, interval)) if interval else MISSING_CELL
