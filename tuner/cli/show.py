"""The `show` command."""

from typing import Annotated, Any

from typer import Option

import tuner
from tuner.cli import options
from tuner.cli.output import print_next_steps, print_result


@options.add_options(options.STORAGE_OPTIONS)
def show(
    study: options.StudyArgument,
    top: Annotated[
        int | None, Option(metavar="K", min=1, help="How many of the best trials. [default: 5]")
    ] = None,
    json: options.Json = False,
    **keywords: Any,
) -> None:
    """Show what a study tunes, its best trials and its failures."""
    listing = tuner.show(study, top=top, **keywords)
    print_result(listing, json)
    if not json:
        print_next_steps(listing.next_steps)
