"""`export`: a study's best configurations as text."""

from tuner.api.arguments import (
    FilePath,
    Notify,
    SpaceArgument,
    filter_paths,
    log,
    parse_path,
    resolve_format,
    validate_integer,
)
from tuner.api.results import write_text
from tuner.api.search_result import SearchResult, locate_study
from tuner.api.studies import load_study, read_estimator
from tuner.io.atomic import validate_output_path
from tuner.reporting.export import FORMATS, format_export, select_trials
from tuner.search.results import list_warnings


def export(
    study: str | SearchResult,
    output: FilePath | None = None,
    *,
    top: int | None = None,
    trial: int | None = None,
    format: str | None = None,
    space: SpaceArgument = None,
    storage: str | None = None,
    notify: Notify = log,
) -> str:
    """Serialize a study's best configuration, or its Pareto front.

    Parameters
    ----------
    study : str or SearchResult
        A study's name; a name prefix, which selects the best matching study; or a result of
        `optimize`, which selects its winner.
    output : path, optional
        File to write.
    top : int, optional
        Export the best `top` trials.
    trial : int, optional
        Export the trial with this number. Excludes `top`.
    format : {"toml", "json", "csv"}, optional
        Inferred from the suffix of `output`, and otherwise "toml".
    space : path or dict, optional
        The search space that names the study's external estimator, if it has one.
    storage
        See `optimize`.
    notify
        See `run`.

    Returns
    -------
    str
        The serialized configurations.

    Examples
    --------
    >>> text = tuner.export("stagger.online-nb", "best.toml")
    >>> 'model = "online-nb"' in text
    True
    """
    path = parse_path("output", output)
    format = resolve_format(format, path, FORMATS, "toml")
    validate_integer("top", top, minimum=1)
    validate_integer("trial", trial, minimum=0)
    with load_study(*locate_study(study, storage)) as stored:
        if path:
            validate_output_path(path, keep=filter_paths(space, *stored.files))
        trials, estimator = select_trials(stored, top, trial), read_estimator(stored, space, notify)
        configurations = [stored.build_configuration(selected, estimator) for selected in trials]
        text = format_export(configurations, format, list_warnings(stored))
    if path:
        write_text(text, path, notify)
    return text
