"""`run`: evaluation of one configuration on a stream."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from tuner.api.arguments import (
    FilePath,
    Notify,
    ProgressCallback,
    SpaceArgument,
    filter_paths,
    load_configuration,
    load_space,
    log,
    parse_fixed_params,
    parse_path,
    validate_type,
)
from tuner.api.results import write_text
from tuner.api.run_result import RunResult
from tuner.core.errors import Failure, InputError, Option
from tuner.estimators.configuration import Configuration, Origin
from tuner.estimators.model_spec import ModelSpec
from tuner.evaluation.cost import PROBE_ROWS, estimate_resources, measure_slowdown
from tuner.evaluation.open_problem import open_problem
from tuner.evaluation.problem import FullRun, Problem
from tuner.execution.local import run_full_stream
from tuner.features.encoding import format_encoding_summary
from tuner.io.atomic import validate_output_path
from tuner.learners.checkpoints import enable_checkpoints
from tuner.learners.parameters import validate_seed
from tuner.reporting.predictions import format_predictions

DEFAULT_MODEL = "sea-svm"
LONG_RUN_SECONDS = 5.0


def run(
    stream: Any,
    model: str | None = None,
    *,
    config: Any = None,
    set: Mapping[str, Any] | None = None,
    space: SpaceArgument = None,
    seed: int | None = None,
    predictions: FilePath | None = None,
    save: FilePath | None = None,
    plot: FilePath | None = None,
    notify: Notify = log,
    progress: ProgressCallback = lambda _: None,
    **options: Any,
) -> RunResult:
    """Evaluate one configuration in this process: prequentially, or by `validation` if stationary.

    Parameters
    ----------
    stream : data source
        See `open_stream`.
    model : str, default "sea-svm"
        A model name, run with its default parameters.
    config : path or SearchResult, optional
        An exported file or a result of `optimize`. Excludes `model` and `space`.
    set : dict, optional
        Parameter overrides, such as `{"ems": 5}`.
    space : path or dict, optional
        A search space that fixes parameters or names an external estimator.
    seed : int, optional
        Replaces the configuration's seed.
    predictions : path, optional
        File to write one prediction per line to.
    save : path, optional
        File to save the trained model to.
    plot : path, optional
        PNG, SVG or PDF file for the rolling score.
    notify : callable, optional
        Receives each message as a str. Defaults to the logger "tuner", at level INFO.
    progress : callable, optional
        Receives the completed fraction, from 0 to 1.
    **options
        The reading and scoring options, which docs/api.md lists.

    Returns
    -------
    RunResult
        `score`, `searched`, `held_out`, `baselines` and `measures`; `predictions` of shape
        (n_rows,) and `probabilities` of shape (n_rows, n_classes), in the data's row order;
        under regression `intervals` and `coverage` instead of `probabilities`;
        `figure()`; and `estimator()`, the trained model.

    Examples
    --------
    >>> result = tuner.run("stagger", "online-nb", rows=600, save="model.tuner")
    >>> result.predictions.shape, result.probabilities.shape
    ((600,), (600, 2))
    """
    outputs = _parse_output_paths(filter_paths(stream, config, space), predictions, save, plot)
    base = _load_base_configuration(model, config, space)
    overrides = base.model.validate_params(parse_fixed_params(set))
    requested = replace(
        base,
        # An overridden threshold applies to the current positive class, not the stored one.
        origin=Origin() if "threshold" in overrides else base.origin,
        params=base.params | overrides,
        seed=base.seed if seed is None else validate_seed(seed),
        # Overriding `scale` refits the encoding on this stream.
        encoding=None if "scale" in overrides else base.encoding,
    )
    problem = open_problem(stream, [base.model], base.origin, **options)
    configuration = problem.complete_configuration(requested)
    if plot and not problem.is_ordered:
        raise InputError(
            t"{Option('plot')} follows a stream, but this model is stationary. Leave it out."
        )
    if problem.stream.kind == "user" and configuration.encoding:
        notify(format_encoding_summary(problem.stream, configuration.encoding))
    try:
        _check_resources(problem, configuration, notify)
        with enable_checkpoints(notify):
            result = RunResult.from_runs(
                problem, configuration, _run_replicates(problem, configuration, progress)
            )
            estimator = result.estimator() if save else None
    except InputError:
        raise
    except Exception as error:
        if not (configuration.model.estimator or isinstance(error, FloatingPointError)):
            raise
        raise Failure(t"The model failed. {type(error).__name__}: {error}") from error
    _write_outputs(result, estimator, outputs, notify)
    return result


def _parse_output_paths(inputs: list[Path], *paths: FilePath | None) -> list[Path | None]:
    outputs = list(map(parse_path, ("predictions", "save", "plot"), paths))
    for path in filter(None, outputs):
        validate_output_path(
            path, keep=[*inputs, *(other for other in outputs if other is not path)]
        )
    if plot := outputs[-1]:
        from tuner.reporting.plots import validate_plot_path

        validate_plot_path(plot)
    return outputs


def _load_base_configuration(model: str | None, config: Any, space: SpaceArgument) -> Configuration:
    validate_type("model", model, str | None, 'one name, such as "sea-svm"')
    if config is not None:
        if model or space:
            other = Option("model" if model else "space")
            raise InputError(
                t"{other} and {Option('config')} each say what to run. Give one of them."
            )
        return load_configuration("config", config)
    space_file = load_space(space)
    if space_file.estimator and not model:
        raise InputError(
            t"Say how to run the estimator: {Option('model', 'gf-custom')}, custom or river, say."
        )
    spec = ModelSpec.from_name(model or DEFAULT_MODEL, space_file.estimator)
    if space_file.estimator and not spec.estimator:
        raise InputError(
            t"{Option('model', model)} does not run the estimator that {Option('space')} names. "
            t"Use {Option('model', 'gf-custom')}, custom or river, or leave the space out."
        )
    return Configuration(spec, spec.validate_params(space_file.get_explicit_values(spec)))


def _check_resources(problem: Problem, configuration: Configuration, notify: Notify) -> None:
    """Reject a run that exceeds the memory, and announce the duration of a long one."""
    model, params, encoding = configuration.model, configuration.params, configuration.encoding
    stream, protocol = problem.stream, problem.protocol
    shape = problem.get_profile(params["scale"], encoding).shape
    estimates = [
        estimate_resources(model, params, shape, rows, protocol.validation)
        for rows in problem.get_scored_ranges(stream)
    ]
    if (required := estimates[-1].memory) > (total := psutil.virtual_memory().total):
        raise InputError(
            f"This run needs about {required / 1e9:,.0f} GB, but there are {total / 1e9:.0f} GB. "
            "Use smaller layers, fewer experts or a shorter window."
        )
    seconds = protocol.replicates * sum(estimate.seconds for estimate in estimates)
    if seconds > LONG_RUN_SECONDS and encoding:
        head = problem.build_dataset(encoding, problem.align_classes(stream.head(PROBE_ROWS)))
        seconds *= measure_slowdown(configuration, head, shape, len(stream))
        notify(f"Estimated time: about {timedelta(seconds=round(seconds))}.")


def _run_replicates(
    problem: Problem, configuration: Configuration, progress: ProgressCallback
) -> list[FullRun]:
    def report_progress(n_finished: int, fraction: float) -> None:
        progress((n_finished + fraction) / problem.protocol.replicates)

    runs: list[FullRun] = []
    for replicate in problem.protocol.replicate_indices:
        stream = problem.load_replicate(replicate)
        full_run = run_full_stream(
            problem, configuration, stream, partial(report_progress, len(runs))
        )
        # Only the first replicate's trace and estimator are used later.
        runs.append(
            replace(full_run, estimator=runs[0].estimator, trace=runs[0].trace)
            if runs
            else full_run
        )
    return runs


def _write_outputs(
    result: RunResult,
    estimator: Any,
    outputs: list[Path | None],
    notify: Notify,
) -> None:
    predictions, save, plot = outputs
    if predictions:
        write_text(format_predictions(result.predictions, predictions), predictions, notify)
    if save:
        estimator.save(save)
        notify(f"Wrote {save}.")
    if plot:
        from tuner.reporting.plots import save_figure

        save_figure(result.figure(), plot)
        notify(f"Wrote {plot}.")
