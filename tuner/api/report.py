"""`report`: collecting the content of a search's report, or of a model's."""

import os
import platform
import zipfile
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

from tuner.api import arguments
from tuner.api.arguments import FilePath, Notify, SpaceArgument, filter_paths, validate_type
from tuner.api.report_runs import complete_configuration, measure_winner
from tuner.api.search_result import locate_study
from tuner.api.status import status
from tuner.api.studies import load_study, read_estimator
from tuner.core.errors import InputError, Option
from tuner.estimators.base import Estimator
from tuner.estimators.configuration import Configuration
from tuner.estimators.model_spec import BLEND
from tuner.evaluation.open_problem import open_problem
from tuner.evaluation.problem import Problem
from tuner.evaluation.stationary_problem import StationaryProblem
from tuner.io.atomic import validate_output_path
from tuner.metrics.registry import can_compute
from tuner.reporting.importance import compute_parameter_importances
from tuner.reporting.report.content import ReportContent, ReportRun
from tuner.reporting.report.page import write_report
from tuner.reporting.report.reproduce import build_reproduction_commands
from tuner.reporting.report.standings import HeldOutScore, collect_baselines, get_stored_score
from tuner.reporting.report.status import write_status_report
from tuner.reporting.report.studies import build_trial_histories
from tuner.reporting.search_studies import find_search_studies, get_study_prefix
from tuner.reporting.summaries import format_params
from tuner.search.resuming import find_scoring_change, has_same_data
from tuner.storage.studies import Study

_DATA_SUFFIXES = (".xlsx", ".npz", ".zip")
_PACKAGES = ("drift-tuner", "optuna", "ray", "numpy", "numba", "scikit-learn")


def report(
    study: Any,
    output: FilePath = "report.html",
    *,
    data: Any = None,
    space: SpaceArgument = None,
    storage: str | None = None,
    log: str | None = None,
    metric: Any = None,
    allow_pickle: bool = False,
    notify: Notify = arguments.log,
) -> Path:
    """Write a search's report, or a model's status, as one HTML file that opens offline.

    Parameters
    ----------
    study : str, SearchResult, path or estimator
        A study's name, a result of `optimize`, a saved model's path, or a model.
    output : path, default "report.html"
        File to write.
    data : data source, optional
        The study's rows, if they are no longer in its file.
    space : path or dict, optional
        The study's search space, if it names an external estimator.
    storage : str, optional
        The URL of the studies' database.
    log : str, optional
        The URL of a model's prediction log. See `status`.
    metric : str or callable, optional
        What to score a model by; see `status`. For a study, its own metric if that is a function,
        since a stored name is never imported.
    allow_pickle : bool, default False
        Open a model that holds a pickle, which can run code.
    notify : callable, optional
        Receives each message as a str. Defaults to the logger "tuner", at level INFO.

    Returns
    -------
    Path
        The file written.

    Examples
    --------
    >>> tuner.report("model.tuner", "status.html").name
    'status.html'
    """
    validate_type("output", output, str | PathLike, "a file's path")
    path = Path(output).expanduser()
    if _is_model(study):
        model_paths = [*filter_paths(study)]
        validate_output_path(path, keep=model_paths)
        title = Path(model_paths[0]).name if model_paths else type(study).__name__
        result = status(study, log=log, metric=metric, allow_pickle=allow_pickle)
        write_status_report(result, title, path)
    elif log is not None:
        raise InputError(t"{Option('log')} applies to a saved model, but there is no file {study}.")
    else:
        with load_study(*locate_study(study, storage)) as found:
            validate_output_path(path, keep=filter_paths(space, data, *found.files))
            content = _build_content(
                found, read_estimator(found, space, notify), data, metric, notify
            )
        write_report(content, path)
    notify(f"Wrote {path}.")
    return path


def _is_model(subject: Any) -> bool:
    """A study is often named after its data file, so a name counts only if it is a model file."""
    if isinstance(subject, str):
        path = os.path.expanduser(subject)
        return path.endswith(".tuner") or (
            zipfile.is_zipfile(path) and not path.endswith(_DATA_SUFFIXES)
        )
    return isinstance(subject, Estimator | PathLike)


def _build_content(
    study: Study, estimator: str | None, data: Any, metric: Any, notify: Notify
) -> ReportContent:
    winner, search = (
        study.build_configuration(study.get_best_trial(), estimator),
        find_search_studies(study),
    )
    rerun, score, measured = None, get_stored_score(study), dict[str, HeldOutScore]()
    # Running a winner that crashed would only repeat the crash.
    if not study.held_out_error and (
        problem := _open_study_problem(study, winner, data, metric, notify)
    ):
        winner = complete_configuration(winner, study, problem)
        rerun, score, measured = measure_winner(study, problem, winner, notify)
    histories = dict(zip(search.values(), build_trial_histories(search), strict=True))
    # A blend's own trials only tune how its weights move.
    is_detailed = study.settings.model != BLEND or len(search) == 1
    detailed = study if is_detailed else next(one for one in histories if one is not study)
    replicates, searched = score.replicates if score else (), histories[study].result.searched
    return ReportContent(
        title=get_study_prefix(study),
        description=study.settings.describe(f"{len(search)} models" if len(search) > 1 else None),
        trial_histories=list(histories.values()),
        subject=histories[study],
        configuration=winner,
        held_out=score.score if score else None,
        replicates=replicates,
        baselines=collect_baselines(study, score, search, measured) if score else (),
        test=score.test if score else "",
        seconds_per_row=_compute_seconds_per_row(study, rerun),
        run=rerun,
        detailed=histories[detailed],
        importances=compute_parameter_importances(detailed),
        front=[
            (trial.score, trial.seconds, format_params(study.get_trial_params(trial), searched))
            for trial in (study.get_pareto_front() if study.settings.pareto else ())
        ],
        commands=build_reproduction_commands(study, winner, replicates, rerun),
        versions={"Python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
    )


def _open_study_problem(
    study: Study, winner: Configuration, data: Any, metric: Any, notify: Notify
) -> Problem | None:
    """Rows that the user has just named must be right. Others may be gone."""
    settings = study.settings
    source = settings.source if data is None else data
    stored_metric = settings.protocol.metric
    if metric is None and not can_compute(stored_metric):
        notify(
            f"The metric {stored_metric} is a function, and importing it would run code, so the "
            f"report has only stored scores. If you trust it, give --metric {stored_metric}."
        )
        return None
    try:
        if source is None:
            raise InputError(f"{study.name} was tuned on data from Python.")
        problem = open_problem(
            source, [winner.model], winner.origin, rows=settings.selection.rows, metric=metric
        )
        if not has_same_data(study, problem):
            name = problem.stream.name
            raise InputError(f"{name} is not the data that {study.name} was tuned on.")
    except InputError as error:
        if data is not None or metric is not None:
            raise
        notify(f"{error} The report leaves out what needs the rows; give --data FILE to add it.")
        return None
    if problem.metric.name != stored_metric:
        raise InputError(
            t"{Option('metric', problem.metric.name)} is not the metric of {study.name}, which is "
            t"{stored_metric}. Give that one, or leave the option out."
        )
    if change := find_scoring_change(study, problem.stream):
        notify(f"Since {study.name} was tuned, {change}. The report has only its stored scores.")
        return None
    return problem


def _compute_seconds_per_row(study: Study, rerun: ReportRun | None) -> float | None:
    """The report's own run also answers the shuffled copies, so it cannot tell."""
    if study.held_out and study.held_out.seconds_a_row:
        return study.held_out.seconds_a_row
    if not rerun:
        return None
    problem, seconds = rerun.problem, study.get_best_trial().seconds
    n_rows = problem.searched.stop * problem.protocol.replicates
    if isinstance(problem, StationaryProblem):
        n_rows *= problem.validation.count_splits(problem.searched.stop)
    return seconds / n_rows
