"""The `list` command."""

from typing import Annotated

from typer import Argument

from tuner.cli import options
from tuner.cli.output import print_json


def list_choices(
    topic: Annotated[
        str | None,
        Argument(metavar="[TOPIC]", help="streams, models, metrics, parameters, or a model."),
    ] = None,
    json: options.Json = False,
) -> None:
    """List the built-in streams, the metrics, the models and their parameters."""
    from tuner.reporting.listing import build_listing
    from tuner.reporting.tables import print_tables

    tables = build_listing(topic)
    if json:
        print_json({table.title.lower(): table.records for table in tables})
    else:
        print_tables(tables)
