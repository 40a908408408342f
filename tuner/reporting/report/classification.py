"""The report's figures of predicted classes and their probabilities."""

from functools import partial

import numpy as np

from tuner.core.arrays import NO_PREDICTION
from tuner.estimators.configuration import Configuration
from tuner.evaluation.comparison.recovery import compute_recoveries
from tuner.evaluation.comparison.runs import select_change_rows
from tuner.metrics.measures import PredictionMetrics
from tuner.reporting import measures, plots
from tuner.reporting.plots.probabilities import compute_rate
from tuner.reporting.report.blocks import Block, ReportFigure
from tuner.reporting.report.content import ReportRun
from tuner.reporting.report.presenter import Presenter
from tuner.reporting.status import format_detections


class ClassificationPresenter(Presenter):
    errors_heading = "Errors and probabilities"

    @property
    def loss_name(self) -> str:
        return "log loss"

    def build_stream_blocks(self, timeline: plots.Timeline) -> list[Block]:
        run, metric, blocks = self.run, self.run.problem.metric, list[Block]()
        y, predictions = run.stream.y, run.trace.predictions
        # Counts of correct rows would mislead for rare classes, costs and sample weights.
        counts_rows = (
            not (metric.needs_probabilities or metric.costs) and run.stream.weights is None
        )
        if counts_rows and run.defaults and (predictions != run.defaults.predictions).any():
            caption = "The lead over the untuned model. Tuning pays where the line rises."
            arguments = y, predictions, run.defaults.predictions, timeline
            draw = partial(plots.plot_cumulative_improvement, *arguments)
            blocks.append(ReportFigure.from_responsive_plot(draw, caption))
        changes = select_change_rows(timeline.changes, timeline.detected)
        recoveries = compute_recoveries(y == predictions, changes) if counts_rows else []
        blocks.append(
            "A change is detected when the model's errors rise by more than chance explains. "
            + format_detections(
                timeline.detected, are_known=bool(timeline.changes) or not recoveries
            )
        )
        return blocks + ([measures.build_recoveries_table(recoveries)] if recoveries else [])

    def build_error_blocks(
        self, metrics: PredictionMetrics, configuration: Configuration
    ) -> list[Block]:
        caption = "The confusion matrix: counts of rows, shaded by their share of the true class."
        if any(counts[NO_PREDICTION] for counts in metrics.confusion):
            caption += f" {measures.NO_PREDICTION_NOTE}"
        matrix = plots.plot_confusion_matrix(metrics.confusion, metrics.labels)
        is_pooled = len(metrics.labels) > measures.MAX_MATRIX_CLASSES
        worst = measures.build_confusion_table(metrics.confusion, metrics.labels, "Worst classes")
        return [
            *_build_curves(self.run, configuration),
            ReportFigure.from_figure(matrix, caption),
            *[worst] * is_pooled,
        ]


def _build_curves(run: ReportRun, configuration: Configuration) -> list[Block]:
    """ROC and precision-recall need one class to be the positive one; calibration does not."""
    stream, rows = run.stream, np.array(run.held_out)
    rows = rows[run.trace.predictions[rows] != NO_PREDICTION]
    weights = None
    if stream.weights is not None:
        rows = rows[stream.weights[rows] > 0]
        weights = stream.weights[rows]
    y_true, trace = stream.y[rows], run.trace.select(rows)
    if trace.probabilities is None or not len(y_true):
        return []
    if (positive := run.problem.get_positive_code(stream)) is None:
        probabilities = trace.probabilities[np.arange(len(y_true)), trace.predictions]
        figure = plots.plot_calibration_curve(y_true == trace.predictions, probabilities, weights)
        return [
            ReportFigure.from_figure(figure, _format_calibration_caption("the predicted class"))
        ]
    is_positive, probabilities = y_true == positive, trace.probabilities[:, positive]
    label = f"“{stream.classes[positive]}”"
    blocks: list[Block] = []
    if is_positive.any() and not is_positive.all():
        params, is_flagged = configuration.params, trace.predictions == positive
        threshold = params.get("threshold") if configuration.model.has_threshold else None
        rule = "its own vote" if threshold is None else f"threshold {threshold:g}"
        precision = ""
        if is_flagged.any():
            rate = compute_rate(is_positive, is_flagged, weights)
            precision = f", and is right about {rate:.1%} of those that it flags"
        rate = compute_rate(is_flagged, is_positive, weights)
        recall = f"finds {rate:.1%} of the rows labeled {label}"
        false_positives = (
            f"flags {compute_rate(is_flagged, ~is_positive, weights):.1%} of the others"
        )
        blocks += [
            ReportFigure.from_figure(
                plots.plot_roc_curve(is_positive, probabilities, is_flagged, rule, weights),
                "The ROC curve, over all thresholds. "
                f"At the dot, the model {recall} and {false_positives}.",
            ),
            ReportFigure.from_figure(
                plots.plot_precision_recall_curve(
                    is_positive, probabilities, is_flagged, rule, weights
                ),
                f"Precision and recall, over all thresholds. The model {recall}{precision}.",
            ),
        ]
    figure = plots.plot_calibration_curve(is_positive, probabilities, weights)
    return [*blocks, ReportFigure.from_figure(figure, _format_calibration_caption(label))]


def _format_calibration_caption(subject: str) -> str:
    return (
        f"Calibration of the probability of {subject}, with 95% intervals. On the diagonal, a "
        "probability can be taken at its word."
    )
