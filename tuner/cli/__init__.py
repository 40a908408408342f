"""The `tuner` command. Commands import what they need when they run, so that --help is instant."""

import atexit
import gc
import sys
from collections.abc import Sequence

import typer

from tuner.cli.compare import compare
from tuner.cli.dashboard import dashboard
from tuner.cli.export import export
from tuner.cli.learn import learn
from tuner.cli.list import list_choices
from tuner.cli.optimize import optimize
from tuner.cli.output import configure_stdout, print_message
from tuner.cli.predict import predict
from tuner.cli.report import report
from tuner.cli.run import run
from tuner.cli.serve import serve
from tuner.cli.show import show
from tuner.cli.status import status
from tuner.cli.stream import stream
from tuner.cli.studies import studies
from tuner.core.errors import InputError, TunerError

app = typer.Typer(
    help="Tune classifiers for drifting data streams. Start with: tuner optimize mnist-abrupt",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
_COMMANDS = (
    optimize,
    run,
    export,
    predict,
    learn,
    status,
    serve,
    compare,
    report,
    dashboard,
    studies,
    show,
    stream,
)
for _command in _COMMANDS:
    app.command()(_command)
app.command("list")(list_choices)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"tuner {version('drift-tuner')}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Show the version."
    ),
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> None:
    # Collecting among the libraries' objects, as they load and at exit, takes 0.7 s a command.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    configure_stdout(errors="backslashreplace")  # A Windows pipe may be cp1252.
    try:
        app(arguments, prog_name="tuner")
    except TunerError as error:
        print_message(f"Error: {error.format(for_cli=True)}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    except (OSError, MemoryError) as error:
        print_message(f"Error: {str(error) or type(error).__name__}")
        sys.exit(1)
