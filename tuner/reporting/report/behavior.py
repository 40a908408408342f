"""The sections that need the model's run: along the stream, its columns, and its errors."""

from functools import partial

import numpy as np

from tuner.core.task import CLASSIFICATION, REGRESSION
from tuner.estimators.configuration import Configuration
from tuner.evaluation.comparison.ranking import join_names
from tuner.evaluation.comparison.rolling import RollingScore
from tuner.evaluation.permutation import MAX_COLUMNS
from tuner.reporting import measures, plots
from tuner.reporting.report.blocks import Block, ReportFigure
from tuner.reporting.report.classification import ClassificationPresenter
from tuner.reporting.report.content import ReportRun
from tuner.reporting.report.presenter import Presenter
from tuner.reporting.report.regression import RegressionPresenter
from tuner.reporting.tables import Table

_PRESENTERS = {CLASSIFICATION: ClassificationPresenter, REGRESSION: RegressionPresenter}
_MAX_PLOTTED_COLUMNS, _MAX_NAMED_COLUMNS = 15, 3
# In standard errors: a 95% interval.
_Z_95 = 1.96


def get_presenter(run: ReportRun) -> Presenter:
    return _PRESENTERS[run.stream.task](run)


def build_stream_section(run: ReportRun, name: str) -> list[Block]:
    problem, stream, trace, timeline = run.problem, run.stream, run.trace, run.timeline
    if timeline is None:
        return []
    models = {name: trace} | ({"untuned": run.defaults} if run.defaults else {})
    scoring = RollingScore.from_problem(problem, stream)
    draw = partial(
        plots.plot_rolling_score, scoring, models, timeline, problem.predict_baselines(stream)
    )
    scope = "the stream" if problem.held_out else f"replicate {stream.replicate}"
    caption = f"The score along {scope}. Each row is predicted before it is learned."
    blocks: list[Block] = [ReportFigure.from_responsive_plot(draw, caption)]
    return blocks + get_presenter(run).build_stream_blocks(timeline)


def build_columns_section(run: ReportRun) -> list[Block]:
    if not (importance := run.trace.importance):
        too_many = f"Not measured: the data has more than {MAX_COLUMNS} columns."
        return [] if run.stream.kind == "images" else [too_many]
    loss_increases, errors = importance.overall
    order = np.argsort(-loss_increases, kind="stable")
    is_significant, is_used = (
        loss_increases > _Z_95 * errors,
        importance.errors.any(axis=1) | (loss_increases != 0),
    )
    significant, ignored = (
        importance.columns[order[is_significant[order]]].tolist(),
        importance.columns[~is_used].tolist(),
    )
    text = "No column matters by more than chance explains."
    if significant:
        text = f"The model relies most on {join_names(significant[:_MAX_NAMED_COLUMNS])}."
    if ignored:
        subject = join_names(ignored) if len(ignored) <= 5 else f"{len(ignored)} columns"
        text += f" Shuffling {subject} changes nothing."
    loss_name = get_presenter(run).loss_name
    text += (
        " A column is shuffled between rows, and its importance is how much the model's "
        f"{loss_name} rises. Of two correlated columns, one may hide the other."
    )
    if not len(plotted := order[is_used[order]][:_MAX_PLOTTED_COLUMNS]):
        return [text]
    names, label = (
        importance.columns[plotted].tolist(),
        f"Rise in {loss_name.removeprefix('mean ')}",
    )
    bars = dict(zip(names, loss_increases[plotted], strict=True))
    caption = "Over all rows after the warm-up" if run.timeline else "On the held-out rows"
    caption += ", with 95% intervals."
    if len(plotted) < is_used.sum():
        caption += f" These are the first {len(plotted)} of {is_used.sum()} columns."
    figure = plots.plot_importances(bars, label, _Z_95 * errors[plotted])
    blocks: list[Block] = [text, ReportFigure.from_figure(figure, caption)]
    if run.timeline and len(importance.edges) > 2:
        by_period = importance.rises[plotted].clip(0)
        figure = plots.plot_period_heatmap(
            names, by_period, importance.edges, label, run.timeline, plots.NARROW
        )
        noise = _Z_95 * importance.errors[plotted].max()
        decimals = 1 if noise < 0.1 else 0
        caption = f"The same along the stream. A cell is uncertain by up to ±{noise:,.{decimals}%}."
        blocks.append(ReportFigure.from_figure(figure, caption))
    return blocks


def build_errors_section(run: ReportRun, configuration: Configuration) -> list[Block]:
    problem, rows = run.problem, run.held_out
    metrics = problem.compute_metrics(run.trace, rows, run.stream)
    # The headline has the tuned metric.
    others = {
        name: score for name, score in metrics.measures.items() if name != problem.metric.name
    }
    table = measures.build_metrics_table({"value": others}, metrics.positive)
    part = "the held-out part" if problem.held_out else f"replicate {run.stream.replicate}"
    period = measures.format_period(run.stream.times, rows)
    return [
        f"Counted over {len(rows):,} rows: {part}{period}.",
        *get_presenter(run).build_error_blocks(metrics, configuration),
        Table("Other measures", table.columns, table.rows, table.notes),
    ]
