"""The report of a deployed model."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from tuner.reporting import status as text
from tuner.reporting.measures import format_metric_title, format_score
from tuner.reporting.plots.status import plot_period_rows, plot_period_scores
from tuner.reporting.report.blocks import Block, ReportFigure
from tuner.reporting.report.page import write_page
from tuner.reporting.report.summary import Summary

_MAX_TABLE_PERIODS = 60


def write_status_report(status: Mapping[str, Any], title: str, path: Path) -> None:
    """Write the report to `path` atomically."""
    facts = {
        "Status": text.format_verdict(status),
        "Held out": text.format_held_out(status),
        "Predictions": text.format_source(status),
        "Concept drift": text.format_changes(status["changes"], status["change_times"]),
    }
    if status["coverage"]:
        facts["Intervals"] = text.format_coverage(status["coverage"])
    figure, meaning = "", "No prediction has been scored."
    if status["recent_score"] is not None:
        figure = format_score(status["recent_score"])
        metric = format_metric_title(status["metric"])
        meaning = f"{metric} on the latest {status['recent_rows']:,} scored rows."
    scores: list[Block] = []
    if status["periods"]:
        scores = [
            ReportFigure.from_responsive_plot(partial(plot, status), caption)
            for plot, caption in (
                (plot_period_scores, "Each period's score, with its 95% confidence interval."),
                (plot_period_rows, "The predictions in each period."),
            )
        ]
        scores.append(text.build_periods_table(status, _MAX_TABLE_PERIODS))
    drift: Block = text.build_input_drift_table(status) or "No column has drifted."
    summary = Summary(figure, meaning, facts, text.format_warnings(status))
    write_page(path, title, summary, {"Score by period": scores, "Input drift": [drift]})
