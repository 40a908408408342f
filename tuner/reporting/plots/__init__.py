"""Figures of runs and searches, for a page's width or a phone's. None of them touches pyplot."""

from tuner.reporting.plots.canvas import NARROW, render_svg, save_figure, validate_plot_path
from tuner.reporting.plots.confusion import plot_confusion_matrix
from tuner.reporting.plots.importance import plot_importances, plot_period_heatmap
from tuner.reporting.plots.probabilities import (
    plot_calibration_curve,
    plot_precision_recall_curve,
    plot_roc_curve,
)
from tuner.reporting.plots.ranks import plot_critical_difference
from tuner.reporting.plots.regression import (
    plot_actual_by_predicted,
    plot_predictions,
    plot_residual_histogram,
    plot_rolling_coverage,
    plot_rolling_residuals,
)
from tuner.reporting.plots.search import (
    TrialRecord,
    plot_score_by_cost,
    plot_scores_by_model,
    plot_search_history,
)
from tuner.reporting.plots.stream import (
    plot_cumulative_improvement,
    plot_lifespans,
    plot_rolling_score,
)
from tuner.reporting.plots.timeline import Timeline

__all__ = [
    "NARROW",
    "Timeline",
    "TrialRecord",
    "plot_actual_by_predicted",
    "plot_calibration_curve",
    "plot_confusion_matrix",
    "plot_critical_difference",
    "plot_cumulative_improvement",
    "plot_importances",
    "plot_lifespans",
    "plot_period_heatmap",
    "plot_precision_recall_curve",
    "plot_predictions",
    "plot_residual_histogram",
    "plot_roc_curve",
    "plot_rolling_coverage",
    "plot_rolling_residuals",
    "plot_rolling_score",
    "plot_score_by_cost",
    "plot_scores_by_model",
    "plot_search_history",
    "render_svg",
    "save_figure",
    "validate_plot_path",
]
