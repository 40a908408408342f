"""The `run` command."""

from pathlib import Path
from typing import Any

import tuner
from tuner.cli import options
from tuner.cli.options import make_option
from tuner.cli.output import print_message, print_result

_OPTIONS = {
    "model": make_option(str, "NAME", "A model, with its defaults. [default: sea-svm]"),
    "config": make_option(Path, "FILE", "An exported configuration."),
    "predictions": make_option(
        Path, "FILE", "Write one prediction per line; empty where there is none."
    ),
    "save": make_option(Path, "FILE", "Write the trained model."),
    "plot": make_option(Path, "FILE", "Draw the metric along the stream: PNG, SVG or PDF."),
}


@options.add_options(
    _OPTIONS, options.SPACE_OPTIONS, options.READING_OPTIONS, options.SCORING_OPTIONS
)
def run(
    stream: options.StreamArgument,
    set: options.Set = None,
    json: options.Json = False,
    **keywords: Any,
) -> None:
    """Score one configuration on a stream.

    \b
    tuner run mnist-gradual --model gf-svm --set window=2000
    tuner run sales.csv --config best.toml --save model.tuner
    """
    from tuner.cli.progress import Progress

    with Progress() as progress:
        keywords |= {
            "set": options.parse_assignments(set),
            "progress": progress.make_callback("Running"),
        }
        result = tuner.run(stream, notify=print_message, **keywords)
    print_result(result, json)
