"""The report's section on trials and hyperparameter importance."""

from tuner.reporting import plots
from tuner.reporting.importance import IMPORTANCE_NOTE
from tuner.reporting.measures import format_metric_title, format_score
from tuner.reporting.report.blocks import Block, ReportFigure
from tuner.reporting.report.content import ReportContent, TrialHistory
from tuner.reporting.tables import Table

_MIN_TRIALS_TO_PLOT = 4
_OPTIMISM_NOTE = "A search score is optimistic, being the best of many tries on the same rows."


def build_section(content: ReportContent) -> list[Block]:
    metric, histories = content.metric, content.trial_histories
    results = [history.result for history in histories]
    counts = {
        "complete": sum(result.complete for result in results),
        "pruned (stopped early)": sum(result.pruned for result in results),
        "failed": sum(result.failed for result in results),
    }
    trials = ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
    columns = ["model", "what it is", "search score", "trials"]
    blocks: list[Block] = [
        f"{content.description} Trials: {trials}.",
        Table(
            format_metric_title(metric), columns, [*map(_build_row, histories)], [_OPTIMISM_NOTE]
        ),
    ]
    if content.front:
        rows = [[text, format_score(score), f"{time:,.3f}"] for score, time, text in content.front]
        note = "No other trial is both better and faster than one of these."
        blocks.append(Table("Front", ["parameters", "search score", "seconds"], rows, [note]))
    if sum(result.complete > 0 for result in results) > 1:
        figure = plots.plot_scores_by_model(
            {history.name: history.trials for history in histories}, metric
        )
        blocks.append(
            ReportFigure.from_figure(figure, "The search scores of each model's complete trials.")
        )
    if counts["complete"] >= _MIN_TRIALS_TO_PLOT:
        figure = plots.plot_score_by_cost(
            [trial for history in histories for trial in history.trials], metric
        )
        caption = "Search score against cost. No trial is better and faster than one on the line."
        blocks.append(ReportFigure.from_figure(figure, caption))
    if (detailed := content.detailed) and detailed.result.complete >= _MIN_TRIALS_TO_PLOT:
        figure = plots.plot_search_history(detailed.trials, metric)
        blocks.append(ReportFigure.from_figure(figure, f"How the search of {detailed.name} went."))
    if detailed and content.importances:
        caption = f"Which of {detailed.name}'s parameters mattered. {IMPORTANCE_NOTE}"
        blocks.append(
            ReportFigure.from_figure(plots.plot_importances(content.importances), caption)
        )
    return blocks


def _build_row(history: TrialHistory) -> list[object]:
    result = history.result
    if result.best_value is None:
        return [
            history.name,
            f"{history.description}. No trial is complete.",
            "",
            len(history.trials),
        ]
    return [history.name, history.description, format_score(result.best_value), len(history.trials)]
