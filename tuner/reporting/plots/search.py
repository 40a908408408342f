"""Figures of a search's trials."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from tuner.core.arrays import Floats
from tuner.metrics.registry import METRICS
from tuner.reporting.measures import format_metric_title
from tuner.reporting.plots.canvas import (
    BLUE,
    NARROW,
    RED,
    add_legend,
    create_figure,
    sanitize_label,
    set_count_ticks,
    set_log_ticks,
)

_MAX_VECTOR_POINTS = 500
_MIN_TRIALS_TO_CLIP = 20
_MAX_MARKERS = 100


@dataclass(frozen=True)
class TrialRecord:
    """A trial as the figures need it. `state` is the name of Optuna's state, in either case."""

    number: int
    state: str
    value: float | None
    seconds: float | None
    # Whether no other trial is both better and faster.
    on_front: bool = False


def plot_search_history(trials: Sequence[TrialRecord], metric: str) -> Figure:
    """Plot each trial's score, and the best so far."""
    figure, axes = create_figure(3.0, "Trial", format_metric_title(metric), NARROW)
    numbers, values, _ = _get_complete_columns(trials)
    sign = METRICS[metric].sign
    best = sign * np.maximum.accumulate(sign * values)
    entries = _draw_trials(axes, numbers, values, sign)
    if len(numbers):
        last = max(trial.number for trial in trials)
        entries.append((_draw_steps(axes, [*numbers, last], [*best, best[-1]]), "best so far"))
    set_count_ticks(axes.xaxis)
    add_legend(figure, entries)
    return figure


def plot_score_by_cost(trials: Sequence[TrialRecord], metric: str) -> Figure:
    """Plot complete trials' scores against their time, with their Pareto front."""
    figure, axes = create_figure(3.0, "Seconds a trial", format_metric_title(metric), NARROW)
    _, values, seconds = _get_complete_columns(trials)
    values, seconds = values[seconds > 0], seconds[seconds > 0]
    entries = _draw_trials(axes, seconds, values, METRICS[metric].sign)
    corners = np.array(sorted((t.seconds, t.value) for t in trials if t.on_front and t.seconds))
    front = _draw_steps(axes, *corners.reshape(-1, 2).T, marker="o", markersize=4)
    if len(seconds) and seconds.max() > 10 * seconds.min():
        axes.set_xscale("log")
        set_log_ticks(axes)
    else:
        axes.locator_params("x", nbins=4)
    add_legend(figure, [*entries, (front, "best for its cost")])
    return figure


def plot_scores_by_model(trials: Mapping[str, Sequence[TrialRecord]], metric: str) -> Figure:
    """Plot each model's complete trials on a separate line, with the best marked."""
    sign = METRICS[metric].sign
    scores = {
        name: model_scores
        for name in trials
        if len(model_scores := _get_complete_columns(trials[name])[1])
    }
    figure, axes = create_figure(
        1.2 + 0.2 * len(scores), sanitize_label(format_metric_title(metric)), "", NARROW
    )
    best_scores = [sign * (sign * model_scores).max() for model_scores in scores.values()]
    for index, model_scores in enumerate(scores.values()):
        style: dict[str, Any] = {"color": BLUE, "alpha": 0.35, "markersize": 7}
        quantiles = np.quantile(
            model_scores, np.linspace(0, 1, min(len(model_scores), _MAX_MARKERS)), method="nearest"
        )
        (markers,) = axes.plot(quantiles, np.full(len(quantiles), index), "|", **style)
    (dots,) = axes.plot(best_scores, range(len(best_scores)), "o", color=RED, markersize=4)
    axes.set_yticks(range(len(scores)), [sanitize_label(name, 18) for name in scores])
    axes.set_ylim(len(scores) - 0.5, -0.5)
    axes.locator_params("x", nbins=4)
    add_legend(figure, [(markers, "a trial"), (dots, "the best")])
    return figure


def _get_complete_columns(trials: Sequence[TrialRecord]) -> tuple[Floats, Floats, Floats]:
    """Return the numbers, values and seconds of the complete trials."""
    records = [(t.number, t.value, t.seconds) for t in trials if t.state.lower() == "complete"]
    table = np.array(records, float).reshape(-1, 3)
    table = table[np.isfinite(table[:, 1])]
    numbers, values, seconds = table[table[:, 0].argsort()].T
    return numbers, values, seconds


def _draw_trials(axes: Axes, x: Floats, y: Floats, sign: int) -> list[tuple[Any, str]]:
    """Return the legend's entries. Outliers are clipped to the axis limit."""
    is_dense = len(x) > _MAX_VECTOR_POINTS
    size, alpha = (5, 0.35) if is_dense else (16, 0.7)
    style: dict[str, Any] = {"color": BLUE, "alpha": alpha, "linewidths": 0, "rasterized": is_dense}
    gains = sign * y
    floor = _compute_axis_floor(gains)
    is_visible = gains >= floor
    entries = [(axes.scatter(x[is_visible], y[is_visible], size, **style), "complete")]
    if not is_visible.all():
        marker, side = ("v", "below") if sign > 0 else ("^", "above")
        outliers = x[~is_visible], np.full(np.count_nonzero(~is_visible), sign * floor)
        arrows = axes.scatter(*outliers, 2 * size, marker=marker, clip_on=False, **style)
        entries.append((arrows, f"{side} the axis"))
        ceiling = gains.max() + 0.05 * (gains.max() - floor)
        axes.set_ylim(*sorted((sign * floor, sign * ceiling)))
    return entries


def _compute_axis_floor(scores: Floats) -> float:
    """Return the lowest score to show: four times as far below the best as the lower quartile."""
    if len(scores) < _MIN_TRIALS_TO_CLIP or not (gap := scores.max() - np.quantile(scores, 0.25)):
        return -np.inf
    return float(scores.max() - 4 * gap)


def _draw_steps(axes: Axes, x: ArrayLike, y: ArrayLike, **style: Any) -> Any:
    return axes.step(x, y, where="post", color=RED, linewidth=1.4, **style)[0]
