"""The `export` command."""

from typing import Annotated, Any

from typer import Option

import tuner
from tuner.cli import options
from tuner.cli.options import make_option
from tuner.cli.output import print_document, print_message

_OPTIONS = {
    "top": make_option(int, "K", "The best K trials."),
    "trial": make_option(int, "N", "This trial."),
}


@options.add_options(_OPTIONS, options.SPACE_OPTIONS, options.STORAGE_OPTIONS)
def export(
    study: options.StudyArgument,
    output: options.Output = None,
    format: Annotated[
        str | None, Option(metavar="NAME", help="toml, json or csv. [default: by the suffix]")
    ] = None,
    json: options.Json = False,
    **keywords: Any,
) -> None:
    """Write a study's best configuration, or its Pareto front."""
    text = tuner.export(
        study, output, format="json" if json else format, notify=print_message, **keywords
    )
    if output is None:
        print_document(text)
