"""Formatting of scores, and the tables of one run."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from tuner.datasets.stream import Times
from tuner.evaluation.comparison.recovery import RECOVERY_FRACTION, Recovery, RowRange
from tuner.evaluation.comparison.runs import RunMetrics
from tuner.io.parsing.dates import format_time
from tuner.metrics.registry import LOSS_SUFFIX, METRICS
from tuner.reporting.tables import MISSING_CELL, Table

NO_PREDICTION_LABEL = "(none)"
NO_PREDICTION_NOTE = f"{NO_PREDICTION_LABEL}: no model existed yet."
RECOVERY_NOTE = f"Recovered: {RECOVERY_FRACTION:.0%} of the drop is made up for good."
_TITLES = {
    "roc-auc": "ROC AUC",
    "f-measure": "F-measure",
    "kappa-temporal": "Kappa-temporal",
    "cost": "Mean cost",
    "rmse": "RMSE",
    "mae": "MAE",
    "rmsle": "RMSLE",
}
MAX_MATRIX_CLASSES = 12
_MAX_WORST_CLASSES = 20
_MAX_CHANGES = 10


def format_score(score: float | None, sign: str = "-") -> str:
    """Use four decimals, unless the target's unit makes the score very large or very small.

    >>> [format_score(score) for score in (0.5, 172410.123, 0.00012345, 1e-17)]
    ['0.5000', '172,410.1', '0.000123', '0.0000']
    """
    if score is None:
        return MISSING_CELL
    if 1e-12 < abs(score) < 1e-3 or abs(score) >= 1e12:
        return f"{score:{sign}#.3g}"
    return f"{score:{sign}z,.{4 if abs(score) < 1e3 else 1}f}"


def format_p_value(p_value: float) -> str:
    return "< 0.001" if p_value < 0.001 else f"{p_value:.3f}"


def format_p_relation(p_value: float) -> str:
    """
    >>> format_p_relation(0.04), format_p_relation(0.0004)
    ('= 0.040', '< 0.001')
    """
    text = format_p_value(p_value)
    return text if text.startswith("<") else f"= {text}"


def format_metric_title(metric: str) -> str:
    """
    >>> format_metric_title("roc-auc"), format_metric_title("log-loss")
    ('ROC AUC', 'Log loss (lower is better)')
    """
    return format_metric_name(metric) + " (lower is better)" * METRICS[metric].is_loss


def format_metric_name(metric: str) -> str:
    """
    >>> format_metric_name("precision-at-5/7d"), format_metric_name("shop:lost_sales:min")
    ('Precision at 5 per 7d', 'shop:lost_sales')
    """
    if ":" in metric:
        return metric.removesuffix(LOSS_SUFFIX)
    return _TITLES.get(metric, metric.replace("-", " ").replace("/", " per ").capitalize())


def format_seconds(seconds: float | None) -> str:
    """
    >>> [format_seconds(seconds) for seconds in (0.0042, 0.44, 1234.5)]
    ['0.004 s', '0.44 s', '1,234 s']
    """
    if seconds is None:
        return MISSING_CELL
    return f"{seconds:,.{3 if seconds < 0.1 else 2 if seconds < 10 else 0}f} s"


def format_period(times: Times | None, rows: range) -> str:
    """Return the time range of `rows` in parentheses, or "" without timestamps."""
    if times is None or not rows:
        return ""
    return f" ({format_time(times[rows[0]])} to {format_time(times[rows[-1]])})"


def build_run_tables(run: RunMetrics) -> list[Table]:
    """Return every table that applies to a run."""
    tables = [build_metrics_table({"value": run.measures}, run.positive)]
    if run.labels:
        tables.append(build_confusion_table(run.confusion, run.labels))
    if run.recoveries:
        tables += [_build_segments_table(run.stretches), build_recoveries_table(run.recoveries)]
    return tables


def build_metrics_table(
    columns: Mapping[str, Mapping[str, float]], positive_label: str | None = None
) -> Table:
    """Tabulate results of `MetricAccumulator.compute_metrics`, one column each."""
    names = dict.fromkeys(name for measures in columns.values() for name in measures)
    rows = [
        [name, *(format_score(values.get(name)) for values in columns.values())] for name in names
    ]
    scope = "means over the classes" if positive_label is None else f"for class {positive_label}"
    note = f"Measures of one class, such as precision and recall, are {scope}."
    return Table("Measures", ["measure", *columns], rows, [note] * ("precision" in names))


def build_confusion_table(
    confusion: ArrayLike, labels: Sequence[object], title: str = "Confusion matrix"
) -> Table:
    """Return the matrix or, if it is too large to read, the classes with the most errors."""
    counts = np.asarray(confusion)
    names = [*map(str, labels), NO_PREDICTION_LABEL]
    if len(labels) > MAX_MATRIX_CLASSES:
        return _build_worst_classes_table(counts, names, title)
    order = argsort_labels(labels)
    columns = [*order, -1] if counts[:, -1].any() else order
    rows = [[names[row], *counts[row, columns].tolist()] for row in order]
    note = "Rows are true classes, columns are predictions."
    if -1 in columns:
        note += f" {NO_PREDICTION_NOTE}"
    return Table(title, ["class", *(names[column] for column in columns)], rows, [note])


def argsort_labels(labels: Sequence[object]) -> list[int]:
    """Return the class codes sorted by label, as numbers if all labels are numbers."""
    names = np.array([str(label) for label in labels])
    try:
        return np.argsort(names.astype(float)).tolist()
    except ValueError:
        return np.argsort(names).tolist()


def _build_segments_table(segments: Sequence[RowRange]) -> Table:
    rows = [
        [number, segment.start, segment.end - segment.start, format_score(segment.accuracy)]
        for number, segment in enumerate(segments, 1)
    ]
    columns = ["stretch", "from row", "rows", "accuracy"]
    return Table("Accuracy per stretch", columns, rows[-_MAX_CHANGES - 1 :])


def build_recoveries_table(recoveries: Sequence[Recovery]) -> Table:
    def format_duration(recovery: Recovery) -> str:
        if not recovery.drop:
            return "no clear drop"
        return f"{'after' if recovery.recovered else 'not within'} {recovery.rows:,} rows"

    rows = [
        [
            recovery.change,
            format_score(recovery.before),
            format_score(recovery.drop),
            format_duration(recovery),
        ]
        for recovery in recoveries
    ]
    columns = ["change at row", "accuracy before", "drop", "recovered"]
    notes = [RECOVERY_NOTE]
    if len(rows) > _MAX_CHANGES:
        notes.append(f"These are the latest {_MAX_CHANGES} of {len(rows):,} changes.")
    return Table("Drop and recovery", columns, rows[-_MAX_CHANGES:], notes)


def _build_worst_classes_table(counts: np.ndarray, names: Sequence[str], title: str) -> Table:
    off_diagonal = counts.copy()
    np.fill_diagonal(off_diagonal, 0)
    errors = off_diagonal.sum(axis=1)
    worst = np.argsort(-errors, kind="stable")[: min(_MAX_WORST_CLASSES, np.count_nonzero(errors))]
    rows = [
        [
            names[code],
            int(counts[code].sum()),
            int(errors[code]),
            names[off_diagonal[code].argmax()],
            int(off_diagonal[code].max()),
        ]
        for code in worst
    ]
    note = f"The {len(rows)} of {len(counts):,} classes with the most errors."
    columns = ["class", "rows", "errors", "most often taken for", "times"]
    return Table(title, columns, rows, [note if rows else "No class has an error."])
