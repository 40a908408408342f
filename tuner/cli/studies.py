"""The `studies` command."""

from typing import Any

import tuner
from tuner.cli import options
from tuner.cli.output import print_result


@options.add_options(options.STORAGE_OPTIONS)
def studies(json: options.Json = False, **keywords: Any) -> None:
    """List the stored studies."""
    print_result(tuner.studies(**keywords), json)
