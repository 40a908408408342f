"""The `status` command."""

from typing import Annotated, Any

from typer import Exit, Option

import tuner
from tuner.cli import options
from tuner.cli.output import print_result
from tuner.cli.predict import METRIC_OPTIONS, AllowPickle, ModelArgument

DEGRADED_EXIT_STATUS = 3

LogOption = Annotated[
    str | None, Option("--log", metavar="URL", help="The prediction log. [default: the model's]")
]
_Check = Annotated[bool, Option("--check", help="Exit with status 3 if the model has degraded.")]


@options.add_options(METRIC_OPTIONS)
def status(
    model: ModelArgument,
    log: LogOption = None,
    check: _Check = False,
    allow_pickle: AllowPickle = False,
    json: options.Json = False,
    **keywords: Any,
) -> None:
    """Show a model's score by period, whether it has degraded, and input drift.

    \b
    tuner status model.tuner --check
    """
    result = tuner.status(model, log=log, allow_pickle=allow_pickle, **keywords)
    print_result(result, json)
    if check and result.degraded:
        raise Exit(DEGRADED_EXIT_STATUS)
