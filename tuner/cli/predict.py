"""The `predict` command."""

import sys
from contextlib import redirect_stdout
from typing import Annotated, Any

from typer import Argument, Option

import tuner
from tuner.cli import options
from tuner.cli.options import make_option
from tuner.cli.output import print_message

ModelArgument = Annotated[str, Argument(metavar="MODEL", help="A model from `tuner run --save`.")]
RowsArgument = Annotated[
    str, Argument(metavar="FILE", help="A file, a directory, a quoted pattern or a database's URL.")
]
AllowPickle = Annotated[
    bool, Option("--allow-pickle", help="Open a model that holds a pickle, which can run code.")
]
# The model has settled what its columns mean. These say how the file is written.
FORMAT_OPTIONS = {
    name: options.READING_OPTIONS[name]
    for name in ("rows", "sheet", "query", "delimiter", "decimal", "header", "encoding")
}
LOG_OPTIONS = {
    "log": make_option(str, "URL", "The prediction log, such as sqlite:///predictions.db."),
    "id": make_option(str, "COLUMN", "What identifies a row. [default: the model's]"),
}
METRIC_OPTIONS = {
    "metric": make_option(
        str,
        "NAME",
        "What to score. A module:function is imported only if named. [default: the model's]",
    )
}
_PREDICT_OPTIONS = {
    "top": make_option(int, "N", "Write only the N rows of highest positive probability or value."),
    "threshold": make_option(float, "P", "Predict the positive class from this probability on."),
    "interval": make_option(float, "LEVEL", "Regression: add bounds with this coverage, as 0.9."),
    "explain": make_option(int, "N", "Add the N columns that moved each prediction most."),
    "keep": make_option(list[str], "COLUMN", "Copy a column to the output. Repeatable."),
    "allow_missing": make_option(
        list[str], "COLUMN", "Predict although this column is empty in every row. Repeatable."
    ),
}


@options.add_options(_PREDICT_OPTIONS, LOG_OPTIONS, FORMAT_OPTIONS)
def predict(
    model: ModelArgument,
    file: RowsArgument,
    output: options.Output = None,
    allow_pickle: AllowPickle = False,
    **keywords: Any,
) -> None:
    """Write each row's prediction, with its probabilities or its interval.

    \b
    tuner predict model.tuner today.csv --keep order_id -o scored.csv
    tuner predict model.tuner today.csv --top 50 --explain 3
    tuner predict model.tuner today.csv --log sqlite:///predictions.db
    """
    target = output or sys.stdout.buffer
    with redirect_stdout(sys.stderr):  # Users' estimators print.
        tuner.predict(
            model, file, output=target, allow_pickle=allow_pickle, notify=print_message, **keywords
        )
