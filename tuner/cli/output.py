"""Results go to standard output, and everything else to standard error."""

import json
import sys
from io import TextIOWrapper
from typing import TYPE_CHECKING, Any

from tuner.core.text import escape_control_characters

if TYPE_CHECKING:
    from tuner.api.results import TabularResult


def configure_stdout(**settings: Any) -> None:
    """Change the encoding or the error handler of standard output, if it has them."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(**settings)


def print_document(text: str) -> None:
    """Print a file's contents in UTF-8, as `--output` writes them, whatever the locale is."""
    configure_stdout(encoding="utf-8", errors="backslashreplace")
    print(text, end="")


def print_message(message: str) -> None:
    print(
        "\n".join(map(escape_control_characters, message.split("\n"))), file=sys.stderr, flush=True
    )


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_next_steps(commands: list[str]) -> None:
    """Print commands to copy, without wrapping. A single one is `show`, after a full screen."""
    if len(commands) == 1:
        print(f"The winner's parameters, and what next: {escape_control_characters(commands[0])}")
    elif commands:
        print("\nNext", *map(escape_control_characters, commands), sep="\n  ")


def print_result(result: TabularResult, as_json: bool) -> None:
    from tuner.reporting.tables import print_tables

    if as_json:
        print_json(result.to_dict())
    else:
        print_tables(result.tables())
