"""The `optimize` command."""

import time
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

import tuner
from tuner.cli import options
from tuner.cli.options import make_option
from tuner.cli.output import print_message, print_next_steps, print_result

if TYPE_CHECKING:
    from tuner.search.results import Result

_OPTIONS = {
    "model": make_option(list[str], "NAME", "A model to tune, or all. Repeatable."),
    "trials": make_option(int, "N", "Each study's total of complete and pruned trials."),
    "timeout": make_option(str, "TIME", "Such as 90s or 2h. [default: 2m without --trials]"),
    "trial_timeout": make_option(str, "TIME", "The longest that one trial may take."),
    "study": make_option(str, "NAME", "The prefix of the studies' names."),
    "start_from": make_option(
        str, "STUDY_OR_FILE", "Try the best trials of a study or an export first."
    ),
}


@options.add_options(
    _OPTIONS,
    options.SPACE_OPTIONS,
    options.READING_OPTIONS,
    options.SCORING_OPTIONS,
    options.STORAGE_OPTIONS,
    options.WORKER_OPTIONS,
)
def optimize(
    stream: options.StreamArgument,
    set: options.Set = None,
    sampler: Annotated[str, Option(metavar="NAME", help="tpe or random.")] = "tpe",
    no_prune: Annotated[bool, Option("--no-prune", help="Run every trial to its end.")] = False,
    pareto: Annotated[bool, Option("--pareto", help="Search score against seconds.")] = False,
    json: options.Json = False,
    **keywords: Any,
) -> None:
    """Search for the best parameters. Run it again to continue.

    \b
    tuner optimize mnist-abrupt --model gf-svm --timeout 5m
    tuner optimize sales.csv --target churned
    """
    started_at = time.monotonic()
    from tuner.api.search_result import SearchResult
    from tuner.cli.progress import Progress
    from tuner.cli.search_display import SearchDisplay
    from tuner.execution.signals import Interrupted
    from tuner.reporting.commands import suggest_search_commands
    from tuner.search.loop import IncompleteSearchError

    def print_search_result(result: Result) -> None:
        print_message("")
        print_result(SearchResult.from_result(result), json)
        if not json:
            print_next_steps(suggest_search_commands(result, stream, keywords))

    keywords |= {"sampler": sampler, "prune": not no_prune, "pareto": pareto}
    try:
        with Progress() as progress:
            keywords["callback"] = SearchDisplay(progress, started_at)
            result = tuner.optimize(stream, set=options.parse_assignments(set), **keywords)
    except Interrupted as stop:
        print_search_result(stop.result)
        print_message("Stopped. Finished trials are stored; the same command continues.")
        raise Exit(128 + stop.signal_number) from None
    except IncompleteSearchError as failure:
        print_search_result(failure.result)
        raise
    print_search_result(result)
