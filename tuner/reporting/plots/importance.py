"""Importance plots of parameters, columns and ensemble members."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from tuner.core.arrays import Floats
from tuner.reporting.plots.canvas import (
    BLUE,
    NARROW,
    RED,
    SMALL_FONT_SIZE,
    TEXT_COLOR,
    WIDE,
    create_figure,
    sanitize_label,
)
from tuner.reporting.plots.timeline import Timeline

_DIVERGING_COLORMAP = LinearSegmentedColormap.from_list(
    "signed", [RED, "#F0B48C", "white", "#56B4E9", "#003C61"]
)
_LINE_HEIGHT_INCHES = 0.23


def plot_importances(
    importances: Mapping[str, float], label: str = "Importance", margins: ArrayLike | None = None
) -> Figure:
    """Plot one horizontal bar per name, the first on top, with error bars of ±`margins`."""
    values = np.array(list(importances.values()))
    figure, axes = create_figure(0.8 + _LINE_HEIGHT_INCHES * len(values), label, "", NARROW)
    error_style = {"ecolor": TEXT_COLOR, "elinewidth": 0.8}
    bars = axes.barh(
        range(len(values)), values, 0.65, xerr=margins, color=BLUE, error_kw=error_style
    )
    decimals = 0 if values.max() > 0.2 else 1
    axes.bar_label(
        bars, [f"{value:z,.{decimals}%}" for value in values.clip(0)], size=SMALL_FONT_SIZE
    )
    for value, text in zip(values, axes.texts, strict=True):
        text.set(position=(3, 0), visible=value >= 0)
    axes.set_yticks(range(len(values)), [sanitize_label(name, 18) for name in importances])
    axes.xaxis.set(major_locator=MaxNLocator(3), major_formatter=_format_percent)
    axes.set_ylim(len(values) - 0.5, -0.5)
    half_widths = np.asarray(0 if margins is None else margins)
    low, high = min(0, (values - half_widths).min()), max(1e-3, (values + half_widths).max())
    axes.set_xlim(low, high + 0.3 * (high - low))
    axes.grid(False)
    return figure


def plot_period_heatmap(
    names: Sequence[str],
    values: Floats,
    edges: ArrayLike,
    label: str,
    timeline: Timeline,
    width: float = WIDE,
) -> Figure:
    """Plot `values`, shape (n_names, n_periods): blue above 0 and red below."""
    figure, axes = create_figure(1.4 + _LINE_HEIGHT_INCHES * len(names), timeline.label, "", width)
    axes.grid(False)
    largest, lines = max(abs(values).max(), 1e-3), np.arange(len(names) + 1) - 0.5
    norm = Normalize(-largest, largest)
    cells = axes.pcolormesh(
        timeline.to_axis_positions(edges), lines, values, cmap=_DIVERGING_COLORMAP, norm=norm
    )
    cells.set_edgecolor("face")  # Or hairlines would show between them.
    axes.hlines(lines[1:-1], *timeline.ends, color="white", linewidth=2)
    axes.set_yticks(range(len(names)), [sanitize_label(name, 18) for name in names])
    first = np.asarray(edges)[0]
    detected = [change for change in timeline.detected if change.row >= first]
    replace(timeline, detected=detected).mark_changes(axes)
    axes.set(
        ylim=(lines[-1], lines[0]), xlim=timeline.to_axis_positions(np.asarray(edges)[[0, -1]])
    )
    bar = figure.colorbar(cells, location="top", shrink=min(1, 3.2 / width), aspect=25)
    bar.set_label(label, fontsize=SMALL_FONT_SIZE)
    bar.ax.set_xlim(min(0, values.min()), max(values.max(), largest / 10))
    bar.ax.xaxis.set(major_locator=MaxNLocator(4), major_formatter=_format_percent)
    bar.ax.tick_params(labelsize=SMALL_FONT_SIZE)
    bar.outline.set_visible(False)
    return figure


def _format_percent(value: float, _: object) -> str:
    return f"{100 * value:z,g}%"
