"""Plots of numeric predictions, their residuals and their intervals."""

from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tuner.core.arrays import Floats
from tuner.datasets.stream import Stream
from tuner.evaluation.base import INTERVAL_LEVEL
from tuner.evaluation.coverage import compute_coverage
from tuner.evaluation.trace import Trace
from tuner.reporting.plots.canvas import (
    BLUE,
    NARROW,
    REFERENCE_STYLE,
    TEXT_COLOR,
    WIDE,
    add_legend,
    create_figure,
    sanitize_label,
)
from tuner.reporting.plots.timeline import Timeline

_POINTS_PER_INCH, _MAX_SCATTER_POINTS = 30, 3000
_MAX_PERIOD_COUNT, _MIN_PERIOD_ROWS = 24, 200
_HISTOGRAM_BIN_COUNT = 41
_BAND_STYLE: dict[str, Any] = {"color": BLUE, "alpha": 0.2, "linewidth": 0}


def plot_predictions(
    y: Floats, trace: Trace, timeline: Timeline, target: str, width: float = WIDE
) -> Figure:
    """Plot predicted and actual values along a stream, as bin means if the rows are too many.

    Only single rows get their intervals, since a mean of bounds does not bound a mean.
    """
    figure, axes = create_figure(3.0, timeline.label, target, width)
    rows = np.flatnonzero(np.isfinite(trace.predictions))
    positions = np.asarray(timeline.to_axis_positions(rows), float)
    # Rows that share a timestamp share a bin.
    distinct, bins = np.unique(positions, return_inverse=True)
    bins //= max(1, -(-len(distinct) // int(_POINTS_PER_INCH * width)))
    sizes = np.bincount(bins)
    x, actual, predicted = (
        np.bincount(bins, values) / sizes
        for values in (positions, y[rows], trace.predictions[rows])
    )
    entries: list[tuple[Any, str]] = [
        (axes.plot(x, actual, color=TEXT_COLOR, linewidth=0.9)[0], "actual"),
        (axes.plot(x, predicted, color=BLUE, linewidth=1.3)[0], "predicted"),
    ]
    if len(sizes) < len(rows):
        axes.set_ylabel(f"{sanitize_label(target, 30)}\nmean of about {sizes.mean():,.0f} rows")
    elif trace.bounds is not None:
        band = axes.fill_between(x, *trace.bounds[rows].T, **_BAND_STYLE)
        entries.append((band, f"{INTERVAL_LEVEL:.0%} interval"))
    _set_value_ticks(axes.yaxis)
    timeline.mark_changes(axes)
    timeline.mark_parts(axes)
    add_legend(figure, entries)
    return figure


def plot_rolling_residuals(residuals: Floats, timeline: Timeline, width: float = WIDE) -> Figure:
    """Plot each period's mean residual and its 5% and 95% quantiles. NaN marks no prediction."""
    figure, axes = create_figure(2.6, timeline.label, "Actual − predicted", width)
    edges = _split_into_periods(np.isfinite(residuals))
    periods = [residuals[start:stop] for start, stop in pairwise(edges)]
    low, high = np.transpose([np.nanquantile(values, [0.05, 0.95]) for values in periods])
    x = timeline.to_axis_positions(edges)
    band = axes.stairs(high, x, baseline=low, fill=True, **_BAND_STYLE)
    line = axes.stairs([*map(np.nanmean, periods)], x, baseline=None, color=BLUE, linewidth=1.4)
    axes.axhline(0, **REFERENCE_STYLE)
    bottom, top = min(0, low.min()), max(0, high.max())
    margin = 0.05 * (top - bottom) or 1.0
    axes.set_ylim(bottom - margin, top + margin)
    _set_value_ticks(axes.yaxis)
    timeline.mark_changes(axes)
    timeline.mark_parts(axes)
    add_legend(figure, [(line, "mean"), (band, "middle 90% of rows")])
    return figure


def plot_rolling_coverage(
    stream: Stream, trace: Trace, timeline: Timeline, width: float = WIDE
) -> Figure:
    """Plot each period's interval coverage. Some row must have finite bounds."""
    assert trace.bounds is not None
    figure, axes = create_figure(2.4, timeline.label, "Coverage", width)
    edges = _split_into_periods(np.isfinite(trace.bounds).all(axis=1))
    periods = (compute_coverage(stream, trace, range(*ends)) for ends in pairwise(edges))
    fractions = [coverage.fraction if coverage else np.nan for coverage in periods]
    x = timeline.to_axis_positions(edges)
    line = axes.stairs(fractions, x, baseline=None, color=BLUE, linewidth=1.4)
    nominal = axes.axhline(INTERVAL_LEVEL, **REFERENCE_STYLE)
    axes.set_ylim(np.nanmin([*fractions, 0.72]) - 0.02, 1.005)
    axes.yaxis.set(
        major_locator=MaxNLocator(4, steps=[1, 2, 5]), major_formatter=PercentFormatter(1, 0)
    )
    timeline.mark_changes(axes)
    timeline.mark_parts(axes)
    add_legend(figure, [(line, "observed"), (nominal, "nominal")])
    return figure


def plot_actual_by_predicted(y: Floats, predicted: Floats) -> Figure:
    """Plot evenly spaced rows' actual values against their predictions."""
    figure, axes = create_figure(3.3, "Predicted", "Actual", NARROW)
    rows = slice(None, None, -(-len(y) // _MAX_SCATTER_POINTS))
    dots = axes.scatter(predicted[rows], y[rows], 7, BLUE, alpha=0.35, lw=0, rasterized=True)
    limits = axes.get_xlim() + axes.get_ylim()
    ends = min(limits), max(limits)
    (diagonal,) = axes.plot(ends, ends, **REFERENCE_STYLE)
    axes.set(xlim=ends, ylim=ends)
    _set_value_ticks(axes.xaxis)
    _set_value_ticks(axes.yaxis)
    add_legend(figure, [(dots, "a row"), (diagonal, "perfect")])
    return figure


def plot_residual_histogram(residuals: Floats) -> Figure:
    """The outermost bins also hold the 1% of residuals that lie beyond them."""
    figure, axes = create_figure(3.3, "Actual − predicted", "Rows", NARROW)
    limit = float(np.quantile(abs(residuals), 0.99)) or 1.0
    axes.hist(
        residuals.clip(-limit, limit), _HISTOGRAM_BIN_COUNT, range=(-limit, limit), color=BLUE
    )
    axes.axvline(0, **REFERENCE_STYLE)
    _set_value_ticks(axes.xaxis)
    _set_value_ticks(axes.yaxis)
    return figure


def _split_into_periods(is_valid: Any) -> Any:
    """Return the edges of periods that have equally many valid rows."""
    rows = np.flatnonzero(is_valid)
    n_periods = max(1, min(_MAX_PERIOD_COUNT, len(rows) // _MIN_PERIOD_ROWS))
    return np.append(rows[np.arange(n_periods) * len(rows) // n_periods], len(is_valid))


def _set_value_ticks(axis: Axis) -> None:
    """Limit the ticks, since a target's values may be long numbers."""
    n_intervals = 3 if axis.axis_name == "x" else 5  # type: ignore[attr-defined]
    axis.set(major_locator=MaxNLocator(n_intervals), major_formatter="{x:z,.10g}")
