"""The `stream` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from tuner.cli import options
from tuner.cli.output import print_message


@options.add_options(options.READING_OPTIONS)
def stream(
    stream: options.StreamArgument,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="A .npz or .csv file.")],
    **keywords: Any,
) -> None:
    """Write a stream's rows, for other tools."""
    from tuner.datasets.source import open_stream, write_stream
    from tuner.io.atomic import validate_output_path

    validate_output_path(output, keep=[Path(stream)])
    reading_options = {name: value for name, value in keywords.items() if value is not None}
    data = open_stream(stream, **reading_options)
    write_stream(data, output)
    changes = ", ".join(map(str, data.changes))
    print_message(
        f"Wrote {len(data):,} rows to {output}." + (changes and f" Rows of change: {changes}.")
    )
