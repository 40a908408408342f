"""Plots of predicted `probabilities` against boolean `y_true`, of shape (n_rows,).

Sample `weights` must be positive.
"""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from tuner.core.arrays import Floats
from tuner.metrics.probability_scores import count_by_threshold
from tuner.reporting.plots.canvas import (
    BLUE,
    NARROW,
    RED,
    REFERENCE_STYLE,
    add_legend,
    create_figure,
)

Mask = NDArray[np.bool_]

_MAX_POINTS = 600
_MAX_BINS, _MIN_BIN_ROWS = 10, 30


def plot_roc_curve(
    y_true: Mask, probabilities: Floats, y_pred: Mask, rule_name: str, weights: Floats | None = None
) -> Figure:
    """Plot the ROC curve, and the operating point of `y_pred`, labeled `rule_name`."""
    figure, axes = _create_unit_square("False alarms (false positive rate)", "Found (recall)")
    true_positives, false_positives = count_by_threshold(y_true, probabilities, weights)
    (chance_line,) = axes.plot([0, 1], [0, 1], **REFERENCE_STYLE)
    point = compute_rate(y_pred, ~y_true, weights), compute_rate(y_pred, y_true, weights)
    _draw_curve(axes, false_positives / false_positives[-1], true_positives / true_positives[-1])
    add_legend(figure, [(_draw_point(axes, point), rule_name), (chance_line, "guessing")])
    return figure


def plot_precision_recall_curve(
    y_true: Mask, probabilities: Floats, y_pred: Mask, rule_name: str, weights: Floats | None = None
) -> Figure:
    figure, axes = _create_unit_square("Found (recall)", "Right when flagged (precision)")
    true_positives, false_positives = (
        counts[1:] for counts in count_by_threshold(y_true, probabilities, weights)
    )
    (chance_line,) = axes.plot([0, 1], [np.average(y_true, weights=weights)] * 2, **REFERENCE_STYLE)
    recall, precision = (
        np.append(0, true_positives / true_positives[-1]),
        true_positives / (true_positives + false_positives),
    )
    _draw_curve(axes, recall, np.append(precision[0], precision), drawstyle="steps-pre")
    entries = [(chance_line, "guessing")]
    if y_pred.any():
        point = compute_rate(y_pred, y_true, weights), compute_rate(y_true, y_pred, weights)
        entries.insert(0, (_draw_point(axes, point), rule_name))
    add_legend(figure, entries)
    return figure


def plot_calibration_curve(
    y_true: Mask, probabilities: Floats, weights: Floats | None = None
) -> Figure:
    """Plot the observed frequency against the predicted probability."""
    figure, axes = _create_unit_square("Predicted probability", "How often it came true")
    bins = _assign_bins(probabilities)
    weights = np.ones(len(bins)) if weights is None else weights
    totals = np.bincount(bins, weights)
    predicted, observed = (np.bincount(bins, v * weights) / totals for v in (probabilities, y_true))
    sizes = totals**2 / np.bincount(bins, weights**2)  # The effective sample sizes.
    # Wilson's 95% interval, which does not vanish where the event never or always happened.
    spread = 1.96**2 / sizes
    center = (observed + spread / 2) / (1 + spread)
    margin = np.sqrt(spread * (observed * (1 - observed) + spread / 4)) / (1 + spread)
    low, high = center - margin, center + margin
    (diagonal,) = axes.plot([0, 1], [0, 1], **REFERENCE_STYLE)
    axes.vlines(predicted, low, high, color=BLUE, linewidth=0.9)
    (dots,) = axes.plot(predicted, observed, "o", color=BLUE, markersize=4)
    start, end = min(low.min(), predicted.min()), max(high.max(), predicted.max())
    limits = start - 0.04 * (end - start), end + 0.04 * (end - start)
    axes.set(xlim=limits, ylim=limits)
    axes.locator_params(nbins=5)
    add_legend(figure, [(dots, "a group of rows"), (diagonal, "perfect")])
    return figure


def compute_rate(event: Mask, condition: Mask, weights: Floats | None) -> float:
    """Return the weighted frequency of `event` among the rows that meet `condition`."""
    selected_weights = None if weights is None else weights[condition]
    return float(np.average(event[condition], weights=selected_weights))


def _assign_bins(probabilities: Floats) -> NDArray[np.intp]:
    """Return bin indices. Bins near probability 0 and 1, where rows concentrate, are larger."""
    n_bins = max(1, min(_MAX_BINS, len(probabilities) // _MIN_BIN_ROWS))
    weights = np.sqrt((probabilities * (1 - probabilities)).clip(1e-9))
    quantiles = np.arange(1, n_bins) / n_bins
    edges = np.quantile(probabilities, quantiles, weights=weights, method="inverted_cdf")
    return np.unique_inverse(edges.searchsorted(probabilities)).inverse_indices


def _create_unit_square(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure, axes = create_figure(3.3, x_label, y_label, NARROW)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return figure, axes


def _draw_curve(axes: Axes, x: Floats, y: Floats, **style: Any) -> None:
    """Downsample by arc length, so that steep segments keep their detail."""
    arc_length = np.append(0, np.hypot(np.diff(x), np.diff(y)).cumsum())
    sample_lengths = np.linspace(0, arc_length[-1], _MAX_POINTS)
    after = arc_length.searchsorted(sample_lengths)
    kept = np.unique([after, (after - 1).clip(0)])
    axes.plot(x[kept], y[kept], color=BLUE, linewidth=1.5, **style)


def _draw_point(axes: Axes, point: tuple[float, float]) -> Any:
    return axes.plot(*point, "o", color=RED, markersize=7, markeredgecolor="white", zorder=5)[0]
