"""Figures along a stream's rows."""

import heapq
from collections.abc import Mapping, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from tuner.core.arrays import Codes, Floats
from tuner.evaluation.comparison.rolling import RollingScore
from tuner.evaluation.trace import Trace
from tuner.metrics.registry import METRICS
from tuner.reporting.measures import format_metric_title
from tuner.reporting.plots.canvas import (
    BLUE,
    COLORS,
    SMALL_FONT_SIZE,
    TEXT_COLOR,
    WIDE,
    add_legend,
    create_figure,
    sanitize_label,
    set_count_ticks,
    set_log_ticks,
)
from tuner.reporting.plots.timeline import Timeline

_NAIVE_STYLES: list[dict[str, Any]] = [
    {"color": "#555555", "linewidth": 0.9},
    {"color": "#999999", "linewidth": 0.9, "linestyle": (0, (3, 1))},
    {"color": "#777777", "linewidth": 1.1, "linestyle": (0, (1, 1))},
]
_AGE_COLORMAP = LinearSegmentedColormap.from_list("ages", ["#DCECF7", "#56B4E9", BLUE, "#002B45"])


def plot_rolling_score(
    scoring: RollingScore,
    models: Mapping[str, Trace],
    timeline: Timeline,
    baselines: Mapping[str, NDArray[Any]] | None = None,
    width: float = WIDE,
) -> Figure:
    """Plot a metric along a stream. Baselines give no probabilities, so those metrics omit them."""
    metric = METRICS[scoring.metric]
    figure, axes = create_figure(3.4, timeline.label, "", width)
    naive = {} if scoring.needs_probabilities else baselines or {}
    styles: list[dict[str, Any]] = [
        {"color": color, "linewidth": 1.6, "zorder": 3 + 1 / (1 + rank)}  # The first on top.
        for rank, color in zip(range(len(models)), cycle(COLORS))
    ]
    styles += islice(cycle(_NAIVE_STYLES), len(naive))
    series = [*models.items(), *((name, Trace(y_pred)) for name, y_pred in naive.items())]
    entries = []
    for (name, trace), style in zip(series, styles, strict=True):
        row_counts, scores = scoring.compute_curve(trace)
        entries.append(
            (axes.plot(timeline.to_axis_positions(row_counts), scores, **style)[0], name)
        )
        title = sanitize_label(format_metric_title(metric.name))
        axes.set_ylabel(f"{title}\nover the last {row_counts[0]:,} rows")
    low, high = axes.get_ylim()
    axes.set_ylim(max(low, metric.bounds[0] - 0.01), min(high, metric.bounds[1] + 0.01))
    entries += timeline.mark_changes(axes)
    timeline.mark_parts(axes)
    add_legend(figure, entries)
    return figure


def plot_cumulative_improvement(
    y_true: Codes,
    y_pred: Codes,
    y_baseline: Codes,
    timeline: Timeline,
    width: float = WIDE,
) -> Figure:
    """Plot the cumulative count of correct predictions minus the baseline's."""
    figure, axes = create_figure(2.4, timeline.label, "Lead in rows right", width)
    improvement = np.cumsum(np.append(0, (y_true == y_pred).astype(int) - (y_true == y_baseline)))
    row_counts = np.append(timeline.sample_rows(), len(y_true))
    axes.plot(
        timeline.to_axis_positions(row_counts), improvement[row_counts], color=BLUE, linewidth=1.2
    )
    axes.axhline(0, color=TEXT_COLOR, linewidth=0.6)
    set_count_ticks(axes.yaxis)
    timeline.mark_changes(axes)
    timeline.mark_parts(axes)
    return figure


def plot_lifespans(
    lifespans: Sequence[tuple[int, int]], timeline: Timeline, width: float = WIDE
) -> Figure:
    """Plot each expert as a bar from its first row to its last, darkening as it ages."""
    ages = _compute_slot_ages(lifespans, timeline.sample_rows())
    n_slots = len(ages)
    figure, axes = create_figure(2.6, timeline.label, "Ensemble slot", width)
    axes.grid(False)
    has_experts, oldest = np.isfinite(ages).any(), np.nanmax(ages, initial=10)
    image = axes.imshow(
        ages,
        cmap=_AGE_COLORMAP,
        norm=LogNorm(min(np.nanpercentile(ages, 5) if has_experts else 1, oldest / 10), oldest),
        extent=(*timeline.ends, 0.5, n_slots + 0.5),
        origin="lower",
        aspect="auto",
        interpolation="nearest",
    )
    if n_slots <= 30:
        axes.hlines(
            np.arange(1.5, n_slots), *timeline.ends, color="white", linewidth=min(3, 20 / n_slots)
        )
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    timeline.mark_changes(axes)
    bar = figure.colorbar(
        image, location="top", shrink=min(1, 3.2 / width), aspect=30, anchor=(1, 0)
    )
    bar.set_label("Expert's age in rows", fontsize=SMALL_FONT_SIZE)
    bar.ax.tick_params(labelsize=SMALL_FONT_SIZE)
    set_log_ticks(bar.ax)
    return figure


def _compute_slot_ages(lifespans: Sequence[tuple[int, int]], rows: NDArray[np.intp]) -> Floats:
    """Assign each expert the first free slot. Return their ages, shape (n_slots, n_rows)."""
    slots = [np.full(len(rows), np.nan)]
    free_slots = [0]
    occupied_until: list[tuple[int, int]] = []
    for first, last in sorted(lifespans):
        while occupied_until and occupied_until[0][0] < first:
            heapq.heappush(free_slots, heapq.heappop(occupied_until)[1])
        if not free_slots:
            free_slots.append(len(slots))
            slots.append(np.full(len(rows), np.nan))
        slot = heapq.heappop(free_slots)
        heapq.heappush(occupied_until, (last, slot))
        present = slice(*rows.searchsorted([first, last + 1]))
        slots[slot][present] = rows[present] - first + 1
    return np.array(slots)
