"""The `compare` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import tuner
from tuner.cli import options
from tuner.cli.options import make_option
from tuner.cli.output import print_document, print_message

_SCORING_OPTIONS = options.SCORING_OPTIONS | {
    "replicates": make_option(int, "N", "How many draws of a built-in stream. [default: 10]"),
    "seeds": make_option(int, "N", "Run each contender with N seeds."),
}
_SPACE_OPTIONS = {
    "space": make_option(list[Path], "FILE", "A file that names your estimator. Repeatable.")
}


@options.add_options(
    _SPACE_OPTIONS,
    options.READING_OPTIONS,
    _SCORING_OPTIONS,
    options.STORAGE_OPTIONS,
    options.WORKER_OPTIONS,
)
def compare(
    stream: options.StreamArgument,
    contenders: Annotated[
        list[str], Argument(metavar="A B …", help="Models, configuration files or studies.")
    ],
    more_streams: Annotated[
        list[str] | None, Option("--stream", metavar="STREAM", help="Another stream. Repeatable.")
    ] = None,
    tuned: Annotated[
        bool, Option("--tuned", help="A model's name means its best trial on each stream.")
    ] = False,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw several streams' critical difference.")
    ] = None,
    format: Annotated[
        str | None,
        Option(metavar="NAME", help="table (the default), json, csv, markdown or latex."),
    ] = None,
    output: options.Output = None,
    one_sided: Annotated[
        bool, Option("--one-sided", help="Ask only whether earlier contenders beat later ones.")
    ] = False,
    json: options.Json = False,
    **keywords: Any,
) -> None:
    """Test whether one model is significantly better than another.

    \b
    tuner compare mnist-abrupt sea-svm gf-svm best.toml
    tuner compare iris.csv svm nb --validation 10x10-fold --format latex
    tuner compare elec.csv gf-svm dwm-nb sea-tree --stream noaa.csv --seeds 5 --tuned
    """
    from tuner.cli.progress import Progress
    from tuner.estimators.registry import list_model_names
    from tuner.execution.signals import Interrupted
    from tuner.reporting.comparison import render_comparison

    streams = [stream, *(more_streams or ())]
    is_contender = stream.lower() in list_model_names() or stream.lower().endswith(".toml")
    if more_streams and is_contender:  # Every stream came by --stream.
        streams, contenders = more_streams, [stream, *contenders]
    format = "json" if json else format
    keywords |= {
        "tuned": tuned,
        "plot": plot,
        "format": format,
        "output": output,
        "one_sided": one_sided,
        "notify": print_message,
    }
    try:
        with Progress() as progress:
            on_progress = progress.make_callback("Comparing")
            result = tuner.compare(streams, contenders, progress=on_progress, **keywords)
    except Interrupted as stop:
        print_message("Stopped. Finished runs are stored; the same command continues.")
        raise Exit(128 + stop.signal_number) from None
    if output is None:
        format = (format or "table").lower()
        text = render_comparison(result, format)
        if format == "table":
            print(text, end="")
        else:
            print_document(text)
