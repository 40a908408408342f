"""The first screen, for a reader who knows none of the models' names."""

from collections.abc import Sequence
from typing import NamedTuple

from tuner.datasets.leakage import format_leakage_warnings
from tuner.evaluation.comparison.ranking import join_names
from tuner.evaluation.coverage import compute_coverage
from tuner.metrics.registry import METRICS
from tuner.reporting.caveats import format_coverage, format_lag_notes, format_scoring_notes
from tuner.reporting.measures import format_metric_name, format_score
from tuner.reporting.report.content import Baseline, BaselineKind, ReportContent
from tuner.reporting.report.model import describe_model
from tuner.reporting.summaries import format_switch_note, has_zero_score

# {rows} stands for the rows of the positive class, or else of each class in turn.
_METRIC_DESCRIPTIONS = {
    "accuracy": "the share of rows that it gets right",
    "balanced-accuracy": "the share of rows that it gets right, if all classes count alike",
    "precision": "how often it is right when it flags {rows}",
    "recall": "the share of {rows} that it finds",
    "f-measure": "how well it finds, without false alarms, {rows}; 1 is perfect",
    "kappa": "its gain over guessing, where 0 is none and 1 is perfect",
    "kappa-temporal": "its gain over repeating the last label, where 0 is none and 1 is perfect",
    "roc-auc": "how well it ranks {rows} above the rest; 0.5 is guessing and 1 is perfect",
    "average-precision": "how well it ranks {rows} above the rest; 1 is perfect",
    "log-loss": "how far its probabilities are off, where lower is better",
    "brier": "how far its probabilities are off, where lower is better",
    "cost": "what its errors cost per row, where lower is better",
    "rmse": "the root mean squared error of {target}, in its unit; lower is better",
    "mae": "the mean absolute error of {target}, in its unit; lower is better",
    "rmsle": "the root mean squared error of log(1 + {target}); lower is better",
}
_NAIVE_DESCRIPTIONS = {
    "majority class": "a rule that gives the commonest label",
    "last label": "a rule that repeats the last label",
    "mean": "a rule that gives the mean so far",
    "last value": "a rule that repeats the last value",
    "seasonal naive": "a rule that repeats the value of one season earlier",
}


class Summary(NamedTuple):
    figure: str
    meaning: str
    # Sentences, by their topic.
    facts: dict[str, str]
    caveats: list[str]


def build_summary(content: ReportContent) -> Summary:
    result, name = content.subject.result, content.subject.name
    is_stationary = content.configuration.model.is_stationary
    has_won = content.is_winner and not has_zero_score(result)
    facts = {"Winner" if has_won else "Model": f"{name}. {describe_model(content.configuration)}"}
    if comparison := _format_model_comparison(content):
        facts["Other models"] = comparison
    elif defaults := _find_best_baseline(content, "defaults"):
        facts["Tuning"] = _format_margin(defaults, "the same model untuned")
    if boosting := _find_best_baseline(content, "boosting"):
        when = "fitted once" if is_stationary else "refitted now and then"
        facts["Retrained boosting"] = _format_margin(boosting, f"a standard model that is {when}")
    if naive := _find_best_baseline(content, "naive"):
        facts["Naive baselines"] = _format_margin(naive, _NAIVE_DESCRIPTIONS[naive.name])
    if result.previous_winner:
        facts["Old winner"] = format_switch_note(result.previous_winner)
    if (run := content.run) and (coverage := compute_coverage(run.stream, run.trace, run.held_out)):
        facts["Intervals"] = format_coverage(coverage)
    if seconds := content.seconds_per_row:
        rate = f"{float(f'{1 / seconds:.2g}'):,.10g} rows a second"
        work = "train on or test" if is_stationary else "predict and learn"
        facts["Cost"] = f"{_format_duration(seconds)} to {work} a row on one core: {rate}."
    figure = "" if content.held_out is None else format_score(content.held_out)
    return Summary(figure, _describe_score(content), facts, _build_caveats(content))


def _format_model_comparison(content: ReportContent) -> str:
    """Lead with the best other model by search score: a margin over a weaker one would mislead."""
    others = (
        history.name
        for history in content.trial_histories
        if history is not content.subject and history.result.complete
    )
    if content.held_out is None or not (name := next(others, None)):
        return ""
    scored = {baseline.name: baseline for baseline in content.baselines if baseline.kind == "model"}
    role = "the runner-up" if content.is_winner else "the search's winner"
    if name not in scored:
        return f"It is not known to beat {name}, {role}, which has no held-out score."
    text, best = (
        _format_margin(scored[name], f"{name}, {role}"),
        _find_best_baseline(content, "model"),
    )
    if best and best.improvement < scored[name].improvement:
        text += " " + _format_margin(best, f"{best.name}, the best other model on held-out data")
    return text


def _describe_score(content: ReportContent) -> str:
    if error := content.subject.result.held_out_error:
        return f"The model crashed on the held-out data. {error}"
    if content.held_out is None:
        return "There is no held-out score, so nothing confirms the search's own figure."
    origin = content.configuration.origin
    positive, target = origin.protocol.positive, origin.selection.target or "the label"
    rows = "each class's rows" if positive is None else f"the rows where {target} is “{positive}”"
    meaning = _get_metric_description(content.metric).format(rows=rows, target=target)
    text = f"{format_metric_name(content.metric)}: {meaning}."
    notes = format_scoring_notes(origin.selection.weight, origin.protocol.cost)
    return " ".join([text, f"Measured on {_describe_held_out_data(content)}.", *notes])


def _get_metric_description(metric: str) -> str:
    if metric.startswith("precision-at-") and ":" not in metric:
        return "the share of each period's top-ranked rows that are {rows}"
    direction = "lower" if METRICS[metric].is_loss else "higher"
    return _METRIC_DESCRIPTIONS.get(metric, f"your own metric, where {direction} is better")


def _describe_held_out_data(content: ReportContent) -> str:
    if count := len(content.replicates):
        draws = f"{count} draws" if count > 1 else "a draw"
        return f"{draws} of the stream, held out from the search"
    if run := content.run:
        return f"the last {len(run.held_out):,} rows, held out from the search"
    return "the last rows, held out from the search"


def _find_best_baseline(content: ReportContent, kind: BaselineKind) -> Baseline | None:
    baselines = (baseline for baseline in content.baselines if baseline.kind == kind)
    return min(baselines, key=lambda baseline: baseline.improvement, default=None)


def _format_margin(baseline: Baseline, description: str) -> str:
    if baseline.improvement == 0:
        return f"It ties with {description}."
    size = format_score(abs(baseline.improvement))
    verb = "beats" if baseline.improvement > 0 else "loses to"
    text = f"It {verb} {description}, by {size}{baseline.margin_text}."
    if baseline.p_value is None:
        return f"{text} Whether that is chance was not tested."
    return f"{text} That {'is beyond' if baseline.is_significant else 'may be'} chance."


def _format_duration(seconds: float) -> str:
    """
    >>> [_format_duration(seconds) for seconds in (4.21e-6, 9.99e-4, 12.3)]
    ['4.2 microseconds', '1 millisecond', '12 seconds']
    """
    seconds = float(f"{seconds:.2g}")
    units = (("second", 1.0), ("millisecond", 1e-3), ("microsecond", 1e-6))
    unit, size = next((pair for pair in units if seconds >= pair[1]), units[-1])
    return f"{seconds / size:g} {unit}{'s' * (seconds != size)}"


def _build_caveats(content: ReportContent) -> list[str]:
    result, name = content.subject.result, content.subject.name
    # A study of format 1 or 2 has no record of target leakage, but its rows may be at hand.
    leakage = format_leakage_warnings(content.configuration.origin.target_leakage)
    caveats = [*dict.fromkeys([*leakage, *result.warnings])]
    if has_zero_score(result):
        caveats.append(f"There is no winner: no trial has {content.metric} above 0.")
    if not content.is_winner:
        leader = content.trial_histories[0].name
        caveats.append(f"{name} did not win the search: {leader} had the best search score.")
    elif better := _find_better_models(content.baselines):
        caveats.append(
            f"{join_names(better)} did better on the held-out data. The winner is still {name}, "
            "which led in the search: choosing by the held-out score would make that score "
            "optimistic."
        )
    recorded = format_score(result.held_out)
    if result.held_out is not None and recorded != format_score(content.held_out):
        caveats.append(f"The search recorded {recorded}, with other code or on another machine.")
    return caveats + format_lag_notes(content.configuration.params)


def _find_better_models(baselines: Sequence[Baseline]) -> list[str]:
    names = [
        baseline.name
        for baseline in baselines
        if baseline.kind == "model" and baseline.improvement < 0
    ]
    return names if len(names) <= 3 else [*names[:2], f"{len(names) - 2} more"]
