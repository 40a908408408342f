"""The tables of a deployed model's status."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

from tuner.datasets.leakage import format_leakage_warnings
from tuner.io.parsing.cells import truncate_text
from tuner.monitoring.drift_detection import Change
from tuner.reporting.measures import format_metric_title, format_p_relation, format_score
from tuner.reporting.tables import Table

_MAX_CHANGES, _MAX_CATEGORIES, _MAX_COLUMNS, _MAX_PERIODS = 5, 5, 20, 8
_STATE_NOTES = {
    "training": "began before deployment",
    "incomplete": "lacks some of its rows",
    "immature": "labels are pending, so a score is only estimated from probabilities",
    "too small": "too few rows, not counting a majority class's",
}


def build_status_tables(status: Mapping[str, Any]) -> list[Table]:
    n_rows = status["rows"]
    lines = [] if n_rows is None else [f"The model has learned {n_rows:,} rows."]
    lines += [format_verdict(status), f"Held out: {format_held_out(status)}"]
    if status["coverage"]:
        lines.append(format_coverage(status["coverage"]))
    if status["recent_rows"]:
        lines.append(format_changes(status["changes"], status["change_times"]))
    tables = [Table.from_text(*lines, *format_warnings(status))]
    if status["periods"]:
        tables.append(build_periods_table(status, _MAX_PERIODS))
    if drift := build_input_drift_table(status):
        tables.append(drift)
    return tables


def format_verdict(status: Mapping[str, Any]) -> str:
    if status["held_out"] is None:
        return "Not tested for degradation: the model has no held-out score."
    if not (test := status["test"]):
        return "Not tested for degradation: too few complete periods since deployment."
    if not status["degraded"]:
        return "Not degraded: no decline from the held-out score beyond chance."
    unit, count = _get_unit_name(status), test["n_periods"]
    window = f"complete {unit} scored" if count == 1 else f"{count} complete {unit}s averaged"
    return (
        f"Degraded: the latest {window} {format_score(test['score'])}, which is worse than the "
        f"held-out score beyond chance (p {format_p_relation(test['p_value'])})."
    )


def format_held_out(status: Mapping[str, Any]) -> str:
    if status["held_out"] is None:
        return "none."
    interval = _format_interval(status["held_out_interval"])
    return format_score(status["held_out"]) + (f" (95% interval {interval})." if interval else ".")


def format_coverage(coverage: Mapping[str, Any]) -> str:
    return (
        f"The {coverage['level'] * 100:g}% prediction intervals covered {coverage['rate']:.1%} of "
        f"{coverage['rows']:,} labels."
    )


def format_source(status: Mapping[str, Any]) -> str:
    if status["source"] == "log":
        return f"Those logged in {status['log']}."
    return "Prequential: each row was predicted just before it was learned."


def format_warnings(status: Mapping[str, Any]) -> list[str]:
    return [*status["warnings"], *format_leakage_warnings(status["target_leakage"])]


def build_periods_table(status: Mapping[str, Any], max_periods: int) -> Table:
    """Show the latest `max_periods`, not counting immature ones, of which there are as many."""
    immature = [period for period in status["periods"] if period["state"] == "immature"]
    scored = [period for period in status["periods"] if period["state"] != "immature"]
    periods = sorted(scored[-max_periods:] + immature[-max_periods:], key=itemgetter("start"))
    rows = [
        [
            period["start"],
            period["rows"],
            format_score(period["score"])
            if period["estimated_score"] is None
            else f"{format_score(period['estimated_score'])} est.",
            _format_interval(period["interval"]),
            period["state"],
        ]
        for period in periods
    ]
    states = {period["state"] for period in periods}
    notes = [f"Predictions: {format_source(status)}"]
    notes += [
        f"{name}: {note}; not tested." for name, note in _STATE_NOTES.items() if name in states
    ]
    unit = _get_unit_name(status)
    columns = ["first row" if unit == "block" else unit, "rows", "score", "95% interval", "state"]
    if status["coverage"]:
        columns.insert(-1, "coverage")
        for row, period in zip(rows, periods, strict=True):
            row.insert(-1, None if period["coverage"] is None else f"{period['coverage']:.1%}")
    return Table(f"{format_metric_title(status['metric'])} by {unit}", columns, rows, notes)


def build_input_drift_table(status: Mapping[str, Any]) -> Table | None:
    if not (rows := _build_drift_rows(status)):
        return None
    notes = ["The latest rows are compared with the first that the model learned."]
    if (n_more := len(rows) - _MAX_COLUMNS) > 0:
        notes.append(f"{n_more:,} more are in the JSON.")
    return Table("Input drift", ["column", "finding"], rows[:_MAX_COLUMNS], notes)


def format_changes(rows: Sequence[int], times: Sequence[str | None]) -> str:
    """
    >>> format_changes([1200, 9000], [None, "2026-03-01T10:00:00"])
    'Changes detected: 2, at rows 1,200; 9,000 (2026-03-01 10:00).'
    """
    if not rows:
        return "No change detected."
    positions = [
        f"{row:,}" + (f" ({time.replace('T', ' ').rsplit(':', 1)[0]})" if time else "")
        for row, time in zip(rows, times, strict=True)
    ]
    which = "the latest " if len(rows) > _MAX_CHANGES else ""
    listed = "; ".join(positions[-_MAX_CHANGES:])
    return f"Changes detected: {len(rows):,}, {which}at row{'s' * (len(rows) > 1)} {listed}."


def format_detections(detected: Sequence[Change], are_known: bool) -> str:
    """Describe a run's detected changes, to precede its tables of drop and recovery."""
    text = format_changes([change.row for change in detected], [change.time for change in detected])
    is_measured = detected and not are_known
    return text + " Drops are measured from where the errors began to rise." * bool(is_measured)


def _get_unit_name(status: Mapping[str, Any]) -> str:
    return "block" if isinstance(status["period"], int) else status["period"]


def _format_interval(interval: Sequence[float] | None) -> str | None:
    return " to ".join(map(format_score, interval)) if interval else None


def _build_drift_rows(status: Mapping[str, Any]) -> list[list[str]]:
    rows = [
        [name, f"missing in {shares['now']:.0%} of rows, up from {shares['before']:.0%}"]
        for name, shares in status["missing_columns"].items()
    ]
    rows += [
        [name, f"shifted: {share:.0%} of rows have moved"]
        for name, share in status["shifted_columns"].items()
    ]
    for name, counts in status["new_categories"].items():
        by_frequency = sorted(counts, key=counts.get, reverse=True)
        listed = [f"{value} ({counts[value]:,} rows)" for value in by_frequency[:_MAX_CATEGORIES]]
        more = ", …" if by_frequency[_MAX_CATEGORIES:] else ""
        rows.append([name, f"new categories: {', '.join(listed)}{more}"])
    return [[truncate_text(name), finding] for name, finding in rows]
