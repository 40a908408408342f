"""Studies as tables: at the end of a search, in a list, and one in detail."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import inf

from tuner.core.task import CLASSIFICATION
from tuner.learners.settings import Params
from tuner.metrics.registry import METRICS
from tuner.reporting.caveats import (
    compute_improvement,
    format_baseline_notes,
    format_lag_notes,
    format_scoring_notes,
    get_blend_members,
)
from tuner.reporting.measures import (
    format_metric_title,
    format_p_relation,
    format_score,
    format_seconds,
)
from tuner.reporting.tables import Table, format_cell
from tuner.search.results import StudyResult
from tuner.storage.studies import PreviousWinner, Study
from tuner.storage.trials import FAIL

# Above this count, a search's final table omits details so that it fits one screen.
MAX_DETAILED_MODELS = 7
DEFAULT_TOP = 5


def format_params(params: Params, names: Iterable[str] | None = None) -> str:
    """
    >>> format_params({"batch_size": 1000, "C": 6.123456, "members": [{"model": "gf-nb"}] * 2})
    'batch_size=1000 C=6.123 members=gf-nb×2'
    """
    return " ".join(
        f"{name}={format_value(params[name])}" for name in names or params if name in params
    )


def format_value(value: object) -> str:
    if members := get_blend_members(value):
        counts = Counter(member["model"] for member in members)
        return "+".join(name if n == 1 else f"{name}×{n}" for name, n in counts.items())
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def build_members_tables(params: Params) -> list[Table]:
    """Return a table of a blend's members, or [] for another model."""
    rows = [
        [member["model"], format_params(member, [name for name in member if name != "model"])]
        for member in get_blend_members(params.get("members"))
    ]
    return [Table("Members", ["model", "parameters"], rows)] if rows else []


def rank_results(results: Sequence[StudyResult]) -> list[StudyResult]:
    """Return the best study first, and those without a result last."""

    def get_sort_key(result: StudyResult) -> float:
        value = result.best_value
        return inf if value is None else -METRICS[result.metric].sign * value

    return sorted(results, key=get_sort_key)


def has_zero_score(result: StudyResult) -> bool:
    """Return whether the best score is 0, that of a model that never predicts the class."""
    metric = METRICS[result.metric]
    return result.best_value == 0 and metric.task == CLASSIFICATION and not metric.is_loss


def build_result_tables(results: Sequence[StudyResult]) -> list[Table]:
    """Return the winner, with its parameters if there is room, and then the scores."""
    leader, table = rank_results(results)[0], build_scores_table(results)
    if len(results) <= MAX_DETAILED_MODELS:
        return [Table.from_text(_format_headline(leader, with_params=True)), table]
    paragraph = [" ".join(table.notes)] if table.notes else []
    return [replace(table, title=_format_headline(leader, with_params=False), notes=paragraph)]


def build_scores_table(results: Sequence[StudyResult]) -> Table:
    """Return a line for the winner, its defaults, each other model and each baseline."""
    leader, *others = ranked = rank_results(results)
    rows = [_build_study_row(leader)]
    if _has_other_defaults(leader):
        scores = map(format_score, (leader.default_value, leader.held_out_defaults))
        rows.append([f"{leader.model} defaults", *scores])
    rows += map(_build_study_row, others)
    if previous := leader.previous_winner:
        rows.append([f"old winner ({previous.model})", "", format_score(previous.held_out)])
    baselines = next((result.baselines for result in ranked if result.baselines), {})
    rows += [[name, "", format_score(score)] for name, score in baselines.items()]
    columns = ["", "search", "held out", "complete", "pruned", "failed", "best takes"]
    padded = [row + [""] * (len(columns) - len(row)) for row in rows]
    return Table(format_metric_title(leader.metric), columns, padded, _build_notes(ranked))


def _format_held_out_note(result: StudyResult) -> str:
    if replicates := result.held_out_replicates:
        label = f"replicate{'s' * (len(replicates) > 1)} {', '.join(map(str, replicates))}"
        return f"Held out: {label}, which the search never scored."
    return "" if result.held_out is None else "Held out: the last rows, which the search never saw."


def _format_headline(leader: StudyResult, with_params: bool) -> str:
    params = leader.best_params
    if params is None:
        return "No trial is complete, so there is no winner yet."
    if has_zero_score(leader):
        return (
            f"No winner: no trial has {leader.metric} above 0. If one class is rare, "
            "try --metric average-precision, and check --positive."
        )
    defaults = leader.default_params
    names = [k for k in params if k in leader.searched or params[k] != defaults.get(k)]
    suffix = " (its defaults)" if params == leader.default_params else ""
    details = f", with {format_params(params, names)}" if with_params else f", by {leader.metric}"
    return f"Winner: {leader.model}{suffix}{details}"


def _has_other_defaults(result: StudyResult) -> bool:
    """Return whether the defaults are a distinct, comparable trial. Those of a blend are not."""
    best, defaults = result.best_params, result.default_params
    if best is None or best == defaults:
        return False
    return all(best.get(name) == defaults[name] for name in defaults.keys() - set(result.searched))


def _build_study_row(result: StudyResult) -> list[object]:
    scores = map(format_score, (result.best_value, result.held_out))
    counts = result.complete, result.pruned, result.failed
    return [result.model, *scores, *counts, format_seconds(result.best_seconds)]


def _build_notes(ranked: Sequence[StudyResult]) -> list[str]:
    leader, notes = ranked[0], [*filter(None, map(_format_held_out_note, ranked))][:1]
    crashed = [result for result in ranked if result.held_out_error]
    is_unconfirmed = any(r.best_params and r.held_out is None for r in ranked if r not in crashed)
    if is_unconfirmed or (_has_other_defaults(leader) and leader.default_value is None):
        reason = "the search stopped too soon for" if leader.was_stopped else "did not fit the time"
        notes.append(f"A dash marks a run that {reason}.")
    crashes = _group_models_by_error((r.model, r.held_out_error) for r in crashed)
    notes += [f"{models} crashed on the held-out data. {error}" for error, models in crashes]
    errors = _group_models_by_error((result.model, result.error) for result in ranked)
    notes += [f"{models}: {error}" for error, models in errors]
    notes += dict.fromkeys(warning for result in ranked for warning in result.warnings)
    if leader.best_params is None or has_zero_score(leader):
        return notes
    advice = [format_switch_note(leader.previous_winner)] if leader.previous_winner else []
    return notes + _build_winner_notes(leader, leader.best_params) + advice


def _group_models_by_error(errors: Iterable[tuple[str, str | None]]) -> list[tuple[str, str]]:
    """Return each distinct error with the comma-separated models that raised it."""
    models: dict[str, list[str]] = {}
    for model, error in errors:
        if error:
            models.setdefault(error, []).append(model)
    return [(error, ", ".join(names)) for error, names in models.items()]


def format_switch_note(previous: PreviousWinner) -> str:
    gain, p_relation = format_score(abs(previous.gain)), format_p_relation(previous.p_value)
    test = f"by {gain} on the held-out rows (p {p_relation})"
    if previous.worth_switching:
        return f"Switching is worth it: the new winner beats the old one {test}."
    if previous.gain == 0:
        return "Switching is not worth it: the old winner scores the same on the held-out rows."
    better = "new" if previous.gain > 0 else "old"
    qualifier = "" if previous.significant else ", which may be chance"
    return f"Switching is not worth it: the {better} winner leads {test}{qualifier}."


def _build_winner_notes(leader: StudyResult, params: Params) -> list[str]:
    notes, threshold_metric = [], METRICS[leader.metric].threshold_for
    if (
        "threshold" in params.keys() - leader.default_params.keys()
        and threshold_metric != leader.metric
    ):
        notes.append(f"The threshold was set for {threshold_metric} on the searched rows.")
    score, defaults = leader.held_out, leader.held_out_defaults
    if (
        score is not None
        and defaults is not None
        and compute_improvement(leader.metric, defaults, score) > 0
    ):
        notes.append(f"The search's gain did not last: held out, {leader.model}'s defaults win.")
    return (
        notes
        + format_lag_notes(params)
        + format_baseline_notes(leader.metric, score, leader.baselines)
    )


def build_studies_table(studies: Sequence[Study]) -> Table:
    results = [StudyResult.from_study(study) for study in studies if study.is_readable]
    rows = [
        [
            r.name,
            r.complete,
            r.pruned,
            r.failed,
            r.metric,
            *map(format_score, (r.best_value, r.held_out)),
        ]
        for r in results
    ]
    notes = [
        f"{study.name} "
        + ("needs a newer tuner." if study.is_tuner_study else "is not one of tuner's.")
        for study in studies
        if not study.is_readable
    ]
    warnings = _group_models_by_error((r.name, warning) for r in results for warning in r.warnings)
    notes += [f"{names}: {warning}" for warning, names in warnings]
    columns = ["study", "complete", "pruned", "failed", "metric", "best", "held out"]
    return Table("", columns, rows, notes)


def build_study_tables(study: Study, top: int | None) -> list[Table]:
    result, pareto = StudyResult.from_study(study), study.settings.pareto
    trials = (
        study.get_pareto_front()[:top]
        if pareto
        else study.get_complete_trials()[: top or DEFAULT_TOP]
    )
    rows = [
        [
            trial.number,
            format_score(trial.score),
            format_seconds(trial.seconds),
            format_params(study.get_trial_params(trial), result.searched),
        ]
        for trial in trials
    ]
    tuned = {name for trial in trials for name in trial.tuned_params}
    fixed_params = {
        name: value for name, value in study.settings.fixed.items() if name not in tuned
    }
    fixed = [f"Fixed: {format_params(fixed_params)}"] if fixed_params else []
    columns = ["trial", result.metric, "time", "parameters"]
    scoring = format_scoring_notes(study.settings.selection.weight, study.settings.protocol.cost)
    tables = [
        Table.from_text(f"{study.name}: {study.settings.describe()}", *scoring),
        *build_result_tables([result]),
        *build_members_tables(result.best_params or {}),
        Table("Front" if pareto else "Best trials", columns, rows, fixed),
    ]
    failed = (trial for trial in study.trials.by_id.values() if trial.state == FAIL)
    if errors := Counter(format_cell(trial.attributes.get("error")) for trial in failed):
        common = [[count, error] for error, count in errors.most_common(5)]
        tables.append(Table("Failures", ["trials", "error"], common))
    return tables
