"""The `serve` command."""

from typing import Annotated, Any

from typer import Option

import tuner
from tuner.cli import options
from tuner.cli.options import make_option
from tuner.cli.output import print_message
from tuner.cli.predict import LOG_OPTIONS, AllowPickle, ModelArgument

_NoLearn = Annotated[
    bool, Option("--no-learn", help="Log feedback, but never write the model file.")
]
_SERVE_OPTIONS = {
    "host": make_option(str, "ADDRESS", "Any but loopback needs TUNER_TOKEN. [default: 127.0.0.1]"),
    "port": make_option(int, "N", "0 picks a free one. [default: 8000]"),
    "interval": make_option(float, "LEVEL", "Regression: the interval's coverage. [default: 0.9]"),
    "checkpoint_seconds": make_option(
        float, "SECONDS", "How often to learn feedback and save the model. [default: 2]"
    ),
}


@options.add_options(_SERVE_OPTIONS, LOG_OPTIONS)
def serve(
    model: ModelArgument,
    no_learn: _NoLearn = False,
    allow_pickle: AllowPickle = False,
    **keywords: Any,
) -> None:
    """Serve predictions over HTTP, and learn from feedback.

    \b
    tuner serve model.tuner --log sqlite:///predictions.db --port 8000
    """
    given = {name: value for name, value in keywords.items() if value is not None}
    tuner.serve(model, learn=not no_learn, allow_pickle=allow_pickle, notify=print_message, **given)
