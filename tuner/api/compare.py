"""`compare`: statistical comparison of models on the same data."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from tuner.api.arguments import (
    FilePath,
    Notify,
    ProgressCallback,
    SpaceArgument,
    filter_paths,
    load_space,
    log,
    parse_path,
    resolve_format,
    validate_booleans,
)
from tuner.api.contenders import (
    NamedSource,
    find_tuned_configuration,
    parse_contenders,
    parse_sources,
    read_contender,
)
from tuner.api.results import TabularResult, write_text
from tuner.api.studies import open_database
from tuner.core.errors import InputError, Option
from tuner.estimators.configuration import Configuration, Origin
from tuner.estimators.model_spec import ModelSpec
from tuner.evaluation.comparison.contenders import PairwiseTest, validate_seed_count
from tuner.evaluation.comparison.ranking import Comparison
from tuner.evaluation.comparison.streams import StreamsComparison, compare_streams
from tuner.evaluation.open_problem import open_problem
from tuner.evaluation.problem import Problem
from tuner.execution.executor import Executor
from tuner.execution.jobs import JobReport, JobRequest
from tuner.execution.pool import Pool, open_ray_pool, validate_workers
from tuner.execution.signals import Interrupted, StopRequest
from tuner.execution.stored_runs import load_or_execute_runs
from tuner.io.atomic import validate_output_path
from tuner.io.selection import Selection
from tuner.learners.parameters import validate_seed
from tuner.reporting.comparison import (
    FORMATS,
    build_comparison_records,
    build_comparison_tables,
    render_comparison,
)
from tuner.reporting.tables import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DEFAULT_VALIDATION = "10x10-fold"
# Among several streams, each receives only the options that apply to its kind.
_BUILTIN_OPTIONS = {"replicate", "replicates"}
_FILE_OPTIONS = Selection.__dataclass_fields__.keys() - {"rows"}


class _FormattedComparison(TabularResult):
    _format = "table"

    def set_format(self, format: str) -> None:
        """Set the format of `str(self)`. It is not a field, so `to_dict` omits it."""
        object.__setattr__(self, "_format", format)

    def __str__(self: Any) -> str:
        return render_comparison(self, self._format).rstrip()

    def tables(self: Any) -> list[Table]:
        return build_comparison_tables(self)

    def to_dict(self: Any) -> dict[str, Any]:
        return asdict(self)

    def _to_records(self: Any) -> list[dict[str, Any]]:
        return build_comparison_records(self)


@dataclass(frozen=True)
class ComparisonResult(Comparison, _FormattedComparison):
    """A comparison on one stream."""


@dataclass(frozen=True)
class StreamsResult(StreamsComparison, _FormattedComparison):
    """A comparison by mean rank over several streams."""

    def figure(self) -> Figure:
        """Plot the mean ranks and the critical difference."""
        from tuner.reporting.plots import plot_critical_difference

        return plot_critical_difference(self)


def compare(
    stream: Any,
    contenders: Any,
    *more: Any,
    replicates: int | None = None,
    seeds: int | None = None,
    tuned: bool = False,
    one_sided: bool = False,
    format: str | None = None,
    output: FilePath | None = None,
    plot: FilePath | None = None,
    space: SpaceArgument | Sequence[SpaceArgument] = None,
    seed: int | None = None,
    storage: str | None = None,
    workers: int | None = None,
    ray_address: str | None = None,
    notify: Notify = log,
    progress: ProgressCallback = lambda _: None,
    **options: Any,
) -> ComparisonResult | StreamsResult:
    """Test whether the differences between models' scores are statistically significant.

    Runs execute on Ray and are stored as they finish, so a repeated call resumes.

    Parameters
    ----------
    stream : data source, or a list or dict of them
        See `open_stream`. Several streams are compared by mean rank.
    contenders, *more : str, path or SearchResult
        Model names, exported files, study names or results of `optimize`: as separate arguments,
        as a list, or as a dict that names them.
    replicates : int, default 10
        Number of replicates of a built-in stream.
    seeds : int, optional
        Number of seeds to run each contender with.
    tuned : bool, default False
        Resolve a model name to the best trial of its newest study on each stream.
    one_sided : bool, default False
        Test only whether earlier contenders beat later ones. For a single stream.
    format : {"table", "json", "csv", "markdown", "latex"}, optional
        Format of `output` and of `str(result)`. Inferred from the suffix of `output`.
    output : path, optional
        File to write the comparison to.
    plot : path, optional
        PNG, SVG or PDF file for the critical-difference diagram of several streams.
    space : path or dict, or a list of them, optional
        Search spaces that fix parameters or name external estimators.
    seed : int, optional
        Replaces the seed of every contender.
    storage, workers, ray_address
        See `optimize`.
    notify, progress
        See `run`.
    **options
        The reading and scoring options, which docs/api.md lists.

    Returns
    -------
    ComparisonResult or StreamsResult
        `standings` (one per contender, best first), `pairs` (one test per pair) and `verdict`.
        For several streams also `p_value`, `critical_difference`, `streams` and `figure()`.

    Examples
    --------
    >>> result = tuner.compare("stagger", "online-nb", "dwm-nb", rows=600, replicates=2)
    >>> len(result.standings), len(result.pairs)
    (2, 1)
    """
    spaces = list(space) if isinstance(space, list | tuple) else [space]
    space_files = list(map(load_space, spaces))
    estimators = list(dict.fromkeys(file.estimator for file in space_files if file.estimator))
    sources, named = parse_sources(stream), parse_contenders(contenders, more, estimators)
    path, plot = parse_path("output", output), parse_path("plot", plot)
    format, is_single_stream = resolve_format(format, path, FORMATS, "table"), len(sources) == 1
    validate_workers(workers, ray_address)
    validate_seed_count(seeds)
    validate_booleans(tuned=tuned, one_sided=one_sided)
    if tuned and not any(isinstance(contender, ModelSpec) for contender in named.values()):
        raise InputError(t"{Option('tuned', True)} needs a model's name among the contenders.")
    if not is_single_stream:
        _reject_unused_options(sources, options | {"replicates": replicates})
    if one_sided and not is_single_stream:
        raise InputError(
            t"{Option('one_sided', True)} is for one stream: rank tests are two-sided. Omit it."
        )
    if plot and is_single_stream:
        raise InputError(
            t"{Option('plot')} draws ranks over several streams. Add more with {Option('stream')}."
        )
    inputs = filter_paths(*(source.data for source in sources), *spaces, *named.values())
    for output_path in filter(None, (path, plot)):
        validate_output_path(output_path, keep=inputs)
    if plot:
        from tuner.reporting import plots

        plots.validate_plot_path(plot)
    with (
        open_database(storage) as database,
        open_ray_executor(ray_address, workers, notify) as session,
    ):
        tests: dict[str, PairwiseTest] = {}
        for source in sources:  # Every stream is read and checked before any run.
            configurations = {
                name: find_tuned_configuration(source, contender, database)
                if tuned and isinstance(contender, ModelSpec)
                else _transfer_configuration(
                    read_contender(contender, database, space_files), source, is_single_stream
                )
                for name, contender in named.items()
            }
            if seed is not None:
                configurations = {
                    name: replace(configuration, seed=validate_seed(seed))
                    for name, configuration in configurations.items()
                }
            problem = _open_comparison_problem(
                source,
                configurations,
                options if is_single_stream else _filter_options(options, source),
            )
            options["metric"] = problem.protocol.metric  # One table has one metric.
            on_progress = partial(_report_stream_progress, progress, len(tests), len(sources))
            execute = partial(session.execute, problem, progress=on_progress)
            load_runs = partial(load_or_execute_runs, database, problem, execute=execute)
            n_replicates = replicates if is_single_stream or not problem.held_out else None
            alternative: Any = "greater" if one_sided else "two-sided"
            tests[source.name] = PairwiseTest(
                problem, configurations, load_runs, alternative, n_replicates, seeds
            )
        comparisons = {name: test.compare(notify) for name, test in tests.items()}
    result = (
        ComparisonResult(**vars(*comparisons.values()))
        if is_single_stream
        else StreamsResult(**vars(compare_streams(comparisons, list(named))))
    )
    result.set_format(format)
    if path:
        write_text(render_comparison(result, format), path, notify)
    if plot and isinstance(result, StreamsResult):
        plots.save_figure(result.figure(), plot)
        notify(f"Wrote {plot}.")
    return result


@dataclass
class RaySession:
    """Starts Ray lazily, at the first run that is not stored, and reuses it for later runs."""

    _stack: ExitStack
    _pool_arguments: tuple[str | None, int | None, Notify]
    _pool_and_stop: tuple[Pool, StopRequest] | None = None

    def execute(
        self,
        problem: Problem,
        requests: list[JobRequest],
        progress: ProgressCallback = lambda _: None,
    ) -> Iterator[tuple[JobRequest, JobReport]]:
        progress(0.0)
        if self._pool_and_stop is None:
            stop = self._stack.enter_context(StopRequest())
            self._pool_and_stop = (
                self._stack.enter_context(open_ray_pool(*self._pool_arguments, stop)),
                stop,
            )
        pool, stop = self._pool_and_stop
        for n_done, job in enumerate(Executor(problem, pool).run_all(requests, stop), 1):
            progress(n_done / len(requests))
            yield job
        if stop():
            raise Interrupted(stop.signal_number)


@contextmanager
def open_ray_executor(
    address: str | None, workers: int | None, notify: Notify = log
) -> Iterator[RaySession]:
    with ExitStack() as stack:
        yield RaySession(stack, (address, workers, notify))


def _report_stream_progress(
    progress: ProgressCallback, n_done: int, n_streams: int, fraction: float
) -> None:
    progress((n_done + fraction) / n_streams)


def _transfer_configuration(
    contender: Configuration, source: NamedSource, is_single_stream: bool
) -> Configuration:
    """Keep only the parameters and the protocol of a contender tuned on another stream."""
    origin = contender.origin
    if is_single_stream or source.matches_name(origin.stream):
        return contender
    return replace(contender, encoding=None, origin=Origin(protocol=origin.protocol))


def _reject_unused_options(sources: list[NamedSource], options: dict[str, Any]) -> None:
    used = {name for source in sources for name in _filter_options(options, source)}
    for name, value in options.items():
        if name not in used and value not in (None, (), []):
            raise InputError(t"{Option(name)} applies to none of these streams. Leave it out.")


def _filter_options(options: dict[str, Any], source: NamedSource) -> dict[str, Any]:
    inapplicable = _FILE_OPTIONS if source.is_builtin else _BUILTIN_OPTIONS
    return {name: value for name, value in options.items() if name not in inapplicable}


def _open_comparison_problem(
    source: NamedSource, configurations: dict[str, Configuration], options: dict[str, Any]
) -> Problem:
    """Open the stream with the first tuned contender's protocol, overridden by `options`."""
    models, origins = (
        [configuration.model for configuration in configurations.values()],
        [configuration.origin for configuration in configurations.values()],
    )
    reference = max(origins, key=lambda origin: (bool(origin.stream), origin != Origin()))
    validation = DEFAULT_VALIDATION if models[0].is_stationary else None
    protocol = replace(reference.protocol, replicate=0, replicates=1, validation=validation)
    return open_problem(source.data, models, replace(reference, protocol=protocol), **options)
