"""The report's figures of predicted numbers, residuals and prediction intervals."""

from functools import partial

import numpy as np

from tuner.estimators.configuration import Configuration
from tuner.evaluation.base import INTERVAL_LEVEL
from tuner.evaluation.coverage import compute_coverage
from tuner.metrics.measures import PredictionMetrics
from tuner.reporting import plots
from tuner.reporting.caveats import format_coverage
from tuner.reporting.measures import format_score
from tuner.reporting.report.blocks import Block, ReportFigure
from tuner.reporting.report.presenter import Presenter
from tuner.reporting.status import format_detections

_LOSS_NAMES = {
    "squared": "squared error",
    "absolute": "absolute error",
    "squared-log": "squared log error",
}
# Few enough for the narrow layout to draw each one.
_DETAIL_ROW_COUNT = 100


class RegressionPresenter(Presenter):
    errors_heading = "Residuals and intervals"

    @property
    def loss_name(self) -> str:
        return _LOSS_NAMES[self.run.problem.metric.loss]

    def build_stream_blocks(self, timeline: plots.Timeline) -> list[Block]:
        stream, trace = self.run.stream, self.run.trace
        target = stream.selection.target or "Target"
        draws = {
            "Predicted against actual values.": partial(
                plots.plot_predictions, stream.y, trace, timeline, target
            )
        }
        rows = slice(-_DETAIL_ROW_COUNT, None)
        times = None if timeline.times is None else timeline.times[rows]
        # Rows that share a timestamp do not form one series.
        if len(stream) > _DETAIL_ROW_COUNT and (times is None or np.diff(times).all()):
            detail = (
                stream.y[rows],
                trace.select(rows),
                plots.Timeline(len(stream.y[rows]), times=times),
            )
            caption = f"The last {_DETAIL_ROW_COUNT} rows, with their prediction intervals."
            draws[caption] = partial(plots.plot_predictions, *detail, target)
        caption = "Residuals by period. Where the mean is above 0, the model predicts too little."
        draws[caption] = partial(
            plots.plot_rolling_residuals, stream.y - trace.predictions, timeline
        )
        if compute_coverage(stream, trace, range(len(stream))):
            caption = f"The fraction of rows inside their {INTERVAL_LEVEL:.0%} interval, by period."
            draws[caption] = partial(plots.plot_rolling_coverage, stream, trace, timeline)
        figures = [ReportFigure.from_responsive_plot(draw, text) for text, draw in draws.items()]
        return [format_detections(timeline.detected, are_known=True), *figures]

    def build_error_blocks(
        self, metrics: PredictionMetrics, configuration: Configuration
    ) -> list[Block]:
        run, rows = self.run, np.array(self.run.held_out)
        if not len(rows := rows[np.isfinite(run.trace.predictions[rows])]):
            return []
        y, predicted = run.stream.y[rows], run.trace.predictions[rows]
        coverage = compute_coverage(run.stream, run.trace, run.held_out)
        return [
            *([format_coverage(coverage)] if coverage else []),
            ReportFigure.from_figure(
                plots.plot_actual_by_predicted(y, predicted),
                "Actual against predicted values. Above the diagonal, the prediction is too low.",
            ),
            ReportFigure.from_figure(
                plots.plot_residual_histogram(y - predicted),
                f"The residuals, whose mean is {format_score((y - predicted).mean(), sign='+')}. "
                "The outermost bars include those beyond the axis.",
            ),
        ]
