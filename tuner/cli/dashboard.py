"""The `dashboard` command."""

from typing import Annotated, Any

from typer import Option

from tuner.cli import options


@options.add_options(options.STORAGE_OPTIONS)
def dashboard(
    port: Annotated[int, Option(metavar="N", help="0 picks a free one.")] = 8080, **keywords: Any
) -> None:
    """Serve optuna-dashboard, to this machine only."""
    from tuner.reporting.dashboard.server import open_dashboard

    with open_dashboard(port=port, **keywords) as server:
        print(f"Open http://127.0.0.1:{server.server_port}/ (Ctrl-C stops)", flush=True)
        server.serve_forever()
