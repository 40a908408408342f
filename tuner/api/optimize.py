"""`optimize`: validates a request, opens its studies and runs the search."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from os import PathLike
from string.templatelib import Template
from typing import Any

import numpy as np

from tuner.api.arguments import (
    SpaceArgument,
    load_space,
    parse_fixed_params,
    parse_model_names,
    validate_booleans,
    validate_integer,
    validate_type,
)
from tuner.api.metric_choice import choose_default_metric
from tuner.api.search_result import SearchResult
from tuner.api.starting_point import (
    add_winning_models,
    build_switch_test,
    format_start_notices,
    load_warm_start,
)
from tuner.api.studies import open_database
from tuner.core.errors import InputError, TunerError
from tuner.estimators.configuration import Origin
from tuner.estimators.model_spec import BLEND
from tuner.evaluation.open_problem import build_problem, open_data
from tuner.evaluation.problem import Problem
from tuner.evaluation.splits import ValidationScheme
from tuner.execution.background_compiler import compile_in_background
from tuner.execution.pool import open_ray_pool, validate_workers
from tuner.execution.ray_session import resolve_address
from tuner.io.sources import redact_source
from tuner.reporting.note import store_summaries_on_exit
from tuner.search.blend import get_search_class
from tuner.search.budget import Budget
from tuner.search.callback import Callback
from tuner.search.lineage import find_lineage
from tuner.search.loop import run_search
from tuner.search.model_choice import (
    ALL_MODELS,
    add_models_for_params,
    choose_models,
    estimate_initial_models,
    filter_affordable,
    filter_installed,
)
from tuner.search.resuming import open_studies, resolve_study_name
from tuner.search.sampler import validate_sampler
from tuner.search.spaces.builder import build_spaces
from tuner.storage.studies import filter_by_prefix, load_all_studies

MIN_ROW_COUNT = 10


def optimize(
    stream: Any,
    model: str | Iterable[str] | None = None,
    *,
    trials: int | None = None,
    timeout: str | float | None = None,
    trial_timeout: str | float | None = None,
    space: SpaceArgument = None,
    set: Mapping[str, Any] | None = None,
    seed: int | None = None,
    sampler: str = "tpe",
    prune: bool = True,
    pareto: bool = False,
    study: str | None = None,
    start_from: Any = None,
    storage: str | None = None,
    workers: int | None = None,
    ray_address: str | None = None,
    callback: Callback | None = None,
    **options: Any,
) -> SearchResult:
    """Tune the hyperparameters of one or more models, storing every trial.

    A repeated call continues the same studies. If the data has new rows, it starts a new
    generation of studies, warm-started from the best trials of the previous one.

    Parameters
    ----------
    stream : data source
        See `open_stream`.
    model : str or list of str, optional
        Model names, or "all". By default the models are selected for the data.
    trials : int, optional
        Total number of complete and pruned trials per study.
    timeout : str or float, optional
        Time limit, in seconds or as text such as "90s" or "2h". Two minutes without `trials`.
    trial_timeout : str or float, optional
        Time limit per trial.
    space : path or dict, optional
        Search space, such as `{"C": {"low": 0.1, "high": 100, "log": True}}`. Its "estimator"
        key may name an external estimator.
    set : dict, optional
        Fixed parameter values, such as `{"ems": 5}`.
    seed : int, optional
        Seed of the models and the sampler.
    sampler : {"tpe", "random"}, default "tpe"
        Sampling algorithm.
    prune : bool, default True
        Stop unpromising trials early.
    pareto : bool, default False
        Optimize both the score and the run time.
    study : str, optional
        Prefix of the study names. Defaults to the stream's name.
    start_from : str, path or SearchResult, optional
        A study, an exported file or a result whose best configurations are tried first.
    storage : str, optional
        Database URL. Defaults to `$TUNER_STORAGE`, then "sqlite:///storage/studies.db".
    workers : int, optional
        Number of concurrent runs. Defaults to one per core.
    ray_address : str, optional
        Address of a Ray cluster. Defaults to `$RAY_ADDRESS`, then a local Ray.
    callback : tuner.search.callback.Callback, optional
        Receives notices and progress.
    **options
        The reading and scoring options, which docs/api.md lists.

    Returns
    -------
    SearchResult
        `studies` (one per model) and the `best` of them, with its `best_value`, `best_params`
        and `held_out` score. `estimator()` returns the best configuration, untrained.

    Examples
    --------
    >>> result = tuner.optimize("stagger", "online-nb", trials=2, rows=600)
    >>> result.best.name
    'stagger.online-nb'
    """
    validate_type("callback", callback, Callback | None, "a tuner.search.callback.Callback")
    validate_booleans(prune=prune, pareto=pareto)
    validate_integer("trials", trials, minimum=1)
    callback = callback or Callback()
    budget = Budget.from_options(trials, timeout, trial_timeout)
    budget.started_at = callback.started_at or budget.started_at
    validate_type("study", study, str | None, "a name")
    validate_sampler(str(sampler))
    validate_workers(workers, ray_address)
    names, space_file, fixed = parse_model_names(model), load_space(space), parse_fixed_params(set)
    uses_builtin_models = not (space_file.estimator or options.get("validation"))
    is_local = resolve_address(ray_address) == "local"
    initial_models = (
        estimate_initial_models(names, stream)
        if is_local and (names or uses_builtin_models)
        else []
    )
    with compile_in_background(initial_models), open_database(storage) as database:
        data, protocol = open_data(stream, Origin(), options)
        models = choose_models(names, data, space_file.estimator, protocol.validation)
        is_automatic = all(name.lower() == BLEND for name in names)
        problem = build_problem(data, models, protocol)
        _validate_searchable(problem)
        name, stored = data.name if study is None else study, load_all_studies(database)
        reason: Template | str = ""
        lineage = find_lineage(stored, name, problem)
        prefix, superseded = lineage.prefix, lineage.previous if lineage.is_new else ()
        start = load_warm_start(start_from, lineage, database, space_file.estimator)
        if options.get("metric") is None and options.get("cost") is None:
            study_names = (resolve_study_name(stored, prefix, spec, pareto) for spec in models)
            continued = [stored[key] for key in study_names if key in stored]
            if not (continued or names):  # An earlier version chose other models.
                continued = filter_by_prefix(stored, prefix)
            earlier = [
                s
                for s in continued or lineage.previous
                if s.settings.protocol.get_metric().task in (None, data.task)
            ]
            metric, reason = choose_default_metric(problem, earlier)
            cost = earlier[0].settings.protocol.cost if earlier else None
            problem = build_problem(data, models, replace(protocol, metric=metric, cost=cost))
        if is_automatic or ALL_MODELS in names:
            models = filter_installed(models, callback.on_notice)
        if is_automatic and data.kind != "images":
            models = filter_affordable(models, problem, budget)
        if is_automatic and not space_file.estimator:
            models = add_models_for_params(
                [*space_file.params, *fixed], add_winning_models(models, start)
            )
        spaces = [
            start.seed_space(space) for space in build_spaces(problem, models, space_file, fixed)
        ]
        is_path = isinstance(stream, str | PathLike)
        source = redact_source(stream, absolute=problem.stream.kind == "user") if is_path else None
        studies = open_studies(database, problem, spaces, prefix, seed, pareto, source, superseded)
        callback.on_data_loaded(problem, spaces)
        notices = format_start_notices(start_from, start, lineage, name, stored, models)
        for message in filter(None, [*notices, reason]):
            callback.on_notice(TunerError(message).format(callback.for_cli))
        searches = [
            get_search_class(space)(stored_study, space, problem, trials, sampler, prune)
            for stored_study, space in studies
        ]
        favor_leaders = ALL_MODELS in names or is_automatic
        connect = partial(open_ray_pool, ray_address, workers, callback.on_notice)
        switch_test = build_switch_test(start, problem, callback.on_notice)
        with store_summaries_on_exit(database, [search.study for search in searches], superseded):
            result = run_search(
                problem, searches, budget, connect, callback, favor_leaders, switch_test
            )
    return SearchResult.from_result(result, storage)


def _validate_searchable(problem: Problem) -> None:
    stream, labels = problem.stream, problem.stream.y[: problem.searched.stop]
    if len(stream) < MIN_ROW_COUNT:
        raise InputError(
            f"{stream.name} has {len(stream)} rows, too few to score some and hold others out. "
            f"A search needs at least {MIN_ROW_COUNT}."
        )
    if not np.ptp(labels):
        raise InputError(
            f"The {len(labels):,} rows that the search may see all have the label "
            f"{stream.labels[0]!s}. If the rows are sorted by label, put them in time order."
        )
    if problem.protocol.validation:
        ValidationScheme.parse(problem.protocol.validation).make_splits(labels, seed=0)
