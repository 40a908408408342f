"""The `report` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import tuner
from tuner.cli import options
from tuner.cli.options import make_option
from tuner.cli.output import print_message
from tuner.cli.predict import METRIC_OPTIONS, AllowPickle
from tuner.cli.status import LogOption

_OPTIONS = {"data": make_option(str, "FILE", "The study's data, if it has moved.")}


@options.add_options(_OPTIONS, METRIC_OPTIONS, options.SPACE_OPTIONS, options.STORAGE_OPTIONS)
def report(
    study: Annotated[str, Argument(metavar="STUDY|MODEL", help="A study, or a saved model.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE")] = Path("report.html"),
    log: LogOption = None,
    allow_pickle: AllowPickle = False,
    **keywords: Any,
) -> None:
    """Write a search's report, or a model's status, as one HTML file that opens offline."""
    tuner.report(
        study, output, log=log, allow_pickle=allow_pickle, notify=print_message, **keywords
    )
