"""Figures of a deployed model's status."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure

from tuner.reporting.measures import format_metric_title
from tuner.reporting.plots.canvas import (
    BLUE,
    COLORS,
    RED,
    TEXT_COLOR,
    WIDE,
    add_legend,
    create_figure,
    is_narrow,
    set_count_ticks,
)

_UNTESTED_COLOR = "#999999"


def plot_period_scores(status: Mapping[str, Any], width: float = WIDE) -> Figure:
    """Plot each period's score and confidence interval against the held-out score."""
    figure, axes = create_figure(3.2, "", format_metric_title(status["metric"]), width)
    positions, periods = _set_period_axis(axes, status), status["periods"]
    legend: dict[str, Any] = {}
    if status["held_out"] is not None:
        legend["held out"] = axes.axhline(status["held_out"], color=TEXT_COLOR, linewidth=1)
    if interval := status["held_out_interval"]:
        axes.axhspan(*interval, color=TEXT_COLOR, alpha=0.08, linewidth=0)
    complete = [index for index, period in enumerate(periods) if period["state"] == "complete"]
    degraded = complete[-status["test"]["n_periods"] :] if status["degraded"] else []
    for index, (position, period) in enumerate(zip(positions, periods, strict=True)):
        if (estimated := period["estimated_score"]) is not None:
            (legend["estimated"],) = axes.plot(position, estimated, "D", color=COLORS[1], ms=4)
        if period["score"] is None:
            continue
        name, color = ("complete", BLUE) if index in complete else ("not tested", _UNTESTED_COLOR)
        if index in degraded:
            name, color = "degraded", RED
        if period["interval"]:
            axes.vlines(position, *period["interval"], color=color, linewidth=1)
        (legend[name],) = axes.plot(position, period["score"], "o", color=color, ms=4)
    add_legend(figure, [(handle, name) for name, handle in legend.items()])
    return figure


def plot_period_rows(status: Mapping[str, Any], width: float = WIDE) -> Figure:
    """Plot each period's labeled and pending rows."""
    figure, axes = create_figure(2.0, "", "Rows", width)
    positions, periods = _set_period_axis(axes, status), status["periods"]
    bar_width = 0.8 * (np.diff(positions).min() if len(positions) > 1 else 1)
    legend = [
        (axes.bar(positions, [period[key] for period in periods], bar_width, color=color), name)
        for key, name, color in (
            ("rows", "label pending", COLORS[1]),
            ("labeled_rows", "labeled", BLUE),
        )
    ]
    set_count_ticks(axes.yaxis)
    add_legend(figure, legend[::-1])
    return figure


def _set_period_axis(axes: Axes, status: Mapping[str, Any]) -> Any:
    """Format the horizontal axis, and return each period's position on it."""
    starts = [period["start"] for period in status["periods"]]
    if isinstance(status["period"], int):
        axes.set_xlabel("First row")
        set_count_ticks(axes.xaxis)
        return np.array(starts)
    locator = AutoDateLocator(minticks=2, maxticks=6 if is_narrow(axes) else 10)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    return date2num(np.array(starts, "M8[D]"))
