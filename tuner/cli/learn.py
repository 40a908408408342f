"""The `learn` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import tuner
from tuner.cli import options
from tuner.cli.options import make_option
from tuner.cli.output import print_message, print_result
from tuner.cli.predict import (
    FORMAT_OPTIONS,
    LOG_OPTIONS,
    METRIC_OPTIONS,
    AllowPickle,
    ModelArgument,
)

_Rows = Annotated[
    str | None,
    Argument(metavar="FILE", help="Labeled rows or, with --log, only their ids and labels."),
]
_Output = Annotated[
    Path | None, Option("--output", "-o", metavar="FILE", help="Write here. [default: MODEL]")
]
_Again = Annotated[bool, Option("--again", help="Learn rows even if they were learned before.")]
_LEARN_OPTIONS = {
    "target": make_option(str, "COLUMN", "The label. [default: the model's]"),
    "time": make_option(str, "COLUMN", "What orders the rows, or none. [default: the model's]"),
    "label_time": make_option(
        str, "COLUMN", "When each label became known. [default: the model's]"
    ),
    "weight": make_option(str, "COLUMN", "The sample weights. [default: the model's]"),
    "new_class": make_option(
        list[str], "LABEL", "Accept a class that the model lacks. Repeatable."
    ),
}


@options.add_options(_LEARN_OPTIONS, METRIC_OPTIONS, LOG_OPTIONS, FORMAT_OPTIONS)
def learn(
    model: ModelArgument,
    file: _Rows = None,
    output: _Output = None,
    again: _Again = False,
    allow_pickle: AllowPickle = False,
    json: options.Json = False,
    **keywords: Any,
) -> None:
    """Test a saved model on new rows, then train it on them.

    \b
    tuner learn model.tuner last_week.csv
    tuner learn model.tuner outcomes.csv --log sqlite:///predictions.db
    """
    from tuner.cli.progress import Progress

    keywords |= {"output": output, "again": again, "allow_pickle": allow_pickle}
    with Progress() as progress:
        result = tuner.learn(
            model,
            file,
            notify=print_message,
            progress=progress.make_callback("Learning"),
            **keywords,
        )
    print_result(result, json)
