"""optuna-dashboard's web application, with some of its requests answered by tuner."""

from collections.abc import Callable
from functools import partial
from typing import Any
from wsgiref.types import WSGIApplication

import optuna_dashboard
from bottle import HTTPResponse, request, response
from optuna.storages import BaseStorage
from optuna_dashboard._importance import param_importance_cache

from tuner.core.errors import Failure, InputError
from tuner.io.parsing.cells import truncate_text
from tuner.reporting.dashboard.script_patches import MAX_CURVES, MAX_POINTS, build_patched_script
from tuner.reporting.importance import (
    IMPORTANCE_NOTE,
    MIN_TRIAL_COUNT,
    compute_parameter_importances,
)
from tuner.reporting.note import update_note_summary
from tuner.reporting.summaries import format_params
from tuner.storage.database import Database
from tuner.storage.naming import rename_study
from tuner.storage.studies import Study, load_all_studies

Json = dict[str, Any]
_STUDY = "/api/studies/<study_id:int>"
_BARS = "▁▂▃▄▅▆▇█"
_MAX_ERROR_LENGTH = 40
_PLOTS_NOTE = (
    f"The contour has at most {MAX_POINTS} complete trials, evenly from best to worst. "
    f"Intermediate values are of the latest {MAX_CURVES} complete and {MAX_CURVES} pruned "
    f"trials. Importances take {MIN_TRIAL_COUNT} trials. {IMPORTANCE_NOTE}"
)


def build_application(database: Database, storage: BaseStorage) -> WSGIApplication:
    app: Any = optuna_dashboard.wsgi(storage)
    script, default_handlers = (
        build_patched_script(),
        {(r.method, r.rule): r.callback for r in app.routes},
    )

    @app.hook("before_request")
    def clear_caches() -> None:
        """The caches are keyed by study id, which SQLite reuses after a deletion."""
        app._inmemory_cache.clear()
        param_importance_cache.clear()

    @app.get("/static/bundle.js")
    def serve_script() -> bytes:
        response.content_type = "text/javascript; charset=utf-8"
        return script

    def handle_request(view: Callable[[Study], Any], study_id: int) -> Any:
        try:
            matches = [
                study for study in load_all_studies(database).values() if study.id == study_id
            ]
            return (
                view(matches[0])
                if matches
                else _build_error_response(404, "The study has been deleted.")
            )
        except (InputError, Failure) as error:
            return _build_error_response(400 if isinstance(error, InputError) else 500, str(error))

    importances_route = f"{_STUDY}/param_importances"
    views = {
        ("GET", _STUDY): partial(_get_study_detail, default_handlers["GET", _STUDY]),
        ("GET", importances_route): partial(
            _get_importances, default_handlers["GET", importances_route]
        ),
        ("POST", f"{_STUDY}/rename"): partial(
            _handle_rename, default_handlers["GET", "/api/studies"]
        ),
    }
    for (method, rule), view in views.items():
        app.route(rule, method, partial(handle_request, view))
    return app


def _build_error_response(status: int, reason: str) -> HTTPResponse:
    return HTTPResponse({"reason": reason}, status)


def _get_study_detail(default_handler: Callable[[int], Json], study: Study) -> Json:
    detail = default_handler(study.id)
    if response.status_code != 200:
        return detail
    # The page uses this to detect that a deleted study's id was reused.
    detail["datetime_start"] = study.started_at and study.started_at.isoformat()
    if study.is_readable:
        detail["note"]["body"] = update_note_summary(detail["note"]["body"], study, _PLOTS_NOTE)
        for attribute in detail["user_attrs"]:
            if attribute["key"] == "fixed" and study.settings.fixed and (best := study.trials.best):
                # A blend's trials may replace the members that the study started with.
                fixed = study.settings.fixed
                attribute["value"] = format_params(fixed | study.get_trial_params(best), [*fixed])
        for trial in detail["trials"]:
            _shorten_attributes(trial, study)
    return detail


def _shorten_attributes(trial: Json, study: Study) -> None:
    """As JSON they make a trial's page too wide and its row too tall. The CSV is unabridged."""
    stored = study.trials.by_id.get(trial["trial_id"])
    formatters: dict[str, Callable[[Any], str]] = {
        "accuracy_along_stream": format_sparkline,
        "chosen": format_params,
        "error": partial(truncate_text, max_length=_MAX_ERROR_LENGTH),
    }
    for attribute in trial["user_attrs"]:
        key = attribute["key"]
        if stored and key in formatters and stored.attributes.get(key):
            attribute["value"] = formatters[key](stored.attributes[key])


def format_sparkline(values: list[float]) -> str:
    """
    >>> format_sparkline([0.9, 0.5, 0.72]), format_sparkline([0.8, 0.8])
    ('█▁▅ 0.50–0.90', '▁▁ 0.80–0.80')
    """
    low, high = min(values, default=0), max(values, default=0)
    levels = (round((value - low) / (high - low or 1) * (len(_BARS) - 1)) for value in values)
    return "".join(_BARS[level] for level in levels) + f" {low:.2f}–{high:.2f}"


def _get_importances(default_handler: Callable[[int], Json], study: Study) -> Json:
    if not study.is_readable:
        return default_handler(study.id)
    objectives = [False, True][: 1 + study.settings.pareto]
    importances = (compute_parameter_importances(study, of_seconds) for of_seconds in objectives)
    bars = [
        [{"name": k, "importance": importance} for k, importance in entry.items()]
        for entry in importances
    ]
    return {"param_importances": bars}


def _handle_rename(list_studies: Callable[[], Json], study: Study) -> Json:
    """The stock rename, a copy and a deletion, is not atomic and loses the system attributes."""
    name = request.json.get("study_name") if isinstance(request.json, dict) else None
    rename_study(study, name.strip() if isinstance(name, str) else "")
    response.status = 201
    return next(
        entry for entry in list_studies()["study_summaries"] if entry["study_id"] == study.id
    )
